"""Hidden sources give off signals that add up."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro import deterministic, sample
from pydantic import Field, NonNegativeFloat, PositiveFloat

from boxlab import Box, Column, Real, Target, World
from boxlab.core.data import Floats
from boxlab.core.metrics import LogSquaredError, MatchedSquaredError, Metric
from boxlab.core.space import Design, Space


class LocationFinding(World):
    """The summed signal of hidden sources at a given point."""

    predicted = "noiseless"

    num_particles: int = 32768  # the posterior has many thin modes
    num_sources: int = Field(3, ge=1, le=20)
    dim: int = Field(2, ge=1, le=10)
    b: NonNegativeFloat = 0.1
    m: PositiveFloat = 1e-4
    alpha: PositiveFloat = 1.0
    sigma: PositiveFloat = 0.5

    def model(self, **point: Array) -> None:
        sources = sample("sources", dist.Normal().expand([self.num_sources, self.dim]))
        distances = jnp.sum((sources - jnp.stack(list(point.values()))) ** 2, axis=-1)
        mean = deterministic("noiseless", self.b + jnp.sum(self.alpha / (self.m + distances)))
        sample("signal", dist.Normal(mean, self.sigma))

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(**{f"x{axis + 1}": Real(-2, 2, bounded=False) for axis in range(self.dim)})

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("signal"),)

    def story(self) -> str:
        return (
            f"There are {self.num_sources} hidden sources of equal strength in a space of "
            f"{self.dim} dimensions. Their signals fade with distance, and add up. You choose a "
            "point and get a noisy reading of the total signal there."
        )

    def report(self, design: Design, outcome: Floats) -> float:
        # The likelihood ignores this rounding, so it is kept far finer than the noise.
        return round(float(outcome[0]), max(2, 1 - int(np.floor(np.log10(self.sigma)))))

    def metric(self) -> Metric:
        return LogSquaredError(floor=max(self.b, 1e-6))

    def draw_question(self, space: Space, rng: np.random.Generator) -> Design:
        return space.read(rng.standard_normal(self.dim).round(2))

    def targets(self) -> dict[str, Target]:
        question = (
            f"Where are the sources? Answer with a list of {self.num_sources} points, in any "
            f"order, each a list of {self.dim} coordinates."
        )
        metric = MatchedSquaredError(self.dim)
        target = Target(question, lambda draws: draws["sources"], ("sources",), metric=metric)
        return {"source": target}
