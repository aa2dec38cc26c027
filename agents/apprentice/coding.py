"""The values that columns can take. Programs count a discrete outcome up from its lowest."""

from collections.abc import Sequence

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.errors import InputError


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


def checked_inputs(inputs: Sequence[Column], x: Floats) -> Floats:
    x = np.asarray(x, dtype=np.float64)
    if x.ndim != 2 or x.shape[1] != len(inputs) or not np.isfinite(x).all():
        raise InputError(f"Inputs must be finite and shaped (rows, {len(inputs)}).")
    for column, values in zip(inputs, x.T, strict=True):
        if column.kind == "category" and not np.isin(values, range(len(column.levels))).all():
            raise InputError(f"{column.name!r} takes codes from 0 to {len(column.levels) - 1}.")
    return x


def check_values(data: Dataset) -> None:
    checked_inputs(data.inputs, data.x)
    for outcome, values in zip(data.outcomes, data.y.T, strict=True):
        allowed = np.isfinite(values) & np.isclose(possible(outcome, values), values, rtol=1e-12)
        if not allowed.all():
            wrong = values[~allowed][0]
            raise InputError(f"The {outcome.kind} outcome {outcome.name!r} cannot be {wrong:g}.")
