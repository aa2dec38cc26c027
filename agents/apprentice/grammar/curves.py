"""The grammar's curves: how one input moves the outcome, on the scale of the likelihood's link."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Column, Floats
from boxlab.formulas.tree import Expression, apply, number

from .expressions import (
    SUFFIX,
    Parameter,
    at_least,
    combination,
    known,
    named,
    rounded,
    source,
    total,
    unknown,
    value_of,
)

MOST_LEVELS = 100  # of a category, that the search tells apart
ROWS_FOR_SPREAD = 20  # from which the values seen say more about an input than its range

LEVELS_FOR_POOLING = 7  # fewer say too little about their own spread
_OVERTONES = ("", "_twice", "_thrice", "_fourfold")

SPLINE = '''def spline(u, steps, size):
    """Cubic B-splines, level outside 0 < u < 1, whose heights are a random walk."""
    distance = abs(pt.clip(u, 0, 1)[:, None] * (size - 3) + 1 - pt.arange(size))
    basis = (pt.maximum(2 - distance, 0) ** 3 - 4 * pt.maximum(1 - distance, 0) ** 3) / 6
    heights = pt.cumsum(steps)
    return basis @ (heights - heights.mean())
'''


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

    @cached_property
    def values(self) -> Floats:
        return np.asarray(value_of(self.expression))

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
            "log": lambda x: apply("log", positive(x)),
        }
        if len(self.values) >= ROWS_FOR_SPREAD:  # fewer rows would choose among them by chance
            rules["sqrt"] = lambda x: apply("sqrt", at_least(x, 0))
            if self.low > 0:
                rules["inverse"] = lambda x: number(1) / positive(x)
        return {name: self._through(name, rule) for name, rule in rules.items()}

    def as_labels(self, seen: Floats) -> "Axis":
        """Whole numbers that name groups. Any but those `seen` falls into a group of its own."""
        x, listed = source(self.expression), ", ".join(map(repr, seen.tolist()))
        listed = textwrap.fill(listed, 88, initial_indent="    ", subsequent_indent="    ")
        labels = known(
            f"[\n{listed}\n]" if "\n" in listed or len(listed) > 80 else f"[{listed.strip()}]", seen
        )
        labels = named(f"labels{self.tag}", labels)
        text = f"(pt.eq({x}[:, None], {labels.value}) * pt.arange(1, {len(seen) + 1})).sum(axis=1)"
        codes = known(text, np.searchsorted(seen, self.values) + 1.0, labels)
        column = Column(self.column.name, "category", levels=("", *map(str, seen)))
        return Axis(column, self.tag, named(f"group{self.tag}", codes), 0, len(seen))

    def _through(self, name: str, rule: Callable[[Expression], Expression]) -> "Axis":
        low, high = sorted(float(value_of(rule(number(end)))) for end in (self.low, self.high))
        expression = named(f"{name}_x{self.tag}", rule(self.expression))
        return Axis(self.column, self.tag, expression, low, high, name)


def _skewness(axis: Axis) -> float:
    excess = (axis.values - axis.values.mean()) / axis.width
    return float(np.mean(excess**3) / max(np.mean(excess**2) ** 1.5, 1e-300))


def parameter(name: str, centre: float, scale: float, **traits: object) -> Parameter:
    """With the numbers that the program will show."""
    return Parameter(name, rounded(centre, scale), rounded(scale), **traits)  # type: ignore[arg-type]


def positive(name: str, typical: float, scale: float = 1.0, **traits: object) -> Parameter:
    return parameter(name, round(math.log(typical), 2), scale, positive=True, **traits)


def group_effect(name: str, group: Axis, scale: float) -> Expression:
    """A shift of about `scale` for each level of a category, or between two values."""
    if not group.has_levels:
        return unknown(parameter(name, 0, 1.5 * scale / group.width)) * group.centred
    levels = len(group.column.levels)
    pooled = levels >= LEVELS_FOR_POOLING
    effects = parameter(name, 0, scale / 2 if pooled else scale, size=levels, pooled=pooled)
    return combination("{}[{}]", effects, group.indicators, group.expression)


@dataclass
class Unknowns:
    """Makes one curve's parameters. Each of `varying` lets the nth differ along a group."""

    pattern: str  # of their names
    change: float  # a plausible change in the curve across the axis
    owner: str = ""
    varying: Sequence[tuple[int, Axis]] = ()
    made: int = field(default=0, init=False)

    def real(self, name: str, scale: float, centre: float = 0.0, **traits: bool) -> Expression:
        name = self.pattern.format(name)
        shared = unknown(parameter(name, centre, scale, owner=self.owner, **traits))
        shifts = self.shifts(name, scale / 4)
        return named(f"own_{name}{SUFFIX}", total([shared, *shifts])) if shifts else shared

    def positive(self, name: str, typical: float, **traits: bool) -> Expression:
        name = self.pattern.format(name)
        shared = unknown(positive(name, typical, owner=self.owner, **traits))
        shifts = self.shifts(name, 0.4)
        if not shifts:
            return shared
        return named(f"own_{name}{SUFFIX}", shared * apply("exp", total(shifts)))

    def shifts(self, name: str, scale: float) -> list[Expression]:
        groups = [group for place, group in self.varying if place == self.made]
        self.made += 1
        return [group_effect(f"{name}_by{group.tag}", group, scale) for group in groups]


@dataclass(frozen=True)
class Shape:
    name: str
    parameters: int
    build: Callable[[Axis, Unknowns], Expression]
    suits: Callable[[Axis], bool] = lambda axis: True
    transforms: tuple[str, ...] = ()  # of the input, to which it is also applied
    with_level: bool = True
    without_level: bool = False  # it starts from 0 or dies away, so it can be a whole mean

    @property
    def is_smooth(self) -> bool:
        return self.name.startswith("smooth")

    @property
    def variable(self) -> int:
        """How many of its parameters can differ by group. A smooth can only tilt."""
        return 1 if self.is_smooth else self.parameters


def _polynomial(degree: int, axis: Axis, new: Unknowns) -> Expression:
    terms = [new.real("slope", new.change / axis.span) * axis.centred]
    scale = new.change / axis.span
    for power, name in ((2, "bend"), (3, "twist"))[: degree - 1]:
        scale /= axis.span / 2
        terms.append(new.real(name, scale) * axis.centred**power)
    return total(terms)


def _power(axis: Axis, new: Unknowns) -> Expression:
    gain, high = new.real("gain", new.change), rounded(axis.high)
    # Zero to a power has no gradient.
    return gain * at_least(axis.expression / high, 1e-12) ** new.positive("power", 1.0)


def _saturating(axis: Axis, new: Unknowns) -> Expression:
    gap = new.real("gap", new.change)
    return gap * apply("exp", -new.positive("rate", 3 / axis.span) * axis.minus(axis.low))


def _rise(axis: Axis, new: Unknowns) -> Expression:
    top, rate = new.real("top", new.change), new.positive("rate", 3 / axis.high)
    return top * (number(1) - apply("exp", -rate * axis.expression))


def _michaelis_menten(axis: Axis, new: Unknowns) -> Expression:
    top, x = new.real("top", 1.5 * new.change), axis.expression
    return top * x / (new.positive("half", (axis.low + axis.span) / 5) + at_least(x, 0))


def _exponential(axis: Axis, new: Unknowns) -> Expression:
    gain = new.real("gain", new.change)
    return gain * apply("exp", new.positive("rate", 3 / axis.width) * axis.minus(axis.high))


def _standardised(axis: Axis, new: Unknowns, width: float) -> Expression:
    centre = new.real("centre", axis.span / 3, axis.middle, elusive=True)
    return (axis.expression - centre) / new.positive("width", width, elusive=True)


def _logistic(axis: Axis, new: Unknowns) -> Expression:
    return new.real("gain", new.change) * apply("sigmoid", _standardised(axis, new, axis.span / 10))


def _peaked(axis: Axis, new: Unknowns) -> Expression:
    gain = new.real("gain", new.change)
    return gain * apply("exp", -(_standardised(axis, new, axis.span / 4) ** 2))


def spline_basis(axis: Axis, size: int) -> tuple[Expression, Floats]:
    """The arguments of `SPLINE`: u, and the matrix by which it multiplies the steps."""
    u = axis.minus(axis.low) / rounded(axis.width)
    distance = abs(np.clip(value_of(u), 0, 1)[:, None] * (size - 3) + 1 - np.arange(size))
    basis = (np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3) / 6
    heights = np.tri(size)
    return u, basis @ (heights - heights.mean(axis=0))


def _smooth(size: int, axis: Axis, new: Unknowns) -> Expression:
    u, basis = spline_basis(axis, size)
    scale = new.change / 2 / math.sqrt(size)
    steps = parameter(
        new.pattern.format("steps"), 0, scale, size=size, pooled=True, owner=new.owner
    )
    curve = combination(f"spline({{1}}, {{0}}, {size})", steps, basis, u)
    slopes = new.shifts(new.pattern.format("slope"), new.change / axis.span / 4)
    return curve + total(slopes) * axis.centred if slopes else curve


def _groups(axis: Axis, new: Unknowns) -> Expression:
    return group_effect(new.pattern.format("effect"), axis, new.change / 3)


def cycle(axis: Axis, new: Unknowns, period: float, harmonics: int) -> Expression:
    """A wave whose period is known to within a small part of a turn across the axis."""
    length = new.real("period", 0.2 * period * min(period / axis.width, 0.7), period)
    turn = known("2 * np.pi", 2 * np.pi) * axis.centred / length
    angle = named(new.pattern.format("angle") + SUFFIX, turn)
    return total(
        new.real(f"{name}{_OVERTONES[times - 1]}", new.change / 3 / times)
        * apply(name, number(times) * angle if times > 1 else angle)
        for times in range(1, harmonics + 1)
        for name in ("sin", "cos")
    )


def interaction(first: Axis, second: Axis, change: float) -> Expression:
    """What two inputs do together, beyond the sum of what each does alone."""
    name = f"joint{first.tag}_{second.tag}"
    if first.has_levels and second.has_levels:
        across, size = len(second.column.levels), cells(first, second)
        effects = parameter(name, 0, change / 8, size=size, pooled=size > 2 * LEVELS_FOR_POOLING)
        cell = number(across) * first.expression + second.expression
        return combination("{}[{}]", effects, np.eye(size)[value_of(cell).astype(int)], cell)
    if first.has_levels or second.has_levels:
        group, other = (first, second) if first.has_levels else (second, first)
        return group_effect(name, group, change / 4 / other.span) * other.centred
    scale = change / first.span / second.span / (2 if first.is_group and second.is_group else 1)
    return unknown(parameter(name, 0, scale)) * first.centred * second.centred


def cells(first: Axis, second: Axis) -> int:
    return len(first.column.levels) * len(second.column.levels)


def _never_negative(axis: Axis) -> bool:
    return 0 <= 2 * axis.low <= axis.high


def _smooth_curve(size: int, distinct: int) -> Shape:
    def suits(axis: Axis) -> bool:
        return axis.distinct >= distinct and len(axis.values) >= 2 * size

    return Shape(f"smooth ({size} splines)", 4, partial(_smooth, size), suits, ("log",))


LINEAR = Shape("linear", 1, partial(_polynomial, 1), transforms=("log", "sqrt", "inverse"))
GROUPS = Shape("group effects", 1, _groups)
SMOOTHS = (_smooth_curve(8, 6), _smooth_curve(14, 10), _smooth_curve(26, 24))
CURVES = (
    LINEAR,
    Shape("quadratic", 2, partial(_polynomial, 2), transforms=("log",)),
    Shape("cubic", 3, partial(_polynomial, 3)),
    Shape("saturating exponential", 2, _saturating),
    Shape("exponential decay", 2, _saturating, with_level=False, without_level=True),
    Shape("exponential rise", 2, _rise, _never_negative, with_level=False, without_level=True),
    Shape("Michaelis-Menten", 2, _michaelis_menten, _never_negative, without_level=True),
    Shape("power", 2, _power, _never_negative, without_level=True),
    Shape("exponential", 2, _exponential, without_level=True),
    Shape("logistic", 3, _logistic, transforms=("log",), without_level=True),
    Shape("peaked", 3, _peaked, transforms=("log",), without_level=True),
    *SMOOTHS,
)
