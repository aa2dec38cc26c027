"""Box's loop over the built-in grammar, for one outcome."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from boxlab.core.criticism import Critic, Finding
from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import Progress, Proposal
from boxlab.discovery.fit import GOOD_ESS, GOOD_R_HAT, ProgramError
from boxlab.discovery.regression.fit import Care, RegressionFit, fit_regression
from boxlab.discovery.regression.rows import group_places, time_place
from boxlab.errors import BoxlabError, InputError
from boxlab.inference.average import standard_error

from . import validation
from .grammar.average import (
    Probabilities,
    candidates_for_first,
    formula_of,
    members,
    references,
    settle,
    weights_of,
)
from .grammar.changes import describe_change
from .grammar.forms import Form, summary
from .grammar.moves import EVERY_MOVE, REMEDIES
from .grammar.prior import BASELINE, GIVEN
from .grammar.proposer import GrammarProposer
from .grammar.search import Search, Seeds
from .ranking import Candidate, HeldOut

PILOT_ROWS = 2500  # a larger table is first searched on so many
MOST_MEMBERS, ROUGH_MEMBERS = 10, 6
MOST_WORK, QUICK_WORK, STEP_WORK = 40.0, 0.3, 0.04  # in seconds: of a search, a rough one, a step
LEAST_LEAD = 4.0  # in elpd, below which its standard error cannot be trusted
FEW_DIVERGENCES = 10
MOST_REJECTIONS = 12  # times that all the leading forms may fail to be sampled
GROWTH = 1.6  # of the rows, after which a rough update searches the whole grammar again


class Memory(NamedTuple):
    """What a later search of more rows goes on from."""

    seeds: Seeds
    rows: int  # at the last whole search


def default_work(data: Dataset) -> float:
    """The budget of one search, in seconds of an ordinary core."""
    inputs = len(data.inputs)
    return min(1.0 + 0.12 * inputs + len(data) * (inputs + 2) / 6000, MOST_WORK)


@dataclass
class GrammarLoop:
    proposer: GrammarProposer
    critic: Critic | None
    data: Dataset
    seed: int
    progress: Progress
    wanted: int  # the models that get checked chains, and so estimates
    work: float
    deadlines: tuple[float, ...] = (math.inf,) * 3  # of the search, the last fold's start, and all
    rough: bool = False
    memory: Memory | None = None
    whole: Dataset | None = None  # with every outcome, for the baseline
    ranked: list[Candidate] = field(default_factory=list)
    leaders: list[Candidate] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    other_terms: Mapping[str, float] = field(default_factory=dict)
    held_out: HeldOut | None = None
    _search: Search | None = None
    _forms: list[Form] = field(default_factory=list)  # of the leaders
    _fits: dict[tuple[Form, Care], RegressionFit] = field(default_factory=dict)
    _rounds: int = 1

    def run(self, rounds: int) -> None:
        self._rounds, name = rounds, repr(self.data.outcomes[0].name)
        self.progress(f"Searching for models of {name}, round 1")
        baseline = self.proposer.baseline_for(self._table)
        self._search = search = self.proposer.search(self.data, self.deadlines[0], baseline)
        if self.rough or not len(self.data):
            self._step(search)
            return
        self._begin(search, baseline, self.memory.seeds if self.memory else {})
        for number in range(1, rounds):
            if time.monotonic() > search.deadline:
                break
            findings = self._lead(search)
            if number > 1 and not findings:
                break
            self.progress(f"Searching for models of {name}, round {number + 1}")
            before, form = search.ranked()[0], self._forms[-1]
            search.allow(0.1 * self.work, self.proposer.max_forms)
            for finding in findings:
                columns = enumerate(self.data.inputs)
                suspects = [place for place, column in columns if column.name in finding.inputs]
                form = search.climb(form, REMEDIES.get(finding.name, EVERY_MOVE), suspects)
            if number > 1 and search.ranked()[0] == before:
                break
            self._widen(search, self.work - search.work if number == 1 else 0.2 * self.work)
        self.memory = Memory(search.seeds(9), len(self.data))

    def conclude(self, hurry: bool = False) -> None:
        if self.ranked:
            return
        search = self._search = self._search or self.proposer.search(self.data)
        if hurry and not search.ranked(True):
            search.references(every_family=False)
        is_quick = self.rough or not len(self.data)
        if not (is_quick or hurry):
            settle(search)
        first = candidates_for_first(search)[0] if is_quick or hurry else self._first(search)
        forms = members(
            search, first, ROUGH_MEMBERS if is_quick or hurry or self._is_late else MOST_MEMBERS
        )
        forms[1:] = sorted(forms[1:], key=lambda form: -search.scores[form])
        fits, always = {}, references(search)
        for place, form in enumerate(forms):
            is_due = place < self.wanted and self._is_cheap and not (self._is_late or hurry)
            care: Care = "checked" if is_due or not place else "scored"
            care = "careful" if formula_of(form) == GIVEN else care
            try:
                fits[form] = self._fit(search, form, "rough" if self.rough else care)
            except ProgramError as error:
                self.dropped.append(f"{summary(form, search.grammar.setting)}: {error}")
        if not fits:
            raise BoxlabError(
                f"No model of {self.data.outcomes[0].name!r} could be fitted. {self.dropped[0]}"
            )
        ranked = []
        for form, weight in weights_of(search, list(fits)).items():
            ranked.append(self._candidate(search, form, fits[form]))
            ranked[-1].weight = weight
            ranked[-1].reference = always.index(form) if form in always else None
        first = next(iter(fits))
        if first in self._forms[-1:]:  # it is the last leader, sampled more carefully
            ranked[0].proposal, old = self.leaders[-1].proposal, self.leaders[-1]
            ranked[0].criticism = old.criticism if hurry or old.fits == ranked[0].fits else None
            self.leaders = [ranked[0] if each is old else each for each in self.leaders]
        elif not self.rough:
            self.leaders.append(ranked[0])
        self.ranked = ranked
        if not (is_quick or hurry):
            self.progress(f"Criticising {ranked[0].proposal.summary}")
            ranked[0].criticise(self.critic, self.data, self.seed)
            probabilities = Probabilities(search)
            for form, each in zip(fits, ranked, strict=True):
                each.terms = probabilities.within(form)
            self.other_terms = probabilities.beyond(first)

    def validate(self, seed: int) -> None:
        """The critic is left out of the folds: it only steers a search that tries every move."""
        folds, scores = validation.folds_of(self.data, seed), list[Floats]()
        assert self._search is not None
        likely = weights_of(self._search, self._search.ranked()[:MOST_MEMBERS])
        has_baseline = any(formula_of(f) == BASELINE and w > 0.02 for f, w in likely.items())
        for number, (fitted, held) in enumerate(folds, start=1):
            if time.monotonic() > self.deadlines[1]:
                return
            self.progress(f"Validating the whole search, fold {number} of {len(folds)}")
            data, baseline = validation.as_a_table(self.data, fitted), None
            try:
                if has_baseline:
                    baseline = self.proposer.baseline_for(
                        validation.as_a_table(self._table, fitted)
                    )
                search = self.proposer.search(data, self.deadlines[2], baseline)
                search.values |= self._search.values  # to optimise from
                self._begin(search, baseline, {})
                if self._rounds > 1:
                    self._widen(search, self.work - search.work)
                scores.append(self._held_out_scores(search, self.data.rows(held)))
            except BoxlabError:  # these rows alone cannot be modelled as was asked
                return
            how = validation.method(self.data, len(scores))
            self.held_out = HeldOut(list(scores), how, validation.is_series(self.data))

    @property
    def _table(self) -> Dataset:
        return self.data if self.whole is None else self.whole

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self.deadlines[2]

    @property
    def _is_cheap(self) -> bool:
        return len(self.data) <= PILOT_ROWS

    def _begin(self, search: Search, baseline: str | None, seeds: Seeds) -> None:
        data, most = search.grammar.setting.data, self.proposer.max_forms
        if len(data) <= 1.2 * PILOT_ROWS:
            search.allow(0.5 * self.work, most)
            search.adopt(seeds)
            search.start()
            return
        some = _pilot_rows(data, np.random.default_rng(self.seed))
        pilot = self.proposer.search(some, search.deadline, baseline)
        work = min(default_work(some), self.work / 3)
        pilot.allow(work / 2, most)
        pilot.start()
        if self._rounds > 1:
            self._widen(pilot, work - pilot.work)
        search.work += pilot.work
        search.allow(0.2 * self.work, most)
        search.adopt({**pilot.seeds(6), **seeds})
        search.references(every_family=False)

    def _widen(self, search: Search, work: float) -> None:
        work = max(work, 0.2 * min(self.work, MOST_WORK / 4))
        search.allow(0.85 * work, self.proposer.max_forms)
        search.widen()
        search.allow(0.15 * work, self.proposer.max_forms)
        search.explore(6)

    def _step(self, search: Search) -> None:
        """Score the last step's leading forms again, and try some moves from them."""
        seeds, searched = self.memory or Memory({}, 0)
        search.allow(math.inf, len(seeds) + 1)
        search.adopt(seeds)
        if len(self.data) >= GROWTH * searched or not search.ranked():
            searched = len(self.data)
            search.allow(QUICK_WORK / 2, self.proposer.max_forms)
            search.start() if searched > 1 else search.references()
            search.allow(QUICK_WORK / 2 * (searched > 1), self.proposer.max_forms)
            search.widen()
        else:
            search.references(every_family=False)
            order = np.random.default_rng(len(self.data)).permutation(len(EVERY_MOVE))
            for leader in dict.fromkeys([*search.ranked()[:1], *search.ranked(False)[:1]]):
                search.allow(STEP_WORK / 2, self.proposer.max_forms)
                search.climb(leader, [EVERY_MOVE[place] for place in order])
        self.memory = Memory(search.seeds(6), searched)

    def _lead(self, search: Search) -> Sequence[Finding]:
        """End a round: sample the model that would now come first, and criticise it."""
        form = self._first_with_draws(search)
        if form in self._forms[-1:]:
            self.leaders.append(self.leaders[-1])
        else:
            self.leaders.append(self._candidate(search, form, self._fit(search, form, "scored")))
        self._forms.append(form)
        self.progress(f"Criticising {self.leaders[-1].proposal.summary}")
        self.leaders[-1].criticise(self.critic, self.data, self.seed)
        return self.leaders[-1].criticism.findings if self.leaders[-1].criticism else ()

    def _first_with_draws(self, search: Search) -> Form:
        for _ in range(MOST_REJECTIONS):
            faults = {}
            for form in candidates_for_first(search):
                try:
                    self._fit(search, form, "scored")
                except ProgramError as error:
                    faults[form] = f"{summary(form, search.grammar.setting)}: {error}"
                else:
                    return form
            self.dropped += faults.values()
            search.reject(list(faults))
        raise BoxlabError(f"No model of {self.data.outcomes[0].name!r} could be sampled.")

    def _first(self, search: Search) -> Form:
        """The simplest that no likelier model clearly outpredicts, and whose chains mix."""
        if self._is_cheap:
            self._first_with_draws(search)
        likeliest, fitting = search.ranked()[: 3 if self._is_cheap else 1], []
        twins = [search.twin(form) for form in likeliest[:1] if form.is_regularised]
        twins = [form for form in twins if math.isfinite(search.score(form, likeliest[0]))]
        for form in dict.fromkeys([*candidates_for_first(search), *twins, *likeliest]):
            with suppress(ProgramError):
                rivals = (each for each in likeliest if search.scores[each] > search.scores[form])
                if any(self._outpredicts(search, rival, form) for rival in rivals):
                    continue
                found = self._fit(
                    search, form, "checked" if self._is_late else "careful"
                ).diagnostics
                fitting.append(form)
                mixed = found["r_hat"] <= GOOD_R_HAT and found["ess"] >= GOOD_ESS
                if (mixed and found["divergences"] <= FEW_DIVERGENCES) or self._is_late:
                    return form
                if len(fitting) > 2 * self._is_cheap:
                    break
        diagnostics = {form: self._fit(search, form, "careful").diagnostics for form in fitting}
        return min(diagnostics, key=lambda f: diagnostics[f]["r_hat"], default=likeliest[0])

    def _outpredicts(self, search: Search, rival: Form, form: Form) -> bool:
        own = self._fit(search, form, "scored").elpd
        try:
            gains = self._fit(search, rival, "scored").elpd - own
        except ProgramError:
            return False
        return bool(gains.sum() > max(2 * (standard_error(gains) or 0), LEAST_LEAD))

    def _fit(self, search: Search, form: Form, care: Care) -> RegressionFit:
        if (known := self._fits.get((form, "careful")) or self._fits.get((form, care))) is None:
            if not self.rough:
                self.progress(f"Sampling {summary(form, search.grammar.setting)}")
            known = self._fits[form, care] = _sampled(search, form, self.seed, care)
        return known

    def _candidate(self, search: Search, form: Form, fit: RegressionFit) -> Candidate:
        change = ""
        if self._forms and form != self._forms[-1]:
            criticism = self.leaders[-1].criticism
            change = describe_change(
                search.grammar.setting,
                self._forms[-1],
                form,
                criticism.findings if criticism else (),
            )
        return Candidate(Proposal("", summary(form, search.grammar.setting), change), [fit])

    def _held_out_scores(self, search: Search, held: Dataset) -> Floats:
        terms = {}
        for form in members(search, candidates_for_first(search)[0], MOST_MEMBERS):
            with suppress(ProgramError):
                fit = _sampled(search, form, self.seed, "rough")
                terms[form] = fit.log_density(held.x, held.y, held.censored)
        if not terms:
            raise InputError("No model could be fitted.")
        weights = np.array(list(weights_of(search, list(terms)).values()))
        return np.asarray(logsumexp(list(terms.values()), axis=0, b=weights[:, None]))


def _sampled(search: Search, form: Form, seed: int, care: Care) -> RegressionFit:
    rows, mode = search.grammar.setting.rows, search.modes[form]
    fit = fit_regression(search.regression(form), rows, mode.values, seed, care)
    return replace(fit, log_evidence=mode.log_evidence)


def reference_models(data: Dataset, seed: int) -> list[Candidate]:
    """A constant and a regularised model of all inputs, to rank beside other programs."""
    each_outcome = []
    for place in range(len(data.outcomes)):
        search = GrammarProposer().search(data.alone(place))
        search.allow(QUICK_WORK, 100)
        search.references()
        forms = references(search)[:2]
        each_outcome.append([(summary(f, search.grammar.setting), search, f) for f in forms])
    found = []
    for parts in zip(*each_outcome, strict=False):
        with suppress(ProgramError):
            fits = [_sampled(search, form, seed, "careful") for _, search, form in parts]
            found.append(Candidate(Proposal("", "; ".join(part[0] for part in parts)), fits))
    return found


def _pilot_rows(data: Dataset, rng: np.random.Generator) -> Dataset:
    """Whole groups, so that their effects still show, and of a series its end."""
    order = rng.random(len(data))
    if (time_column := time_place(data)) is not None:
        order = -data.x[:, time_column]
    keys = [order]
    for place in group_places(data)[:1]:
        labels, codes = np.unique(np.nan_to_num(data.x[:, place], nan=-1), return_inverse=True)
        keys += [rng.random(len(labels))[codes]] * (len(labels) > 100)
    return validation.as_a_table(data, np.sort(np.lexsort(keys)[:PILOT_ROWS]))
