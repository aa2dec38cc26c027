"""A table as read, whose columns are fetched by name as numbers or as labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, islice
from typing import NamedTuple, TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.reading import Exact
from boxlab.data.cells import (
    LABELS_LIKE_GAPS,
    NOT_DETECTED,
    NUMBER,
    Cell,
    DecimalMark,
    as_text,
    is_limit,
    is_missing,
    is_number,
    split_bound,
    to_number,
    unguarded,
)
from boxlab.data.names import is_unit, matching, unit_in, without_decimal
from boxlab.errors import InputError, unknown_name

_SYNONYMS = {
    "s": "sec|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "d": "days?",
    "yr": "yrs|years?",
    "lb": "lbs",
    "%": "pct|percent",
    "c": "°c|degc",
    "f": "°f|degf",
    "°": "deg",
    "$": "usd",
    "€": "eur",
    "£": "gbp",
}

_ENOUGH_CELLS = 2000  # to judge a column by: a later cell that differs is refused, not misread
_AMBIGUOUS = re.compile(r"[-+−–]?[1-9]\d{0,2}[.,]\d{3}")
_ONLY_A_LIMIT = (
    "is a limit, not a measured value, and leaving such rows out would bias the fit. "
    "Put the number to use in its place."
)
_NOT_PLAIN = re.compile(r"[^-+.eE0-9]")
_WITH_UNIT = re.compile(r"([-−]?)([$€£¥]?) ?([-+−.,]?\d(?:[\d.,' ]*\d)?) ?(\D.*)?")


# A column, its labels for an event, and those for a censored time.
Event: TypeAlias = tuple[str, Sequence[str], Sequence[str]]


class Unit(NamedTuple):
    """How a column of numbers was written, which later tables must follow.

    `text` is empty where the table states no unit.
    """

    text: str
    source: str  # the table's name
    in_cells: bool = False
    dates: str = ""  # the order of their parts
    event: Event | None = None  # what tells where it is censored


def same_unit(one: str, other: str) -> bool:
    return _normal(one) == _normal(other)


def check_same_unit(name: str, first: Unit, second: Unit) -> None:
    """Bare numbers in the second table are taken to be in the first one's unit.

    Nothing is converted: a model does not say which unit it is written in.
    """
    if first.text and second.text and not same_unit(first.text, second.text):
        raise InputError(
            f"{name!r} is in {first.text!r} in {first.source}, but in {second.text!r} in "
            f"{second.source}. Convert one of them, so that both use one unit."
        )
    if second.in_cells and not first.text:
        raise InputError(
            f"{name!r} is in {second.text!r} in {second.source}, but has no unit in "
            f"{first.source}. Convert it if need be, and give the unit in both tables or neither."
        )


def _normal(unit: str) -> list[str]:
    """Case counts only for M, which is mega or molar, and not milli or metre."""
    text = unicodedata.normalize("NFKC", unit).replace("μ", "u").replace("^", "")
    parts = []
    for part in re.split(r"[/_]", "".join(text.split())):
        usual = (key for key, names in _SYNONYMS.items() if re.fullmatch(names, part.lower()))
        lowered = re.sub(r"^M(?=Pa|Hz|eV|Bq|Wh|[WVJNΩgm]$)|(?<=^[munp])M$|^M$", "*", part).lower()
        parts.append(next(usual, lowered))
    return parts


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
    units_row: Mapping[str, str] = field(default_factory=dict)  # from under the header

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
        numbers = {cell: count for cell, count in counts.items() if is_number(cell)}
        given = {cell: n for cell, n in counts.items() if not is_missing(cell, among_numbers=True)}
        limits = [as_text(cell) for cell in given if is_limit(cell)]
        # Classes such as <18 and >=18 have no number beside them, and face both ways.
        if limits and (numbers or len({limit[0] for limit in limits}) == 1):
            numbers |= {limit: given[limit] for limit in limits}
        fractions = sum(
            n for cell, n in numbers.items() if re.search(r"[.,]\d*[1-9]", as_text(cell))
        )
        is_measured = len(numbers) > 2 or fractions > 1
        if 2 * len(numbers) >= len(given) and is_measured and len(numbers) > len(limits):
            return True
        share = 1 if len(numbers) == len(limits) else 2
        return share * sum(numbers.values()) >= sum(given.values()) > 0

    def unit(self, name: str) -> Unit:
        """As the cells, the header or a row of units state it. They must agree, and with `name`."""
        header = self.find(name)
        in_cells = _without_unit(self.columns[header])[1]
        stated = [unit_in(name), unit_in(header), self.units_row.get(header, "").strip("()[] -")]
        # Brackets also hold remarks, such as "(fasting)".
        units = [text for text in stated if is_unit(text) or re.fullmatch(r"\D{1,3}(/.+)?", text)]
        units += [in_cells] * bool(in_cells)
        for other in units[1:]:
            if not same_unit(units[0], other):
                raise InputError(
                    f"{self.source}: {name!r} is in {units[0]!r} by its name, but its values are "
                    f"given in {other!r}. Convert them, or correct the unit."
                )
        text = in_cells or stated[2] or stated[1]
        return Unit(text, self.source, bool(in_cells))

    def numbers(self, name: str, advice: str = "") -> Floats:
        """The column, with NaN for missing values. Any other text is refused, with `advice`."""
        self.unit(name)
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
            if is_limit(cell) or (split_bound(cell)[0] and not NOT_DETECTED.fullmatch(cell)):
                problem = f"{_ONLY_A_LIMIT} {advice}".strip()
            elif is_number(cell):
                problem = f"does not fit the decimal mark {mark!r}. Use one mark in a column."
            elif re.match(r"\d{1,4}([-/])\w{1,3}\1\d{2,4}|\d\d\.\d\d\.\d{4}", cell):
                problem = (
                    "is a date, where a number is needed. A model that `boxlab discover` wrote "
                    f"counts dates in days since 1970-01-01. {advice}"
                ).strip()
            raise self.error_at(cells.index(cell), name, problem)
        column = np.array([values[cell] for cell in cells], dtype=float)
        if np.isinf(column).any():
            raise self.error_at(int(np.isinf(column).argmax()), name, "is too large a number.")
        return column

    def readings(self, name: str) -> list[float | str | None]:
        """A measured column, with None for a gap, and text such as "<0.5" for a censored value."""
        bounds = [split_bound(cell)[0] for cell in self.columns[self.find(name)]]
        numbers = self.without_bounds([name]).numbers(name).tolist()
        kind = Exact if any(bounds) else float
        found: list[float | str | None] = []
        for bound, number in zip(bounds, numbers, strict=True):
            value = None if np.isnan(number) else kind(number)
            found.append(str(bound._replace(value=value)) if bound else value)
        return found

    def without_bounds(self, names: Iterable[str]) -> "Table":
        """With the limit in the place of each censored value, or a gap if a word stands for it."""
        bare = {
            h: [split_bound(cell)[1] for cell in self.columns[h]] for h in map(self.find, names)
        }
        return replace(self, columns={**self.columns, **bare})

    def notes_on_bounds(self, names: Iterable[str]) -> list[str]:
        """ND may also mean "not done"."""
        cells = {str(cell) for name in names for cell in self.columns[self.find(name)]}
        return [
            f"Read {cell!r} as under the limit of detection. If it marks a gap, empty the cell."
            for cell in sorted(filter(NOT_DETECTED.fullmatch, cells))
        ]

    def groups(self, name: str, rows: Iterable[int] = ()) -> list[str | None]:
        """The labels of a column such as "subject". Each of `rows` must have one."""
        why = f"The model has latents for each {name}, so each row must name one."
        if not matching(name, list(self.columns)):
            raise InputError(f"{self.source} has no column {name!r}. {why}")
        labels = [label and without_decimal(label) for label in self.labels(name)]
        for row in rows:
            if labels[row] is None:
                raise self.error_at(row, self.find(name), f"names no {name}. {why}")
        return labels

    def legible_numbers(self, name: str) -> Floats:
        """The column, with NaN for whatever is no number. Nothing is refused."""
        cells = self.columns[name]
        shown = _marks_shown(cells[:_ENOUGH_CELLS])
        usual: DecimalMark = "," if self.separator == ";" else "."
        mark = self.decimal or (shown.most_common(1)[0][0] if shown else usual)
        if mark == "." and (column := _plain_numbers(cells)) is not None:
            return column
        values = {cell: _legible(cell, mark) for cell in set(cells)}
        column = np.array([values[cell] for cell in cells], dtype=float)
        return np.where(np.isfinite(column), column, np.nan)

    def labels(self, name: str, known: Collection[str] | None = None) -> list[str | None]:
        """The column as text, with None for missing values.

        Text such as `Na` or `-` is a label, except among numbers or where `known` lacks it.
        """
        cells = self.columns[self.find(name)]
        distinct = set(cells)
        kept = LABELS_LIKE_GAPS.intersection(distinct, LABELS_LIKE_GAPS if known is None else known)
        if known is None and kept and self.is_numeric(name):
            kept = frozenset()
        labels = {
            cell: None if is_missing(cell) and cell not in kept else unguarded(as_text(cell))
            for cell in distinct
        }
        return [labels[cell] for cell in cells]

    def _decimal_mark(self, name: str, cells: Sequence[Cell]) -> DecimalMark:
        """As the user says, or the column shows, or the rest of the table: 1,234 alone does not."""
        if self.decimal:
            return self.decimal
        if shown := _marks_shown(cells):
            return shown.most_common(1)[0][0]
        doubtful = [cell for cell in cells if isinstance(cell, str) and _AMBIGUOUS.fullmatch(cell)]
        if not doubtful:
            return "."
        mark = next(iter(self._marks_in_table)) if len(self._marks_in_table) == 1 else None
        if "," not in self._marks_in_table and not any("," in cell for cell in doubtful):
            always_three_places = len(doubtful) == sum(map(is_number, cells))
            if self.separator == "," or (self.separator != ";" and always_three_places):
                mark = "."
        if mark and not (mark in doubtful[0] and _look_grouped(doubtful, cells)):
            return mark
        point, comma = (as_text(to_number(doubtful[0], mark)) for mark in NUMBER)
        problem = (
            f"could be {point} or {comma}. Pass --decimal point or --decimal comma, "
            "or save the numbers without thousands separators."
        )
        raise self.error_at(cells.index(doubtful[0]), name, problem)

    @cached_property
    def _marks_in_table(self) -> set[DecimalMark]:
        return {mark for cells in self.columns.values() for mark in _marks_shown(cells)}


def _look_grouped(doubtful: Sequence[str], cells: Sequence[Cell]) -> bool:
    """Whether the whole numbers beside cells such as 1.200 suggest that those are thousands."""
    texts = (as_text(cell).lstrip("-+−–") for cell in set(cells))
    whole = [float(text) for text in texts if text.isdecimal() and float(text)]
    if not whole or max(whole) >= 1000:
        return False
    # Whatever writes 950, and not 950.000, would write 1.2.
    if any(cell.endswith("0") for cell in doubtful):
        return True
    small = min(abs(to_number(cell.replace(",", "."), ".")) for cell in doubtful)
    large = max(abs(to_number(cell.replace(",", "."), ".")) for cell in doubtful)
    return 1000 * small / max(whole) < max(whole) / large


def _legible(cell: Cell, mark: DecimalMark) -> float:
    if isinstance(cell, str) and not NUMBER[mark].fullmatch(cell):
        cell = _without_unit([cell])[0][0]
        if isinstance(cell, str) and not NUMBER[mark].fullmatch(cell):
            return np.nan
    return to_number(cell, mark)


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
