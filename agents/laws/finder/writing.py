"""Exact relations as formulas, with the signs and exponents that data show."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression
from boxlab.formulas.tree import apply

from .constants import (
    Power,
    fraction_near,
    monomial,
    negated,
    power,
    product,
    snapped,
    times,
    total,
    written,
)
from .lab import values
from .relations import Wholes

Factors = list[tuple[Expression, Power]]
Polynomial = dict[tuple[int, ...], float]  # each term's exponents, and its weight
_AGREEMENT = 1e-6


def agrees(predicted: Floats, y: Floats) -> bool:
    """Nearly everywhere, as rounding can spoil a value beside a zero or a pole."""
    misses = ~(np.abs(predicted - y) <= _AGREEMENT * np.abs(y))
    return bool(
        misses.sum() <= len(y) // 25
        and np.allclose(predicted, y, 1e-2, 1e-9 * np.median(np.abs(y)))
    )


def polynomial(exponents: Wholes, weights: Floats) -> Polynomial:
    return dict(zip(map(tuple, exponents.tolist()), weights.tolist(), strict=True))


def summed(terms: Polynomial, bases: Sequence[Expression], tolerance: float) -> Expression:
    return total(times(snapped(w, tolerance), monomial(bases, e)) for e, w in sorted(terms.items()))


def factored(terms: Polynomial, bases: Sequence[Expression], tolerance: float) -> Factors:
    """Its factors, without a constant. It is split only if its weights are rational."""
    common, lead = np.min(list(terms), axis=0), terms[min(terms)]
    shared: Factors = [(base, Fraction(int(e))) for base, e in zip(bases, common, strict=True)]
    terms = {tuple((np.array(e) - common).tolist()): w / lead for e, w in terms.items()}
    if len(terms) == 1:
        return shared
    ratios = {e: fraction_near(w, tolerance * abs(w), 400) for e, w in terms.items()}
    if not all(ratio and abs(ratio) * tolerance < 1e-7 for ratio in ratios.values()):
        return [*shared, (summed(terms, bases, tolerance), Fraction(1))]
    import sympy  # slow to import

    whole = sympy.Poly.from_dict(ratios, *sympy.symbols(f"g:{len(bases)}"), domain="QQ")
    for factor, count in whole.factor_list()[1]:
        parts = (times(written(Fraction(int(w))), monomial(bases, e)) for e, w in factor.terms())
        shared.append((total(parts), Fraction(count)))
    return shared


def assembled(
    factors: Factors, signs: Sequence[Expression], x: Floats, y: Floats, tolerance: float
) -> Expression | None:
    """A constant times the factors, whose sizes are right. `signs` may explain the sign of `y`."""
    outside: Factors = []
    inside: dict[Expression, Fraction] = {}
    for base, exponent in factors:
        if base.op == "add" and np.median(values(base, x)) < 0:
            base = negated(base)
        if isinstance(exponent, Fraction) and exponent.denominator > 1:
            inside[base] = inside.get(base, 0) + exponent
        else:
            outside.append((base, exponent))
    if inside:  # one root for all, as two factors may be negative together
        root = math.lcm(*(exponent.denominator for exponent in inside.values()))
        radicand = product((base, exponent * root) for base, exponent in inside.items())
        is_negative = values(radicand, x) < 0
        if is_negative.any():
            radicand = negated(radicand) if is_negative.all() else apply("abs", radicand)
        outside.append((power(radicand, Fraction(1, root)), Fraction(1)))
    shape = product(outside)
    ratios = y / values(shape, x)
    if not agrees(np.full(len(y), np.median(np.abs(ratios))), np.abs(ratios)):
        return None
    bases = dict.fromkeys([*(base for base, _ in factors), *signs])
    changing = {base: sign for base in bases if np.ptp(sign := np.sign(values(base, x)))}
    for count in range(4):
        for chosen in itertools.combinations(changing, count):
            signed = ratios * np.prod([changing[base] for base in chosen], axis=0)
            if not np.ptp(np.sign(signed)):
                lead = snapped(float(np.median(signed)), tolerance)
                return times(lead, shape, *(apply("sign", base) for base in chosen))
    return None


def quadratic_root(
    sides: Sequence[Polynomial], bases: Sequence[Expression], x: Floats, y: Floats, tolerance: float
) -> Expression | None:
    """The solution of `c + b*y + a*y**2 = 0`, given as `[c, b, a]`."""
    if not all(sides):
        return None
    lead = sides[2][min(sides[2])]
    c, b, a = ({e: w / lead for e, w in side.items()} for side in sides)
    parts: dict[tuple[int, ...], list[float]] = {}
    for first, second, weight in ((b, b, 1), (a, c, -4)):
        for (e, v), (f, w) in itertools.product(first.items(), second.items()):
            parts.setdefault(tuple(np.add(e, f).tolist()), []).append(weight * v * w)
    discriminant = {e: sum(w) for e, w in parts.items() if abs(sum(w)) > 1e-7 * np.abs(w).max()}
    if not discriminant:
        return None
    slope = summed(b, bases, tolerance)
    curve = summed({e: 2 * w for e, w in a.items()}, bases, tolerance)
    halves: Factors = [(f, e / 2) for f, e in factored(discriminant, bases, 10 * tolerance)]
    root = assembled(halves, bases, x, values(curve, x) * y + values(slope, x), 10 * tolerance)
    return root and product([(total([root, negated(slope)]), Fraction(1)), (curve, Fraction(-1))])
