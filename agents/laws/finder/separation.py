"""Whether a function is a product or a sum of functions of fewer groups."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .charts import Chart
from .constants import ONE, times, total
from .lab import Lab, Steps, variable
from .region import draw

_EXACT = 1e-10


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
