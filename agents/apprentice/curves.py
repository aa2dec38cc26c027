"""The grammar's means: how one input moves the outcome, on the scale of the likelihood's link."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Column, Floats


@dataclass(frozen=True)
class Axis:
    """An input, and the range over which its curve has to be plausible."""

    column: Column
    symbol: str
    low: float
    high: float
    distinct: int  # values in the data

    @classmethod
    def of(cls, column: Column, symbol: str, values: Floats) -> "Axis":
        ends = [*values, *(end for end in (column.low, column.high) if end is not None)]
        ends = [float(end) for end in ends if math.isfinite(end)] or [0.0]
        low, high = min(ends), max(ends)
        if low == high:
            margin = abs(low) / 2 or 1.0
            low, high = low - margin, high + margin
        return cls(column, symbol, low, high, len(np.unique(values)))

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    def minus(self, origin: float) -> str:
        if origin == 0:
            return self.symbol
        text = number(abs(origin), self.width)
        return f"({self.symbol} {'+' if origin < 0 else '-'} {text})"


@dataclass(frozen=True)
class Term:
    """Source text. `{name}` in the expression stands for the parameter with that prior."""

    expression: str
    priors: dict[str, str]  # such as "Normal(0, 2.5)"


@dataclass(frozen=True)
class Curve:
    name: str
    parameters: int
    write: Callable[[Axis, float], Term]  # given a plausible change across the whole axis
    suits: Callable[[Axis], bool] = lambda axis: True


def number(value: float, resolution: float = 0.0) -> str:
    """A float literal with three digits, or enough to place it within a span of `resolution`."""
    extra = math.log10(abs(value) / resolution) if 0 < resolution < abs(value) else 0
    return repr(float(f"{value:.{3 + int(extra)}g}"))


def _around_zero(scale: float) -> str:
    return f"Normal(0, {number(scale)})"


def _positive(typical: float) -> str:
    return f"LogNormal({number(round(math.log(typical), 2))}, 1)"


def _polynomial(degree: int) -> Callable[[Axis, float], Term]:
    def write(axis: Axis, change: float) -> Term:
        x, scale = axis.minus(axis.middle), change / 2
        terms, priors = [], {}
        for name, power in (("slope", ""), ("bend", " ** 2"), ("twist", " ** 3"))[:degree]:
            scale /= axis.width / 2
            terms.append(f"{{{name}}} * {x}{power}")
            priors[name] = _around_zero(scale)
        return Term(" + ".join(terms), priors)

    return write


def _logarithmic(axis: Axis, change: float) -> Term:
    x = f"pm.math.maximum({axis.symbol}, {number(axis.low / 10)})"
    return Term(
        f"{{slope}} * pm.math.log({x} / {number(math.sqrt(axis.low * axis.high))})",
        {"slope": _around_zero(change / math.log(axis.high / axis.low))},
    )


def _power(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gain}} * (pm.math.maximum({axis.symbol}, 0) / {number(axis.high)}) ** {{power}}",
        {"gain": _around_zero(change), "power": _positive(1.0)},
    )


def _asymptotic(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gap}} * pm.math.exp(-{{rate}} * {axis.minus(axis.low)})",
        {"gap": _around_zero(change), "rate": _positive(3 / axis.width)},
    )


def _michaelis_menten(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gain}} * {axis.symbol} / ({{half}} + abs({axis.symbol}))",
        {"gain": _around_zero(1.5 * change), "half": _positive(axis.high / 5)},
    )


def _exponential(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gain}} * pm.math.exp({{rate}} * {axis.minus(axis.high)})",
        {"gain": _around_zero(change), "rate": _positive(3 / axis.width)},
    )


def _bump_priors(axis: Axis, change: float, width: float) -> dict[str, str]:
    return {
        "gain": _around_zero(change),
        "centre": f"Normal({number(axis.middle, axis.width)}, {number(axis.width / 3)})",
        "width": _positive(width),
    }


def _logistic(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gain}} * pm.math.sigmoid(({axis.symbol} - {{centre}}) / {{width}})",
        _bump_priors(axis, change, axis.width / 10),
    )


def _peaked(axis: Axis, change: float) -> Term:
    return Term(
        f"{{gain}} * pm.math.exp(-((({axis.symbol} - {{centre}}) / {{width}}) ** 2))",
        _bump_priors(axis, change, axis.width / 4),
    )


def _groups(axis: Axis, change: float) -> Term:
    levels = len(axis.column.levels)
    if levels <= 8:  # too few to learn their spread from
        prior = f"Normal(0, {number(change / 3)}, shape={levels})"
        return Term(f"{{effect}}[{axis.symbol}]", {"effect": prior})
    return Term(
        f"{{spread}} * {{effect}}[{axis.symbol}]",
        {"spread": f"HalfNormal({number(change / 3)})", "effect": f"Normal(0, 1, shape={levels})"},
    )


LINEAR = Curve("linear", 1, _polynomial(1))
GROUPS = Curve("group effects", 1, _groups)
NONLINEAR = (
    Curve("quadratic", 2, _polynomial(2)),
    Curve("saturating exponential", 2, _asymptotic),
    Curve("Michaelis-Menten", 2, _michaelis_menten, lambda axis: axis.low >= 0),
    Curve("logarithmic", 1, _logarithmic, lambda axis: axis.low > 0),
    Curve("power", 2, _power, lambda axis: axis.low >= 0),
    Curve("exponential", 2, _exponential),
    Curve("cubic", 3, _polynomial(3)),
    Curve("logistic", 3, _logistic),
    Curve("peaked", 3, _peaked),
)


def plainest_curve(axis: Axis) -> Curve:
    return GROUPS if axis.column.kind == "category" else LINEAR


def other_curves(axis: Axis) -> list[Curve]:
    """The nonlinear curves that suit the axis and that its distinct values can pin down."""
    if axis.column.kind in ("category", "binary"):
        return []
    return [
        curve
        for curve in NONLINEAR
        if curve.suits(axis) and axis.distinct > max(curve.parameters, 2)
    ]
