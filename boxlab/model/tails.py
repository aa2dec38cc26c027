"""The logarithms of a distribution's two tail probabilities, exact far out, and differentiable.

NumPyro's `cdf` rounds to 0 or 1, and JAX's incomplete beta and gamma functions lack derivatives.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln, log_ndtr, logsumexp
from numpyro.distributions.discrete import ZeroInflatedProbs

from boxlab.model.distributions import BINOMIAL, log_density
from boxlab.model.priors import TRUNCATED, TruncatedNormal, unwrap

Tails = tuple[Array, Array]

_MIXTURES = (dist.MixtureSameFamily, dist.MixtureGeneral)
_COUNTS = (dist.Poisson, dist.GammaPoisson, ZeroInflatedProbs, *BINOMIAL, *_MIXTURES)
_MOST_SUMMED = 10_000  # counts
_TINY = 1e-300

# The double-exponential rule for (0, ∞), for integrands that decay exponentially or faster.
_GRID = np.arange(-15, 30) * 0.2
_NODES = np.exp(_GRID - np.exp(-_GRID))
_LOG_WEIGHTS = np.log(0.2 * _NODES * (1 + np.exp(-_GRID)))


def log_tails(distribution: Any, x: Any) -> Tails:
    """log P(X ≤ x) and log P(X > x), for each element. NotImplementedError if they are unknown."""
    base = unwrap(distribution)
    if base.event_shape:
        raise NotImplementedError
    if base.support.is_discrete and not (isinstance(base, _COUNTS) or hasattr(base, "log_cdf")):
        return _summed(base, x)
    low, high = (getattr(base.support, f"{end}_bound", None) for end in ("lower", "upper"))
    is_under = low is not None and (x < low if base.support.is_discrete else x <= low)
    is_over = high is not None and x >= high
    if not isinstance(is_out := is_under | is_over, jax.core.Tracer) and not np.any(is_out):
        return _tails(base, x)
    below, above = _tails(base, jnp.where(is_out, base.support.feasible_like(is_out * 0.0), x))
    return (
        jnp.where(is_under, -jnp.inf, jnp.where(is_over, 0.0, below)),
        jnp.where(is_over, -jnp.inf, jnp.where(is_under, 0.0, above)),
    )


def _tails(d: Any, x: Any) -> Tails:
    if isinstance(d, dist.Normal | dist.Logistic | dist.Laplace | dist.Cauchy | dist.StudentT):
        return _symmetric(d, (x - d.loc) / jnp.where(d.scale < 0, jnp.nan, d.scale))
    if isinstance(d, dist.HalfNormal | dist.HalfCauchy):
        whole = dist.Normal if isinstance(d, dist.HalfNormal) else dist.Cauchy
        return _folded(whole(0.0, d.scale), x)
    if isinstance(d, dist.FoldedDistribution):
        return _folded(d.base_dist, x)
    if isinstance(d, dist.TransformedDistribution):
        inverse = dist.transforms.ComposeTransform(d.transforms).inv
        x = jnp.asarray(x, float)
        before, slope = jax.jvp(inverse, (x,), (jnp.ones_like(x),))
        return _swapped(slope < 0, log_tails(d.base_dist, before))
    if isinstance(d, dist.Exponential):
        return _by_hazard(jnp.log(d.rate * x))
    if isinstance(d, dist.Weibull):
        return _by_hazard(d.concentration * jnp.log(x / d.scale))
    if isinstance(d, dist.Gompertz):
        return _by_hazard(jnp.log(d.concentration * jnp.expm1(d.rate * x)))
    if isinstance(d, dist.Gumbel):
        return _by_hazard((d.loc - x) / d.scale)[::-1]
    if isinstance(d, dist.Gamma):
        return _gamma(d.concentration, d.rate * x)
    if isinstance(d, dist.Beta):
        return _beta(d.concentration1, d.concentration0, jnp.log(x) - jnp.log1p(-x))
    if isinstance(d, dist.Poisson):
        return _gamma(x + 1.0, d.rate + _TINY)[::-1]
    if isinstance(d, dist.GammaPoisson):
        return _beta(d.concentration, x + 1.0, jnp.log(d.rate))
    if isinstance(d, BINOMIAL):
        logit = jnp.log(d.probs + _TINY) - jnp.log(1 - d.probs + _TINY)
        return _beta(x + 1.0, d.total_count - x, logit)[::-1]
    if isinstance(d, ZeroInflatedProbs) and d.support.is_discrete:
        above = jnp.log1p(-d.gate) + log_tails(d.base_dist, x)[1]
        return _complement(above), above
    if isinstance(d, (TruncatedNormal, *TRUNCATED)):
        return _truncated(d, x)
    if isinstance(d, _MIXTURES):
        return _mixed(d, x)
    if hasattr(d, "log_cdf"):
        return (below := d.log_cdf(x)), _complement(below)
    return jnp.log((chance := d.cdf(x)) + _TINY), jnp.log(1 - chance + _TINY)


def _symmetric(d: Any, z: Array) -> Tails:
    if isinstance(d, dist.Normal):
        return log_ndtr(z), log_ndtr(-z)
    if isinstance(d, dist.Logistic):
        return log_sigmoid(z), log_sigmoid(-z)
    size = jnp.where(z < 0, -z, z)
    if isinstance(d, dist.Laplace):
        far = -size - np.log(2)
    elif isinstance(d, dist.Cauchy):
        far = jnp.log(jnp.arctan2(1.0, size) / np.pi)
    else:  # with t = √df sinh(u), the density of u is in proportion to cosh(u)^-df
        start, df = jnp.arcsinh(size / jnp.sqrt(d.df)), d.df
        far = _log_integral(
            lambda u: -df * (jnp.logaddexp(u, -u) - np.log(2)),
            start,
            1 / (df * jnp.tanh(start) + jnp.sqrt(df) / jnp.cosh(start)),
        )
        far += gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi) / 2
    return _swapped(z >= 0, (far, _complement(far)))


def _by_hazard(log_hazard: Array) -> Tails:
    above, is_small = -jnp.exp(log_hazard), log_hazard < -30
    return jnp.where(is_small, log_hazard, _complement(above)), above


def _gamma(shape: Array, x: Array) -> Tails:
    """The smaller tail, integrated over the logarithm, in which the density is log-concave."""
    is_upper = x > shape + 1
    step = jnp.where(is_upper, 1.0, -1.0) / (jnp.abs(shape - x) + jnp.sqrt(x))
    far = _log_integral(lambda u: shape * u - jnp.exp(jnp.minimum(u, 700.0)), jnp.log(x), step)
    far -= gammaln(shape)
    return _swapped(is_upper, (far, _complement(far)))


def _beta(a: Array, b: Array, logit: Array) -> Tails:
    """As `_gamma`, over the logit."""
    x, rest = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit)
    is_upper = x > (a + 1) / (a + b + 2)
    scale = 1 / (jnp.abs(a * rest - b * x) + jnp.sqrt((a + b) * x * rest))
    step = jnp.where(is_upper, scale, -scale)
    far = _log_integral(lambda u: a * u + (a + b) * log_sigmoid(-u), logit, step)
    far += gammaln(a + b) - gammaln(a) - gammaln(b)
    return _swapped(is_upper, (far, _complement(far)))


def _log_integral(log_f: Callable[[Array], Array], start: Array, step: Array) -> Array:
    """From `start` to infinity, on the side of `step`, which is about where `log_f` drops by 1."""
    step, column = lax.stop_gradient(step), (-1,) + (1,) * jnp.ndim(step)
    first = lax.stop_gradient(log_f(start))
    terms = log_f(start + step * _NODES.reshape(column)) - first + _LOG_WEIGHTS.reshape(column)
    return first + jnp.log(jnp.abs(step) * jnp.exp(terms).sum(axis=0))


def _folded(whole: Any, x: Any) -> Tails:
    left, right = log_tails(whole, -x), log_tails(whole, x)
    return _between(left, right), jnp.logaddexp(left[0], right[1])


def _truncated(d: Any, x: Any) -> Tails:
    whole = dist.Normal(d.loc, d.scale) if isinstance(d, TruncatedNormal) else d.base_dist
    low, high, at = getattr(d, "low", None), getattr(d, "high", None), log_tails(whole, x)
    below = at[0] if low is None else _between(log_tails(whole, low), at)
    above = at[1] if high is None else _between(at, log_tails(whole, high))
    return below - (total := jnp.logaddexp(below, above)), above - total


def _mixed(d: Any, x: Any) -> Tails:
    if isinstance(d, dist.MixtureSameFamily):
        parts = log_tails(d.component_distribution, jnp.expand_dims(x, -1))
    else:
        sides = zip(*(log_tails(each, x) for each in d.component_distributions), strict=True)
        parts = tuple(jnp.stack(jnp.broadcast_arrays(*side), -1) for side in sides)  # type: ignore[assignment]
    shares = jax.nn.log_softmax(d.mixing_distribution.logits)
    return logsumexp(shares + parts[0], -1), logsumexp(shares + parts[1], -1)


def _summed(d: Any, x: Any) -> Tails:
    """Of counts, up to a fixed limit. An upper tail that 1 - cdf would round away is summed too."""
    lowest = getattr(d.support, "lower_bound", 0)
    if any(isinstance(each, jax.core.Tracer) for each in (x, lowest)):
        raise NotImplementedError
    if np.min(lowest) < 0 or np.max(x) > _MOST_SUMMED:
        raise NotImplementedError
    shape = np.broadcast_shapes(d.shape(), np.shape(x))
    counts = np.arange(2.0 * np.max(x) + 100)
    terms = jax.vmap(lambda count: log_density(d, jnp.full(shape, count)), out_axes=-1)(counts)
    is_below = counts <= np.expand_dims(x, -1)
    below, near = (logsumexp(jnp.where(side, terms, -1e300), -1) for side in (is_below, ~is_below))
    above = jnp.where(below > -1e-9, near, _complement(below))
    return jnp.where(below > -1e299, below, -jnp.inf), above


def _between(low: Tails, high: Tails) -> Array:
    """The mass between two points, from the tail in which they lie."""
    is_upper = low[1] < high[0]
    larger, smaller = jnp.where(is_upper, low[1], high[0]), jnp.where(is_upper, high[1], low[0])
    return larger + _complement(smaller - larger)


def _complement(log_p: Array) -> Array:
    return jnp.log(-jnp.expm1(jnp.minimum(log_p, -_TINY)))


def _swapped(is_swapped: Array, tails: Tails) -> Tails:
    return jnp.where(is_swapped, *tails[::-1]), jnp.where(is_swapped, *tails)
