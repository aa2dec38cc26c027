"""A table's columns as a model asks for them, in the rows where all of those are filled in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from boxlab.data.columns import Mask, Values, read_labels, read_numbers
from boxlab.data.names import matching, positions
from boxlab.data.table import Table, on_lines
from boxlab.errors import InputError

LARGEST_WHOLE = 2**31  # PyMC would cut a larger integer to 32 bits


class RowsChanged(BaseException):
    """A newly used column has gaps, so the model must be built again from fewer rows."""


class ModelColumns(Mapping[str, NDArray[Any]]):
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

    def fields(self, names: Sequence[str]) -> dict[str, Any]:
        """Columns as design variables, each over the range that it has."""
        found: dict[str, Any] = {}
        for name in names:
            with suppress(RowsChanged):
                self[name]
            low, high = self[name].min().item(), self[name].max().item()
            if levels := self.used[self.table.find(name)].levels:
                found[name] = list(levels)
            elif isinstance(low, int):
                found[name] = range(low, high + 1)
            else:
                found[name] = (low, high) if low < high else [low]
        return found

    def _use(self, header: str) -> bool:
        """Whether rows were lost."""
        self.used[header] = values = self._read(header)
        self.notes += values.notes
        if values.levels and not self._declared.get(header):
            codes = [f"{place} = {label}" for place, label in enumerate(values.levels[:4])]
            more = "…" * (len(values.levels) > 4)
            self.notes.append(f"The model gets {header!r} as {', '.join(codes)}{more}.")
        return self._leave_out(values.missing, repr(header))

    def _leave_out(self, missing: Mask, names: str) -> bool:
        """The rows that lack a value in the columns `names`. Says whether there were any."""
        if lost := list(compress(self.table.lines, self._rows & missing)):
            self._rows = self._rows & ~missing
            self.notes.append(f"Left out {len(lost):,} row(s) with no {names} ({on_lines(lost)}).")
        if not self._rows.any():
            raise InputError(f"{self.table.source}: No complete row has a value in {names}.")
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
