"""Runs laid out for the solver, whole or cut into pieces, and a system's paths along them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from boxlab.core.courses import Run, steady
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.kernels import integrate
from boxlab.discovery.dynamics.system import System
from boxlab.formulas.tree import number

PULSE_STEPS = 200  # the fewest in a run, where the rates may have a pulse in time


class Tolerance(NamedTuple):
    relative: float
    least: Floats  # for each state, the size below which its error is absolute
    patience: float = 1.0  # scales the steps that a path may take


class Paths(NamedTuple):
    values: Floats  # (thetas, rows, states)
    slopes: Floats  # with one more axis: in the parameters, then in the piece's start
    steps: int


class Pieces:
    """Each piece has a start of its own. One that another follows ends with a row for the joint.

    Where parameters vary between runs, a start is followed by so many `effects`.
    """

    def __init__(
        self, runs: Sequence[Run], breaks: Sequence[Floats] | None = None, effects: int = 0
    ) -> None:
        self._given = runs, breaks, effects
        times, is_reading, table, begins, owners = [], [], [], [], []
        row = change = 0
        for place, run in enumerate(runs):
            edges = [run.begin, *(breaks[place] if breaks else ()), np.inf]
            for begin, end in pairwise(edges):
                own = run.times[slice(*run.times.searchsorted([begin, end]))]
                joint = np.array([end] * int(end < np.inf))
                times += [own, joint]
                is_reading += [True] * len(own) + [False] * len(joint)
                changes = run.schedule[:, 0].searchsorted([begin, end], "right") + change
                table.append([row, row := len(is_reading), changes[0] - 1, changes[1]])
                begins.append(begin)
                owners.append(place)
            change += len(run.schedule)
        self.times, self.begins = np.concatenate(times), np.array(begins)
        self.table, self.run_of_piece = np.array(table, np.int64), np.array(owners)
        self.schedule = np.ascontiguousarray(np.concatenate([run.schedule for run in runs]))
        self.readings = np.flatnonzero(is_reading)  # the rows that are the runs' own
        self.is_first = np.diff(self.run_of_piece, prepend=-1) > 0
        starts = np.array([[*run.start, *[np.nan] * effects] for run in runs])[self.run_of_piece]
        self.known = np.where(self.is_first[:, None], starts, np.nan)  # (pieces, states)
        self.is_free = np.isnan(self.known)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def piece_of_row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.table[:, 1] - self.table[:, 0])

    @cached_property
    def _in_short_steps(self) -> "Pieces":
        runs, breaks, effects = self._given
        return Pieces(list(map(_with_stops, runs)), breaks, effects)

    def solve(
        self, system: System, thetas: Floats, starts: Floats, tolerance: Tolerance, derive: bool
    ) -> Paths:
        """`starts` is shaped (thetas, pieces, states). A path that fails is NaN from there on."""
        relative, least, patience = tolerance
        own, count = np.repeat(np.asarray(thetas, float)[:, None], len(self), 1), len(system.rates)
        if varied := system.varied:
            spreads = np.array(system.spreads)[varied]
            own[..., varied] *= (factors := np.exp(spreads * starts[..., count:]))
        laid_out = self._in_short_steps if system.may_pulse else self
        found, steps = integrate(
            *system.tape,
            own,
            np.array(starts[..., :count], float, order="C"),
            self.begins,
            laid_out.table,
            self.times,
            laid_out.schedule,
            relative * least,
            float(relative),
            float(patience * (1e-5 / relative) ** 0.2),
            derive,
        )
        slopes = found[..., 1:]
        if varied and derive:
            by_effect = (
                slopes[..., varied] * (spreads * own[..., varied])[:, self.piece_of_row, None]
            )
            slopes[..., varied] *= factors[:, self.piece_of_row, None]
            slopes = np.concatenate([slopes, by_effect], axis=3)
        return Paths(found[..., 0], slopes, steps)


def _with_stops(run: Run) -> Run:
    """The same inputs, in more rows. The solver stops at each row of a schedule."""
    times = np.linspace(run.begin, run.times[-1], PULSE_STEPS, endpoint=False)
    times = np.setdiff1d(times, changes := run.schedule[:, 0])
    values = run.inputs_at(times)
    slopes = run.schedule[changes.searchsorted(times) - 1, 1 + values.shape[1] :]
    rows = np.r_[run.schedule, np.c_[times, values, slopes]]
    return replace(run, schedule=rows[np.argsort(rows[:, 0], kind="stable")])


@cache
def load_solver() -> None:
    """Numba compiles on first use, or reads what it compiled before."""
    system, zeros = System((number(0),), (1.0,)), np.zeros((1, 1))
    pieces = Pieces([Run("", zeros[0], zeros, steady(0.0), zeros[0])])
    pieces.solve(system, zeros[:, :0], zeros[None], Tolerance(1.0, np.ones(1)), False)
    system.at(np.zeros((1, 2)), np.zeros(0))
