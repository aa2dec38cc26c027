"""The density of what remains of a joint outcome, once some of its readings are lost."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import cho_solve, solve_triangular
from jax.scipy.special import gammaln, logsumexp
from numpyro.distributions import transforms

from boxlab.model.priors import unwrap

Marginal = Callable[[Array], Array]  # of a value with NaN in it
Density = Callable[[Any, Array], Array]  # `distributions.log_density`

_LONGEST = 64  # readings of a normal whose covariance is not at hand: each draw needs a matrix
_LOG_2PI = math.log(2 * math.pi)
_NORMAL = (
    *(dist.Normal, dist.MultivariateNormal, dist.LowRankMultivariateNormal),
    *(dist.GaussianRandomWalk, dist.MatrixNormal, dist.CAR),
)
_LINEAR = (
    *(transforms.AffineTransform, transforms.LowerCholeskyAffine, transforms.PermuteTransform),
    *(transforms.RecursiveLinearTransform, transforms.ReshapeTransform),
)


@custom_vmap
def anywhere(flags: Array) -> Array:
    """One answer for a whole `vmap`, so that a `cond` on it still runs only one branch."""
    return flags.any()


anywhere.def_vmap(lambda size, is_mapped, flags: (anywhere(flags), False))


def marginal_of(d: Any, log_density: Density) -> Marginal | None:
    """None if it has no exact form."""
    if isinstance(d, dist.MultivariateNormal | dist.MultivariateStudentT):
        return lambda value: _elliptical(d, value)
    if isinstance(d, dist.LowRankMultivariateNormal):
        return lambda value: _low_rank(d, value)
    if isinstance(d, dist.MixtureSameFamily):
        each = marginal_of(unwrap(d.component_distribution), log_density)
        return each and (lambda value: _mixed(d, each(jnp.expand_dims(value, -1 - d.event_dim))))
    if isinstance(d, dist.TransformedDistribution) and not d.transforms[-1].domain.event_dim:
        *first, last = d.transforms
        inner = dist.TransformedDistribution(d.base_dist, first) if first else d.base_dist
        if unwrap(inner).event_shape and not marginal_of(unwrap(inner), log_density):
            return None
        return lambda value: _mapped(inner, last, d.event_dim, log_density, value)
    if _is_normal(d) and math.prod(d.event_shape) <= _LONGEST:
        return lambda value: _by_precision(d, value)
    return None


def _is_normal(d: Any) -> bool:
    if isinstance(d, dist.TransformedDistribution):
        is_linear = all(isinstance(step, _LINEAR) for step in d.transforms)
        return is_linear and _is_normal(unwrap(d.base_dist))
    return isinstance(d, _NORMAL) or getattr(d, "is_normal", False)


def _restricted(matrix: Array, kept: Array) -> tuple[Array, Array]:
    """The Cholesky factor of the kept rows and columns, with 1s for the rest, and its log det."""
    both = kept[..., None] & kept[..., None, :]
    root = jnp.linalg.cholesky(jnp.where(both, matrix, jnp.eye(kept.shape[-1])))
    return root, jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def _elliptical(d: Any, value: Array) -> Array:
    kept = ~jnp.isnan(value)
    root, log_det = _restricted(d.scale_tril @ jnp.swapaxes(d.scale_tril, -1, -2), kept)
    residual = jnp.where(kept, value - d.loc, 0.0)
    whiten = jnp.vectorize(
        lambda root, x: solve_triangular(root, x, lower=True), signature="(n,n),(n)->(n)"
    )
    count, distance = kept.sum(axis=-1), jnp.sum(whiten(root, residual) ** 2, axis=-1)
    if isinstance(d, dist.MultivariateNormal):
        return -(distance + count * _LOG_2PI) / 2 - log_det
    constant = gammaln((d.df + count) / 2) - gammaln(d.df / 2) - count * jnp.log(np.pi * d.df) / 2
    return jnp.asarray(constant - log_det - (d.df + count) / 2 * jnp.log1p(distance / d.df))


def _low_rank(d: Any, value: Array) -> Array:
    """Each lost reading becomes a standard normal of its own, seen at its mean."""
    kept = ~jnp.isnan(value)
    factor, noise = jnp.where(kept[..., None], d.cov_factor, 0.0), jnp.where(kept, d.cov_diag, 1.0)
    apart = dist.LowRankMultivariateNormal(jnp.where(kept, d.loc, 0.0), factor, noise)
    return jnp.asarray(apart.log_prob(jnp.where(kept, value, 0.0)) + (~kept).sum(-1) * _LOG_2PI / 2)


def _mixed(d: Any, parts: Array) -> Array:
    return logsumexp(jax.nn.log_softmax(d.mixing_distribution.logits) + parts, axis=-1)


def _mapped(inner: Any, last: Any, event_dim: int, log_density: Density, value: Array) -> Array:
    """Under a map of each reading alone, such as the exponential."""
    lost = jnp.isnan(value)
    filled = jnp.where(lost, jax.lax.stop_gradient(last(jnp.ones(value.shape))), value)
    before = last.inv(filled)
    density = log_density(inner, jnp.where(lost, jnp.nan, before))
    density = density.sum(tuple(range(unwrap(inner).event_dim - event_dim, 0)))
    stretch = jnp.where(lost, 0.0, last.log_abs_det_jacobian(before, filled))
    return density - stretch.sum(tuple(range(-event_dim, 0)))


def _by_precision(d: Any, value: Array) -> Array:
    """For any normal, Laplace's formula for the integral over the lost readings is exact."""
    value = jnp.broadcast_to(value, np.broadcast_shapes(value.shape, d.shape()))
    flat = value.reshape(*value.shape[: value.ndim - d.event_dim], -1)
    lost = jnp.isnan(flat)
    filled = jnp.where(lost, 0.0, flat)
    gradient = jax.grad(lambda y: d.log_prob(y.reshape(value.shape)).sum())

    def column(unit: Array) -> Any:
        return jax.jvp(gradient, (filled,), (jnp.broadcast_to(unit, flat.shape),))

    slope, hessian = jax.vmap(column, out_axes=(None, -1))(jnp.eye(flat.shape[-1]))
    root, log_det = _restricted(-hessian, lost)
    mode = filled + cho_solve((root, True), jnp.where(lost, slope, 0.0)[..., None])[..., 0]
    return jnp.asarray(
        d.log_prob(mode.reshape(value.shape)) + lost.sum(-1) * _LOG_2PI / 2 - log_det
    )
