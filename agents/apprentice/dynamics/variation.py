"""Rivals in which each run has constants of its own, as subjects or plants do.

Without them, a further term would stand in for the difference between runs, and seem certain.
"""

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.dynamics.noise import Noise
from boxlab.discovery.dynamics.paths import Pieces
from boxlab.discovery.dynamics.shooting import Mode, Shooting
from boxlab.discovery.dynamics.system import System
from boxlab.discovery.regression.expressions import named, unknown
from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas import Expression, evaluate

from .grammar import Form, Grammar, Slot, Values
from .screen import Screen
from .search import Scored, Search
from .terms import Term

COST, COST_OF_EACH = 2.0, 2.0  # nats: for any variation, and for each spread that is estimated
FIRST_SPREAD, LEAST_SPREAD, MOST_SPREAD = 0.25, 0.02, 1.0
LEAST_RUNS = 4  # among fewer, variation would as readily stand in for a missing term
MOST_UNKNOWNS = 500  # of starts and effects
LOG_CAUCHY = 1.57  # the sd of the logarithm of a Cauchy variable's size
OFFERS = 3  # that are fitted, of the screen's for one rate
ROUNDS = 5  # of expectation and maximisation


def add_variation(search: Search, work: float) -> None:
    """Score the best form, the motifs and simpler forms with it. If that helps, go on."""
    if len(search.courses.runs) < LEAST_RUNS:
        return
    variation, best = _Variation(search), search.ranked()[0]
    pooled, size = search.scored[best].score, len(search.scored[best].mode.theta)
    simpler = [pair for count, pair in sorted(search.smallest.items()) if 0 < count < size]

    def has_left(share: float) -> bool:
        return variation.work < share * work and time.monotonic() < search.deadline

    for form, own in [(best, search.scored[best]), *search.motifs, *simpler[-6:]]:
        if not variation.work or has_left(1 + bool(search.motifs)):
            variation.fit(form, own.values, own.mode.starts)
    if max((s.score for f, s in search.scored.items() if f.varies), default=-math.inf) < pooled - 3:
        return
    rivals = [form for form in search.ranked() if not form.varies][:8]
    done: set[Form] = set()
    while has_left(3):
        leaders = [form for form in search.ranked() if form.varies][:2]
        if not (fresh := [each for each in leaders if each not in done]):
            break
        done.add(form := fresh[0])
        own = search.scored[form]
        for other, values in variation.around(form):
            if has_left(3):
                variation.fit(other, {**own.values, **values}, own.mode.starts)
    for form in rivals:
        if has_left(4):
            variation.fit(form, search.scored[form].values, search.scored[form].mode.starts)


class _Variation:
    def __init__(self, search: Search) -> None:
        self._search, self._courses, self.work = search, search.courses, 0.0
        self._whole, self._tried = Pieces(self._courses.runs), set[Form]()

    def around(self, form: Form) -> Iterator[tuple[Form, Values]]:
        """With a term dropped, or with a rate that the screen offers, given each run's effects."""
        search, grammar, own = self._search, self._search.grammar, self._search.scored[form]
        for slot in sorted(form.slots - grammar.anchors(form)):
            yield form.minus([slot]), {}
        if not (tracks := search.tracks(own)):
            return
        starts = own.mode.starts[:, : grammar.states]
        shooting = Shooting(self._courses, own.noise, own.mode.path, self._whole, starts)
        screen = Screen(grammar, shooting, tracks, own.mode.path, own.values, True)
        offers = []
        for state in np.flatnonzero(grammar.theories[form.theory].is_open).tolist():
            kept = grammar.cleared(form, state)
            present = {term for _, term in form.slots - kept.slots}
            found = screen.subsets(state, kept, own.values, present)
            fresh = [each for each in found if each.added_to(kept, state) not in self._tried]
            offers.append([(each.added_to(kept, state), each.values) for each in fresh[:OFFERS]])
        self.work += screen.work
        for rank in range(OFFERS):
            yield from (each[rank] for each in offers if rank < len(each))

    def fit(self, form: Form, values: Values, starts: Floats) -> None:
        grammar = self._search.grammar
        if (form := replace(grammar.without_stale_ties(form), varies=True)) in self._tried:
            return
        self._tried.add(form)
        fits = [self._fitted(form, each, starts) for each in _flip_flops(grammar, form, values)]
        if best := max(filter(None, fits), key=lambda each: each.score, default=None):
            self._search.scored[form] = best

    def _fitted(self, form: Form, values: Values, starts: Floats) -> Scored | None:
        grammar, courses, d = self._search.grammar, self._courses, len(self._courses.states)
        base, keys = grammar.build(form)
        theta, best = np.array([values.get(key, np.nan) for key in keys]), self._search.best
        noise, path, starts = replace(best.noise, memory=0.0), best.mode.path, starts[:, :d]
        shooting = Shooting(courses, noise, path, self._whole, starts)
        pooled = shooting.fit(base, theta, starts)  # for the signs
        self.work += shooting.work + 0.005
        if pooled is None:
            return None
        sizes = _Sizes(base, keys, pooled.theta)
        theta, starts, found = sizes.theta, pooled.starts, None
        room = min(MOST_UNKNOWNS, courses.counts.sum() * 0.7) / len(courses.runs)
        room -= self._whole.is_free.sum(axis=1).mean()
        can_vary = np.array([each.positive for each in sizes.system.parameters], bool)
        spreads = FIRST_SPREAD * (can_vary & (np.cumsum(can_vary) <= room))
        effects = np.zeros((len(starts), len(keys)))
        for _ in range(ROUNDS):
            system = replace(sizes.system, spreads=tuple(spreads.round(3).tolist()))
            if not (varied := system.varied):
                break
            shooting = Shooting(courses, noise, path, self._whole, starts, len(varied))
            mode = shooting.fit(system, theta, np.c_[starts, effects[:, varied] / spreads[varied]])
            self.work += shooting.work + 0.005
            if mode is None or not math.isfinite(mode.log_evidence):
                break
            own = form.values(keys, sizes.signed(mode.theta))
            score = mode.log_evidence + grammar.log_prior(form, own)
            score -= COST + COST_OF_EACH * len(varied) + math.log(2) * len(form.slots & {*keys})
            if found is None or score > found.score:
                found = Scored(score, mode, own, noise, system)
            theta, path, starts = mode.theta, mode.path, mode.starts[:, :d]
            effects[:, varied] = mode.starts[:, d:] * spreads[varied]
            spreads = _better_spreads(system, mode, self._whole)
            noise = Noise.of(courses, path, len(mode.laplace.mode), memory=True)
        return found


def _flip_flops(grammar: Grammar, form: Form, values: Values) -> Iterator[Values]:
    """The values, and those with a hidden state's rate of loss swapped for that of one it feeds.

    Both give the same path, so only the differences between runs can tell which is the faster.
    """
    yield values
    for state, term in sorted(form.slots):
        if term == Term(term.places[:1]) and term.variables & set(grammar.hidden) - {state}:
            first, second = ((each, Term((each,))) for each in (state, *term.places))
            if {first, second} <= form.slots and max(values[first], values[second]) < 0:
                yield {**values, first: values[second], second: values[first]}


class _Sizes:
    """A system with each coefficient's sign fixed and its size log-normal.

    Effects multiply a coefficient, so on its own scale their posterior would be a curved ridge.
    What one state loses and another gains is one flow, which is faster in some runs than in others.
    So the gain is the loss times a yield, and the two do not vary independently.
    """

    def __init__(self, base: System, keys: Sequence[Hashable], theta: Floats) -> None:
        self._base = base
        values = {each.name: value for each, value in zip(base.parameters, theta, strict=True)}
        scales = {p.name: p.prior[1][1] for p in base.parameters if p.prior and _is_coefficient(p)}
        slots = {name: key for name, key in zip(values, keys, strict=True) if name in scales}
        losses = _losses(slots, values)
        self._meanings: dict[str, Expression] = {}
        sizes = dict(values)

        def size(name: str, scale: float, value: float) -> Expression:
            sizes[name] = value
            return unknown(Parameter(name, round(math.log(scale), 2), LOG_CAUCHY, True))

        for name in sorted(scales, key=lambda name: name in losses):
            value, scale = values[name], scales[name]
            if loss := losses.get(name):
                own = "_per_".join(each.removesuffix("_scaled") for each in (name, loss))
                ratio = size(own, scale / scales[loss], -value / values[loss])
                self._meanings[name] = ratio * self._meanings[loss].args[0]
            elif value < 0:
                self._meanings[name] = -size(f"minus_{name}", scale, -value)
            else:
                self._meanings[name] = size(name, scale, value)
        self.system = replace(base, rates=tuple(rate.map(self._changed) for rate in base.rates))
        self.theta = np.array([sizes[each.name] for each in self.system.parameters])

    def signed(self, theta: Floats) -> list[float]:
        """The values of the first system's parameters."""
        sizes = dict(zip((each.name for each in self.system.parameters), theta, strict=True))
        meanings = (self._meanings.get(each.name, unknown(each)) for each in self._base.parameters)
        return [float(evaluate(meaning, sizes)) for meaning in meanings]

    def _changed(self, node: Expression, is_shown: bool = True) -> Expression:
        match node.meaning:
            case Parameter(name=name) if meaning := self._meanings.get(name):
                return named(name, meaning) if is_shown and meaning.args else meaning
            case Expression():
                return named(node.value, node.meaning.map(partial(self._changed, is_shown=False)))
        return node


def _is_coefficient(each: Parameter) -> bool:
    return each.prior is not None and each.prior[0] == "Cauchy" and not each.prior[1][0]


def _losses(keys: Mapping[str, Hashable], values: Mapping[str, float]) -> dict[str, str]:
    """For each coefficient of a gain, that of a loss with the same term, if there is one."""
    slots: dict[str, Slot] = {name: key for name, key in keys.items() if isinstance(key, tuple)}
    lost = {term: name for name, (_, term) in slots.items() if values[name] < 0}
    return {name: lost[t] for name, (_, t) in slots.items() if values[name] > 0 and t in lost}


def _better_spreads(system: System, mode: Mode, whole: Pieces) -> Floats:
    """MacKay's update. The one that the runs support least is dropped, if it does not pay."""
    spreads, varied = np.array(system.spreads), system.varied
    is_free = np.c_[whole.is_free, np.ones((len(whole), len(varied)), bool)]
    variances = np.zeros(is_free.shape)
    variances[is_free] = (mode.laplace.root[len(mode.theta) :] ** 2).sum(axis=1)
    squares = (mode.starts[:, -len(varied) :] ** 2).sum(axis=0)
    seen = variances[:, -len(varied) :].clip(1e-12, 1)
    spreads[varied] *= np.sqrt(squares / np.maximum((1 - seen).sum(axis=0), 1e-3))
    # Savage and Dickey's ratio, for all of a parameter's effects being 0.
    worth = (mode.starts[:, -len(varied) :] ** 2 / seen + np.log(seen)).sum(axis=0) / 2
    if worth.min() < COST_OF_EACH:
        spreads[varied[worth.argmin()]] = 0
    return np.where(spreads < LEAST_SPREAD, 0, np.minimum(spreads, MOST_SPREAD))
