"""The update by one row: it is tempered in, with resampling and rejuvenation, in one call."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from boxlab.core.data import Floats
from boxlab.inference.moves import Walkers, rejuvenate
from boxlab.model.program import Latents, Program

MAX_STAGES = 150
SCOUT_STRIDE = 8  # particles for each scout
_KEPT_SHARE = 0.5  # of the effective sample size, at each stage
# The scouts' estimate of the evidence is a martingale over the rows. So by Ville's inequality it
# ever exceeds the true value by this many nats with a chance under exp(-5).
_LOST = 5.0
# And the prior predicts a row this much better than the posterior with a chance under exp(-15).
_SURPRISE = 15.0


class History(NamedTuple):
    """Observations in buffers of a fixed size, so that one more needs no new compilation."""

    inputs: Array  # (capacity, inputs)
    outcomes: Array  # (capacity, outcome size)
    length: Array


class Cloud(NamedTuple):
    """Weighted particles in the program's coordinates."""

    z: Array  # (particles, dim)
    log_weights: Array  # normalised
    log_posterior: Array  # unnormalised, at each particle
    log_evidence: Array
    scouts: Array  # prior draws that are never resampled, so they stay where particles died out
    scout_log_likelihood: Array


class Diagnostics(NamedTuple):
    possible: Array  # whether any particle can produce the observation
    reached: Array  # whether the particles got to where it puts the posterior
    stuck_share: Array  # of the particles that the last rejuvenation never moved
    lost_a_mode: Array  # whether the scouts find far more evidence than the particles do


def log_likelihood(
    program: Program, latents: Latents, history: History, factor: Array, start: Array, stop: Array
) -> Array:
    """Each particle's log-likelihood of the rows from `start` to `stop`. Undefined counts as 0."""

    def one(particle: Latents, inputs: Array, outcome: Array) -> Array:
        return program.log_density(program.outcomes(particle, inputs, factor), outcome)

    # The row travels in the loop's state: XLA would not vectorise a body that indexes the history.
    def add_row(row: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total = state[0] + jax.vmap(one, (-1, None, None))(by_coordinate, *state[1:])
        return total, history.inputs[row + 1], history.outcomes[row + 1]

    by_coordinate = {name: jnp.moveaxis(values, 0, -1) for name, values in latents.items()}
    zeros = jnp.zeros(len(next(iter(latents.values()))))
    first = zeros, history.inputs[start], history.outcomes[start]
    total = lax.fori_loop(start, stop, add_row, first)[0]
    return jnp.where(total < jnp.inf, total, -jnp.inf)


def effective_size(log_weights: Array) -> Array:
    weights = jnp.exp(log_weights - jnp.max(log_weights))
    return jnp.sum(weights) ** 2 / jnp.sum(weights**2)


def systematic_resample(key: Array, weights: Array, size: int) -> Array:
    """Ancestors in increasing order, so that relatives stay in one block of the particles."""
    below = jnp.cumsum(weights)
    ends = jnp.floor(below / below[-1] * size + jax.random.uniform(key)).astype(jnp.int32)
    return jnp.cumsum(jnp.zeros(size, jnp.int32).at[ends].add(1, mode="drop"))


@partial(jax.jit, static_argnames="program")
def init(program: Program, key: Array, normal: Array, factor: Array) -> Cloud:
    """Prior particles, from standard normal points."""
    size = len(normal)
    z = jax.vmap(program.start, (0, 0, None))(jax.random.split(key, size), normal, factor)
    log_prior = program.all_latents(z, factor)[1]
    even, scouts = jnp.full(size, -jnp.log(size), float), z[::SCOUT_STRIDE]
    return Cloud(z, even, log_prior, jnp.zeros(()), scouts, jnp.zeros(len(scouts)))


@partial(jax.jit, static_argnames="program")
def step(
    program: Program, key: Array, cloud: Cloud, history: History, factor: Array
) -> tuple[Cloud, Diagnostics]:
    """Take in the last row of `history`. The cloud must already hold the rows before it."""
    size, last = len(cloud.z), history.length - 1
    key = jax.random.fold_in(key, last)

    def evaluate(z: Array) -> Walkers:
        latents, log_prior = program.all_latents(z, factor)
        old = log_likelihood(program, latents, history, factor, jnp.zeros_like(last), last)
        new = log_likelihood(program, latents, history, factor, last, last + 1)
        return Walkers(z, log_prior + old, new)

    latents = program.all_latents(jnp.concatenate([cloud.z, cloud.scouts]), factor)[0]
    newest = log_likelihood(program, latents, history, factor, last, last + 1)
    newest, newest_scouted = newest[:size], newest[size:]
    scouted = cloud.scout_log_likelihood + newest_scouted
    possible = jnp.any(jnp.isfinite(cloud.log_weights + newest))

    def is_due(stage: _Stage) -> Array:
        rest = stage.log_weights + (1 - stage.temperature) * stage.walkers.log_newest
        too_uneven = effective_size(rest) < _KEPT_SHARE * size
        return possible & (stage.temperature < 1) & too_uneven & (stage.number < MAX_STAGES)

    stage = lax.while_loop(
        is_due,
        partial(_advance, key, evaluate, program.neighbourhoods),
        _Stage(
            Walkers(cloud.z, cloud.log_posterior, newest),
            cloud.log_weights,
            cloud.log_evidence,
            temperature=jnp.zeros(()),
            stuck_share=jnp.zeros(()),
            number=jnp.zeros((), int),
        ),
    )
    walkers = stage.walkers
    log_weights = stage.log_weights + (1 - stage.temperature) * walkers.log_newest
    gain = logsumexp(log_weights)
    log_posterior = walkers.log_base + walkers.log_newest
    # A log-likelihood this low would round away the differences between particles.
    reached = (stage.number < MAX_STAGES) & (jnp.max(walkers.log_newest) > -1e10)
    log_evidence = stage.log_evidence + gain
    scouted_evidence = logsumexp(scouted) - jnp.log(len(scouted))
    lost_a_mode = scouted_evidence > jnp.where(possible, log_evidence + _LOST, -jnp.inf)
    # Particles may reach a new mode before the scouts show it, and then miscount its evidence.
    by_prior = logsumexp(newest_scouted) - jnp.log(len(scouted))
    lost_a_mode |= possible & (by_prior > log_evidence - cloud.log_evidence + _SURPRISE)
    return (
        Cloud(walkers.z, log_weights - gain, log_posterior, log_evidence, cloud.scouts, scouted),
        Diagnostics(possible, reached, stage.stuck_share, lost_a_mode),
    )


class _Stage(NamedTuple):
    walkers: Walkers
    log_weights: Array
    log_evidence: Array
    temperature: Array
    stuck_share: Array
    number: Array


def _advance(
    key: Array, evaluate: Callable[[Array], Walkers], neighbourhoods: Floats, stage: _Stage
) -> _Stage:
    resample_key, move_key = jax.random.split(jax.random.fold_in(key, stage.number))
    size = len(stage.log_weights)
    rise = _temperature_rise(stage)
    log_weights = stage.log_weights + rise * stage.walkers.log_newest
    gain = logsumexp(log_weights)
    ancestors = systematic_resample(resample_key, jnp.exp(log_weights - gain), size)
    walkers = jax.tree.map(lambda leaf: leaf[ancestors], stage.walkers)
    temperature = stage.temperature + rise
    walkers, stuck_share = rejuvenate(move_key, walkers, evaluate, temperature, neighbourhoods)
    even = jnp.full(size, -jnp.log(size), float)
    return _Stage(
        walkers, even, stage.log_evidence + gain, temperature, stuck_share, stage.number + 1
    )


def _temperature_rise(stage: _Stage) -> Array:
    """The rise that leaves the kept share of the effective sample size.

    The bisection is on a log scale: a sharp likelihood needs first steps of 1e-9 and less.
    """
    size = len(stage.log_weights)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        log_weights = stage.log_weights + jnp.exp(middle) * stage.walkers.log_newest
        enough = effective_size(log_weights) >= _KEPT_SHARE * size
        return jnp.where(enough, middle, low), jnp.where(enough, high, middle)

    bounds = jnp.full((), -80.0, float), jnp.log1p(-stage.temperature)
    return jnp.exp(lax.fori_loop(0, 10, halve, bounds)[0])
