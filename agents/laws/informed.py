"""The baselines that know the prior from which a law or a system was drawn, but not the draw."""

from collections.abc import Sequence

from boxlab import Agent, Briefing, Unsupported
from boxlab.core.agent import Answers, FormBelief, Question
from boxlab.core.space import Observation

from .sampling import RandomSampler, RandomStarts


class FormOracle(Agent):
    """Greedy EIG designs over forms and constants, and the most probable form as its answer."""

    model_informed = True

    def begin(self, briefing: Briefing) -> None:
        if briefing.forms is None:
            raise Unsupported(
                "The oracle needs the prior that a problem was drawn from, and this one was not "
                "drawn. Use agents=apprentice, or envs=rate_laws or envs=dynamical_systems."
            )
        super().begin(briefing)
        self._belief: FormBelief = briefing.forms

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        self._belief.catch_up(observations)
        return self._belief.best_design()

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        self._belief.catch_up(observations)
        rivals = self._belief.rivals()
        pool = [{"summary": formula, "weight": weight} for formula, weight in rivals]
        return Answers([rivals[0][0]], {"model": {"summary": rivals[0][0]}, "pool": pool})


class RandomExperiments(RandomSampler, FormOracle):
    """Random experiments on a drawn law, and the oracle's way of answering."""


class RandomRuns(RandomStarts, FormOracle):
    """Random starts of a drawn system, and the oracle's way of answering."""
