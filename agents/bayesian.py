"""The model-informed baselines. They know the prior and the likelihood, never the drawn latents."""

from collections.abc import Sequence
from typing import Any

from boxlab import Agent, Briefing
from boxlab.core.agent import Question
from boxlab.core.space import Observation

from .designers import belief_after, space_of
from .parts import make_designer


class Oracle(Agent):
    """Greedy EIG designs, and the posterior's best answers under the true model.

    `designer` is another way to choose them: any policy of a study.
    """

    model_informed = True

    def __init__(self, designer: Any = "eig") -> None:
        self._designer = make_designer(designer)

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        space_of(briefing)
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

    def __init__(self) -> None:
        super().__init__("random")
