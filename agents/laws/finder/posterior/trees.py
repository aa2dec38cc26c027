"""Formulas as trees of terms and factors, and the edits of them."""

from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.kernels import Ints

from .kernels import EXP, KIND, PARENT, SUM, TERM, Flags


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

    def dropped(self, row: int) -> "Tree":
        return self.moved(row, -2)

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
