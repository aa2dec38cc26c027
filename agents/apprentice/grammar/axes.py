"""The inputs as curves see them: raw or transformed, with the range that they have to cover."""

import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Floats

from .expressions import Expression, at_least, call, constant, known, rounded

MOST_LEVELS = 100  # of a category, that the search tells apart
ROWS_FOR_SPREAD = 20  # from which the values seen say more about an input than its range


@dataclass(frozen=True, eq=False)
class Axis:
    column: Column
    tag: str  # ends the names of its parameters
    expression: Expression
    low: float
    high: float
    transform: str = ""

    @classmethod
    def of(cls, column: Column, tag: str, values: Floats, rows: NDArray[np.intp]) -> "Axis":
        """It covers all the `values`, and keeps those in `rows`."""
        limits = (0, len(column.levels) - 1) if column.kind == "category" else ()
        ends = [*limits, *(end for end in (column.low, column.high) if end is not None)]
        ends += [values.min(), values.max()] if len(values) else []
        ends = [float(end) for end in ends if math.isfinite(end)] or [0.0]
        low, high = min(ends), max(ends)
        if low == high:
            margin = abs(low) / 2 or 1.0
            low, high = low - margin, high + margin
        return cls(column, tag, known(f"x{tag}", values[rows]), low, high)

    @property
    def label(self) -> str:
        return f"{self.transform} {self.column.name}".strip()

    @property
    def place(self) -> int:
        return int(self.tag or 0)

    @property
    def values(self) -> Floats:
        return np.asarray(self.expression.value)

    @property
    def width(self) -> float:
        return self.high - self.low

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.values))

    @property
    def has_levels(self) -> bool:
        """Two levels are handled as the numbers 0 and 1."""
        return self.column.kind == "category" and len(self.column.levels) != 2

    @cached_property
    def is_group(self) -> bool:
        two_values = self.distinct == 2 and len(self.values) >= ROWS_FOR_SPREAD
        return self.column.kind in ("category", "binary") or two_values

    @cached_property
    def is_skewed(self) -> bool:
        """Whether it spans orders of magnitude, and is far more even on a log scale."""
        if self.high < 10 * self.low or "log" not in self.transformed:
            return False
        lean, log_lean = (_skewness(each) for each in (self, self.transformed["log"]))
        return lean > max(1.0, 2 * abs(log_lean))

    @cached_property
    def middle(self) -> float:
        if self.is_group or len(self.values) < ROWS_FOR_SPREAD:
            return (self.low + self.high) / 2
        return round(float(self.values.mean()), 2 - math.floor(math.log10(self.span)))

    @cached_property
    def span(self) -> float:
        """The width that holds most rows."""
        if self.is_group or len(self.values) < ROWS_FOR_SPREAD or self.distinct < 2:
            return self.width
        return self.width * min(1.0, 4 * float(np.std((self.values - self.low) / self.width)))

    @cached_property
    def centred(self) -> Expression:
        return self.minus(self.middle)

    @cached_property
    def indicators(self) -> Floats:
        """A column for each level, or for the commonest."""
        counts = np.bincount(self.values.astype(int), minlength=len(self.column.levels))
        kept = np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS])
        return np.asarray(self.values[:, None] == kept, dtype=np.float64)

    def minus(self, origin: float) -> Expression:
        origin = rounded(origin, self.span)
        if origin == 0:
            return self.expression
        return self.expression - origin if origin > 0 else self.expression + -origin

    @cached_property
    def transformed(self) -> dict[str, "Axis"]:
        """By name, the transforms that are defined and that make a difference."""
        if self.is_group or self.low < 0 or self.high < 2 * self.low or self.distinct < 3:
            return {}
        shift = 0.0
        if self.low == 0:
            shift = rounded(min(self.values[self.values > 0].min(), self.high / 20) / 2)

        def positive(x: Expression) -> Expression:
            return at_least(x, 0) + shift if shift else at_least(x, rounded(self.low / 10))

        rules: dict[str, Callable[[Expression], Expression]] = {
            "log": lambda x: call("log", positive(x)),
        }
        if len(self.values) >= ROWS_FOR_SPREAD:  # fewer rows would choose among them by chance
            rules["sqrt"] = lambda x: call("sqrt", at_least(x, 0))
            if self.low > 0:
                rules["inverse"] = lambda x: constant(1) / positive(x)
        return {name: self._through(name, rule) for name, rule in rules.items()}

    def as_labels(self, seen: Floats) -> "Axis":
        """Whole numbers that name groups. Any but those `seen` falls into a group of its own."""
        x, listed = self.expression.text, ", ".join(map(repr, seen.tolist()))
        listed = textwrap.fill(listed, 88, initial_indent="    ", subsequent_indent="    ")
        labels = known(
            f"[\n{listed}\n]" if "\n" in listed or len(listed) > 80 else f"[{listed.strip()}]", seen
        )
        labels = labels.named(f"labels{self.tag}")
        text = f"(pt.eq({x}[:, None], {labels.text}) * pt.arange(1, {len(seen) + 1})).sum(axis=1)"
        codes = known(text, np.searchsorted(seen, self.values) + 1.0)
        codes = replace(codes, definitions=labels.definitions).named(f"group{self.tag}")
        column = Column(self.column.name, "category", levels=("", *map(str, seen)))
        return Axis(column, self.tag, codes, 0, len(seen))

    def _through(self, name: str, rule: Callable[[Expression], Expression]) -> "Axis":
        low, high = sorted(float(rule(constant(end)).value) for end in (self.low, self.high))
        expression = rule(self.expression).named(f"{name}_x{self.tag}")
        return Axis(self.column, self.tag, expression, low, high, name)


def _skewness(axis: Axis) -> float:
    excess = (axis.values - axis.values.mean()) / axis.width
    return float(np.mean(excess**3) / max(np.mean(excess**2) ** 1.5, 1e-300))
