"""The experiments made so far, and the means to ask for another."""

from collections.abc import Generator
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from boxlab import Briefing
from boxlab.core.data import Floats
from boxlab.formulas import Expression, evaluate
from boxlab.formulas.tree import symbol

T = TypeVar("T")
Flags: TypeAlias = NDArray[np.bool_]
# Yields each experiment's inputs, is sent its outcome (NaN if it has none), and returns a T.
Steps: TypeAlias = Generator[Floats, float, T]


def variable(place: int) -> Expression:
    return symbol(f"x{place}")


def values(formula: Expression, x: Floats) -> Floats:
    """At each row of `x`, whose columns are the symbols x0, x1 and so on."""
    x = np.atleast_2d(x)
    used = {name: x[:, int(name[1:])] for name in formula.symbols}
    return evaluate(formula, used | {"": np.zeros(len(x))})


class Lab:
    def __init__(self, briefing: Briefing) -> None:
        variables = briefing.facts["variables"]
        self.size, self.budget = len(variables), briefing.budget
        self.noise: float = briefing.facts["noise"]
        self.has_odd_exponents: bool = briefing.facts["counterfactual"]
        self.rng = np.random.default_rng(briefing.seed)
        self.is_bounded = variables[0]["low"] is not None
        self.whole: Flags = np.array([each["whole"] for each in variables])
        ends = [(v["low"], v["high"]) if self.is_bounded else (-1e300, 1e300) for v in variables]
        low, high = np.array(ends, float).T
        self.low: Floats = np.asarray(np.where(self.whole, np.ceil(low), low), float)
        self.high: Floats = np.asarray(np.where(self.whole, np.floor(high), high), float)
        self.spans_zero: Flags = self.is_bounded & (self.low <= 0) & (self.high >= 0)
        self.x, self.y = np.empty((0, self.size)), np.empty(0)
        self.kept: Flags = np.empty(0, bool)
        self.stages: list[dict[str, Any]] = []

    @property
    def left(self) -> int:
        return self.budget - len(self.y)

    @property
    def data(self) -> tuple[Floats, Floats]:
        """The valid experiments, without those that are too close or too extreme to fit."""
        rows = self.kept & np.isfinite(self.y)
        return self.x[rows], self.y[rows]

    def allowed(self, points: Floats) -> Floats:
        return np.asarray(
            np.clip(np.where(self.whole, points.round(), points), self.low, self.high)
        )

    def measure(self, point: Floats, keep: bool = True) -> Steps[float]:
        """NaN where the law has no value, and once the quota is spent."""
        if self.left <= 0:
            return np.nan
        outcome = yield point
        self.x, self.y = np.vstack([self.x, point]), np.append(self.y, outcome)
        self.kept = np.append(self.kept, keep)
        return outcome

    def note(self, stage: str, **found: Any) -> None:
        self.stages.append({"stage": stage, "experiments": len(self.y), **found})
