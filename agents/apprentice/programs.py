"""Box's loop over PyMC programs that a language model or a user's proposer writes."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.special import log_softmax, logsumexp

from boxlab.core.criticism import Critic
from boxlab.core.data import Floats
from boxlab.core.modelling import Progress, Proposal, Proposer, Round, Scored, Screening
from boxlab.discovery.fit import Fitter, ProgramError
from boxlab.discovery.fitted import WINDOW, floored, log_evidences, parameter_count
from boxlab.errors import BoxlabError

from .ranking import Candidate, HeldOut
from .regressions import reference_models

SLOW_ROWS = 50_000
LEAST_ROWS = 5  # for the references, which only the rows can scale
_HOPELESS = -1e300
METHOD = "leave-one-out cross-validation of the fits and their weights, but not of the proposer"


@dataclass
class ProgramLoop:
    """On all the outcomes of `fitter.data` together."""

    proposer: Proposer
    critic: Critic | None
    fitter: Fitter
    progress: Progress
    wanted: int
    deadline: float = math.inf
    with_references: bool = True
    ranked: list[Candidate] = field(default_factory=list)
    leaders: list[Candidate] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    other_terms: Mapping[str, float] = field(default_factory=dict)
    held_out: HeldOut | None = None
    _programs: list[Candidate] = field(default_factory=list)
    _tried: set[str] = field(default_factory=set)  # also those that were only screened

    def run(self, rounds: int) -> None:
        data, seed, screen = self.fitter.data, self.fitter.seed, cache(self.fitter.screen)
        names = ", ".join(repr(outcome.name) for outcome in data.outcomes)
        programs, sampled = self._programs, set[str]()

        def screening(proposal: Proposal) -> Screening:
            self.progress(f"Screening {proposal.summary}")
            self._tried.add(proposal.source)
            return screen(proposal.source)

        for number in range(rounds):
            self.progress(f"Proposing models of {names}, round {number + 1}")
            best = [Scored(each.proposal, each.elpd_loo) for each in programs]
            criticism = programs[0].criticism if programs else None
            told = Round(number, data, seed, best, criticism, screening, self.wanted)
            if not (proposals := self.proposer.propose(told)):
                break
            for proposal in proposals:
                is_full = len(programs) >= len(best) + self.wanted or self._is_late
                if proposal.source not in sampled and not is_full:
                    sampled.add(proposal.source)
                    self._sample(proposal)
            if len(programs) > len(best):
                programs[:] = _in_order(programs, _scores(programs, np.zeros(len(programs))))
                self.leaders.append(programs[0])
                self._criticise(programs[0])
            if self._is_late or (programs and not len(data)):  # or nothing to revise it by
                break
        if not programs:
            cause = self.dropped[0] if self.dropped else "None was proposed."
            raise BoxlabError(f"No program could be fitted to {names}. {cause}")

    def conclude(self, hurry: bool = False) -> None:
        """The programs that were tried share half of the prior, and the references the other."""
        data, references = self.fitter.data, []
        if self.ranked or not self._programs:
            return
        self.leaders = self.leaders or self._programs[:1]
        if self.with_references and len(data) >= LEAST_ROWS:
            references = reference_models(data, self.fitter.seed)
        counts = [len(self._tried)] * len(self._programs) + [len(references)] * len(references)
        every = [*self._programs, *references]
        scores = _scores(every, -np.log(counts))
        weights, is_sound = np.zeros(len(every)), scores > _HOPELESS
        weights[is_sound] = floored(scores[is_sound], len(data))
        for each, weight in zip(every, weights.tolist(), strict=True):
            each.weight = weight
        self.ranked = _in_order(every, scores)
        if len(data) and not self.fitter.rough:
            elpd = np.array([sum(fit.elpd for fit in each.fits) for each in every])
            without = log_softmax(scores[:, None] - elpd, axis=0)
            self.held_out = HeldOut([logsumexp(without + elpd, axis=0)], METHOD)
        if not hurry:
            self._criticise(self.ranked[0])

    def validate(self, seed: int) -> None:
        """The proposer is not asked again for each fold, since its calls cost money."""

    @property
    def _is_late(self) -> bool:
        return bool(self._programs) and time.monotonic() > self.deadline

    def _sample(self, proposal: Proposal) -> None:
        rows = len(self.fitter.data)
        wait = f"(minutes a program, on {rows:,} rows) " if rows > SLOW_ROWS else ""
        self.progress(f"Sampling {wait}{proposal.summary}")
        try:
            self._programs.append(Candidate(proposal, [self.fitter.sample(proposal.source)]))
            self._tried.add(proposal.source)
        except ProgramError as error:
            self.dropped.append(f"{proposal.summary}: {error}")

    def _criticise(self, best: Candidate) -> None:
        if self.critic is not None and best.criticism is None:
            self.progress(f"Criticising {best.proposal.summary}")
            best.criticise(self.critic, self.fitter.data, self.fitter.seed)


def _scores(candidates: list[Candidate], log_priors: Floats) -> Floats:
    """Log posterior odds. Chains that disagree on the fit earn none, unless all do."""
    scores = log_evidences([each.fits for each in candidates]) + log_priors
    converged = np.array([all(fit.converged for fit in each.fits) for each in candidates])
    return np.where(converged | ~converged.any(), scores, _HOPELESS)


def _in_order(candidates: list[Candidate], scores: Floats) -> list[Candidate]:
    """First the simplest that the data cannot tell from the best, then the others by score."""
    ranked = [candidates[place] for place in np.argsort(-scores, kind="stable")]
    close = ranked[: int((scores > scores.max() - WINDOW).sum()) or 1]
    first = min(close, key=lambda each: round(sum(map(parameter_count, each.fits))))
    return [first, *(each for each in ranked if each is not first)]
