"""A tree's neighbours. Score tests pick the few of thousands of additions that are worth a fit."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats

from ..effort import Effort
from . import kernels as k
from .kernels import KIND, PARENT, SIGN
from .library import Library, signs_of
from .trees import Fit, Table, Tree

Reals = NDArray[np.floating]  # single precision is enough to screen
Proposal = tuple[float, Callable[[], Tree]]  # its expected gain in score, and how to make it

_ADDITIONS, _EXPONENTS, _REARRANGEMENTS = 14, 4, 5
_NESTED_FACTORS, _TERMS = 2500, 250  # of the library, at a site other than the whole
_SATURATING = (k.RISE, k.TANH, k.ATAN, k.LOG1P, k.ROOT, k.SIN, k.ASIN, k.TAN, k.SINH)
# Near 0, a function is in proportion to x**lead * (1 + bend * x**order): lead, order and bend.
_SERIES = {
    **{k.SUM: (0, 1, 1), k.EXP: (0, 1, 1), k.COS: (0, 2, -1 / 2), k.COSH: (0, 2, 1 / 2)},
    **{k.RISE: (1, 1, 1 / 2), k.LOG1P: (1, 1, -1 / 2), k.ROOT: (1, 1, -1 / 4)},
    **{k.SIN: (1, 2, -1 / 6), k.ASIN: (1, 2, 1 / 6), k.SINH: (1, 2, 1 / 6)},
    **{k.TAN: (1, 2, 1 / 3), k.ATAN: (1, 2, -1 / 3), k.TANH: (1, 2, -1 / 3)},
}
_INVERSES: dict[
    int, tuple[Callable[[Floats], Floats], float]
] = {  # and the largest value of each function
    k.ATAN: (np.tan, np.pi / 2),
    k.ASIN: (np.sin, np.pi / 2),
    k.ACOS: (np.cos, np.pi / 2),
    k.TANH: (np.arctanh, 1),
    k.RISE: (lambda y: np.log1p(-y), 1),
    k.LOG: (np.exp, 30),
}
_SHARES = np.array([0.0, 0.25, 0.5, 0.75, 1.0], np.float32)[:, None]


class Neighbours:
    def __init__(
        self, fit: Fit, table: Table, library: Library, rng: np.random.Generator, effort: Effort
    ) -> None:
        self._tree, self._table, self._library = fit.tree, table, library
        self._rng, self._effort = rng, effort
        self._state = state = np.nan_to_num(table.state(fit.tree), posinf=0, neginf=0)
        self._used = table.variables_of(fit.tree)
        self._outer = self._used | (fit.tree.weights[0] != 0)
        # A new part is scored by what is left once the constants and outer exponents follow it.
        rows, columns = np.nonzero(fit.tree.copy().freed(0, self._outer).free)
        slopes = state[k.SLOPES, rows] * table.logs[columns]
        axes, sizes, _ = np.linalg.svd(slopes.T, full_matrices=False)
        self._axes = (axes * sizes / np.hypot(sizes, fit.scale / 3)).T
        errors = ((table.y[0] - state[k.LOGS, 0]) / fit.scale).clip(-1e3, 1e3)
        self._left = errors - errors @ self._axes.T @ self._axes
        self._squares, self._scale = max(float(self._left @ errors), 1e-9), fit.scale
        self._freedom = max(table.count - len(rows) - 1, 2)
        self._floor = self._freedom * (table.noise / fit.scale) ** 2

    def trees(self, is_algebraic: bool, is_thorough: bool) -> Iterator[Tree]:
        tree, rng = self._tree, self._rng
        yield from (self._table.without(tree, row).freed(0, self._outer) for row in tree.terms[1:])
        yield self._table.relaxed(tree)
        yield from _best(self._exponents(), _EXPONENTS)
        additions = [each for term in tree.terms for each in self._factors(term, is_algebraic)]
        additions += [each for factor in tree.factors for each in self._terms(factor)]
        if tree.factors:
            additions += [each for power in (1, -1) for each in self._summands(power)]
        noisy = [(gain + 1.5 * rng.gumbel(), make) for gain, make in additions]
        yield from (each.freed(0, self._outer) for each in _best(noisy, _ADDITIONS))
        if others := list(self._rearrangements(is_thorough)):
            for place in rng.permutation(len(others))[: None if is_thorough else _REARRANGEMENTS]:
                yield others[place]()

    def _tested(
        self, columns: Reals, slopes: Floats, squared: Reals | None = None
    ) -> tuple[Floats, Floats]:
        """For each of `columns` times `slopes`: the gain in log-likelihood, and its coefficient."""
        unit = np.abs(slopes).max() + 1e-300
        slopes = slopes / unit
        sizes = (slopes**2).astype(columns.dtype) @ (columns**2 if squared is None else squared)
        along = (np.vstack([self._left, self._axes]) * slopes).astype(columns.dtype) @ columns
        own = np.maximum(sizes - np.einsum("ij,ij->j", along[1:], along[1:]), 0)
        own += 3e-6 * sizes + min((self._scale / unit / 5) ** 2, 1e20) + 1e-30
        ratios = along[0] / own
        left = np.maximum(self._squares - ratios * along[0], 1e-3 * self._squares)
        gains = (
            -self._freedom
            / 2
            * np.log((left + self._floor / 2) / (self._squares + self._floor / 2))
        )
        self._effort.spend(60 + columns.size * (0.0008 + 6e-5 * len(along)) + 0.012 * len(gains))
        return np.nan_to_num(gains, nan=-np.inf), ratios.astype(float) * (self._scale / unit)

    def _exponents(self) -> Iterator[Proposal]:
        """One that is fixed is fitted."""
        tree, table = self._tree, self._table
        is_term = tree.nodes[:, [KIND]] == k.TERM
        is_first = np.arange(len(table.logs)) == 0
        is_open = ~tree.free & np.where(
            is_term, ~is_first, is_first & (tree.nodes[:, [KIND]] != k.EXP)
        )
        rows, bases = np.nonzero(is_open)
        if not len(rows):
            return
        columns = self._state[k.SLOPES, rows] * table.logs[bases]
        gains = self._tested(columns.T, np.ones(table.count))[0]
        gains -= (tree.weights[rows, bases] == 0) * (2 + table.bases.traits[k.RARITY, bases])

        def freed(row: int, base: int) -> Tree:
            new = tree.copy().freed(0, self._outer)
            new.free[row, base] = True
            if base:  # it may take the place of another base of its variable
                is_kin = table.bases.variables == table.bases.variables[base]
                new.freed(row, is_kin & (tree.weights[row] != 0))
            return new

        gains += self._rng.gumbel(size=len(gains))
        for place in np.argsort(-gains)[:_EXPONENTS].tolist():
            yield gains[place], partial(freed, rows[place], bases[place])

    def _factors(self, term: int, is_algebraic: bool) -> Iterator[Proposal]:
        library, table = self._library, self._table
        count = _NESTED_FACTORS if term else len(library.costs)
        gains, powers = self._tested(
            library.columns[:, :count], self._state[k.SLOPES, term], library.squared[:, :count]
        )
        gains -= library.costs[:count] + (2 * k.NESTING_COST if term else 0)
        if is_algebraic:  # a faint exponential is as much a sum
            gains[library.entries[:count, 0] > k.EXP] = -np.inf
        if library.factor_signs is not None and not term:
            wanted = (table.y[1] * self._state[k.SIGNS, 0]).astype(np.float32)
            gains += 0.4 * (np.abs(library.factor_signs @ wanted) - abs(wanted.sum())).clip(-20)
        seen = set()
        for place in _leading(gains, 8 if term else 50):
            kind, sign, monomial, weight = library.entries[place].tolist()
            if (kind, sign, monomial) not in seen:
                seen.add((kind, sign, monomial))
                weights = library.monomials[int(monomial)]
                arguments = term, int(kind), powers[place], weights, weight, int(sign)
                yield gains[place], partial(self._with_factor, *arguments)

    def _with_factor(
        self, term: int, kind: int, power: float, monomial: Floats, weight: float, sign: int
    ) -> Tree:
        size, way = abs(power) + 1e-300, 1 if power > 0 else -1
        is_free = size > 0.2 and (self._rng.random() < 0.5 or not 0.6 < size < 1.5)
        if kind == k.EXP and size < 1 and self._rng.random() < 0.6:  # then it is as much a sum
            turn = 1 if self._rng.random() < 0.5 else -1
            kind, power, sign, weight = k.SUM, turn, way * turn, weight + np.log(size)
            is_free = False
        elif kind == k.EXP:
            power, sign, weight = 1, way, weight + np.log(size)
        elif not is_free:
            power, weight = way, weight + (np.log(size) if size < 0.2 and kind == k.SUM else 0)
        row, tree = len(self._tree.nodes), self._tree.with_factor(term, kind, power)
        tree = self._with_term(tree, row, monomial, weight, sign)
        if term:
            tree.freed(term, self._used & (monomial != 0))
        return tree.free_power(row) if is_free else tree

    def _with_term(self, tree: Tree, row: int, monomial: Floats, weight: float, sign: int) -> Tree:
        """Its exponents are only a start, if there are experiments enough to fit them."""
        weights = monomial.copy()
        weights[0] = weight
        tree = tree.with_term(row, weights, sign, self._table.bases.is_rate)
        chance = self._rng.random()
        if chance < 0.3 and self._freedom > 3 * self._used.sum():
            tree.freed(-1, self._used)
        return tree.freed(-1, weights != 0) if chance < 0.7 else tree

    def _monomials(self, rows: list[int]) -> tuple[Floats, Floats]:
        """The library's, and these terms' times a variable. Also their costs."""
        library, bases = self._library, self._table.bases
        steps = np.eye(len(bases))[self._used if bases.size > 8 else bases.is_variable]
        steps = np.vstack([np.zeros(len(bases)), steps, -steps])
        own = np.where(bases.is_rate, self._tree.weights[rows], np.rint(self._tree.weights[rows]))
        own[:, 0] = 0
        near = (own[:, None] + steps).reshape(-1, len(bases))
        costs = np.r_[library.monomial_costs[:_TERMS], 2 * (near != 0).sum(axis=1)]
        return np.vstack([library.monomials[:_TERMS], near]), costs

    def _added(
        self, monomials: Floats, costs: Floats, logs: Floats, signs: Floats, slopes: Floats
    ) -> Iterator[tuple[float, Floats, float, int]]:
        """To a sum with these logs and signs: the gain, the monomial, its weight and its sign."""
        relative = (monomials @ self._table.logs - logs).T.astype(np.float32)
        low, high = relative.min(axis=0), relative.max(axis=0)
        weights = np.vstack([-high - 1 + (high - low + 1) * _SHARES, -high - 0.7, -high - 0.05])
        ways = np.array([1] * len(_SHARES) + [-1, -1], np.float32) * np.sign(signs.sum() + 0.5)
        shares = np.exp(np.minimum(relative[:, None] + weights, 80)) * ways[:, None].astype(
            np.float32
        )
        shares *= (signs_of(monomials, self._table) * signs).T[:, None].astype(np.float32)
        columns = np.log(np.abs(1 + shares) + np.float32(1e-20)).reshape(len(logs), -1)
        self._effort.spend(150 + 0.008 * columns.size)
        gains, sizes = (each.reshape(weights.shape) for each in self._tested(columns, slopes))
        gains = np.where(sizes > 0, gains, -np.inf)
        gains[len(_SHARES) :] -= k.MINUS_COST
        best, gains = gains.argmax(axis=0), gains.max(axis=0) - costs
        for place in _leading(gains, 5):
            size = max(sizes[best[place], place], 1e-300)
            weight = weights[best[place], place] + (np.log(size) if size < 0.5 else 0)
            yield gains[place], monomials[place], weight, int(ways[best[place]])

    def _terms(self, factor: int) -> Iterator[Proposal]:
        tree, state = self._tree, self._state
        total = state[k.SUMS, factor] + (tree.nodes[factor, KIND] == k.SUM)
        logs, slopes = np.log(np.abs(total) + 1e-300), state[k.PULLS, factor] * total
        monomials, costs = self._monomials(tree.children(factor))

        def made(monomial: Floats, weight: float, sign: int) -> Tree:
            new = self._with_term(tree, factor, monomial, weight, sign)
            if self._rng.random() < 0.6:
                for row in tree.children(factor):
                    new.freed(row, tree.weights[row] != 0)
            return new.free_power(factor) if self._rng.random() < 0.6 else new

        for gain, monomial, weight, sign in self._added(
            monomials, costs, logs, np.sign(total), slopes
        ):
            yield gain, partial(made, monomial, weight, sign)

    def _summands(self, power: int) -> Iterator[Proposal]:
        """A term beside the whole, or with a power of -1, beside its inverse."""
        tree, state = (self._tree if power > 0 else self._tree.inverted()), self._state
        monomials, costs = self._monomials([0])
        monomials = np.vstack([np.zeros(monomials.shape[1]), power * monomials])

        def made(monomial: Floats, weight: float, sign: int) -> Tree:
            new = tree.wrapped(k.SUM, power)
            new.weights[0] = monomial
            new.weights[0, 0] = weight
            new.weights[2] -= new.weights[0]
            new.weights[0] *= power
            new.nodes[0, SIGN], new.nodes[2, SIGN] = sign, sign * new.nodes[2, SIGN]
            return new.freed([0, 2], self._outer | (monomial != 0))

        slopes = np.full(self._table.count, float(power))
        logs, signs = power * state[k.LOGS, 0], state[k.SIGNS, 0]
        for gain, monomial, weight, sign in self._added(
            monomials, np.r_[0, costs] + 2, logs, signs, slopes
        ):
            yield gain, partial(made, monomial, weight, sign)

    def _rearrangements(self, is_thorough: bool) -> Iterator[Callable[[], Tree]]:
        tree, kinds = self._tree, self._tree.nodes[:, KIND]
        yield self._saturated
        if any(self._table.bases.each[place].turn for place in np.nonzero(tree.weights[:, 1:])[1]):
            yield from [self._with_free_angles] * 2
        for factor in tree.factors:
            yield from [partial(self._of_another_kind, factor)] * 2
            if kinds[factor] in _SERIES and len(tree.children(factor)) == 1:
                others = self._rng.permutation(list(_SERIES))[: None if is_thorough else 3]
                yield from (partial(self._with_same_series, factor, kind) for kind in others)
            taken = [*tree.below(factor), tree.nodes[factor, PARENT]]
            if targets := [term for term in tree.terms if term not in taken]:
                yield partial(self._moved_factor, factor, self._rng.choice(targets))
            for term in tree.children(factor) if kinds[factor] == k.SUM else ():
                yield partial(self._anchored, term)
                if len(tree.children(factor)) > 1:
                    yield partial(self._split, term)
                for other in tree.children(tree.nodes[factor, PARENT]):
                    if other != factor and kinds[other] == k.SUM:
                        yield partial(self._merged, term, other)

    def _with_free_angles(self) -> Tree:
        """Each sine or cosine of a variable gets an argument of its own, with a fitted power."""
        tree, bases = self._tree.copy(), self._table.bases
        for row, place in np.argwhere(tree.weights[:, 1:]).tolist():
            if (base := bases.each[place]).turn:
                power, angle = tree.weights[row, place + 1], np.zeros(len(bases))
                tree.weights[row, 0] -= power * bases.centre[place + 1]
                tree.weights[row, place + 1], tree.free[row, place + 1] = 0, False
                angle[[0, 1 + base.variable]] = (
                    np.log(base.turn) + bases.centre[1 + base.variable],
                    1,
                )
                tree = tree.with_factor(row, k.SIN if base.formula.op == "sin" else k.COS, power)
                tree = tree.free_power(-1).with_term(len(tree.nodes) - 1, angle, 1, bases.is_rate)
                tree.freed(-1, angle != 0)
        return tree

    def _saturated(self) -> Tree:
        """The whole, or the whole without one factor, goes inside a function that starts as x."""
        tree, kind = self._tree, int(self._rng.choice(_SATURATING))
        if (factors := tree.children(0)) and self._rng.random() < 0.6:
            tree = self._table.without(tree, self._rng.choice(factors))
        largest = np.nanmax(self._table.state(tree)[k.LOGS, 0])
        tree = tree.wrapped(kind, 1)
        reach = -0.2 if kind in (k.SIN, k.ASIN, k.TAN) else self._rng.uniform(0, 3)
        tree.weights[2, 0] += reach - largest
        tree.nodes[2, SIGN] = -1 if kind == k.RISE else 1
        return tree.freed(2, self._outer).freed(0, self._outer & (self._rng.random() < 0.5))

    def _of_another_kind(self, factor: int) -> Tree:
        """With the same argument, but for a shift."""
        tree, rng = self._tree.copy(), self._rng
        odds = np.exp(-0.5 * np.array(list(k.KINDS.values())))
        tree.nodes[factor, KIND] = kind = rng.choice(len(odds), p=odds / odds.sum())
        terms, was = tree.children(factor), self._tree.nodes[factor, KIND]
        if (kind in _SATURATING) != (was in _SATURATING):  # x/(1 + x) is 1/(1 + 1/x)
            tree.weights[factor, 0] *= -1
            if len(terms) == 1 and rng.random() < 0.5:
                tree.weights[[*terms, *tree.children(terms[0])]] *= -1
        if kind == k.EXP:
            tree.weights[terms, 0] += np.log(abs(tree.weights[factor, 0]))
            tree.weights[factor, 0], tree.free[factor, 0] = np.sign(tree.weights[factor, 0]), False
        if k.RISE in (kind, was):
            tree.nodes[terms, SIGN] *= -1
        elif rng.random() < 0.3:  # 1 + x is nearly 1/(1 - x)
            tree.nodes[terms, SIGN] *= -1
            tree.weights[factor, 0] *= -1
        for row in terms if rng.random() < 0.5 else ():
            tree.freed(row, tree.weights[row] != 0)
        tree.freed(tree.nodes[factor, PARENT], self._used)
        return tree.free_power(factor) if rng.random() < 0.5 else tree

    def _with_same_series(self, factor: int, kind: int) -> Tree:
        """Another function, with the argument that makes the two agree while it is small."""
        tree, (term,) = self._tree.copy(), self._tree.children(factor)
        outer, power, sign = (
            tree.nodes[factor, PARENT],
            tree.weights[factor, 0],
            tree.nodes[term, SIGN],
        )
        (old_lead, old_order, old_bend), (lead, order, bend) = (
            _SERIES[each] for each in (tree.nodes[factor, KIND], kind)
        )
        if tree.children(term):
            return self._of_another_kind(factor)
        bent = power * old_bend * sign**old_order / bend
        new_power = np.sign(bent) if order == 2 else self._rng.choice([1, 1, -1])
        tree.weights[outer] += power * old_lead * tree.weights[term]
        tree.weights[term] *= old_order / order
        tree.weights[term, 0] += np.log(abs(bent) + 1e-300) / order
        tree.weights[outer] -= new_power * lead * tree.weights[term]
        tree.nodes[term, SIGN] = -1 if order == 1 and bent * new_power < 0 else 1
        tree.nodes[factor, KIND], tree.weights[factor, 0], tree.free[factor, 0] = (
            kind,
            new_power,
            False,
        )
        tree.freed([outer, term], tree.weights[term] != 0)
        return tree.free_power(factor) if kind == k.SUM else tree

    def _moved_factor(self, factor: int, term: int) -> Tree:
        tree, slopes = self._tree.copy(), self._state[k.SLOPES]
        tree.weights[factor, 0] *= np.sign(slopes[term] @ slopes[tree.nodes[factor, PARENT]] + 1e-9)
        tree.weights[term, 0] -= tree.weights[factor, 0] * np.median(self._state[k.LOGS, factor])
        tree.freed([0, term], self._used)
        return tree.free_power(factor).moved(factor, term)

    def _anchored(self, term: int) -> Tree:
        """The same law, with this term taken out of its sum: 1 + t + u is t (1 + 1/t + u/t)."""
        tree = self._tree.copy()
        if tree.children(term):
            return self._table.relaxed(tree)
        factor, own = tree.nodes[term, PARENT], tree.weights[term].copy()
        outer, siblings = tree.nodes[factor, PARENT], tree.children(factor)
        tree.weights[siblings] -= own
        tree.weights[term] = -own
        tree.weights[outer] += tree.weights[factor, 0] * own
        tree.nodes[[row for row in siblings if row != term], SIGN] *= tree.nodes[term, SIGN]
        if np.rint(tree.weights[factor, 0]) % 2:
            tree.nodes[outer, SIGN] *= tree.nodes[term, SIGN]
        return tree.freed([outer, *siblings], own != 0)

    def _split(self, term: int) -> Tree:
        """1 + t + u becomes (1 + t)(1 + u)."""
        factor, row = self._tree.nodes[term, PARENT], len(self._tree.nodes)
        parent, power = self._tree.nodes[factor, PARENT], self._tree.weights[factor, 0]
        tree = self._tree.with_factor(parent, k.SUM, power).free_power(row).free_power(factor)
        return tree.freed([0, term], self._used).moved(term, row)

    def _merged(self, term: int, other: int) -> Tree:
        """The term goes to another sum."""
        tree, factor = self._tree.copy(), self._tree.nodes[term, PARENT]
        if tree.weights[factor, 0] * tree.weights[other, 0] < 0:
            return self._table.relaxed(tree)
        tree.freed([0, term], self._used).free_power(other)
        tree.nodes[term, PARENT] = other
        return tree.moved(factor, tree.nodes[factor, PARENT] if tree.children(factor) else -2)


def outer_function(table: Table, rng: np.random.Generator, effort: Effort) -> Tree:
    """A function of a power law, as a fresh start. The outcome may be an angle in either unit."""
    sizes, kind = np.exp(table.y[0]), int(rng.choice(list(_INVERSES)))
    inverse, top = _INVERSES[kind]
    units = [unit for unit in (1, 2, 180 / np.pi) if 0.3 * top < sizes.max() / unit < top]
    unit = units[0] if units else sizes.max() / min(top, 3) * (1 + 10 ** rng.uniform(-2, 0))
    inner = Table(table.bases, table.x, inverse(sizes / unit), table.noise)
    tree = Tree.constant(len(table.bases)).freed(0, table.bases.is_variable)
    tree = inner.settle(tree, effort).tree.wrapped(kind, 1)
    tree.weights[0, 0] = np.log(unit)
    return tree


def _leading(gains: Floats, count: int) -> list[int]:
    places = np.argpartition(-gains, min(count, len(gains) - 1))[:count]
    return [place for place in places[np.argsort(-gains[places])].tolist() if gains[place] > -1e9]


def _best(proposals: Iterator[Proposal] | list[Proposal], count: int) -> Iterator[Tree]:
    return (make() for _, make in sorted(proposals, key=lambda each: -each[0])[:count])
