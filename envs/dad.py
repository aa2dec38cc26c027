"""The three tasks on which Deep Adaptive Design (Foster et al., arXiv 2103.02438) is scored."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import erf
from numpyro import sample
from pydantic import Field, PositiveFloat
from scipy.special import ndtr, ndtri

from boxlab import Box, Column, Real, World
from boxlab.core.data import Floats
from boxlab.core.space import Design

_REACH = 4.5  # of the box for locations, in prior standard deviations


class NormalBox(Box):
    """Any point. A random one is standard normal, cut off at the faces of the box."""

    def __init__(self, *names: str) -> None:
        super().__init__(**dict.fromkeys(names, Real(-_REACH, _REACH, bounded=False)))

    def from_unit(self, point: Floats) -> Design:
        return self._pack([round(min(max(x, -_REACH), _REACH), 5) for x in ndtri(point).tolist()])

    def to_unit(self, values: Floats) -> Floats:
        return np.asarray(ndtr(_REACH * (2 * super().to_unit(values) - 1)))


class LogReal(Real):
    """A positive number that is drawn and searched on a log scale."""

    def from_unit(self, share: float) -> float:
        return float(f"{self.low * (self.high / self.low) ** share:.5g}")


class LogBox(Box):
    """A box with `LogReal` fields."""

    def to_unit(self, values: Floats) -> Floats:
        points = super().to_unit(values)
        for axis, field in enumerate(self.fields.values()):
            if isinstance(field, LogReal):
                ratio = field.high / field.low
                points[:, axis] = np.log1p(points[:, axis] * (ratio - 1)) / np.log(ratio)
        return points


class DadLocation(World):
    """The log of the summed signal of hidden sources, as in the DAD paper."""

    num_particles: int = 32768  # the posterior has many thin modes
    num_sources: int = Field(2, ge=1, le=20)
    prior_scale: PositiveFloat = 1.0
    sigma: PositiveFloat = 0.5

    def model(self, x1: Array, x2: Array) -> None:
        sources = sample("sources", dist.Normal(0, self.prior_scale).expand([self.num_sources, 2]))
        distances = (sources[:, 0] - x1) ** 2 + (sources[:, 1] - x2) ** 2
        sample("signal", dist.Normal(jnp.log(0.1 + jnp.sum(1 / (1e-4 + distances))), self.sigma))

    def design_space(self, rng: np.random.Generator) -> Box:
        return NormalBox("x1", "x2")

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("signal"),)

    def story(self) -> str:
        return (
            f"There are {self.num_sources} hidden sources of equal strength in a plane. Their "
            "signals fade with distance, and add up. You choose a point and get a noisy reading "
            "of the logarithm of the total signal there."
        )


class DadDiscounting(World):
    """Whether a person takes a sum now over 100 later, as in the DAD paper."""

    epsilon: float = Field(0.01, ge=0, le=0.5)
    k_mean: float = -4.25
    k_std: PositiveFloat = 1.5
    alpha_scale: PositiveFloat = 2.0

    def model(self, now: Array, days: Array) -> None:
        k = sample("k", dist.LogNormal(self.k_mean, self.k_std))
        alpha = 1e-3 + sample("alpha", dist.HalfNormal(self.alpha_scale))
        eager = self.link((now - 100 / (1 + k * days)) / alpha)
        sample("takes", dist.Bernoulli(self.epsilon + (1 - 2 * self.epsilon) * eager))

    def link(self, advantage: Array) -> Array:
        """The authors' code has no √2 here, so this is not the normal distribution function."""
        return 0.5 + 0.5 * erf(advantage)

    def design_space(self, rng: np.random.Generator) -> Box:
        return LogBox(now=Real(0, 100, exclusive=True), days=LogReal(0.1, 100_000))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("takes", "binary", 0, 1),)

    def story(self) -> str:
        return (
            "A person is offered a sum of money now, or 100 after some days. You set the sum and "
            "the delay, and see 1 if the person takes the money now, or 0 if they wait. Their "
            "choices are somewhat noisy."
        )


class DadDeath(World):
    """How many of N people an infection has reached by a given time, as in the DAD paper."""

    N: int = Field(50, ge=1, le=10**9)
    mu: float = 1.0
    sigma: PositiveFloat = 1.0

    def model(self, time: Array) -> None:
        theta = sample("theta", dist.TruncatedNormal(self.mu, self.sigma, low=0.0))
        sample("infected", dist.Binomial(self.N, -jnp.expm1(-theta * time)))

    def design_space(self, rng: np.random.Generator) -> Box:
        return LogBox(time=LogReal(0.01, 100))

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("infected", "count", 0, self.N),)

    def story(self) -> str:
        return (
            f"A disease is spreading among {self.N} people, all healthy at time 0. You choose a "
            "time and learn how many are infected by then. Each experiment watches a fresh "
            "outbreak of the same disease, so times may come in any order."
        )
