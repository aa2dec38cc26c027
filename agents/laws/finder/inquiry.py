"""What the investigations of exact and of noisy laws share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import number, symbol

from .charts import Chart
from .constants import rounded
from .effort import Effort
from .lab import Lab, Steps, values
from .region import candidates, find_valid

# Gives the reply to a test of a formula, or nothing if no test is left.
Tester = Callable[[Expression], Mapping[str, Any]]


def misses(formula: Expression, x: Floats, y: Floats) -> Floats:
    """Relative errors, of at most 1."""
    predicted = values(formula, x)
    errors = np.abs(predicted - y) / np.maximum(np.abs(predicted), np.abs(y))
    return np.where(predicted == y, 0, np.nan_to_num(errors, nan=1).clip(0, 1))


def contested(lab: Lab, centre: Floats, spread: Floats, rivals: Sequence[Expression]) -> Floats:
    """A point that is probably valid, where the first formula and the others disagree most."""
    points, chances = candidates(lab, centre, spread)
    first = values(rivals[0], points)
    # Where the last digits of the inputs matter, so would the simulator's rounding.
    nudged = points * (1 + 1e-12 * lab.rng.standard_normal(points.shape))
    is_steady = misses(rivals[0], nudged, first) < (1e-11 if lab.noise else 1e-9) * lab.size * 3
    is_steady &= np.abs(np.log(np.abs(first))) < 300
    scale = max(5 * lab.noise, 1e-6)
    gaps = sum(np.log1p(misses(rival, points, first) / scale) for rival in rivals[1:])
    is_wide = np.arange(len(points)) < len(points) // 2
    worth = (gaps + lab.rng.uniform(0.1, 0.3, len(points)) * (1 + is_wide)) * chances**2
    return np.asarray(points[np.argmax(worth * np.where(is_steady, 1, 1e-3))])


def refitted(formula: Expression, x: Floats, y: Floats) -> Expression:
    """With its decimals moved a little to fit exact data. Equal ones move together."""
    decimals = list(dict.fromkeys(node for node in formula.walk() if node.op == "decimal"))
    if not decimals:
        return formula
    slots = {node: symbol(f"x{x.shape[1] + place}") for place, node in enumerate(decimals)}
    form = formula.map(lambda node: slots.get(node, node) if node.op == "decimal" else node)

    def residuals(constants: Floats) -> Floats:
        table = np.hstack([x, np.tile(constants, (len(x), 1))])
        return np.nan_to_num(values(form, table) / y - 1, posinf=0, neginf=0).clip(-1, 1)

    constants = np.array([float(node.value) for node in decimals])
    for _ in range(3):
        now, nudges = residuals(constants), 1 + 1e-8 * np.eye(len(constants))
        slopes = np.column_stack([(residuals(constants * nudge) - now) / 1e-8 for nudge in nudges])
        constants *= 1 - np.linalg.lstsq(slopes, now, 1e-6)[0].clip(-1e-3, 1e-3)
    new = (number(rounded(value, 1e-10)) for value in constants.tolist())
    return form.substitute({str(slot): v for slot, v in zip(slots.values(), new, strict=True)})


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
