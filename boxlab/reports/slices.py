"""A model's predictions along one input, with the other inputs held still."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.data.columns import has_labels

BANDS = ((0.05, 0.95), (0.25, 0.75))

_GRID_POINTS = 80
MOST_LEVELS = 30
_DRAWS = 8000  # at each point, so that the bands' edges are smooth


@dataclass(frozen=True, eq=False)
class Slice:
    x: Floats  # (points, inputs)
    along: Floats  # (points,): the input that varies
    draws: Floats  # (draws, points, outcomes)


def typical_row(data: Dataset) -> Floats:
    """Each input's median, or commonest label. All are values that occur."""
    return np.array(
        [
            np.bincount(values.astype(int)).argmax()
            if column.kind == "category"
            else np.quantile(values, 0.5, method="lower")
            for column, values in zip(data.inputs, data.x.T, strict=True)
        ],
        dtype=float,
    )


def is_stepped(column: Column) -> bool:
    """Whether there is nothing between its values."""
    return has_labels(column) or column.kind == "binary"


def is_logarithmic(column: Column, values: Floats) -> bool:
    """Whether a linear axis would squeeze most rows into its first tenth."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return bool(not is_stepped(column) and 0 < 100 * low < high and 10 * middle < high)


def grid_of(column: Column, values: Floats, points: int = _GRID_POINTS) -> Floats:
    if is_stepped(column):
        seen, counts = np.unique(values, return_counts=True)
        return np.sort(seen[np.argsort(-counts, kind="stable")[: min(points, MOST_LEVELS)]])
    space = np.geomspace if is_logarithmic(column, values) else np.linspace
    grid = space(values.min(), values.max(), points)
    return np.unique(grid.round() if column.kind == "count" else grid)


def slice_of(model: FittedModel, row: Floats, place: int, grid: Floats) -> Slice:
    x = np.tile(row, (len(grid), 1))
    x[:, place] = grid
    repeats = min(-(-_DRAWS // model.draw_count), 16) if model.draw_count else 1
    draws = model.predict(np.tile(x, (repeats, 1)))
    return Slice(x, grid, draws.reshape(-1, len(x), draws.shape[-1]))


def influences(model: FittedModel, data: Dataset) -> Floats:
    """How far each input moves each outcome's mean or its spread, shaped (inputs, outcomes)."""
    row, found = typical_row(data), []
    for place, (column, values) in enumerate(zip(data.inputs, data.x.T, strict=True)):
        draws = slice_of(model, row, place, grid_of(column, values, 9)).draws
        low, high = np.quantile(draws, [0.1, 0.9], axis=0)
        found.append(np.ptp(draws.mean(axis=0), axis=0) + np.ptp(high - low, axis=0) / 4)
    return np.array(found)


def moved(y: Floats, own: Floats, there: Floats, rng: np.random.Generator) -> Floats:
    """Each value at the same quantile of the draws `there` as it has among its `own` draws.

    For a linear model with constant noise, these are the partial residuals.
    """
    below, level = (own < y).sum(axis=0), (own == y).sum(axis=0)
    rank = np.minimum(below + rng.random(len(y)) * level, len(own) - 1).astype(int)
    same_rank = np.sort(there, axis=0)[rank, np.arange(len(y))]
    beyond = y - np.clip(y, own.min(axis=0), own.max(axis=0))
    return np.asarray(same_rank + beyond)


def chances(model: FittedModel, x: Floats, outcomes: Sequence[Column]) -> Floats | None:
    """Draws of the probability of a lone binary outcome, if the model can give them."""
    if len(outcomes) > 1 or not model.draw_count:
        return None
    y = np.full((1, len(x), 1), outcomes[0].high, dtype=float)
    return np.asarray(np.exp(model.log_likelihood(x, y, np.arange(model.draw_count))[0]))
