"""Prior draws that cost next to nothing: random digital shifts of one net of Sobol points."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray
from scipy.stats import qmc

from boxlab.inference.quadrature import GROUPS, Particles
from boxlab.model.program import Program

# Two groups make up a net. That lowers the error, which the jackknife then overstates a little.
_SHIFTS = GROUPS // 2
_DIGITS = 23  # as many as single precision has


def prior_particles(program: Program, size: int, seed: Array | int) -> Particles:
    stream = jnp.asarray(seed, jnp.uint64) << 32 | size << 18
    places = np.arange(program.dim * _SHIFTS, dtype=np.uint64).reshape(-1, _SHIFTS, 1)
    shifts = (_split_mix(stream + places) >> 64 - _DIGITS).astype(jnp.int32)
    points = _net(size, program.dim) ^ lax.optimization_barrier(shifts)
    centred = (points.astype(jnp.float32).ravel() + 0.5) * 2.0 ** (1 - _DIGITS) - 1
    normal = lax.optimization_barrier(lax.erf_inv(lax.optimization_barrier(centred)))
    normal = np.sqrt(2) * normal.astype(float).reshape(-1, size)
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), size), size)
    factor = jnp.zeros((), int)
    z = jax.vmap(program.start, (0, 1, None))(keys, normal, factor)
    return Particles(z, program.all_latents(z, factor)[0], jnp.full(size, 1 / size, float))


def _net(size: int, dim: int) -> NDArray[np.int32]:
    """Each group is in bit-reversed order, so that every 2^k-th point is again a net."""
    points = qmc.Sobol(dim, scramble=False).random(size // _SHIFTS).T * 2**_DIGITS
    bits = (size // GROUPS).bit_length() - 1
    order = np.arange(2**bits).reshape((2,) * bits).T.ravel()
    return np.asarray(points.reshape(dim, -1, len(order))[..., order].reshape(dim, 1, -1), np.int32)


def _split_mix(counters: Array) -> Array:
    """SplitMix64's random bits. JAX's own generator would take as long as all the rest."""
    bits = counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> shift) * np.uint64(multiplier)
    return bits ^ bits >> 31
