"""Turns a table into time courses, and says what it took each column for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from boxlab.core.courses import Courses
from boxlab.core.data import Column, Dataset, Floats
from boxlab.data.columns import (
    Declared,
    Mask,
    Values,
    encode,
    read_labels,
    read_like,
    read_target,
    read_values,
)
from boxlab.data.dataset import MIN_ROWS, Encoded, left_out_note, rows_text, why_no_input
from boxlab.data.names import matching, words_of
from boxlab.data.roles import as_group, is_identifier, read_in_role
from boxlab.data.runs import Layout, RunReader
from boxlab.data.table import Table, Unit, check_same_unit
from boxlab.errors import InputError

MOST_STATES, MOST_HIDDEN, MOST_INPUTS = 8, 3, 6
MOST_STARTS, MOST_READINGS = 400, 50_000  # the first is of runs by states

_MAY_OVERLAP = ("a group", "an input")
_AMOUNTS = {"amt", "bolus", "injection", "pulse"}
_DOSES = {"dose", *_AMOUNTS}
_BOOKKEEPING = {"evid", "mdv", "cmt", "sd", "se", "sem", "std", "stdev", "err", "error", "ci", "cv"}
_DURATION = re.compile(r"(-?\d+ days?,? )?\d+:\d\d(:\d\d)?(\.\d+)?")
_CALENDAR = 20  # times that begin so many spans from 0 count from no start


@dataclass(frozen=True)
class EncodedCourses(Encoded):
    """`data` has the rows as the table gave them, with gaps in its outcomes."""

    courses: Courses = field(kw_only=True)
    layout: Layout = field(kw_only=True)  # with every guess filled in
    still: Sequence[str] = ()  # the states that never change


def to_courses(
    table: Table, layout: Layout, kinds: Mapping[str, str] | None = None, description: str = ""
) -> EncodedCourses:
    """With no `inputs`, each other column that can serve as one does."""
    declared = {table.find(name): Declared.parse(kind) for name, kind in (kinds or {}).items()}
    layout, notes = _found(table, layout), list(table.notes)
    if any(_DURATION.fullmatch(label or "") for label in table.labels(layout.time)):
        raise InputError(
            f"{table.source}: {layout.time!r} holds times such as 8:30, whose unit is not certain. "
            "Give them as numbers, such as minutes since the start."
        )
    clock = read_in_role(table, layout.time, "time", declared.get(layout.time))
    states = {name: _state(table, name, declared.get(name)) for name in layout.states}
    rows = ~clock.missing
    if not layout.groups and (group := _likely_group(table, layout, clock)):
        layout = replace(layout, groups=[group])
        notes.append(f"Took {group!r} as the runs, each of which has its own start.")
    labels = _run_labels(table, layout.groups)
    rows &= labels != None  # noqa: E711
    notes += left_out_note(
        table, ~rows, f"with no {' or '.join(map(repr, [layout.time, *layout.groups]))}"
    )
    is_read = np.array([~each.missing for each in states.values()])
    starts_known = set(layout.starts) >= set(layout.states)
    for label in dict.fromkeys(labels[rows]):
        own = rows & (labels == label)
        if clock.distinct(own & is_read.any(axis=0)) < (1 if starts_known else 2):
            if not layout.groups:
                raise InputError(f"{table.source}: The states were read at under two times.")
            notes += left_out_note(
                table, own, f"of the run {label!r}, which shows no change in time"
            )
            rows &= ~own
    for name, own in zip(states, is_read, strict=True):
        if (count := int((own & rows).sum())) < MIN_ROWS:
            problem = f"{name!r} has {rows_text(count)} to fit, but needs at least {MIN_ROWS}."
            advice = ["If those are no runs, remove their column."] * (len(notes) > 3)
            raise InputError(" ".join([f"{table.source}: {problem}", *notes[:3], *advice]))

    runs = _rows_by_run(labels, clock.numbers, rows)
    inputs = dict(_inputs(table, layout, declared, clock, rows, notes))
    still = [n for n in states if _is_still(states[n].numbers, clock, runs, layout.starts.get(n))]
    if len(still) == len(states):
        raise InputError(f"{table.source}: No state changes within a run, so every rate is 0.")
    for name in still:
        values = states.pop(name)
        is_input = values.distinct(rows) > 1
        inputs |= {name: values} if is_input else {}
        notes.append(
            f"{name!r} never changes within a run, so its rate is 0"
            + ", and it is an input." * is_input
            + "." * (not is_input)
        )
    pulses = [n for n in inputs if n in layout.pulses or _is_dose(n, inputs[n], is_read, runs)]
    gradual = [n for n in inputs if n not in pulses and _is_gradual(inputs[n], clock, runs)]
    notes += _on_inputs(inputs, pulses, gradual, runs, still)
    starts = {name: start for name, start in layout.starts.items() if name not in still}
    times = clock.numbers[rows]
    is_calendar = bool(clock.dates) or times.min() > _CALENDAR * np.ptp(times) > 0
    layout = replace(layout, states=list(states), inputs=list(inputs), pulses=pulses, starts=starts)
    layout = replace(layout, gradual=gradual, from_zero=bool(starts) and not is_calendar)

    columns = {name: _column(name, values, rows) for name, values in (inputs | states).items()}
    time = replace(_column(layout.time, clock, rows), role="time")
    every = (*(columns[name] for name in states), *map(Column, layout.hidden))
    by_column = {name: start for name, start in starts.items() if isinstance(start, str)}
    empty = Courses(
        every,
        tuple(columns[n] for n in inputs),
        time,
        (),
        tuple(pulses),
        by_column,
        description,
        ", ".join(layout.groups) or "run",
    )
    numbers = {name: encode(values, columns[name]) for name, values in (inputs | states).items()}
    numbers[layout.time] = clock.numbers
    reader = RunReader(table, layout, empty, numbers)
    courses = empty.with_runs([reader.run(str(labels[own[0]]), own) for own in runs])
    _check_size(courses)
    notes += [note for each in (clock, *states.values(), *inputs.values()) for note in each.notes]
    notes += _on_runs(courses, layout)

    names = list(dict.fromkeys(labels[rows]))
    shown = [time, *courses.inputs]
    x = [numbers[column.name][rows] for column in shown]
    if layout.groups:
        shown.append(
            Column(", ".join(layout.groups), "category", levels=tuple(names), role="group")
        )
        x.append(np.array(list(map(names.index, labels[rows])), float))
    y = np.column_stack([numbers[name][rows] for name in states])
    data = Dataset(tuple(shown), every[: len(states)], np.column_stack(x), y, description)
    units = {name: table.unit(name) for name, each in (inputs | states).items() if not each.levels}
    units[layout.time] = (
        Unit("", table.source, dates=clock.dates) if clock.dates else table.unit(layout.time)
    )
    left_out, lines = (list(compress(table.lines, each)) for each in (~rows, rows))
    return EncodedCourses(
        data,
        left_out,
        notes,
        table.source,
        lines,
        (),
        units,
        still,
        courses=courses,
        layout=layout,
    )


def courses_like(table: Table, training: EncodedCourses) -> tuple[EncodedCourses, np.ndarray]:
    """Further rows, of fitted runs or new ones. Also each row's place among the courses' rows.

    A column of states may be missing. A fitted run keeps its inputs up to its last row.
    """
    layout, old, numbers = training.layout, training.courses, {}
    for column in (old.time, *old.inputs, *old.states[: len(layout.states)]):
        if column in old.states and not matching(column.name, list(table.columns)):
            numbers[column.name] = np.full(len(table), np.nan)
            continue
        unit = training.units.get(column.name)
        values = read_like(table, column, unit.dates if unit else "")
        numbers[column.name] = encode(values, column)
        if (is_new := np.isnan(numbers[column.name]) & ~values.missing).any():
            raise table.error_at(int(is_new.argmax()), table.find(column.name), "is a new label.")
        if unit and not column.dates:
            check_same_unit(column.name, unit, table.unit(column.name))
    labels, times = _run_labels(table, layout.groups), numbers[layout.time]
    if not len(table):
        raise InputError(f"{table.source}: It has no rows.")
    if (lacking := np.isnan(times) | (labels == None)).any():  # noqa: E711
        raise InputError(
            f"{table.source}, line {table.lines[int(lacking.argmax())]}: It lacks the time or "
            "the run."
        )
    reader, fitted = RunReader(table, layout, old, numbers), {run.label: run for run in old.runs}
    places = _rows_by_run(labels, times, ~lacking)
    notes, first = list(table.notes), reader.values(places[0][:1])[0, : len(layout.states)]
    if not layout.groups and times.min() <= old.runs[0].begin and not np.isnan(first).any():
        labels[:] = "new"
        notes.append("Took these rows as a new run, since the first gives a start.")
    runs = [
        reader.run(label := str(labels[own[0]]), own, fitted.get(label), True) for own in places
    ]
    courses = old.with_runs(runs)
    data = replace(
        courses.table, outcomes=training.data.outcomes, y=courses.values[:, : len(layout.states)]
    )
    found = EncodedCourses(
        data, (), notes, table.source, table.lines, courses=courses, layout=layout
    )
    return found, np.argsort(np.concatenate(places))


def _found(table: Table, layout: Layout) -> Layout:
    """With the table's own spellings, once nothing has two roles."""

    def found(names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(map(table.find, names)))

    states, hidden = found(layout.states), list(dict.fromkeys(n.strip() for n in layout.hidden))
    for name in hidden:
        if not name or name in table.columns:
            raise InputError(f"A hidden state needs a name that no column has, not {name!r}.")
    starts: dict[str, float | str] = {}
    for name, start in layout.starts.items():
        if not (own := matching(name, [*states, *hidden])):
            raise InputError(f"There is a start for {name!r}, which is no target or hidden state.")
        if isinstance(start, str) and not matching(start, list(table.columns)):
            with suppress(ValueError):
                start = float(start)
        if not isinstance(start, str) and not np.isfinite(start):
            raise InputError(f"The start of {name!r} must be a number or a column's name.")
        starts[own[0]] = table.find(start) if isinstance(start, str) else float(start)
    time, pulses = table.find(layout.time), found(layout.pulses)
    inputs = found([*layout.inputs, *pulses]) if layout.inputs else []
    roles = {
        "the time": [time],
        "a target": states,
        "a group": found(layout.groups),
        "an input": found([*inputs, *pulses]),
    }
    seen: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            if seen.setdefault(name, role) != role and (seen[name], role) != _MAY_OVERLAP:
                raise InputError(f"{name!r} cannot be both {seen[name]} and {role}.")
    return Layout(time, states, roles["a group"], inputs, hidden, starts, pulses)


def _state(table: Table, name: str, declared: Declared | None) -> Values:
    if declared and declared.kind not in ("real", "count"):
        raise InputError(f"A state is a number, so {name!r} cannot be {declared.kind}.")
    values = read_target(table, name, Declared("real"))
    if values.sides is not None and values.sides.any():
        problem = (
            "is censored, and paths cannot be fitted to that. Write the model as a file with "
            "`limits`."
        )
        raise table.error_at(int((values.sides != 0).argmax()), name, problem)
    return values


def _run_labels(table: Table, groups: Sequence[str]) -> np.ndarray:
    """Text, or None where a row has no label."""
    columns = [read_labels(table, table.find(name)) for name in groups]
    labels = np.full(len(table), "1", object)
    for row in range(len(table) * bool(groups)):
        parts = [
            each.levels[int(each.numbers[row])]
            for each in columns
            if not np.isnan(each.numbers[row])
        ]
        labels[row] = ", ".join(parts) if len(parts) == len(columns) else None
    return labels


def _rows_by_run(labels: np.ndarray, times: Floats, rows: Mask) -> list[np.ndarray]:
    """The runs in the table's order, and each one's rows in that of time."""
    runs = (np.flatnonzero(rows & (labels == label)) for label in dict.fromkeys(labels[rows]))
    return [own[np.argsort(times[own], kind="stable")] for own in runs]


def _others(table: Table, layout: Layout) -> list[str]:
    taken = {layout.time, *layout.states, *layout.groups}
    taken |= {start for start in layout.starts.values() if isinstance(start, str)}
    return [name for name in table.columns if name not in taken]


def _likely_group(table: Table, layout: Layout, clock: Values) -> str | None:
    """An identifier, or else the column with the fewest labels that tells repeated times apart."""
    rows = ~clock.missing
    names = [n for n in _others(table, layout) if n not in (*layout.inputs, *layout.pulses)]
    for name in names:
        if as_group(table, name, rows) or _is_interleaved(table, name, clock):
            return name
    sizes = {}
    for name in _others(table, layout) if clock.distinct(rows) < 0.75 * rows.sum() else ():
        labels = list(compress(table.labels(name), rows))
        pairs = set(zip(labels, clock.numbers[rows].tolist(), strict=True))
        if (
            None not in labels
            and len(pairs) > 1.3 * clock.distinct(rows)
            and 3 * len(set(labels)) <= len(labels)
        ):
            sizes[name] = -len(pairs), len(set(labels))
    if not sizes:
        return None
    best = min(sizes, key=lambda name: sizes[name])
    if best in names and not table.is_numeric(best) and -sizes[best][0] == rows.sum():
        return best
    raise InputError(
        f"{table.source}: Times repeat, with different values of {best!r}. If those are separate "
        f'runs, give --group "{best}", and --input "{best}" too if it acts on the rates. If they '
        "are replicate readings of one run, remove that column."
    )


def _is_interleaved(table: Table, name: str, clock: Values) -> bool:
    """Whether its labels take turns in time, as those of runs that are read one after another."""
    in_time = np.argsort(clock.numbers)[: (~clock.missing).sum()]
    labels = np.array(table.labels(name), object)[in_time]
    if table.is_numeric(name) or None in labels or 3 * len(set(labels)) > len(labels):
        return False
    return bool((labels[1:] != labels[:-1]).mean() > 0.4)


def _inputs(
    table: Table,
    layout: Layout,
    declared: Mapping[str, Declared],
    clock: Values,
    rows: Mask,
    notes: list[str],
) -> Iterator[tuple[str, Values]]:
    """A group is an input too if it is named as one, or is a dose."""
    levels = [
        n
        for n in layout.groups
        if table.is_numeric(n) and _DOSES & set(words_of(n)) and not is_identifier(table, n)
    ]
    for name in layout.inputs or [*_others(table, layout), *levels]:
        is_wanted = name in (*layout.inputs, *layout.pulses)
        is_dose = bool(_DOSES & set(words_of(name))) and table.is_numeric(name)
        why = None if is_wanted or is_dose else why_no_input(table, name, rows)
        if not is_wanted and _BOOKKEEPING & set(words_of(name)):
            why = "by its name it describes the readings. If it acts on the rates, give --input"
        if why is None:
            values = read_values(table, name, declared.get(name))
            seen, is_amount = rows & ~values.missing, name in layout.pulses
            if values.levels and (is_amount or values.distinct(rows) > 2):
                why = "an amount is a number" if is_amount else "it has over two labels"
            elif is_amount or (is_dose and seen.any() and (rows & ~seen).any()):
                yield name, values
            elif values.distinct(rows) == 1 and is_wanted and (rows & ~seen).any():
                why = "it has one value, and gaps. Where it is off, write 0"
            elif values.distinct(rows) < 2:
                why, is_wanted = "it never changes", False
            elif not is_wanted and (
                other := _collinear_with(table, name, [*layout.states, layout.time], clock)
            ):
                why = f"it follows {other!r}. If it acts on the rates, give --input"
            else:
                yield name, values
        if why and is_wanted:
            raise InputError(f"{table.source}: {name!r} cannot be an input: {why}.")
        notes += [f"Left out the column {name!r}: {why}."] * bool(why)


def _collinear_with(table: Table, name: str, others: Sequence[str], clock: Values) -> str | None:
    """The state that this column all but repeats, or the last of `others` if it counts the time."""
    own = table.legible_numbers(name)
    for other in others:
        is_time = other == others[-1]
        theirs = clock.numbers if is_time else table.legible_numbers(other)
        pair = np.array([own, theirs])[:, ~np.isnan(own + theirs)]
        is_varied = all(len(np.unique(each)) > 2 + 4 * (not is_time) for each in pair)
        if is_varied and abs(np.corrcoef(pair)[0, 1]) > (0.99999 if is_time else 0.98):
            return other
    return None


def _column(name: str, values: Values, rows: Mask) -> Column:
    if values.levels:
        return Column(name, "binary", levels=values.levels_in(rows))
    seen = values.unique(rows)
    return Column(name, "real", float(seen[0]), float(seen[-1]), dates=bool(values.dates))


def _is_steady(numbers: Floats, runs: Sequence[np.ndarray]) -> bool:
    return all(len(set(own[~np.isnan(own)])) == 1 for own in (numbers[rows] for rows in runs))


def _is_still(
    numbers: Floats, clock: Values, runs: Sequence[np.ndarray], start: float | str | None
) -> bool:
    """Whether it was seen twice in some run, and never changed in any. A start counts."""
    read = [rows[~np.isnan(numbers[rows])] for rows in runs]
    if not any(len(set(clock.numbers[rows])) > 1 for rows in read):
        return False
    given = {start} if isinstance(start, float) else set()
    return all(len(given | set(numbers[rows])) <= 1 for rows in read)


def _is_dose(name: str, values: Values, is_read: Mask, runs: Sequence[np.ndarray]) -> bool:
    """By its name, if its values stand apart: among empty cells, or in rows of their own."""
    words, is_given = set(words_of(name)), np.nan_to_num(values.numbers) != 0
    if values.levels or not _DOSES & words or all(is_given[rows].all() for rows in runs):
        return False
    is_sparse = not any((own[1:] & own[:-1]).any() for own in (is_given[rows] for rows in runs))
    return bool(is_sparse or _AMOUNTS & words or not is_read[:, is_given].any())


def _is_gradual(values: Values, clock: Values, runs: Sequence[np.ndarray]) -> bool:
    changes = []
    for rows in runs:
        rows = rows[~values.missing[rows]]
        changes.append((np.diff(values.numbers[rows]) != 0)[np.diff(clock.numbers[rows]) > 0])
    every = np.concatenate(changes)
    return bool(
        len(np.unique(values.numbers[~values.missing])) > 4 and every.sum() > max(len(every) / 2, 4)
    )


def _on_inputs(
    inputs: Mapping[str, Values],
    pulses: Sequence[str],
    gradual: Sequence[str],
    runs: Sequence[np.ndarray],
    still: Sequence[str],
) -> Iterator[str]:
    for name, values in inputs.items():
        if name in pulses:
            how = "amounts, each given just after the readings in its row"
        elif name in gradual:
            how = "a known input that moves in a line from row to row"
        elif _is_steady(values.numbers, runs):
            how = "a known input that is constant in each run"
        else:
            how = "a known input that keeps each value until the next"
        if values.levels:
            how += f", with 0 for {values.levels[0]!r} and 1 for {values.levels[-1]!r}"
        if name not in still:
            yield f"Took {name!r} as {how}."


def _on_runs(courses: Courses, layout: Layout) -> Iterator[str]:
    if any(
        len(own := run.times[~np.isnan(values)]) > len(set(own))
        for run in courses.runs
        for values in run.values.T
    ):
        yield (
            "Took rows with one time as replicate readings. If they are separate runs, give "
            "--group."
        )
    if layout.starts:
        where = "time 0" if layout.from_zero else "the first row of each run"
        yield f"The starts that were given hold at {where}."
    if courses.time.dates:
        yield "Rates are for each day, and in an equation the time is days since 1970-01-01."


def _check_size(courses: Courses) -> None:
    for count, most, what in (
        (len(courses.states), MOST_STATES, "states"),
        (len(courses.states) - len(courses.measured), MOST_HIDDEN, "hidden states"),
        (len(courses.inputs), MOST_INPUTS, "inputs (name the right ones with --input)"),
        (len(courses.states) * len(courses.runs), MOST_STARTS, "starts, of runs by states"),
        (courses.counts.sum(), MOST_READINGS, "readings"),
    ):
        if count > most:
            raise InputError(f"There are {count:,} {what}, and a system may have at most {most:,}.")
