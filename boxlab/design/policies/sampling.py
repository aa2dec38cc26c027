"""Prior draws, and the likelihood of a whole history at each."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from boxlab.inference import smc
from boxlab.model.program import Latents, Program


@partial(jax.jit, static_argnames=["program", "size"])
def prior_draws(program: Program, key: Array, size: int, factor: Array) -> Array:
    """Independent draws, in the program's coordinates."""
    normal_key, other_key = jax.random.split(jax.random.fold_in(key, factor))
    # Double-precision random numbers would cost as much as the likelihoods that they feed.
    normal = jax.random.normal(normal_key, (size * program.dim,), jnp.float32).astype(float)
    keys = jax.random.split(other_key, size)
    return jax.vmap(program.start, (0, 0, None))(keys, normal.reshape(size, -1), factor)


def log_likelihood(
    program: Program, latents: Latents, history: smc.History, factor: Array
) -> Array:
    """Each particle's log-likelihood of the whole history."""
    first = jnp.zeros_like(history.length)
    return smc.log_likelihood(program, latents, history, factor, first, history.length)


@partial(jax.jit, static_argnames="program")
def log_densities(
    program: Program, z: Array, history: smc.History, factor: Array
) -> tuple[Array, Array]:
    """The log prior, up to a constant, and the log-likelihood, at each row of `z`."""
    latents, log_prior = program.all_latents(z, factor)
    return log_prior, log_likelihood(program, latents, history, factor)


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
