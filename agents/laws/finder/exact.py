"""Formulas that match noiseless data to the last digits, found through sparse relations."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np

from boxlab.core.data import Floats
from boxlab.expressions import Expression, parse
from boxlab.expressions.tree import apply

from .constants import ONE, exponent_near, monomial, snapped, times, total, written
from .effort import Effort
from .lab import values
from .lattices import cost_of, directions, simplest
from .relations import sparse_relation
from .views import OUTER, PRODUCT, QUADRATIC, View, views
from .writing import Factors, agrees, assembled, factored, polynomial, quadratic_root, summed

_COMMON = 3.0  # views up to this cost get large libraries, and further tries
_WEIGHTS = {Fraction(1): 0, Fraction(2): 2, Fraction(1, 2): 2, Fraction(3): 3, Fraction(1, 3): 3}
_MOST_GROUPS = 8
_parsed = lru_cache(maxsize=2**14)(parse)


class ExactSearch:
    """Goes through the views from the likeliest on. Each call of `run` resumes."""

    def __init__(self, x: Floats, y: Floats, rng: np.random.Generator) -> None:
        self._x, self._y, self._rng = x, y, rng
        self._columns: dict[str, Floats] = {}
        self._tries = self._schedule()

    def run(self, effort: Effort) -> Iterator[Expression]:
        while effort.remains and (attempt := next(self._tries, None)):
            view, is_retry = attempt
            effort.spend(400)
            table = np.column_stack([self._column(base) for base in view.bases])
            if not (np.abs(np.log(np.abs(table[table != 0]))) < 55).all():
                continue
            if view.power == PRODUCT:
                found = self._product(view, table, effort)
            else:
                found = self._ratio(view, table, is_retry, effort)
            if found and agrees(values(found, self._x), self._y):
                yield found

    def _schedule(self) -> Iterator[tuple[View, bool]]:
        """After the common views, every third try is one of them again, with another library."""
        if len(self._y) < 6 or not 0 < self._x.shape[1] <= _MOST_GROUPS:
            return
        every = views(self._x.shape[1])
        common = [view for view in every if view.cost <= _COMMON and view.power != PRODUCT]
        odds = np.exp([-1.5 * view.cost for view in common])
        for place, view in enumerate(every):
            yield view, False
            if place % 4 == 3:
                yield common[self._rng.choice(len(common), p=odds / odds.sum())], True

    def _column(self, base: str) -> Floats:
        if base not in self._columns:
            self._columns[base] = values(_parsed(base), self._x)
        return self._columns[base]

    def _ratio(
        self, view: View, table: Floats, is_retry: bool, effort: Effort
    ) -> Expression | None:
        x, y, size = self._x, self._y, len(view.bases)
        inner = y if view.outer == "x0" else values(_parsed(view.outer), y[:, None])
        if view.outer[:3] in ("sin", "cos", "tan") and np.abs(y).max() > 2 * np.pi:
            return None
        if not np.isfinite(inner).all() or np.ptp(inner) <= 1e-7 * np.abs(inner).max():
            return None
        is_large = is_retry or view.cost <= 2
        count = min((60 if is_large else 30) * size, 400 if is_large else 160)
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
        right, lower = _monomials(table, above), _monomials(table, below)
        left = np.hstack([lower * inner[:, None] ** k for k in powers])
        typical = np.median(np.abs(inner))
        spreads = [np.mean(lower**2, 0) * typical ** (2 * k) for k in powers]
        priors = np.tile(np.exp(-costs), len(powers) + 1) / np.hstack(
            [*spreads, np.mean(right**2, 0)]
        )
        relation = sparse_relation(left, right, priors, 18 if is_large else 12, effort)
        if relation is None:
            return None
        blocks, rows = np.divmod(relation.columns, len(above))
        tolerance, bases = relation.tolerance, list(map(_parsed, view.bases))
        *lefts, top = (
            polynomial(exponents[rows[blocks == k]], relation.weights[blocks == k])
            for k, exponents in enumerate([*[below] * len(powers), above])
        )
        if view.power == QUADRATIC:
            return quadratic_root([top, *lefts], bases, x, y, tolerance)
        if view.power == 1 and len(lefts[0]) == 1 and view.outer == "x0" and len(top) > 2:
            ((shift, lead),) = lefts[0].items()
            terms = {tuple(np.subtract(e, shift).tolist()): -w / lead for e, w in top.items()}
            return summed(terms, bases, tolerance)
        factors: Factors = [
            (factor, sign * exponent / view.power)
            for sign, side in ((1, top), (-1, lefts[0]))
            for factor, exponent in factored(side, bases, tolerance)
        ]
        if (found := assembled(factors, bases, x, inner, tolerance)) is None:
            return None
        branches = (_parsed(text).substitute({"x0": found}) for text in OUTER[view.outer])
        return next((each for each in branches if agrees(values(each, x), y)), None)

    def _product(self, view: View, table: Floats, effort: Effort) -> Expression | None:
        """log |y| as a sparse sum of logarithms of bases and binomials, and of monomials."""
        x, y, bases = self._x, self._y, list(map(_parsed, view.bases))
        if not (table.all() and y.all()):
            return None
        half = directions(len(bases), min(25 * len(bases), 120 if view.cost < 3 else 50))
        terms, costs = _monomials(table, half), cost_of(half)
        weights = [sign * weight for weight in _WEIGHTS for sign in (1, -1)]
        blocks = [np.log(np.abs(1 + float(weight) * terms)) for weight in weights]
        blocks += [terms, 1 / terms]
        rarities = [*(_WEIGHTS[abs(weight)] for weight in weights), 1, 1]
        free = np.column_stack([np.log(np.abs(table)), np.ones(len(y))])
        logs = np.column_stack([np.log(np.abs(y)), *blocks]).clip(-1e12, 1e12)
        # What a power law explains is taken out of every column.
        rest = np.linalg.svd(free)[0][:, free.shape[1] :].T @ logs
        if len(rest) < 6:
            return None
        sizes = np.mean(rest**2, axis=0)
        priors = np.exp(-np.concatenate([[-3], *(costs + rarity for rarity in rarities)]))
        priors = np.where(sizes > 1e-16, priors / (sizes + 1e-300), 0)
        if (relation := sparse_relation(rest[:, :1], rest[:, 1:], priors, 12, effort)) is None:
            return None
        is_right, error = relation.columns > 0, max(10 * relation.tolerance, 1e-9)
        columns = relation.columns[is_right]
        slopes = -relation.weights[is_right] / relation.weights[~is_right]
        trend = np.linalg.lstsq(free, logs[:, 0] - logs[:, columns] @ slopes)[0][:-1]
        factors: Factors = [(b, exponent_near(e, error)) for b, e in zip(bases, trend.tolist())]  # noqa: B905
        rates = []
        for column, slope in zip(columns.tolist(), slopes.tolist(), strict=True):
            block, row = divmod(column - 1, len(half))
            if block < len(weights):
                binomial = total([ONE, times(written(weights[block]), monomial(bases, half[row]))])
                factors.append((binomial, exponent_near(slope, error)))
            else:
                exponents = half[row] if block == len(weights) else -half[row]
                rates.append(times(snapped(slope, error), monomial(bases, exponents)))
        factors += [(apply("exp", total(rates)), Fraction(1))] if rates else []
        return assembled(factors, bases, x, y, relation.tolerance)


def _monomials(table: Floats, exponents: Floats) -> Floats:
    low, high = int(exponents.min()), int(exponents.max())
    powers = table.T[:, :, None] ** np.arange(low, high + 1)
    return np.asarray(np.prod([each[:, e - low] for each, e in zip(powers, exponents.T)], axis=0))  # noqa: B905
