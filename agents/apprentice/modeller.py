"""Box's Apprentice: a proposer and a critic in a loop, and the ranked models that come of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from boxlab.core.chat import Chat
from boxlab.core.criticism import Critic, Criticism
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import (
    FittedModel,
    Modeller,
    Progress,
    Proposal,
    Proposer,
    Revision,
    Round,
    Scored,
    Screening,
    no_progress,
)
from boxlab.discovery.fit import Fit, Fitter, ProgramError, worker_for
from boxlab.discovery.fitted import FittedProgram, rank_and_weigh
from boxlab.discovery.results import is_repeated
from boxlab.discovery.values import check_values
from boxlab.errors import BoxlabError, InputError, Interrupted, Unsupported
from boxlab.inference.average import Pool
from boxlab.process.sandbox import require_confinement
from boxlab.registry import CRITICS, PROPOSERS

from ..parts import make_part, takes_chat

SLOW_ROWS = 50_000

ROWS_PER_TIMEOUT = 20_000
LONGEST_TIMEOUT = 1e6


@dataclass(eq=False)
class Candidate:
    proposal: Proposal
    fit: Fit
    criticism: Criticism | None = None

    @property
    def elpd_loo(self) -> float | None:
        return float(self.fit.elpd.sum()) if len(self.fit.elpd) else None


@dataclass
class Loop:
    """One run of the loop, on all the outcomes of `fitter.data` together."""

    proposer: Proposer
    critic: Critic | None
    fitter: Fitter
    progress: Progress
    ranked: list[Candidate] = field(default_factory=list)
    leaders: list[Candidate] = field(default_factory=list)  # after each round that fitted one
    dropped: list[str] = field(default_factory=list)
    _compared: int = 0

    def run(self, rounds: int, wanted: int) -> None:
        data, seed, screen = self.fitter.data, self.fitter.seed, cache(self.fitter.screen)
        names = ", ".join(repr(outcome.name) for outcome in data.outcomes)
        tried: set[str] = set()

        def screening(proposal: Proposal) -> Screening:
            self.progress(f"Screening {proposal.summary}")
            return screen(proposal.source)

        for number in range(rounds):
            self.progress(f"Proposing models of {names}, round {number + 1}")
            best = [Scored(each.proposal, each.elpd_loo) for each in self.ranked]
            criticism = self.ranked[0].criticism if self.ranked else None
            told = Round(number, data, seed, best, criticism, screening, wanted)
            if not (proposals := self.proposer.propose(told)):
                break
            for proposal in proposals:
                if proposal.source not in tried and len(self.ranked) < len(best) + wanted:
                    tried.add(proposal.source)
                    self._sample(proposal)
            if len(self.ranked) > len(best):
                self.rank()
                self._criticise(self.ranked[0])
            if self.ranked and not len(data):  # there is nothing to revise it by
                break
        if not self.ranked:
            cause = self.dropped[0] if self.dropped else "None was proposed."
            raise BoxlabError(f"No program could be fitted to {names}. {cause}")

    def _sample(self, proposal: Proposal) -> None:
        rows = len(self.fitter.data)
        wait = f"(minutes a program, on {rows:,} rows) " if rows > SLOW_ROWS else ""
        self.progress(f"Sampling {wait}{proposal.summary}")
        try:
            self.ranked.append(Candidate(proposal, self.fitter.sample(proposal.source)))
        except ProgramError as error:
            self.dropped.append(f"{proposal.summary}: {error}")

    def rank(self) -> None:
        """End a round, if it has fitted a program."""
        if len(self.ranked) > self._compared:
            self.ranked.sort(key=lambda each: (not each.fit.converged, -each.fit.elpd.sum()))
            self.leaders.append(self.ranked[0])
            self._compared = len(self.ranked)

    def _criticise(self, best: Candidate) -> None:
        if self.critic is None or best.criticism is not None or not len(best.fit.data):
            return
        self.progress(f"Criticising {best.proposal.summary}")
        try:
            sample = best.fit.posterior_sample()
        except ProgramError as error:
            best.criticism = Criticism(notes=[f"No check could be made. {error}"])
        else:
            best.criticism = self.critic.criticise(sample, self.fitter.seed)


def ranked_models(loops: Sequence[Loop], data: Dataset, proposer: Proposer) -> list[FittedModel]:
    """The best of each loop make the first model, their runners-up the second, and so on."""
    dropped = [note for loop in loops for note in loop.dropped]
    models = []
    for rank in range(max(len(loop.ranked) for loop in loops)):
        parts = [loop.ranked[rank if rank < len(loop.ranked) else 0] for loop in loops]
        model = FittedProgram([part.fit for part in parts], _joined(parts, proposer), data, dropped)
        model.criticism = _criticism(parts)
        models.append(model)
    rank_and_weigh(models)
    models[0].revisions = _revisions(loops, proposer)
    return list(models)


def _revisions(loops: Sequence[Loop], proposer: Proposer) -> list[Revision]:
    revisions: list[Revision] = []
    before: list[Candidate] = []
    for number in range(max(len(loop.leaders) for loop in loops)):
        parts = [loop.leaders[min(number, len(loop.leaders) - 1)] for loop in loops]
        changes = [part.proposal.change for part in parts if part not in before]
        change = " ".join(filter(None, changes)) if changes else "No new program did better."
        joined, scores = _joined(parts, proposer), [part.elpd_loo for part in parts]
        elpd = None if None in scores else float(np.sum(np.array(scores)))
        revisions.append(Revision(joined.summary, joined.source, change, elpd, _criticism(parts)))
        before = parts
    return revisions


def _joined(parts: Sequence[Candidate], proposer: Proposer) -> Proposal:
    if len(parts) > 1:
        return proposer.join([part.proposal for part in parts])
    return Proposal(parts[0].fit.source, parts[0].proposal.summary)


def _criticism(parts: Sequence[Candidate]) -> Criticism | None:
    made = [part.criticism for part in parts if part.criticism is not None]
    if len(made) < len(parts):
        return None
    if len(made) == 1:
        return made[0]
    return Criticism(
        [finding for each in made for finding in each.findings],
        [check for each in made for check in each.passed],
        list(dict.fromkeys(note for each in made for note in each.notes)),
    )


class Apprentice(Modeller):
    """Writes PyMC programs for a data set, fits them in a sandbox and ranks them by LOO.

    `proposer` and `critic` are each a name, an import path, a mapping of `name` and options, or an
    object. Each of at most `rounds` rounds samples up to `finalists` programs. A program that
    takes over `timeout` seconds, or that long for each 20,000 rows, is dropped. `chat` goes to a
    part whose constructor takes it.
    """

    def __init__(
        self,
        proposer: str | Mapping[str, Any] | Proposer = "grammar",
        critic: str | Mapping[str, Any] | Critic | None = "predictive",
        rounds: int = 3,
        finalists: int = 3,
        timeout: float = 300.0,
        chat: Chat | None = None,
    ) -> None:
        for name, value in (("rounds", rounds), ("finalists", finalists)):
            if isinstance(value, bool) or not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a whole number, at least 1, not {value!r}.")
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if not (is_number and 0 < timeout <= LONGEST_TIMEOUT):
            raise InputError(f"timeout must be above 0 and at most 1e6 seconds, not {timeout!r}.")
        self.rounds, self.finalists, self.timeout = rounds, finalists, timeout
        self.proposer: Proposer = make_part(PROPOSERS, Proposer, proposer, chat=chat)
        self.critic: Critic | None = (
            None if critic is None else make_part(CRITICS, Critic, critic, chat=chat)
        )
        self.reads_description = self.proposer.reads_description
        self.calls_per_fit = rounds * sum(
            getattr(part, "calls_per_round", 1)
            for part in (self.proposer, self.critic)
            if part is not None and takes_chat(part)
        )

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        if not outcomes:
            raise Unsupported("The Apprentice needs an outcome to model.")
        for outcome in outcomes:
            if outcome.kind == "category":
                raise Unsupported(
                    f"The Apprentice cannot model {outcome.name!r}, which is a category. "
                    "It models real, count, ordinal and binary outcomes."
                )
        names = [column.name for column in (*inputs, *outcomes)]
        for name in names:
            if names.count(name) > 1:
                raise Unsupported(f"The Apprentice cannot tell apart two columns named {name!r}.")
        if not self.proposer.trusted:
            require_confinement()
        self.proposer.check(inputs, outcomes)
        if check_critic := getattr(self.critic, "check", None):
            check_critic()

    def warm_up(self) -> None:
        worker_for(self.proposer.trusted).start()

    def close(self) -> None:
        worker_for(self.proposer.trusted).close()

    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        return self._fit(data, seed, progress, rough=False)

    def update(
        self, earlier: Sequence[FittedModel], data: Dataset, seed: int, rough: bool = False
    ) -> list[FittedModel]:
        return self._fit(data, seed, no_progress, rough)

    def pool(self, models: Sequence[FittedModel]) -> Pool:
        return Pool(models)

    def _fit(self, data: Dataset, seed: int, progress: Progress, rough: bool) -> list[FittedModel]:
        self.check(data.inputs, data.outcomes)
        data = replace(data, x=np.asarray(data.x, float), y=np.asarray(data.y, float))
        check_values(data)
        self.warm_up()
        parts = [data]
        if not self.proposer.joint:
            parts = [
                replace(data, outcomes=(outcome,), y=data.y[:, [place]])
                for place, outcome in enumerate(data.outcomes)
            ]
        seeds = np.random.SeedSequence(seed % 2**64).generate_state(len(parts)).tolist()
        critic, rounds = (None, 1) if rough else (self.critic, self.rounds)
        trusted = self.proposer.trusted
        timeout = min(self.timeout * max(1, len(data) / ROWS_PER_TIMEOUT), LONGEST_TIMEOUT)
        loops = [
            Loop(self.proposer, critic, Fitter(part, own, trusted, timeout, rough), progress)
            for part, own in zip(parts, seeds, strict=True)
        ]
        try:
            for loop in loops:
                loop.run(rounds, math.ceil(self.finalists / len(parts)))
            return ranked_models(loops, data, self.proposer)
        except KeyboardInterrupt as interrupt:
            if is_repeated(interrupt) or not all(loop.ranked for loop in loops):
                raise
            for loop in loops:
                loop.rank()
            models = ranked_models(loops, data, self.proposer)
            raise Interrupted("The search was cut short.", models) from None
