"""Each latent site as a function of unconstrained coordinates.

Where a site's quantile function is known, its coordinates are standard normal under the prior.
Sobol points then integrate it, and a skewed or hierarchical prior looks round to the sampler.
Any other site is unconstrained in NumPyro's way, and carries its own density.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from scipy import special

from boxlab.core.data import Floats

Quantile = Callable[[Array], Array]

_REACH = 8.2  # beyond this, the normal distribution function rounds to 1
_KNOTS = np.linspace(-_REACH, _REACH, 2049)


def unwrap(prior: Any) -> Any:
    """The distribution under any `expand` and `to_event`."""
    while isinstance(prior, dist.ExpandedDistribution | dist.Independent):
        prior = prior.base_dist
    return prior


def quantile_map(prior: Any) -> Quantile | None:
    """The map that takes standard normal draws, shaped like the site, to draws from `prior`."""
    prior = unwrap(prior)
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
    below = jnp.cumsum(jnp.exp(prior.log_prob(values.reshape((-1,) + (1,) * z.ndim))), axis=0)
    return jnp.asarray(values[jnp.sum(below[:-1] < ndtr(z), axis=0)])


def _poisson_map(rate: Any) -> Quantile | None:
    if isinstance(rate, jax.core.Tracer) or np.ndim(rate):
        return None
    below = special.pdtr(np.arange(int(rate + 10 * np.sqrt(rate) + 20)), rate)
    return lambda z: jnp.searchsorted(below, ndtr(z))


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
