"""Looks for the forms that hold the posterior's mass, within a budget of work."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.regression.evidence import Mode, mode_of
from boxlab.discovery.regression.model import Regression
from boxlab.discovery.regression.parameters import Key

from . import moves
from .curves import CURVES
from .forms import BENDS, CROSSED, FORMULA, REGULARISED, WIDE, Form, Part
from .moves import ADDITIVE, EVERY_MOVE, Move, Position
from .prior import Grammar

Seeds: TypeAlias = Mapping[Form, Mapping[Key, Floats]]  # forms, and their parameters' values

LEAST_GAIN = 0.05  # in nats, for a step to be taken
HOPELESS = 10.0  # nats behind the best, at which a line of search is dropped
OUTCLASSED = 15.0  # nats behind a rival curve, at which a slow one is not tried again
COLLINEAR = 3.0  # the inflation of an input's spread, from which unshrunk slopes are tried
NEARBY = 3.0  # nats behind the best, within which a form's neighbours are scored too
_IMPOSSIBLE = Mode(-math.inf, 0.0)


class Search:
    """A form's score is its log posterior probability, up to a constant.

    Work is counted and not timed, so but for a deadline the same rows give the same search.
    """

    def __init__(self, grammar: Grammar, deadline: float = math.inf) -> None:
        self.grammar, self.deadline = grammar, deadline
        self.modes: dict[Form, Mode] = {}
        self.scores: dict[Form, float] = {}
        self.work, self._most_work, self._most_forms = 0.0, 0.0, 0
        self._best = {False: -math.inf, True: -math.inf}  # by whether it is regularised
        self.values: dict[Key, Floats] = {}  # from the best form that had each
        self._sources: dict[Key, float] = {}
        self._outclassed: set[object] = set()
        self._rejected: set[Part] = set()

    def allow(self, work: float, forms: int) -> None:
        """So much more of each."""
        self._most_work, self._most_forms = self.work + work, len(self.modes) + forms

    @property
    def is_spent(self) -> bool:
        is_late = time.monotonic() > self.deadline
        return self.work >= self._most_work or len(self.modes) >= self._most_forms or is_late

    @property
    def _is_collinear(self) -> bool:
        return max(self.grammar.setting.inflation.values(), default=1.0) > COLLINEAR

    def regression(self, form: Form) -> Regression:
        return self.grammar.builder.regression(form)

    def fit(
        self, form: Form, near: Mapping[Key, Floats] | None = None, force: bool = False
    ) -> Mode:
        """Whatever the budget. A form that the grammar does not allow is fitted only by `force`."""
        if form in self.modes:
            return self.modes[form]
        is_allowed = self.grammar.allows(form) and self._rejected.isdisjoint(form.parts)
        if not (is_allowed or force):
            self.work += 3e-5
            return _IMPOSSIBLE
        log_prior = self.grammar.log_prior(form) if is_allowed else -math.inf
        needed = self._best[form.is_regularised] - log_prior if is_allowed else -math.inf
        try:
            with np.errstate(all="ignore"):
                regression = self.regression(form)
        except (ArithmeticError, ValueError):  # the table's units are beyond double precision
            mode = _IMPOSSIBLE
        else:
            mode = mode_of(
                regression, self.grammar.setting.rows, {**self.values, **(near or {})}, needed
            )
        self.modes[form], self.scores[form] = mode, (score := mode.log_evidence + log_prior)
        self.work += mode.work
        self._best[form.is_regularised] = max(self._best[form.is_regularised], score)
        for key, value in mode.values.items():
            if score > self._sources.get(key, -math.inf):
                self.values[key], self._sources[key] = value, score
        return mode

    def reject(self, forms: Sequence[Form]) -> None:
        """These cannot be sampled. A formula or a changing noise that all of them have is to blame.

        Such a part lets the likelihood spike at a few rows, and then its evidence is no guide.
        """
        shared = frozenset.intersection(*(form.parts for form in forms))
        formula = forms[0].terms.get(FORMULA)
        self._rejected |= {part for part in shared if part.kind == "noise" or part == formula}
        for form in self.scores:
            if form in forms or not self._rejected.isdisjoint(form.parts):
                self.scores[form] = -math.inf
        for kind in self._best:
            self._best[kind] = max(
                map(self.scores.__getitem__, self.ranked(kind)), default=-math.inf
            )

    def score(self, form: Form, near: Form | None = None) -> float:
        if form not in self.scores:
            self.fit(form, self.modes[near].values if near in self.modes else None)
        return self.scores.get(form, -math.inf)

    def ranked(self, regularised: bool | None = None) -> list[Form]:
        """Those that have any probability, best first."""
        forms = [f for f, score in self.scores.items() if math.isfinite(score)]
        forms = [form for form in forms if regularised in (None, form.is_regularised)]
        return sorted(forms, key=lambda form: -self.scores[form])

    def seeds(self, count: int) -> Seeds:
        """The leading forms of both kinds, from which a search of other rows can go on."""
        forms = [*self._leaders(), *self.ranked(False)[:count], *self.ranked(True)[: count // 3]]
        return {form: self.modes[form].values for form in forms}

    def adopt(self, seeds: Seeds) -> None:
        for form, values in seeds.items():
            if not (self.is_spent and self.ranked(form.is_regularised)):
                self.fit(form, values)

    def references(self, every_family: bool = True) -> None:
        """Score the constant and the regularised model. Formulas too, since they must be listed."""
        grammar = self.grammar
        families = list(grammar.setting.families)
        if not every_family:
            families = list(dict.fromkeys([families[0], *(f.family for f in self.ranked()[:1])]))
        for name in families:
            self.fit(grammar.constant(name), force=True)
            wide = grammar.unshrunk(name) if self._is_collinear else None
            if wide:
                self.score(wide)
            self.score(grammar.regularised(name), wide)
            for each in grammar.formulas:
                self.score(grammar.least(name, grammar.formula(each)))

        if self.ranked(True):
            self.score(self.ranked(True)[0].plus(BENDS), self.ranked(True)[0])
        if not self.ranked(False):
            self.score(grammar.least(families[0]))

    def start(self) -> None:
        """Search additive means on each link."""
        self.references()
        starts = []
        for leader in self._leaders():
            starts += [leader, self.twin(leader)] if leader.is_regularised else [leader]
        wide = [form for form in self.ranked(False) if WIDE in form][:1]
        first_moves = moves.powers, moves.inputs, moves.priors
        starts = [self.climb(form, first_moves) for form in (*self._by_line(starts), *wide)]
        # A straight line says little about which link is right, so each gets a first pass.
        self._race(starts, ADDITIVE, grace=(0.5, 0.05, 0))

    def widen(self) -> None:
        """Search the whole grammar, from the best form of each line."""
        self._race(self._leaders(), EVERY_MOVE, grace=(0.15, 0.03, 0, 0))
        for regularised in (False, True, False):
            for form in self.ranked(not regularised)[:1] if not self.is_spent else ():
                self.score(self.twin(form), form)
            for form in self.ranked(regularised)[:1]:
                self._race([self.climb(form, (moves.links,))], EVERY_MOVE, grace=(0, 0))

    def explore(self, count: int) -> None:
        """Score the nearest neighbours of the leading forms, among which mass may be spread."""
        done: set[Form] = set()
        while len(done) < count and not self.is_spent:
            ranked = self.ranked(False)
            near = [
                f for f in ranked if self.scores[f] > self._best[False] - NEARBY and f not in done
            ]
            if not near:
                return
            done.add(near[0])
            for move in (moves.inputs, moves.swaps, moves.likelihoods):
                for rivals in move(Position(near[0], self.grammar, self.fit)):
                    self._best_of(near[0], rivals(near[0]))

    def climb(self, form: Form, steps: Sequence[Move], suspects: Sequence[int] = ()) -> Form:
        """One pass through the moves, taking each that helps."""
        for move in steps:
            if self.is_spent or not math.isfinite(self.score(form)):
                break
            self.work += 1e-4 + 2e-8 * len(self.grammar.setting.rows) * len(self.grammar.axes)
            with np.errstate(all="ignore"):
                for rivals in move(Position(form, self.grammar, self.fit, suspects)):
                    if not self.is_spent:
                        form = self._best_of(form, rivals(form))
        return form

    def _best_of(self, form: Form, rivals: Iterable[Form]) -> Form:
        best, bar = form, self.score(form) + LEAST_GAIN
        link, curves = self.grammar.setting.families[form.family].link.name, {}
        for rival in rivals:
            new = [
                p
                for p in rival.parts - form.parts
                if p.kind == "term" and not CURVES[p.name].is_generic
            ]
            if (link, *new) in self._outclassed or (self.is_spent and rival not in self.scores):
                continue
            if (score := self.score(rival, form)) > bar:
                best, bar = rival, score
            if len(new) == 1 and math.isfinite(score):
                curves[link, *new] = score
        self._outclassed |= {
            key for key, score in curves.items() if score < max(curves.values()) - OUTCLASSED
        }
        return best

    def _race(self, forms: Iterable[Form], steps: Sequence[Move], grace: Sequence[float]) -> None:
        """Passes from each form. Before each, a form may lag by `grace` more nats for each row."""
        settled: set[Form] = set()
        for leeway in grace:
            forms = sorted(self._by_line(forms), key=lambda form: -self.score(form))
            bar = max(self._best.values()) - HOPELESS - leeway * len(self.grammar.setting.rows)
            firsts = [
                next((f for f in forms if f.is_regularised == kind), None) for kind in (False, True)
            ]
            forms = [form for form in forms if self.score(form) >= bar or form is firsts[0]]
            moved = [form if form in settled else self.climb(form, steps) for form in forms]
            settled |= set(forms) & set(moved)
            forms = moved

    def _leaders(self) -> list[Form]:
        return self._by_line(self.ranked())

    def _by_line(self, forms: Iterable[Form]) -> list[Form]:
        """The best for each link, with and without regularisation, a mechanism or a formula."""
        best: dict[object, Form] = {}
        for form in sorted(forms, key=lambda form: -self.score(form)):
            if math.isfinite(self.score(form)):
                link = self.grammar.setting.families[form.family].link.name
                whole = form.terms.get(FORMULA) or bool(form.mechanism)
                best.setdefault((form.mechanism is None and link, form.is_regularised, whole), form)
        return list(best.values())

    def twin(self, form: Form) -> Form:
        """A sparse form with all other inputs, or a regularised one with those that stand out."""
        if not form.is_regularised:
            own = [
                p
                for p in form.parts
                if p.kind != "term" or p != self.grammar.plain(p.inputs[0], form)
            ]
            return self.grammar.regularised(form.family).plus(*own).minus(WIDE)
        position, axes = Position(form, self.grammar, self.fit), self.grammar.setting.axes
        joint = {place for part in form.parts if len(part.inputs) > 1 for place in part.inputs}
        needed = joint | self.grammar.fixed
        weak = [
            p
            for place, p in form.terms.items()
            if place not in needed and position.clarity(axes[place]) < 2
        ]
        return form.minus(REGULARISED, BENDS, CROSSED, *weak)
