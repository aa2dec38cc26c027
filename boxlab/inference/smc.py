"""The update by one row: it is tempered in, with resampling and rejuvenation, in one call."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp

from boxlab.core.data import Floats
from boxlab.model.kept import stored
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import unrolled

_MIN_MOVES, _MAX_MOVES = 4, 20  # the most grows with the number of latents
_FORGOTTEN = 0.15  # the correlation with their starting points at which particles count as fresh
# The sizes of local steps span this many decades, and more while even the finest are often refused.
LOCAL_DECADES, MOST_DECADES = 4.0, 12.0
FINEST, FINE_RATE = 0.75, 0.9

squared_norm: Callable[[Array], Array] = jax.vmap(unrolled(lambda point: jnp.sum(point**2)))

MAX_STAGES = 150
SCOUT_STRIDE = 8  # particles for each scout
_KEPT_SHARE = 0.5  # of the effective sample size, at each stage
# The scouts' estimate of the evidence is a martingale over the rows. So by Ville's inequality it
# ever exceeds the true value by this many nats with a chance under exp(-5).
_LOST = 5.0
# And the prior predicts a row this much better than the posterior with a chance under exp(-15).
_SURPRISE = 15.0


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


class _RandomNumbers(NamedTuple):
    """Random numbers that are drawn once, and dealt to other particles at every move.

    Fresh ones would cost several times more than a typical likelihood does.
    """

    normal: Array
    log_uniform: Array
    global_step: Array
    local_depth: Array  # from 0 for the largest step to 1 for the smallest

    @classmethod
    def draw(cls, key: Array, size: int, dim: int) -> "_RandomNumbers":
        bits = jax.random.uniform(key, (size * (dim + 2),), jnp.float32, 2.0**-24)
        normal = jnp.sqrt(2.0) * lax.erf_inv(2 * bits[: size * dim] - 1).astype(float)
        accept, step = bits[size * dim :].reshape(2, size).astype(float)
        # Squaring spends more of the local moves on the large steps, which mix fastest.
        pool = cls(normal, jnp.log(accept), jnp.minimum(1.0, 4 * jnp.exp(-4 * step)), step**2)
        return cls(*(jnp.concatenate([values, values]) for values in pool))

    def deal(self, shifts: Array) -> "_RandomNumbers":
        """The numbers, rotated by the given shares of their lengths."""
        halves = [len(values) // 2 for values in self]
        return _RandomNumbers(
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
    decades: Array  # of the local steps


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
    pool = _RandomNumbers.draw(pool_key, size, dim)
    shifts = jax.random.uniform(shift_key, (max_moves * 5,), jnp.float32).reshape(-1, 5)

    def move(chain: _Chain) -> _Chain:
        walkers, dealt = chain.walkers, pool.deal(shifts[chain.moves, :4])
        noise = dealt.normal.reshape(size, dim)
        mask = jnp.asarray(neighbourhoods)[
            (shifts[chain.moves, 4] * len(neighbourhoods)).astype(int)
        ]
        is_global = jnp.where(chain.global_rate > 0.25, chain.moves % 4 != 3, chain.moves % 8 == 0)

        def local_proposal() -> tuple[Array, Array]:
            # Steps over several decades follow the thin, curved modes that no Gaussian fits.
            exponent = (-np.log(10.0) * chain.decades * dealt.local_depth).astype(jnp.float32)
            return walkers.z + mask * spread * 3 * jnp.exp(exponent)[:, None] * noise, 0 * even

        z, log_correction = lax.cond(
            is_global,
            lambda: _global_proposal(walkers.z, noise, dealt.global_step[:, None], fit),
            local_proposal,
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
        is_finest = dealt.local_depth[::4] > FINEST
        is_coarse = jnp.mean(accepted[::4], where=is_finest, dtype=float) < FINE_RATE
        decades = jnp.minimum(chain.decades + (is_coarse & ~is_global), MOST_DECADES)
        return _Chain(walkers, chain.moves + 1, 1 - jnp.min(travelled), rate, decades)

    def remembers(chain: _Chain) -> Array:
        return (chain.moves < _MIN_MOVES) | (chain.memory > _FORGOTTEN) & (chain.moves < max_moves)

    chain = _Chain(
        start, jnp.zeros((), int), jnp.ones(()), jnp.ones(()), jnp.full((), LOCAL_DECADES, float)
    )
    walkers = lax.while_loop(remembers, move, chain).walkers
    return walkers, jnp.mean(walkers.log_base == start.log_base, dtype=float)


def _global_proposal(z: Array, noise: Array, step: Array, fit: Gaussian) -> tuple[Array, Array]:
    """A Crank-Nicolson step about the fitted Gaussian: from a nudge to an independent draw.

    It is always accepted if the target is that Gaussian, whatever the dimension.
    """
    white = fit.whiten(z)
    proposed = jnp.sqrt(1 - step**2) * white + step * noise
    return fit.colour(proposed), 0.5 * (squared_norm(proposed) - squared_norm(white))


class History(NamedTuple):
    """Observations in buffers of a fixed size, so that one more needs no new compilation."""

    inputs: Array  # (capacity, inputs)
    outcomes: Array  # (capacity, outcome size)
    length: Array


class State(NamedTuple):
    """Weighted particles in the program's coordinates."""

    z: Array  # (particles, dim)
    log_weights: Array  # normalised
    log_posterior: Array  # unnormalised, at each particle
    log_evidence: Array
    scouts: Array  # prior draws that are never resampled, so they stay where particles died out
    scout_log_likelihood: Array


class Diagnostics(NamedTuple):
    survivors: Array  # how many particles can produce the observation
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


@stored()
@partial(jax.jit, static_argnames="program")
def init(program: Program, key: Array, normal: Array, factor: Array) -> State:
    """Prior particles, from standard normal points."""
    size = len(normal)
    z = jax.vmap(program.start, (0, 0, None))(jax.random.split(key, size), normal, factor)
    log_prior = program.all_latents(z, factor)[1]
    even, scouts = jnp.full(size, -jnp.log(size), float), z[::SCOUT_STRIDE]
    return State(z, even, log_prior, jnp.zeros(()), scouts, jnp.zeros(len(scouts)))


@partial(jax.jit, static_argnames="program")
def step(
    program: Program, key: Array, state: State, history: History, factor: Array
) -> tuple[State, Diagnostics]:
    """Take in the last row of `history`. The state must already hold the rows before it."""
    size, last = len(state.z), history.length - 1
    key = jax.random.fold_in(key, last)

    def evaluate(z: Array) -> Walkers:
        latents, log_prior = program.all_latents(z, factor)
        old = log_likelihood(program, latents, history, factor, jnp.zeros_like(last), last)
        new = log_likelihood(program, latents, history, factor, last, last + 1)
        return Walkers(z, log_prior + old, new)

    latents = program.all_latents(jnp.concatenate([state.z, state.scouts]), factor)[0]
    newest = log_likelihood(program, latents, history, factor, last, last + 1)
    newest, newest_scouted = newest[:size], newest[size:]
    scouted = state.scout_log_likelihood + newest_scouted
    survivors = jnp.sum(jnp.isfinite(state.log_weights + newest))
    possible = survivors > 0

    def is_due(stage: _Stage) -> Array:
        rest = stage.log_weights + (1 - stage.temperature) * stage.walkers.log_newest
        too_uneven = effective_size(rest) < _KEPT_SHARE * size
        return possible & (stage.temperature < 1) & too_uneven & (stage.number < MAX_STAGES)

    stage = lax.while_loop(
        is_due,
        partial(_advance, key, evaluate, program.neighbourhoods),
        _Stage(
            Walkers(state.z, state.log_posterior, newest),
            state.log_weights,
            state.log_evidence,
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
    lost_a_mode |= possible & (by_prior > log_evidence - state.log_evidence + _SURPRISE)
    return (
        State(walkers.z, log_weights - gain, log_posterior, log_evidence, state.scouts, scouted),
        Diagnostics(survivors, reached, stage.stuck_share, lost_a_mode),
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
