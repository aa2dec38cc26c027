"""The expected Fisher information of an outcome, for any distribution."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from boxlab.model.distributions import BERNOULLI, BINOMIAL, draw, log_density
from boxlab.model.priors import quantile_map, unwrap

_NODES = 15  # of Gauss-Hermite quadrature, where there is a quantile function
_DRAWS = 64  # where there is none


def fisher_information(
    sites_at: Callable[[Array], Sequence[Any]], z: Array, shapes: Sequence[tuple[int, ...]]
) -> Array:
    """About `z`, of outcomes with these shapes and the distributions `sites_at(z)`.

    It can be differentiated in whatever else those depend on, such as the design.
    """
    root = fisher_root(sites_at, z, shapes)
    return root.T @ root


def fisher_root(
    sites_at: Callable[[Array], Sequence[Any]], z: Array, shapes: Sequence[tuple[int, ...]]
) -> Array:
    """R, such that the information is RᵀR."""
    at = sites_at(z)

    def features(moved: Array) -> Array:
        parts = map(features_of, sites_at(moved), at, shapes)
        return jnp.concatenate([part.ravel() for part in parts])

    try:
        return jnp.asarray(jax.jacfwd(features)(z))
    except TypeError:  # solvers such as `odeint` have only the reverse mode
        return jnp.asarray(jax.jacrev(features)(z))


def features_of(site: Any, at: Any, shape: tuple[int, ...]) -> Array:
    """Numbers whose Jacobian J, where `site` equals `at`, gives the information as JᵀJ."""
    moved, fixed = unwrap(site), unwrap(at)
    if isinstance(fixed, dist.LogNormal):  # a one-to-one map of the outcome changes nothing
        moved, fixed = unwrap(moved.base_dist), unwrap(fixed.base_dist)
    if isinstance(fixed, dist.Normal):
        parts = [moved.loc / fixed.scale, np.sqrt(2) * moved.scale / fixed.scale]
    elif isinstance(fixed, dist.Poisson):
        parts = [moved.rate / jnp.sqrt(fixed.rate + 1e-300)]
    elif isinstance(fixed, BERNOULLI + BINOMIAL):
        trials, spread = getattr(fixed, "total_count", 1), fixed.probs * (1 - fixed.probs)
        parts = [moved.probs * jnp.sqrt(trials / (spread + 1e-14))]
    elif isinstance(fixed, dist.CategoricalProbs | dist.CategoricalLogits):
        root = moved.probs / jnp.sqrt(fixed.probs + 1e-14)
        return jnp.broadcast_to(root, (*shape, root.shape[-1]))
    elif isinstance(fixed, dist.MultivariateNormal) and len(shape) == 1:
        mean = solve_triangular(fixed.scale_tril, moved.loc, lower=True)
        factor = solve_triangular(fixed.scale_tril, moved.scale_tril, lower=True)
        return jnp.concatenate([mean, (factor + factor.T).ravel() / np.sqrt(2)])
    else:
        return _scores(site, at, shape)
    return jnp.stack([jnp.broadcast_to(part, shape) for part in parts])


def _scores(site: Any, at: Any, shape: tuple[int, ...]) -> Array:
    """Log-densities at a rule's outcomes, each scaled by the root of its weight."""
    values, weights = lax.stop_gradient(_quadrature(at, shape))
    before, after = (jax.vmap(log_density, (None, 0))(each, values) for each in (at, site))
    is_possible = jnp.isfinite(before)
    before, after = jnp.where(is_possible, before, 0.0), jnp.where(is_possible, after, 0.0)
    # The rule is held still, so a derivative in the design must move its weights instead.
    tilt = jnp.exp((before - lax.stop_gradient(before)) / 2)
    return jnp.asarray(jax.vmap(jnp.multiply)(jnp.sqrt(weights), tilt * after))


def _quadrature(site: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Outcomes and their weights, on a first axis. A distribution may bring its own."""
    base = unwrap(site)
    if hasattr(base, "quadrature"):
        values, weights = base.quadrature(shape)
        return values, weights
    if not base.event_shape and not base.support.is_discrete and (quantile := quantile_map(site)):
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        values = jax.vmap(lambda node: quantile(jnp.full(shape, node)))(nodes)
        return values, jnp.asarray(weights / weights.sum())
    keys = jax.random.split(jax.random.key(0), _DRAWS)
    return jax.vmap(draw, (None, 0))(site, keys), jnp.full(_DRAWS, 1 / _DRAWS)
