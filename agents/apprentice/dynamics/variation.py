"""Rivals in which each run has constants of its own, as subjects or plants do.

Without them, a further term would stand in for the difference between runs, and seem certain.
"""

import math
import time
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
from boxlab.formulas import Expression

from .grammar import Form, Values
from .search import Scored, Search

COST, COST_OF_EACH = 2.0, 2.0  # nats: for any variation, and for each spread that is estimated
FIRST_SPREAD, LEAST_SPREAD, MOST_SPREAD = 0.25, 0.02, 1.0
LEAST_RUNS = 4  # among fewer, variation would as readily stand in for a missing term
MOST_UNKNOWNS = 500  # of starts and effects
LOG_CAUCHY = 1.57  # the sd of the logarithm of a Cauchy variable's size
ROUNDS = 5  # of expectation and maximisation


def add_variation(search: Search, work: float) -> None:
    """Score the best form, the motifs and simpler forms with it. If that helps, go on."""
    if len(search.courses.runs) < LEAST_RUNS:
        return
    variation, best = _Variation(search), search.ranked()[0]
    pooled, size = search.scored[best].score, len(search.scored[best].mode.theta)
    simpler = [pair for count, pair in sorted(search.smallest.items()) if 0 < count < size]
    for form, own in [(best, search.scored[best]), *search.motifs, *simpler[-6:]]:
        if variation.work < work * (1 + bool(search.motifs)):
            variation.fit(form, own.values, own.mode.starts)
    if max((s.score for f, s in search.scored.items() if f.varies), default=-math.inf) < pooled - 3:
        return
    rivals = [form for form in search.ranked() if not form.varies][:8]
    done: set[Form] = set()
    while variation.work < 3 * work and time.monotonic() < search.deadline:
        leaders = [form for form in search.ranked() if form.varies][:2]
        if not (fresh := [each for each in leaders if each not in done]):
            break
        done.add(form := fresh[0])
        own = search.scored[form]
        for slot in sorted(form.slots - search.grammar.anchors(form)):
            variation.fit(form.minus([slot]), own.values, own.mode.starts)
        for slot in search.grammar.likely_slots(form):
            variation.fit(
                form.plus([slot]),
                {**own.values, slot: 0.01 * search.grammar.scale(slot, search.grammar.sizes(form))},
                own.mode.starts,
            )
    for form in rivals:
        if variation.work < 4 * work and time.monotonic() < search.deadline:
            variation.fit(form, search.scored[form].values, search.scored[form].mode.starts)


class _Variation:
    def __init__(self, search: Search) -> None:
        self._search, self._courses, self.work = search, search.courses, 0.0
        self._whole, self._tried = Pieces(self._courses.runs), set[Form]()

    def fit(self, form: Form, values: Values, starts: Floats) -> None:
        grammar, courses, d = self._search.grammar, self._courses, len(self._courses.states)
        if (form := replace(grammar.without_stale_ties(form), varies=True)) in self._tried:
            return
        self._tried.add(form)
        base, keys = grammar.build(form)
        room = min(MOST_UNKNOWNS, courses.counts.sum() * 0.7) / len(courses.runs)
        room -= self._whole.is_free.sum(axis=1).mean()
        can_vary = np.array([p.positive or _is_coefficient(p) for p in base.parameters], bool)
        spreads = FIRST_SPREAD * (can_vary & (np.cumsum(can_vary) <= room))
        theta, best = np.array([values.get(key, np.nan) for key in keys]), self._search.best
        noise, path, starts = best.noise, best.mode.path, starts[:, :d]
        effects, found = np.zeros((len(starts), len(keys))), None
        signs = np.ones(len(keys))
        for number in range(ROUNDS):
            system = replace(base, spreads=tuple(spreads.round(3).tolist()))
            if not (varied := system.varied):
                break
            noise = replace(noise, memory=0.0) if found is None else noise
            shooting = Shooting(courses, noise, path, self._whole, starts, len(varied))
            mode = shooting.fit(system, theta, np.c_[starts, effects[:, varied] / spreads[varied]])
            self.work += shooting.work + 0.005
            if mode is None or not math.isfinite(mode.log_evidence):
                break
            own = form.values(keys, (signs * mode.theta).tolist())
            score = mode.log_evidence + grammar.log_prior(form, own)
            score -= COST + COST_OF_EACH * len(varied) + math.log(2) * len(form.slots & {*keys})
            theta, path, starts = mode.theta, mode.path, mode.starts[:, :d]
            if not number:  # this round only found the signs
                signs = np.where(can_vary & (theta < 0), -1.0, 1.0)
                base, theta = _in_logarithms(base, signs), signs * theta
            elif found is None or score > found.score:
                found = Scored(score, mode, own, noise, system)
            effects[:, varied] = mode.starts[:, d:] * spreads[varied]
            spreads = _better_spreads(system, mode, self._whole)
            noise = Noise.of(courses, path, len(mode.laplace.mode), memory=True)
        if found:
            self._search.scored[form] = found


def _is_coefficient(each: Parameter) -> bool:
    return each.prior is not None and each.prior[0] == "Cauchy" and not each.prior[1][0]


def _in_logarithms(system: System, signs: Floats) -> System:
    """With each coefficient's sign fixed and its size log-normal.

    Effects multiply a coefficient, so on its own scale their posterior would be a curved ridge.
    """
    negative = {p.name for p, sign in zip(system.parameters, signs, strict=True) if sign < 0}

    def changed(node: Expression, is_shown: bool = True) -> Expression:
        match node.meaning:
            case Parameter(name=name, prior=(_, (_, scale))) if _is_coefficient(node.meaning):
                own = f"minus_{name}" if name in negative and is_shown else name
                size = unknown(Parameter(own, round(math.log(scale), 2), LOG_CAUCHY, True))
                if name not in negative:
                    return size
                return named(name, -size) if is_shown else -size
            case Expression():
                return named(node.value, node.meaning.map(partial(changed, is_shown=False)))
        return node

    return replace(system, rates=tuple(rate.map(changed) for rate in system.rates))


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
