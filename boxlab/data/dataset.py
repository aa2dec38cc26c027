"""Turns a table into the numbers that modellers see, and says what that left out."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from boxlab.core.data import Column, Dataset
from boxlab.data.columns import (
    Declared,
    Mask,
    Values,
    are_counts,
    as_input,
    as_outcome,
    encode,
    mostly_unique,
    read_like,
    read_target,
    read_values,
)
from boxlab.data.table import Table, Unit, check_same_unit, on_lines
from boxlab.errors import InputError

MIN_ROWS = 5

_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id|row ?(names?)?|index|obs|no\.?|nr\.?|#)|.*[a-z]I[Dd]")
_MADE_UP = re.compile(r"X(\.\d+)?|V1|Var1|Column ?1|level_0|_c0|__index_level_0__")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}\b.*|\d{1,2}:\d\d\b.*|\d{4}-\d\d")


@dataclass(frozen=True)
class Encoded:
    """A table's usable rows."""

    data: Dataset
    lines_left_out: Sequence[int]
    notes: Sequence[str]  # the reader's notes, then the columns and rows left out
    source: str  # the file's name
    lines: Sequence[int]  # of each row of `data` in the file
    declared: Collection[str] = ()  # the columns whose kind the user gave
    units: Mapping[str, Unit] = field(default_factory=dict)  # of the columns of numbers


def to_dataset(
    table: Table,
    targets: str | Sequence[str],
    inputs: Sequence[str] = (),
    kinds: Mapping[str, str] | None = None,
    description: str = "",
) -> Encoded:
    """Predict `targets` from `inputs`, by default from every column that can serve as one.

    `kinds` overrules the guess for some columns: real, count, binary, category or ordinal. Labels
    are put in order as in "ordinal:low,medium,high".
    """
    targets = list(
        dict.fromkeys(map(table.find, [targets] if isinstance(targets, str) else targets))
    )
    chosen = list(dict.fromkeys(map(table.find, inputs)))
    declared = {table.find(name): Declared.parse(kind) for name, kind in (kinds or {}).items()}
    for name in chosen:
        if name in targets:
            raise InputError(f"{name!r} is a target, so it cannot be an input too.")
    _check_rows(table, len(table), [])

    values = {name: read_target(table, name, declared.get(name)) for name in targets}
    measured, _ = _complete_rows(table, values)
    reasons = {}

    def drop_constants(rows: Mask, why: str) -> None:
        for name in list(values)[len(targets) :]:
            if values[name].distinct(rows) == 1:
                reasons[name] = why
                del values[name]

    for name in chosen or [name for name in table.columns if name not in targets]:
        wanted = bool(chosen) or name in declared
        if not wanted and (reason := why_no_input(table, name, measured)):
            reasons[name] = reason
        else:
            values[name] = read_values(table, name, declared.get(name))
    drop_constants(measured, "it never changes")
    complete, row_notes = _complete_rows(table, values)
    _check_rows(table, int(complete.sum()), row_notes)
    drop_constants(complete, "it never changes in the complete rows")

    column_notes = [f"Left out the column {name!r}: {why}." for name, why in reasons.items()]
    outcomes = tuple(
        as_outcome(table, name, values[name], complete, declared.get(name)) for name in targets
    )
    if len(values) == len(targets):
        problem = f"{table.source}: No column is left to predict {quoted(outcomes)} from."
        raise InputError(" ".join([problem, *column_notes]))
    columns = tuple(
        as_input(name, values[name], complete, declared.get(name))
        for name in list(values)[len(targets) :]
    )
    encoded = _encode(table, columns, outcomes, values)
    return replace(
        encoded,
        data=replace(encoded.data, description=description),
        notes=[*table.notes, *column_notes, *encoded.notes],
        declared=frozenset(declared),
    )


def encode_like(table: Table, training: Dataset) -> Encoded:
    """Encode held-out rows with the training data's columns and levels."""
    values = {each.name: read_like(table, each) for each in training.outcomes + training.inputs}
    encoded = _encode(table, training.inputs, training.outcomes, values)
    if not len(encoded.data):
        raise InputError(" ".join([f"{table.source}: No row can be scored.", *encoded.notes]))
    notes = [*table.notes, *encoded.notes]
    for column, x in zip(training.inputs, encoded.data.x.T, strict=True):
        if not column.levels and (beyond := ((x < column.low) | (x > column.high)).sum()):
            notes.append(f"{column.name!r} is outside its training range in {rows_text(beyond)}.")
    return replace(encoded, notes=notes)


def admitting(training: Encoded, test: Encoded) -> Encoded:
    """`training`, with an outcome made real if held-out values show it is no count or binary.

    Held-out values in other units are refused.
    """
    for name in training.units.keys() & test.units.keys():
        check_same_unit(name, training.units[name], test.units[name])
    outcomes, notes = [], list(training.notes)
    for outcome, values in zip(training.data.outcomes, test.data.y.T, strict=True):
        fits = {
            "count": are_counts(values),
            "binary": (values == outcome.low) | (values == outcome.high),
        }
        if outcome.kind in fits and not fits[outcome.kind].all():
            if outcome.name in training.declared:
                row = int(fits[outcome.kind].argmin())
                raise InputError(
                    f"{test.source}, line {test.lines[row]}: the {outcome.kind} column "
                    f"{outcome.name!r} cannot be {values[row]:g}."
                )
            why = "because of its held-out values"
            notes.append(f"Took {outcome.name!r} as real, not {outcome.kind}, {why}.")
            outcome = Column(outcome.name)
        outcomes.append(outcome)
    return replace(training, data=replace(training.data, outcomes=tuple(outcomes)), notes=notes)


def quoted(columns: Sequence[Column]) -> str:
    return " and ".join(repr(column.name) for column in columns)


def rows_text(count: int) -> str:
    return f"{count:,} row{'s' * int(count != 1)}"


def why_no_input(table: Table, name: str, measured: Mask) -> str | None:
    if name in table.unnamed:
        return "it has no name"
    labels = [label for label in table.labels(name) if label is not None]
    if 2 * len(labels) < measured.sum():
        return "it is mostly empty" if labels else "it is empty"
    if _IDENTIFIER.fullmatch(name) and len(set(filter(str.isdigit, labels))) == len(labels):
        return "it looks like an identifier"
    if _numbers_the_rows(table, name, labels):
        return "it only numbers the rows"
    if table.is_numeric(name):
        return None
    distinct = set(labels)
    if 2 * sum(bool(_DATE_OR_TIME.fullmatch(label)) for label in distinct) > len(distinct):
        return "it holds dates or times, which need converting to numbers"
    if mostly_unique(len(distinct), len(labels)):
        return "it looks like an identifier or free text"
    return None


def _numbers_the_rows(table: Table, name: str, labels: Sequence[str]) -> bool:
    """Row numbers under a name that a program gave them. Beside Y or Z, an X is the user's own."""
    others = [other for other in table.columns if other != name and other not in table.unnamed]
    if not _MADE_UP.fullmatch(name) or len(others) < 2:
        return False
    if any(re.fullmatch(r"[A-WYZ]|(V|Var|Column ?)2", other) for other in others):
        return False
    return any(labels == [str(first + i) for i in range(len(labels))] for first in (0, 1))


def _check_rows(table: Table, count: int, notes: list[str]) -> None:
    if count < MIN_ROWS:
        problem = f"{rows_text(count)} to fit, but a model needs at least {MIN_ROWS}."
        raise InputError(" ".join([f"{table.source}: {problem}", *notes]))


def _left_out(table: Table, rows: Mask, why: str) -> list[str]:
    lines = list(compress(table.lines, rows)) if rows.any() else []
    return [f"Left out {rows_text(len(lines))} {why} ({on_lines(lines)})."] if lines else []


def _complete_rows(table: Table, values: dict[str, Values]) -> tuple[Mask, list[str]]:
    complete = np.ones(len(table), dtype=bool)
    notes = []
    for name, column in values.items():
        notes += _left_out(table, complete & column.missing, f"with no {name!r}")
        complete &= ~column.missing
    return complete, notes


def _encode(
    table: Table,
    inputs: tuple[Column, ...],
    outcomes: tuple[Column, ...],
    values: dict[str, Values],
) -> Encoded:
    kept, notes = _complete_rows(table, values)
    columns = []
    for column in inputs + outcomes:
        columns.append(encode(values[column.name], column))
        new = kept & np.isnan(columns[-1])
        notes += _left_out(table, new, f"with a {column.name!r} that the training rows lack")
        kept &= ~new
    x, y = np.hsplit(np.column_stack(columns)[kept], [len(inputs)])
    notes = [note for column in values.values() for note in column.notes] + notes
    left_out, lines = (list(compress(table.lines, rows)) for rows in (~kept, kept))
    units = {name: table.unit(name) for name, column in values.items() if not column.levels}
    return Encoded(Dataset(inputs, outcomes, x, y), left_out, notes, table.source, lines, (), units)
