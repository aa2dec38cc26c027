"""For exact outcomes: experiments reduce the law, and two searches find what remains."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import number, symbol

from .constants import rounded, snapped
from .effort import Effort
from .exact import ExactSearch
from .lab import Flags, Lab, Steps, values
from .posterior.search import Search
from .posterior.writing import formula_of
from .region import candidates, sample, within
from .screening import Chart, Screen, add_slopes, plain_chart, screen
from .strategy import APPROXIMATION, UNSETTLED, Strategy, misses
from .symmetry import scaling_is_settled, separate, symmetric_charts, without

_AGREEMENT, _ROUNDING = 1e-7, 1e-13  # of nearly all the outcomes, and of most
_REDUCED = 1e-10  # of most, once measured powers have been divided out
_LEAST_CHECKS, _SPARE_POINTS = 2, 5  # new experiments, or else old ones beyond a formula's size
_EDGE = 0.002  # of a range, since a law is often 0 or undefined at its very end
_MOST_SEPARATED = 5  # groups
_PATIENCE = 1  # steps of the search for a simpler formula, once one is exact


def contested(lab: Lab, centre: Floats, spread: Floats, rivals: Sequence[Expression]) -> Floats:
    """A point that is probably valid, where the first formula and the others disagree most."""
    points, chances = candidates(lab, centre, spread)
    first = values(rivals[0], points)
    # Where the last digits of the inputs matter, so would the simulator's rounding.
    nudged = points * (1 + 1e-12 * lab.rng.standard_normal(points.shape))
    is_steady = misses(rivals[0], nudged, first) < 1e-9 * lab.size * 3
    is_steady &= np.abs(np.log(np.abs(first))) < 300
    gaps = sum(np.log1p(misses(rival, points, first) / 1e-6) for rival in rivals[1:])
    is_wide = np.arange(len(points)) < len(points) // 2
    worth = (gaps + lab.rng.uniform(0.1, 0.3, len(points)) * (1 + is_wide)) * chances**2
    return np.asarray(points[np.argmax(worth * np.where(is_steady, 1, 1e-3))])


def rounding(formula: Expression, x: Floats) -> Floats:
    """About its own relative error in double precision, which a fourth difference lays bare."""
    near = np.array([values(formula, x * (1 + 1e-4 * step)) for step in range(-2, 3)])
    errors = np.abs([1, -4, 6, -4, 1] @ near / near[2])
    return np.asarray(np.nan_to_num(errors, posinf=0).clip(0, 1e-3))


def refitted(formula: Expression, x: Floats, y: Floats, tolerance: float) -> Expression:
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
    new = (number(rounded(value, tolerance)) for value in constants.tolist())
    return form.substitute({str(slot): v for slot, v in zip(slots.values(), new, strict=True)})


def shortfall(formula: Expression, x: Floats, y: Floats) -> float:
    """Its typical relative error, beyond what its decimals and its own rounding explain."""
    return float(np.median(misses(refitted(formula, x, y, 0), x, y) - rounding(formula, x)))


class NoiselessStrategy(Strategy):
    """Reduces the law by experiments, and searches for what remains."""

    _base: Floats

    def _from(self, base: Floats) -> Steps[None]:
        lab = self.lab
        self._searches: dict[bytes, tuple[ExactSearch, Search]] = {}  # by their data, to resume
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
        close = [law for law in self.sources if self.error(law) < _AGREEMENT]
        for law in sorted(close, key=lambda law: law.size):  # the simulator may be less exact
            if self.verdict(law) == "equivalent":
                self.sources[law], self.answer = "search", law
                return

    def _reduced(self, base: Floats) -> Steps[list[Chart]]:
        """Charts of the law, the most reduced first."""
        lab = self.lab
        found = yield from screen(lab, base)
        self._base, self.chart = found.base, plain_chart(lab, found)
        whole = plain_chart(lab, Screen(found.base, {}))  # in case a faint term was overlooked
        if found.has_faint_term and lab.is_bounded:  # its slopes would mislead
            self.chart = whole
            return [whole]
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
        return list(dict.fromkeys([*charts, whole])) if lab.is_bounded else charts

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
            search = Search.of(self.lab, x, y, self.rng, effort)
            self._searches[key] = ExactSearch(x, y, self.rng), search
        exact, search = self._searches[key]
        share = 0.03 if self.lab.has_odd_exponents else 0.5
        turn = min(0.25, 1 / effort.total)
        while effort.remains:
            yield from ((found, "relation") for found in exact.run(effort.part(share * turn)))
            search.run(effort.part((1 - share) * turn), _PATIENCE)
            close = (formula_of(fit, search.table) for fit in search.near_exact())
            yield from ((each, "search") for each in close if shortfall(each, x, y) < _REDUCED)
            effort.spend(effort.total * turn * 1e4)  # so that idle searches come to an end
        yield formula_of(search.approximation(), search.table), APPROXIMATION

    def _solve(self, chart: Chart, share: float) -> Steps[bool]:
        """Searches, and starts again whenever an experiment refutes a formula."""
        effort = self.effort.part(share)
        while True:
            for function, source in self._functions(*self._data(chart), effort):
                law = chart.law(function)
                if (law := law.map(_shortened) if source == APPROXIMATION else law) in self.sources:
                    continue
                self.sources[law] = source
                count = len(self.lab.data[1])
                if source != APPROXIMATION and (yield from self._confirmed(law, _is_rough(chart))):
                    return True
                if len(self.lab.data[1]) > count and chart.groups:
                    break
            else:
                return False

    def _confirmed(self, law: Expression, is_rough: bool) -> Steps[bool]:
        """By experiments far from the others, where its rivals disagree, and then by a test."""
        lab = self.lab
        x, y = lab.data
        is_strict = lab.is_bounded and not is_rough  # far out, a simulator may round badly
        miss = np.quantile(misses(law, x, y) - 30 * rounding(law, x), 1 if is_strict else 0.9)
        if miss > (1e-3 if is_rough else _AGREEMENT):
            return False
        if not is_rough and shortfall(law, x, y) > _ROUNDING:
            return False  # a series or a ratio can come this close to a faint term
        checks = 0
        for point in self._checks(law):
            if not np.isfinite(outcome := (yield from lab.measure(point, keep=False))):
                continue
            slack = 1e-9 + 30 * rounding(law, point)[0] if is_strict else 1e-3
            if misses(law, point, np.array([outcome]))[0] > slack:
                lab.kept[-1] = True
                lab.note("refutation", formula=law)
                return False
            checks += 1
        if is_rough:
            source = self.sources.pop(law)
            self.sources[law := refitted(law, *lab.data, 1e-10)] = source
        lab.note("confirmation", formula=law)
        if (verdict := self.verdict(law)) == "different":
            return False
        self.answer = law
        if verdict != "equivalent":
            if any(reply.get("verdict") == "different" for reply in self.tests.values()):
                self.warning = f"{UNSETTLED}: a formula that fits them as well failed its test."
            elif checks < _LEAST_CHECKS and len(y) < law.size + _SPARE_POINTS:
                self.warning = f"{UNSETTLED}: too few were left to check it."
        return True

    def _checks(self, law: Expression) -> Iterator[Floats]:
        """Opposite corners of the ranges, where a limit or a kink shows. Then contested points."""
        lab, rivals = self.lab, [each for each in self.ranked()[:4] if each != law]
        for pair in range(min(2, lab.left // 4) if lab.is_bounded else 0):
            ends = np.where(lab.rng.random(lab.size) < 0.5 * pair, _EDGE, 1 - _EDGE)
            yield from (lab.allowed(within(lab, shares)) for shares in (ends, 1 - ends))
        for width in (1.2, 1.8, 2.4, 2.4)[: max(lab.left // 2, 2) if lab.left < 16 else 4]:
            yield contested(lab, self._base, np.full(lab.size, width), [law, *rivals])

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
                if source != APPROXIMATION:
                    return without(chart, part, function, split.is_product)
        return None


def _shortened(node: Expression) -> Expression:
    """A measured exponent has more digits than an approximation needs."""
    return number(rounded(float(node.value), 1e-5)) if node.op == "decimal" else node


def _is_rough(chart: Chart) -> bool:
    """Whether a group has a measured exponent, and is exact only if that variable is held."""
    return any(node.op == "decimal" for group in chart.groups for node in group.formula.walk())
