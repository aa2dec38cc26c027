"""Turns a table into the numbers that modellers see, and says what that left out."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset, Floats, Role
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
from boxlab.data.dates import AmbiguousDates, holds_dates, read_dates
from boxlab.data.events import choose_event, event_text, likely_statuses, read_event
from boxlab.data.names import matching
from boxlab.data.roles import (
    Roles,
    as_group,
    check_positive,
    hardly_repeats,
    is_identifier,
    likely_time,
    read_in_role,
)
from boxlab.data.table import Event, Table, Unit, check_same_unit, on_lines
from boxlab.errors import InputError

MIN_ROWS = 5
KEPT = "Kept the rows"  # begins each note on gaps and new labels

_NEEDED = ("time", "offset")  # a row that lacks one is of no use
_IDENTIFIER = re.compile(r"(?i:(.*[ _.])?id|row ?(names?)?|index|obs|no\.?|nr\.?|#)|.*[a-z]I[Dd]")
_MADE_UP = re.compile(r"X(\.\d+)?|V1|Var1|Column ?1|level_0|_c0|__index_level_0__")
_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}\b.*|\d{1,2}:\d\d\b.*")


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
    roles: Roles | None = None,
) -> Encoded:
    """Predict `targets` from `inputs`, by default from every column that can serve as one.

    `kinds` overrules the guess for some columns, and that of their role: real, count, binary,
    category, ordinal or date. Labels are put in order as in "ordinal:low,medium,high". The columns
    in `roles` are used beside `inputs`.
    """
    roles = roles or Roles()
    targets = list(
        dict.fromkeys(map(table.find, [targets] if isinstance(targets, str) else targets))
    )
    chosen = list(dict.fromkeys(map(table.find, inputs)))
    declared = {table.find(name): Declared.parse(kind) for name, kind in (kinds or {}).items()}
    _check_rows(table, len(table), [])
    taken, event = dict.fromkeys(targets, "target"), None
    if roles.event is not None:
        event = _event_of(table, roles.event, targets, declared)
        taken[event[0]] = "event column"
    for name in taken.keys() & chosen:
        raise InputError(f"{name!r} is the {taken[name]}, so it cannot be an input too.")
    given = roles.of_inputs(table, taken)

    values = {name: _target(table, name, declared.get(name), event) for name in targets}
    values |= {n: read_in_role(table, n, role, declared.get(n)) for n, role in given.items()}
    needed = [*targets, *(name for name, role in given.items() if role != "group")]
    rows, row_notes = _usable_rows(table, values, needed, event)
    _check_rows(table, int(rows.sum()), row_notes)
    found = _Inputs(table, rows, declared, given, {name: values[name] for name in given})
    for target in targets if event is None else ():
        if not values[target].levels:
            found.point_out_statuses(target, values[target].numbers, [*taken, *chosen])
    names = [
        name for name in dict.fromkeys([*(chosen or table.columns), *given]) if name not in taken
    ]
    for name in names:
        found.read(name, is_wanted=bool(chosen))
    if roles.time is None and (time := found.guess_time()):
        found.rows = rows = rows & ~found.values[time].missing
    found.drop_constants()

    outcomes = tuple(
        as_outcome(table, name, values[name], rows, declared.get(name)) for name in targets
    )
    if roles.offset is not None:
        outcomes = tuple(_in_proportion(each, each.name in declared) for each in outcomes)
    if not found.values:
        problem = f"{table.source}: No column is left to predict {quoted(outcomes)} from."
        raise InputError(" ".join([problem, *found.notes]))
    columns = tuple(found.column(name) for name in names if name in found.values)
    values = {name: values[name] for name in targets} | found.values
    encoded = _encode(table, columns, outcomes, values, event)
    return replace(
        encoded,
        data=replace(encoded.data, description=description),
        notes=[*table.notes, *found.notes, *([event_text(event)] if event else []), *encoded.notes],
        declared=frozenset(declared),
    )


@dataclass
class _Inputs:
    """The inputs as they are chosen, with a note on each guess."""

    table: Table
    rows: Mask
    declared: Mapping[str, Declared]
    roles: dict[str, Role]
    values: dict[str, Values]
    notes: list[str] = field(default_factory=list)
    _left_out: set[str] = field(default_factory=set)

    def point_out_statuses(self, target: str, times: Floats, named: Collection[str]) -> None:
        for name in likely_statuses(self.table, target, times):
            advice = f"{name!r} may say which values of {target!r} are censored"
            advice += f', yet all are fitted as exact. If so, give --event "{name}".'
            if name in (*named, *self.declared, *self.roles):
                self.notes.append(advice)
            else:
                self._leave_out(name, f"it would not be known beforehand. {advice[:-1]}")

    def read(self, name: str, is_wanted: bool) -> None:
        table, declared = self.table, self.declared.get(name)
        if name in self.values or name in self._left_out:
            return
        is_wanted = is_wanted or declared is not None
        if not is_wanted and (why := _why_useless(table, name, self.rows)):
            self._leave_out(name, why)
        elif declared is None and (labels := as_group(table, name, self.rows)):
            self.values[name], self.roles[name] = labels, "group"
            undo = "real" if table.is_numeric(name) else "category"
            self.notes.append(
                f"Took {name!r} as a group, with {labels.distinct(self.rows):,} labels. "
                f'To undo that, give --kind "{name}={undo}".'
            )
        elif not is_wanted and holds_dates(table, name):
            try:
                self.values[name] = read_values(table, name, None, dates=True)
            except AmbiguousDates as error:
                self._leave_out(name, str(error).removeprefix(f"{table.source}, ").rstrip("."))
        elif not is_wanted and (why := _why_no_labels(table, name)):
            self._leave_out(name, why)
        else:
            self.values[name] = read_values(table, name, declared, dates=True)

    def guess_time(self) -> str | None:
        free = {
            name: values
            for name, values in self.values.items()
            if name not in self.roles and self.declared.get(name, Declared("date")).kind == "date"
        }
        if name := likely_time(free, self.rows):
            self.roles[name] = "time"
            self.notes.append(
                f"Took {name!r} as time, so new rows are expected to come later. "
                f'To undo that, give --kind "{name}=real".'
            )
        return name

    def drop_constants(self) -> None:
        for name, values in list(self.values.items()):
            role, distinct = self.roles.get(name), values.distinct(self.rows)
            if distinct == 1 and role == "time":
                raise InputError(f"{self.table.source}: The time {name!r} never changes.")
            if distinct <= 1 and role != "offset":
                del self.values[name]
                self._leave_out(name, "it never changes" if distinct else "it is empty")

    def column(self, name: str) -> Column:
        role = self.roles.get(name, "")
        return as_input(name, self.values[name], self.rows, self.declared.get(name), role)

    def _leave_out(self, name: str, why: str) -> None:
        self._left_out.add(name)
        self.notes.append(f"Left out the column {name!r}: {why}.")


def _event_of(
    table: Table, option: str, targets: Sequence[str], declared: Mapping[str, Declared]
) -> Event:
    if len(targets) > 1:
        raise InputError(f"An event column belongs to one target, but there are {len(targets)}.")
    if matching(option.partition("=")[0].strip(), list(table.columns)) == list(targets):
        raise InputError(f"{targets[0]!r} cannot be both the target and the event column.")
    if (kind := declared.get(targets[0], Declared("real")).kind) != "real":
        raise InputError(f"With an event column, {targets[0]!r} is real, and cannot be {kind}.")
    return choose_event(table, option)


def _target(table: Table, name: str, declared: Declared | None, event: Event | None) -> Values:
    values = read_target(table, name, Declared("real") if event else declared)
    return _with_event(table, name, values, event) if event else values


def _with_event(table: Table, name: str, values: Values, event: Event) -> Values:
    sides = read_event(table, event)
    if values.sides is not None:
        for row in np.flatnonzero((values.sides != 0) & (sides == (values.sides < 0)))[:1]:
            raise table.error_at(int(row), table.find(name), f"contradicts {event[0]!r}.")
        sides = np.where(values.sides != 0, values.sides, sides)
    return replace(values, sides=sides)


def _in_proportion(outcome: Column, is_declared: bool) -> Column:
    """Beside an offset, two whole numbers are rare counts."""
    if outcome.kind not in ("binary", "category") and not outcome.levels:
        return outcome
    if is_declared or outcome.levels:
        raise InputError(f"An offset scales an amount or a count, and {outcome.name!r} is neither.")
    is_count = are_counts(np.array([outcome.low, outcome.high], float)).all()
    return Column(outcome.name, "count", 0.0) if is_count else Column(outcome.name)


def encode_like(
    table: Table, training: Dataset, units: Mapping[str, Unit] | None = None
) -> Encoded:
    """Encode held-out rows with the training data's columns and levels, as its `units` say."""
    values, event = _inputs_like(table, training.inputs, units or {}), None
    for outcome in training.outcomes:
        own = units[outcome.name].event if units and outcome.name in units else None
        values[outcome.name], event = _outcome_like(table, outcome, own)
    encoded = _encode(table, training.inputs, training.outcomes, values, event)
    if not len(encoded.data):
        raise InputError(" ".join([f"{table.source}: No row can be scored.", *encoded.notes]))
    notes = [*table.notes, *encoded.notes]
    for column, x in zip(training.inputs, encoded.data.x.T, strict=True):
        own_labels = values[column.name].levels
        if own_labels and column.role != "group" and np.isnan(x).all():
            raise InputError(
                f"{table.source}: No row can be scored. {column.name!r} has labels such as "
                f"{own_labels[0]!r}, and the training rows {column.levels[0]!r}."
            )
        if not column.levels and (beyond := ((x < column.low) | (x > column.high)).sum()):
            notes.append(f"{column.name!r} is outside its training range in {rows_text(beyond)}.")
    return replace(encoded, notes=notes)


def encode_inputs(table: Table, training: Encoded) -> Floats:
    """Every row, to predict at. Only a group may have a new label, since another may be a typo."""
    values, columns = _inputs_like(table, training.data.inputs, training.units), []
    for column in training.data.inputs:
        own, name = values[column.name], table.find(column.name)
        columns.append(encode(own, column))
        if column.name in training.units and not column.dates:
            check_same_unit(column.name, training.units[column.name], table.unit(column.name))
        if column.role in _NEEDED and own.missing.any():
            problem = f"is missing, and a prediction needs the {column.role}."
            raise table.error_at(int(own.missing.argmax()), name, problem)
        if column.role != "group" and (is_new := np.isnan(columns[-1]) & ~own.missing).any():
            problem = "is a label that the training rows lack. Correct it or empty the cell."
            raise table.error_at(int(is_new.argmax()), name, problem)
    return np.column_stack(columns)


def as_noted(table: Table, notation: Mapping[str, Mapping[str, Any]]) -> Table:
    """With the plain numbers that a model.py takes, for the columns in its `notation`."""
    columns = dict(table.columns)

    def put(name: str, numbers: Floats) -> None:
        columns[name] = ["" if np.isnan(number) else number for number in numbers.tolist()]

    for name, how in notation.items():
        header = table.find(name)
        if "dates" in how:
            put(header, read_dates(table, header, how["dates"]).days)
            continue
        values, event = _outcome_like(table, Column(name), how["event"])
        sides = np.zeros(len(table)) if values.sides is None else values.sides
        put(header, np.where(np.isnan(sides), np.nan, values.numbers))
        put(how["sides"], sides)
        if event:
            del columns[table.find(event[0])]
    return replace(table, columns=columns)


def _outcome_like(table: Table, column: Column, event: Event | None) -> tuple[Values, Event | None]:
    """Cells such as >30, as in cleaned.csv, may stand in for the event column."""
    values = read_like(table, column, is_target=True)
    if event and (values.sides is None or matching(event[0], list(table.columns))):
        return _with_event(table, column.name, values, event), event
    return values, None


def _inputs_like(
    table: Table, inputs: Sequence[Column], units: Mapping[str, Unit]
) -> dict[str, Values]:
    values = {}
    for column in inputs:
        order = units[column.name].dates if column.name in units else ""
        values[column.name] = read_like(table, column, order)
        if column.role == "offset":
            check_positive(table, table.find(column.name), values[column.name])
    return values


def admitting(training: Encoded, test: Encoded) -> Encoded:
    """`training`, with an outcome made real if held-out values show it is no count or binary.

    Held-out values in other units are refused.
    """
    for name in training.units.keys() & test.units.keys():
        check_same_unit(name, training.units[name], test.units[name])
    outcomes, notes = [], list(training.notes)
    columns = zip(training.data.outcomes, test.data.y.T, test.data.sides.T != 0, strict=True)
    for outcome, values, is_censored in columns:
        fits = {
            "count": are_counts(values) & ~is_censored,
            "binary": ((values == outcome.low) | (values == outcome.high)) & ~is_censored,
        }
        if outcome.kind in fits and not fits[outcome.kind].all():
            if outcome.name in training.declared:
                row = int(fits[outcome.kind].argmin())
                value = "censored" if is_censored[row] else f"{values[row]:g}"
                raise InputError(
                    f"{test.source}, line {test.lines[row]}: the {outcome.kind} column "
                    f"{outcome.name!r} cannot be {value}."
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
    """For a model that takes plain numbers and labels."""
    return _why_useless(table, name, measured) or _why_no_labels(table, name)


def _why_useless(table: Table, name: str, measured: Mask) -> str | None:
    if name in table.unnamed:
        return "it has no name"
    labels = [label for label in table.labels(name) if label is not None]
    if 2 * len(labels) < measured.sum():
        return "it is mostly empty" if labels else "it is empty"
    if _IDENTIFIER.fullmatch(name) and len(set(filter(str.isdigit, labels))) == len(labels):
        return "it looks like an identifier"
    if hardly_repeats(len(set(labels)), len(labels)) and is_identifier(table, name):
        return "it looks like an identifier"
    if re.fullmatch(r"(?i)row[ ._]?names?", name) or _numbers_the_rows(table, name, labels):
        return "it only numbers the rows"
    return None


def _why_no_labels(table: Table, name: str) -> str | None:
    if table.is_numeric(name):
        return None
    labels = [label for label in table.labels(name) if label is not None]
    distinct = set(labels)
    times = list(filter(_TIME.fullmatch, distinct))
    if holds_dates(table, name) or 2 * len(times) > len(distinct):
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


def left_out_note(table: Table, rows: Mask, why: str) -> list[str]:
    lines = list(compress(table.lines, rows)) if rows.any() else []
    return [f"Left out {rows_text(len(lines))} {why} ({on_lines(lines)})."] if lines else []


def _usable_rows(
    table: Table, values: Mapping[str, Values], needed: Sequence[str], event: Event | None
) -> tuple[Mask, list[str]]:
    gaps = {name: values[name].missing for name in needed}
    if event:
        sides = values[needed[0]].sides
        assert sides is not None
        gaps[event[0]] = np.isnan(sides)
    rows, notes = np.ones(len(table), dtype=bool), []
    for name, missing in gaps.items():
        notes += left_out_note(table, rows & missing, f"with no {name!r}")
        rows &= ~missing
    return rows, notes


def _encode(
    table: Table,
    inputs: tuple[Column, ...],
    outcomes: tuple[Column, ...],
    values: dict[str, Values],
    event: Event | None,
) -> Encoded:
    needed = [each.name for each in (*outcomes, *(c for c in inputs if c.role in _NEEDED))]
    kept, notes = _usable_rows(table, values, needed, event)
    codes = {column.name: encode(values[column.name], column) for column in inputs + outcomes}
    for column in outcomes:
        new = kept & np.isnan(codes[column.name])
        notes += left_out_note(table, new, f"with a {column.name!r} that the training rows lack")
        kept &= ~new
    x, y = np.hsplit(np.column_stack(list(codes.values()))[kept], [len(inputs)])
    notes = [note for column in values.values() for note in column.notes] + notes
    notes += _on_gaps(inputs, x, [values[column.name].missing[kept] for column in inputs])
    sides = [values[column.name].sides for column in outcomes]
    censored = np.column_stack([np.zeros(len(table)) if s is None else s for s in sides])[kept]
    for column, count in zip(outcomes, np.count_nonzero(censored, axis=0), strict=True):
        if count:
            notes.append(f"{column.name!r} is censored in {count:,} of {rows_text(len(y))}.")
    left_out, lines = (list(compress(table.lines, rows)) for rows in (~kept, kept))
    units = {
        name: Unit("", table.source, dates=own.dates) if own.dates else _unit(table, name, own)
        for name, own in values.items()
        if not own.levels
    }
    if event:
        units[needed[0]] = units[needed[0]]._replace(event=event)
    data = Dataset(inputs, outcomes, x, y, censored=censored if censored.any() else None)
    return Encoded(data, left_out, notes, table.source, lines, (), units)


def _unit(table: Table, name: str, values: Values) -> Unit:
    return (table if values.sides is None else table.without_bounds([name])).unit(name)


def _on_gaps(inputs: Sequence[Column], x: Floats, missing: Sequence[Mask]) -> list[str]:
    notes, gaps = [], []
    for column, values, is_gap in zip(inputs, x.T, missing, strict=True):
        if is_gap.any():
            gaps.append(f"{is_gap.sum():,} in {column.name!r}")
        if count := int((np.isnan(values) & ~is_gap).sum()):
            taken = "new" if column.role == "group" else "a gap"
            notes.append(
                f"{KEPT} with a {column.name!r} that the training rows lack ({count:,}), "
                f"and took it as {taken}."
            )
    return [f"{KEPT} with gaps: {', '.join(gaps)}."] * bool(gaps) + notes
