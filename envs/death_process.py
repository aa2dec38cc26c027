"""An infection spreads through a population at an unknown rate."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import sample
from pydantic import Field, PositiveFloat

from boxlab import Box, Column, Real, Target, World
from boxlab.core.metrics import Metric, SquaredError

UPPER_BOUND = 2.0  # of both the rate and the time


class DeathProcess(World):
    """How many of N people an infection has reached by a given time."""

    N: int = Field(50, ge=1, le=10**9)
    mu: float = 1.0
    sigma: PositiveFloat = 1.0
    lower_bound: float = Field(0.0, ge=0, lt=UPPER_BOUND)

    def model(self, time: Array) -> None:
        prior = dist.TruncatedNormal(self.mu, self.sigma, low=self.lower_bound, high=UPPER_BOUND)
        theta = sample("theta", prior)
        sample("infected", dist.Binomial(self.N, -jnp.expm1(-theta * time)))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(time=Real(self.lower_bound, UPPER_BOUND, exclusive=True))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("infected", "count", 0, self.N),)

    def story(self) -> str:
        return (
            f"A disease is spreading among {self.N} people, all healthy at time 0. You choose a "
            "time and learn how many are infected by then. Each experiment watches a fresh "
            "outbreak of the same disease, so times may come in any order."
        )

    def metric(self) -> Metric:
        return SquaredError(whole=True)

    def targets(self) -> dict[str, Target]:
        question = (
            "Each person is infected by time t with probability 1 - exp(-theta * t). "
            "What is the infection rate theta? Answer with a number."
        )
        return {"infection": Target(question, lambda draws: draws["theta"], reveals=("theta",))}
