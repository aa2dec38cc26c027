"""The values that columns can take. Programs count a discrete outcome up from its lowest."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    high = len(outcome.levels) - 1 if outcome.kind == "category" else outcome.high
    return np.clip(origin + step * observed, outcome.low, high)


def possible(outcome: Column, values: Floats) -> Floats:
    """The nearest values that an outcome of this kind and within these limits can take."""
    observed = encode(outcome, values)
    if outcome.kind != "real":
        observed = np.clip(np.rint(observed), 0, 1 if outcome.kind == "binary" else None)
    return decode(outcome, observed)


def nearest_possible(outcomes: Sequence[Column], values: Floats) -> Floats:
    """`possible`, for each outcome along the last axis."""
    return np.stack(list(map(possible, outcomes, np.moveaxis(values, -1, 0))), axis=-1)


def without_failures(draws: Floats, refusal: str) -> Floats:
    """In place, a row's draws that are not finite give way to its others. Most must be finite."""
    is_valid = np.asarray(np.isfinite(draws).all(axis=2))
    if (is_valid.mean(axis=0) < 0.5).any():
        raise InputError(refusal)
    for row in np.flatnonzero(~is_valid.all(axis=0)):
        draws[:, row] = np.resize(draws[is_valid[:, row], row], draws[:, row].shape)
    return draws


def sides_of(name: str) -> str:
    """The key under which `build` finds where an outcome is censored."""
    return f"{name} censored"


def table(data: Dataset) -> dict[str, NDArray[Any]]:
    """What a program's `build` function takes. Counts and codes are integers, if no gap is NaN."""
    found = {}
    for column, values in zip(data.inputs + data.outcomes, [*data.x.T, *data.y.T], strict=True):
        whole = column.kind != "real" and np.array_equal(values, np.rint(values))
        found[column.name] = values.astype(np.int64 if whole else np.float64)
    if data.censored is not None:
        for column, sides in zip(data.outcomes, data.censored.T, strict=True):
            if sides.any():
                found[sides_of(column.name)] = sides.astype(np.int64)
    return found


def made_up_outcomes(outcomes: Sequence[Column], rows: int) -> Floats:
    """Possible values, for rows that have not been measured. No two columns are alike."""
    rng = np.random.default_rng(0)
    columns = [possible(column, rng.permutation(_spread(column, rows))) for column in outcomes]
    return np.column_stack(columns)


def made_up_table(data: Dataset, rows: int) -> Dataset:
    """Rows that span the columns' ranges, on which a program is built when there are no data."""
    x = np.empty((rows, len(data.inputs)))
    for place, column in enumerate(data.inputs):
        values = _spread(column, rows)
        x[:, place] = values if column.kind == "real" else possible(column, values)
    return Dataset(data.inputs, data.outcomes, x, made_up_outcomes(data.outcomes, rows))


def _spread(column: Column, rows: int) -> Floats:
    if column.kind == "category":
        return np.arange(float(rows)) % len(column.levels)
    low = min((column.high or 0) - 1, 1) if column.low is None else column.low
    if column.low is None and column.high is None:
        low = 1
    return np.linspace(low, low + 2 if column.high is None else column.high, rows)


def checked_inputs(inputs: Sequence[Column], x: Floats, gaps: bool = True) -> Floats:
    """With `gaps`, an input that is no time or offset may be NaN."""
    x = np.asarray(x, dtype=np.float64)
    if x.ndim != 2 or x.shape[1] != len(inputs) or np.isinf(x).any():
        raise InputError(f"Inputs must be finite and shaped (rows, {len(inputs)}).")
    for column, values in zip(inputs, x.T, strict=True):
        known = values[~np.isnan(values)]
        if len(known) < len(values) and (not gaps or column.role in ("time", "offset")):
            raise InputError(f"{column.name!r} must be finite: this model takes no gap in it.")
        if column.kind == "category" and not np.isin(known, range(len(column.levels))).all():
            raise InputError(f"{column.name!r} takes codes from 0 to {len(column.levels) - 1}.")
        if column.role == "offset" and (known <= 0).any():
            raise InputError(f"The offset {column.name!r} must be above 0, not {known.min():g}.")
    return x


def check_values(data: Dataset, gaps: bool = True) -> None:
    checked_inputs(data.inputs, data.x, gaps)
    if np.shape(data.y) != (len(data), len(data.outcomes)):
        raise InputError(f"Outcomes must be shaped {len(data), len(data.outcomes)}.")
    for outcome, values in zip(data.outcomes, data.y.T, strict=True):
        allowed = np.isfinite(values) & np.isclose(possible(outcome, values), values, rtol=1e-12)
        if not allowed.all():
            wrong = values[~allowed][0]
            raise InputError(f"The {outcome.kind} outcome {outcome.name!r} cannot be {wrong:g}.")
