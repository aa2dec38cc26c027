"""The plans of an investigation, for exact outcomes and under noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import number, symbol

from .constants import rounded, snapped
from .effort import Effort
from .exact import ExactSearch
from .growth import Growth
from .lab import Flags, Lab, Steps, values
from .region import candidates, find_valid, moved, sample
from .screening import Chart, Screen, add_slopes, plain_chart, screen
from .symmetry import scaling_is_settled, separate, symmetric_charts, without

# Gives the reply to a test of a formula, or nothing if no test is left.
Tester = Callable[[Expression], Mapping[str, Any]]
_AGREEMENT = 1e-7
_MOST_SEPARATED = 5  # groups
_RIVALS = 5


def misses(formula: Expression, x: Floats, y: Floats) -> Floats:
    """Relative errors, of at most 1."""
    predicted = values(formula, x)
    errors = np.abs(predicted - y) / np.maximum(np.abs(predicted), np.abs(y))
    return np.where(predicted == y, 0, np.nan_to_num(errors, nan=1).clip(0, 1))


def contested(lab: Lab, centre: Floats, spread: Floats, rivals: Sequence[Expression]) -> Floats:
    """A point that is probably valid, where the first formula and the others disagree most."""
    points, chances = candidates(lab, centre, spread)
    first = values(rivals[0], points)
    # Where the last digits of the inputs matter, so would the simulator's rounding.
    nudged = points * (1 + 1e-12 * lab.rng.standard_normal(points.shape))
    is_steady = misses(rivals[0], nudged, first) < (1e-11 if lab.noise else 1e-9) * lab.size * 3
    is_steady &= np.abs(np.log(np.abs(first))) < 300
    scale = max(5 * lab.noise, 1e-6)
    gaps = sum(np.log1p(misses(rival, points, first) / scale) for rival in rivals[1:])
    is_wide = np.arange(len(points)) < len(points) // 2
    worth = (gaps + lab.rng.uniform(0.1, 0.3, len(points)) * (1 + is_wide)) * chances**2
    return np.asarray(points[np.argmax(worth * np.where(is_steady, 1, 1e-3))])


def refitted(formula: Expression, x: Floats, y: Floats) -> Expression:
    """With its decimals moved a little to fit exact data. Equal ones move together."""
    decimals = list(dict.fromkeys(node for node in formula.walk() if node.op == "decimal"))
    if not decimals:
        return formula
    slots = {node: symbol(f"x{x.shape[1] + place}") for place, node in enumerate(decimals)}
    form = formula.map(lambda node: slots.get(node, node) if node.op == "decimal" else node)

    def residuals(constants: Floats) -> Floats:
        table = np.hstack([x, np.tile(constants, (len(x), 1))])
        return np.nan_to_num(values(form, table) / y - 1, posinf=0, neginf=0).clip(-1, 1)

    constants = np.array([float(node.value) for node in decimals])
    for _ in range(3):
        now, nudges = residuals(constants), 1 + 1e-8 * np.eye(len(constants))
        slopes = np.column_stack([(residuals(constants * nudge) - now) / 1e-8 for nudge in nudges])
        constants *= 1 - np.linalg.lstsq(slopes, now, 1e-6)[0].clip(-1e-3, 1e-3)
    new = (number(rounded(value, 1e-10)) for value in constants.tolist())
    return form.substitute({str(slot): v for slot, v in zip(slots.values(), new, strict=True)})


class Inquiry(ABC):
    def __init__(self, lab: Lab, effort: Effort, tester: Tester) -> None:
        self.lab, self.effort, self._tester = lab, effort, tester
        self.rng = lab.rng.spawn(1)[0]
        self.chart: Chart | None = None
        self.sources: dict[Expression, str] = {}  # each rival, and the method that found it
        self.tests: dict[Expression, Mapping[str, Any]] = {}
        self.answer: Expression | None = None

    def run(self) -> Steps[None]:
        base = yield from find_valid(self.lab)
        self.lab.note("region", found=base is not None, whole=np.flatnonzero(self.lab.whole))
        if base is not None:
            yield from self._from(base)

    @abstractmethod
    def _from(self, base: Floats) -> Steps[None]:
        """Experiments about a valid point, until `answer` is set or nothing is left to spend."""

    def is_refuted(self, formula: Expression) -> bool:
        """By a test, which is made now if one is left."""
        if formula not in self.tests:
            self.tests[formula] = self._tester(formula)
        return self.tests[formula].get("verdict") == "different"

    def error(self, formula: Expression) -> float:
        """The root mean square of its relative errors."""
        return float(np.sqrt(np.mean(misses(formula, *self.lab.data) ** 2)))

    def ranked(self) -> list[Expression]:
        """The rivals, with the answer first and those that failed a test last."""

        def demerit(formula: Expression) -> tuple[bool, bool, float]:
            has_failed = self.tests.get(formula, {}).get("verdict") == "different"
            error = max(self.error(formula), self.lab.noise, 1e-9)
            return formula != self.answer, has_failed, np.log(error) + formula.size / 50

        return sorted(self.sources, key=demerit)


class NoiselessInquiry(Inquiry):
    """Reduces the law by experiments, and searches for what remains."""

    _base: Floats

    def _from(self, base: Floats) -> Steps[None]:
        lab = self.lab
        self._searches: dict[bytes, tuple[ExactSearch, Growth]] = {}  # by their data, to resume
        self._spare = max(lab.budget // 12, 1)  # experiments that are saved for rivals
        charts = yield from self._reduced(base)
        chart = charts[0]
        yield from self._sample(chart, 10 + 10 * len(chart.groups) if chart.groups else 0, 32)
        if (yield from self._solve(chart, 0.03)):
            return
        while 1 < len(chart.groups) <= _MOST_SEPARATED and lab.left > self._spare + 18:
            if (smaller := (yield from self._peeled(chart))) is None:
                break
            self.chart = chart = smaller
            if (yield from self._solve(chart, 0.04)):
                return
        yield from self._sample(chart if chart.groups else charts[-1], lab.left, lab.left)
        lab.note("sampling", valid=len(lab.data[1]))
        others = [each for each in charts if each != chart]
        if not chart.groups:  # it was too simple
            chart = others.pop() if others else chart
        for each, share in [(chart, 0.3), *((other, 0.05) for other in others), (chart, 1.0)]:
            if (yield from self._solve(each, share)):
                return
        while lab.left and (rivals := self.ranked()[:3]):
            yield from lab.measure(contested(lab, self._base, np.ones(lab.size), rivals))

    def _reduced(self, base: Floats) -> Steps[list[Chart]]:
        """Charts of the law, the most reduced first."""
        lab = self.lab
        found = yield from screen(lab, base)
        self._base, self.chart = found.base, plain_chart(lab, found)
        for _ in range(7):
            movable = int((found.active & ~lab.whole).sum())
            count = len(found.slopes.points) if found.slopes else 0
            if not found.slopes or movable < (1 if count == 1 and lab.has_odd_exponents else 2):
                break
            if lab.left - movable * (3 - min(count, 2)) < max(0.4 * lab.budget, 12):
                break
            if count >= 3 and (
                not lab.has_odd_exponents or scaling_is_settled(self.chart, found.slopes)
            ):
                break
            yield from add_slopes(lab, found)
            self.chart = plain_chart(lab, found)
        dummies = [place for place, power in found.powers.items() if not power]
        lab.note("screening", dummies=np.array(dummies, int), factor=self.chart.factor)
        charts = symmetric_charts(self.chart, found.slopes) if found.slopes else [self.chart]
        self.chart = charts[0]
        lab.note("symmetry", factor=charts[0].factor, groups=[g.formula for g in charts[0].groups])
        return charts

    def _handles(self, chart: Chart) -> Flags:
        return np.isin(np.arange(self.lab.size), [group.handle for group in chart.groups])

    def _sample(self, chart: Chart, count: int, most: int, alone: bool = False) -> Steps[None]:
        """The groups move widely, and the other variables a little unless `alone`."""
        others = 0.0 if alone or _is_rough(chart) else 0.12
        spread = np.where(self._handles(chart), 1.1 if len(chart.groups) == 1 else 0.75, others)
        yield from sample(self.lab, self._base, spread, min(count, most), self._spare)

    def _data(self, chart: Chart, alone: bool = False) -> tuple[Floats, Floats]:
        x, y = self.lab.data
        if alone or _is_rough(chart):
            rows = (x == self._base)[:, ~self._handles(chart)].all(axis=1)
            x, y = x[rows], y[rows]
        groups, rest = chart.reduce(x, y)
        rows = np.isfinite(groups).all(axis=1) & np.isfinite(rest)
        distinct = np.unique(np.float32(np.arcsinh(1e30 * groups[rows])), True, axis=0)[1]
        return groups[rows][np.sort(distinct)], rest[rows][np.sort(distinct)]

    def _functions(self, x: Floats, y: Floats, effort: Effort) -> Iterator[tuple[Expression, str]]:
        """Each that fits exactly, and at last the nearest miss. The two searches take turns."""
        if not len(y):
            return
        if not x.shape[1] or not np.ptp(y):
            yield snapped(float(y[0]), 1e-12), "power law"
            return
        if (key := y.tobytes()) not in self._searches:
            self._searches[key] = ExactSearch(x, y, self.rng), Growth(self.lab, x, y, self.rng)
        exact, growth = self._searches[key]
        share = 0.03 if self.lab.has_odd_exponents else 0.7
        turn = min(0.25, 2 / effort.total)
        while effort.remains:
            yield from ((found, "relation") for found in exact.run(effort.part(share * turn)))
            yield from (
                (each.formula, "growth") for each in growth.run(effort.part((1 - share) * turn))
            )
            effort.spend(
                effort.total * turn * 1e4
            )  # so that searches with nothing to do come to an end
        yield from ((each.formula, "approximation") for each in growth.best(1, effort))

    def _solve(self, chart: Chart, share: float) -> Steps[bool]:
        """Searches, and starts again whenever an experiment refutes a formula."""
        effort = self.effort.part(share)
        while True:
            for function, source in self._functions(*self._data(chart), effort):
                if (law := chart.law(function)) in self.sources:
                    continue
                self.sources[law] = source
                count = len(self.lab.data[1])
                if source != "approximation" and (
                    yield from self._confirmed(law, _is_rough(chart))
                ):
                    return True
                if len(self.lab.data[1]) > count and chart.groups:
                    break
            else:
                return False

    def _confirmed(self, law: Expression, is_rough: bool) -> Steps[bool]:
        """By experiments far from the others, where its rivals disagree, and then by a test."""
        lab = self.lab
        if np.quantile(misses(law, *lab.data), 0.9) > (1e-3 if is_rough else _AGREEMENT):
            return False
        rivals = [each for each in self.ranked()[:4] if each != law]
        for width in (1.2, 1.8, 2.4, 2.4)[: max(lab.left // 2, 2) if lab.left < 16 else 4]:
            point = contested(lab, self._base, np.full(lab.size, width), [law, *rivals])
            outcome = yield from lab.measure(point, keep=False)
            # A small miss so far out may be the simulator's own rounding.
            if np.isfinite(outcome) and misses(law, point, np.array([outcome]))[0] > 1e-3:
                lab.kept[-1] = True
                lab.note("refutation", formula=law)
                return False
        if is_rough:
            source = self.sources.pop(law)
            self.sources[law := refitted(law, *lab.data)] = source
        lab.note("confirmation", formula=law)
        if not self.is_refuted(law):
            self.answer = law
        return self.answer is not None

    def _peeled(self, chart: Chart) -> Steps[Chart | None]:
        """If the function separates, the chart without its smallest part, once that is solved."""
        split = yield from separate(self.lab, chart, self._base)
        parts = [tuple(chart.groups[k] for k in block) for block in split.blocks] if split else []
        kind = split and ("product" if split.is_product else "sum")
        self.lab.note("separation", kind=kind, parts=[[g.formula for g in p] for p in parts])
        for groups in parts[:2]:
            assert split
            part = replace(chart, groups=groups)
            count = 16 * len(groups)
            if self.lab.left - self._spare < 0.7 * count:
                break
            yield from self._sample(part, count, count, alone=True)
            found = self._functions(*self._data(part, alone=True), self.effort.part(0.08))
            for function, source in found:
                if source != "approximation":
                    return without(chart, part, function, split.is_product)
        return None


def _is_rough(chart: Chart) -> bool:
    """Whether a group has a measured exponent, and is exact only if that variable is held."""
    return any(node.op == "decimal" for group in chart.groups for node in group.formula.walk())


class NoisyInquiry(Inquiry):
    """Looks for curvature, grows formulas, and then sets them against each other."""

    def _from(self, base: Floats) -> Steps[None]:
        lab, effort = self.lab, self.effort
        self.chart = chart = plain_chart(lab, Screen(base, {}))
        bent = yield from self._bent(base)
        lab.note("curvature", variables=np.flatnonzero(bent))
        spread = np.where(bent, 0.7, 0.9)
        yield from sample(lab, base, spread, lab.left, spare=lab.budget // 4)
        growth = Growth(lab, *chart.reduce(*lab.data), self.rng, bent)

        def leaders() -> list[Expression]:
            found = [chart.law(each.formula) for each in growth.best(_RIVALS, effort)]
            self.sources |= dict.fromkeys(found, "growth")
            return found

        for widening in (1.6, 2.4):
            next((s for s in growth.run(effort.part(0.25)) if s.is_simple), None)
            rivals = leaders()
            lab.note("growth", formulas=rivals)
            for turn in range(lab.left // 2 if widening < 2 else lab.left):
                # Each rival takes its turn, or else all the points would gather in one place.
                pair = rivals[:1] + rivals[1:][turn % _RIVALS :][:1]
                yield from lab.measure(
                    contested(lab, base, widening * spread, pair or [chart.factor])
                )
            growth.observe(*chart.reduce(*lab.data), effort)
        lab.note("disagreement")
        for settled in growth.run(effort):
            self.sources[law := chart.law(settled.formula)] = "growth"
            if settled.is_simple and not self.is_refuted(law):
                self.answer = law
                return
            if self.tests.get(law, {}).get("structure") == "equivalent":
                self.answer = law  # no other form can do better
                return
        untried = (law for law in leaders() if law not in self.tests)
        self.answer = next(untried, None)

    def _bent(self, base: Floats) -> Steps[Flags]:
        """The variables along which log |y| is not seen to be straight in log |x|."""
        lab = self.lab
        bent = np.ones(lab.size, bool)
        if not 2 < lab.size < lab.left / 6:
            return bent
        repeats = [lab.y[(lab.x == base).all(axis=1)][0]]
        for _ in range(2):
            repeats.append((yield from lab.measure(base)))
        for place in np.flatnonzero(~lab.spans_zero):
            runs, rises = [], []
            for step in (-1, 1) if lab.is_bounded else (-1.3, 1.3):
                point = moved(lab, base, step * (np.arange(lab.size) == place))
                runs.append(np.log(point[place] / base[place]))
                rises.append(np.log((yield from lab.measure(point)) / np.mean(repeats)))
            kink = rises[0] * runs[1] - rises[1] * runs[0]
            error = lab.noise * np.sqrt(np.sum(np.square(runs)) + np.ptp(runs) ** 2 / 3)
            bent[place] = not abs(kink) < 2.5 * error
        return bent
