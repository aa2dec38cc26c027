"""Which of a table's columns a model observes, and which to seek patterns along."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.data.columns import Values, as_input, read_numbers
from boxlab.data.dataset import why_no_input
from boxlab.data.names import matching
from boxlab.errors import InputError
from boxlab.model.columns import ModelColumns


class Columns(ModelColumns):
    def readings(self, outcomes: Sequence[Column]) -> dict[int, tuple[Any, ...]]:
        """By row of the table, as `Table.readings` gives them. Rows with none are left out."""
        table, columns = self.table, list[Sequence[Any]]()
        for column in outcomes:
            header = table.find(column.name)
            if column.levels:
                self._declared[header] = column.levels
                columns.append([None if np.isnan(x) else x for x in self._read(header).numbers])
            else:
                columns.append(table.readings(column.name))
                self.notes += read_numbers(table.without_bounds([header]), header).notes
                self.notes += table.notes_on_bounds([header])
        rows = list(zip(*columns, strict=True))
        is_empty = np.array([set(row) == {None} for row in rows])
        names = " or ".join(repr(table.find(column.name)) for column in outcomes)
        self._leave_out(is_empty, names)
        return dict(compress(enumerate(rows), self._rows))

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
