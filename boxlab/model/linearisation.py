"""Fisher information under random effects, with the model taken as linear in them (FO).

Outcomes are then normal, with the mean f and the covariance W = L Lᵀ + R, where L is the slope in
the effects. The information is ∂fᵀ W⁻¹ ∂f + tr(W⁻¹ ∂W W⁻¹ ∂W) / 2. As in PopED's reduced matrix,
the second term counts only changes that leave the mean alone: FO overrates the others. An outcome
that is not normal is replaced by normal pseudo-observations with the same information.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from boxlab.model.censoring import Censored
from boxlab.model.effects import Effects
from boxlab.model.fisher import features_of
from boxlab.model.priors import unwrap
from boxlab.model.program import Program


class _Working(NamedTuple):
    """One sample's pseudo-observations, scaled so that their noise is 1 where they are taken."""

    mean: Array
    spread: Array  # of each: its slope is that of √2 times the log of the noise
    rest: Array  # features of a covariance matrix


def rough_features(whole: Program, sites: Sequence[Any], at: Sequence[Any], y: Array) -> Array:
    """As `features_of`, for the readings `y`. They only shape a search, so speed comes first."""
    parts = map(_rough, map(unwrap, sites), map(unwrap, at), _by_site(whole, y))
    return jnp.concatenate([part.ravel() for part in parts])


def first_order(
    program: Program,
    levels: Sequence[Effects],
    z: Array,
    x: Array,
    readings: Sequence[Array],
    references: Array,
) -> list[Array]:
    """The information about `z` of the samples `x`, for each of `readings`, where NaN is none.

    They share the effects of the first level. What moves the mean is judged at `references`.
    Discrete effects are taken as known.
    """
    factor, shared = jnp.zeros((), int), levels[0].dim
    ends = np.cumsum([level.dim for level in levels])
    centre = jnp.zeros(ends[-1])

    def sites(z: Array, u: Array, picks: Sequence[Array], x: Array) -> tuple[Any, Array]:
        latents, log_prior = program.latents(z, factor)[0], jnp.zeros(())
        for level, own, pick in zip(levels, jnp.split(u, ends[:-1]), picks, strict=True):
            values, term = level.place(latents, own, pick, x)
            latents, log_prior = latents | values, log_prior + term
        return program.whole.outcomes(latents, x, factor), log_prior

    def slopes(picks: Sequence[Array], x: Array, y: Array) -> tuple[tuple[_Working, Array], Array]:
        at = sites(z, centre, picks, x)[0]

        def working(z: Array, u: Array) -> _Working:
            return _working(program.whole, sites(z, u, picks, x)[0], at, y)

        def with_loadings(z: Array) -> tuple[tuple[_Working, Array], Array]:
            loadings = jax.jacfwd(lambda u: working(z, u).mean)(centre)
            return (working(z, centre), loadings), loadings

        found: Any = jax.tree.map(_defined, jax.jacfwd(with_loadings, has_aux=True)(z))
        return found[0], found[1]

    def joined(loadings: Array) -> Array:
        """From (samples, numbers, effects, ...) to one row for each number of any sample."""
        own = jnp.einsum("sne...,st->snte...", loadings[:, :, shared:], jnp.eye(len(x)))
        own = own.reshape(*own.shape[:2], len(x) * (ends[-1] - shared), *own.shape[4:])
        return jnp.concatenate(jnp.concatenate([loadings[:, :, :shared], own], axis=2))

    def given(picks: Sequence[Array]) -> Array:
        each = jax.vmap(slopes, (None, 0, 0))
        blank = jnp.zeros((len(references), program.whole.outcome_size))
        still = _null_projector(jnp.concatenate(each(picks, references, blank)[0][0].mean))
        (working, changes), loadings = jax.vmap(each, (None, None, 0))(
            picks, x, jnp.stack(readings)
        )

        def information(working: _Working, changes: Array, loadings: Array) -> Array:
            mean, spread, rest = map(jnp.concatenate, working)
            first, second = _normal_information(mean, spread, joined(loadings), joined(changes))
            return first + still @ (second + rest.T @ rest) @ still

        return jax.vmap(information)(working, changes, loadings)

    combinations = np.indices([len(level.picks) for level in levels]).reshape(len(levels), -1)
    picks = [jnp.asarray(level.picks[own]) for level, own in zip(levels, combinations, strict=True)]

    def shares(z: Array) -> Array:
        return jax.nn.softmax(jax.vmap(lambda own: sites(z, centre, own, x[0])[1])(picks))

    found = jnp.tensordot(shares(z), jax.vmap(given)(picks), 1)
    if combinations.shape[1] > 1:
        root = _defined(jax.jacfwd(shares)(z) / jnp.sqrt(shares(z) + 1e-14)[:, None])
        is_read = ~jnp.isnan(jnp.stack(readings)).all(axis=(1, 2), keepdims=True)
        found += is_read * (root.T @ root)
    return list(found)


def _normal_information(
    mean: Array, spread: Array, loadings: Array, changes: Array
) -> tuple[Array, Array]:
    """Both terms, from the slopes of f, R and L. Woodbury's identity spares the large matrix W."""
    covariance = jnp.linalg.inv(jnp.eye(loadings.shape[1]) + loadings.T @ loadings)
    gain = loadings @ covariance  # W⁻¹ L

    def solved(columns: Array) -> Array:
        return columns - jnp.tensordot(gain, jnp.tensordot(loadings.T, columns, 1), 1)

    noise, moved = np.sqrt(2) * spread, solved(changes)
    crossed = jnp.einsum("na,nbi->abi", gain, changes)
    between = jnp.einsum("nai,ab,nbj->ij", changes, loadings.T @ gain, moved)
    between += jnp.einsum("abi,baj->ij", crossed, crossed)
    mixed = jnp.einsum("nai,na,nj->ij", moved, gain, noise)
    leverage = jnp.sum(gain * loadings, axis=1, keepdims=True)
    absorbed = jnp.einsum("na,nb,ni->abi", gain, loadings, noise)
    within = noise.T @ ((1 - 2 * leverage) * noise) + jnp.einsum("abi,baj->ij", absorbed, absorbed)
    return mean.T @ solved(mean), between + mixed + mixed.T + within / 2


def _null_projector(slopes: Array) -> Array:
    """Onto the directions in which no row has a slope, whatever the units of rows and columns."""
    slopes /= jnp.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
    lengths = jnp.linalg.norm(slopes, axis=0)
    lengths = jnp.where(lengths > 1e-14, lengths, 1.0)
    sizes, axes = jnp.linalg.eigh((slopes / lengths).T @ (slopes / lengths))
    null = axes / lengths[:, None]
    null *= (sizes < 1e-13) / jnp.linalg.norm(null, axis=0)
    return jnp.asarray(null @ jnp.linalg.pinv(null))


def _working(whole: Program, sites: Sequence[Any], at: Sequence[Any], y: Array) -> _Working:
    parts = zip(*map(_of_site, sites, at, _by_site(whole, y)), strict=True)
    return _Working(*(jnp.concatenate([*map(jnp.ravel, own)]) for own in parts))


def _by_site(whole: Program, y: Array) -> list[Array]:
    ends = np.cumsum([math.prod(shape) for shape in whole.outcome_shapes])
    return list(map(jnp.reshape, jnp.split(y, ends[:-1]), whole.outcome_shapes))


def _of_site(site: Any, at: Any, y: Array) -> _Working:
    base, none = unwrap(at), jnp.zeros(0)
    features = _where_read(features_of(site, at, y.shape), y)
    if isinstance(base, dist.Normal | dist.LogNormal):
        return _Working(features[0], features[1], none)
    if isinstance(base, dist.MultivariateNormal) and y.ndim == 1:
        return _Working(features[: len(y)], jnp.zeros(len(y)), features[len(y) :])
    return _Working(features, jnp.zeros(features.size), none)


def _rough(site: Any, at: Any, y: Array) -> Array:
    if isinstance(at, Censored):
        # The curvature of log Φ is near this function of Φ.
        share = jnp.ones(y.shape)
        for limit, log_mass in (at.low, at.log_below), (at.high, at.log_above):
            if limit is not None:
                share = jnp.where(jnp.isclose(y, limit, 1e-12, 0), -jnp.expm1(log_mass), share)
        return _rough(site.base, at.base, y) * jnp.sqrt(jnp.sqrt(share))
    parts = None
    if not at.event_shape and hasattr(at, "loc") and hasattr(at, "scale"):
        # The residual's own slope: far from a reading, noise that grows with the mean flattens it.
        reading = jnp.log(y) if isinstance(at, dist.LogNormal) else y
        parts = [(reading - site.loc) / site.scale, site.scale / at.scale]
    elif isinstance(at, dist.GammaPoisson | dist.Gamma | dist.Beta | dist.BetaBinomial):
        parts = [site.mean / jnp.sqrt(at.variance)]
    if parts is None:
        return _where_read(features_of(site, at, y.shape), y)
    return _where_read(jnp.stack([jnp.broadcast_to(part, y.shape) for part in parts]), y)


def _where_read(features: Array, y: Array) -> Array:
    is_read = ~jnp.isnan(y)
    return jnp.where(is_read if features.shape[1:] == y.shape else is_read.any(), features, 0.0)


def _defined(slopes: Array) -> Array:
    return jnp.where(jnp.isfinite(slopes), slopes, 0.0)
