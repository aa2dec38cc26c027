"""The parts of a rate: a coefficient times a monomial, and perhaps times one nonlinear factor."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.discovery.regression.expressions import rounded
from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas import Expression, parse


class Extent(NamedTuple):
    """Of a variable's values."""

    low: float
    high: float
    size: float  # their root mean square
    step: float = 0.0  # the usual one between readings, for the time

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def middle(self) -> float:
        return rounded((self.low + self.high) / 2, self.width)


class Factor(NamedTuple):
    shape: str = ""  # none, for a plain monomial
    places: tuple[int, ...] = ()
    copy: int = 0  # factors of one family and variable share their constants, unless this differs


class Term(NamedTuple):
    places: tuple[int, ...]  # of the monomial's variables, in order and with repeats
    factor: Factor = Factor()

    @property
    def variables(self) -> set[int]:
        return {*self.places, *self.factor.places}

    @property
    def constants(self) -> tuple[str, tuple[int, ...], int] | None:
        """What terms that share their factors' constants have in common."""
        family = SHAPES[self.factor.shape].family if self.factor.shape else ""
        return (family, *self.factor[1:]) if family else None

    @property
    def kin(self) -> Hashable | None:
        """What makes a term likelier if another has it: constants, or a variable as an angle."""
        is_angle = self.factor.shape and SHAPES[self.factor.shape].domain == "angle"
        return self.factor.places if is_angle else self.constants

    def with_copy(self, copy: int) -> "Term":
        """Copy 0 is the library's."""
        return self._replace(factor=self.factor._replace(copy=copy))


class Constant(NamedTuple):
    prior: Parameter
    grid: Floats  # the values that the screen tries


def _positive(name: str, centre: float, width: float, low: float, high: float, n: int) -> Constant:
    prior = Parameter(name, round(math.log(centre), 2), width, positive=True)
    return Constant(prior, centre * np.geomspace(low, high, n))


def _real(name: str, centre: float, width: float, grid: Floats) -> Constant:
    return Constant(Parameter(name, centre, rounded(width)), centre + width * grid)


def _phase() -> Constant:
    return _real("phase", 0.0, 2.0, np.arange(-2, 2) * np.pi / 8)


def _cycles(time: Extent) -> list[Constant]:
    slowest, fastest = 4 / time.width, max(1 / time.step, 8 / time.width)
    prior = _positive("omega", math.sqrt(slowest * fastest), 1.2, 1, 1, 1).prior
    return [Constant(prior, np.arange(slowest, fastest, 0.8 / time.width)[:120]), _phase()]


# Each family's constants, for a variable of this extent.
FAMILIES: dict[str, Callable[[Extent], list[Constant]]] = {
    "saturation": lambda v: [_positive("K", v.size, 1.5, 0.03, 6, 9)],
    "square": lambda v: [_positive("K", v.size, 1.2, 0.1, 3, 8)],
    "hill": lambda v: [
        _positive("K", v.size, 1.0, 0.4, 1.6, 5),
        _positive("n", 3.0, 0.5, 0.5, 2.5, 4),
    ],
    "sigmoid": lambda v: [
        _real("m", v.middle, v.width, np.linspace(-0.5, 0.5, 5)),
        _positive("w", v.width / 4, 1.0, 0.2, 1.5, 3),
    ],
    "tanh": lambda v: [_positive("w", v.size, 1.0, 0.1, 1.5, 5)],
    "exp": lambda v: [_real("k", 0.0, 3 / v.width, np.outer([-1, 1], [0.2, 0.5, 1, 2]).ravel())],
    "power": lambda v: [_real("p", 1.0, 1.0, np.array([-2.5, -1.5, -0.7, -0.3, 0.3, 0.6, 1.5]))],
    "wave": lambda v: [_positive("omega", 6 / v.width, 1.0, 0.5, 3, 6), _phase()],
    "cycle": _cycles,
}


@dataclass(frozen=True)
class Shape:
    """A factor in `v`, and perhaps `u`. Times `norm`, it is near 1 whatever its constants."""

    text: str
    share: float  # of the prior of all factors
    domain: str
    family: str = ""
    norm_text: str = "1"

    @cached_property
    def formula(self) -> Expression:
        return parse(self.text)

    @cached_property
    def norm(self) -> Expression:
        return parse(self.norm_text)


SHAPES = {
    "michaelis": Shape("v/(K + v)", 0.16, "amount", "saturation", "1 + K/size"),
    "inhibited": Shape("1/(K + v)", 0.04, "amount", "saturation", "K + size"),
    "cooperative": Shape("v**2/(K**2 + v**2)", 0.06, "any", "square", "1 + (K/size)**2"),
    "peaked": Shape("v/(K**2 + v**2)", 0.04, "any", "square", "size + K**2/size"),
    "bell": Shape("1/(K**2 + v**2)", 0.04, "any", "square", "K**2 + size**2"),
    "hill": Shape("v**n/(K**n + v**n)", 0.04, "amount", "hill", "1 + (K/high)**n"),
    "repressed": Shape("1/(1 + (v/K)**n)", 0.04, "amount", "hill"),
    "rising": Shape("1/(1 + exp((m - v)/w))", 0.03, "any", "sigmoid"),
    "falling": Shape("1/(1 + exp((v - m)/w))", 0.02, "any", "sigmoid"),
    "tanh": Shape("tanh(v/w)", 0.02, "signed", "tanh", "1 + w/high"),
    "exp": Shape("exp(k*v)", 0.06, "near zero", "exp", "exp(-k*middle)"),
    "power": Shape("v**p", 0.04, "amount", "power", "size**(-p)"),
    "sqrt": Shape("sqrt(v)", 0.03, "amount", "", "1/sqrt(size)"),
    "reciprocal": Shape("1/v", 0.03, "positive", "", "size"),
    "log": Shape("log(v)", 0.04, "positive"),
    "abs": Shape("abs(v)", 0.03, "signed", "", "1/size"),
    "sin": Shape("sin(v)", 0.12, "angle"),
    "cos": Shape("cos(v)", 0.06, "angle"),
    "sin cos": Shape("sin(v)*cos(v)", 0.02, "angle"),
    "coupling": Shape("sin(v - u)", 0.04, "angles"),
    "wave": Shape("sin(omega*v + phase)", 0.01, "near zero", "wave"),
    "cycle": Shape("sin(omega*(v - middle) + phase)", 0.03, "time", "cycle"),
}

DOMAINS: dict[str, Callable[[Extent], bool]] = {
    "any": lambda v: True,
    "near zero": lambda v: v.size < 30 * v.width,  # or else a coefficient would be astronomical
    "amount": lambda v: v.low > -0.1 * v.high,  # noise may take a small reading below 0
    "positive": lambda v: v.low > 0,
    "signed": lambda v: min(-v.low, v.high) > 0.05 * v.width,
    "angle": lambda v: 0.3 < v.width < 300 and v.size < 300,  # as one in radians might be
}

PLAIN = 0.8  # the share of the prior that terms with no factor have
DEGREES = (0.12, 0.45, 0.3, 0.1, 0.015, 0.015)  # of those; past 3, of one variable
PARTNERS = (0.5, 0.42, 0.08)  # the degrees of a monomial beside a factor
ANGLE_OF_ONE_SIGN = 0.2  # a variable that is never negative is more often an amount
OWN = 2.5  # the weight of a term that has its equation's own state


def plain_terms(places: list[int]) -> Iterator[list[Term]]:
    """Those of each degree."""
    for degree in range(len(DEGREES)):
        is_whole = degree < (4 if len(places) <= 5 else 3)
        alone = [(place,) * degree for place in places]
        yield list(map(Term, combinations_with_replacement(places, degree) if is_whole else alone))


def factors_of(name: str, extents: dict[int, Extent], time: int | None) -> list[Factor]:
    """`extents` are of the variables that a factor may have."""
    domain = SHAPES[name].domain
    if domain == "time":
        return [Factor(name, (time,))] if time is not None else []
    if domain == "angles":
        angles = [place for place, extent in extents.items() if DOMAINS["angle"](extent)]
        return [Factor(name, pair) for pair in combinations(angles, 2)]
    return [Factor(name, (place,)) for place, each in extents.items() if DOMAINS[domain](each)]


def partners_of(factor: Factor, places: list[int]) -> Iterator[list[Term]]:
    """The terms with this factor, by the degree of their monomial."""
    shape = SHAPES[factor.shape]
    is_dear = shape.family in ("hill", "sigmoid", "wave", "cycle")
    most = 2 - (len(places) > 2 or is_dear) - (len(places) > 4 and is_dear)
    # Times its own variable, each of these is another term.
    if factor.shape in ("inhibited", "peaked", "bell", "power", "reciprocal"):
        places = [place for place in places if place not in factor.places]
    for degree in range(most + 1):
        yield [Term(own, factor) for own in combinations_with_replacement(places, degree)]


def grid_of(constants: list[Constant]) -> Floats:
    """Every combination, shaped (combinations, constants)."""
    return np.array(list(product(*(each.grid for each in constants))))
