"""Each latent site as a function of unconstrained coordinates.

Where a site's quantile function is known, its coordinates are standard normal under the prior.
Sobol points then integrate it, and a skewed or hierarchical prior looks round to the sampler.
Any other site is unconstrained in NumPyro's way, and carries its own density."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtr, ndtri
from scipy import special

from boxlab.core.data import Floats

TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)
_NEAR = 5.0  # standard deviations, within which NumPyro's own is exact, and quicker
_UNBOUNDED = 1e8  # standard deviations; infinity would spoil the gradients

Quantile = Callable[[Array], Array]

_REACH = 8.2  # beyond this, the normal distribution function rounds to 1
_KNOTS = np.linspace(-_REACH, _REACH, 2049)
_EDGE = 6.0  # beyond this, a latent no longer follows its quantile function


class TruncatedNormal(dist.Distribution):  # type: ignore[misc]
    """Either of `low` and `high` may be None.

    NumPyro's underflows where the cut lies far out in a tail.
    """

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
    if not (isinstance(distribution, TRUNCATED) and type(distribution.base_dist) is dist.Normal):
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


def unwrap(prior: Any) -> Any:
    """The distribution under any `expand` and `to_event`."""
    while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
        prior = prior.base_dist
    return prior


def from_normal(prior: Any, z: Array) -> tuple[Array, Array]:
    """A site with a quantile map: its value at `z`, and the log prior of `z` up to a constant."""
    prior = stabilised(unwrap(prior), prior.shape())
    if isinstance(prior, dist.TransformedDistribution):
        value, log_prior = from_normal(prior.base_dist, z)
        return dist.transforms.ComposeTransform(prior.transforms)(value), log_prior
    if isinstance(prior, dist.Dirichlet):
        sizes, log_prior = from_normal(dist.Gamma(prior.concentration), z)
        return sizes / sizes.sum(axis=-1, keepdims=True), log_prior
    quantile = quantile_map(prior)
    assert quantile is not None
    is_exact = isinstance(prior, dist.Normal | dist.MultivariateNormal | dist.Delta)
    if is_exact or prior.support.is_discrete:
        return quantile(z), -0.5 * jnp.sum(z**2)
    return _with_tails(prior, quantile, z)


def _with_tails(prior: Any, quantile: Quantile, z: Array) -> tuple[Array, Array]:
    """Data can push a latent further into a tail than a quantile function has digits for.

    There its unconstrained value goes on in a straight line, and carries the prior's own density.
    """
    constrain = dist.biject_to(prior.support)
    anchors = np.multiply.outer([-_EDGE, 0, _EDGE], np.ones(z.shape))
    low, middle, high = constrain.inv(quantile(jnp.asarray(anchors)))
    edge, inner = jnp.where(z < 0, low, high), jnp.clip(z, -_EDGE, _EDGE)
    is_far = (z != inner) & jnp.isfinite(edge - middle) & (edge != middle)
    slope = jnp.where(is_far, jnp.abs(edge - middle) / _EDGE, 1.0)
    free = jnp.where(is_far, edge + slope * (z - inner), 0.0)
    far = constrain(free)
    log_far = prior.log_prob(far) + constrain.log_abs_det_jacobian(free, far)
    log_far = jnp.where(log_far < jnp.inf, log_far + jnp.log(slope * np.sqrt(2 * np.pi)), -jnp.inf)
    return jnp.where(is_far, far, quantile(inner)), jnp.sum(jnp.where(is_far, log_far, -0.5 * z**2))


def quantile_map(prior: Any) -> Quantile | None:
    """The map that takes standard normal draws, shaped like the site, to draws from `prior`."""
    prior = stabilised(unwrap(prior), prior.shape())
    if isinstance(prior, TruncatedNormal):
        return prior.quantile
    if isinstance(prior, dist.Delta):
        is_factor = isinstance(prior.log_density, jax.core.Tracer) or np.any(prior.log_density)
        return None if is_factor else lambda z: jnp.broadcast_to(prior.v, z.shape)
    if isinstance(prior, dist.Normal):
        return lambda z: prior.loc + prior.scale * z
    if isinstance(prior, dist.MultivariateNormal):
        return lambda z: prior.loc + (prior.scale_tril @ z[..., None])[..., 0]
    if isinstance(prior, dist.TransformedDistribution):
        base = quantile_map(prior.base_dist)
        if base is None or prior.base_dist.shape() != prior.shape():
            return None
        return lambda z: dist.transforms.ComposeTransform(prior.transforms)(base(z))
    if isinstance(prior, dist.Gamma | dist.Beta | dist.StudentT | dist.Dirichlet):
        return _tabulated_map(prior)
    if prior.has_enumerate_support:
        is_open = isinstance(getattr(prior, "total_count", 0), jax.core.Tracer)
        return None if is_open else lambda z: _finite_quantile(prior, z)
    if isinstance(prior, dist.Poisson):
        return _poisson_map(prior.rate)
    try:
        jax.eval_shape(prior.icdf, 0.5)
    except (NotImplementedError, ImportError):
        return None
    return lambda z: prior.icdf(ndtr(jnp.clip(z, -_REACH, _REACH)))


def _finite_quantile(prior: Any, z: Array) -> Array:
    values = prior.enumerate_support(expand=False).reshape(-1)
    log_p = prior.log_prob(values.reshape((-1,) + (1,) * z.ndim))
    # Each tail is summed from its own end, so that the rarest values can be reached.
    below, above = jax.lax.cumlogsumexp(log_p)[:-1], jax.lax.cumlogsumexp(log_p, reverse=True)[1:]
    tail = log_ndtr(-jnp.abs(z))
    return jnp.asarray(values[jnp.sum(jnp.where(z < 0, below < tail, above > tail), axis=0)])


def _poisson_map(rate: Any) -> Quantile | None:
    if isinstance(rate, jax.core.Tracer) or np.ndim(rate):
        return None
    counts = np.arange(int(rate + 100 * np.sqrt(rate) + 10_000))
    log_p = special.xlogy(counts, rate) - rate - special.gammaln(counts + 1)
    below, above = np.logaddexp.accumulate(log_p)[:-1], np.logaddexp.accumulate(log_p[::-1])[-2::-1]
    steps = np.sign(below - above) * -special.ndtri_exp(np.minimum(below, above))
    return lambda z: jnp.searchsorted(steps, z)


def _tabulated_map(prior: Any) -> Quantile | None:
    """JAX lacks these quantile functions, so SciPy tabulates them once, for constant shapes."""
    if isinstance(prior, dist.Beta):
        logit = _table(_beta_logit, prior.concentration1, prior.concentration0)
        return None if logit is None else lambda z: jax.nn.sigmoid(logit(z))
    if isinstance(prior, dist.StudentT):
        asinh = _table(_student_asinh, prior.df)
        return None if asinh is None else lambda z: prior.loc + prior.scale * jnp.sinh(asinh(z))
    log = _table(_gamma_log, prior.concentration)
    if log is None:
        return None
    if isinstance(prior, dist.Dirichlet):
        return lambda z: jax.nn.softmax(log(z))
    return lambda z: jnp.exp(log(z)) / prior.rate


def _table(quantiles: Callable[..., Floats], *shapes: Any) -> Quantile | None:
    if any(isinstance(shape, jax.core.Tracer) for shape in shapes):
        return None
    each = np.broadcast(*map(np.asarray, shapes))
    table = np.stack([quantiles(*map(float, values)) for values in each])
    row = np.arange(len(table)).reshape(each.shape)

    def interpolate(z: Array) -> Array:
        position = (jnp.clip(z, -_REACH, _REACH) + _REACH) / (_KNOTS[1] - _KNOTS[0])
        left = jnp.minimum(position.astype(int), len(_KNOTS) - 2)
        low, high = jnp.asarray(table)[row, left], jnp.asarray(table)[row, left + 1]
        return jnp.asarray(low + (position - left) * (high - low))

    return interpolate


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, 1e-300))


@cache
def _gamma_log(shape: float) -> Floats:
    lower = special.gammaincinv(shape, special.ndtr(_KNOTS))
    upper = special.gammainccinv(shape, special.ndtr(-_KNOTS))
    return _log(np.where(_KNOTS < 0, lower, upper))


@cache
def _beta_logit(a: float, b: float) -> Floats:
    value = special.betaincinv(a, b, special.ndtr(_KNOTS))
    complement = special.betaincinv(b, a, special.ndtr(-_KNOTS))
    return _log(value) - _log(complement)


@cache
def _student_asinh(df: float) -> Floats:
    lower = special.stdtrit(df, special.ndtr(-np.abs(_KNOTS)))
    return np.asarray(-np.sign(_KNOTS) * np.arcsinh(lower))
