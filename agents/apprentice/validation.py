"""The folds in which a whole search is cross-validated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Dataset
from boxlab.core.posterior import Places
from boxlab.discovery.regression.rows import time_place

ENOUGH_ROWS = 2000  # held out, after which further folds would add little
FEW_ROWS = 60  # below which each fold leaves out fewer
ORIGINS = (0.8, 0.7, 0.6, 0.5)  # the shares of the times from which a forecast is made
HORIZON = 0.2
LEAST_TIMES = 12


class Fold(NamedTuple):
    fitted: Places
    held: Places


def is_series(data: Dataset) -> bool:
    time = time_place(data)
    return time is not None and len(np.unique(data.x[:, time])) >= LEAST_TIMES


def folds_of(data: Dataset, seed: int) -> list[Fold]:
    return list(_forward(data) if is_series(data) else _at_random(len(data), seed))


def method(data: Dataset, done: int) -> str:
    if is_series(data):
        forecasts = f"{done} forecast{'s' * (done > 1)}"
        return f"forward validation of the whole search: {forecasts} of the next fifth"
    count = _count(len(data))
    some = f"{done} of the folds of " * (done < count)
    return f"{some}{count}-fold cross-validation of the whole search"


def as_a_table(data: Dataset, rows: Places) -> Dataset:
    """These rows, with the ranges that they would have had alone."""
    some, columns = data.rows(rows), []
    for column, values in zip(some.inputs, some.x.T, strict=True):
        if column.kind in ("real", "count") and not column.levels and not np.isnan(values).all():
            column = replace(column, low=float(np.nanmin(values)), high=float(np.nanmax(values)))
        columns.append(column)
    return replace(some, inputs=tuple(columns))


def _count(rows: int) -> int:
    return min(rows, 8) if rows < FEW_ROWS else 5


def _at_random(rows: int, seed: int) -> Iterator[Fold]:
    count = _count(rows)
    labels = np.random.default_rng(seed % 2**64).permutation(rows) % max(count, 1)
    for fold in range(min(count, -(-ENOUGH_ROWS * count // rows)) if rows > 2 else 0):
        yield Fold(np.flatnonzero(labels != fold), np.flatnonzero(labels == fold))


def _forward(data: Dataset) -> Iterator[Fold]:
    times, ranks = np.unique(data.x[:, time_place(data)], return_inverse=True)
    for origin in ORIGINS[: 4 if len(data) < 5 * ENOUGH_ROWS else 2]:
        start, end = round(origin * len(times)), round((origin + HORIZON) * len(times))
        yield Fold(np.flatnonzero(ranks < start), np.flatnonzero((ranks >= start) & (ranks < end)))
