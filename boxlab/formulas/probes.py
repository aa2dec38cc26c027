"""The points at which two formulas are compared.

Thousands of candidates are screened in double precision. That decides nothing: it only finds the
few dozen that are worth evaluating precisely.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxlab.errors import InputError
from boxlab.formulas.arrays import compute, is_computable
from boxlab.formulas.domains import Columns, Span, draw
from boxlab.formulas.tree import BINDERS, Expression
from boxlab.formulas.verdicts import Deadline, Point

Table: TypeAlias = Mapping[str, ArrayLike]
Points: TypeAlias = Table | Callable[[np.random.Generator, int], Table] | None

ORDINARY = 16  # the first probes, which are of everyday size where the formula allows
_SPREAD, _MOST = 14, 150
_DRAWN, _ASKED = 2000, 500
_MOST_DRAWS, _MOST_ASKS = 40, 4
_COMPARING = ("min", "max", "Lt", "Le", "Gt", "Ge", "Eq", "Ne", "KroneckerDelta")


@dataclass
class Region:
    """Where the reference is to be matched: the user's points, completed from the spans."""

    reference: Expression
    other: Expression
    spans: dict[str, Span]
    points: Points
    kind: type  # float or complex
    rng: np.random.Generator
    deadline: Deadline

    def candidates(self) -> tuple[Columns, NDArray[np.bool_]]:
        """Columns of points, and the rows where the reference seems to be defined."""
        landmarks = _landmarks([self.reference, self.other])
        rounds = _MOST_DRAWS if self.points is None else _MOST_ASKS if callable(self.points) else 1
        batches: list[Columns] = []
        masks: list[NDArray[np.bool_]] = []
        while len(batches) < rounds and sum(mask.sum() for mask in masks) < 3 * ORDINARY:
            self.deadline.left()
            given, count = self._given()
            drawn = draw(
                {n: s for n, s in self.spans.items() if n not in given}, landmarks, self.rng, count
            )
            columns = given | drawn
            kept = np.all([np.isfinite(column) for column in columns.values()], axis=0)
            columns = {name: columns[name][kept] for name in self.spans}
            valid = np.ones(kept.sum(), bool)
            if is_computable(self.reference):
                valid = np.isfinite(compute(self.reference, columns, self.kind))
            batches.append(columns)
            masks.append(valid)
        order = np.argsort(np.concatenate([np.linspace(0, 1, len(m)) for m in masks]), stable=True)
        joined = {name: np.concatenate([b[name] for b in batches])[order] for name in self.spans}
        return joined, np.concatenate(masks)[order]

    def probes(self) -> list[Point]:
        if not self.spans:
            return [{}]
        columns, valid = self.candidates()
        if not len(valid):
            return []
        rows, sides = np.flatnonzero(valid), (self.reference, self.other)
        chosen = [*rows[:ORDINARY]]
        if any(node.op in BINDERS for side in sides for node in side.walk()):
            chosen = [*rows[:10], *_evenly(rows, 6)]  # each is slow
        elif all(map(is_computable, sides)):
            inside = {name: column[rows] for name, column in columns.items()}
            chosen += [*rows[_telling_rows(*sides, inside, self.kind)], *_evenly(rows, _SPREAD)]
            # A row may have seemed invalid only because it overflowed.
            chosen += [*_evenly(np.flatnonzero(~valid), 6 if len(rows) >= ORDINARY else 60)]
        else:
            chosen += [*_evenly(rows, 3 * _SPREAD)]
        if (
            any(span.whole or span.choices for span in self.spans.values())
            or self.points is not None
        ):
            chosen += [*rows[_first_of_each_value(columns, rows)]]
        distinct = dict.fromkeys(tuple(c[row].item() for c in columns.values()) for row in chosen)
        return [dict(zip(columns, values, strict=True)) for values in list(distinct)[:_MOST]]

    def _given(self) -> tuple[Columns, int]:
        if self.points is None:
            return {}, _DRAWN
        table = self.points(self.rng, _ASKED) if callable(self.points) else self.points
        try:
            columns = {str(name): np.asarray(table[name]) + 0.0 for name in table}
            (count,) = {len(column) for column in columns.values()}
            if any(column.ndim != 1 for column in columns.values()):
                raise ValueError
        except (TypeError, ValueError, IndexError):
            raise InputError(
                "Points must map names to lists of numbers, all equally long."
            ) from None
        if self.kind is float and any(map(np.iscomplexobj, columns.values())):
            raise InputError("Complex points need complex_values=True.")
        return {name: columns[name] for name in self.spans if name in columns}, count


def _evenly(rows: NDArray[Any], count: int) -> NDArray[Any]:
    return rows.take(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int))


def _first_of_each_value(columns: Columns, rows: NDArray[Any]) -> list[int]:
    """Small whole numbers are often special cases, so each is tried."""
    found: list[int] = []
    for column in columns.values():
        values, first = np.unique(column[rows], return_index=True)
        whole = np.flatnonzero(values == np.round(values))
        found += [*first[whole[np.argsort(np.abs(values[whole]))[:24]]]]
    return found


def _landmarks(sides: Sequence[Expression]) -> NDArray[Any]:
    found = {1.0}
    for side in sides:
        for node in side.walk():
            if not node.symbols and node.size < 12 and is_computable(node):
                found.add(float(abs(compute(node, {}))))
    return np.array(sorted(each for each in found if 1e-300 < each < 1e300))


def _telling_rows(
    reference: Expression, other: Expression, columns: Columns, kind: type
) -> list[int]:
    """Rows where the two seem to differ, each part takes each sign, and each term weighs most."""
    found: list[int] = []

    def first(mask: Any, count: int = 1) -> None:
        if np.ndim(mask):
            found.extend(np.flatnonzero(mask)[:count])

    def observe(node: Expression, args: list[Any], result: Any) -> None:
        first(np.isnan(result))
        parts = [a - b for a, b in pairwise(args)] if node.op in _COMPARING else [result]
        for part in parts:
            first(np.real(part) < 0)
            first(np.real(part) > 0)
        if node.op == "add":
            total = sum(np.abs(term) for term in args)
            for term in args:
                share = np.abs(term) / total
                first(share > 0.5 * np.fmax.reduce(share, axis=None, initial=0))

    a, b = (compute(side, columns, kind, observe) for side in (reference, other))
    with np.errstate(all="ignore"):
        gap = np.abs(a - b) / np.maximum(np.abs(a), np.abs(b))
    covering, found[:] = found[:], []
    for least in (1e-1, 1e-3, 1e-9):
        first(gap > least, 3)
    return found + covering
