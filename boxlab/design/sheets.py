"""Designs and measurements from a user's tables."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.core.space import Design, Space
from boxlab.data.cells import DecimalMark
from boxlab.data.columns import read_like
from boxlab.data.dataset import KEPT, Encoded, encode_like, rows_text
from boxlab.data.names import matching, positions
from boxlab.data.reader import read_table
from boxlab.data.table import Table, Unit, check_same_unit, on_lines
from boxlab.discovery.folder import Stored
from boxlab.discovery.values import check_values
from boxlab.errors import InputError
from boxlab.inference.average import Pool
from boxlab.model.loader import LiveWorld
from boxlab.model.world import World

_TRIALS = 500


class Sheet:
    """The rows of a table with a column for each design variable, and for each outcome.

    A reading that is lost comes as None, and a censored one as text such as "<0.5".

    Where a design is not a set of variables, the column "design" holds it as text. Measurements
    must name each of the space's `groups`, such as the subject. Designs alone may.
    """

    def __init__(
        self,
        path: Path | Table,
        space: Space,
        outcomes: Sequence[Column],
        decimal: DecimalMark | None = None,
        sheet: str | None = None,
    ) -> None:
        fields = getattr(space, "fields", {})
        self._space, self._names = space, list(fields)
        needed = [*(self._names or ["design"]), *(column.name for column in outcomes)]
        self._table = table = (
            path
            if isinstance(path, Table)
            else read_table(path, expected=[*needed, *space.groups], sheet=sheet, decimal=decimal)
        )
        self._used = set(map(table.find, needed))
        self._lacks_costs = False
        self.units: dict[str, Unit] = {}
        self._notes = list(table.notes)
        columns: list[list[Any]] = [
            self._values(name, field.values if getattr(field, "are_labels", False) else ())
            for name, field in fields.items()
        ] or [table.labels("design", ())]
        width = len(columns)
        columns += [self._values(each.name, each.levels, is_outcome=True) for each in outcomes]
        rows = list(zip(*columns, strict=True))
        self._rows = {
            index: row
            for index, row in enumerate(rows)
            if None not in row[:width] and set(row[width:]) != {None}
        }
        self._groups = {
            name: table.groups(name, self._rows if outcomes else ())
            for name in space.groups
            if outcomes or matching(name, list(table.columns))
        }
        self._used.update(map(table.find, self._groups))
        self._notes += [
            f"Read {name!r} as numbers in {unit.text!r}, which must be the model's unit."
            for name, unit in self.units.items()
            if unit.text
        ]
        if gaps := [table.lines[index] for index in range(len(rows)) if index not in self._rows]:
            self._notes.append(f"left out {len(gaps)} incomplete row(s), on {on_lines(gaps)}.")
        if gaps := [table.lines[index] for index, row in self._rows.items() if None in row]:
            self._notes.append(f"Some readings are lost on {on_lines(gaps)}. Used the others.")
        self._notes += table.notes_on_bounds([each.name for each in outcomes if not each.levels])

    @property
    def notes(self) -> list[str]:
        """What was skipped or assumed, and the columns that nothing has read."""
        notes = list(self._notes)
        if unused := [repr(name) for name in self._table.columns if name not in self._used]:
            notes.append(f"Did not use the column{'s' * (len(unused) > 1)} {', '.join(unused)}.")
            if self._lacks_costs:
                notes[-1] += " Costs are read only from a column named 'cost'."
        return [f"{self._table.source}: {note}" for note in notes]

    def each(self, use: Callable[[Design, list[Any]], Any]) -> list[Any]:
        """`use(design, outcome)` for each row. An `InputError` gains the row's line."""
        results, width = [], len(self._names) or 1
        for index, row in self._rows.items():
            labels = {name: each[index] for name, each in self._groups.items() if each[index]}
            typed = dict(zip(self._names, row, strict=False)) | labels or row[0]
            try:
                results.append(use(self._space.read(typed), list(row[width:])))
            except InputError as error:
                where = f"{self._table.source}, line {self._table.lines[index]}"
                raise InputError(f"{where}: {error}") from None
        return results

    def designs(self) -> list[Design]:
        return self.each(lambda design, _: design)

    def costs(self) -> list[float] | None:
        """From the column "cost", if there is one that is not a design variable."""
        if not matching("cost", list(self._table.columns)) or matching("cost", self._names):
            self._lacks_costs = True
            return None
        costs = self._table.numbers("cost")
        self._used.add(self._table.find("cost"))
        for index in self._rows:
            if not costs[index] > 0:
                raise self._table.error_at(index, self._table.find("cost"), "must be above 0.")
        return [float(costs[index]) for index in self._rows]

    def _values(self, name: str, levels: Sequence[str], is_outcome: bool = False) -> list[Any]:
        """Labels come in the model's spelling. One that it lacks stays, to be refused by name."""
        if is_outcome and not levels:
            self.units[name] = self._table.without_bounds([name]).unit(name)
            return self._table.readings(name)
        for column in (each for each in self._space.columns if each.name == name and each.dates):
            days = read_like(self._table, column)
            self._notes += days.notes
            return [None if math.isnan(day) else day for day in days.numbers.tolist()]
        if not levels:
            numbers = self._table.numbers(name).tolist()
            self.units[name] = self._table.unit(name)
            return [None if math.isnan(number) else number for number in numbers]
        labels = self._table.labels(name, levels)
        places = positions(labels, levels)
        return [
            label if math.isnan(place) else levels[int(place)]
            for label, place in zip(labels, places, strict=True)
        ]


def own_rows(worlds: Iterable[World], space: Space) -> Sheet | None:
    """The measurements that live models bring as their `data`. Rivals must bring the same."""
    sheets = []
    for world in worlds:
        if isinstance(world, LiveWorld):
            source, outcomes = world.experiment.source, world.outcomes()
            if source.model.data is not None:
                table = source.table(source.model.data)
                if any(matching(column.name, list(table.columns)) for column in outcomes):
                    sheets.append(Sheet(table, space, outcomes))
            elif source.holds_observations:
                raise InputError(
                    f"{source.name} holds observed values. If they are measurements, give their "
                    "table too: boxlab.Model(model, data=table). If they are placeholders, make "
                    "them all equal."
                )
    tables = {
        frozenset(Counter(s.each(lambda d, y: (space.format(d), *y))).items()) for s in sheets
    }
    if len(tables) > 1:
        raise InputError("The models have different `data`, so they cannot be weighed.")
    return sheets[0] if sheets else None


def further_rows(
    path: Path, stored: Stored, decimal: DecimalMark | None, sheet: str | None
) -> tuple[Dataset, Mapping[str, Unit], list[str]]:
    """The rows of a table that a folder's models were not fitted to, its units, and notes."""
    fitted = stored.data
    names = [column.name for column in fitted.outcomes + fitted.inputs]
    read = read_table(path, expected=names, sheet=sheet, decimal=decimal)
    table = encode_like(read, fitted, stored.units)
    check_units([stored.units, table.units])
    rows, note = with_further_rows(fitted, table, Pool(stored.models))
    try:
        check_values(rows)
    except InputError as error:
        advice = "Run `boxlab discover` on the whole table."
        raise InputError(f"{table.source}: {error} {advice}") from None
    notes = [f"{table.source}: {each}" for each in table.notes if not each.startswith(KEPT)]
    return rows.rows(slice(len(fitted), None)), table.units, [*notes, note]


def check_units(tables: Sequence[Mapping[str, Unit]]) -> None:
    """Refuse tables that give one column in different units."""
    for earlier, later in combinations(tables, 2):
        for name in earlier.keys() & later.keys():
            check_same_unit(name, earlier[name], later[name])


def with_further_rows(fitted: Dataset, table: Encoded, pool: FittedModel) -> tuple[Dataset, str]:
    """All the rows, each once, and a note on how the table was taken.

    It holds either every fitted row, in any order, or only new ones. A new measurement may equal
    an old one, so some matches are allowed: as many as the models give by chance. A lab is told
    only whole, exact rows. So a new row with a gap is left out, and a censored one is refused.
    """
    given, known = table.data, Counter(_keys(fitted))
    matches = (Counter(_keys(given)) & known).total()
    is_new = np.ones(len(given), dtype=bool)
    if matches == len(fitted):
        for place, row in enumerate(_keys(given)):
            is_new[place] = known[row] <= 0
            known[row] -= 1
        others = f"the other {rows_text(is_new.sum())}" if is_new.any() else "nothing"
        note = f"Its {len(fitted):,} fitted rows count once, so it adds {others}."
    elif matches and matches > _most_by_chance(given, known, pool):
        raise InputError(
            f"{table.source} holds {matches:,} of the {len(fitted):,} rows that were fitted. Give "
            "all of them with the new ones, or only the new ones. If rows were corrected or "
            "removed, run `boxlab discover` again."
        )
    else:
        note = (
            f"Took its {rows_text(len(given))} as new, beside the {len(fitted):,} that were fitted."
        )
    new = given.rows(is_new)
    if new.sides.any():
        raise InputError(
            f"{table.source}: A new row is censored, and only a new search can use that. "
            "Run `boxlab discover` on the whole table."
        )
    if (has_gap := np.isnan(new.x).any(axis=1)).any():
        lines = np.array(table.lines)[is_new][has_gap].tolist()
        note += (
            f" Left out {len(lines):,} of those, for a gap or a new label ({on_lines(lines)}). "
            "To use them, run `boxlab discover` on the whole table."
        )
    return appended(fitted, new.x[~has_gap], new.y[~has_gap]), f"{table.source}: {note}"


def appended(data: Dataset, x: Floats, y: Floats) -> Dataset:
    """With further rows, whose outcomes are exact."""
    censored = None if data.censored is None else np.vstack([data.censored, np.zeros(y.shape)])
    return replace(data, x=np.vstack([data.x, x]), y=np.vstack([data.y, y]), censored=censored)


def _keys(data: Dataset) -> list[tuple[float, ...]]:
    """Rows that can be compared, as NaN cannot."""
    rows = np.hstack([np.nan_to_num(data.x, nan=np.inf), data.y, data.sides])
    return list(map(tuple, rows.tolist()))


def _most_by_chance(given: Dataset, known: Counter[tuple[float, ...]], pool: FittedModel) -> int:
    """The most matches in imagined measurements at the same inputs, to as many decimals."""
    width = given.x.shape[1]
    inputs = {row[:width] for row in known}
    x = given.x[[row[:width] in inputs for row in _keys(given)]]
    some = x[:: len(x) // 1000 + 1]
    imagined = pool.predict(some)
    imagined = imagined[:: max(len(imagined) // _TRIALS, 1)]
    for place, values in enumerate(given.y.T):
        decimals = next((n for n in range(-6, 15) if (values.round(n) == values).all()), 15)
        imagined[..., place] = imagined[..., place].round(decimals)
    tables = (_keys(replace(given, x=some, y=y, censored=None)) for y in imagined)
    return max((Counter(rows) & known).total() for rows in tables) * len(x) // len(some)
