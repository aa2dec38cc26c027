"""What a search sees of a table: numeric columns that vary, of moderate size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column, Floats

from .display import label

MOST_INDICATORS = 20


@dataclass(frozen=True)
class Feature:
    """A variable of the formulas: an input minus `origin`, or the indicator of one level."""

    label: str
    column: int
    origin: float = 0.0
    level: int | None = None

    def values(self, x: Floats) -> Floats:
        if self.level is None:
            return x[:, self.column] - self.origin
        return np.asarray(x[:, self.column] == self.level, dtype=np.float64)


def choose_features(inputs: Sequence[Column], x: Floats) -> list[Feature]:
    """The features of the columns that vary: a constant one could only stand in for a number."""
    features = []
    for index, column in enumerate(inputs):
        seen, counts = np.unique(x[:, index], return_counts=True)
        if len(seen) < 2:
            continue
        name = label(column.name)
        if column.kind == "category":
            commonest = np.sort(seen[np.argsort(-counts, kind="stable")[:MOST_INDICATORS]])
            for level in map(int, commonest[1:] if len(seen) == 2 else commonest):
                level_name = label(column.levels[level])
                features.append(Feature(f"[{name} = {level_name}]", index, level=level))
        elif origin := origin_of(x[:, index]):
            sign = "-" if origin > 0 else "+"
            features.append(Feature(f"({name} {sign} {abs(origin):.15g})", index, origin))
        else:
            features.append(Feature(name, index))
    return features


def feature_matrix(features: Sequence[Feature], x: Floats) -> Floats:
    columns = [feature.values(x) for feature in features]
    return np.column_stack(columns) if columns else np.empty((len(x), 0))


def origin_of(values: Floats) -> float:
    """0, or a round number near values that differ only in their late digits, such as years."""
    low, spread = float(values.min()), float(np.ptp(values))
    if spread == 0 or abs(low) < 50 * spread:
        return 0.0
    step = 10.0 ** math.floor(math.log10(spread))
    return float(f"{(math.ceil(low / step) - 1) * step:.15g}")


def unit_of(values: Floats) -> float:
    """1, or the power of ten that brings very large or small values between 1 and 10.

    Both libraries draw their first constants near 1, and search in single precision.
    """
    typical = float(np.abs(values).mean())
    if typical < 1e-300 or 0.1 <= typical < 10 or np.isin(values, (0, 1)).all():
        return 1.0
    return 10.0 ** math.floor(math.log10(typical))


def probe_rows(inputs: Sequence[Column], x: Floats, rng: np.random.Generator) -> Floats:
    """Inputs spread evenly over where predictions will be asked for."""
    rows = 512
    probes = x[rng.integers(len(x), size=rows)]
    for index, column in enumerate(inputs):
        if column.kind in ("real", "count"):
            low = x[:, index].min() if column.low is None else column.low
            high = x[:, index].max() if column.high is None else column.high
            grid = low + (high - low) * (rng.permutation(rows) + 0.5) / rows
            probes[:, index] = grid.round() if column.kind == "count" else grid
    return probes
