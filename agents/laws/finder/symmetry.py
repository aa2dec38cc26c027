"""Symmetries and separability, read from slopes: they reduce a law to fewer groups."""

import itertools
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .constants import (
    ONE,
    Power,
    exact_form,
    fraction_near,
    monomial,
    negated,
    product,
    times,
    total,
)
from .lab import Lab, Steps, values, variable
from .region import draw
from .relations import cost_of, near_relations, simplest
from .screening import Chart, Group, Slopes

_POWERS = np.array([0, 1, -1, 2, -2, 0.5, -0.5, 3, -3, 1.5, -1.5])  # that may stand beside a sum
_MOST_GROUPS = 14

_EXACT = 1e-10


@dataclass(frozen=True)
class _Measured:
    """A chart, with the slopes of log |F| in its groups' logarithms."""

    chart: Chart
    points: Floats
    slopes: Floats
    errors: Floats

    @property
    def known(self) -> list[int]:
        return list(np.flatnonzero(np.isfinite(self.slopes).all(axis=0)).tolist())


def symmetric_charts(chart: Chart, slopes: Slopes) -> list[Chart]:
    """With sums and scalings, with scalings alone, and as it was, where those differ."""
    if len(slopes.points) < 3 or not 1 < len(chart.groups) <= _MOST_GROUPS:
        return [chart]
    own = slopes.slopes[:, [group.handle for group in chart.groups]]
    state = start = _Measured(chart, slopes.points, own, slopes.errors + 0 * own)
    while simpler := _summed(state) or _scaled(state):
        state = simpler
    return list(dict.fromkeys([state.chart, (_scaled(start) or start).chart, chart]))


def scaling_is_settled(chart: Chart, slopes: Slopes) -> bool:
    """Whether slopes at more points could show nothing new about scalings with real exponents."""
    own = slopes.slopes[:, [group.handle for group in chart.groups]]
    own = own[:, np.isfinite(own).all(axis=0)]
    rank = np.linalg.matrix_rank(own - own[0], 3 * slopes.errors.max()) if own.size else 0
    return bool(rank < len(own) - 1 or rank == own.shape[1])


def _summed(state: _Measured) -> _Measured | None:
    """Two slopes whose ratio is a monomial belong to two terms of one sum.

    If the ratio is c*M*u^a/v^b, then u and v occur only in c*M*u^a/a + v^b/b.
    """
    groups, slopes = state.chart.groups, state.slopes
    if len(state.known) < 2:
        return None
    sizes = np.column_stack([values(group.formula, state.points) for group in groups])
    logs, library = np.log(np.abs(sizes)), simplest(len(groups), 6000, signed=True)
    if not np.isfinite(logs).all():
        return None
    tree, found = KDTree(library @ (logs[1:] - logs[0]).T), []
    powers = np.array(list(itertools.product(_POWERS, repeat=2)))
    for pair in itertools.combinations(state.known, 2):
        rest = slopes[:, pair] - powers[:, None]
        ratios = rest[..., 0] / rest[..., 1]
        margins = 2 * (state.errors[:, pair] / np.abs(rest)).sum(axis=2).max(axis=1)
        changes = np.nan_to_num(np.log(np.abs(ratios[:, 1:] / ratios[:, :1])), nan=1e3)
        gaps, nearest = tree.query(changes.clip(-1e3, 1e3), p=np.inf, distance_upper_bound=1e-3)
        for row in np.flatnonzero((gaps < margins) & (margins < 1e-3)):
            exponents = library[nearest[row]]
            weights = ratios[row] / np.prod(sizes**exponents, axis=1)
            a, b = exponents[pair[0]], -exponents[pair[1]]
            is_real = not any(powers[row, k] % 1 and groups[pair[k]].is_signed for k in (0, 1))
            is_sum = a and b and is_real and np.ptp(np.sign(weights)) == 0
            if is_sum and (weight := exact_form(weights[0] * b / a, min(margins[row], 1e-5))):
                cost = cost_of(exponents) + 2 * np.abs(powers[row]).sum() + weight.size / 4
                found.append((cost, pair, powers[row], exponents, weight))
    if not found:
        return None
    _, (i, j), (p, q), exponents, weight = min(found, key=lambda each: each[0])
    formulas, others = [group.formula for group in groups], exponents.copy()
    others[j] = 0
    first = product([(monomial(formulas, others), Fraction(1))], weight)
    second = monomial([formulas[j]], [-exponents[j]])
    parts = values(first, state.points), values(second, state.points)
    is_signed = bool((parts[0] * parts[1] < 0).any() or any(g.is_signed for g in groups))
    both = total([first, second])
    merged = Group(
        both if parts[0][0] > -parts[1][0] else negated(both), groups[j].handle, is_signed
    )

    per_part = 1 / (-exponents[j] * parts[1])  # the slope in the sum itself, per unit of v's
    chain = np.outer(per_part * parts[0], -others)
    chain[:, j] = per_part * (parts[0] + parts[1])
    kept = np.arange(len(groups)) != j
    new_slopes = slopes * kept + chain * (slopes[:, [j]] - q)
    new_errors = state.errors * kept + np.abs(chain) * state.errors[:, [j]]
    factor = product([(formulas[i], Fraction(p)), (formulas[j], Fraction(q))], state.chart.factor)
    left = tuple(merged if k == j else group for k, group in enumerate(groups) if k != i)
    slopes, errors = np.delete(new_slopes, i, 1), np.delete(new_errors, i, 1)
    return _Measured(Chart(left, factor), state.points, slopes, errors)


def _scalings(slopes: Floats, errors: Floats) -> tuple[Floats, float]:
    """Rows `a` for which `slopes @ a` is the same at every point, and how exact they are."""
    changes, error = slopes[1:] - slopes[0], float(errors.max())
    whole = [
        row
        for row in near_relations(changes / error)
        if np.abs(row).max() <= 12
        and np.abs(changes @ row).max() < (margin := 2 * (errors @ np.abs(row)).max())
        and fraction_near(slopes[0] @ row, margin) is not None
    ]
    _, sizes, axes = np.linalg.svd(changes)
    rank = int((sizes > 3 * error).sum())
    if rank < len(changes) and len(axes) - rank > len(whole) and sizes[rank - 1] > 300 * error:
        return axes[rank:], error / min(sizes[rank - 1], 1)
    return np.reshape(whole, (len(whole), slopes.shape[1])).astype(float), 0.0


def _scaled(state: _Measured) -> _Measured | None:
    """Each scaling sets one group to 1. Those are chosen that leave the simplest exponents."""
    groups, known = state.chart.groups, state.known
    if not known:
        return None
    found, margin = _scalings(state.slopes[:, known], state.errors[:, known])
    if not len(found):
        return None
    scalings = np.zeros((len(found), len(groups)))
    scalings[:, known] = found

    def awkwardness(pivots: tuple[int, ...]) -> float:
        if np.linalg.svd(scalings[:, pivots], compute_uv=False)[-1] < 1e-3:
            return np.inf
        table = np.linalg.solve(scalings[:, pivots], scalings)
        broken = 0 if margin else (np.abs(table - table.round()) > 1e-6).sum()
        signed = sum(groups[place].is_signed for place in pivots)
        return float(np.abs(table).sum() + 4 * broken + 30 * signed)

    pivots = min(itertools.combinations(known, len(found)), key=awkwardness)
    table = np.linalg.solve(scalings[:, pivots], scalings)
    degrees = table[:, known] @ state.slopes[:, known].mean(axis=0)
    slack = margin + 2 * (np.abs(table[:, known]) @ state.errors[:, known].max(axis=0)).max()
    bases = [groups[place].formula for place in pivots]

    def powered(exponents: Floats, error: float, lead: Group) -> Group:
        powers = [_exponent(exponent, error) for exponent in exponents.tolist()]
        is_signed = any(groups[k].is_signed and e for k, e in zip(pivots, powers, strict=True))
        formula = product(zip(bases, powers, strict=True), lead.formula)
        return replace(lead, formula=formula, is_signed=lead.is_signed or is_signed)

    rest = [place for place in range(len(groups)) if place not in pivots]
    left = tuple(
        powered(np.asarray(-table[:, place]), margin + 1e-9, groups[place]) for place in rest
    )
    chart = Chart(left, powered(np.asarray(degrees), slack, Group(state.chart.factor, 0)).formula)
    return _Measured(chart, state.points, state.slopes[:, rest], state.errors[:, rest])


def _exponent(value: float, error: float) -> Power:
    fraction = fraction_near(value, error, 24)
    return round(value, 9) if fraction is None else fraction


@dataclass(frozen=True)
class Split:
    """`blocks` are places among the chart's groups, the smallest block first."""

    is_product: bool
    blocks: list[list[int]]


def separate(lab: Lab, chart: Chart, base: Floats) -> Steps[Split | None]:
    """Two groups are apart if, at the corners of a rectangle, three values give the fourth."""
    handles = [group.handle for group in chart.groups]

    def function(point: Floats) -> Steps[float]:
        outcome = yield from lab.measure(point)
        return float(chart.reduce(point[None], np.array([outcome]))[1][0])

    at_base = (lab.x == base).all(axis=1)
    centre = chart.reduce(lab.x[at_base], lab.y[at_base])[1][0]
    shifts, singles = [], []
    for handle in handles:
        for _ in range(2):
            point = draw(lab, base, 0.4 * (np.arange(lab.size) == handle))
            if np.isfinite(single := (yield from function(point))):
                break
        shifts.append(point)
        singles.append(single)
    uses = np.array(
        [[str(variable(h)) in g.formula.symbols for h in handles] for g in chart.groups]
    )
    as_product, as_sum = uses.copy(), uses.copy()
    for i, j in itertools.combinations(range(len(handles)), 2):
        if (as_product[i, j] and as_sum[i, j]) or (_is_whole(as_product) and _is_whole(as_sum)):
            continue
        both = yield from function(np.where(shifts[i] == base, shifts[j], shifts[i]))
        scale = max(map(abs, (both, centre, singles[i], singles[j])))
        as_product[i, j] |= not abs(both * centre / (singles[i] * singles[j]) - 1) < _EXACT
        as_sum[i, j] |= not abs(both + centre - singles[i] - singles[j]) < _EXACT * scale
    for links in (as_product, as_sum):
        count, labels = connected_components(links, directed=False)
        if count > 1:
            blocks = [np.flatnonzero(labels == label).tolist() for label in range(count)]
            return Split(links is as_product, sorted(blocks, key=len))
    return None


def _is_whole(links: Floats) -> bool:
    return bool(connected_components(links, directed=False)[0] == 1)


def without(chart: Chart, part: Chart, function: Expression, is_product: bool) -> Chart:
    """The chart once `function` of the groups of `part` is known, but for a constant."""
    known = part.expanded(function)
    rest = replace(chart, groups=tuple(g for g in chart.groups if g not in part.groups))
    if is_product:
        return replace(rest, factor=times(chart.factor, _shape(known)))
    terms = known.args if known.op == "add" else [known]
    varying = total(term for term in terms if term.symbols)
    return replace(rest, offset=total([chart.offset, times(chart.factor, varying)]))


def _shape(formula: Expression) -> Expression:
    """Without its constant factors."""
    if not formula.symbols:
        return ONE
    if formula.op in ("mul", "div", "neg"):
        return times(formula.with_args(*map(_shape, formula.args)))
    return formula
