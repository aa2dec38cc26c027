"""Paths of any equations that can be parsed, by SciPy, so that no agent's solver grades itself."""

import warnings
from collections.abc import Mapping

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.arrays import as_function

TIME = "t"
_MOST_STEPS = 3000
_BLOWN_UP = 1e12  # times the states' size


def solve(rates: Mapping[str, Expression], start: Floats, times: Floats) -> Floats:
    """From time 0, shaped (times, states). It is NaN from where it blows up or is undefined."""
    from scipy.integrate import DOP853, LSODA  # slow to import

    functions = [as_function(rate, [*rates, TIME]) for rate in rates.values()]
    size, path = float(np.abs(start).max()) or 1.0, np.full((len(times), len(start)), np.nan)

    def slopes(time: float, state: Floats) -> Floats:
        values = np.append(state, time)
        found = np.array([function(values) for function in functions])
        return np.where(found.imag == 0, found.real, np.nan)

    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if not np.isfinite(slopes(0.0, start)).all():
            return path
        for method in (DOP853, LSODA):  # the second is for a stiff system, which outlasts the first
            solver, done = method(slopes, 0.0, start, times[-1], rtol=1e-9, atol=1e-11 * size), 0
            for _ in range(_MOST_STEPS):
                solver.step()
                if solver.status == "failed" or not np.abs(solver.y).max() < _BLOWN_UP * size:
                    return path
                if (reached := int(times.searchsorted(solver.t, "right"))) > done:
                    path[done:reached], done = solver.dense_output()(times[done:reached]).T, reached
                if solver.status == "finished":
                    return path
    return path
