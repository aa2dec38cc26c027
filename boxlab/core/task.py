"""A world with its goal, as the episode loop needs them. A goal may be a `Task` itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from boxlab.core.agent import Briefing, Question
from boxlab.core.space import Design, Observation
from boxlab.core.tools import Tool
from boxlab.errors import Unsupported

Scores = dict[str, Any]  # plain data, for an event of the record


class Task(ABC):
    """The defaults are those of a task that has questions and no experiments."""

    @abstractmethod
    def questions(self, number: int) -> list[tuple[Question, Any]]:
        """Each question with its truth, as plain data. Drawn once, before the briefing."""

    @abstractmethod
    def briefing(self, budget: int, model_informed: bool) -> Briefing: ...

    @abstractmethod
    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        """Any of `error`, `errors`, `unreadable`, `solved` and `details`, a dict of others."""

    def next_questions(
        self, questions: Sequence[Question], answers: Sequence[Any]
    ) -> Sequence[Question]:
        """What to ask after these answers. A task whose questions build on them asks one by one."""
        return questions[len(answers) :]

    def tools(self) -> Sequence[Tool]:
        return ()

    def norm_factors(self) -> tuple[float, float] | None:
        return None

    def validate(self, proposal: object) -> Design | str:
        """The design, or text that says what to correct."""
        raise Unsupported("This task has no experiments, so give it exp.num_experiments=0.")

    def score_design(self, design: Design, regret: bool) -> Scores:
        """Its EIG and regret given the data so far, as far as the goal can tell."""
        return {}

    def score_nothing(self, regret: bool) -> Scores:
        """The scores of an experiment that was lost: no gain, so all of the best one is regret."""
        return {}

    def run(self, proposal: object, design: Design) -> Observation | str:
        """The observation, or a correction, which costs no experiment."""
        raise NotImplementedError

    def explanation_request(self, limit: int) -> str:
        raise Unsupported("This task has no discovery protocol.")

    def novice_briefing(self, model_informed: bool) -> Briefing:
        return self.briefing(0, model_informed)
