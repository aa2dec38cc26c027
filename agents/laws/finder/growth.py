"""Symbolic regression for any exponents and constants, and for noisy data: trees grow by steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from boxlab.core.data import Floats

from .effort import Effort
from .lab import Flags, Lab
from .relations import cost_of, simplest
from .trees import KINDS, SUM, Factor, Models, Table, Term, fitted, predicted
from .writing import Settled, settle

_EXP = "exp(x0)"
_SIGNED = (SUM, _EXP, "1 - exp(x0)", "1 + exp(x0)", "log(1 + x0)", "acos(x0)")
_COMMON = ("sin(x0)", "cos(x0)", _EXP)
_DRAWS, _STARTS = 160, 10
_POWERS = [1, 1, 1, -1, -1, -1, 0.5, 0.5, -0.5, -0.5, 2, -2, -1.5]

_MOST_TERMS = 8
_EXACT = 1e-21  # a mean squared relative error


class Palette(IntEnum):
    """What a tree is made of: sums alone, also sines and cosines of inputs, or any function."""

    SUMS, ANGLES, FUNCTIONS = range(3)


def palette_of(models: Models, table: Table) -> Palette:
    if models.root.functions:
        return Palette.FUNCTIONS
    return Palette.ANGLES if models.free[:, table.size + 1 :].any() else Palette.SUMS


def pruned(parent: Models) -> Iterator[Models]:
    """Without one factor or one term."""
    for term in parent.root.terms():
        for factor in term.factors:
            others = tuple(each for each in term.factors if each != factor)
            yield _with_root(parent, parent.root.with_factors(term.row, others))
            for gone in factor.terms if len(factor.terms) > 1 else ():
                fewer = replace(factor, terms=tuple(t for t in factor.terms if t != gone))
                yield _with_root(parent, parent.root.with_factors(term.row, (*others, fewer)))


def _with_root(models: Models, root: Term) -> Models:
    rows = [node.row for node in root.terms()] + [node.row for node in root.all_factors()]
    is_used = np.isin(np.arange(len(models.free)), rows)
    return replace(models, root=root, free=models.free & is_used[:, None])


class Mutator:
    """`columns` are those that a new monomial may use, until the parent uses more."""

    def __init__(self, table: Table, columns: Flags, rng: np.random.Generator) -> None:
        self._table, self._columns, self._rng = table, columns, rng

    def children(self, parent: Models, palette: Palette, effort: Effort) -> Iterator[Models]:
        rng, root, size = self._rng, parent.root, self._table.size
        leaves = list(root.terms())[1:]
        columns = self._columns | parent.free[[term.row for term in leaves]].any(axis=0)
        columns[size + 1 :] |= parent.free[0, size + 1 :]
        angles = [
            np.isin(np.arange(len(columns)), [1 + size + place, 1 + 2 * size + place])
            for place in np.flatnonzero(columns[1 : size + 1] & ~columns[size + 1 :][:size])
        ]
        angles = [angle for angle in angles if palette == Palette.ANGLES and self._is_angle(angle)]
        changes = [(root, SUM, columns)] * 2 + [(leaf, SUM, columns) for leaf in leaves]
        changes += [(root, SUM, columns | angles[k]) for k in rng.permutation(len(angles))[:3]]
        rare = list(KINDS)[1:] if palette == Palette.FUNCTIONS else []
        changes += [(root, kind, columns) for kind in rare if len(leaves) < 2 or rng.random() < 0.4]
        for leaf in leaves if rare else ():
            kinds = dict.fromkeys([*rng.choice(_COMMON, 2, replace=False), rng.choice(rare)])
            changes += [(leaf, str(kind), columns) for kind in kinds]

        yield from pruned(parent)
        for term in root.terms():
            for factor in term.factors:
                for _ in range(2 if factor.kind == SUM else 1):
                    yield self._best(self._with_term(parent, term, factor, columns), effort)
        for term, kind, used in changes:
            yield self._best(self._with_factor(parent, term, kind, used), effort)
        for angle in angles:
            yield self._best(_freed(parent, angle), effort)
        if leaves and not columns[: size + 1].all():
            yield _freed(parent, np.arange(len(columns)) <= size)

    def _is_angle(self, angle: Flags) -> bool:
        """A sine is no use where its argument is always tiny, or turns very many times."""
        sizes = np.abs(self._table.x[:, int(angle.argmax()) - 1 - self._table.size])
        return bool(sizes.max() > 0.3 and np.median(sizes) < 7)

    def _with_factor(self, parent: Models, term: Term, kind: str, columns: Flags) -> Models:
        row, rng = len(parent.free), self._rng
        factor = Factor(row, kind, (Term(row + 1),))
        models = self._grown(
            _freed(parent, columns & (np.arange(len(columns)) > self._table.size)), 2, columns, kind
        )
        powers = rng.choice(_POWERS if kind == SUM else _POWERS[:1] * 8 + _POWERS, _DRAWS)
        models.weights[:, row, 0] = 1 if kind == _EXP else powers
        models.odd[:, row, 0], models.free[row, 0] = powers % 2 == 1, kind != _EXP
        return replace(models, root=parent.root.with_factors(term.row, (*term.factors, factor)))

    def _with_term(self, parent: Models, term: Term, factor: Factor, columns: Flags) -> Models:
        row, models = len(parent.free), self._grown(parent, 1, columns, SUM)
        sibling = factor.terms[self._rng.integers(len(factor.terms))].row
        models.weights[::3, row] += parent.weights[0, sibling]
        models.odd[::3, row] ^= parent.odd[0, sibling]
        longer = replace(factor, terms=(*factor.terms, Term(row)))
        factors = tuple(longer if each == factor else each for each in term.factors)
        return replace(models, root=parent.root.with_factors(term.row, factors))

    def _grown(self, parent: Models, rows: int, columns: Flags, kind: str) -> Models:
        """Copies with more rows, of which the last is a random simple monomial."""
        rng, places, more = self._rng, np.flatnonzero(columns)[1:], ((0, 0), (0, rows), (0, 0))
        weights = np.pad(parent.weights, more).repeat(_DRAWS, axis=0)
        odd, free = np.pad(parent.odd, more).repeat(_DRAWS, axis=0), np.pad(parent.free, more[1:])
        library = simplest(len(places), 1500, signed=True)[1:]
        odds = np.exp(-cost_of(library) * (0.9 if kind == SUM else 1.6))
        exponents = library[rng.choice(len(library), _DRAWS, p=odds / odds.sum())]
        natural = exponents @ self._table.centre[places]  # which makes the weight 1
        is_natural = (rng.random(_DRAWS) < 0.5) & (np.abs(natural) < 5)
        weights[:, -1, 0] = np.where(is_natural, natural, 0) + rng.normal(0, 1, _DRAWS) * np.where(
            is_natural, rng.choice([0, 0.5], _DRAWS), 1.3
        )
        weights[:, -1, places], odd[:, -1, places] = exponents, exponents % 2 == 1
        if leaves := [term.row for term in parent.root.terms()][1:]:  # laws repeat their groups
            again, share = rng.choice(leaves, _DRAWS // 3), rng.choice([1, 1, 2, 0.5], _DRAWS // 3)
            weights[: len(again), -1] = parent.weights[0, again] * share[:, None]
            weights[: len(again), -1, 0] += rng.normal(0, 0.7, len(again))
            odd[: len(again), -1] = parent.odd[0, again] & (share == 1)[:, None]
        odd[:, -1, 0] = (rng.random(_DRAWS) < 0.5) & (kind in _SIGNED)
        free[-1] = columns
        return Models(parent.root, weights, odd, free)

    def _best(self, models: Models, effort: Effort) -> Models:
        """The draws that fit best once the outermost monomial and its signs have been set."""
        table, (batch, rows, _) = self._table, models.weights.shape
        effort.spend(1500 + batch * len(table.y) * (0.08 + 0.04 * rows))
        ratios = table.y / predicted(models, table, table.signs(models.odd))
        misses = np.nan_to_num(np.log(np.abs(ratios)), nan=10).clip(-30, 30)
        design = table.logs[:, models.free[0]]
        change = misses @ np.linalg.pinv(design, 1e-3).T
        losses = np.minimum(np.abs(misses - change @ design.T), 3).mean(axis=1)

        changing = np.flatnonzero(models.free[0] & (np.ptp(table.is_negative * 1, axis=0) > 0))[:5]
        flips = np.zeros((2 ** (len(changing) + 1), len(table.centre)), bool)
        flips[:, [0, *changing]] = list(itertools.product((False, True), repeat=len(changing) + 1))
        agreement = np.nan_to_num(np.sign(ratios)) @ table.signs(flips).T / len(table.y)
        models.weights[:, 0, models.free[0]] += change
        models.odd[:, 0] ^= flips[agreement.argmax(axis=1)]
        return models[np.argsort(losses + 1.5 * (1 - agreement.max(axis=1)))[:_STARTS]]

    def power_law(self, effort: Effort) -> Models:
        free = (np.arange(len(self._table.centre)) <= self._table.size)[None]
        weights = np.zeros((1, *free.shape))
        weights[0, 0, 0] = np.median(np.log(np.abs(self._table.y)))
        return self._best(Models(Term(0), weights, np.zeros(weights.shape, bool), free), effort)


def _freed(parent: Models, columns: Flags) -> Models:
    """A copy in which every term may use these columns."""
    free = parent.free.copy()
    free[[term.row for term in parent.root.terms()]] |= columns
    return Models(parent.root, parent.weights.copy(), parent.odd.copy(), free)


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
