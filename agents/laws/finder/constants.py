"""Fitted numbers as simple exact ones, and formulas built without needless parts."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

from boxlab.expressions import Expression
from boxlab.expressions.tree import apply, number

ONE, ZERO, PI = number(1), number(0), Expression("pi")
Power = Fraction | float
_COINCIDENCE = 2e-4  # about the chance that a number without an exact form is given one


def fraction_near(value: float, error: float, denominator: int = 12) -> Fraction | None:
    """The simplest within `error`."""
    if not abs(value) < 1e9:
        return None
    near = (d for d in range(1, denominator + 1) if abs(round(value * d) / d - value) <= error)
    return next((Fraction(round(value * d), d) for d in near), None)


def rounded(value: float, tolerance: float) -> float:
    """The shortest decimal within a relative tolerance."""
    short = (float(f"{value:.{digits}g}") for digits in range(1, 18))
    return next(each for each in short if abs(each - value) <= tolerance * abs(value))


def exponent_near(value: float, error: float) -> Power:
    fraction = fraction_near(value, error)
    return rounded(value, error / abs(value)) if fraction is None else fraction


def exact_form(value: float, tolerance: float) -> Expression | None:
    """A fraction times a power of pi, or the root of one, if that is too close to be chance."""
    if not 1e-9 < abs(value) < 1e9:
        return None
    most, found = min(max(_COINCIDENCE / tolerance, 4), 1e6), []
    for root, pis in [(1, k) for k in (0, 1, -1, 2, -2, 3, -3)] + [(2, k) for k in range(-2, 3)]:
        rest = abs(value) ** root / math.pi**pis
        fraction = Fraction(rest).limit_denominator(int(math.sqrt(most / rest)) + 1)
        height = fraction.numerator * fraction.denominator * (1 + abs(pis)) * root**2
        if height <= most and abs(fraction - rest) <= root * tolerance * rest:
            inside = product([(PI, Fraction(pis))], written(fraction))
            found.append((height, power(inside, Fraction(1, root))))
    if not found:
        return None
    form = min(found, key=lambda each: each[0])[1]
    return form if value > 0 else negated(form)


def snapped(value: float, tolerance: float) -> Expression:
    """An exact form, or else a decimal."""
    return exact_form(value, tolerance) or number(rounded(value, min(tolerance / 10, 1e-4)))


def written(value: Power) -> Expression:
    if isinstance(value, float):
        return number(value)
    size = product([(number(value.denominator), Fraction(-1))], number(abs(value.numerator)))
    return negated(size) if value < 0 else size


def negated(formula: Expression) -> Expression:
    if formula.op == "add":
        return total(map(negated, formula.args))
    return formula.args[0] if formula.op == "neg" else apply("neg", formula)


def power(base: Expression, exponent: Power) -> Expression:
    if exponent == 1 or base == ONE:
        return base
    return apply("sqrt", base) if exponent == 0.5 else apply("pow", base, written(exponent))


def total(terms: Iterable[Expression]) -> Expression:
    parts = [part for term in terms for part in (term.args if term.op == "add" else [term])]
    parts = sorted((part for part in parts if part != ZERO), key=lambda part: part.op == "neg")
    return apply("add", *parts) if parts else ZERO


def product(factors: Iterable[tuple[Expression, Power]], lead: Expression = ONE) -> Expression:
    """One fraction, with like factors gathered. Only whole powers are taken into brackets."""
    powers: dict[Expression, Power] = {}
    is_negative = False

    def gather(base: Expression, exponent: Power) -> None:
        nonlocal is_negative
        is_whole = exponent == round(exponent)
        if is_whole and base.op in ("mul", "div", "neg"):
            is_negative ^= base.op == "neg" and round(exponent) % 2 == 1
            for place, part in enumerate(base.args):
                gather(part, -exponent if base.op == "div" and place else exponent)
        elif is_whole and base.op == "pow" and base.args[1].op == "integer":
            gather(base.args[0], exponent * base.args[1].value)
        elif is_whole and base.op == "sqrt" and base.args[0].op == "symbol":
            gather(base.args[0], exponent / 2)
        elif base != ONE:
            powers[base] = powers.get(base, 0) + exponent

    for base, exponent in [(lead, Fraction(1)), *factors]:
        gather(base, exponent)
    ordered = sorted(powers.items(), key=lambda each: (bool(each[0].symbols), each[0].size))
    above = [power(base, exponent) for base, exponent in ordered if exponent > 0] or [ONE]
    below = [power(base, -exponent) for base, exponent in ordered if exponent < 0]
    whole = apply("mul", *above)
    whole = apply("div", whole, apply("mul", *below)) if below else whole
    return negated(whole) if is_negative else whole


def times(*factors: Expression) -> Expression:
    return product((factor, Fraction(1)) for factor in factors)


def monomial(bases: Sequence[Expression], exponents: Iterable[int]) -> Expression:
    return product((base, Fraction(int(e))) for base, e in zip(bases, exponents, strict=True))
