"""Moves that keep a tree's curve about as it is, and change how it is made."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from boxlab.core.data import Floats

from ..effort import Effort
from . import kernels as k
from .fits import Table
from .kernels import KIND, PARENT, SIGN
from .trees import Tree

_SATURATING = (k.RISE, k.TANH, k.ATAN, k.LOG1P, k.ROOT, k.SIN, k.ASIN, k.TAN, k.SINH)
# Near 0, a function is in proportion to x**lead * (1 + bend * x**order): lead, order and bend.
_SERIES = {
    **{k.SUM: (0, 1, 1), k.EXP: (0, 1, 1), k.COS: (0, 2, -1 / 2), k.COSH: (0, 2, 1 / 2)},
    **{k.RISE: (1, 1, 1 / 2), k.LOG1P: (1, 1, -1 / 2), k.ROOT: (1, 1, -1 / 4)},
    **{k.SIN: (1, 2, -1 / 6), k.ASIN: (1, 2, 1 / 6), k.SINH: (1, 2, 1 / 6)},
    **{k.TAN: (1, 2, 1 / 3), k.ATAN: (1, 2, -1 / 3), k.TANH: (1, 2, -1 / 3)},
}
# The inverse of each outer function, and its largest value.
_INVERSES: dict[int, tuple[Callable[[Floats], Floats], float]] = {
    k.ATAN: (np.tan, np.pi / 2),
    k.ASIN: (np.sin, np.pi / 2),
    k.ACOS: (np.cos, np.pi / 2),
    k.TANH: (np.arctanh, 1),
    k.RISE: (lambda y: np.log1p(-y), 1),
    k.LOG: (np.exp, 30),
}


class Rearrangements:
    def __init__(self, tree: Tree, table: Table, rng: np.random.Generator) -> None:
        self._tree, self._table, self._rng = tree, table, rng
        self._state = np.nan_to_num(table.state(tree), posinf=0, neginf=0)
        self._used = table.variables_of(tree)
        self._outer = self._used | (tree.weights[0] != 0)

    def each(self, is_thorough: bool) -> Iterator[Callable[[], Tree]]:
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
                angle[0] = np.log(base.turn) + bases.centre[1 + base.variable]
                angle[1 + base.variable] = 1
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
        outer, power = tree.nodes[factor, PARENT], tree.weights[factor, 0]
        sign = tree.nodes[term, SIGN]
        old_lead, old_order, old_bend = _SERIES[tree.nodes[factor, KIND]]
        lead, order, bend = _SERIES[kind]
        if tree.children(term):
            return self._of_another_kind(factor)
        bent = power * old_bend * sign**old_order / bend
        new_power = np.sign(bent) if order == 2 else self._rng.choice([1, 1, -1])
        tree.weights[outer] += power * old_lead * tree.weights[term]
        tree.weights[term] *= old_order / order
        tree.weights[term, 0] += np.log(abs(bent) + 1e-300) / order
        tree.weights[outer] -= new_power * lead * tree.weights[term]
        tree.nodes[term, SIGN] = -1 if order == 1 and bent * new_power < 0 else 1
        tree.nodes[factor, KIND] = kind
        tree.weights[factor, 0], tree.free[factor, 0] = new_power, False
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
        is_left = tree.children(factor)
        return tree.moved(term, other) if is_left else tree.dropped(factor)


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
