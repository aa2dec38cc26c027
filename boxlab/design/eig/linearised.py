"""EIG as if the posterior were Gaussian and the model linear about each of some draws.

It is smooth, cheap and has no ceiling, so it steers searches. It is never reported as EIG: it
knows nothing of other modes, and overrates an outcome that has few values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.core.data import Floats
from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.model.kept import stored
from boxlab.model.program import Program
from boxlab.model.unrolling import SMALL_LOOPS

DRAWS = 32
_BLOCK = 64  # rows in one compiled call


@dataclass(frozen=True)
class Linearised:
    """Matrices are in the program's coordinates. Rows of `inputs` are units: see `units`.

    The gain is about `maps @ z + noise`, on average over the maps, or else about all of `z`.
    """

    draws: Floats  # (draws, dim)
    precision: Floats  # (dim, dim), of the posterior so far
    slopes: Mapping[str, Floats]  # of each latent and derived number: (draws, size, dim)
    factor: int = 0
    maps: Floats | None = None  # (maps, draws, size, dim)
    noise: float = 0.0  # a variance: 1 for predictions, whose maps are roots of their information

    def information(self, program: Program, inputs: Floats) -> Floats:
        """Each row's Fisher information at each draw, shaped (rows, draws, dim, dim)."""
        parts = [
            _information(program, self.draws, rows, count, self.factor)[:count]
            for rows, count in _blocks(inputs)
        ]
        return np.concatenate(parts)

    def gain(self, information: Floats) -> Floats:
        """In nats, from a plan's total information, shaped (..., draws, dim, dim)."""
        return np.asarray(self._log_volume(0 * self.precision) - self._log_volume(information))

    def sensitivity(self, information: Floats) -> Floats:
        """The derivative of `gain` in the information, shaped (draws, dim, dim)."""
        covariance: Any = np.linalg.inv(self._after(information))
        if self.maps is not None:
            moved = self.maps @ covariance
            covariance = np.mean(moved.mT @ np.linalg.solve(self._about(covariance), moved), axis=0)
        return np.asarray(covariance / (2 * len(self.draws)))

    def gradient(self, program: Program, inputs: Floats, sensitivities: Floats) -> Floats:
        """For each row, that of its information times its sensitivity, in its inputs.

        `sensitivities` is one for all rows, as in a plan, or one for each.
        """
        each = np.broadcast_to(sensitivities, (len(inputs), *sensitivities.shape[-3:]))
        parts = [
            _gradients(program, self.draws, rows, own, count, self.factor)[:count]
            for (rows, count), (own, _) in zip(_blocks(inputs), _blocks(each), strict=True)
        ]
        return np.concatenate(parts)

    def sds(self, information: Floats) -> dict[str, Floats]:
        """Each number's posterior standard deviation, on average over the draws."""
        covariance = np.linalg.inv(self._after(information))
        return {
            name: np.sqrt(np.sum(slopes @ covariance * slopes, axis=-1).clip(0)).mean(axis=-2)
            for name, slopes in self.slopes.items()
        }

    def _after(self, information: Floats) -> Floats:
        """Rounding can lose the prior beside much information of low rank, and leave no inverse."""
        return (self.precision + information) * (1 + 2e-15 * np.eye(len(self.precision)))

    def _log_volume(self, information: Floats) -> Floats:
        precision = self._after(information) + np.zeros((len(self.draws), 1, 1))
        if self.maps is None:
            return np.asarray(-np.linalg.slogdet(precision)[1].mean(axis=-1) / 2)
        about = self._about(np.linalg.inv(precision)[..., None, :, :, :])
        return np.asarray(np.linalg.slogdet(about)[1].mean(axis=(-2, -1)) / 2)

    def _about(self, covariance: Any) -> Floats:
        assert self.maps is not None
        floor = (self.noise or 1e-24) * np.eye(self.maps.shape[-2])
        return np.asarray(self.maps @ covariance @ self.maps.mT + floor)


def linearise(program: Program, particles: Particles, is_prior: bool, count: int) -> Linearised:
    """About all latents. The draws are stratified along the posterior's widest direction."""
    z, weights = np.asarray(particles.z), np.asarray(particles.weights)
    z, weights = z[weights > 0], weights[weights > 0]
    covariance = np.atleast_2d(np.cov(z.T, aweights=weights))
    if is_prior and program.is_standard_normal:
        covariance = np.eye(program.dim)
    covariance += np.diag(1e-12 * np.diag(covariance) + 1e-28)
    if np.ptp(weights) > 0:  # otherwise every 2^k-th particle is a Sobol set
        order = np.argsort(z @ np.linalg.eigh(covariance)[1][:, -1])
        marks = (np.arange(count) + 0.5) / count * weights.sum()
        draws = z[order[np.searchsorted(np.cumsum(weights[order]), marks)]]
    else:
        draws = z[:: max(1, len(z) // (GROUPS * count))][:count]
    slopes = jax.tree.map(np.asarray, _slopes(program, draws, 0))
    return Linearised(draws, np.linalg.inv(covariance), slopes)


def about_sites(whole: Linearised, names: tuple[str, ...]) -> Linearised:
    """An orthonormal basis stands for the sites' slopes, which may repeat each other."""
    slopes = np.nan_to_num(np.concatenate([whole.slopes[name] for name in names], axis=1))
    slopes /= np.linalg.norm(slopes, axis=-1, keepdims=True) + 1e-300
    _, sizes, basis = np.linalg.svd(slopes, full_matrices=False)
    maps = (basis * (sizes[..., None] > 1e-8))[None]
    return replace(whole, maps=maps)


def about_outcomes(whole: Linearised, program: Program, inputs: Floats) -> Linearised:
    sizes, axes = np.linalg.eigh(whole.information(program, inputs))
    rank = max(1, int(np.sum(sizes > 1e-12 * sizes[..., -1:], axis=-1).max()))
    maps = (axes * np.sqrt(sizes.clip(0))[..., None, :]).mT[..., -rank:, :]
    return replace(whole, maps=maps, noise=1.0)


def _blocks(rows: Floats) -> list[tuple[Floats, int]]:
    """Of one size, so that no number of rows needs a new compilation."""
    parts = [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]
    return [(np.resize(part, (_BLOCK, *part.shape[1:])), len(part)) for part in parts]


def _at_draws(program: Program, draws: Array, inputs: Array, factor: Array) -> Array:
    found = jax.vmap(program.fisher, (0, None, None))(draws, inputs, factor)
    return jnp.where(jnp.isfinite(found).all(axis=(1, 2), keepdims=True), found, 0.0)


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _information(program: Program, draws: Array, rows: Array, count: Array, factor: Array) -> Array:
    def add(row: Array, found: Array) -> Array:
        return found.at[row].set(_at_draws(program, draws, rows[row], factor))

    empty = jnp.zeros((len(rows), *draws.shape, program.dim))
    return jnp.asarray(lax.fori_loop(0, count, add, empty))


@stored()
@partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)
def _gradients(
    program: Program, draws: Array, rows: Array, sensitivities: Array, count: Array, factor: Array
) -> Array:
    def add(row: Array, found: Array) -> Array:
        def linear(inputs: Array) -> Array:
            return jnp.sum(sensitivities[row] * _at_draws(program, draws, inputs, factor))

        return found.at[row].set(jax.grad(linear)(rows[row]))

    return jnp.asarray(lax.fori_loop(0, count, add, jnp.zeros(rows.shape)))


@stored()
@partial(jax.jit, static_argnames="program")
def _slopes(program: Program, draws: Array, factor: Array) -> dict[str, Array]:
    def numbers(z: Array) -> dict[str, Array]:
        latents = program.latents(z, factor)[0]
        sites = latents | program.derived(latents, factor)
        return {name: jnp.ravel(value).astype(float) for name, value in sites.items()}

    return dict(jax.vmap(jax.jacfwd(numbers))(draws))
