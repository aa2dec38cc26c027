"""A table as read, whose columns are fetched by name as numbers or as labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice

import numpy as np

from boxlab.core.data import Floats
from boxlab.errors import InputError, unknown_name
from boxlab.tables.cells import (
    NUMBER,
    Cell,
    DecimalMark,
    as_text,
    is_missing,
    is_number,
    to_number,
    unguarded,
)
from boxlab.tables.names import is_unit, matching

_ENOUGH_CELLS = 2000  # to judge a column by: a later cell that differs is refused, not misread
_AMBIGUOUS = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")
_NOT_PLAIN = re.compile(r"[^-+.eE0-9]")
_WITH_UNIT = re.compile(r"([-−]?)([$€£¥]?) ?([-+−.,]?\d(?:[\d.,' ]*\d)?) ?(\D.*)?")


def on_lines(lines: Sequence[int]) -> str:
    """For example "line 3", or "lines 3, 5, 8, 9, 12 and 40 more"."""
    more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:5]))}{more}"


@dataclass(frozen=True, eq=False)
class Table:
    """Cells stay as written until a column is asked for, so an unused column can hold anything."""

    source: str  # the file's name, for messages
    columns: Mapping[str, Sequence[Cell]]
    lines: Sequence[int]  # of each row in the file, from 1
    notes: Sequence[str]  # what the reader skipped or assumed: show them to the user
    unnamed: frozenset[str]  # columns without a header, such as row names
    separator: str | None
    decimal: DecimalMark | None

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, name: str) -> str:
        """The header's spelling of `name`, forgiving case, spaces, accents and a unit."""
        found = matching(name, list(self.columns))
        if not found:
            raise InputError(f"{self.source}: {unknown_name('column', name, self.columns)}")
        if len(found) > 1:
            choices = " or ".join(map(repr, found))
            raise InputError(f"{self.source}: {name!r} could be {choices}. Give the exact name.")
        return found[0]

    def error_at(self, row: int, name: str, problem: str) -> InputError:
        """The error for one cell. `problem` continues a sentence that begins with its value."""
        value = as_text(self.columns[name][row])
        value = value if len(value) <= 40 else value[:40] + "…"
        return InputError(
            f"{self.source}, line {self.lines[row]}: {value!r} in column {name!r} {problem}"
        )

    def is_numeric(self, name: str) -> bool:
        """Whether half of the cells, or of the different values, are numbers: typos aside."""
        cells, _ = _without_unit(self.columns[self.find(name)])
        given_first = list(islice((cell for cell in cells if not is_missing(cell)), _ENOUGH_CELLS))
        if all(map(is_number, given_first)):
            return bool(given_first)
        counts = Counter(cells)
        numbers = [count for cell, count in counts.items() if is_number(cell)]
        given = [n for cell, n in counts.items() if not is_missing(cell, among_numbers=True)]
        if 2 * len(numbers) >= len(given) and len(numbers) > 2:
            return True
        return 2 * sum(numbers) >= sum(given) > 0

    def unit(self, name: str) -> str:
        """The unit or currency written beside every number in the column, if any."""
        return _without_unit(self.columns[self.find(name)])[1]

    def numbers(self, name: str, advice: str = "") -> Floats:
        """The column, with NaN for missing values. Any other text is refused, with `advice`."""
        name = self.find(name)
        cells, _ = _without_unit(self.columns[name])
        mark = self._decimal_mark(name, cells)
        if mark == "." and (column := _plain_numbers(cells)) is not None:
            return column
        values: dict[Cell, float] = {}
        for cell in dict.fromkeys(cells):
            if isinstance(cell, float) or NUMBER[mark].fullmatch(cell):
                values[cell] = to_number(cell, mark)
                continue
            if is_missing(cell, among_numbers=True):
                values[cell] = np.nan
                continue
            problem = f"is not a number. Correct it or empty the cell. {advice}".strip()
            if is_number(cell):
                problem = f"does not fit the decimal mark {mark!r}. Use one mark in a column."
            raise self.error_at(cells.index(cell), name, problem)
        column = np.array([values[cell] for cell in cells], dtype=float)
        if np.isinf(column).any():
            raise self.error_at(int(np.isinf(column).argmax()), name, "is too large a number.")
        return column

    def labels(self, name: str) -> list[str | None]:
        """The column as text, with None for missing values."""
        cells = self.columns[self.find(name)]
        signs = "+" in cells
        return [
            None
            if is_missing(cell) and not (signs and cell in ("-", "–"))
            else unguarded(as_text(cell))
            for cell in cells
        ]

    def _decimal_mark(self, name: str, cells: Sequence[Cell]) -> DecimalMark:
        """As the user says, or the column shows, or the rest of the table: 1,234 alone does not."""
        if self.decimal:
            return self.decimal
        if shown := _marks_shown(cells):
            return shown.most_common(1)[0][0]
        doubtful = [cell for cell in cells if isinstance(cell, str) and _AMBIGUOUS.fullmatch(cell)]
        if not doubtful:
            return "."
        if len(self._marks_in_table) == 1:
            return next(iter(self._marks_in_table))
        if "," not in self._marks_in_table and not any("," in cell for cell in doubtful):
            always_three_places = len(doubtful) == sum(map(is_number, cells))
            if self.separator == "," or (self.separator != ";" and always_three_places):
                return "."
        point, comma = (as_text(to_number(doubtful[0], mark)) for mark in NUMBER)
        problem = f"could be {point} or {comma}. Pass --decimal point or --decimal comma."
        raise self.error_at(cells.index(doubtful[0]), name, problem)

    @cached_property
    def _marks_in_table(self) -> set[DecimalMark]:
        return {mark for cells in self.columns.values() for mark in _marks_shown(cells)}


def _plain_numbers(cells: Sequence[Cell]) -> Floats | None:
    """The quick way, for a full column of numbers as programs write them."""
    try:
        if not _NOT_PLAIN.search("".join(cells)):  # type: ignore[arg-type]
            column = np.array(cells, dtype=float)
            return column if np.isfinite(column).all() else None
    except (TypeError, ValueError):  # a workbook's floats, or a gap
        pass
    return None


def _marks_shown(cells: Iterable[Cell]) -> Counter[DecimalMark]:
    """How many cells are numbers in just one of the two conventions."""
    marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    clear = list(islice(filterfalse(_AMBIGUOUS.fullmatch, marked), _ENOUGH_CELLS))
    return Counter(mark for mark in NUMBER for cell in clear if NUMBER[mark].fullmatch(cell))


def _without_unit(cells: Sequence[Cell]) -> tuple[Sequence[Cell], str]:
    """Takes off a unit only where no number lacks it or has another: 5 g is not 5 kg, nor 5% 5."""
    bare: dict[Cell, Cell] = {}
    units = set()
    for cell in cells:
        if is_number(cell):
            return cells, ""
        if parts := _WITH_UNIT.fullmatch(as_text(cell)):
            sign, currency, number, suffix = parts.groups("")
            if currency or suffix in "$€£¥" or is_unit(suffix):
                bare[cell] = sign + number
                units.add(currency + suffix)
    if len(units) != 1:
        return cells, ""
    return [bare.get(cell, cell) for cell in cells], units.pop()
