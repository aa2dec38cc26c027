"""What the search knows of a table: its axes, its likelihoods and some of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Dataset
from boxlab.discovery.values import encode

from .curves import MOST_LEVELS, Axis
from .families import Family, families_for

MOST_ROWS = 3000
MOST_LABELS = MOST_LEVELS - 1
ROWS_PER_BINARY_PARAMETER = 3  # a yes or no says far less than a measurement
ROWS_FOR_IDENTIFIERS = 8


@dataclass(frozen=True, eq=False)
class Setting:
    outcome: Column
    axes: tuple[Axis, ...]
    families: tuple[Family, ...]
    rows: int
    magnitude: float  # of the largest outcome
    usable: tuple[Axis, ...]  # the axes that can explain anything
    labelled: tuple[Axis, ...]  # the inputs of whole numbers, read as groups
    by_name: Mapping[str, Axis] = field(repr=False)

    @classmethod
    def of(cls, data: Dataset, seed: int) -> "Setting":
        (outcome,) = data.outcomes
        rows = _some_rows(data, np.random.default_rng(seed % 2**64))
        several = len(data.inputs) > 1
        axes = tuple(
            Axis.of(column, str(place + 1) if several else "", data.x[:, place], rows)
            for place, column in enumerate(data.inputs)
        )
        y = encode(outcome, data.y[:, 0])
        bounds = [
            axis
            for axis, values in zip(axes, data.x.T, strict=True)
            if axis.column.kind == "count" and len(y) and not outcome.low and (y <= values).all()
        ]
        trials = sorted(bounds, key=lambda axis: float(axis.values.sum()))[:2]
        return cls(
            outcome,
            axes,
            tuple(families_for(outcome, y[rows], y, trials)),
            len(rows),
            float(np.abs(y).max(initial=0.0)),
            tuple(axis for axis in axes if _is_usable(axis)),
            tuple(
                axis.as_labels(seen)
                for axis, values in zip(axes, data.x.T, strict=True)
                if axis.column.kind == "count"
                and 3 <= len(seen := np.unique(values)) <= min(len(data) / 3, MOST_LABELS)
            ),
            {axis.column.name: axis for axis in axes},
        )

    @property
    def affordable(self) -> int:
        """The most parameters that a mean with a bend or an interaction may have."""
        if self.outcome.kind == "binary":
            return self.rows // ROWS_PER_BINARY_PARAMETER
        return self.rows - 1


def _is_usable(axis: Axis) -> bool:
    """A label for each row is a row effect, which the likelihoods integrate out."""
    rows = len(axis.values)
    if axis.column.kind == "category":
        return len(axis.column.levels) > 1 and not ROWS_FOR_IDENTIFIERS <= rows == axis.distinct
    return axis.distinct > 1 or rows < 2


def _some_rows(data: Dataset, rng: np.random.Generator) -> NDArray[np.intp]:
    """All rows of a modest table. Otherwise whole groups, so that their effects still show."""
    rows = np.arange(len(data))
    for column, values in zip(data.inputs, data.x.T, strict=True):
        if column.kind == "category" and len(seen := np.unique(values[rows])) > MOST_LEVELS:
            kept = rows[np.isin(values[rows], rng.choice(seen, MOST_LEVELS, replace=False))]
            if len(kept) >= 2 * MOST_LEVELS:
                rows = kept
    if len(rows) > MOST_ROWS:
        rows = np.sort(rng.choice(rows, MOST_ROWS, replace=False))
    return rows
