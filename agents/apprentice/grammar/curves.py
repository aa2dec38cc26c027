"""The grammar's curves: how one input moves the outcome.

Most are terms, which add up on the scale of the link. A mechanism is the whole mean on the
outcome's own scale, and any other terms multiply it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from boxlab.discovery.regression.expressions import kept_positive, named, rounded, total, unknown
from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas.tree import Expression, apply, number

from .families import positive
from .setting import Axis

ONE = number(1)


def real(name: str, centre: float, scale: float, **traits: Any) -> Parameter:
    """With the numbers that the program will show."""
    return Parameter(name, rounded(centre, scale), rounded(scale), **traits)


@dataclass(frozen=True)
class Unknowns:
    """Makes one curve's parameters."""

    ending: str  # of their names
    spread: float  # the outcome's on this scale, or for a mechanism its magnitude
    owner: str
    whole: bool = False
    sign: int = 0  # of the trend, if it is known
    pool: Parameter | None = None  # of a regularised model's slopes
    is_factor: bool = False  # of a mechanism, whose parameters are then the first group's
    # The parameters that differ along another input, and whether that is read as labels.
    varying: tuple[tuple[str, Axis, bool], ...] = ()
    # The groups whose effects here are correlated with these, their effects on the level.
    couplings: tuple[tuple[Axis, Expression], ...] = ()
    coupled_spread: float = 1.0

    def gain(self, name: str, scale: float = 1.0, trend: int = 1) -> Expression:
        """The factor of a curve that has this `trend`. `scale` is in the outcome's spread."""
        if self.whole:
            return self.positive(name, self.spread * scale)
        if not self.sign:
            return self.real(name, 3 * self.spread * scale)
        if self.sign * trend > 0:
            return self.positive(name, self.spread * scale, 1.2)
        size = positive(f"minus_{name}{self.ending}", self.spread * scale, 1.2, curved=True)
        return named(name + self.ending, -self.scaled(name, size))

    def real(self, name: str, scale: float, centre: float = 0.0, **traits: Any) -> Expression:
        shared = unknown(real(name + self.ending, centre, scale, owner=self.owner, **traits))
        shifts = self.shifts(name, scale / 3)
        return named(f"own_{name}{self.ending}", total([shared, *shifts])) if shifts else shared

    def positive(self, name: str, typical: float, scale: float = 1.0) -> Expression:
        parameter = positive(name + self.ending, typical, round(scale, 2), curved=True)
        return self.scaled(name, parameter)

    def scaled(self, name: str, parameter: Parameter) -> Expression:
        """It differs among groups by a factor."""
        shared, shifts = unknown(replace(parameter, owner=self.owner)), self.shifts(name, 0.5)
        if not shifts:
            return shared
        return named(f"own_{parameter.name}", shared * apply("exp", total(shifts)))

    def shifts(self, name: str, scale: float) -> list[Expression]:
        found = []
        for by, is_labels in (each[1:] for each in self.varying if each[0] == name):
            own = f"{name}{self.ending}_by_{by.word}"
            if is_labels:
                found.append(group_effect(own, by, scale, self.owner))
            else:
                slope = unknown(real(own, 0, 2 * scale / by.span, owner=self.owner))
                found.append(slope * (by.minus(by.low) if by.is_group else by.centred))
            if (effect := dict(self.couplings).get(by)) is not None:
                tie = real(f"{own}_coupling", 0, scale / self.coupled_spread / 2, owner=self.owner)
                found.append(unknown(tie) * effect)
        return found

    def vector(self, name: str, size: int, scale: float) -> Expression:
        """Of a basis, with a learnt spread."""
        pool = positive(f"{name}{self.ending}_sd", self.spread * scale, 1.4, owner=self.owner)
        return unknown(Parameter(name + self.ending, size=size, pool=pool, owner=self.owner))


def group_effect(
    name: str, group: Axis, scale: float, owner: str, pool: Parameter | None = None
) -> Expression:
    """A shift of about `scale` for each level. A few levels' shifts are from their average."""
    effects = Parameter(name, size=group.size, labels=group.level_names, owner=owner)
    if group.is_pooled:
        effects = replace(effects, pool=positive(f"{name}_sd", scale / 2, owner=owner))
    else:
        effects = replace(effects, pool=pool, scale=1.0 if pool else rounded(scale))
    return apply("effect" if group.is_pooled else "contrast", unknown(effects), group.code)


def _line(axis: Axis, new: Unknowns) -> Expression:
    if new.sign or not new.pool:
        excess = axis.minus(axis.low) if new.is_factor and axis.is_group else axis.centred
        return new.gain("slope", 1 / axis.span) * excess
    slope = real("slope" + new.ending, 0, 4 / axis.span, pool=new.pool, owner=new.owner)
    return total([unknown(slope), *new.shifts("slope", new.spread / axis.span)]) * axis.centred


def _polynomial(degree: int, axis: Axis, new: Unknowns) -> Expression:
    names = list(enumerate(("bend", "twist")[: degree - 1], start=2))
    bends = [new.gain(name, (2 / axis.span) ** k / 2) * axis.centred**k for k, name in names]
    return total([new.gain("slope", 1 / axis.span) * axis.centred, *bends])


def _smooth(axis: Axis, new: Unknowns) -> Expression:
    size = max(min(axis.distinct, len(axis.rows) // 5 + 2, 26), 8)
    return _line(axis, replace(new, pool=None)) + apply(
        "smooth", new.vector("smooth", size, 0.7), axis.unit
    )


def _stairs(axis: Axis, new: Unknowns) -> Expression:
    size = min(axis.distinct, 10)
    heights = positive("stairs" + new.ending, new.spread / size, 1.5, size=size, owner=new.owner)
    curve = apply("stairs", unknown(heights), axis.unit)
    return curve if new.sign > 0 else -curve


def _since(axis: Axis) -> Expression:
    return axis.expression if axis.starts_at_zero else axis.minus(axis.low)


def _fading(name: str, typical: float, axis: Axis, new: Unknowns) -> Expression:
    return apply("exp", -new.positive(name, typical / axis.width, 1.2) * _since(axis))


def _half(name: str, axis: Axis, new: Unknowns) -> Expression:
    return new.positive(name, axis.typical, 1.5)


def _hyperbola(name: str, gain: Expression, axis: Axis, new: Unknowns) -> Expression:
    return gain * axis.expression / (_half(name, axis, new) + kept_positive(axis.expression, 0.0))


def _hill(name: str, axis: Axis, new: Unknowns, sign: int = 1) -> Expression:
    steepness = new.positive("hill", 1.5, 0.7)
    log_ratio = apply("log", kept_positive(axis.expression, 1e-100) / _half(name, axis, new))
    return apply("sigmoid", (steepness if sign > 0 else -steepness) * log_ratio)


def _power(axis: Axis, new: Unknowns) -> Expression:
    share = kept_positive(axis.expression / rounded(axis.high))
    return new.gain("gain") * share ** new.positive("power", 1.0)


def _exponential(axis: Axis, new: Unknowns) -> Expression:
    gain, rate = new.gain("gain"), new.positive("rate", 3 / axis.width)
    return gain * apply("exp", rate * axis.minus(axis.high))


def _standardised(axis: Axis, new: Unknowns, width: float) -> Expression:
    centre = new.real("centre", axis.span / 3, axis.middle, curved=True)
    return (axis.expression - centre) / new.positive("width", width * axis.span)


def _logistic(axis: Axis, new: Unknowns) -> Expression:
    return new.gain("top" if new.whole else "gain") * apply(
        "sigmoid", _standardised(axis, new, 0.1)
    )


def _gompertz(axis: Axis, new: Unknowns) -> Expression:
    return new.gain("top") * apply("exp", -apply("exp", -_standardised(axis, new, 0.15)))


def _peaked(axis: Axis, new: Unknowns) -> Expression:
    gain = new.gain("top" if new.whole else "gain")
    return gain * apply("exp", -(_standardised(axis, new, 0.25) ** 2))


def _inhibited(axis: Axis, new: Unknowns) -> Expression:
    x, top, half = kept_positive(axis.expression, 0.0), new.gain("vmax", 2), _half("km", axis, new)
    return top * x / (half + x + x**2 / new.positive("ki", axis.high, 1.2))


def _absorbed(axis: Axis, new: Unknowns) -> Expression:
    """Bateman's function: one compartment, with first-order absorption and elimination."""
    scale, time = new.gain("c0"), kept_positive(axis.expression, 0.0)
    ka, ke = new.positive("ka", 20 / axis.high), new.positive("ke", 2 / axis.high)
    return scale * ka / (ka - ke) * (apply("exp", -ke * time) - apply("exp", -ka * time))


def _exponentials(count: int, axis: Axis, new: Unknowns) -> Expression:
    phases = enumerate((1.5, 12, 70)[:count], start=1)
    return total(new.gain(f"a{k}", 0.4) * _fading(f"k{k}", rate, axis, new) for k, rate in phases)


def _between(
    shape: Callable[[Axis, Unknowns], Expression], axis: Axis, new: Unknowns
) -> Expression:
    start, end = (new.positive(name, new.spread / 3, 2.0) for name in ("start", "end"))
    return start + (end - start) * shape(axis, new)


def _groups(axis: Axis, new: Unknowns) -> Expression:
    return group_effect("effect" + new.ending, axis, new.spread, new.owner, new.pool)


def _proportional(axis: Axis, new: Unknowns) -> Expression:
    log = apply("log", kept_positive(axis.expression))
    return log + number(-round(math.log(axis.typical), 2))


@dataclass(frozen=True)
class Curve:
    name: str
    build: Callable[[Axis, Unknowns], Expression]
    size: int  # its number of parameters, or what it counts as
    variable: tuple[str, ...] = ()  # the parameters that may differ from group to group
    trend: int = 0  # 1 or -1 if it is monotone
    from_zero: bool = False  # it needs an input whose natural origin is 0
    transforms: tuple[str, ...] = ()  # of the input, to which it is also applied
    whole: bool = False  # a mechanism
    additive_noise: bool = False  # under a log link it would be a straight line

    @property
    def is_generic(self) -> bool:
        """Whether it is linear in its parameters, and so quick to fit."""
        return self.name in ("linear", "proportional", "quadratic", "cubic", "smooth", "groups")


_mechanism = partial(Curve, whole=True)
_dose = partial(Curve, whole=True, from_zero=True)
_SHAPE = "centre", "width"

LINEAR, GROUPS, PROPORTIONAL, SMOOTH = "linear", "groups", "proportional", "smooth"
MONOTONE = "monotone smooth"
_CURVES = (
    Curve(LINEAR, _line, 1, ("slope",), 1, transforms=("log", "sqrt", "inverse")),
    Curve(GROUPS, _groups, 2),
    Curve(PROPORTIONAL, _proportional, 0, (), 1),
    Curve("quadratic", partial(_polynomial, 2), 2, ("slope", "bend"), transforms=("log",)),
    Curve("cubic", partial(_polynomial, 3), 3, ("slope",)),
    Curve(SMOOTH, _smooth, 4, ("slope",), transforms=("log",)),
    Curve(MONOTONE, _stairs, 4, (), 1, transforms=("log",)),
    Curve(
        "saturating exponential",
        lambda x, new: new.gain("gap", trend=-1) * _fading("rate", 3, x, new),
        *(2, ("gap", "rate"), -1),
    ),
    Curve("exponential", _exponential, 2, ("gain", "rate"), 1),
    Curve(
        "Emax",
        lambda x, new: _hyperbola("ec50", new.gain("emax", 1.5), x, new),
        *(2, ("emax", "ec50"), 1, True),
    ),
    Curve(
        "sigmoid Emax (logistic in the log)",
        lambda x, new: new.gain("emax", 1.5) * _hill("ec50", x, new),
        *(3, ("emax", "ec50", "hill"), 1, True),
    ),
    Curve("power", _power, 2, ("gain", "power"), 1, True),
    Curve("logistic", _logistic, 3, ("gain", *_SHAPE), 1),
    Curve("peaked", _peaked, 3, ("gain", *_SHAPE), transforms=("log",)),
    _dose("power law", _power, 2, ("power",), 1, additive_noise=True),
    _dose(
        "Michaelis-Menten", lambda x, new: _hyperbola("km", new.gain("vmax"), x, new), 2, ("km",), 1
    ),
    _dose("substrate inhibition", _inhibited, 3, ("km", "ki")),
    _dose(
        "Hill (logistic in the log)",
        lambda x, new: new.gain("top") * _hill("ec50", x, new),
        *(3, ("ec50", "hill"), 1),
    ),
    _dose(
        "Hill inhibition (logistic in the log)",
        lambda x, new: new.gain("top") * _hill("ic50", x, new, -1),
        *(3, ("ic50", "hill"), -1),
    ),
    _dose(
        "four-parameter logistic in the log",
        partial(_between, partial(_hill, "ec50")),
        *(4, ("start", "end", "ec50", "hill")),
    ),
    _dose(
        "exponential rise",
        lambda x, new: new.gain("top") * (ONE - _fading("rate", 3, x, new)),
        2,
        ("rate",),
        1,
    ),
    _mechanism(
        "approach to a plateau",
        partial(_between, lambda x, new: ONE - _fading("rate", 3, x, new)),
        *(3, ("start", "end", "rate")),
    ),
    _mechanism(
        "exponential decay",
        lambda x, new: new.gain("start") * _fading("rate", 3, x, new),
        *(2, ("rate",), -1),
        additive_noise=True,
    ),
    _mechanism("exponential growth", _exponential, 2, ("rate",), 1, additive_noise=True),
    _mechanism("two exponentials", partial(_exponentials, 2), 4, ("k1", "a2", "k2"), -1),
    _mechanism("three exponentials", partial(_exponentials, 3), 6, ("k1", "k2", "k3"), -1),
    _dose("absorption and elimination", _absorbed, 3, ("ka", "ke")),
    _mechanism("logistic growth", _logistic, 3, _SHAPE, 1),
    _mechanism("Gompertz growth", _gompertz, 3, _SHAPE, 1),
    _mechanism("Gaussian peak", _peaked, 3, _SHAPE, transforms=("log",), additive_noise=True),
)
CURVES = {curve.name: curve for curve in _CURVES}
