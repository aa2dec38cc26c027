"""Time courses from SciPy's solver, which shares no code with boxlab's."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

from boxlab.data.courses import to_courses
from boxlab.data.frames import as_table
from boxlab.data.runs import Layout


def solved(rates, start, times):
    """From time 0."""
    span = (0, max(times))
    return (
        solve_ivp(rates, span, start, "DOP853", dense_output=True, rtol=1e-10, atol=1e-12)
        .sol(times)
        .T
    )


def frame(rates, starts, times, names="xyz", noise=0.02, even=0.0, seed=0):
    rng, parts = np.random.default_rng(seed), []
    for run, start in enumerate(starts):
        path = solved(rates, start, times)
        path = path * (1 + noise * rng.normal(size=path.shape)) + even * rng.normal(size=path.shape)
        parts.append(pd.DataFrame(dict(zip(names, path.T, strict=False))).assign(t=times, run=run))
    return pd.concat(parts, ignore_index=True)


def courses_of(table, states, **layout):
    layout.setdefault("groups", ["run"] * ("run" in table))
    return to_courses(as_table(table), Layout("t", list(states), **layout))


def predation(t, y):
    return [1.1 * y[0] - 0.4 * y[0] * y[1], 0.1 * y[0] * y[1] - 0.6 * y[1]]
