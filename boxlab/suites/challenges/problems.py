"""A challenge is a setup with a main problem, and checkpoints that lead up to it."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pydantic import Field

from boxlab.core.settings import Settings
from boxlab.suites import digest_of
from boxlab.suites.challenges.source import parse


class Problem(Settings):
    """All that is needed to ask and to grade. It is plain data, and a record's truth."""

    problem_id: str
    challenge: str
    index: int | None = None  # of a checkpoint, from 0
    setup: str = ""
    question: str = ""  # empty where the file has lost it
    template: str
    reference: str | None = None  # source that defines the true `answer`
    shown_answer: str = ""  # the truth, as later checkpoints may be told it
    test_cases: str | None = None  # source that gives a list of inputs
    error: float | None = Field(None, ge=0, lt=1)  # relative
    absolute_error: float | None = Field(None, ge=0)
    domain: dict[str, str | tuple[float, float]] = Field(default_factory=dict)
    tag: str = ""

    def digest(self) -> str:
        """The same for every file form of the problem."""
        content = self.model_dump(mode="json", exclude={"tag"})
        if self.reference:
            content["reference"] = ast.unparse(parse(self.reference, "The answer code"))
        return digest_of(content)


@dataclass(frozen=True)
class ChallengeSet:
    problems: dict[str, Problem]  # by id, in natural order
    files: dict[str, str]  # the SHA-256 of each file that was read, by its path in the set
    notes: tuple[str, ...] = ()

    @cached_property
    def digest(self) -> str:
        return joint_digest(self.problems.values())


def joint_digest(problems: Iterable[Problem]) -> str:
    return digest_of([problem.digest() for problem in problems])


def natural_order(name: str) -> list[str]:
    """A sort key that puts Challenge_2 before Challenge_10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
