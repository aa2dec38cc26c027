"""The posterior after any history, remembered so that histories share their beginnings."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from boxlab.core.seeds import subseed
from boxlab.errors import ImpossibleObservation, warn
from boxlab.inference import smc
from boxlab.inference.quadrature import Particles, best_particles, sobol_normal
from boxlab.inference.table import updated
from boxlab.model.program import Program

Rows: TypeAlias = tuple[tuple[tuple[float, ...], tuple[float, ...]], ...]  # inputs, outcome

_REMEMBERED_NUMBERS = 2**24  # in all the clouds that are kept


def histories(program: Program, rows: Rows, capacity: int) -> list[smc.History]:
    """The rows in buffers of a fixed size, one for each factor."""
    inputs = np.zeros((capacity, len(program.inputs)))
    outcomes = np.zeros((program.num_factors, capacity, program.outcome_size))
    if rows:
        inputs[: len(rows)] = [row[0] for row in rows]
        shape = len(rows), program.num_factors, program.outcome_size
        outcomes[:, : len(rows)] = np.reshape([row[1] for row in rows], shape).swapaxes(0, 1)
    length = np.int64(len(rows))
    return [smc.History(inputs, each, length) for each in outcomes]  # type: ignore[arg-type]


class State(NamedTuple):
    rows: Rows  # those that the model could explain
    clouds: list[smc.Cloud]  # one for each factor


class Posteriors:
    """A state depends on the seed and the rows alone, whatever was asked for before."""

    def __init__(self, program: Program, size: int, capacity: int, seed: int) -> None:
        self.program, self.size, self.capacity = program, size, capacity
        self.factors = list(np.arange(program.num_factors))
        self._normal = jax.device_put(sobol_normal(size, program.dim + 1, seed))
        self._keys = [jax.random.key(subseed(seed, int(factor))) for factor in self.factors]
        numbers = size * (program.dim + 2) * program.num_factors
        self._state = lru_cache(max(capacity + 1, _REMEMBERED_NUMBERS // numbers))(self._advance)

    def state(self, rows: Rows) -> State:
        for length in range(0, len(rows), 100):  # keeps the recursion shallow
            self._state(rows[:length])
        return self._state(rows)

    def particles(self, rows: Rows) -> list[Particles]:
        state = self.state(rows)
        parts = state.clouds, histories(self.program, state.rows, self.capacity), self.factors
        return [
            best_particles(self.program, cloud, self._normal, history, factor)
            for cloud, history, factor in zip(*parts, strict=True)
        ]

    def _advance(self, rows: Rows) -> State:
        if not rows:
            starts = zip(self._keys, self.factors, strict=True)
            normal = self._normal[:, 1:]
            return State((), [smc.init(self.program, key, normal, f) for key, f in starts])
        before = self._state(rows[:-1])
        kept = (*before.rows, rows[-1])
        parts = self._keys, before.clouds, histories(self.program, kept, self.capacity)
        with suppress(ImpossibleObservation):
            steps = zip(*parts, self.factors, strict=True)
            return State(kept, [updated(self.program, *each)[0] for each in steps])
        warn("The assumed model cannot explain an outcome, so its posterior leaves that one out.")
        return before
