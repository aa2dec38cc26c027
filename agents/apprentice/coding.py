"""How a program observes a discrete outcome: counted up from the lowest value it can take."""

import numpy as np

from boxlab.core.data import Column, Floats


def origin_and_step(outcome: Column) -> tuple[float, float]:
    """The outcome is `origin + step * observed`. Neither changes a probability mass."""
    if outcome.kind == "real":
        return 0.0, 1.0
    low = float(outcome.low or 0)
    if outcome.kind == "binary" and outcome.high is not None:
        return low, outcome.high - low
    return low, 1.0


def encode(outcome: Column, values: Floats) -> Floats:
    origin, step = origin_and_step(outcome)
    return (values - origin) / step


def decode(outcome: Column, observed: Floats) -> Floats:
    origin, step = origin_and_step(outcome)
    return np.clip(origin + step * observed, outcome.low, outcome.high)


def possible(outcome: Column, values: Floats) -> Floats:
    """The nearest values that an outcome of this kind and within these limits can take."""
    observed = encode(outcome, values)
    if outcome.kind != "real":
        observed = np.clip(np.rint(observed), 0, 1 if outcome.kind == "binary" else None)
    return decode(outcome, observed)
