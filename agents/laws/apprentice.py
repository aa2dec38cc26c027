"""The Apprentice on a law, as a regression of one logarithm on others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab import Agent, Box, Briefing, Column, Real, Unsupported
from boxlab.core.agent import Answers, Question
from boxlab.core.chat import Chat
from boxlab.core.data import Floats
from boxlab.core.metrics import AbsoluteError
from boxlab.core.space import Observation
from boxlab.suites.laws.bench import NO_FORMULA

from ..scientist import apprentice
from .sampling import require_law


class LawApprentice(Agent):
    """The Apprentice on a law's logarithms. Its average of models predicts, but names no law."""

    def __init__(self, chat: Chat | None = None, **options: Any) -> None:
        self._scientist = apprentice(chat, **options)
        self.workload = self._scientist.workload

    def begin(self, briefing: Briefing) -> None:
        require_law(briefing)
        if not all(column.low and column.low > 0 for column in briefing.inputs):
            raise Unsupported("The Apprentice works in logarithms, so it needs positive ranges.")
        super().begin(briefing)
        self._ranges = np.array([(c.low, c.high) for c in briefing.inputs], float)
        ranges = zip(briefing.inputs, np.log(self._ranges), strict=True)
        space = self._space = Box(**{f"log_{column.name}": Real(*ends) for column, ends in ranges})
        outcome = Column(f"log_{briefing.outcomes[0].name}")
        shown = replace(briefing, space=space, inputs=space.columns, outcomes=(outcome,))
        self._scientist.begin(replace(shown, metric=AbsoluteError()))

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        design = self._space.read(self._scientist.propose(self._logs(observations), correction))
        return np.exp(self._space.inputs(design)).clip(*self._ranges.T).tolist()

    def answer(self, observations: Sequence[Observation], questions: Sequence[Question]) -> Answers:
        if not questions[0].inputs:
            return Answers([NO_FORMULA if self._logs(observations) else None])
        asked = [replace(each, inputs=tuple(np.log(each.inputs))) for each in questions]
        found = self._scientist.answer(self._logs(observations), asked)
        values: Floats = np.exp(np.ravel(found.values))
        return Answers(values.tolist(), found.notes)

    def _logs(self, observations: Sequence[Observation]) -> list[Observation]:
        valid = [seen for seen in observations if seen.outcome and seen.outcome[0] > 0]
        rows = [np.log([*seen.inputs, *seen.outcome]).tolist() for seen in valid]
        return [Observation(row[:-1], row[-1], tuple(row[:-1]), (row[-1],)) for row in rows]
