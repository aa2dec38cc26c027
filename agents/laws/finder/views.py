"""Ways to look at data in which a law may be a ratio of polynomials, or a product of binomials."""

import itertools
import re
from collections.abc import Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from boxlab.formulas import parse

from .relations import cost_of, directions

Bases = tuple[str, ...]  # as text, since few of the thousands of views are ever tried

# A function of the outcome, and its inverse on each likely branch.
OUTER = {
    "x0": ["x0"],
    "x0**2": ["sqrt(x0)", "-sqrt(x0)"],
    "tan(x0)": ["atan(x0)", "pi/2 - atan(1/x0)", "pi + atan(x0)"],
    "sin(x0)": ["asin(x0)", "pi - asin(x0)"],
    "cos(x0)": ["acos(x0)", "-acos(x0)"],
    "tan(x0/2)": ["2*atan(x0)", "pi - 2*atan(1/x0)"],
    "sin(x0/2)": ["2*asin(x0)"],
    "exp(x0)": ["log(x0)"],
    "log(x0)": ["exp(x0)"],
}
# Functions of a monomial x0 that come in together, and how unusual they are.
_FEATURES = {
    "exp(-x0)": 0,
    "log(x0)": 0,
    "sqrt(1 + x0**2)": 0,
    "sqrt(1 - x0**2)": 0,
    "sqrt(1 + x0)": 0.5,
    "sqrt(1 - x0)": 0.5,
    "log(1 + x0)": 0.5,
    "sin(x0); cos(x0)": 0,
    "sqrt(x0)": 0,
    "sin(pi*x0); cos(pi*x0)": 1,
    "sin(x0/2); cos(x0/2)": 1,
    "exp(-x0/2)": 1.5,
    "exp(-2*x0)": 1.5,
    "atan(x0)": 1.5,
    "asin(x0)": 2,
    "acos(x0)": 2,
    "log(1 - x0)": 2,
    "sin(2*pi*x0); cos(2*pi*x0)": 1.5,
    "sin(2*x0); cos(2*x0)": 2,
    "2**(-x0)": 2.5,
    "asinh(x0); sqrt(1 + x0**2)": 3,
    "acosh(x0); sqrt(x0**2 - 1)": 3,
    "log((1 + x0)/abs(1 - x0))": 3,
    "sqrt(1 + 2*x0)": 3,
    "sqrt(1 - 2*x0)": 3,
    "sqrt(1 + 4*x0)": 3,
    "sqrt(1 + 4*x0**2)": 3,
    "sqrt(4 + x0**2)": 3,
    "sqrt(1 + x0); sqrt(x0)": 3,
    "sqrt(1 + x0); sqrt(1 - x0)": 3,
    "x0**(1/3)": 3,
    "exp(-pi*x0)": 3.5,
    "sin(sqrt(x0)); cos(sqrt(x0)); sqrt(x0)": 3,
    "exp(-sqrt(x0)); sqrt(x0)": 3,
    "atan(sqrt(x0)); sqrt(x0)": 3.5,
}
_EXPONENTS = {"x0": 2.5, "1/x0": 3, "1/(x0 - 1)": 4, "1/(x0 + 1)": 4.5}  # of one group on another
_EITHER_WAY = ("log(x0)", "sqrt(x0)", "x0**(1/3)")  # which an inverse argument leaves as good
PRODUCT, QUADRATIC = 0, -2  # in place of a power
parsed = lru_cache(maxsize=2**14)(parse)


class View(NamedTuple):
    """`outer(y)**power` is sought as a ratio of polynomials in the bases."""

    cost: float  # the cheapest are tried first
    bases: Bases
    power: int = 1
    outer: str = "x0"


@cache
def views(size: int) -> list[View]:
    found: dict[object, View] = {}
    for view in sorted(_views(size)):
        found.setdefault((frozenset(view.bases), view.power, view.outer), view)
    return list(found.values())


def in_degrees(every: list[View], places: list[int]) -> list[View]:
    """With the sines and cosines of these groups taken in degrees."""
    if not places:
        return every
    angle = re.compile(rf"^(sin|cos)\((x(?:{'|'.join(map(str, places))}))\)$")
    written = cache(partial(angle.sub, r"\1(pi*\2/180)"))
    return [view._replace(bases=tuple(map(written, view.bases))) for view in every]


def _views(size: int) -> Iterator[View]:
    plain = tuple(f"x{place}" for place in range(size))
    for bases, cost in [(plain, 0.0), *_angles(plain)]:
        for power, extra in {1: 0, 2: 0.3, PRODUCT: 0.5, QUADRATIC: 2, 3: 3, 4: 3}.items():
            yield View(cost + extra, bases, power)
        yield View(cost + 2.3, bases, QUADRATIC, "x0**2")
        for outer, power in itertools.product(list(OUTER)[2:], (1, 2)):
            yield View(cost + 1 + power / 2, bases, power, outer)
    for bases, cost in _featured(plain, size, 30):
        yield from (View(cost, bases), View(cost + 1, bases, 2), View(cost + 3, bases, PRODUCT))
        if bases[-1].startswith("log"):
            yield View(cost + 0.5, bases, 1, "log(x0)")
        if bases[-1].startswith("sqrt"):
            yield View(cost + 3, bases, 1, "exp(x0)")
    for (base, other), (text, cost) in itertools.product(
        itertools.permutations(plain, 2), _EXPONENTS.items()
    ):
        bases = (*plain, f"{base}**({text.replace('x0', other)})")
        yield from (View(cost, bases), View(cost + 1.5, bases, 2))
    for text in ("sqrt(x0)", "log(x0)", "exp(-x0)", "tan(x0/2)"):
        yield View(2.5, tuple(text.replace("x0", base) for base in plain))
    for angled, first in itertools.islice(_angles(plain), size):
        for bases, cost in _featured(angled, len(angled), 16, rarest=1):
            yield View(first + cost + 1.5, bases)
    for once, first in _featured(plain, size, 8, rarest=0):
        for bases, cost in _featured(once, size, 8, rarest=0) if len(once) > size else ():
            yield View(first + cost + 1.5, bases)


def _angles(plain: Bases) -> Iterator[tuple[Bases, float]]:
    """Some of the groups give way to sines and cosines."""

    def circular(*angles: str) -> list[str]:
        return [f"{name}({angle})" for angle in angles for name in ("sin", "cos")]

    for count in (1, 2, 3):
        for chosen in itertools.combinations(plain, count):
            rest = [base for base in plain if base not in chosen]
            yield (*rest, *circular(*chosen)), 0.9 * count
            for sign, one in itertools.product("-+", chosen) if count == 2 else ():
                yield (*rest, *circular(sign.join(chosen), one)), 2.8


def _featured(
    bases: Bases, among: int, count: int, rarest: float = np.inf
) -> Iterator[tuple[Bases, float]]:
    """A feature of a monomial in the first bases is added, or takes a single base's place."""
    half = directions(among, count)
    for exponents, cost in zip(
        [*half.tolist(), *(-half).tolist()], [*cost_of(half)] * 2, strict=True
    ):
        used = [(base, e) for base, e in zip(bases, exponents, strict=False) if e]
        argument = "*".join(base if e == 1 else f"{base}**{e}" for base, e in used)
        for text, rarity in _FEATURES.items():
            if rarity > rarest or (text in _EITHER_WAY and used[0][1] < 0):
                continue
            new = text.replace("x0", f"({argument})").split("; ")
            yield tuple(dict.fromkeys((*bases, *new))), 1 + rarity + cost
            if cost == 1 and not text.startswith("sqrt(1"):
                yield (*(base for base in bases if base != used[0][0]), *new), 2.3 + rarity
