"""Looks for the systems that hold the posterior's mass, within a budget of work."""

import math
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.noise import Noise
from boxlab.discovery.dynamics.paths import Pieces
from boxlab.discovery.dynamics.shooting import Mode, Shooting
from boxlab.discovery.dynamics.system import System

from .grammar import Form, Grammar, Slot, Values
from .moves import simpler
from .openings import guesses, hidden_forms, paired_forms
from .screen import MOST_RUNS, MOST_TERMS, Screen, Subset, Track, nodes_of
from .smoothing import Smooth

NEARBY = 7.0  # nats behind the best, within which a form is screened around
PROMISING = 14.0  # and within which its terms are dropped and tied
MOST_PIECES = 60  # in all
KEPT = 14  # forms that are fitted again when the weights change
FEW_TIMES = 20  # in all, below which a smooth curve may miss whole swings
PLAIN_ROUNDS = 4  # of screening among monomials alone, before any other term is tried
_MOST_UNKNOWNS = 0.7  # of the readings

Offers: TypeAlias = dict[int, list[Subset]]  # by state


def default_work(courses: Courses) -> float:
    """The budget of a search, in seconds of an ordinary core."""
    hidden = len(courses.states) - len(courses.measured)
    size = 1.5 * len(courses.variables) ** 1.5 + 6 * hidden
    return float(min(size * (1 + courses.counts.sum() / 5000 + len(courses.runs) / 30), 120))


class Scored(NamedTuple):
    score: float  # the log posterior probability, up to a constant
    mode: Mode
    values: dict[Hashable, float]
    noise: Noise
    system: System


class Search:
    """Work is counted and not timed, so but for a deadline the same runs give the same search."""

    def __init__(self, smooth: Smooth, grammar: Grammar, deadline: float = math.inf) -> None:
        self.grammar, self.courses, self._smooth = grammar, grammar.courses, smooth
        self.deadline, self._most_work, self._work = deadline, math.inf, 0.0
        self.scored: dict[Form, Scored] = {}
        self.smallest: dict[int, tuple[Form, Scored]] = {}  # the best of each number of parameters
        self.motifs: list[tuple[Form, Scored]] = []  # as they were first fitted
        self._is_racing = True  # so that a fit which falls far behind is given up
        self._failed: set[Form] = set()
        self._screened: set[frozenset[Slot]] = set()
        self._simplified: set[Form] = set()
        self._offers: Offers = {}  # from the smooth curves
        self._cut, self._guide = self._pieces()
        self.shooting = Shooting(self.courses, smooth.noise, smooth.path, self._cut, self._guide)
        self._weighed_by: Form | None = None
        self.was_late = False  # whether the deadline came before the usual work was done
        runs = len(self.courses.runs)
        longest = sorted(range(runs), key=lambda place: -len(self.courses.runs[place].times))
        self._nodes = {
            place: nodes_of(run, runs)
            for place in sorted(longest[:MOST_RUNS])
            if (run := self.courses.runs[place]).times[-1] > run.begin
        }

    @property
    def work(self) -> float:
        return self._work + self.shooting.work

    @property
    def is_spent(self) -> bool:
        return self.work >= self._most_work or self._is_late

    def allow(self, work: float) -> None:
        """So much more."""
        self._most_work = self.work + work

    def ranked(self) -> list[Form]:
        return sorted(self.scored, key=lambda form: -self.scored[form].score)

    @property
    def best(self) -> Scored:
        return max(self.scored.values(), key=lambda each: each.score)

    def fit(
        self, form: Form, values: Values, starts: Floats | None = None, anew: bool = False
    ) -> Scored | None:
        """Whatever the budget. `anew` tries a known form from other values."""
        form = self.grammar.without_stale_ties(form)
        if not anew and (form in self.scored or form in self._failed):
            return self.scored.get(form)
        system, keys = self.grammar.build(form)
        self._work += 2e-4 * (2 + len(form.slots))
        free = len(keys) + self.shooting.whole.pieces.is_free.sum()
        mode = None
        if not form.slots or free <= _MOST_UNKNOWNS * self.courses.counts.sum():
            theta = np.array([values.get(key, np.nan) for key in keys])
            mode = self.shooting.fit(system, theta, starts, self._bar(form))
        if mode is None or not math.isfinite(mode.log_evidence):
            self._failed.add(form)
            return self.scored.get(form)
        found = form.values(keys, mode.theta.tolist())
        score = mode.log_evidence + self.grammar.log_prior(form, found)
        if form not in self.scored or score > self.scored[form].score:
            self.scored[form] = Scored(score, mode, found, self.shooting.noise, system)
            rival = self.smallest.get(len(keys))
            if not rival or rival[0] not in self.scored or score > self.scored[rival[0]].score:
                self.smallest[len(keys)] = form, self.scored[form]
        return self.scored[form]

    def open(self, theory: int, seed: int) -> None:
        """The first forms around a theory, which may be empty."""
        bare, rng = Form(theory=theory), np.random.default_rng(seed % 2**64)
        self._from_guesses(bare, {}, rng)
        values = self.scored[bare].values if bare in self.scored else {}
        if self.grammar.hidden:
            self._is_racing = False
            for form, signs in hidden_forms(self.grammar, bare):
                if not self.is_spent:
                    self._from_guesses(form, signs, rng)
                    self.motifs += [(form, self.scored[form])] if form in self.scored else []
            self._is_racing = True
        elif any(self.grammar.theories[theory].is_open):
            if len(self.courses.times) < FEW_TIMES:
                self._from_motifs(bare, rng)
            self._among_monomials(bare, values)
            self._offer(self._from_curves(bare, values))

    def improve(self) -> None:
        """Screen around each leading form in turn, until none is left or the work is spent."""
        while self.scored and not self.is_spent:
            self._simplify()
            if self.is_sound(self.best) and self._has_gained():
                self.reweigh()
                continue
            bar = self.best.score - NEARBY
            near = (form for form in self.ranked() if self.scored[form].score > bar)
            if form := next((each for each in near if each.slots not in self._screened), None):
                self._screened.add(form.slots)
                self._around(form)
            elif not self._from_offers():
                return
        self._note_lateness()

    def reweigh(self, memory: bool = False) -> None:
        """Estimate the noise around the best path, and score the leading forms under it."""
        earlier, mode = [(form, self.scored[form]) for form in self.ranked()], self.best.mode
        noise = Noise.of(self.courses, mode.path, len(mode.laplace.mode), memory)
        self._work += self.shooting.work
        self.shooting = Shooting(self.courses, noise, mode.path, self._cut, self._guide)
        self.scored, self._failed, self._simplified, self._screened = {}, set(), set(), set()
        self._weighed_by = earlier[0][0]
        for place, (form, old) in enumerate(earlier):
            if not form.slots or (place < KEPT and (not place or not self._is_late)):
                self.fit(form, old.values, old.mode.starts)

    def settle(self) -> None:
        """Score the best form's neighbours, and then each leading form under a noise of its own.

        Until now they shared the best one's, which would favour it.
        """
        self.allow(0.25 * self.work + 1)
        self._simplify(3.0)
        self._note_lateness()
        bar, before = self.best.score - PROMISING, self._work
        for place, form in enumerate(self.ranked()[: 2 * KEPT]):
            old = self.scored[form]
            if old.score < bar or (place > 2 and (self._is_late or self._work > before + 2)):
                break
            noise = Noise.of(self.courses, old.mode.path, len(old.mode.laplace.mode), memory=True)
            own = Shooting(self.courses, noise, old.mode.path, self._cut, self._guide)
            if mode := own.fit(self.grammar.build(form).system, old.mode.theta, old.mode.starts):
                score = old.score + mode.log_evidence - old.mode.log_evidence
                self.scored[form] = old._replace(score=score, mode=mode, noise=noise)
            self._work += own.work + 0.005

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def _note_lateness(self) -> None:
        usual = min(self._most_work, default_work(self.courses))
        self.was_late |= self._is_late and self.work < usual

    def _bar(self, form: Form) -> float:
        """The misfit above which a form cannot come near the best."""
        if not (self.scored and form.slots and self._is_racing):
            return math.inf
        best = self.best
        # While nothing fits, a worse form may still be the better stepping stone.
        slack = 0.0 if self.is_sound(best) else 0.15 * self.courses.counts.sum()
        return best.mode.misfit + 25 + 5 * len(best.mode.theta) + float(slack)

    def is_sound(self, scored: Scored) -> bool:
        return bool(scored.mode.spreads.max() < 1.4)

    def _has_gained(self) -> bool:
        """Whether the best form is enough of an advance on the path that gave the weights."""
        old = self.scored.get(self._weighed_by) if self._weighed_by else None
        gain = math.inf if old is None else old.mode.misfit - self.best.mode.misfit
        return gain > max(12, 0.01 * self.courses.counts.sum())

    def _from_guesses(self, form: Form, signs: Values, rng: np.random.Generator) -> None:
        system, keys = self.grammar.build(form)
        thetas = guesses(self.grammar, system, [signs.get(key, 0) for key in keys], rng)
        order = np.argsort(self.shooting.misfits(system, thetas))
        for theta in thetas[order[: 4 if form.slots else 12]]:
            self.fit(form, dict(zip(keys, theta.tolist(), strict=True)), anew=True)
            if form in self.scored and (self.is_spent or self.is_sound(self.scored[form])):
                return

    def _from_motifs(self, bare: Form, rng: np.random.Generator) -> None:
        """Its work is extra, so that the curves get as much as ever."""
        before, self._is_racing = self.work, False
        for form, signs in paired_forms(self.grammar, bare):
            if not self.is_spent:
                self._from_guesses(form, signs, rng)
        self._most_work, self._is_racing = self._most_work + self.work - before, True

    def _among_monomials(self, bare: Form, values: Values) -> None:
        """Flexible terms fit the errors of a poor path, and a search may never shed them."""
        self._from_curves(bare, values, is_plain=True)
        last = None
        for _ in range(PLAIN_ROUNDS):
            form = next((each for each in self.ranked() if each.is_polynomial), None)
            if form is None or form == last or self.is_spent:
                return
            self._around(last := form, is_plain=True)

    def _from_curves(self, bare: Form, values: Values, is_plain: bool = False) -> list[Offers]:
        """Each rate alone, with the states taken from the smooth curves."""
        grammar, smooth, states = self.grammar, self._smooth, range(self.grammar.states)
        states_open = [s for s in states if grammar.theories[bare.theory].is_open[s]]
        pace = np.median(grammar.rates / [e.width or 1 for e in grammar.extents[: len(states)]])
        means = np.nanmean(smooth.path, axis=0)
        found = []
        for forgetting in (1.0, 8.0):  # so that the curves' own errors do not add up
            tracks = []
            for place, (times, inputs) in self._nodes.items():
                x = np.where(np.isnan(x := smooth.at(place, times)), means, x)
                jacobian = -forgetting * pace * np.eye(len(states))
                jacobians = np.broadcast_to(jacobian, (len(times), *jacobian.shape))
                slopes = np.nan_to_num(smooth.at(place, times, 1))
                tracks.append(Track(place, np.c_[x, inputs, times], slopes, jacobians))
            path = np.nan_to_num(smooth.path)
            screen = Screen(grammar, self.shooting, tracks, path, {}, False, is_plain)
            offers = {state: screen.subsets(state, bare, values) for state in states_open}
            self._work += screen.work
            for most in range(1, MOST_TERMS + 1):
                form, start = bare, dict(values)
                for state, subsets in offers.items():
                    subset = next(each for each in subsets if len(each.terms) <= most)
                    form, start = subset.added_to(form, state), subset.values | start
                if not (self.is_spent and len(self.scored) > 1):
                    self.fit(form, start)
            found.append(offers)
        return found

    def _offer(self, lists: list[Offers]) -> None:
        for offers in lists:
            for state, subsets in offers.items():
                self._offers.setdefault(state, []).extend(subsets)
        for subsets in self._offers.values():  # the two lists, in turn
            half = len(subsets) // 2
            subsets[:] = [subsets[i] for i in np.argsort(np.arange(len(subsets)) % max(half, 1))]
        self._from_offers()

    def _from_offers(self) -> bool:
        """Try the next few of each state's offers in the best form, if any are left."""
        if not (self.scored and any(self._offers.values())):
            return False
        for state, subsets in self._offers.items():
            for subset in subsets[:6]:
                if not self.is_spent:
                    form = self.ranked()[0]
                    self._try(form, self.grammar.cleared(form, state), state, subset, near=False)
            del subsets[:6]
        return True

    def _around(self, form: Form, is_plain: bool = False) -> None:
        grammar, own = self.grammar, self.scored[form]
        if not (tracks := self.tracks(own)):
            return
        screen = Screen(grammar, self.shooting, tracks, own.mode.path, own.values, True, is_plain)
        count, changes = 8 if form == self.ranked()[0] else 4, []
        for state in np.flatnonzero(grammar.theories[form.theory].is_open).tolist():
            if self.is_spent:
                break
            kept = self.grammar.cleared(form, state)
            present = {term for _, term in form.slots - kept.slots}
            found = screen.subsets(state, kept, own.values, present)
            fresh = [each for each in found if not self._is_known(each.added_to(kept, state))]
            bar = found[0].score - 12
            sizes = {len(each.terms): each for each in reversed(fresh) if each.score > bar - 30}
            chosen = [each for each in fresh[:count] if each.score > bar]
            chosen += [each for size, each in sizes.items() if size <= len(present)]
            results = [(self._try(form, kept, state, each), each) for each in chosen]
            for each in screen.subsets(state, form, own.values, most=1)[:3]:
                self._try(form, form, state, each)
            score, subset = max(results, key=lambda pair: pair[0], default=(-math.inf, None))
            if subset and score > own.score:
                changes.append((state, subset))
        self._work += screen.work
        if len(changes) > 1:
            values = dict(own.values)
            for state, subset in changes:
                form = subset.added_to(self.grammar.cleared(form, state), state)
                values |= subset.values
            self.fit(form, values, own.mode.starts)

    def _try(self, form: Form, kept: Form, state: int, subset: Subset, near: bool = True) -> float:
        own, new = self.scored[form], subset.added_to(kept, state)
        held = {term.constants for _, term in kept.slots}
        values = own.values | {
            key: value
            for key, value in subset.values.items()
            if not (isinstance(key, tuple) and key[0] in held and key in own.values)
        }
        if self.is_spent:
            return -math.inf
        found = self.fit(new, values, own.mode.starts if near or self.is_sound(own) else None)
        return found.score if found else -math.inf

    def _is_known(self, form: Form) -> bool:
        return form in self.scored or form in self._failed

    def _simplify(self, within: float = PROMISING) -> None:
        while not self.is_spent:
            bar = self.best.score - within
            near = (form for form in self.ranked()[:12] if self.scored[form].score > bar)
            if not (form := next((each for each in near if each not in self._simplified), None)):
                return
            self._simplified.add(form)
            own = self.scored[form]
            for other, values in simpler(self.grammar, form, own.mode, own.values):
                if not self.is_spent:
                    self.fit(other, {**own.values, **values}, own.mode.starts)

    def tracks(self, scored: Scored) -> list[Track]:
        """Along its paths, or none if it cannot be linearised there."""
        system, mode, states = scored.system, scored.mode, self.grammar.states
        spreads = np.array(system.spreads)[system.varied]
        runs = [replace(self.courses.runs[i], times=times) for i, (times, _) in self._nodes.items()]
        tolerance = self.shooting.noise.tolerance(np.array(system.sizes), 3)
        starts = mode.starts[None, list(self._nodes)]
        path = (pieces := Pieces(runs)).solve(system, mode.theta[None], starts, tolerance, False)
        tracks = []
        for (place, (times, inputs)), rows in zip(self._nodes.items(), pieces.table, strict=True):
            variables = np.c_[path.values[0, rows[0] : rows[1]], inputs, times]
            theta = mode.theta.copy()
            theta[system.varied] *= np.exp(spreads * mode.starts[place, states:])
            slopes, jacobians, by_parameter = system.at(variables, theta)
            effects = (by_parameter * theta)[..., system.varied] * spreads
            tracks.append(Track(place, variables, slopes, jacobians, effects))
        return tracks if all(np.isfinite(track.jacobians).all() for track in tracks) else []

    def _pieces(self) -> tuple[Pieces, Floats]:
        """A piece covers about half a swing of the fastest state."""
        breaks, guides, runs = [], [], self.courses.runs
        widths = [extent.width or 1 for extent in self.grammar.extents[: self.grammar.states]]
        for place, run in enumerate(runs):
            times, smooth = np.unique(run.times), self._smooth
            moves = np.nan_to_num(np.abs(np.diff(smooth.at(place, times), axis=0))) / widths
            swings = moves.sum(axis=0).max(initial=0)
            count = int(min(2 * swings + 1, len(times) // 3, MOST_PIECES // len(runs)))
            count = max(min(count, max(20, len(times) // 25)), 1)
            breaks.append(times[np.arange(1, count) * len(times) // count])
            guides.append(smooth.at(place, np.r_[run.begin, breaks[-1]]))
        return Pieces(runs, breaks), np.concatenate(guides)
