"""A task, as the episode loop needs it, and a suite of them. A goal may be a `Task` itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from boxlab.core.agent import Briefing, Question, Workload
from boxlab.core.chat import Tool
from boxlab.core.settings import Settings
from boxlab.core.space import Design, Observation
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

    def has_own_error(self) -> bool:
        """Whether answers are scored otherwise than by the briefing's metric."""
        return False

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


class Suite(Settings):
    """Registered like a world. Its fields are config keys directly under `envs`."""

    # The agents that play in place of general ones, such as "llm", and take their config keys.
    stand_ins: ClassVar[Mapping[str, str]] = {}
    pins_models: ClassVar[bool] = False  # whether `pinned_id` is `model_name` unless it is set

    @abstractmethod
    def problems(self) -> Mapping[str, str]:
        """The chosen problems' ids, each with a hash of its content. Raises for a bad file.

        It is called once for each config, so reading a file should be cached.
        """

    @abstractmethod
    def make(self, problem: str, seed: int) -> Any:
        """What the goal's constructor takes first."""

    def deciding(self) -> dict[str, Any]:
        """The fields that change an episode: not where its problem is kept or how it was picked."""
        return self.model_dump(mode="json")

    def inputs(self) -> list[Path]:
        """The files and folders that a study's seal covers, besides those that the config names."""
        return []

    def judging(self, problem: str) -> tuple[int, int]:
        """Each judge's calls in an episode, and the mean tokens of their prompts."""
        return 0, 0

    def briefing_length(self, problem: str) -> int:
        """In characters, roughly, for the estimate of a run's cost."""
        return 2000

    def workload(self, problem: str) -> Workload | None:
        """In place of the agent's own, where the problem decides how many calls it takes."""
        return None
