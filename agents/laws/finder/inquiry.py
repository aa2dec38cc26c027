"""What the investigations of exact and of noisy laws share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .charts import Chart
from .effort import Effort
from .lab import Lab, Steps
from .region import find_valid
from .rivals import misses

# Gives the reply to a test of a formula, or nothing if no test is left.
Tester = Callable[[Expression], Mapping[str, Any]]


class Inquiry(ABC):
    def __init__(self, lab: Lab, effort: Effort, tester: Tester) -> None:
        self.lab, self.effort, self._tester = lab, effort, tester
        self.rng = lab.rng.spawn(1)[0]
        self.chart: Chart | None = None
        self.sources: dict[Expression, str] = {}  # each rival, and the method that found it
        self.tests: dict[Expression, Mapping[str, Any]] = {}
        self.answer: Expression | None = None

    def run(self) -> Steps[None]:
        base = yield from find_valid(self.lab)
        self.lab.note("region", found=base is not None, whole=np.flatnonzero(self.lab.whole))
        if base is not None:
            yield from self._from(base)

    @abstractmethod
    def _from(self, base: Floats) -> Steps[None]:
        """Experiments about a valid point, until `answer` is set or nothing is left to spend."""

    def is_refuted(self, formula: Expression) -> bool:
        """By a test, which is made now if one is left."""
        if formula not in self.tests:
            self.tests[formula] = self._tester(formula)
        return self.tests[formula].get("verdict") == "different"

    def error(self, formula: Expression) -> float:
        """The root mean square of its relative errors."""
        return float(np.sqrt(np.mean(misses(formula, *self.lab.data) ** 2)))

    def ranked(self) -> list[Expression]:
        """The rivals, with the answer first and those that failed a test last."""

        def demerit(formula: Expression) -> tuple[bool, bool, float]:
            has_failed = self.tests.get(formula, {}).get("verdict") == "different"
            error = max(self.error(formula), self.lab.noise, 1e-9)
            return formula != self.answer, has_failed, np.log(error) + formula.size / 50

        return sorted(self.sources, key=demerit)
