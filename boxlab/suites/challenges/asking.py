"""What a suite hands to the goal, and what the goal asks of an agent."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from boxlab.core.agent import Question
from boxlab.core.chat import Tool
from boxlab.suites.challenges.problems import Problem

EXECUTE = "execute_code"
SUBMIT = "submit_answer"

Formatting: TypeAlias = Literal["two_calls", "one_call"]
Checkpoints: TypeAlias = Literal["skip", "own", "corrected", "given"]


@dataclass(frozen=True)
class Sitting:
    """One episode: a main problem, or the checkpoints of a challenge in their order."""

    problems: tuple[Problem, ...]
    seed: int
    formatting: Formatting
    checkpoints: Checkpoints
    tools: tuple[Tool, ...]
    flags: dict[str, bool]  # the `generation_config` of the official files
    set_hash: str


@dataclass(frozen=True)
class ChallengeQuestion(Question):
    """`text` is the statement followed by the template."""

    statement: str = ""
    template: str = ""
    afresh: bool = True  # whether it opens a new conversation
    template_first: bool = False  # whether the template may be seen while solving
