"""Paths of any equations that can be parsed, by SciPy, so that no agent's solver grades itself."""

import warnings
from collections.abc import Mapping

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.arrays import as_function

TIME = "t"
MOST_STEPS = 3000
_FLOORS = 1e-11, 1e-100  # times each state's size: the absolute errors of a path, and of readings
_FORCED_STEPS = 1000  # the fewest where the rates depend on the time, lest a pulse be stepped over
_BLOWN_UP = 1e12  # times the states' size


def solve_finely(rates: Mapping[str, Expression], start: Floats, times: Floats) -> Floats:
    """For readings with relative noise, which follow a decay through any number of decades.

    Where a rate's own rounding forbids that, what cannot be told from 0 is 0.
    """
    if np.isfinite(path := solve(rates, start, times, _FLOORS[1])).all():
        return path
    path = solve(rates, start, times)
    return np.where(np.abs(path) < 100 * _FLOORS[0] * _sizes(start), 0, path)


def _sizes(start: Floats) -> Floats:
    """Of each state. One that starts at 0 takes the smallest other's."""
    sizes = np.abs(start)
    return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)


def solve(
    rates: Mapping[str, Expression], start: Floats, times: Floats, floor: float = _FLOORS[0]
) -> Floats:
    """From time 0, shaped (times, states). It is NaN from where it blows up or is undefined."""
    from scipy.integrate import DOP853, LSODA  # slow to import

    functions = [as_function(rate, [*rates, TIME]) for rate in rates.values()]
    sizes, path = _sizes(start), np.full((len(times), len(start)), np.nan)
    is_forced = any(TIME in rate.symbols for rate in rates.values())
    longest = times[-1] / _FORCED_STEPS if is_forced else np.inf

    def slopes(time: float, state: Floats) -> Floats:
        values = np.append(state, time)
        found = np.array([function(values) for function in functions])
        return np.where(found.imag == 0, found.real, np.nan)

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if not np.isfinite(slopes(0.0, start)).all():
            return path
        for method in (DOP853, LSODA):  # the second is for a stiff system, which outlasts the first
            limits = {"rtol": 1e-9, "atol": floor * sizes, "max_step": longest}
            solver, done = method(slopes, 0.0, start, times[-1], **limits), 0
            for _ in range(MOST_STEPS):
                solver.step()
                if (
                    solver.status == "failed"
                    or not np.abs(solver.y).max() < _BLOWN_UP * sizes.max()
                ):
                    return path
                if (reached := int(times.searchsorted(solver.t, "right"))) > done:
                    path[done:reached], done = solver.dense_output()(times[done:reached]).T, reached
                if solver.status == "finished":
                    return path
    return path
