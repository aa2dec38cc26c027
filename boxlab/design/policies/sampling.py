"""Prior draws, one of them as the truth, and its outcomes."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.model.program import Program


@partial(jax.jit, static_argnames=["program", "size", "held"])
def prior_draws(
    program: Program,
    key: Array,
    size: int,
    factor: Array,
    held: tuple[str, ...] = (),
    at: Array | None = None,
) -> Array:
    """Independent draws, in the program's coordinates. The `held` latents stay as in `at`."""
    normal_key, other_key = jax.random.split(jax.random.fold_in(key, factor))
    # Double-precision random numbers would cost as much as the likelihoods that they feed.
    normal = jax.random.normal(normal_key, (size * program.dim,), jnp.float32).astype(float)
    normal = normal.reshape(size, -1)
    if at is not None:
        is_held = np.isin(np.arange(program.dim), program.coordinates_of(held))
        normal = jnp.where(is_held, at, normal)
    start = partial(program.start, factor=factor, held=held)
    return jax.vmap(start)(jax.random.split(other_key, size), normal)


@partial(jax.jit, static_argnames="program")
def draw_truth(program: Program, seed: int) -> Array:
    """One row of coordinates for each factor."""
    draw = partial(prior_draws, program, jax.random.key(seed), 1)
    return jnp.asarray(jax.vmap(draw)(jnp.arange(program.num_factors))[:, 0])


@partial(jax.jit, static_argnames="program")
def measure(program: Program, seed: int, step: int, truth: Array, inputs: Array) -> Array:
    """One flat outcome."""

    def draw(key: Array, z: Array, factor: Array) -> Array:
        return program.simulate(key, program.latents(z, factor)[0], inputs, factor)

    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), len(truth))
    return jax.vmap(draw)(keys, truth, jnp.arange(len(truth))).ravel()
