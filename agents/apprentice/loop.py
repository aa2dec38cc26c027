"""Box's loop: propose programs, sample them, compare them, criticise the best, and go again."""

from dataclasses import dataclass, field
from functools import cache

from boxlab.core.criticism import Critic, Criticism
from boxlab.core.modelling import Progress
from boxlab.core.proposals import Proposal, Proposer, Round, Scored, Screening
from boxlab.discovery.client import ProgramError
from boxlab.discovery.fit import Fit, Fitter
from boxlab.errors import BoxlabError

SLOW_ROWS = 50_000


@dataclass(eq=False)
class Candidate:
    proposal: Proposal
    fit: Fit
    criticism: Criticism | None = None

    @property
    def elpd_loo(self) -> float | None:
        return float(self.fit.elpd.sum()) if len(self.fit.elpd) else None


@dataclass
class Search:
    """One run of the loop, on all the outcomes of `fitter.data` together."""

    proposer: Proposer
    critic: Critic | None
    fitter: Fitter
    progress: Progress
    ranked: list[Candidate] = field(default_factory=list)
    leaders: list[Candidate] = field(default_factory=list)  # after each round that fitted one
    dropped: list[str] = field(default_factory=list)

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
                self._compare()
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

    def _compare(self) -> None:
        self.ranked.sort(key=lambda each: (not each.fit.converged, -each.fit.elpd.sum()))
        self.leaders.append(best := self.ranked[0])
        if self.critic is None or best.criticism is not None or not len(best.fit.data):
            return
        self.progress(f"Criticising {best.proposal.summary}")
        try:
            sample = best.fit.posterior_sample()
        except ProgramError as error:
            best.criticism = Criticism(notes=[f"No check could be made. {error}"])
        else:
            best.criticism = self.critic.criticise(sample, self.fitter.seed)
