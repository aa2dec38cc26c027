"""Trees fitted to a table of experiments, each with its posterior probability."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import chdtri

from boxlab.core.data import Floats

from ..effort import Effort
from . import kernels
from .bases import Bases
from .kernels import EXP, KIND, LOGS, PARENT, SIGN, SIGNS, SLOPES, SUM, SUMS, TERM, Flags
from .trees import Tree

ROUNDING = 1e-14  # stands in for the noise where there is none
NEAR = 1e-6  # the most that a simulator's rounding is expected to give
_EXACT = 3e-11, 1e-13  # the errors of a form that fits exact data, loosely and strictly
_STEEPEST = 15.0  # a slope in a term's logarithm, beyond which a zero or a pole is near
_ALARM = 0.001, 0.05  # and under noise, the chance that the law itself is taken not to fit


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
        size, sign, value = np.sort(state[[LOGS, SIGNS, SUMS], [factor, factor, row]])[:, middle]
        outer, power = tree.nodes[factor, PARENT], tree.weights[factor, 0]
        if is_term:  # only a constant in a sum leaves anything: it joins the sum's 1
            is_constant = tree.nodes[factor, KIND] == SUM and not np.ptp(state[SUMS, row])
            size, sign = (np.log(abs(1 + value)), 1 + value) if is_constant else (0, 1)
            tree.weights[tree.children(factor), 0] -= size
            tree.nodes[tree.children(factor), SIGN] *= -1 if sign < 0 else 1
        if np.isfinite(size * power):
            tree.weights[outer, 0] += power * size
            tree.nodes[outer, SIGN] *= -1 if sign < 0 and round(power) % 2 else 1
        return tree.dropped(row)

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
            fixed = kernels.simplify(*simpler, best.root, self.bases.traits)
            if not (fixed or kernels.idle_term(*simpler)):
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
            limit = chdtri(freedom, _ALARM[is_strict]) if freedom > 0 else 0
            is_close = fit.squares / self.noise**2 < limit
        return bool(is_close and (self.state(fit.tree)[SIGNS, 0] == self.y[1]).all())


@cache
def compile_kernels() -> None:
    """Numba does so at their first call, unless it has kept the result."""
    x = np.arange(1.0, 5)[:, None]
    table = Table(Bases(x), x, x[:, 0], 0.1, x)
    table.is_met_by(table.settle(Tree.constant(len(table.bases)), Effort(1)))
    kernels.function_of(SUM, x.ravel())
