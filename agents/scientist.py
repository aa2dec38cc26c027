"""An agent made of a designer and a modeller, which learns from its data alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxlab import Agent, Briefing, Unsupported
from boxlab.core.agent import Answers, Designer, Question
from boxlab.core.belief import Observation
from boxlab.core.data import Dataset
from boxlab.core.modelling import Modeller
from boxlab.core.settings import build
from boxlab.registry import DESIGNERS, MODELLERS

from .designers import space_of


class Scientist(Agent):
    """Fits the modeller at each checkpoint, and predicts from its best model."""

    def __init__(self, modeller: str, designer: str = "random", **options: Any) -> None:
        self.modeller: Modeller = build(MODELLERS.load(modeller), options, modeller)
        self.designer: Designer = DESIGNERS.load(designer)()
        self.model_informed = self.designer.model_informed

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        space_of(briefing)
        if briefing.target is not None:
            raise Unsupported(
                f"This agent predicts outcomes. Its own models have no {briefing.target!r} to "
                "estimate, so give it a `direct` goal."
            )
        self.modeller.check(briefing.inputs, briefing.outcomes)
        self.designer.begin(briefing)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self.designer.propose(observations, correction)

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        inputs, outcomes, metric = (
            self.briefing.inputs,
            self.briefing.outcomes,
            self.briefing.metric,
        )
        assert metric is not None
        x = np.reshape([seen.inputs for seen in observations], (-1, len(inputs)))
        y = np.reshape([seen.outcome for seen in observations], (-1, len(outcomes)))
        best = self.modeller.fit(Dataset(inputs, outcomes, x, y), self.briefing.seed)[0]
        draws = best.predict(np.array([question.inputs for question in questions]))
        model = {
            "summary": best.summary,
            "source": best.source,
            "elpd_loo": best.elpd_loo,
            "elpd_se": best.elpd_se,
            "cautions": list(best.cautions),
            "details": dict(best.details),
        }
        answers = [metric.decide(draws[:, row]).tolist() for row in range(len(questions))]
        return Answers(answers, {"model": model})


def apprentice(**options: Any) -> Scientist:
    """Box's Apprentice: writes PyMC programs, fits them, and predicts from the best by LOO."""
    return Scientist("apprentice", **options)


def operon(**options: Any) -> Scientist:
    """Symbolic regression with Operon, the embedded baseline."""
    return Scientist("operon", **options)


def pysr(**options: Any) -> Scientist:
    """Symbolic regression with PySR, in a worker process."""
    return Scientist("pysr", **options)
