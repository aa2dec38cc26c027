"""The model-informed baselines. They know the prior and the likelihood, never the drawn latents."""

from collections.abc import Sequence

from boxlab import Agent, Briefing
from boxlab.core.agent import Designer, Question
from boxlab.core.space import Observation

from .designers import GreedyDesigner, RandomDesigner, belief_after, space_of


class Oracle(Agent):
    """Greedy EIG designs, and the posterior's best answers under the true model."""

    model_informed = True
    _designer_type: type[Designer] = GreedyDesigner

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        space_of(briefing)
        self._designer = self._designer_type()
        self._designer.begin(briefing)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self._designer.propose(observations, correction)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[list[float]]:
        belief, metric = belief_after(self.briefing, observations), self.briefing.metric
        assert metric is not None
        if self.briefing.target is not None:
            estimate = metric.decide(belief.target_draws(self.briefing.target))
            return [estimate.tolist()] * len(questions)
        return [belief.best_prediction(asked.inputs, metric).tolist() for asked in questions]


class RandomDesign(Oracle):
    """Random designs, and the oracle's way of answering."""

    _designer_type = RandomDesigner
