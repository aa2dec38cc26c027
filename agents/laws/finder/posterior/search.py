"""Looks for the formulas that hold the posterior's mass, within a budget of work."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from boxlab.core.data import Floats

from ..effort import Effort
from ..lab import Lab
from .bases import Bases
from .fits import NEAR, Fit, Table
from .library import Library
from .moves import Neighbours
from .rearrangements import outer_function
from .trees import Tree

MOST_TERMS = 10
_LEADERS = 80  # forms that a climb may start from, and that are fitted again after an experiment
_REDRAWN = 40, 6  # steps after which the library is drawn again, and if there is a new leader
_AMPLE, _POLISHED = 20, 6  # points from which so many children are also fitted with free exponents
_WARY = 5  # times the patience, for a form that only just fits
# A climb's chances: to stop at each length, and to keep to sums. Then the points that it may trust.
_SHORTNESS, _ALGEBRAIC, _TRUSTED = 0.35, 0.4, (6, 12, 25, 100)
# Those of its start: a form with parts knocked out, an outer function, and the leader without one
# part, before and after it fits.
_KICKS, _OUTER, _SWAPS = 0.5, 0.08, (0.2, 0.6)
_HEAT = 0.1  # nats for each trusted point, by which a start may lag, and that each visit costs it
_CROWDING = 3  # visits that a start costs all others of its level
_SHORT, _CLOSE = 4, 0.003  # an approximation's most terms, and the error that is good enough
_PRICE = 0.12  # the share of its error that each of its parts must remove


class Climb(NamedTuple):
    """Each has its own limits, since long forms and rare functions mimic a law and hide it."""

    table: Table
    terms: int = MOST_TERMS
    is_algebraic: bool = False  # whether it keeps to sums and their powers
    trusted: int = 100  # points, from which it takes a misfit to be known

    @classmethod
    def drawn(cls, table: Table, rng: np.random.Generator) -> "Climb":
        trusted = min(_TRUSTED[rng.integers(len(_TRUSTED))], table.count)
        return cls(table, 2 + rng.geometric(_SHORTNESS), rng.random() < _ALGEBRAIC, trusted)

    def allows(self, fit: Fit) -> bool:
        is_short = len(fit.tree.terms) <= self.terms
        return is_short and (fit.tree.is_algebraic or not self.is_algebraic)

    def worth(self, fit: Fit) -> float:
        """A wrong form's errors are smooth, so by its full score any patch would seem to pay."""
        ignored = max(self.table.count - fit.size - self.trusted, 0)
        return fit.score + ignored * math.log(fit.scale / self.table.noise)


class Search:
    """Climbs from good forms of every size, and from forms with some parts knocked out."""

    def __init__(self, table: Table, rng: np.random.Generator, effort: Effort) -> None:
        self.bases, self._rng, self._steps, self._drawn = table.bases, rng, 0, 0
        self._fits: dict[frozenset[bytes], Fit] = {}
        self._climb = Climb(table)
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
        self._crowds = Counter[tuple[int, int]]()  # starts at each level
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
        close = [
            fit for fit in self.ranked() if fit.scale < NEAR and fit.size + 2 < self.table.count
        ]
        firsts = sorted((fits[0] for fits in _by_size(close)), key=lambda fit: fit.cost)
        new = [fit for fit in firsts[:3] if fit not in self._given]
        self._given.update(new)
        return new

    def approximation(self) -> Fit:
        """A short formula, in which each part and constant earns its place."""

        def cost(fit: Fit) -> float:
            parts = fit.size + len(fit.tree.nodes) + np.count_nonzero(fit.tree.weights[:, 1:])
            return float(np.log(max(fit.scale, _CLOSE)) + _PRICE * parts + 9 * fit.has_pole)

        return min((f for f in self._fits.values() if len(f.tree.terms) <= _SHORT), key=cost)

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
        others = (islice(_varied(fits), 10) for fits in _by_size(ranked[_LEADERS:]))
        return ranked[:_LEADERS] + [fit for fits in others for fit in fits]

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
        climb, is_new = self._climb, parent is self.best and parent.visits == 1
        neighbours = Neighbours(parent, self.table, self._library, self._rng, effort)
        trees = neighbours.trees(climb.is_algebraic, is_thorough=is_new)
        fresh = self._fresh([self._add(t, effort) for t in trees if len(t.terms) <= MOST_TERMS])
        if self.table.count > _AMPLE:  # the other parts may have to give way to a new one
            looser = [self.table.relaxed(fit.tree) for fit in fresh[:_POLISHED]]
            fresh = self._fresh(fresh + [self._add(tree, effort, 80) for tree in looser])
        self._starts += fresh[:3]
        higher = (f for f in fresh if climb.allows(f) and climb.worth(f) > climb.worth(parent))
        self._climber = next(higher, None)

    def _fresh(self, fits: list[Fit]) -> list[Fit]:
        return sorted((fit for fit in fits if not fit.visits), key=self._climb.worth, reverse=True)

    def _start(self, effort: Effort) -> Fit:
        rng, table, is_met = self._rng, self.table, self.table.is_met_by(self.best)
        self._climb = climb = Climb.drawn(table, rng)
        if self._swapped is not self.best:  # each part of a new leader is first tried anew
            self._swapped, self._swaps = self.best, rng.permutation(self.best.tree.parts).tolist()
        if self._swaps and rng.random() < _SWAPS[is_met]:
            self._climb = climb._replace(terms=len(self.best.tree.terms))
            return table.fit(table.without(self.best.tree, self._swaps.pop()), effort, 0)
        if not is_met and rng.random() < _OUTER:
            self._climb = climb._replace(is_algebraic=False)
            return self._add(outer_function(table, rng, effort), effort)
        starts = [fit for fit in self._starts if climb.allows(fit)] or self._starts
        heat, crowds = 1 + _HEAT * climb.trusted, self._crowds
        worth = [climb.worth(fit) / heat - fit.visits - crowds[_level(fit)] for fit in starts]
        start = starts[int(np.argmax(worth + rng.gumbel(size=len(starts))))]
        crowds[_level(start)] += _CROWDING * (not is_met)
        if not start.visits or not start.tree.factors or rng.random() > _KICKS:
            return start
        start.visits += 1
        tree = start.tree
        for _ in range(rng.integers(1, 4)):
            tree = table.without(tree, rng.choice(tree.parts)) if tree.factors else tree
        if rng.random() < 0.5:  # the other parts stay where they were
            return table.fit(tree, effort, 0)
        return self._add(tree.freed(0, self.bases.is_variable), effort)

    def _add(self, tree: Tree, effort: Effort, steps: int = 20) -> Fit:
        """Gives the best fit that its form has had."""
        fit = self.table.settle(tree, effort, steps)
        if fit.score > self.best.score - 5:  # it may be in a long valley
            fit = self.table.settle(fit.tree, effort, 100)
        old = self._fits.setdefault(form := fit.tree.form, fit)
        if fit.score > old.score + 3:  # another mode, with other neighbours
            old = self._fits[form] = fit
        elif fit.score > old.score:
            vars(old).update(vars(fit), visits=old.visits)
        if old.score > self.best.score:
            self.best = old
        return old


def _level(fit: Fit) -> tuple[int, int]:
    """Forms of one length that miss by as much are nearly always one curve in many guises."""
    return len(fit.tree.terms), round(4 * math.log(fit.scale))


def _varied(fits: list[Fit]) -> Iterator[Fit]:
    """At most three of each level."""
    counts = Counter[tuple[int, int]]()
    for fit in fits:
        counts[_level(fit)] += 1
        if counts[_level(fit)] <= 3:
            yield fit


def _by_size(fits: list[Fit]) -> list[list[Fit]]:
    groups: dict[tuple[int, bool], list[Fit]] = {}
    for fit in fits:
        groups.setdefault((len(fit.tree.terms), fit.tree.is_algebraic), []).append(fit)
    return list(groups.values())
