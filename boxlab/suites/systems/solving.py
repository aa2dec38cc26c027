"""Paths of any equations that can be parsed, by SciPy, so that no agent's solver grades itself."""

import warnings
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.arrays import as_function
from boxlab.formulas.pulses import TIME, States, UnresolvedPulse, stops

MOST_STEPS = 3000
_STEPS_PER_STOP = 20  # that are allowed besides
_MOST_PASSES = 8
_FORCED_STEPS = 1000  # the fewest where the rates depend on the time
_FLOORS = 1e-11, 1e-100  # times each state's size: the absolute errors of a path, and of readings
_BLOWN_UP = 1e12  # times the states' size


def solve(rates: Mapping[str, Expression], start: Floats, times: Floats) -> Floats:
    """From time 0, shaped (times, states). It is NaN from where it blows up or is undefined.

    It is all NaN if it has pulses that cannot be followed.
    """
    try:
        return solve_or_refuse(rates, start, times)
    except UnresolvedPulse:
        return np.full((len(times), len(start)), np.nan)


def solve_finely(rates: Mapping[str, Expression], start: Floats, times: Floats) -> Floats:
    """For readings with relative noise, which follow a decay through any number of decades.

    Where a rate's own rounding forbids that, what cannot be told from 0 is 0.
    """
    if np.isfinite(path := solve_or_refuse(rates, start, times, _FLOORS[1])).all():
        return path
    path = solve_or_refuse(rates, start, times)
    return np.where(np.abs(path) < 100 * _FLOORS[0] * _sizes(start), 0, path)


def solve_or_refuse(
    rates: Mapping[str, Expression], start: Floats, times: Floats, floor: float = _FLOORS[0]
) -> Floats:
    """As `solve`, but it raises `UnresolvedPulse`.

    When a pulse comes may depend on the states, so pulses are sought along each new path.
    """
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        integrator, known = _Integrator(rates, start, times, floor), np.empty(0)
        path = integrator.path(known)
        if not integrator.is_forced or len(integrator.steps) < 2:
            return path
        for _ in range(_MOST_PASSES):
            found = stops(list(rates.values()), integrator.states(), times[-1], _FORCED_STEPS)
            if np.isin(found, known).all():
                return path
            earlier, path = path, integrator.path(known := np.union1d(known, found))
            if np.allclose(path, earlier, rtol=1e-7, atol=0):
                return path
    raise UnresolvedPulse("its pulses in t move with the states too much to be found.")


def _sizes(start: Floats) -> Floats:
    """Of each state. One that starts at 0 takes the smallest other's."""
    sizes = np.abs(start)
    return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)


class _Integrator:
    def __init__(
        self, rates: Mapping[str, Expression], start: Floats, times: Floats, floor: float
    ) -> None:
        self._names, self._start, self._times = list(rates), start, times
        self._functions = [as_function(rate, [*rates, TIME]) for rate in rates.values()]
        self.is_forced = any(TIME in rate.symbols for rate in rates.values())
        self._largest = _BLOWN_UP * _sizes(start).max()
        longest = times[-1] / _FORCED_STEPS if self.is_forced else np.inf
        self._limits = {"rtol": 1e-9, "atol": floor * _sizes(start), "max_step": longest}
        self.steps: dict[float, Floats] = {}  # the states on the last path, by time

    def path(self, stops: Floats) -> Floats:
        """The solver starts afresh at each of `stops`."""
        from scipy.integrate import DOP853, LSODA  # slow to import

        path = np.full((len(self._times), len(self._start)), np.nan)
        ends = np.union1d(stops, [0, self._times[-1]]).tolist()
        if np.isfinite(self._slopes(0.0, self._start)).all():
            for method in (DOP853, LSODA):  # the second is for a stiff system
                if self._fill(path, method, ends):
                    break
        return path

    def states(self) -> States:
        """Along the last path, and constant after its end."""
        from scipy.interpolate import CubicHermiteSpline

        times, slopes = list(self.steps), [self._slopes(*step) for step in self.steps.items()]
        finite = np.nan_to_num(slopes, posinf=0, neginf=0)
        spline = CubicHermiteSpline(times, list(self.steps.values()), finite)
        return lambda at: dict(zip(self._names, spline(at.clip(0, times[-1])).T, strict=True))

    def _fill(self, path: Floats, method: Any, ends: list[float]) -> bool:
        """False if it ran out of steps."""
        times, state, done = self._times, self._start, 0
        left, self.steps = MOST_STEPS + _STEPS_PER_STOP * (len(ends) - 2), {0.0: state}
        for begin, end in pairwise(ends):
            if end - begin < 16 * np.spacing(end):  # a jump, and too short for a solver's step
                reached = int(times.searchsorted(end, "right"))
                path[done:reached], done = state, reached
                continue
            solver = method(self._slopes_within(begin, end), begin, state, end, **self._limits)
            while solver.status == "running":
                if (left := left - 1) < 0:
                    return False
                solver.step()
                if solver.status == "failed" or not np.abs(solver.y).max() < self._largest:
                    return True
                state = self.steps[solver.t] = solver.y.copy()
                if (reached := int(times.searchsorted(solver.t, "right"))) > done:
                    path[done:reached], done = solver.dense_output()(times[done:reached]).T, reached
        return True

    def _slopes_within(self, begin: float, end: float) -> Callable[[float, Floats], Floats]:
        """Rounding must not carry a stage of the last step across a jump."""
        return lambda time, state: self._slopes(min(max(time, begin), end), state)

    def _slopes(self, time: float, state: Floats) -> Floats:
        values = np.append(state, time)
        found = np.array([function(values) for function in self._functions])
        return np.where(found.imag == 0, found.real, np.nan)
