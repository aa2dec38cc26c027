"""Symbolic regression for any exponents and constants, and for noisy data: trees grow by steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Floats

from .effort import Effort
from .fitting import fitted
from .lab import Flags, Lab
from .mutations import Mutator, Palette, palette_of, pruned
from .settling import Settled, settle
from .trees import Models, Table

_MOST_TERMS = 8
_EXACT = 1e-21  # a mean squared relative error


@dataclass
class _Entry:
    model: Models
    loss: float
    score: float
    visits: int = 0
    settled: Settled | None = None

    @property
    def size(self) -> int:
        return sum(1 for _ in self.model.root.terms())


class Growth:
    """Climbs from a power law to ever larger trees, again and again by other routes."""

    def __init__(
        self, lab: Lab, x: Floats, y: Floats, rng: np.random.Generator, bent: Flags | None = None
    ) -> None:
        """`bent` are the inputs that are thought to be more than pure powers."""
        self._noise, self._any_exponent, self._rng = lab.noise, lab.has_odd_exponents, rng
        self._table, size = Table(x, y), x.shape[1]
        inputs = bent if bent is not None and bent.any() else np.ones(size, bool)
        self._columns = np.concatenate([[True], inputs, np.zeros(2 * size, bool)])
        self._pool: list[_Entry] = []
        self._level, self._climbs = 1, 0

    def observe(self, x: Floats, y: Floats, effort: Effort) -> None:
        """Replaces the data, and refits the best trees of each size."""
        self._table, self._level, self._climbs = Table(x, y, self._table.centre), 1, 0
        old, self._pool = sorted(self._pool, key=lambda entry: entry.score), []
        for kind in itertools.product(range(1, _MOST_TERMS + 1), Palette):
            for entry in [e for e in old if (e.size, palette_of(e.model, self._table)) == kind][:2]:
                self._add(entry.model, effort)

    def run(self, effort: Effort) -> Iterator[Settled]:
        """Formulas that fit as well as the noise allows, each when it is the best so far."""
        if not len(self._table.y):
            return
        mutator = Mutator(self._table, self._columns, self._rng)
        if not self._pool:
            self._add(mutator.power_law(effort), effort)
        while True:
            yield from self._news(effort)
            if not effort.remains or not self._table.size:
                return
            parent = self._next_parent()
            for child in mutator.children(parent.model, self._palette, effort):
                if child.free.sum() < 0.7 * len(self._table.y):
                    entry = self._add(child, effort)
                    if not self._noise and entry.loss < _EXACT:
                        yield from self._news(effort)
                if not effort.remains:
                    break

    def best(self, count: int, effort: Effort) -> list[Settled]:
        """Whether or not they fit."""
        leaders = sorted(self._pool, key=lambda entry: entry.score)[:count]
        for entry in leaders:
            self._settle(entry, effort)
        return self._ranked()[:count]

    def _ranked(self) -> list[Settled]:
        settled = {e.settled.formula: e.settled for e in self._pool if e.settled}
        return sorted(settled.values(), key=lambda each: each.length)

    def fits(self, loss: float) -> bool:
        return loss < _EXACT + self._noise**2 * (1 + 3.5 * math.sqrt(2 / len(self._table.y)))

    def _news(self, effort: Effort) -> Iterator[Settled]:
        before = self._ranked()[:1]
        for _ in range(4):
            fresh = [e for e in self._pool if self.fits(e.loss) and not e.settled]
            leader = min((e.score for e in self._pool if self.fits(e.loss)), default=0)
            entry = min(fresh, key=lambda each: each.score, default=None)
            if entry is None or entry.score > leader + 25:
                break
            smaller = [self._add(child, effort) for child in pruned(entry.model)]
            if not any(
                self.fits(e.loss) and e.score < entry.score and not e.settled for e in smaller
            ):
                self._settle(entry, effort)
        yield from (s for s in self._ranked()[:1] if s not in before and self.fits(s.loss))

    def _settle(self, entry: _Entry, effort: Effort) -> None:
        entry.settled = entry.settled or settle(
            entry.model, self._table, self._noise, self._any_exponent, effort
        )

    @property
    def _palette(self) -> Palette:
        """Climbs take turns, since sines and other functions mimic sums well enough to mislead."""
        turns = [Palette.SUMS, Palette.FUNCTIONS] if self._any_exponent else list(Palette)
        return turns[self._climbs % len(turns)]

    def _next_parent(self) -> _Entry:
        """The best of the next size that has been least tried. A climb that stalls starts over."""
        pool = [e for e in self._pool if palette_of(e.model, self._table) <= self._palette]
        smaller = min((e.score for e in pool if e.size < self._level - 1), default=np.inf)
        level = [entry for entry in pool if entry.size == self._level]
        tallest = min(4 + self._climbs // 3, _MOST_TERMS)
        if self._level >= tallest or not level or min(e.score for e in level) > smaller:
            self._level, self._climbs = 1, self._climbs + 1
            pool = [e for e in self._pool if palette_of(e.model, self._table) <= self._palette]
            level = [entry for entry in pool if entry.size == 1] or self._pool
        self._level += 1
        parent = min(
            level,
            key=lambda e: (
                e.score + len(self._table.y) * (e.visits / 2 + e.model.root.functions / 4)
            ),
        )
        parent.visits += 1
        return parent

    def _add(self, starts: Models, effort: Effort) -> _Entry:
        table = self._table
        if len(starts.weights) > 1:
            starts = fitted(starts, table, 7, effort)[0][:2]
        models, losses = fitted(starts, table, 14, effort)
        count = models.free.sum()
        rivals = [entry.loss for entry in self._pool if entry.model.free.sum() <= count]
        if losses[0] < 3 * min(rivals, default=np.inf):
            models, losses = fitted(models[0], table, 60, effort)
        if not self._noise and losses[0] < min([*rivals, 1e-4]):  # it may be in a long valley
            models, losses = fitted(models[0], table, 250, effort)
        floor = max(0.7 * self._noise**2, _EXACT)
        score = len(table.y) / 2 * np.log(max(losses[0], floor)) + 2 * count
        entry = _Entry(models[0], float(losses[0]), float(score))
        for old in self._pool:
            is_alike = abs(old.loss - entry.loss) <= 0.003 * entry.loss
            if is_alike and old.size == entry.size and old.model.free.sum() == count:
                return old
        self._pool.append(entry)
        return entry
