"""EIG about chosen latents, by the chain rule: I(chosen; y) = I(all; y) - I(rest; y | chosen).

The last term is an ordinary EIG, averaged over clouds of particles that share their chosen values.
"""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from boxlab.design.eig.estimators import Resolution, information
from boxlab.inference.moves import Gaussian, squared_norm
from boxlab.inference.quadrature import Particles
from boxlab.inference.smc import History, log_likelihood, systematic_resample
from boxlab.model.program import Program

CLOUDS = 64
_CLOUD_SIZE = 512
_MAX_MOVES = 200


class Clouds(NamedTuple):
    particles: Particles  # with a leading axis of `CLOUDS`
    growth: Array  # of their variance in the last moves; high if they were still spreading out


class _Chain(NamedTuple):
    white: Array
    log_ratio: Array
    moves: Array
    spread: Array
    growth: Array


@cache
def _holding(program: Program, chosen: frozenset[str]) -> Program:
    """The program in coordinates where holding a chosen site's coordinates holds its value."""
    children = {name for name in chosen if program.parents[name] - chosen}
    return program.centring(children) if children else program


@partial(jax.jit, static_argnames=["program", "chosen"])
def conditional_clouds(
    program: Program, chosen: frozenset[str], key: Array, particles: Particles, history: History
) -> Clouds:
    """Copies of posterior draws, spread out by Metropolis moves on the other latents alone."""
    chart, factor = _holding(program, chosen), jnp.zeros((), int)
    z = jax.vmap(partial(chart.coordinates_from, program))(particles.z, particles.latents)
    held = chart.coordinates_of(chosen)
    # With the held coordinates first, moving the later whitened ones leaves them as they are.
    order = np.array(held + [i for i in range(chart.dim) if i not in held])
    z = jnp.where(particles.weights[:, None] > 0, z, 0.0)[:, order]
    fit, is_free = Gaussian.fit(z, particles.weights), np.arange(chart.dim) >= len(held)
    pick_key, move_key = jax.random.split(key)
    ranked = jnp.argsort(z[:, 0])  # so that the clouds are stratified
    parents = ranked[systematic_resample(pick_key, particles.weights[ranked], CLOUDS)]
    start = jnp.repeat(fit.whiten(z[parents]), _CLOUD_SIZE, axis=0)

    def coordinates(white: Array) -> Array:
        return fit.colour(white)[:, np.argsort(order)]

    def log_ratio(white: Array) -> Array:
        """The posterior over the fitted Gaussian, which the proposals already follow."""
        latents, log_prior = chart.all_latents(coordinates(white), factor)
        fitted = log_likelihood(chart, latents, history, factor, factor, history.length)
        return log_prior + fitted + squared_norm(white) / 2

    def move(moves: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        white, current = state
        noise_key, other_key = jax.random.split(jax.random.fold_in(move_key, moves))
        size, accept = jax.random.uniform(other_key, (2, len(white)), jnp.float32).astype(float)
        step = jnp.minimum(1.0, 6 * jnp.exp(-5 * size))[:, None] * is_free
        noise = jax.random.normal(noise_key, white.shape, jnp.float32)
        proposed = jnp.sqrt(1 - step**2) * white + step * noise
        ratio = log_ratio(proposed)
        accepted = jnp.log(accept) < ratio - current
        return jnp.where(accepted[:, None], proposed, white), jnp.where(accepted, ratio, current)

    def spread_out(chain: _Chain) -> _Chain:
        moves = chain.moves + 8
        white, ratio = lax.fori_loop(chain.moves, moves, move, (chain.white, chain.log_ratio))
        spread = white.reshape(CLOUDS, _CLOUD_SIZE, -1).var(axis=1).sum()
        return _Chain(white, ratio, moves, spread, 1 - chain.spread / spread)

    chain = lax.while_loop(
        lambda chain: (chain.growth > 0.003) & (chain.moves < _MAX_MOVES),
        spread_out,
        _Chain(start, log_ratio(start), jnp.zeros((), int), jnp.zeros(()), jnp.ones(())),
    )
    z = coordinates(chain.white)
    weights = jnp.full(len(z), 1 / _CLOUD_SIZE)
    flat = Particles(z, chart.all_latents(z, factor)[0], weights)
    clouds = jax.tree.map(lambda leaf: leaf.reshape(CLOUDS, _CLOUD_SIZE, *leaf.shape[1:]), flat)
    return Clouds(clouds, chain.growth)


@partial(jax.jit, static_argnames=["program", "rough"])
def conditional_information(
    program: Program, rough: bool, key: Array, clouds: Particles, inputs: Array, count: Array
) -> Array:
    """As `information`, with a middle axis for the clouds."""
    if rough:
        clouds = jax.tree.map(lambda leaf: leaf[4::8], clouds)
    resolution, factor = Resolution(stride=1, bins=32, outer=256), jnp.zeros((), int)

    def within(cloud: tuple[Array, Particles]) -> Array:
        return jnp.asarray(information(program, resolution, *cloud, None, inputs, count, factor))

    keys = jax.random.split(key, len(clouds.weights))
    return jnp.swapaxes(lax.map(within, (keys, clouds)), 0, 1)
