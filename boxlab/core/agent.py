"""What an agent is told, and what it must do. It sees a briefing, never the world itself."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from boxlab.core.chat import Toolbox
from boxlab.core.data import Column
from boxlab.core.metrics import Metric
from boxlab.core.modelling import no_progress
from boxlab.core.space import Design, Observation, Space
from boxlab.errors import InputError

if TYPE_CHECKING:
    from boxlab.design.belief import Belief

# Picking the one number out of "sqrt(2)" or "5k" would give a value that nobody meant.
ARITHMETIC = re.compile(
    r"\b(?:sqrt|exp|log|ln|sin|cos|pi|hundred|thousand|million|billion)\b|[√π^×*\\¼-¾⅐-⅞]"
    r"|\d(?:[kKM]\b|[⁰¹²³⁴-⁹⁻])|\b(?i:minus|negative) \.?\d"
)


class FormBelief(ABC):
    """The posterior over the forms that a law or a system was drawn from, and their constants."""

    @abstractmethod
    def catch_up(self, observations: Sequence[Observation]) -> None:
        """With all of an episode's so far."""

    @abstractmethod
    def best_design(self) -> Design:
        """The one with the highest EIG."""

    @abstractmethod
    def rivals(self) -> list[tuple[str, float]]:
        """The most probable forms, each as an answer at its mode, with its probability."""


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
    belief: "Belief | None" = None  # the true prior and likelihood, for model-informed agents
    fixed_outcomes: bool = False  # whether repeating a design repeats its outcome
    explanation: str | None = None  # the scientist's, for a novice
    toolbox: Toolbox | None = None  # for use at any time, if the task has tools
    facts: Mapping[str, Any] = field(default_factory=dict)  # parts of `text`, as plain data
    warn: Callable[[str], None] = no_progress  # puts a doubt in the record, beside the scores
    # Inputs drawn as those of the prediction questions are, but independently of them.
    predict_at: Sequence[tuple[float, ...]] = ()
    forms: FormBelief | None = None  # in place of `belief`, where the answer is a formula


@dataclass(frozen=True)
class Question:
    text: str
    inputs: tuple[float, ...] = ()  # of a prediction, as the briefing's columns
    size: int = 1  # with `names`, what the metric needs to read an answer
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Workload:
    """How many calls to a language model an agent expects to make, for an estimate of the cost."""

    per_experiment: int = 0
    per_question: int = 0
    per_fit: int = 0  # of its models, which happens at each checkpoint
    fits_to_design: bool = False  # whether that also happens before each experiment
    reply_tokens: int = 1000  # of one call, with its reasoning
    history_tokens: int = 0  # that an answering call carries besides the briefing and experiments


@dataclass(frozen=True)
class Answers:
    """One answer to each question, as text or numbers, and JSON notes for the record."""

    values: Sequence[Any]
    notes: Mapping[str, Any] = field(default_factory=dict)


FINISHED = object()  # proposed in place of a design, it leaves the rest of the budget unused


class Designer(ABC):
    """Chooses experiments, in an episode or as a policy in `compare_policies`."""

    model_informed = False  # whether it is handed the true prior and likelihood
    fits_to_design = False  # whether its scientist's models are fitted before each experiment

    def begin(self, briefing: Briefing) -> None:
        """Start an episode. Raise `Unsupported`, saying why, if this task cannot be done."""
        self.briefing = briefing

    @abstractmethod
    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        """The next design, as text or as a value. `correction` says why the last was refused.

        None gives up this experiment.
        """


class Agent(Designer):
    """Chooses experiments and answers questions. Its constructor takes its config keys.

    A parameter named `chat` gets the episode's language model, and `terminal` the person at it.
    """

    # Of an agent that takes `chat`. None says that it will make no call.
    workload: Workload | None = Workload(per_experiment=1, per_question=1)

    @abstractmethod
    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> Answers | Sequence[Any]:
        """One answer to each question. None is no answer."""

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        """What a novice should know, in at most `limit` words. `request` says so in full."""
        raise NotImplementedError

    def can_explain(self) -> bool:
        return type(self).explain is not Agent.explain


def answer_fault(answer: object, question: Question, metric: Metric | None) -> str | None:
    """Why the answer cannot be scored, if it cannot. A hand-written goal takes any text."""
    if metric is None:
        return None
    if isinstance(answer, str) and ARITHMETIC.search(answer):
        return "Give plain numbers, with no arithmetic left to do."
    try:
        metric.read(answer, question.size, question.names)
    except InputError as error:
        return str(error)
    return None
