"""Metropolis moves that spread resampled particles out again."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from boxlab.core.data import Floats
from boxlab.model.unrolling import unrolled

_MIN_MOVES, _MAX_MOVES = 4, 20  # the most grows with the number of latents
_FORGOTTEN = 0.15  # the correlation with their starting points at which particles count as fresh
_LOCAL_DECADES = 4.0

squared_norm: Callable[[Array], Array] = jax.vmap(unrolled(lambda point: jnp.sum(point**2)))


class Walkers(NamedTuple):
    z: Array  # (particles, dim)
    log_base: Array  # the prior and the earlier observations
    log_newest: Array  # the observation being tempered in


class Gaussian(NamedTuple):
    mean: Array
    root: Array  # of the covariance, lower triangular
    inverse_root: Array

    @classmethod
    def fit(cls, z: Array, weights: Array) -> "Gaussian":
        mean = weights @ z
        covariance = (z - mean).T @ ((z - mean) * weights[:, None])
        jitter = jnp.diag(1e-9 * jnp.diag(covariance) + 1e-24)
        root = jnp.linalg.cholesky(covariance + jitter)
        return cls(mean, root, solve_triangular(root, jnp.eye(len(mean)), lower=True))

    def whiten(self, z: Array) -> Array:
        return (z - self.mean) @ self.inverse_root.T

    def colour(self, white: Array) -> Array:
        return self.mean + white @ self.root.T


class _Pool(NamedTuple):
    """Random numbers that are drawn once, and dealt to other particles at every move.

    Fresh ones would cost several times more than a typical likelihood does.
    """

    normal: Array
    log_uniform: Array
    global_step: Array
    local_step: Array

    @classmethod
    def draw(cls, key: Array, size: int, dim: int) -> "_Pool":
        bits = jax.random.uniform(key, (size * (dim + 2),), jnp.float32, 2.0**-24)
        normal = jnp.sqrt(2.0) * lax.erf_inv(2 * bits[: size * dim] - 1).astype(float)
        accept, step = bits[size * dim :].reshape(2, size).astype(float)
        # Squaring spends more of the local moves on the large steps, which mix fastest.
        local_step = 3 * jnp.exp(-jnp.log(10.0) * _LOCAL_DECADES * step**2)
        pool = cls(normal, jnp.log(accept), jnp.minimum(1.0, 4 * jnp.exp(-4 * step)), local_step)
        return cls(*(jnp.concatenate([values, values]) for values in pool))

    def deal(self, shifts: Array) -> "_Pool":
        """The numbers, rotated by the given shares of their lengths."""
        halves = [len(values) // 2 for values in self]
        return _Pool(
            *(
                lax.dynamic_slice_in_dim(values, (shift * half).astype(int), half)
                for values, shift, half in zip(self, shifts, halves, strict=True)
            )
        )


class _Chain(NamedTuple):
    walkers: Walkers
    moves: Array
    memory: Array  # the largest correlation of a coordinate with its start
    global_rate: Array  # of acceptance, at the last global move


def rejuvenate(
    key: Array,
    start: Walkers,
    evaluate: Callable[[Array], Walkers],
    temperature: Array,
    neighbourhoods: Floats,
) -> tuple[Walkers, Array]:
    """Move until the particles forget where they began. Also gives the share that never moved.

    Global and local moves take turns; global ones get most of them while they are often accepted.
    """
    size, dim = start.z.shape
    max_moves = _MAX_MOVES + 4 * len(neighbourhoods)
    even = jnp.full(size, 1 / size)
    fit = Gaussian.fit(start.z, even)
    spread = jnp.sqrt(jnp.sum(fit.root**2, axis=1))
    pool_key, shift_key = jax.random.split(key)
    pool = _Pool.draw(pool_key, size, dim)
    shifts = jax.random.uniform(shift_key, (max_moves * 5,), jnp.float32).reshape(-1, 5)

    def move(chain: _Chain) -> _Chain:
        walkers, dealt = chain.walkers, pool.deal(shifts[chain.moves, :4])
        noise = dealt.normal.reshape(size, dim)
        mask = jnp.asarray(neighbourhoods)[
            (shifts[chain.moves, 4] * len(neighbourhoods)).astype(int)
        ]
        is_global = jnp.where(chain.global_rate > 0.25, chain.moves % 4 != 3, chain.moves % 8 == 0)
        z, log_correction = lax.cond(
            is_global,
            lambda: _global_proposal(walkers.z, noise, dealt.global_step[:, None], fit),
            # Steps over several decades follow the thin, curved modes that no Gaussian fits.
            lambda: (walkers.z + mask * spread * dealt.local_step[:, None] * noise, 0 * even),
        )
        proposed = evaluate(z)
        log_ratio = proposed.log_base - walkers.log_base + log_correction
        log_ratio += temperature * (proposed.log_newest - walkers.log_newest)
        accepted = dealt.log_uniform < log_ratio
        walkers = jax.tree.map(
            lambda new, old: jnp.where(accepted.reshape((-1,) + (1,) * (new.ndim - 1)), new, old),
            proposed,
            walkers,
        )
        travelled = jnp.mean((walkers.z[::16] - start.z[::16]) ** 2, axis=0) / (2 * spread**2)
        rate = jnp.where(is_global, jnp.mean(accepted[::16], dtype=float), chain.global_rate)
        return _Chain(walkers, chain.moves + 1, 1 - jnp.min(travelled), rate)

    def remembers(chain: _Chain) -> Array:
        return (chain.moves < _MIN_MOVES) | (chain.memory > _FORGOTTEN) & (chain.moves < max_moves)

    chain = _Chain(start, jnp.zeros((), int), jnp.ones(()), jnp.ones(()))
    walkers = lax.while_loop(remembers, move, chain).walkers
    return walkers, jnp.mean(walkers.log_base == start.log_base, dtype=float)


def _global_proposal(z: Array, noise: Array, step: Array, fit: Gaussian) -> tuple[Array, Array]:
    """A Crank-Nicolson step about the fitted Gaussian: from a nudge to an independent draw.

    It is always accepted if the target is that Gaussian, whatever the dimension.
    """
    white = fit.whiten(z)
    proposed = jnp.sqrt(1 - step**2) * white + step * noise
    return fit.colour(proposed), 0.5 * (squared_norm(proposed) - squared_norm(white))
