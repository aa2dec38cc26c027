"""What an agent is told, and what it must do. It sees a briefing, never the world itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.belief import Belief, Observation
from boxlab.core.data import Column
from boxlab.core.metrics import Metric
from boxlab.core.spaces import Space


@dataclass(frozen=True)
class Briefing:
    """All that an agent knows at the start.

    A world without a program has no space or columns, and a hand-written goal has no metric.
    """

    text: str
    budget: int  # experiments
    seed: int
    space: Space | None = None
    inputs: tuple[Column, ...] = ()
    outcomes: tuple[Column, ...] = ()
    metric: Metric | None = None
    target: str | None = None  # what is to be estimated; None when outcomes are to be predicted
    belief: Belief | None = None  # the true prior and likelihood, for model-informed agents only


@dataclass(frozen=True)
class Question:
    text: str
    inputs: tuple[float, ...] = ()  # of a prediction, as the briefing's columns


@dataclass(frozen=True)
class Answers:
    """One answer to each question, as text or numbers, and JSON notes for the record."""

    values: Sequence[Any]
    notes: Mapping[str, Any] = field(default_factory=dict)


class Designer(ABC):
    """Chooses experiments."""

    model_informed = False  # whether it is handed the true prior and likelihood

    def begin(self, briefing: Briefing) -> None:
        """Start an episode. Raise `Unsupported`, saying why, if this task cannot be done."""
        self.briefing = briefing

    @abstractmethod
    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        """The next design, as text or as a value. `correction` says why the last was refused."""


class Agent(Designer):
    """Chooses experiments and answers questions. Its constructor takes its config keys."""

    @abstractmethod
    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> Answers | Sequence[Any]:
        """One answer to each question."""
