"""What kind of quantity a column holds: as guessed from its values, or as the user says."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Floats, Kind, Role
from boxlab.data.cells import LABELS_LIKE_GAPS, as_text, is_number, split_bound
from boxlab.data.dates import ORDERS, holds_dates, read_dates
from boxlab.data.names import levels_of, positions, spelling, without_decimal
from boxlab.data.table import Table
from boxlab.errors import InputError, unknown_name
from boxlab.text import tidy

Mask: TypeAlias = NDArray[np.bool_]

KINDS = ("real", "count", "binary", "category", "ordinal", "date")
MAX_GRADES = 30  # of an ordinal column

_IF_LABELS = "If the column holds labels, name it with --category."
_CODES_FOR_MISSING = (-99, -999, -9999)
_LONGEST_SCALE = 11  # 0 to 10


@dataclass(frozen=True)
class Declared:
    """A kind that the user gave. `order` lists labels, lowest first, or is a date's, as dmy."""

    kind: str
    order: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Declared":
        """From text such as `real` or `ordinal:low,medium,high`."""
        kind, _, listed = text.partition(":")
        kind = kind.strip().lower()
        if kind not in KINDS:
            raise unknown_name("kind", kind, KINDS)
        order = tuple(map(tidy, next(csv.reader([tidy(listed)], skipinitialspace=True))))
        if kind == "date" and order and (len(order) > 1 or order[0] not in ORDERS):
            raise unknown_name("order of a date", listed.strip(), ORDERS)
        if order and kind not in ("ordinal", "binary", "date"):
            raise InputError(f"Only ordinal and binary take a list of labels, and {kind} does not.")
        if len(set(map(spelling, order))) < len(order):
            raise InputError(f"A label comes twice in {text!r}.")
        return cls(kind, order)


def split_kind(option: str) -> tuple[str, str]:
    """The two parts of COLUMN=KIND, either of which may hold an equals sign."""
    parts = re.fullmatch(r"(.+?)=(\s*[a-zA-Z]+\s*(?::.*)?)", option)
    if not parts:
        raise InputError(f"Cannot read {option!r} as COLUMN=KIND, such as weight=real.")
    return parts[1].strip(), parts[2]


@dataclass(frozen=True, eq=False)
class Values:
    """A column as numbers, or as indices into `levels`, with NaN where a value is missing."""

    numbers: Floats
    levels: tuple[str, ...] = ()
    notes: Sequence[str] = ()
    dates: str = ""  # the order of their parts, if the numbers are days since 1970
    sides: Floats | None = None  # as `Dataset.censored`

    @property
    def missing(self) -> Mask:
        return np.isnan(self.numbers)

    def unique(self, rows: Mask) -> Floats:
        return np.unique(self.numbers[rows & ~self.missing])

    def distinct(self, rows: Mask) -> int:
        return len(self.unique(rows))

    def levels_in(self, rows: Mask) -> tuple[str, ...]:
        return tuple(self.levels[int(index)] for index in self.unique(rows))


def read_values(table: Table, name: str, declared: Declared | None, dates: bool = False) -> Values:
    """With `dates`, a column of them becomes numbers."""
    if declared and declared.kind == "date":
        if not dates:
            raise InputError(f"Only an input can hold dates, and {name!r} is none.")
        return _read_dates(table, name, "".join(declared.order))
    if dates and declared in (None, Declared("real")) and holds_dates(table, name):
        return _read_dates(table, name)
    if declared is None:
        is_numeric = table.is_numeric(name)
        return read_numbers(table, name, _IF_LABELS) if is_numeric else read_labels(table, name)
    if declared.order:
        labels = table.labels(name, declared.order)
        values = Values(positions(labels, declared.order), declared.order)
        unlisted = values.missing & np.array([label is not None for label in labels])
        _refuse(table, name, unlisted, f"is not among {', '.join(declared.order)}.")
        return values
    if declared.kind in ("real", "count"):
        values = read_numbers(table, name)
        if declared.kind == "count":
            wrong = ~values.missing & ~are_counts(values.numbers)
            _refuse(table, name, wrong, "is no count: a whole number, at least 0.")
        return values
    if declared.kind != "category" and table.is_numeric(name):
        return read_numbers(table, name)
    values = read_labels(table, name)
    if declared.kind == "ordinal":
        example = ",".join(values.levels[:6])
        raise InputError(
            f"{name!r} holds labels, so give their order, lowest first: "
            f'--kind "{name}=ordinal:{example}", rearranged.'
        )
    return values


def read_numbers(table: Table, name: str, advice: str = "") -> Values:
    numbers = table.numbers(name, advice)
    notes = []
    if (unit := table.unit(name)).in_cells:
        notes.append(f"Read {name!r} as numbers, without the {unit.text!r}.")
    for code in _CODES_FOR_MISSING:
        coded = numbers == code
        if coded.any() and not (numbers[~coded] < code / 2).any():
            notes.append(f"Read {code} in {name!r} as a number. If it marks a gap, empty the cell.")
    return Values(numbers, notes=notes)


def read_target(table: Table, name: str, declared: Declared | None) -> Values:
    """As `read_values`, but a target that holds any number is not taken for labels unasked.

    Cells such as <0.05 are censored values.
    """
    if declared in (None, Declared("real")) and _has_bounds(table, name):
        cells = table.columns[name]
        if declared or table.is_numeric(name) or any(map(is_number, cells)):
            return _read_censored(table, name)
    values = read_values(table, name, declared)
    if declared is None and any(map(is_number, values.levels)):
        return read_numbers(table, name, "If the column holds labels, give its kind with --kind.")
    answers = [level for level in values.levels if level not in LABELS_LIKE_GAPS]
    is_binary = len(answers) == 2 and all(re.search(r"\w", answer) for answer in answers)
    if is_binary and (declared is None or declared == Declared("binary")):
        return read_labels(table, name, answers)  # beside yes and no, a dash is a gap
    return values


def read_labels(table: Table, name: str, known: Sequence[str] | None = None) -> Values:
    labels = table.labels(name, known)
    if all(without_decimal(label).isdecimal() for label in set(labels) if label):
        labels = [label and without_decimal(label) for label in labels]
    levels, notes = levels_of(name, labels)
    notes += [
        f"Read {level!r} in {name!r} as a label. If it marks a gap, empty the cell."
        for level in levels
        if level in LABELS_LIKE_GAPS
    ]
    return Values(positions(labels, levels), levels, notes)


def read_like(table: Table, column: Column, order: str = "", is_target: bool = False) -> Values:
    """A column of another table, read as the one that `column` came from was, in its `order`."""
    if column.dates:
        return _dates_like(table, column, order)
    if is_target and not column.levels and _has_bounds(table, column.name):
        return _read_censored(table, table.find(column.name))
    is_scale = is_ordinal(column) and all(map(is_number, column.levels))
    if column.levels and not (is_scale and table.is_numeric(column.name)):
        return read_labels(table, column.name, column.levels)
    return read_numbers(table, column.name)


def _read_dates(table: Table, name: str, order: str = "") -> Values:
    days, order, notes = read_dates(table, name, order)
    return Values(days, notes=notes, dates=order)


def _dates_like(table: Table, column: Column, order: str) -> Values:
    """A design counts them in days, and so may a table. Far from the fitted ones, it does not."""
    name = table.find(column.name)
    if table.is_numeric(name) and not holds_dates(table, name):
        days, low, high = table.legible_numbers(name), column.low or 0.0, column.high or 0.0
        reach = min(high - low + 365, 3650)
        if np.nanmin(days) >= low - reach and np.nanmax(days) <= high + reach:
            note = f"Read the numbers in {name!r} as days since 1970-01-01."
            return Values(table.numbers(name), notes=[note], dates=order or "iso")
    return _read_dates(table, name, order)


def _has_bounds(table: Table, name: str) -> bool:
    cells = set(table.columns[table.find(name)])
    return any(split_bound(cell)[0] for cell in cells if not str(cell)[:1].isdigit())


def _read_censored(table: Table, name: str) -> Values:
    split = {cell: split_bound(cell) for cell in set(table.columns[name])}
    cells = [split[cell] for cell in table.columns[name]]
    is_bare = np.array([bool(bound) and not re.search(r"\d", str(rest)) for bound, rest in cells])
    problem = "gives no limit, and leaving such rows out would bias the fit. Write it as <0.05."
    _refuse(table, name, is_bare, problem)
    sides = np.array([1.0 - 2 * bound.is_below if bound else 0.0 for bound, _ in cells])
    return replace(read_numbers(table.without_bounds([name]), name), sides=sides)


def encode(values: Values, column: Column) -> Floats:
    """As a `Dataset` holds them. NaN also stands for a label that the column lacks."""
    if not column.levels:
        return values.numbers
    seen, index = np.unique(values.numbers[~values.missing], return_inverse=True)
    labels = [values.levels[int(n)] if values.levels else as_text(float(n)) for n in seen]
    codes = np.full(len(values.numbers), np.nan)
    codes[~values.missing] = positions(labels, column.levels)[index] + (column.low or 0)
    return codes


def labelled_outcome(name: str, labels: Sequence[str]) -> Column:
    """The outcome whose values 0, 1, 2… have these labels."""
    kind: Kind = "binary" if len(labels) == 2 else "count"
    return Column(name, kind, 0.0, len(labels) - 1.0, tuple(labels))


def is_ordinal(column: Column) -> bool:
    return column.kind == "count" and bool(column.levels)


def has_labels(column: Column) -> bool:
    """Whether its values stand for labels. Those of a scale such as 1 to 5 stand for themselves."""
    numbers = tuple(as_text((column.low or 0.0) + place) for place in range(len(column.levels)))
    return bool(column.levels) and not (is_ordinal(column) and column.levels == numbers)


def are_counts(numbers: Floats) -> Mask:
    return np.asarray((numbers >= 0) & (numbers < 2**31) & (numbers == np.round(numbers)))


def mostly_unique(distinct: int, rows: int) -> bool:
    return distinct > max(3, rows / 2)


def as_input(
    name: str, values: Values, rows: Mask, declared: Declared | None, role: Role = ""
) -> Column:
    seen, kind = values.unique(rows), declared and declared.kind
    if kind == "ordinal":
        return _ordinal(name, values, seen)
    if kind == "binary":
        _check_binary(name, seen)
    if values.levels:
        return Column(name, "category", levels=values.levels_in(rows), role=role)
    low, high = float(seen[0]), float(seen[-1])
    if kind == "binary" or (kind is None and not role and seen.tolist() == [0, 1]):
        return Column(name, "binary", low, high)
    is_count = kind != "real" and not values.dates and are_counts(seen).all()
    return Column(name, "count" if is_count else "real", low, high, (), role, bool(values.dates))


def as_outcome(
    table: Table, name: str, values: Values, rows: Mask, declared: Declared | None
) -> Column:
    seen, kind = values.unique(rows), declared and declared.kind
    if len(seen) == 1:
        _refuse(table, name, rows, "is in every row: there is nothing to model.")
    if values.sides is not None:
        if values.sides[rows].all():
            raise InputError(f"{table.source}: {name!r} is censored in every row.")
        return Column(name)
    if kind == "ordinal":
        return _ordinal(name, values, seen)
    if kind == "binary":
        _check_binary(name, seen)
    if values.levels:
        if len(seen) == 2:
            return labelled_outcome(name, values.levels_in(rows))
        if mostly_unique(len(seen), int(rows.sum())):
            problem = "is text, and most rows differ. Choose a target that was measured."
            _refuse(table, name, rows, problem)
        return Column(name, "category", levels=values.levels_in(rows))
    if len(seen) == 2 and kind in (None, "binary"):
        return Column(name, "binary", float(seen[0]), float(seen[1]))
    is_count = kind != "real" and are_counts(seen).all()
    return Column(name, "count", low=0.0) if is_count else Column(name)


def _ordinal(name: str, values: Values, seen: Floats) -> Column:
    """A scale such as 1 to 5 keeps its numbers, unused ones too. Anything else is ranked from 0."""
    low = 0.0
    if (
        not values.levels
        and are_counts(seen).all()
        and np.ptp(seen) < max(_LONGEST_SCALE, len(seen))
    ):
        low, seen = float(seen[0]), np.arange(seen[0], seen[-1] + 1)
    levels = values.levels or tuple(as_text(float(number)) for number in seen[: MAX_GRADES + 1])
    if len(levels) > MAX_GRADES:
        raise InputError(f"{name!r} has over {MAX_GRADES} values, too many for an ordinal column.")
    return Column(name, "count", low, low + len(levels) - 1, levels)


def _check_binary(name: str, seen: Floats) -> None:
    if len(seen) > 2:
        raise InputError(f"{name!r} has {len(seen):,} different values, so it is not binary.")


def _refuse(table: Table, name: str, wrong: Mask, problem: str) -> None:
    if wrong.any():
        raise table.error_at(int(wrong.argmax()), name, problem)
