"""Students of unknown ability answer questions of unknown difficulty."""

from collections.abc import Callable, Mapping
from typing import Literal, Self

import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import sigmoid
from numpyro import sample
from pydantic import Field, model_validator

from boxlab import Box, Column, Index, Target, World
from boxlab.core.data import Floats
from boxlab.core.metrics import WrongIndex


class ItemResponse(World):
    """Whether a given student answered a given question correctly."""

    fixed_outcomes = True

    num_students: int = Field(6, ge=2, le=45)
    num_questions: int = Field(6, ge=2, le=45)
    mode: Literal["1pl", "2pl", "3pl"] = "2pl"
    restricted_pair: tuple[int, int] | None = None  # a cell that may never be read
    constrained: bool = False  # keeps discrimination positive, which identifies ability's sign

    @model_validator(mode="after")
    def _pair_is_a_cell(self) -> Self:
        student, question = self.restricted_pair or (0, 0)
        if student not in range(self.num_students) or question not in range(self.num_questions):
            raise ValueError("restricted_pair must be a student and a question, counted from 0")
        return self

    def model(self, student: Array, question: Array) -> None:
        questions = [self.num_questions]
        ability = sample("ability", dist.Normal().expand([self.num_students]))
        difficulty = sample("difficulty", dist.Normal().expand(questions))
        logit = ability[student] - difficulty[question]
        if self.mode != "1pl":
            prior = dist.HalfNormal() if self.constrained else dist.Normal()
            logit *= sample("discrimination", prior.expand(questions))[question]
        chance = sigmoid(logit)
        if self.mode == "3pl":
            guessing = sample("guessing", dist.Uniform().expand(questions))[question]
            chance = guessing + (1 - guessing) * chance
        sample("correct", dist.Bernoulli(chance))

    def design_space(self, rng: np.random.Generator) -> Box:
        cells = Box(student=Index(self.num_students), question=Index(self.num_questions))
        return cells.without([list(self.restricted_pair)] if self.restricted_pair else [])

    def outcomes(self) -> tuple[Column, ...]:
        return (Column("correct", "binary", 0, 1),)

    def story(self) -> str:
        return (
            f"{self.num_students} students have each answered the same {self.num_questions} exam "
            "questions. You choose a student and a question, and see 1 if that student was "
            "correct, or 0 if not."
        )

    def targets(self) -> dict[str, Target]:
        def spread(table: Floats) -> Floats:
            right = table.sum(axis=1)
            return np.asarray(right * (self.num_students - right))  # as the sd, with exact ties

        return {
            "best_student": self._highest(
                "Which student has the most correct answers?", lambda table: table.sum(axis=2)
            ),
            "difficult_question": self._highest(
                "Which question has the fewest correct answers?", lambda table: -table.sum(axis=1)
            ),
            "discriminate_question": self._highest(
                "Which question splits the students most evenly into right and wrong?", spread
            ),
        }

    def _highest(self, question: str, score: Callable[[Floats], Floats]) -> Target:
        def winners(draws: Mapping[str, Floats]) -> Floats:
            scores = score(draws["outcomes"].reshape(-1, self.num_students, self.num_questions))
            return np.asarray(scores == scores.max(axis=1, keepdims=True), float)

        text = f"{question} Answer with one index, counted from 0."
        return Target(text, winners, metric=WrongIndex(), on_outcomes=True)
