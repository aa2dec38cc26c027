"""The Apprentice for time courses: searches for systems, weighs them, and criticises the first."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from boxlab.core.chat import Chat
from boxlab.core.courses import Courses
from boxlab.core.modelling import Progress, no_progress
from boxlab.discovery.dynamics.checks import criticise
from boxlab.discovery.dynamics.fit import Care, FittedSystem
from boxlab.discovery.dynamics.paths import load_solver
from boxlab.discovery.fitted import WINDOW, floored
from boxlab.discovery.results import is_repeated
from boxlab.errors import InputError, Interrupted, Unsupported

from ...language.systems import SystemProposer
from ..settings import checked_count, read_priors
from .grammar import Form, Grammar, Slot, Values
from .search import Search, default_work
from .smoothing import Smooth
from .theories import Theory, read_theory
from .variation import add_variation

MOST_MEMBERS = 8
FARTHEST = 12.0  # nats behind the best, beyond which a form is not listed
LEAST_LISTED = 0.05  # the probability of a term that the first system lacks
SURE_TIE = 0.9  # the probability from which two coefficients are shown as one
SEARCHING = 0.6  # the share of `seconds` that goes to the search, and not to sampling
STEP_WORK = 1.2  # in seconds, of a rough update


class Dynamics:
    """Its constructor's arguments are its config keys.

    `formula` gives what is known of the rates, as in "x' = a*x + ...; y' = b*x*y - c*y", and
    `priors` those of its parameters. With `proposer="llm"`, a language model proposes systems in
    each of `rounds` rounds. `seconds` replaces the default budget of work.
    """

    def __init__(
        self,
        formula: str | None = None,
        priors: Mapping[str, str] | None = None,
        proposer: str = "grammar",
        rounds: int = 2,
        chat: Chat | None = None,
        seconds: float | None = None,
    ) -> None:
        self._priors = read_priors(formula, priors)
        if proposer not in ("grammar", "llm"):
            raise InputError(f"With time courses, proposer is grammar or llm, not {proposer!r}.")
        self.rounds = checked_count("rounds", rounds)
        if proposer == "llm" and chat is None:
            raise InputError("proposer=llm needs a language model.")
        self.formula, self.seconds = formula or "", seconds
        self._proposer = SystemProposer(chat) if chat and proposer == "llm" else None
        self.calls_per_fit = rounds * bool(self._proposer)
        self._memories = WeakKeyDictionary[FittedSystem, dict[Form, Values]]()

    def check(self, courses: Courses) -> None:
        read_theory(self.formula, courses, self._priors)

    def fit(
        self, courses: Courses, seed: int, progress: Progress = no_progress
    ) -> list[FittedSystem]:
        """At least one system, best first. The same runs and seed give the same ones."""
        return self.update((), courses, seed, progress=progress)

    def update(
        self,
        earlier: Sequence[FittedSystem],
        courses: Courses,
        seed: int,
        rough: bool = False,
        progress: Progress = no_progress,
    ) -> list[FittedSystem]:
        """Going on from the systems of `earlier` runs. If `rough`, only as a design needs."""
        theory = read_theory(self.formula, courses, self._priors)
        progress("Loading the solver")
        load_solver()  # its first compilation must not use up `seconds`
        began = time.monotonic()
        work = SEARCHING * self.seconds if self.seconds else default_work(courses)
        progress("Smoothing the runs")
        with threadpool_limits(1, "blas"):  # on small matrices, threads only wait
            smooth = Smooth.of(courses)
            grammar = Grammar(smooth, [replace(theory, cost=0.0)])
            search = Search(smooth, grammar, began + SEARCHING * (self.seconds or math.inf))
            seeds = self._memories.get(earlier[0], {}) if earlier else {}
            try:
                self._search(search, seeds, STEP_WORK if rough else work, seed, progress)
                models = _concluded(search, smooth, seed, "rough" if rough else "careful", progress)
            except KeyboardInterrupt as interrupt:
                if is_repeated(interrupt) or not search.scored:
                    raise
                models = _concluded(search, smooth, seed, "rough", progress)
                raise Interrupted("The search was cut short.", models) from None
        forms = (form for form in search.ranked()[:10] if not (form.theory or form.varies))
        self._memories[models[0]] = {form: search.scored[form].values for form in forms}
        return models

    def _search(
        self,
        search: Search,
        seeds: Mapping[Form, Values],
        work: float,
        seed: int,
        progress: Progress,
    ) -> None:
        progress("Screening terms, and fitting paths")
        search.allow(0.8 * work)
        for form, values in seeds.items():
            if search.grammar.allows(form) and not (search.is_spent and search.scored):
                search.fit(form, values)
        if not (seeds and search.scored and search.is_sound(search.best)):
            search.open(0, seed)
        if not search.scored:
            raise Unsupported(
                "No system could be solved along these runs. If you gave a formula, check it, and "
                "give its parameters priors: its paths may blow up, or be too stiff."
            )
        search.improve()
        for number in range(self.rounds if self._proposer else 0):
            progress(f"Asking for systems, round {number + 1}")
            for theory in self._proposals(search):
                search.grammar.theories.append(theory)
                search.allow(0.1 * work)
                search.open(len(search.grammar.theories) - 1, seed)
            search.allow(0.2 * work)
            search.improve()
        progress("Weighing the leading systems")
        search.reweigh(memory=True)
        search.allow(0.2 * work)
        search.improve()
        search.settle()
        add_variation(search, 0.25 * work)

    def _proposals(self, search: Search) -> Iterator[Theory]:
        assert self._proposer is not None
        grammar, courses = search.grammar, search.courses
        best = [
            "; ".join(grammar.build(form).system.lines(courses, search.scored[form].mode.theta))
            for form in search.ranked()[:3]
        ]
        known = grammar.theories[0]
        for text in self._proposer.propose(courses, self.formula, best):
            try:
                yield known.beside(read_theory(text, courses, {}, known.names))
            except InputError as error:
                self._proposer.refused(text, str(error))


def _concluded(
    search: Search, smooth: Smooth, seed: int, care: Care, progress: Progress
) -> list[FittedSystem]:
    """Forms that differ only in their ties count as one system."""
    grammar, courses, alike = search.grammar, search.courses, defaultdict[Any, list[Form]](list)
    for form in search.ranked():
        alike[form.theory, form.varies, frozenset(map(_plain, form.slots))].append(form)
    masses = {_plainest(search, own): _mass(search, own) for own in alike.values()}
    ranked = sorted(masses, key=lambda form: -masses[form])
    close = (form for form in ranked if masses[form] > masses[ranked[0]] - WINDOW)
    first = min(close, key=lambda form: len(search.scored[form].mode.theta))
    listed = (form for form in ranked if masses[form] > masses[ranked[0]] - FARTHEST)
    forms = list(dict.fromkeys([first, *ranked[:3], *listed]))[:MOST_MEMBERS]
    chances = defaultdict[Slot, float](float)
    for form, share in zip(masses, softmax(list(masses.values())), strict=True):
        for slot in set(map(_plain, form.slots)):
            chances[slot] += float(share)

    models: list[FittedSystem] = []
    weights = floored([masses[form] for form in forms], int(courses.counts.sum()))
    for form, weight in zip(forms, weights.tolist(), strict=True):
        _, mode, _, noise, system = search.scored[form]
        progress(f"Sampling {'; '.join(system.lines(courses))}")
        is_late = time.monotonic() > search.deadline
        own: Care = "rough" if models else "checked" if is_late and care != "rough" else care
        model = FittedSystem.sampled(system, courses, noise, mode, seed, own)
        slots = ((state, term) for state in range(grammar.states) for term in form.of(state))
        model.terms = {grammar.label(slot): min(chances[_plain(slot)], 1.0) for slot in slots}
        model.weight = weight
        models.append(model)
    best, held = models[0], set(map(_plain, first.slots))
    others = (slot for slot in chances if slot not in held and chances[slot] >= LEAST_LISTED)
    best.other_terms = {grammar.label(slot): chances[slot] for slot in others}
    share = math.exp(masses[first] - logsumexp(list(masses.values())))
    best.cautions = (*_cautions(search, smooth, first, share), *best.cautions)
    if care != "rough":
        progress("Criticising the first system")
        best.criticism = criticise(best, seed)
    return models


def _mass(search: Search, forms: Sequence[Form]) -> float:
    return float(np.logaddexp.reduce([-np.inf, *(search.scored[form].score for form in forms)]))


def _plainest(search: Search, alike: Sequence[Form]) -> Form:
    """The best with no doubtful tie, since its intervals would take that tie for granted."""
    bar = _mass(search, alike) + math.log(SURE_TIE)
    for form in alike:
        if all(_mass(search, [f for f in alike if tie in f.ties]) > bar for tie in form.ties):
            return form
    return alike[0]


def _plain(slot: Slot) -> Slot:
    return slot[0], slot[1].with_copy(0)


def _cautions(search: Search, smooth: Smooth, first: Form, share: float) -> Iterator[str]:
    courses, is_open = search.courses, any(search.grammar.theories[0].is_open)
    path, sd = search.scored[first].mode.path, smooth.noise.sd(smooth.path)
    for place in courses.measured:
        ratio = math.sqrt(np.nanmean(((courses.values - path) / sd)[:, place] ** 2))
        # A curve through few points has too little left over to say what the noise is.
        if ratio > 2 and courses.counts.sum() > max(2 * smooth.freedom, 40):
            yield (
                f"Its path misses {courses.states[place].name!r} by {ratio:.1f} times the scatter "
                "about a smooth curve. A term, a state or an input may be missing, or the system "
                "may be random itself."
            )
    if search.scored[first].noise.memory > 0.5:
        yield "Its errors last from reading to reading, so it explains only part of the change."
    if share < 0.8 and is_open:
        yield (
            f"The runs do not settle the structure: this one has {share:.0%} of the probability "
            "among those tried."
            + " `boxlab design` finds a run that tells the rivals apart."
            * (not first.varies)
        )
    elif len(courses.runs) == 1 and is_open:
        yield "One run shows the rates only along its own path. Test them from another start."
    if first.varies:
        yield "The runs differ in their constants. Fewer structures were tried with that allowed."
    if search.was_late:
        yield "The search ran out of time, so it may have missed better systems."
    if search.grammar.hidden and is_open:
        yield "Other systems, with another meaning of a hidden state, can give the same readings."
