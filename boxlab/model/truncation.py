"""A truncated normal in logarithms. NumPyro's underflows where the cut lies far out in a tail."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtri

_TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)
_NEAR = 5.0  # standard deviations, within which NumPyro's own is exact, and quicker
_UNBOUNDED = 1e8  # standard deviations; infinity would spoil the gradients


class TruncatedNormal(dist.Distribution):  # type: ignore[misc]
    """Either of `low` and `high` may be None."""

    arg_constraints = dist.Normal.arg_constraints
    pytree_data_fields = ("loc", "scale", "low", "high")

    def __init__(self, loc: Any, scale: Any, low: Any, high: Any, shape: tuple[int, ...]) -> None:
        self.loc, self.scale, self.low, self.high = loc, scale, low, high
        super().__init__(shape)

    @property
    def support(self) -> Any:
        if self.low is None:
            return dist.constraints.less_than_eq(self.high)
        if self.high is None:
            return dist.constraints.greater_than_eq(self.low)
        return dist.constraints.interval(self.low, self.high)

    def quantile(self, z: Array) -> Array:
        """At the probability Φ(z)."""
        sign, log_below, log_upto = self._tail()
        log_p = jnp.logaddexp(log_below + log_ndtr(-sign * z), log_upto + log_ndtr(sign * z))
        return jnp.clip(self.loc + self.scale * sign * _ndtri_exp(log_p), self.low, self.high)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.quantile(jax.random.normal(key, self.shape(sample_shape)))

    def log_prob(self, value: Array) -> Array:
        _, log_below, log_upto = self._tail()
        log_mass = log_upto + jnp.log(-jnp.expm1(log_below - log_upto))
        return jnp.asarray(jax.scipy.stats.norm.logpdf(value, self.loc, self.scale) - log_mass)

    def _tail(self) -> tuple[Array, Array, Array]:
        """The sign that mirrors the interval into the lower tail, and log Φ at its ends there."""
        low = -_UNBOUNDED if self.low is None else (self.low - self.loc) / self.scale
        high = _UNBOUNDED if self.high is None else (self.high - self.loc) / self.scale
        sign = jnp.where(low + high > 0, -1.0, 1.0)
        ends = jnp.where(sign > 0, low, -high), jnp.where(sign > 0, high, -low)
        return sign, log_ndtr(ends[0]), log_ndtr(ends[1])


def stabilised(distribution: Any, shape: tuple[int, ...]) -> Any:
    """A `TruncatedNormal` of this shape, if NumPyro's may underflow; else `distribution` itself."""
    if not (isinstance(distribution, _TRUNCATED) and type(distribution.base_dist) is dist.Normal):
        return distribution
    loc, scale = distribution.base_dist.loc, distribution.base_dist.scale
    low, high = getattr(distribution, "low", None), getattr(distribution, "high", None)
    if not any(isinstance(each, jax.core.Tracer) for each in (loc, scale, low, high)):
        inside = np.clip(np.asarray(loc), low, high)
        if np.all(np.abs(inside - np.asarray(loc)) < _NEAR * np.asarray(scale)):
            return distribution
    return TruncatedNormal(loc, scale, low, high, shape)


def _ndtri_exp(log_p: Array) -> Array:
    """Φ⁻¹(exp(log_p)). Where that underflows, Newton's method refines the asymptotic root."""
    far = jnp.minimum(log_p, -600.0)
    root = -jnp.sqrt(-2 * far - jnp.log(-4 * np.pi * far))
    for _ in range(2):
        root += (log_ndtr(root) - far) / (root + 1 / root)
    return jnp.where(log_p < -600.0, root, ndtri(jnp.exp(jnp.clip(log_p, -600.0, -1e-16))))
