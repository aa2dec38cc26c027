"""The patterns that residuals are searched for: curves, group levels and interactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from boxlab.core.data import Column, Floats
from boxlab.criticism.regression import orthonormal, unit_columns

MOST_DENSE = 30  # columns; a larger pattern is kept sparse and tested as a whole


@dataclass(frozen=True, eq=False)
class Axis:
    """An input, or the fitted values, which have no column."""

    column: Column | None
    values: Floats
    gaps: np.ndarray | None = None  # the rows whose values only stand in, and get no weight

    @classmethod
    def of(cls, column: Column, x: Floats) -> "Axis":
        """Gaps borrow known values, which adds no level. Dates are in years, for the charts."""
        values = 1970 + x / 365.2425 if column.dates else np.array(x)
        if not (gaps := np.isnan(x)).any():
            return cls(column, values)
        values[gaps] = np.random.default_rng(0).choice(values[~gaps], gaps.sum())
        return cls(column, values, gaps)

    @cached_property
    def known(self) -> Floats:
        return np.ones(len(self.values)) if self.gaps is None else 1.0 - self.gaps

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column.name,) if self.column else ()

    @property
    def label(self) -> str:
        return self.column.name if self.column else "the fitted value"

    @property
    def quoted(self) -> str:
        return f"'{self.label}'" if self.column else self.label

    @cached_property
    def codes(self) -> np.ndarray:
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def is_label(self) -> bool:
        return self.column is not None and (self.column.kind == "category" or self.levels == 2)

    @property
    def is_repeated(self) -> bool:
        return 1 < self.levels <= 0.6 * float(self.known.sum())

    @cached_property
    def line(self) -> Floats:
        scaled = self.values / np.abs(self.values).max()
        return np.asarray((scaled - scaled.mean()) / scaled.std())

    @cached_property
    def ranks(self) -> Floats:
        """Between 0 and 1, so that a skewed input is searched as evenly as a uniform one."""
        return np.asarray((rankdata(self.values) - 0.5) / len(self.values))

    def waves(self, count: int) -> Floats:
        return np.cos(np.pi * self.ranks[:, None] * np.arange(count + 1))

    def indicators(self) -> Floats:
        return np.asarray(np.eye(self.levels)[self.codes])

    def subset(self, rows: np.ndarray) -> "Axis":
        return Axis(self.column, self.values[rows], None if self.gaps is None else self.gaps[rows])


@dataclass(frozen=True, eq=False)
class Pattern:
    name: str
    axes: tuple[Axis, ...]
    basis: Any  # orthonormal columns, dense or sparse


def mean_patterns(axes: Sequence[Axis], reach: Floats) -> Iterator[Pattern]:
    """`reach` says how much each row would show of a change on the link's scale."""
    if not axes:
        yield Pattern("residual_shape", (), _beyond(np.ones((len(reach), 1)), None, reach))
    for axis in axes:
        weights, rows = reach * axis.known, axis.known.sum()
        if axis.is_label:
            if axis.is_repeated:
                yield Pattern("groups", (axis,), _by_level(axis.codes, weights))
            continue
        powers = axis.line[:, None] ** np.arange(3)
        if axis.column is None:
            yield Pattern("residual_shape", (axis,), _beyond(powers, powers[:, :2], weights))
            continue
        yield Pattern("residual_shape", (axis,), _beyond(powers, None, weights))
        for count in (3, 8, 20):
            if count + 2 <= min(axis.levels, rows / 2 if count == 3 else rows / 4):
                columns = np.column_stack([axis.line, axis.waves(count)])
                yield Pattern("residual_shape", (axis,), _beyond(columns, None, weights))
        if axis.is_repeated and axis.levels > 3:
            # Whole numbers may well be labels, such as those of subjects.
            name = "groups" if axis.column.kind == "count" else "residual_shape"
            yield Pattern(name, (axis,), _by_level(axis.codes, weights))


def interaction_patterns(axes: Sequence[Axis], reach: Floats) -> Iterator[Pattern]:
    usable = [axis for axis in axes if axis.is_repeated or not axis.is_label]
    for pair in combinations(usable, 2):
        first, second = sorted(pair, key=lambda axis: axis.is_label)
        if not (weights := reach * first.known * second.known).any():
            continue
        if not second.is_label:
            alone = np.column_stack([np.ones(len(weights)), first.line, second.line])
            basis = _beyond((first.line * second.line)[:, None], alone, weights)
        elif not first.is_label:
            basis = _slopes(first.line, second.codes, weights)
            if second.levels <= MOST_DENSE:
                common = first.line[:, None] ** np.arange(2)
                alone = np.column_stack([common, second.indicators()]) * weights[:, None]
                basis = _beyond(basis, alone, np.ones(len(weights)))
        elif first.levels * second.levels <= min(2 * MOST_DENSE, len(weights) / 2):
            cells = np.eye(first.levels * second.levels)[first.codes * second.levels + second.codes]
            basis = _beyond(cells, np.hstack([first.indicators(), second.indicators()]), weights)
        else:
            continue
        yield Pattern("interaction", (first, second), basis)


def straight_lines(axes: Sequence[Axis], weights: Floats) -> Floats:
    """A basis of the terms that most models have."""
    terms = [
        a.indicators() * a.known[:, None] if a.is_label and a.levels <= 12 else a.line * a.known
        for a in axes
    ]
    terms += [axis.known for axis in axes if axis.gaps is not None]
    return _beyond(np.column_stack([np.ones(len(weights)), *terms]), None, weights)


def without(fitted: Floats, basis: Any) -> Any:
    """What is new in a pattern, so that one which resembles a fitted term can still be tested."""
    if sparse.issparse(basis):
        return basis
    return orthonormal(basis - fitted @ (fitted.T @ basis), 0.3)


def spread_patterns(axes: Sequence[Axis], sizes: Floats) -> Iterator[Pattern]:
    level = np.ones((len(sizes), 1))
    for axis in axes:
        weights = sizes * axis.known
        if axis.levels < 2:
            continue
        if not axis.is_label:
            trends = np.column_stack([axis.ranks, axis.ranks**2, axis.line])
            for columns in (trends[:, :1], trends):
                yield Pattern("changing_spread", (axis,), _beyond(columns, level, weights))
        elif axis.levels <= min(MOST_DENSE, len(weights) / 4):
            yield Pattern("changing_spread", (axis,), _beyond(axis.indicators(), level, weights))


def _beyond(columns: Floats, known: Floats | None, weights: Floats) -> Floats:
    """A basis of what `columns` add to `known`."""
    columns = unit_columns(columns * weights[:, None])
    if known is not None:
        old = orthonormal(unit_columns(known * weights[:, None]), 1e-4)
        columns = columns - old @ (old.T @ columns)
    return orthonormal(columns, 1e-3)


def _by_level(codes: np.ndarray, entries: Floats) -> Any:
    lengths = np.sqrt(np.bincount(codes, entries**2))
    kept = lengths > 1e-9 * lengths.max()
    scaled = entries / np.where(kept, lengths, 1.0)[codes]
    basis = sparse.csc_array((scaled, (np.arange(len(codes)), codes)))[:, np.flatnonzero(kept)]
    return basis.toarray() if len(lengths) <= MOST_DENSE else basis


def _slopes(line: Floats, codes: np.ndarray, weights: Floats) -> Any:
    means = np.bincount(codes, weights**2 * line) / np.maximum(
        np.bincount(codes, weights**2), 1e-300
    )
    centred = line - means[codes]
    return _by_level(codes, weights * np.where(np.abs(centred) < 1e-9, 0.0, centred))
