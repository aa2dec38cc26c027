"""A table's columns as a model asks for them, in the rows where all of those are filled in."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Floats
from boxlab.data.columns import Values, as_input, read_labels, read_numbers
from boxlab.data.dataset import why_no_input
from boxlab.data.names import matching, positions
from boxlab.data.table import Table, on_lines
from boxlab.errors import InputError

LARGEST_WHOLE = 2**31  # PyMC would cut a larger integer to 32 bits


class RowsChanged(BaseException):
    """A newly used column has gaps, so the model must be built again from fewer rows."""


class Columns(Mapping[str, NDArray[Any]]):
    """Whole numbers come as integers, and labels as their positions.

    `declared` gives a name's labels in the model's order, or none for a column of numbers.
    """

    def __init__(self, table: Table, declared: Mapping[str, Sequence[str]]) -> None:
        self.table = table
        self.used: dict[str, Values] = {}  # by the header's spelling
        self.notes = list(table.notes)
        self._declared = {table.find(name): tuple(labels) for name, labels in declared.items()}
        self._names = {table.find(name): name for name in declared}
        for name in declared:
            table.unit(name)  # a name such as dose_mg states one too
        self._rows = np.ones(len(table), dtype=bool)
        if not len(table):
            raise InputError(f"{table.source}: It has no rows.")
        for header in self._declared:
            self._use(header)

    def __getitem__(self, name: str) -> NDArray[Any]:
        header = self.table.find(name)
        self._names.setdefault(header, name)
        self.table.unit(name)
        if header not in self.used and self._use(header):
            raise RowsChanged
        numbers = self.used[header].numbers[self._rows]
        is_whole = (
            np.array_equal(numbers, np.rint(numbers)) and np.abs(numbers).max() < LARGEST_WHOLE
        )
        return numbers.astype(np.int64) if is_whole else numbers

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(matching(name, list(self.table.columns)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.table.columns)

    def __len__(self) -> int:
        return len(self.table.columns)

    @property
    def rows(self) -> int:
        return int(self._rows.sum())

    @property
    def lines(self) -> list[int]:
        return list(compress(self.table.lines, self._rows))

    def error_at(self, row: int, header: str, problem: str) -> InputError:
        return self.table.error_at(int(np.flatnonzero(self._rows)[row]), header, problem)

    def name_of(self, header: str) -> str:
        """The model's name for a column, so that the header's spelling changes no result."""
        return self._names.get(header, header)

    def source_of(self, observed: Floats, name: str) -> tuple[str, bool] | None:
        """The column that a model observes, and whether it does so unchanged.

        A column that was cut to whole numbers on its way there is refused.
        """
        named = matching(name, list(self.table.columns))
        candidates = {h: self._peek(h) for h in (*named, *self.used, *self.table.columns)}
        numbers = {
            header: values.numbers[self._rows][-len(observed) :]
            for header, values in candidates.items()
            if values is not None and not values.missing[self._rows].any()
        }
        for header, column in numbers.items():
            if np.allclose(column, observed, rtol=1e-9, atol=0):
                return header, True
        for header, column in numbers.items():
            if np.array_equal(np.trunc(column), observed):
                problem = "is not a whole number, but the model gives it a discrete distribution."
                raise self.error_at(int((column != observed).argmax()), header, problem)
        return next(((h, False) for h, c in numbers.items() if _is_monotone(c, observed)), None)

    def inputs(
        self, outcomes: Mapping[str | None, Floats], ignored: Sequence[str]
    ) -> dict[Column, Floats]:
        """The columns to look along: the model's own, then the others that can serve."""
        skipped = {*outcomes, *map(self.table.find, ignored)}
        found = {}
        for header in dict.fromkeys([*self.used, *self.table.columns]):
            if header in skipped:
                continue
            values = self.used.get(header) or self._peek(header)
            why_not = None if header in self.used else self._why_not(header, values, outcomes)
            if why_not or values is None:
                self.notes.append(f"Did not look along the column {header!r}: {why_not}.")
                continue
            name = self.name_of(header)
            if values.levels:
                column = Column(name, "category", levels=values.levels)
            else:
                column = as_input(name, values, self._rows, None)
            found[column] = values.numbers[self._rows]
        return found

    def _why_not(
        self, header: str, values: Values | None, outcomes: Mapping[str | None, Floats]
    ) -> str | None:
        if reason := why_no_input(self.table, header, self._rows):
            return reason
        if values is None or values.missing[self._rows].any():
            return "it has gaps, or cells that cannot be read"
        numbers = values.numbers[self._rows]
        if any(_is_monotone(numbers[-len(y) :], y) for y in outcomes.values()):
            return "it only restates an outcome"
        return None

    def _use(self, header: str) -> bool:
        """Whether rows were lost."""
        self.used[header] = values = self._read(header)
        self.notes += values.notes
        if values.levels and not self._declared.get(header):
            codes = [f"{place} = {label}" for place, label in enumerate(values.levels[:4])]
            more = "…" * (len(values.levels) > 4)
            self.notes.append(f"The model gets {header!r} as {', '.join(codes)}{more}.")
        lost = list(compress(self.table.lines, self._rows & values.missing))
        if lost:
            self._rows = self._rows & ~values.missing
            self.notes.append(
                f"Left out {len(lost):,} row(s) with no {header!r} ({on_lines(lost)})."
            )
        if not self._rows.any():
            raise InputError(f"{self.table.source}: No complete row has a value in {header!r}.")
        return bool(lost)

    def _read(self, header: str) -> Values:
        levels = self._declared.get(header)
        if levels:
            labels = self.table.labels(header, levels)
            values = Values(positions(labels, levels), levels)
            for row in np.flatnonzero(values.missing):
                if labels[row] is not None:
                    choices = ", ".join(levels[:12]) + "…" * (len(levels) > 12)
                    raise self.table.error_at(int(row), header, f"is not among {choices}.")
            return values
        if levels is not None or self.table.is_numeric(header):
            return read_numbers(self.table, header)
        return read_labels(self.table, header)

    def _peek(self, header: str) -> Values | None:
        try:
            return self.used.get(header) or self._read(header)
        except InputError:  # a column that the model does not use may hold anything
            return None


def _is_monotone(column: Floats, outcome: Floats) -> bool:
    """Whether one is the other rescaled, rounded or cut into classes."""
    if np.ptp(column) == 0 or np.ptp(outcome) == 0 or len(column) < 5:
        return False
    for source, derived in ((outcome, column), (column, outcome)):
        order = np.lexsort((derived, source))
        steps = np.diff(derived[order])
        is_function = not steps[np.diff(source[order]) == 0].any()
        # A column of few values may be a group that the outcome happens to separate.
        is_telling = derived is outcome or np.count_nonzero(steps) > 3
        if is_function and is_telling and ((steps >= 0).all() or (steps <= 0).all()):
            return True
    return False
