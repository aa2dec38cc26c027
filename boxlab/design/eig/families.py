"""One-parameter families of outcomes, each with the wider distribution that a bin of it gives."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from boxlab.model.distributions import BINOMIAL
from boxlab.model.priors import unwrap

_NO_SPREAD = 1e5  # the concentration at which a bin counts as a single point


class Family(Protocol):
    """A one-parameter family of outcomes."""

    @property
    def is_discrete(self) -> bool: ...

    def stabilise(self, parameter: Array) -> Array:
        """The parameter on the scale where the noise has a width of about 1."""

    def outcome_at(self, stabilised: Array) -> Array:
        """The possible outcome nearest to a point on that scale."""

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        """A bin's log-density at `y`, up to a constant, and its mean noise variance."""


class NormalFamily(NamedTuple):
    """Normal noise of width 1, and then the absolute value if `folded`."""

    folded: bool
    is_discrete: bool = False

    def stabilise(self, parameter: Array) -> Array:
        return parameter

    def outcome_at(self, stabilised: Array) -> Array:
        return jnp.maximum(stabilised, 0) if self.folded else stabilised

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        density = (y - mean) ** 2 * (-0.5 / (1 + variance))
        if self.folded:
            density += jax.nn.softplus(-2 * y * mean / (1 + variance))
        return density, jnp.ones_like(mean)


class PoissonFamily(NamedTuple):
    """A bin of rates gives a negative binomial."""

    is_discrete: bool = True

    def stabilise(self, parameter: Array) -> Array:
        return 2 * jnp.sqrt(parameter)

    def outcome_at(self, stabilised: Array) -> Array:
        return jnp.round(jnp.maximum(stabilised, 0) ** 2 / 4)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        mean = jnp.maximum(mean, 1e-12)
        shape = jnp.minimum(mean**2 / variance, _NO_SPREAD * (1 + mean))
        exact = _log_gamma(y + shape) - _log_factorial(y) - y * jnp.log1p(shape / mean)
        # For huge counts the log-gammas cancel to noise, and the normal limit is exact enough.
        limit = (y - mean) ** 2 * (-0.5 / (mean + variance))
        return jnp.where(mean < 1e5, exact, limit), mean


class BinomialFamily(NamedTuple):
    """A bin of probabilities gives a beta-binomial."""

    trials: Array
    is_discrete: bool = True

    def stabilise(self, parameter: Array) -> Array:
        # Near enough to the arcsine, and several times quicker.
        return jnp.sqrt(2 * self.trials) * (jnp.sqrt(parameter) - jnp.sqrt(1 - parameter))

    def outcome_at(self, stabilised: Array) -> Array:
        gap = jnp.clip(stabilised / jnp.sqrt(2 * jnp.maximum(self.trials, 1)), -1, 1)
        return jnp.round(self.trials * (1 + gap * jnp.sqrt(2 - gap**2)) / 2)

    def component(self, mean: Array, variance: Array, y: Array) -> tuple[Array, Array]:
        n, mean = self.trials, jnp.clip(mean, 1e-14, 1 - 1e-14)
        total = jnp.clip(mean * (1 - mean) / variance - 1, 1e-6, _NO_SPREAD * (1 + n))
        exact = _log_gamma(y + mean * total) + _log_gamma(n - y + (1 - mean) * total)
        exact -= _log_factorial(y) + _log_factorial(n - y)
        noise = mean * (1 - mean) * total / (total + 1) / n
        limit = (y / n - mean) ** 2 * (-0.5 / (noise + variance))
        return jnp.where(n * mean * (1 - mean) < 1e5, exact, limit), noise


def split_channel(outcome: Any) -> tuple[type, Array, Array] | None:
    """A site's family, the parameter that may vary, and the one that may not. Or else None."""
    outcome = unwrap(outcome)
    if isinstance(outcome, dist.LogNormal):  # a one-to-one map of the outcome changes no EIG
        outcome = unwrap(outcome.base_dist)
    if isinstance(outcome, dist.Normal):
        scale = jnp.where(outcome.scale > 0, outcome.scale, jnp.nan)
        return dist.Normal, outcome.loc / scale, scale
    if isinstance(outcome, dist.FoldedDistribution):
        base = unwrap(outcome.base_dist)
        if isinstance(base, dist.Normal):
            return dist.FoldedDistribution, jnp.abs(base.loc) / base.scale, base.scale
    if isinstance(outcome, dist.Poisson):
        return dist.Poisson, outcome.rate, jnp.zeros(())
    if isinstance(outcome, BINOMIAL):
        return dist.BinomialProbs, outcome.probs, outcome.total_count
    return None


def family_of(kind: type, fixed: Array) -> Family:
    if kind is dist.Poisson:
        return PoissonFamily()
    if kind is dist.BinomialProbs:
        return BinomialFamily(fixed.astype(float))
    return NormalFamily(folded=kind is dist.FoldedDistribution)


@jax.jit  # so that it is traced once
def _log_gamma(x: Array) -> Array:
    """For x > 0, within 1e-7 and up to a constant: Stirling's series, shifted by four.

    Tables of it rule the cost for counts, and XLA's own takes five times as long.
    """
    shifted = x + 4
    inverse = 1 / shifted
    series = (1 / 12 - (1 / 360 - inverse**2 * (1 / 1260)) * inverse**2) * inverse
    rising = x * (x + 1) * (x + 2) * (x + 3)
    return (shifted - 0.5) * _log(shifted) - shifted + series - _log(rising)


def _log_factorial(y: Array) -> Array:
    """The barrier keeps XLA from working it out again for every bin."""
    return jnp.asarray(lax.optimization_barrier(_log_gamma(y + 1)))


def _log(x: Array) -> Array:
    """For finite x > 0. XLA vectorises this series, but not its own double-precision logarithm."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.sqrt(0.5).view(np.int64)) >> 52
    near_one = lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    ratio, series = (near_one - 1) / (near_one + 1), jnp.zeros(())
    for odd in range(19, 0, -2):
        series = series * ratio**2 + 2 / odd
    return jnp.asarray(exponent.astype(jnp.int32) * np.log(2) + ratio * series)
