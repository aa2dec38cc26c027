"""Turns a table into the numbers that modellers see, and says what that left out."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Dataset, Floats
from boxlab.errors import InputError
from boxlab.tables.table import Table, on_lines

Mask: TypeAlias = NDArray[np.bool_]

MIN_ROWS = 5

_IF_LABELS = "If the column holds labels, name it with --category."
_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id|row ?(names?)?|index|obs|no\.?|nr\.?|#)|.*[a-z]I[Dd]")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}\b.*|\d{1,2}:\d\d\b.*|\d{4}-\d\d")
_CODES_FOR_MISSING = (-99, -999, -9999)


@dataclass(frozen=True)
class Encoded:
    """A table's usable rows."""

    data: Dataset
    lines_left_out: Sequence[int]
    notes: Sequence[str]  # the reader's notes, then the columns and rows left out


def to_dataset(
    table: Table, target: str, inputs: Sequence[str] = (), categories: Sequence[str] = ()
) -> Encoded:
    """Predict `target` from `inputs`, by default from every column that can serve as one.

    The columns in `categories` hold labels even where they look like numbers.
    """
    target = table.find(target)
    chosen = list(dict.fromkeys(map(table.find, inputs)))
    as_labels = set(map(table.find, categories))
    if target in chosen:
        raise InputError(f"{target!r} is the target, so it cannot be an input too.")
    _check_rows(table, len(table), [])

    values = {target: _read(table, target, as_labels)}
    measured = ~values[target].missing
    reasons = {}
    for name in chosen or [name for name in table.columns if name != target]:
        wanted = bool(chosen) or name in as_labels
        if not wanted and (reason := _why_no_input(table, name, measured)):
            reasons[name] = reason
        else:
            values[name] = _read(table, name, as_labels)
    for name in list(values)[1:]:
        if values[name].distinct(measured) == 1:
            reasons[name] = "it never changes"
            del values[name]

    complete, row_notes = _complete_rows(table, values)
    _check_rows(table, int(complete.sum()), row_notes)
    for name in list(values)[1:]:
        if values[name].distinct(complete) == 1:
            reasons[name] = "it never changes in the complete rows"
            del values[name]
    column_notes = [f"Left out the column {name!r}: {why}." for name, why in reasons.items()]
    outcome = _outcome(table, target, values[target], complete)
    if len(values) == 1:
        problem = f"{table.source}: No column is left to predict {target!r} from."
        raise InputError(" ".join([problem, *column_notes]))
    columns = tuple(_input(name, values[name], complete) for name in list(values)[1:])
    encoded = _encode(table, columns, outcome, values)
    return replace(encoded, notes=[*table.notes, *column_notes, *encoded.notes])


def encode_like(table: Table, training: Dataset) -> Encoded:
    """Encode held-out rows with the training data's columns and levels."""
    (outcome,) = training.outcomes
    values = {
        column.name: _labels(table, column.name) if column.levels else _numbers(table, column.name)
        for column in (outcome, *training.inputs)
    }
    encoded = _encode(table, training.inputs, outcome, values)
    if not len(encoded.data):
        raise InputError(" ".join([f"{table.source}: No row can be scored.", *encoded.notes]))
    notes = [*table.notes, *encoded.notes]
    for column, x in zip(training.inputs, encoded.data.x.T, strict=True):
        if not column.levels and (beyond := ((x < column.low) | (x > column.high)).sum()):
            notes.append(f"{column.name!r} is outside its training range in {_rows(beyond)}.")
    return replace(encoded, notes=notes)


def admitting(training: Encoded, test: Dataset) -> Encoded:
    """`training`, its outcome made real if the held-out values show it is no count or binary."""
    (outcome,) = training.data.outcomes
    if outcome.kind == "count":
        fits = _are_counts(test.y)
    else:
        fits = outcome.kind != "binary" or bool(np.isin(test.y, training.data.y).all())
    if fits:
        return training
    note = f"Took {outcome.name!r} as real, not {outcome.kind}, because of its held-out values."
    data = replace(training.data, outcomes=(Column(outcome.name),))
    return Encoded(data, training.lines_left_out, [*training.notes, note])


@dataclass(frozen=True, eq=False)
class _Values:
    """A column as numbers, or as indices into `levels`, with NaN where a value is missing."""

    numbers: Floats
    levels: tuple[str, ...] = ()
    notes: Sequence[str] = ()

    @property
    def missing(self) -> Mask:
        return np.isnan(self.numbers)

    def unique(self, rows: Mask) -> Floats:
        return np.unique(self.numbers[rows & ~self.missing])

    def distinct(self, rows: Mask) -> int:
        return len(self.unique(rows))

    def levels_in(self, rows: Mask) -> tuple[str, ...]:
        return tuple(self.levels[int(index)] for index in self.unique(rows))


def _read(table: Table, name: str, as_labels: set[str]) -> _Values:
    if name not in as_labels and table.is_numeric(name):
        return _numbers(table, name, _IF_LABELS)
    return _labels(table, name)


def _numbers(table: Table, name: str, advice: str = "") -> _Values:
    numbers = table.numbers(name, advice)
    notes = []
    if unit := table.unit(name):
        notes.append(f"Read {name!r} as numbers, without the {unit!r}.")
    for code in _CODES_FOR_MISSING:
        coded = numbers == code
        if coded.any() and not (numbers[~coded] < code / 2).any():
            notes.append(f"Read {code} in {name!r} as a number. If it marks a gap, empty the cell.")
    return _Values(numbers, notes=notes)


def _spelling(label: str) -> str:
    """Labels that differ in case or a full stop are one, but not the genotypes Aa and aa."""
    label = label.removesuffix(".")
    is_word = len(label) > 2 or label.lower() == "no"
    ordinary = label in (label.lower(), label.upper(), label.title(), label.capitalize())
    return label.casefold() if is_word and ordinary else label


def _labels(table: Table, name: str) -> _Values:
    labels = table.labels(name)
    counts = Counter(label for label in labels if label is not None)
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        usual.setdefault(_spelling(label), label)
    levels = tuple(sorted(usual.values(), key=lambda level: (level.casefold(), level)))
    notes = []
    if merged := [label for label in counts if usual[_spelling(label)] != label]:
        more = ", and others likewise" if len(merged) > 1 else ""
        notes.append(f"Read {merged[0]!r} in {name!r} as {usual[_spelling(merged[0])]!r}{more}.")
    if len({level.casefold() for level in levels}) < len(levels):
        notes.append(f"Kept apart labels of {name!r} that differ only in letter case.")
    return _Values(_indices(labels, levels), levels, notes)


def _indices(labels: Iterable[str | None], levels: Sequence[str]) -> Floats:
    index = {_spelling(level): float(i) for i, level in enumerate(levels)}
    return np.array(
        [np.nan if label is None else index.get(_spelling(label), np.nan) for label in labels]
    )


def _why_no_input(table: Table, name: str, measured: Mask) -> str | None:
    if name in table.unnamed:
        return "it has no name"
    labels = [label for label in table.labels(name) if label is not None]
    if 2 * len(labels) < measured.sum():
        return "it is mostly empty" if labels else "it is empty"
    if _IDENTIFIER.fullmatch(name) and len(set(filter(str.isdigit, labels))) == len(labels):
        return "it looks like an identifier"
    if table.is_numeric(name):
        return None
    distinct = set(labels)
    if 2 * sum(bool(_DATE_OR_TIME.fullmatch(label)) for label in distinct) > len(distinct):
        return "it holds dates or times, which need converting to numbers"
    if _mostly_unique(len(distinct), len(labels)):
        return "it looks like an identifier or free text"
    return None


def _mostly_unique(distinct: int, rows: int) -> bool:
    return distinct > max(3, rows / 2)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * int(count != 1)}"


def _check_rows(table: Table, count: int, notes: list[str]) -> None:
    if count < MIN_ROWS:
        problem = f"{table.source}: {_rows(count)} to fit, but a model needs at least {MIN_ROWS}."
        raise InputError(" ".join([problem, *notes]))


def _left_out(table: Table, rows: Mask, why: str) -> list[str]:
    lines = list(compress(table.lines, rows))
    return [f"Left out {_rows(len(lines))} {why} ({on_lines(lines)})."] if lines else []


def _complete_rows(table: Table, values: dict[str, _Values]) -> tuple[Mask, list[str]]:
    complete = np.ones(len(table), dtype=bool)
    notes = []
    for name, column in values.items():
        notes += _left_out(table, complete & column.missing, f"with no {name!r}")
        complete &= ~column.missing
    return complete, notes


def _are_counts(numbers: Floats) -> bool:
    return bool(((numbers >= 0) & (numbers < 2**31) & (numbers == np.round(numbers))).all())


def _input(name: str, values: _Values, rows: Mask) -> Column:
    if values.levels:
        return Column(name, "category", levels=values.levels_in(rows))
    seen = values.unique(rows)
    low, high = float(seen[0]), float(seen[-1])
    if seen.tolist() == [0, 1]:
        return Column(name, "binary", low, high)
    return Column(name, "count" if _are_counts(seen) else "real", low, high)


def _outcome(table: Table, name: str, values: _Values, rows: Mask) -> Column:
    seen = values.unique(rows)
    if len(seen) == 1:
        raise table.error_at(
            int(rows.argmax()), name, "is in every row: there is nothing to model."
        )
    if values.levels:
        if _mostly_unique(len(seen), int(rows.sum())):
            problem = "is text, and most rows differ. Choose a target that was measured."
            raise table.error_at(int(rows.argmax()), name, problem)
        if len(seen) == 2:
            return Column(name, "binary", 0.0, 1.0, values.levels_in(rows))
        return Column(name, "category", levels=values.levels_in(rows))
    if len(seen) == 2:
        return Column(name, "binary", float(seen[0]), float(seen[1]))
    return Column(name, "count", low=0.0) if _are_counts(seen) else Column(name)


def _encode(
    table: Table, inputs: tuple[Column, ...], outcome: Column, values: dict[str, _Values]
) -> Encoded:
    kept, notes = _complete_rows(table, values)
    columns = []
    for column in (*inputs, outcome):
        numbers = values[column.name].numbers
        if column.levels:
            numbers = _indices(table.labels(column.name), column.levels)
            new = kept & np.isnan(numbers)
            notes += _left_out(table, new, f"with a {column.name!r} that the training rows lack")
            kept &= ~new
        columns.append(numbers)
    matrix = np.column_stack(columns)[kept]
    data = Dataset(inputs, (outcome,), matrix[:, :-1], matrix[:, -1:])
    lines = list(compress(table.lines, ~kept))
    return Encoded(
        data, lines, [note for column in values.values() for note in column.notes] + notes
    )
