"""Deciding by precise values at chosen points."""

import random
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from statistics import median
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxlab.errors import InputError
from boxlab.formulas.arrays import compute, is_computable
from boxlab.formulas.domains import Columns, Span, draw
from boxlab.formulas.functions import COMPARISONS
from boxlab.formulas.precise import (
    Gigantic,
    Run,
    Step,
    TooLarge,
    Undefined,
    Unresolved,
    context,
    link,
)
from boxlab.formulas.rounding import MOST_DECIMALS, fix_exponents, reconcile
from boxlab.formulas.tree import BINDERS, Expression, ExpressionError
from boxlab.formulas.verdicts import Deadline, Equivalence, Point

Table: TypeAlias = Mapping[str, ArrayLike]
Points: TypeAlias = Table | Callable[[np.random.Generator, int], Table] | None

ORDINARY = 16  # the first probes, which are of everyday size where the formula allows
_SPREAD, _MOST = 14, 150
_DRAWN, _ASKED = 2000, 500
_MOST_DRAWS, _MOST_ASKS = 40, 4

_BITS, _MOST_BITS, _GUARD_BITS = 256, 4096, 64
_BITS_FOR_LIMITS = 128  # integrals and series are slow, and reach only part of the precision
_ENOUGH = 8  # points of agreement
_REFITS = 5

Finding = Literal["agree", "differ", "invalid", "unresolved", "unusable"]


@dataclass
class Region:
    """Where the reference is to be matched: the user's points, completed from the spans.

    Thousands of candidates are screened in double precision. That decides nothing: it only finds
    the few dozen that are worth evaluating precisely.
    """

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
        parts = [a - b for a, b in pairwise(args)] if node.op in COMPARISONS else [result]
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


class Inconclusive(Exception):
    """Values cannot decide this, though algebra may."""


class _Pair(NamedTuple):
    reference: Any
    other: Any  # None where it is undefined
    difference: Any  # or what made the other undefined
    run: Run


def compare(
    reference: Expression,
    other: Expression,
    points: list[Point],
    real: bool,
    tolerance: float,
    deadline: Deadline,
) -> Equivalence:
    try:
        return _Comparison(reference, other, points, real, tolerance, deadline).decide()
    except Gigantic:
        return Equivalence("undecided", "A constant is too large to be worked out in time.")
    except ExpressionError as error:  # exact exponents took it past a limit
        return Equivalence("undecided", str(error))


class _Comparison:
    def __init__(
        self,
        reference: Expression,
        other: Expression,
        points: list[Point],
        real: bool,
        tolerance: float,
        deadline: Deadline,
    ) -> None:
        steps: dict[Any, Step] = {}
        self.reference, self.other = (
            link(fix_exponents(side, tolerance), steps) for side in (reference, other)
        )
        self.written = self.reference.decimals | self.other.decimals
        self.points, self.real, self.tolerance, self.deadline = points, real, tolerance, deadline
        ops = {step.op for step in steps.values()}
        self.slow = "Integral" in ops or bool("infinity" in ops and ops & {*BINDERS})
        self.bits = _BITS_FOR_LIMITS if self.slow else _BITS
        self.mp, self.noise = context(), random.Random(0)
        self.decimals: dict[Decimal, Any] = {}
        self.faintest: dict[Any, float] = {}

    def decide(self) -> Equivalence:
        result = self._at_this_precision()
        depth = max(self.faintest.values(), default=0)
        if result and depth > self.bits / 5 and not self.slow:
            # Some term was faint at every point. Look well past it, to see its square too.
            if depth > _MOST_BITS - _BITS:
                raise Inconclusive("a term is too faint to show at any valid point")
            self.bits = int(min(_BITS + 3 * depth, _MOST_BITS))
            self.decimals = {}
            result = self._at_this_precision()
        return result

    def _at_this_precision(self) -> Equivalence:
        tally, culprit = self._survey()
        if culprit is not None:
            if not (self.written and self.tolerance) or (fitted := self._refit(culprit)) is None:
                return self._difference(culprit)
            tally = fitted
        if tally["unusable"]:
            raise Inconclusive("the second is singular or too large at some valid points")
        needed = _ENOUGH // (2 if self.slow else 1) + len(self.decimals)
        if all(value.real.is_integer() for point in self.points for value in point.values()):
            needed = min(needed, len(self.points) - tally["invalid"])  # there may be no more
        if tally["agree"] < max(needed, 1):
            raise Inconclusive(f"they could be compared at only {tally['agree']} valid point(s)")
        reason = f"They agree to {int(0.301 * self._agreement_bits)} digits"
        reason += f" at {tally['agree']} point(s)" if self.points[0] else ""
        if not self.decimals:
            return Equivalence("equivalent", reason + ".")
        shifts = {d: abs(x / self.mp.mpf(str(d)) - 1) for d, x in self.decimals.items()}
        moved = tuple((str(d), float(self.decimals[d])) for d in shifts if shifts[d] > 1e-40)
        reason += (
            f", once decimals move by at most {float(max(shifts.values())):.1e} of their size."
        )
        return Equivalence("equivalent", reason, moved=moved)

    @property
    def _agreement_bits(self) -> int:
        return self.bits - _GUARD_BITS

    def _survey(self) -> tuple[Counter[Finding], Point | None]:
        """What the points say, up to the first where the two differ."""
        tally: Counter[Finding] = Counter()
        for point in self.points:
            if (finding := self._examine(point)) == "differ":
                return tally, point
            tally[finding] += 1
        return tally, None

    def _examine(self, point: Point) -> Finding:
        mp, more = self.mp, self.bits * 3 // (2 if self.slow else 1)
        try:
            if self._agrees(first := self._evaluate(point, self.bits, watch=True)):
                return "agree"
            if self._agrees(second := self._evaluate(point, more)):
                return "agree"
            if None not in (first.other, second.other) and all(
                abs(fine) <= mp.ldexp(abs(rough), -self.bits // 3) < mp.inf
                for rough, fine in zip(first[:2], second[:2], strict=True)
            ):
                return "agree"  # both are zero, but for noise
            extra_bits = [72] if self.slow else range(8, 96, 8)
            repeats = [second, *(self._evaluate(point, more + extra) for extra in extra_bits)]
        except Undefined:
            return "invalid"
        except TooLarge:
            return "unusable"
        except Unresolved:
            return "unresolved"
        return self._weigh(repeats, more)

    def _weigh(self, repeats: list[_Pair], bits: int) -> Finding:
        """Whether a difference that shows in several runs is real, or an effect of noise."""

        def steady(one: Any, *rest: Any) -> bool:
            return all(each == one or self.mp.almosteq(each, one, 1e-9, 0) for each in rest)

        first, last = repeats[0].run, repeats[-1].run
        shared = first.values.keys() & last.values.keys()
        sound = {step for step in shared if steady(first.values[step], last.values[step])}
        # A noisy part is an exact zero, unless extreme scales could have buried its value.
        extremity = first.extremity(
            step for step in shared - sound if sound >= {*step.args} & shared
        )
        # The root of a noisy zero has a value in only some of the runs. Those then decide.
        defined = [pair for pair in repeats if pair.other is not None]
        differences = [pair.difference for pair in defined or repeats]
        if extremity > bits / 3 or any(map(self._agrees, defined)):
            return "unresolved"
        if len(differences) > 1 and steady(*differences):
            return "differ"
        singular = self.reference in sound and sound != shared and extremity < bits / 16
        return "unusable" if singular and not self.slow else "unresolved"

    def _evaluate(self, point: Point, bits: int, watch: bool = False) -> _Pair:
        self.deadline.left()
        self.mp.prec = bits
        run = Run(point, self.real, self.deadline, {}, self.noise)
        sure = min(bits, 2 * self.bits - _GUARD_BITS)  # of a fitted constant
        run.decimals = {decimal: run.jitter(x, sure) for decimal, x in self.decimals.items()}
        try:
            reference = run.value(self.reference)
        except TooLarge:
            raise Unresolved from None
        run.room = 2
        try:
            other = run.value(self.other)
        except Undefined as undefined:
            return _Pair(reference, None, undefined.witness, run)
        if watch:
            for term, depth in run.faintness().items():
                self.faintest[term] = min(depth, self.faintest.get(term, depth))
        return _Pair(reference, other, 0 if reference == other else reference - other, run)

    def _agrees(self, pair: _Pair) -> bool:
        return bool(self._gap(pair) <= self.mp.ldexp(1, -self._agreement_bits))

    def _gap(self, pair: _Pair) -> Any:
        """The relative difference."""
        if pair.other is None or not self.mp.isfinite(pair.difference):
            return 2
        return pair.difference and abs(pair.difference) / max(abs(pair.reference), abs(pair.other))

    def _as_written(self) -> list[tuple[Point, _Pair]]:
        self.decimals, pairs = {}, []
        for point in self.points:
            try:
                pairs.append((point, self._evaluate(point, self.bits)))
            except (Undefined, Unresolved):
                continue
        return pairs

    def _refit(self, culprit: Point) -> Counter[Finding] | None:
        """Move the decimals until every point agrees. None if that cannot be done."""
        pairs = self._as_written()
        near = [point for point, pair in pairs if self._gap(pair) <= min(300 * self.tolerance, 0.9)]
        if not near or any(pair.other is None for point, pair in pairs if point is culprit):
            return None
        if len(self.written) > MOST_DECIMALS:
            raise Inconclusive(f"they are close, but hold over {MOST_DECIMALS} distinct decimals")
        used = near[: len(self.written) + 3]
        for _ in range(_REFITS):
            runs = [Run(point, self.real, self.deadline, {}, room=2) for point in used]
            self.decimals = (
                reconcile(self.reference, self.other, runs, self.tolerance, self.bits) or {}
            )
            if not self.decimals:
                return None
            tally, failed = self._survey()
            if failed is None:
                self._check_conditioning([pair for _, pair in pairs[:ORDINARY]])
                return tally
            if failed in used:
                return None
            used.append(failed)  # a constant may matter only there
        return None

    def _check_conditioning(self, pairs: list[_Pair]) -> None:
        """(1000001.0 - 1e6)*x could be moved to nearly any multiple of x, which proves nothing."""
        mp = self.mp

        def excess(pair: _Pair) -> Any:
            if not (pair.reference and pair.other):
                return self._gap(pair)
            steepness = max(1, abs(mp.log(abs(pair.reference))) / 100)  # of exp(-1e23*x)
            return abs(mp.log(pair.other / pair.reference)) / steepness

        if median(map(excess, pairs)) > 100 * self.tolerance:
            raise Inconclusive("whether they agree hangs on digits that were not written")

    def _difference(self, culprit: Point) -> Equivalence:
        """The verdict, with the most ordinary point at which the difference is plain."""
        plain, self.decimals = max(1e-3, 10 * self.tolerance), {}
        pair = self._evaluate(culprit, 3 * self.bits if not self.slow else self.bits)
        if self._gap(pair) < plain and not self.slow:
            ranked = sorted(self._as_written(), key=lambda each: -min(self._gap(each[1]), plain))
            differing = (point for point, _ in ranked if self._examine(point) == "differ")
            culprit = next(differing, culprit)
            pair = self._evaluate(culprit, 3 * self.bits)
        where = ", ".join(f"{name} = {value:.6g}" for name, value in culprit.items())
        reason = f"At {where}, the" if where else "The"
        reason += f" first is {self.mp.nstr(pair.reference, 10)} and the second "
        if pair.other is None:
            reason += f"has no {'real' if self.real else 'finite'} value."
        else:
            gap = self.mp.nstr(self.mp.mpf(self._gap(pair)), 2)
            reason += f"is {self.mp.nstr(pair.other, 10)}: a relative difference of {gap}."
        return Equivalence("different", reason, culprit)
