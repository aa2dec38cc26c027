"""Formulas as trees of terms and factors, the edits of them, and their fits to a table."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.kernels import Ints

from ..effort import Effort
from . import kernels
from .bases import Bases
from .kernels import EXP, KIND, LOGS, PARENT, SIGN, SIGNS, SLOPES, SUM, SUMS, TERM, Flags

ROUNDING = 1e-14  # stands in for the noise where there is none
NEAR = 1e-6  # the most that a simulator's rounding is expected to give
_EXACT = 3e-11, 1e-13  # the errors of a form that fits exact data, loosely and strictly
_STEEPEST = 15.0  # a slope in a term's logarithm, beyond which a zero or a pole is near
_ALARM = 0.001, 0.05  # and under noise, the chance that the law itself is taken not to fit


class Tree(NamedTuple):
    """A term is a monomial times factors, and a factor is a power of a function of a sum of terms.

    Each has a row, after its parent's, and row 0 is the whole. A term's weights are the logarithm
    of its coefficient, then its exponent of each base. A factor's first weight is its power.
    """

    nodes: Ints  # the parent, the kind and the sign
    weights: Floats
    free: Flags  # the weights that are fitted

    @classmethod
    def constant(cls, width: int) -> "Tree":
        return cls(np.array([[-1, TERM, 1]]), np.zeros((1, width)), np.arange(width)[None] == 0)

    def copy(self) -> "Tree":
        return Tree(self.nodes.copy(), self.weights.copy(), self.free.copy())

    @property
    def terms(self) -> list[int]:
        return [row for row, kind in enumerate(self.nodes[:, KIND].tolist()) if kind == TERM]

    @property
    def factors(self) -> list[int]:
        return [row for row, kind in enumerate(self.nodes[:, KIND].tolist()) if kind != TERM]

    @property
    def parts(self) -> list[int]:
        """What can be taken out: each factor, and each term that is not alone in its sum."""
        parents = self.nodes[:, PARENT].tolist()
        return self.factors + [row for row in self.terms if parents.count(parents[row]) > 1]

    @property
    def is_algebraic(self) -> bool:
        return bool(max(self.nodes[:, KIND].tolist()) <= SUM)

    @property
    def form(self) -> frozenset[bytes]:
        """The same for trees that differ only in their fitted weights and their order of rows."""
        rows = np.concatenate((self.nodes, np.where(self.free, 99, self.weights + 0.0)), axis=1)
        marks, rows[:, PARENT] = [b""], 0
        for row, parent in zip(rows, self.nodes[:, PARENT].tolist(), strict=True):
            marks.append(marks[parent + 1] + row.tobytes())
            marks[-1] += b"+" * marks[:-1].count(marks[-1])
        return frozenset(marks)

    def children(self, row: int) -> list[int]:
        return [child for child, up in enumerate(self.nodes[:, PARENT].tolist()) if up == row]

    def below(self, row: int) -> list[int]:
        """The row and all that descend from it."""
        found = [row]
        for child, parent in enumerate(self.nodes[:, PARENT].tolist()):
            if parent in found:
                found.append(child)
        return found

    def with_term(self, factor: int, weights: Floats, sign: int, is_rate: Flags) -> "Tree":
        free = is_rate & (weights != 0)
        free[0] = True
        return self._with((factor, TERM, sign), weights, free)

    def with_factor(self, term: int, kind: int, power: float) -> "Tree":
        """It has no terms yet."""
        weights = np.zeros(self.weights.shape[1])
        weights[0] = power
        return self._with((term, kind, 1), weights, np.zeros(len(weights), bool))

    def _with(self, node: tuple[int, int, int], weights: Floats, free: Flags) -> "Tree":
        return Tree(
            np.concatenate((self.nodes, [node])),
            np.concatenate((self.weights, weights[None])),
            np.concatenate((self.free, free[None])),
        )

    def moved(self, row: int, parent: int) -> "Tree":
        """With the row under another parent. What no longer hangs from the whole is dropped."""
        parents = self.nodes[:, PARENT].tolist()
        parents[row] = parent
        order = [parents.index(-1)]
        for each in order:
            order += [child for child, up in enumerate(parents) if up == each]
        nodes = self.nodes[order]
        nodes[1:, PARENT] = [order.index(parents[each]) for each in order[1:]]
        nodes[0, PARENT] = -1
        return Tree(nodes, self.weights[order], self.free[order])

    def wrapped(self, kind: int, power: float) -> "Tree":
        """A constant times a function of the whole, which is then in row 2."""
        outer = Tree.constant(self.weights.shape[1]).with_factor(0, kind, power)
        nodes = self.nodes.copy()
        nodes[:, PARENT] += 2
        inner = nodes, self.weights, self.free
        return Tree(*(np.concatenate(pair) for pair in zip(outer, inner, strict=True)))

    def inverted(self) -> "Tree":
        tree = self.copy()
        tree.weights[[0, *self.children(0)]] *= -1
        return tree

    def freed(self, row: int | list[int], bases: Flags) -> "Tree":
        """Itself, changed so that these exponents are fitted."""
        self.free[row] |= bases
        return self

    def free_power(self, factor: int) -> "Tree":
        """Itself, changed. An exponential's power would only repeat its terms' weights."""
        self.free[factor, 0] = self.nodes[factor, KIND] != EXP
        return self


@dataclass(eq=False)
class Fit:
    tree: Tree
    score: float  # the log posterior probability of the form, up to a constant
    cost: float  # minus its log prior probability
    squares: float  # of the errors in log |y|
    scale: float  # of those errors: the noise, or else the misfit
    root: Floats  # the Cholesky factor of the free weights' precision
    curve: tuple[int, int]  # about the same for forms that leave the same errors
    has_pole: bool = False
    visits: int = 0  # by the search

    @property
    def size(self) -> int:
        return len(self.root)


class Table:
    """Experiments, as the kernels take them. An outcome of 0 has no logarithm, and is left out.

    At the `probes`, a law that has shown one sign is expected to keep it, and to have a value.
    """

    def __init__(
        self, bases: Bases, x: Floats, y: Floats, noise: float, probes: Floats | None = None
    ) -> None:
        self.bases, self.noise = bases, max(noise, ROUNDING)
        self.x, y = x[y != 0], y[y != 0]
        self.count, self.y = len(y), np.array([np.log(np.abs(y)), np.sign(y)])
        self.logs, self.signs = bases.at(self.x)
        self.has_both_signs = len(set(self.y[1])) > 1
        probes = None if self.has_both_signs else probes
        self._probes = None if probes is None else bases.at(np.vstack([self.x, probes]))

    def state(self, tree: Tree, at: tuple[Floats, Floats] | None = None) -> Floats:
        """As `kernels.run` fills it, at the experiments or at other values of the bases."""
        logs, signs = at or (self.logs, self.signs)
        state = np.empty((5, len(tree.nodes), logs.shape[1]))
        kernels.run(tree.nodes, tree.weights, logs, signs, state)
        return state

    def without(self, tree: Tree, row: int) -> Tree:
        """A copy without a factor or a term, whose average effect the other weights take over."""
        state, tree, parent = self.state(tree), tree.copy(), tree.nodes[row, PARENT]
        is_term = tree.nodes[row, KIND] == TERM
        if is_term and len(tree.children(parent)) == 1:
            row, parent, is_term = parent, tree.nodes[parent, PARENT], False
        factor, middle = parent if is_term else row, self.count // 2
        size, sign = (
            np.sort(state[LOGS, factor])[middle],
            int(np.sort(state[SIGNS, factor])[middle]),
        )
        if is_term:
            rest = 1 + np.sort(state[SUMS, row])[middle]
            is_constant = tree.nodes[factor, KIND] == SUM and not np.ptp(state[SUMS, row])
            size, sign = (np.log(abs(rest)), -1 if rest < 0 else 1) if is_constant else (0, 1)
            tree.weights[tree.children(factor), 0] -= size
            tree.nodes[tree.children(factor), SIGN] *= sign
        if np.isfinite(size * tree.weights[factor, 0]):
            tree.weights[tree.nodes[factor, PARENT], 0] += tree.weights[factor, 0] * size
            tree.nodes[tree.nodes[factor, PARENT], SIGN] *= sign ** (
                round(tree.weights[factor, 0]) % 2
            )
        return tree.moved(row, -2)

    def variables_of(self, tree: Tree) -> Flags:
        """The bases that are variables on which it depends, in whatever way."""
        is_used = np.zeros(len(self.bases), bool)
        is_used[1 + self.bases.variables[1:][tree.weights[:, 1:].any(axis=0)]] = True
        return is_used

    def relaxed(self, tree: Tree) -> Tree:
        """A copy with every exponent free. With experiments enough, those that are 0 too."""
        tree, used, terms = tree.copy(), self.variables_of(tree), tree.terms
        is_ample = self.count > 2 * len(terms) * (1 + used.sum())
        tree.free[terms] |= (tree.weights[terms] != 0) | (used & is_ample)
        for row in tree.factors:
            tree.free_power(row)
        return tree

    def fit(self, tree: Tree, effort: Effort, steps: int = 20, by_angle: bool = False) -> Fit:
        """It changes the tree."""
        evidence, squares, scale, checksum, taken, root = kernels.fit(
            *tree, self.logs, self.signs, self.y, self.noise, steps, by_angle
        )
        size = len(root)
        effort.spend(25 + taken * (1 + self.count * (0.02 * len(tree.nodes) + 0.0008 * size**2)))
        cost = kernels.prior_cost(*tree, self.bases.traits)
        score = evidence - cost
        curve = round(15 * self.count * math.log(squares + 1e-300)), round(2 * checksum / scale)
        return Fit(tree, score if score == score else -np.inf, cost, squares, scale, root, curve)

    def settle(self, tree: Tree, effort: Effort, steps: int = 20) -> Fit:
        """Fits the tree, and then makes simple the exponents that are likelier so."""
        start = tree.copy() if self.has_both_signs else None
        best = self.fit(tree, effort, steps)
        if start and (self.state(tree)[SIGNS, 0] != self.y[1]).any():  # its zeros may be astray
            for each, by_angle in ((0, False), (steps, True), (steps, False)):
                other = self.fit(start, effort, each, by_angle)
            best = other if other.score > best.score else best
        for _ in range(2 if best.score > -np.inf else 0):
            simpler = best.tree.copy()
            if not (
                kernels.simplify(*simpler, best.root, self.bases.traits)
                or kernels.idle_term(*simpler)
            ):
                break
            while row := kernels.idle_term(*simpler):
                simpler = self.without(simpler, row)
            if (fit := self.fit(simpler, effort, steps)).score < best.score:
                break
            best = fit
        best.score += kernels.purify(*best.tree.copy(), best.root, self.bases.offsets)
        if self._probes and kernels.has_pole(best.tree.nodes, best.tree.weights, *self._probes):
            best.score, best.has_pole = best.score - kernels.POLE_COST, True
        return best

    def purified(self, fit: Fit, effort: Effort) -> Fit:
        """With the coefficients fixed that are probably pure numbers."""
        tree = fit.tree.copy()
        kernels.purify(*tree, fit.root, self.bases.offsets)
        pure = self.fit(tree, effort, 100)
        rise = (pure.squares - fit.squares) / fit.scale**2
        return pure if rise < chdtri(max(fit.size - pure.size, 1), _ALARM[True] / 3) else fit

    def is_ordinary(self, tree: Tree, x: Floats) -> Flags:
        """Whether each point is clear of zeros, poles and roots of negative numbers."""
        state, found = self.state(tree, self.bases.at(x)), np.ones(len(x), bool)
        for factor in tree.factors:
            if tree.nodes[factor, KIND] != EXP:
                found &= (np.abs(state[SLOPES, tree.children(factor)]) < _STEEPEST).all(axis=0)
            if tree.weights[factor, 0] % 1:
                found &= np.isin(state[SIGNS, factor], self.state(tree)[SIGNS, factor])
        return found

    def is_met_by(self, fit: Fit, is_strict: bool = False) -> bool:
        """Whether the noise explains its errors, and it has every sign right."""
        freedom = self.count - fit.size
        if self.noise == ROUNDING:
            is_close = freedom > 2 and fit.scale < _EXACT[is_strict]
        else:
            is_close = freedom > 0 and fit.squares / self.noise**2 < chdtri(
                freedom, _ALARM[is_strict]
            )
        return bool(is_close and (self.state(fit.tree)[SIGNS, 0] == self.y[1]).all())


@cache
def compile_kernels() -> None:
    """Numba does so at their first call, unless it has kept the result."""
    x = np.arange(1.0, 5)[:, None]
    table = Table(Bases(x), x, x[:, 0], 0.1, x)
    table.is_met_by(table.settle(Tree.constant(len(table.bases)), Effort(1)))
    kernels.function_of(SUM, x.ravel())
