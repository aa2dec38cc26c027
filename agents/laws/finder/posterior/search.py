"""Looks for the formulas that hold the posterior's mass, within a budget of work."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from boxlab.core.data import Floats

from ..effort import Effort
from ..lab import Lab
from .bases import Bases
from .library import Library
from .moves import Neighbours, outer_function
from .trees import NEAR, Fit, Table, Tree

MOST_TERMS = 10
_SHORT, _CLOSE = 4, 0.003  # an approximation's most terms, and the error that is good enough
_PRICE = 0.12  # the share of its error that each of its parts must remove
_LEADERS = 120  # forms that a climb may start from, and that are fitted again after an experiment
_WARY = 5  # times the patience, for a form that only just fits
_REDRAWN = 40, 6  # steps after which the library is drawn again, and if there is a new leader
_HEAT = 0.12  # nats for each experiment, by which a start may lag, and that each visit costs it
_BY_SIZE, _KICKS, _SWAPS, _OUTER = 0.4, 0.5, 0.6, 0.08  # chances of the kinds of start


class Search:
    """Climbs from good forms of every size, and from forms with some parts knocked out."""

    def __init__(self, table: Table, rng: np.random.Generator, effort: Effort) -> None:
        self.bases, self._rng, self._steps, self._drawn = table.bases, rng, 0, 0
        self._fits: dict[tuple[int, ...], Fit] = {}
        self._given: set[Fit] = set()
        self.observe(table, effort)

    @classmethod
    def of(cls, lab: Lab, x: Floats, y: Floats, rng: np.random.Generator, effort: Effort) -> Self:
        """For a table to which nothing will be added."""
        return cls(Table(Bases(x, lab.has_odd_exponents), x, y, lab.noise), rng, effort)

    def observe(self, table: Table, effort: Effort) -> None:
        """Replaces the experiments. The leading forms, and those of each size, are carried over."""
        carried, constant = self._leaders(), Tree.constant(len(self.bases))
        self.table, self.best = table, table.fit(constant.copy(), effort)
        self._fits, self._starts = {}, [self.best]
        self._library: Library | None = None
        self._climber: Fit | None = None
        self._swapped: Fit | None = None
        self._swaps: list[int] = []
        for tree in (constant.copy(), constant.freed(0, self.bases.is_variable)):
            self._add(tree, effort)
        for fit in carried:
            self._add(fit.tree.copy(), effort).visits = fit.visits // 2

    def run(self, effort: Effort, patience: int) -> bool:
        """Until a form that fits has led for a while. Gives whether the best one fits.

        With one inner term it must lead for about `patience` steps, and with more, for longer.
        """
        idle, bar = 0, self.best.score
        while effort.remains:
            enough = patience * (0.25 + len(self.best.tree.terms) - 1) ** 1.5
            enough *= 1 if self.table.is_met_by(self.best, is_strict=True) else _WARY
            if idle >= max(enough, 1) and self.table.is_met_by(self.best):
                break
            self._step(effort)
            idle += 1
            if self.best.score > bar + 0.5:
                idle, bar = 0, self.best.score
        return self.table.is_met_by(self.best)

    def near_exact(self) -> list[Fit]:
        """The best of each size that has not been given before, if only rounding may be left.

        The shortest come first, since a longer one can follow a simulator's own rounding.
        """
        close = [fit for fit in self.ranked() if fit.scale < NEAR]
        firsts = sorted((fits[0] for fits in _by_size(close)), key=lambda fit: len(fit.tree.terms))
        new = [fit for fit in firsts[:3] if fit not in self._given]
        self._given.update(new)
        return new

    def approximation(self) -> Fit:
        """A short formula, in which each part and constant earns its place."""

        def demerit(fit: Fit) -> float:
            parts = fit.size + len(fit.tree.nodes) + np.count_nonzero(fit.tree.weights[:, 1:])
            return float(np.log(max(fit.scale, _CLOSE)) + _PRICE * parts + 9 * fit.has_pole)

        return min((f for f in self._fits.values() if len(f.tree.terms) <= _SHORT), key=demerit)

    def ranked(self) -> list[Fit]:
        return sorted(self._fits.values(), key=lambda fit: -fit.score)

    def distinct(self, count: int, without: Sequence[Fit] = ()) -> list[Fit]:
        """The best, but for those that only restate a better one, or one of these."""
        found = list(without)
        for fit in self.ranked():
            if all(np.abs(np.subtract(fit.curve, each.curve)).max() > 1 for each in found):
                found.append(fit)
            if len(found) == count + len(without):
                break
        return found[len(without) :]

    def _leaders(self) -> list[Fit]:
        ranked = self.ranked()
        return ranked[:_LEADERS] + [f for fits in _by_size(ranked[_LEADERS:]) for f in fits[:6]]

    def _step(self, effort: Effort) -> None:
        """Fits the neighbours of one form."""
        age = self._steps - self._drawn
        if self._library is None or age >= _REDRAWN[self._swapped is not self.best]:
            leaders = [fit.tree for fit in self.ranked()[:30]]
            self._library = Library(self.table, leaders, self._rng, effort)
            self._drawn = self._steps
            self._starts = self._leaders()
        parent = self._climber or self._start(effort)
        parent.visits += 1
        self._steps += 1
        neighbours = Neighbours(parent, self.table, self._library, self._rng, effort)
        children = [
            self._add(tree, effort)
            for tree in neighbours.trees(is_thorough=parent is self.best and parent.visits == 1)
            if len(tree.terms) <= MOST_TERMS
        ]
        fresh = [child for child in children if not child.visits]
        best = max(fresh, key=lambda fit: fit.score, default=None)
        self._climber = best if best and best.score > parent.score else None
        self._starts += sorted(fresh, key=lambda fit: -fit.score)[:3]

    def _start(self, effort: Effort) -> Fit:
        rng, table, starts = self._rng, self.table, self._starts
        if self._swapped is not self.best:  # each part of a new leader is first tried anew
            self._swapped, self._swaps = self.best, rng.permutation(self.best.tree.parts).tolist()
        if self._swaps and rng.random() < _SWAPS:
            return table.fit(table.without(self.best.tree, self._swaps.pop()), effort, 0)
        if not table.is_met_by(self.best) and rng.random() < _OUTER:
            return self._add(outer_function(table, rng, effort), effort)
        if rng.random() < _BY_SIZE:
            sizes = _by_size(starts)
            starts = sizes[rng.integers(len(sizes))]
        worth = [fit.score / (_HEAT * table.count) - fit.visits for fit in starts]
        start = starts[int(np.argmax(worth + rng.gumbel(size=len(starts))))]
        if not start.visits or not start.tree.factors or rng.random() > _KICKS:
            return start
        start.visits += 1
        tree = start.tree
        for _ in range(rng.integers(1, 4)):
            tree = table.without(tree, rng.choice(tree.parts)) if tree.factors else tree
        if rng.random() < 0.5:  # the other parts stay where they were
            return table.fit(tree, effort, 0)
        return self._add(tree.freed(0, self.bases.is_variable), effort)

    def _add(self, tree: Tree, effort: Effort) -> Fit:
        """Forms that fit alike with as many constants are one law, written in different ways."""
        fit = self.table.settle(tree, effort)
        if fit.score > self.best.score - 5:  # it may be in a long valley
            fit = self.table.settle(fit.tree, effort, 100)
        key = fit.size, *fit.curve
        if (old := self._fits.setdefault(key, fit)).score < fit.score:
            old.visits *= fit.score < old.score + 0.3
            fit.visits = old.visits
            old = self._fits[key] = fit
        if old.score > self.best.score:
            self.best = old
        return old


def _by_size(fits: list[Fit]) -> list[list[Fit]]:
    groups: dict[int, list[Fit]] = {}
    for fit in fits:
        groups.setdefault(len(fit.tree.terms), []).append(fit)
    return list(groups.values())
