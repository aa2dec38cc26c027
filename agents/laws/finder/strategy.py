"""What the strategies with and without noise share: the rivals, the tests and the answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .effort import Effort
from .lab import Lab, Steps, values
from .region import find_valid
from .screening import Chart

# Gives the reply to a test of a formula, or nothing if no test is left.
Tester = Callable[[Expression], Mapping[str, Any]]
APPROXIMATION = "approximation"  # the source of a short formula that does not fit
UNSETTLED = "The experiments do not settle the law"


def misses(formula: Expression, x: Floats, y: Floats) -> Floats:
    """Relative errors, of at most 1."""
    predicted = values(formula, x)
    errors = np.abs(predicted - y) / np.maximum(np.abs(predicted), np.abs(y))
    return np.where(predicted == y, 0, np.nan_to_num(errors, nan=1).clip(0, 1))


class Strategy(ABC):
    def __init__(self, lab: Lab, effort: Effort, tester: Tester) -> None:
        self.lab, self.effort, self._tester = lab, effort, tester
        self.rng = lab.rng.spawn(1)[0]
        self.chart: Chart | None = None
        self.sources: dict[Expression, str] = {}  # each rival, and the method that found it
        self.tests: dict[Expression, Mapping[str, Any]] = {}
        self.probabilities: dict[Expression, float] = {}  # under noise
        self.answer: Expression | None = None
        self.warning = (
            ""  # why the answer may not be the law, if it is not plainly an approximation
        )

    def run(self) -> Steps[None]:
        base = yield from find_valid(self.lab)
        self.lab.note("region", found=base is not None, whole=np.flatnonzero(self.lab.whole))
        if base is not None:
            yield from self._from(base)

    @abstractmethod
    def _from(self, base: Floats) -> Steps[None]:
        """Experiments about a valid point, until `answer` is set or nothing is left to spend."""

    def verdict(self, formula: Expression) -> str | None:
        """Of a test, which is made now if one is left."""
        if formula not in self.tests:
            self.tests[formula] = self._tester(formula)
        return self.tests[formula].get("verdict")

    def error(self, formula: Expression) -> float:
        """The root mean square of its relative errors."""
        return float(np.sqrt(np.mean(misses(formula, *self.lab.data) ** 2)))

    def ranked(self) -> list[Expression]:
        """The rivals, with the answer first and those that failed a test last.

        Between them they go by probability, and those that have none by error and length.
        """

        def cost(formula: Expression) -> tuple[bool, bool, float, float]:
            has_failed = self.tests.get(formula, {}).get("verdict") == "different"
            error = max(self.error(formula), self.lab.noise, 1e-4)
            probability = self.probabilities.get(formula, 0)
            misfit = 0 if probability else np.log(error) + formula.size / 10
            return formula != self.answer, has_failed, -probability, misfit

        return sorted(self.sources, key=cost)
