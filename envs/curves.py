"""What the worlds that follow a curve over time or age have in common."""

from typing import ClassVar, Self

import numpy as np
from pydantic import NonNegativeFloat, model_validator

from boxlab import Box, Real, World
from boxlab.core.space import Design, Space


class CurveWorld(World):
    """One input between two limits. Questions lean to the low end: 4 × Beta(2, 5) by default."""

    input_name: ClassVar[str] = "time"
    question_decimals: ClassVar[int] = 1

    lower_limit: NonNegativeFloat = 0.0
    upper_limit: float = 5.0

    @model_validator(mode="after")
    def _limits_rise(self) -> Self:
        if self.upper_limit <= self.lower_limit:
            raise ValueError("upper_limit must be above lower_limit")
        return self

    def design_space(self, rng: np.random.Generator) -> Box:
        return Box(**{self.input_name: Real(self.lower_limit, self.upper_limit)})

    def question_share(self, rng: np.random.Generator) -> float:
        """How far along the range a question lies."""
        return 0.8 * rng.beta(2, 5)

    def draw_question(self, space: Space, rng: np.random.Generator) -> Design:
        span = self.upper_limit - self.lower_limit
        decimals = self.question_decimals + max(0, -int(np.floor(np.log10(span))))
        value = round(self.lower_limit + span * self.question_share(rng), decimals)
        return min(max(value, self.lower_limit), self.upper_limit)
