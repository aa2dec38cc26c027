"""A posterior that takes the same short time for each row, however many came before.

It is an importance sample, half of it from the prior and half from a mixture that was fitted to the
posterior. A row only multiplies the weights. Before they grow uneven a successor is drawn, which
works through the earlier rows a few at a time, and takes over when it has caught up. Each
successor's prior draws are new, so the search for other modes never stops.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Observation
from boxlab.inference import smc
from boxlab.inference.mixture import Mixture
from boxlab.inference.quadrature import sobol_normal
from boxlab.inference.tempering import normalised, resample
from boxlab.model.program import Latents, Program
from boxlab.model.unrolling import SMALL_LOOPS

_PACE = 8  # earlier rows that a successor takes in for each new one
_LEAST_EFFECTIVE, _LEAST_FOR_A_FIT = 200, 50  # effective sample sizes
_FITTED = 512  # draws, to which a mixture is fitted
_AGREEMENT = 0.5  # nats between a sample's evidence and its successor's

_compiled = partial(jax.jit, static_argnames="program", compiler_options=SMALL_LOOPS)


class _Sample:
    """Drawn around evenly weighted `draws`, and weighted by the first `length` rows."""

    def __init__(self, program: Program, size: int, seed: int, draws: Floats) -> None:
        self._program, self.length = program, 0
        draws = draws[:: max(1, len(draws) // _FITTED)]
        mixture = Mixture.fit(draws.T, np.ones(len(draws))).defensive()
        normal, half = sobol_normal(size, program.dim + 1, seed), slice(size // 2, None)
        points = normal[:, :-1].copy()
        points[half] = mixture.colour(points[half].T, mixture.pick(ndtr(normal[half, -1]))).T
        z, self._latents, log_prior = _placed(program, seed, points)
        self.z, self.latents, log_prior = jax.tree.map(np.asarray, (z, self._latents, log_prior))
        with np.errstate(invalid="ignore"):
            odds = mixture.log_density(self.z.T) - log_prior - program.log_prior_constant
            # The prior, over the mean of the two densities.
            self._log_weights = np.log(2) - np.logaddexp(0, np.where(np.isnan(odds), np.inf, odds))
        self._weigh()

    def take_in(self, rows: Sequence[Observation], most: int) -> None:
        stop, log_weights = min(len(rows), self.length + most), self._log_weights
        for start in range(self.length, stop, _PACE):
            some = rows[start : min(start + _PACE, stop)]
            table = np.array([(*seen.inputs, *seen.outcome) for seen in some])
            page = np.resize(table, (_PACE + 1, table.shape[1]))
            log_weights = log_weights + np.asarray(
                _log_likelihood(self._program, self._latents, page, len(some))
            )
        if stop > self.length:
            self._log_weights, self.length = log_weights, stop
            self._weigh()

    def _weigh(self) -> None:
        with np.errstate(invalid="ignore"):  # no point may be left
            self.weights, self.log_evidence = normalised(self._log_weights)
        self.effective_size = float(np.nan_to_num(1 / (self.weights @ self.weights)))


class Tracker:
    """Of a program with one factor, and outcomes that say little each."""

    def __init__(self, program: Program, size: int, seed: int, draws: Floats) -> None:
        """`draws` are evenly weighted, from the posterior that `follow` is first asked for."""
        self._program, self._size, self._seed = program, size, seed
        self._now = _Sample(program, size, seed, draws)
        self._next: _Sample | None = None
        self._first: tuple[int, float] | None = None  # its rows and effective size when adopted

    def follow(self, rows: Sequence[Observation]) -> bool:
        """Take in the new ones among all `rows`. False if only a search can find the posterior."""
        now, added = self._now, len(rows) - self._now.length
        now.take_in(rows, added)
        if now.effective_size < _LEAST_FOR_A_FIT:
            return False
        length, effective_size = self._first = self._first or (now.length, now.effective_size)
        is_urgent = now.effective_size < _LEAST_EFFECTIVE
        is_worn = now.effective_size < effective_size / 2 or now.length > 1.5 * length + _PACE
        if is_urgent or (is_worn and not self._next):
            seed = subseed(self._seed, now.length)
            self._next = _Sample(self._program, self._size, seed, self.draws(_FITTED)[0])
        if (successor := self._next) is None:
            return True
        successor.take_in(rows, len(rows) if is_urgent else _PACE * added)
        if successor.length < now.length:
            return True
        self._now, self._next = successor, None
        self._first = successor.length, successor.effective_size
        agrees = abs(successor.log_evidence - now.log_evidence) < _AGREEMENT
        return agrees and successor.effective_size >= _LEAST_EFFECTIVE

    def draws(self, count: int) -> tuple[Floats, dict[str, Floats]]:
        """Evenly weighted: their coordinates, and their latents."""
        now = self._now
        picks = resample(now.weights, count, np.random.default_rng([self._seed, now.length]))
        return now.z[picks], {name: values[picks] for name, values in now.latents.items()}


@_compiled
def _placed(program: Program, seed: int, points: Array) -> tuple[Array, Latents, Array]:
    """The first half of the points are standard normal, and become prior draws."""
    half, factor = len(points) // 2, jnp.zeros((), int)
    keys = jax.random.split(jax.random.key(seed), half)
    z = points.at[:half].set(jax.vmap(program.start, (0, 0, None))(keys, points[:half], factor))
    return z, *program.all_latents(z, factor)


@_compiled
def _log_likelihood(program: Program, latents: Latents, page: Array, count: Array) -> Array:
    width, zero = len(program.inputs), jnp.zeros((), int)
    history = smc.History(page[:, :width], page[:, width:], count)
    return smc.log_likelihood(program, latents, history, zero, zero, count)
