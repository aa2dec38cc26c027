"""A tree's neighbours. Score tests pick the few of thousands of additions that are worth a fit."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats

from ..effort import Effort
from . import kernels as k
from .fits import Fit, Table
from .kernels import KIND, SIGN
from .library import Library, signs_of
from .rearrangements import Rearrangements
from .trees import Tree

Reals = NDArray[np.floating]  # single precision is enough to screen
Proposal = tuple[float, Callable[[], Tree]]  # its expected gain in score, and how to make it

_ADDITIONS, _EXPONENTS, _REARRANGEMENTS = 14, 4, 5
_NESTED_FACTORS, _TERMS = 2500, 250  # of the library, at a site other than the whole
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
        if others := list(Rearrangements(tree, self._table, rng).each(is_thorough)):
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
        shares = (left + self._floor / 2) / (self._squares + self._floor / 2)
        gains = -self._freedom / 2 * np.log(shares)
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
        logs, slopes = np.log(np.abs(total) + 1e-300), state[k.ADJOINTS, factor] * total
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


def _leading(gains: Floats, count: int) -> list[int]:
    places = np.argpartition(-gains, min(count, len(gains) - 1))[:count]
    return [place for place in places[np.argsort(-gains[places])].tolist() if gains[place] > -1e9]


def _best(proposals: Iterator[Proposal] | list[Proposal], count: int) -> Iterator[Tree]:
    return (make() for _, make in sorted(proposals, key=lambda each: -each[0])[:count])
