"""The fitted model of a symbolic regression: one formula per outcome."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.core.modelling import FittedModel

from .display import digits_needed, label, show
from .features import Feature, feature_matrix
from .formula import Formula, evaluate


def limits_of(outcome: Column) -> tuple[float, float]:
    """The outcome's hard limits, stated or implied by its kind."""
    implied = {"count": (0.0, math.inf), "binary": (0.0, 1.0)}
    low, high = implied.get(outcome.kind, (-math.inf, math.inf))
    return (
        low if outcome.low is None else outcome.low,
        high if outcome.high is None else outcome.high,
    )


@dataclass(frozen=True)
class Equation:
    """An outcome's formula, and the value that stands in wherever the formula is undefined."""

    outcome: Column
    formula: Formula
    fallback: float
    front: Sequence[Mapping[str, Any]] = field(default_factory=list)

    def predict(self, features: Floats) -> Floats:
        values = evaluate(self.formula, features)
        low, high = limits_of(self.outcome)
        values = np.clip(values, low, high)  # first, so that an overflow lands on its limit
        return np.where(np.isfinite(values), values, np.clip(self.fallback, low, high))


class FormulaModel(FittedModel):
    """Point predictions from formulas. It has no likelihood."""

    def __init__(
        self,
        equations: Sequence[Equation],
        features: Sequence[Feature],
        x: Floats,
        details: Mapping[str, Any],
        cautions: Sequence[str],
    ) -> None:
        self._equations, self._features = equations, features
        labels, rows = [feature.label for feature in features], feature_matrix(features, x)
        lines = [
            f"{label(each.outcome.name)} = "
            + show(each.formula, labels, digits_needed(each.formula, rows))
            for each in equations
        ]
        self.summary = "; ".join(lines)
        self.source = "\n".join(lines)
        self.cautions = tuple(cautions)
        self.details = {
            **details,
            "variables": {f"x{index}": text for index, text in enumerate(labels)},
            "outcomes": [
                {"name": each.outcome.name, "formula": show(each.formula), "front": each.front}
                for each in equations
            ],
        }

    def predict(self, x: Floats) -> Floats:
        rows = feature_matrix(self._features, np.asarray(x, dtype=np.float64))
        return np.column_stack([equation.predict(rows) for equation in self._equations])[None]
