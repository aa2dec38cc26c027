"""What the search knows of one outcome's table before it fits anything."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.data.gaps import is_labelled
from boxlab.discovery.regression.expressions import Input, kept_positive, named, rounded
from boxlab.discovery.regression.functions import function_of
from boxlab.discovery.regression.rows import Rows, series_of, time_place
from boxlab.discovery.regression.writing import identifiers
from boxlab.formulas.tree import Expression, apply, number, symbol

from .families import Family, Link, families_for

ROWS_FOR_SPREAD = 20  # from which the values seen say more about an input than its range
LEVELS_FOR_POOLING = 7  # fewer say too little about their own spread
FEW_LEVELS = 100
MOST_LEVELS = 1500  # the rarer ones then share the effect of a new level
ROWS_FOR_IDENTIFIERS = 8


@dataclass(frozen=True, eq=False)
class Axis:
    """An input, or a transform of one."""

    place: int
    column: Column
    word: str  # for the names of its parameters
    expression: Expression
    rows: Rows = field(repr=False)
    low: float
    high: float
    transform: str = ""

    @classmethod
    def of(cls, rows: Rows, place: int, word: str) -> "Axis":
        column, values = rows.data.inputs[place], rows.read(Input(place))
        ends = (
            [0, len(column.levels) - 1] if column.kind == "category" else [column.low, column.high]
        )
        ends += [values.min(), values.max()] if len(values) else []
        finite = [float(end) for end in ends if end is not None and math.isfinite(end)] or [0.0]
        low, high = min(finite), max(finite)
        if low == high:
            low, high = low - (abs(low) / 2 or 1.0), high + (abs(low) / 2 or 1.0)
        return cls(place, column, word, symbol(word, Input(place)), rows, low, high)

    @cached_property
    def values(self) -> Floats:
        return np.asarray(function_of(self.expression, self.rows).offset)

    @cached_property
    def gaps(self) -> int:
        return int(np.isnan(self.rows.x[:, self.place]).sum())

    @property
    def width(self) -> float:
        return self.high - self.low

    @cached_property
    def seen(self) -> Floats:
        raw = self.rows.x[:, self.place]
        return np.unique(raw[~np.isnan(raw)])

    @property
    def distinct(self) -> int:
        return len(self.seen)

    @cached_property
    def has_levels(self) -> bool:
        return is_labelled(self.column)

    @cached_property
    def is_group(self) -> bool:
        two_values = self.distinct == 2 and len(self.rows) >= ROWS_FOR_SPREAD
        return self.column.kind in ("category", "binary") or two_values

    @cached_property
    def can_be_labels(self) -> bool:
        """Whole numbers that may only name groups."""
        is_whole = self.column.kind == "count" and not self.column.role
        return is_whole and 3 <= self.distinct <= min(len(self.rows) / 3, FEW_LEVELS)

    @cached_property
    def is_skewed(self) -> bool:
        """Whether it spans orders of magnitude, and is far more even on a log scale."""
        if self.high < 10 * self.low or "log" not in self.transformed or self.column.role:
            return False
        lean, log_lean = (_skewness(each) for each in (self, self.transformed["log"]))
        return lean > max(1.0, 2 * abs(log_lean))

    @cached_property
    def span(self) -> float:
        """Four standard deviations, or what the range suggests for them."""
        if len(self.rows) < ROWS_FOR_SPREAD or self.distinct < 2:
            return self.width * (1 + self.is_group)
        return 4 * self.width * float(np.std((self.values - self.low) / self.width))

    @cached_property
    def middle(self) -> float:
        if self.is_group or len(self.rows) < ROWS_FOR_SPREAD:
            return (self.low + self.high) / 2
        return round(float(self.values.mean()), 2 - math.floor(math.log10(self.span)))

    @cached_property
    def typical(self) -> float:
        """A magnitude in the midst of its positive values."""
        above = self.values[self.values > 0]
        is_seen = len(above) and len(self.rows) >= ROWS_FOR_SPREAD
        return rounded(float(np.median(above)) if is_seen else abs(self.high) / 4 or 1.0)

    @property
    def starts_at_zero(self) -> bool:
        """Whether 0 is a natural origin, as for a dose."""
        return 0 <= 2 * self.low <= self.high

    @cached_property
    def centred(self) -> Expression:
        return self.minus(self.middle)

    @cached_property
    def unit(self) -> Expression:
        """From 0 to 1 over its range."""
        return self.minus(self.low) / rounded(self.width)

    def minus(self, origin: float) -> Expression:
        origin = rounded(origin, self.span)
        origin = float(round(origin)) if self.column.dates and self.span > 20 else origin
        if origin == 0:
            return self.expression
        return self.expression - origin if origin > 0 else self.expression + -origin

    @cached_property
    def code(self) -> Expression:
        """The place of each row's level."""
        levels = self.seen
        if self.column.kind == "category" and len(self.column.levels) <= FEW_LEVELS:
            levels = np.arange(float(len(self.column.levels)))
        elif len(levels) > MOST_LEVELS:
            counts = np.unique(self.rows.x[:, self.place], return_counts=True)[1][: len(levels)]
            levels = np.sort(levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]])
        return symbol(self.word, Input(self.place, "code", tuple(levels.tolist())))

    @cached_property
    def is_pooled(self) -> bool:
        """Whether its levels are a sample, whose spread is learnt."""
        many = len(self.code.meaning.labels) >= LEVELS_FOR_POOLING
        return many or self.column.role == "group" or not self.has_levels

    @cached_property
    def level_names(self) -> tuple[str, ...]:
        names, codes = self.column.levels, self.code.meaning.labels
        known = [names[int(code)] if self.has_levels else f"{code:.15g}" for code in codes]
        return *known, *["missing"] * bool(self.gaps)

    @property
    def size(self) -> int:
        """Of a vector of its levels' effects. The last may be for a gap or a new level."""
        return len(self.code.meaning.labels) + bool(self.gaps or self.is_pooled)

    @cached_property
    def transformed(self) -> dict[str, "Axis"]:
        """By name, the transforms that are defined."""
        if self.is_group or self.low < 0 or self.column.dates or self.transform:
            return {}
        shift = 0.0
        if self.low == 0:
            shift = rounded(
                min(self.values[self.values > 0].min(initial=1e300), self.high / 20) / 2
            )

        def positive(x: Expression) -> Expression:
            return kept_positive(x + shift if shift else x, shift or rounded(self.low / 10))

        rules: dict[str, Callable[[Expression], Expression]] = {
            "log": lambda x: apply("log", positive(x)),
        }
        if len(self.rows) >= ROWS_FOR_SPREAD and self.starts_at_zero:
            rules["sqrt"] = lambda x: apply("sqrt", kept_positive(x, 0.0))
            if self.low > 0:
                rules["inverse"] = lambda x: number(1) / positive(x)
        return {name: self._through(name, rule) for name, rule in rules.items()}

    def _through(self, name: str, rule: Callable[[Expression], Expression]) -> "Axis":
        ends = (function_of(rule(number(end)), self.rows).offset for end in (self.low, self.high))
        low, high = sorted(map(float, ends))
        expression = named(f"{name}_x_{self.word}", rule(self.expression))
        return replace(self, expression=expression, low=low, high=high, transform=name)


def _skewness(axis: Axis) -> float:
    if len(axis.values) < 3:
        return 0.0
    excess = (axis.values - axis.values.mean()) / axis.width
    return float(np.mean(excess**3) / max(np.mean(excess**2) ** 1.5, 1e-300))


class Setting:
    """Priors take only their units from it: the outcome's spread, and each input's."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.rows, (self.outcome,) = data, Rows(data), data.outcomes
        words = identifiers([column.name for column in data.inputs])
        self.axes = [Axis.of(self.rows, place, word) for place, word in enumerate(words)]
        self.usable = [axis for axis in self.axes if _is_usable(axis)]
        self.offset = next((axis for axis in self.axes if axis.column.role == "offset"), None)
        self.time = None if (place := time_place(data)) is None else self.axes[place]
        y = self.rows.y
        bounds = [
            axis
            for axis in self.axes
            if axis.column.kind == "count"
            and not (axis.column.role or axis.gaps or self.outcome.low)
            if len(y) and (y <= axis.values).all()
        ]
        trials = sorted(bounds, key=lambda axis: float(axis.values.sum()))[:2]
        found = families_for(self.rows, [(axis.expression, axis.values) for axis in trials])
        self.families: dict[str, Family] = {family.name: family for family in found}
        self._nested: dict[tuple[int, int], bool] = {}
        self.magnitude = float(np.abs(y).max(initial=0.0)) or 1.0
        # Whether a curve that is never negative could be the mean.
        self.is_positive = bool(len(y) > 1 and y.min() > -0.25 * y.max() and y.max() > 0)
        logs = np.log(y[y > 0])
        spread = float(np.clip(logs.std(), 0.05, 0.5)) if len(logs) > 1 else 0.5
        self.factors = Link("factor", 0.0, spread)  # the scale of what multiplies such a curve

    @cached_property
    def inflation(self) -> dict[int, float]:
        """By how much an input's spread exceeds what the other inputs leave of it."""
        numbers, found = [axis for axis in self.usable if not axis.has_levels], dict[int, float]()
        for transform in ("", "log") if 1 < len(numbers) < len(self.rows) - 2 else ():
            axes = [axis.transformed.get(transform, axis) for axis in numbers]
            correlations = np.corrcoef([(axis.values - axis.low) / axis.width for axis in axes])
            inverse = np.linalg.inv(np.nan_to_num(correlations) + 1e-10 * np.eye(len(axes)))
            for axis, factor in zip(
                axes, np.sqrt(np.abs(inverse.diagonal())).tolist(), strict=True
            ):
                found[axis.place] = rounded(max(found.get(axis.place, 1.0), factor))
        return found

    def is_nested(self, place: int, group: int) -> bool:
        """Whether an input never changes within a group."""
        if (place, group) not in self._nested:
            pairs = np.unique(np.nan_to_num(self.data.x[:, [group, place]], nan=-np.inf), axis=0)
            self._nested[place, group] = 1 < len(pairs) == len(np.unique(pairs[:, 0]))
        return self._nested[place, group]

    @cached_property
    def step(self) -> float | None:
        """The usual time between a series' rows, unless two of them have the same time."""
        if self.time is None or self.data.censored is not None:
            return None
        series, times = series_of(self.data, self.data.x), self.time.values
        order = np.lexsort([times, series])
        steps = np.diff(times[order])[np.diff(series[order]) == 0]
        return rounded(float(np.median(steps))) if len(steps) >= 8 and steps.min() > 0 else None


def _is_usable(axis: Axis) -> bool:
    """A label for each row is a row effect, which the likelihoods integrate out."""
    rows = len(axis.rows)
    if axis.column.kind == "category":
        return len(axis.column.levels) > 1 and not ROWS_FOR_IDENTIFIERS <= rows == axis.distinct
    return axis.distinct > 1 or rows < 2
