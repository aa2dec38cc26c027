"""Formulas that match noiseless data to the last digits, found through sparse relations."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply

from .constants import ONE, exponent_near, monomial, snapped, times, total
from .effort import Effort
from .lab import values
from .relations import cost_of, dense_relation, directions, monomials, simplest, sparse_relation
from .views import OUTER, PRODUCT, QUADRATIC, View, in_degrees, parsed, views
from .writing import Factors, agrees, assembled, factored, polynomial, quadratic_root, summed

_EXP = "exp(x0)"
_EITHER_WAY = ("1 + x0", "1 - x0", "log(x0)")  # the same, but for a monomial, if x0 is inverted
# Functions of a monomial, and how unusual each is.
_FACTORS = {
    **{
        f"1 {sign} {k}x0": r for sign in "+-" for k, r in {"": 0, "2*": 2, "3*": 3, "4*": 3}.items()
    },
    **{
        f"{name}({k}x0)": rarity
        for name in ("sin", "cos")
        for k, rarity in {"": 1, "1/2*": 2, "2*": 3, "pi*": 2.5, "2*pi*": 2.5}.items()
    },
    _EXP: 1,
    "1 - exp(-x0)": 2,
    "1 + exp(-x0)": 3,
    "log(x0)": 1.5,
    "log(1 + x0)": 2,
    "tanh(x0)": 3,
    "atan(x0)": 3,
}

_COMMON = 3.0  # views up to this cost get large libraries, and further tries
_MOST_GROUPS = 8


def factorised(
    view: View, table: Floats, x: Floats, y: Floats, effort: Effort
) -> Expression | None:
    """`table` holds the view's bases at the points `x`."""
    free = np.column_stack([np.log(np.abs(table)), np.ones(len(y))])
    if not (table.all() and y.all()) or len(y) < free.shape[1] + 6:
        return None
    is_large, half = view.cost < 3, directions(table.shape[1], 100)
    exponents, kinds = np.vstack([half, -half]), list(_FACTORS)
    costs = np.add.outer(list(_FACTORS.values()), cost_of(exponents))
    costs[np.isin(kinds, _EITHER_WAY), len(half) :] = np.inf
    chosen = np.sort(
        np.argsort(costs, None, "stable")[: min(350 * len(free.T), 900) if is_large else 250]
    )
    chosen = chosen[np.isfinite(costs.flat[chosen])]
    which, rows = np.divmod(chosen, len(exponents))
    terms, logs = monomials(table, exponents), [np.log(np.abs(y))[:, None]]
    effort.spend(3000 + 0.06 * len(y) * len(chosen))
    for place, kind in enumerate(kinds):
        part = terms[:, rows[which == place]]
        sizes = np.abs(values(parsed(kind), part.reshape(-1, 1))).reshape(part.shape)
        logs.append(part if kind == _EXP else np.log(sizes))
    columns = np.hstack(logs)
    columns[:, ~(np.abs(columns) < 1e9).all(axis=0)] = 0

    # What a power law explains is taken out of every column.
    rest = np.linalg.svd(free)[0][:, free.shape[1] :].T @ columns
    sizes = np.mean(rest**2, axis=0)
    priors = np.where(sizes > 1e-16, np.exp(-np.append(-3, costs.flat[chosen])) / sizes, 0)
    relation = sparse_relation(rest[:, :1], rest[:, 1:], priors, 54 if is_large else 32, effort)
    if relation is None:
        return None
    is_right, error = relation.columns > 0, max(10 * relation.tolerance, 1e-9)
    used = relation.columns[is_right]
    slopes = -relation.weights[is_right] / relation.weights[~is_right]
    trend = np.linalg.lstsq(free, columns[:, 0] - columns[:, used] @ slopes)[0].tolist()
    bases, rates = list(map(parsed, view.bases)), []
    factors: Factors = [(base, exponent_near(trend[k], error)) for k, base in enumerate(bases)]
    for column, slope in zip(used - 1, slopes.tolist(), strict=True):
        kind, term = kinds[which[column]], monomial(bases, exponents[rows[column]])
        if kind == _EXP:
            rates.append(times(snapped(slope, error), term))
        else:
            factors.append((parsed(kind).substitute({"x0": term}), exponent_near(slope, error)))
    factors += [(apply("exp", total(rates)), Fraction(1))] if rates else []
    return assembled(factors, bases, x, y, relation.tolerance)


def _is_circular(view: View) -> bool:
    return view.outer[:3] in ("sin", "cos", "tan")


class ExactSearch:
    """Goes through the views from the likeliest on. Each call of `run` resumes."""

    def __init__(self, x: Floats, y: Floats, rng: np.random.Generator) -> None:
        order = rng.permutation(len(y))  # so that any few rows are spread well
        self._x, self._y, self._rng = x[order], y[order], rng
        self._columns: dict[str, Floats] = {}
        self._tries = self._schedule()

    def run(self, effort: Effort) -> Iterator[Expression]:
        while effort.remains and (attempt := next(self._tries, None)):
            view, is_retry = attempt
            effort.spend(400)
            table = np.column_stack([self._column(base) for base in view.bases])
            if not (np.abs(table) < 1e24).all():
                continue
            try:
                if view.power == PRODUCT:
                    found = factorised(view, table, self._x, self._y, effort)
                else:
                    found = self._ratio(view, table, is_retry, effort)
            except np.linalg.LinAlgError:  # the view's numbers are too extreme
                continue
            if found and agrees(values(found, self._x), self._y):
                yield found

    def _schedule(self) -> Iterator[tuple[View, bool]]:
        """Every so often a common view comes again, with another library."""
        if len(self._y) < 6 or not 0 < self._x.shape[1] <= _MOST_GROUPS:
            return
        sizes = np.abs(self._x)
        degrees = np.flatnonzero((np.median(sizes, axis=0) > 7) & (sizes.max(axis=0) <= 360))
        every = in_degrees(views(self._x.shape[1]), degrees.tolist())
        common = [view for view in every if view.cost <= _COMMON and view.power != PRODUCT]
        odds = np.exp([-1.5 * view.cost for view in common])
        period = 12 if self._x.shape[1] < 3 else 5
        for place, view in enumerate(every, start=1):
            yield view, False
            if place % period == 0:
                yield common[self._rng.choice(len(common), p=odds / odds.sum())], True

    def _column(self, base: str) -> Floats:
        if base not in self._columns:
            self._columns[base] = values(parsed(base), self._x)
        return self._columns[base]

    def _ratio(
        self, view: View, table: Floats, is_retry: bool, effort: Effort
    ) -> Expression | None:
        x, y, size = self._x, self._y, len(view.bases)
        if _is_circular(view) and np.abs(y).max() > 360:
            return None
        y = y / values(self._unit(view), x)
        inner = y if view.outer == "x0" else values(parsed(view.outer), y[:, None])
        if not np.isfinite(inner**4).all() or np.ptp(inner) <= 1e-7 * np.abs(inner).max():
            return None
        is_large = is_retry or view.cost < (3 if view.power == QUADRATIC else 2)
        count = min((50 if is_large else 22) * size, 300 if is_large else 110)
        above = below = simplest(size, count)
        costs = cost_of(above)
        if is_retry and table.all() and inner.all():  # with some bases inverted, and the trend out
            above = below = above * self._rng.choice([1, -1], size)
            logs = np.column_stack([np.log(np.abs(table)), np.ones(len(y))])
            trend = np.linalg.lstsq(logs, abs(view.power) * np.log(np.abs(inner)))[0][:-1]
            if view.power != QUADRATIC:
                above = above + (trend.clip(-6, 6) * self._rng.random(size)).round().astype(int)
            costs = costs * self._rng.uniform(0.5, 1.2) + self._rng.normal(0, 0.5, len(costs))
        powers = (1, 2) if view.power == QUADRATIC else (view.power,)
        right, lower = monomials(table, above), monomials(table, below)
        left = np.hstack([lower * inner[:, None] ** k for k in powers])
        typical = np.median(np.abs(inner))
        spreads = [np.mean(lower**2, 0) * typical ** (2 * k) for k in powers]
        priors = np.tile(np.exp(-costs), len(powers) + 1) / np.hstack(
            [*spreads, np.mean(right**2, 0)]
        )
        relation = dense_relation(left, right, np.tile(costs, len(powers) + 1), effort)
        relation = relation or sparse_relation(left, right, priors, 54 if is_large else 32, effort)
        if relation is None:
            return None
        blocks, rows = np.divmod(relation.columns, len(above))
        tolerance, bases = relation.tolerance, list(map(parsed, view.bases))
        *lefts, top = (
            polynomial(exponents[rows[blocks == k]], relation.weights[blocks == k])
            for k, exponents in enumerate([*[below] * len(powers), above])
        )
        if view.power == QUADRATIC:
            return self._inverted(view, quadratic_root([top, *lefts], bases, x, inner, tolerance))
        if view.power == 1 and len(lefts[0]) == 1 and view.outer == "x0" and len(top) > 2:
            ((shift, lead),) = lefts[0].items()
            terms = {tuple(np.subtract(e, shift).tolist()): -w / lead for e, w in top.items()}
            return summed(terms, bases, tolerance)
        factors: Factors = [
            (factor, sign * exponent / view.power)
            for sign, side in ((1, top), (-1, lefts[0]))
            for factor, exponent in factored(side, bases, tolerance)
        ]
        return self._inverted(view, assembled(factors, bases, x, inner, tolerance))

    def _unit(self, view: View) -> Expression:
        """An angle beyond a full turn in radians is taken to be in degrees."""
        return parsed("180/pi") if _is_circular(view) and np.abs(self._y).max() > 2 * np.pi else ONE

    def _inverted(self, view: View, inner: Expression | None) -> Expression | None:
        if inner is None:
            return None
        unit = self._unit(view)
        branches = (
            times(unit, parsed(each).substitute({"x0": inner})) for each in OUTER[view.outer]
        )
        return next((each for each in branches if agrees(values(each, self._x), self._y)), None)
