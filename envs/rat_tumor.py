"""Laboratory rats develop tumours at an unknown rate."""

import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import sample
from pydantic import Field, PositiveFloat

from boxlab import Box, Column, Integer, World
from boxlab.core.metrics import AbsoluteError, Metric


class RatTumor(World):
    """How many rats in a group of a given size develop polyps."""

    alpha: PositiveFloat = 0.15
    beta: PositiveFloat = 0.15
    max_num_rats: int = Field(100, ge=2, le=10**9)

    def model(self, rats: Array) -> None:
        theta = sample("theta", dist.Beta(self.alpha, self.beta))
        sample("affected", dist.Binomial(rats, theta))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(rats=Integer(0, self.max_num_rats))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("affected", "count", low=0),)

    def story(self) -> str:
        return (
            "Some laboratory rats of one strain develop polyps. You choose how many rats to "
            "examine, and learn how many of them are affected."
        )

    def metric(self) -> Metric:
        return AbsoluteError()
