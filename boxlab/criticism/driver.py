"""Computes one statistic on many tables. This is the script that the sandbox runs."""

import base64
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def compute(source: str, name: str, columns: list[Any], arrays: list[Any]) -> list[float]:
    x, tables = (np.frombuffer(base64.b64decode(text)).reshape(shape) for text, shape in arrays)

    def table(place: int) -> dict[str, Any]:
        return {
            column: values.astype(int if whole and not (values % 1).any() else float)
            for (column, whole), values in zip(columns, [*x.T, *tables[place].T], strict=True)
        }

    def run(places: Iterable[int]) -> Any:
        namespace: dict[str, Any] = {"np": np}
        exec(compile(source, "<statistic>", "exec"), namespace)
        statistic: Callable[[Any], Any] = namespace[name]
        found = [np.asarray(statistic(table(place)), dtype=float) for place in places]
        if any(value.size != 1 for value in found):
            raise ValueError("It must return one number, not an array.")
        return np.concatenate(found, axis=None)

    warnings.simplefilter("ignore")
    values, again = run(range(len(tables))), range(len(tables) - 1, 0, -17)
    if not np.isfinite(values).all():
        raise ValueError("It is not finite for every table.")
    if not np.allclose(run(again), values[again], rtol=0, atol=1e-9 * np.ptp(values)):
        raise ValueError("It gave two values for one table. It must not be random or keep state.")
    return list(values.tolist())


if "arrays" in globals():
    result = compute(*(globals()[key] for key in ("source", "name", "columns", "arrays")))
