"""Fitted numbers as simple exact ones, and formulas built without needless parts."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction

from boxlab.formulas import Expression
from boxlab.formulas.tree import apply, number

ONE, ZERO, PI = number(1), number(0), Expression("pi")
Power = Fraction | float
_COINCIDENCE = 2e-4  # about the chance that a number without an exact form is given one

_NEGLIGIBLE = 1e-5  # what is left of measured exponents that should cancel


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
        complexity = fraction.numerator * fraction.denominator * (1 + abs(pis)) * root**2
        if complexity <= most and abs(fraction - rest) <= root * tolerance * rest:
            inside = product([(PI, Fraction(pis))], written(fraction))
            found.append((complexity, power(inside, Fraction(1, root))))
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


def gathered(factors: Iterable[tuple[Expression, Power]]) -> tuple[bool, dict[Expression, Power]]:
    """Whether a product has a minus sign, and the power of each of its bases."""
    powers: dict[Expression, Power] = {}
    whole = Fraction(1)

    def gather(base: Expression, exponent: Power) -> None:
        nonlocal whole
        is_whole = exponent == round(exponent)
        opens = is_whole or (isinstance(exponent, float) and _is_monomial(base))
        if opens and base.op in ("mul", "div", "neg"):
            whole *= -1 if base.op == "neg" and round(exponent) % 2 else 1
            for place, part in enumerate(base.args):
                gather(part, -exponent if base.op == "div" and place else exponent)
        elif opens and base.op == "pow" and (inner := _numeric(base.args[1])) is not None:
            gather(base.args[0], exponent * inner)
        elif opens and base.op == "sqrt" and base.args[0].op == "symbol":
            gather(base.args[0], exponent / 2)
        elif is_whole and base.op == "integer" and base.value:
            whole *= Fraction(base.value) ** round(exponent)
        elif base != ONE:
            powers[base] = powers.get(base, 0) + exponent

    for base, exponent in factors:
        gather(base, exponent)
    for size, exponent in ((abs(whole.numerator), 1), (whole.denominator, -1)):
        if size > 1:
            powers[number(size)] = powers.get(number(size), 0) + Fraction(exponent)
    return whole < 0, powers


def _is_monomial(formula: Expression) -> bool:
    kinds = ("mul", "div", "pow", "sqrt", "symbol", "integer", "decimal")
    return all(node.op in kinds for node in formula.walk())


def _numeric(node: Expression) -> Power | None:
    if node.op in ("integer", "decimal"):
        return Fraction(node.value) if node.op == "integer" else float(node.value)
    if node.op == "div" and all(part.op == "integer" for part in node.args):
        return Fraction(node.args[0].value, node.args[1].value)
    inner = _numeric(node.args[0]) if node.op == "neg" else None
    return inner and -inner


def product(factors: Iterable[tuple[Expression, Power]], lead: Expression = ONE) -> Expression:
    """As one fraction, with like factors gathered."""
    is_negative, powers = gathered([(lead, Fraction(1)), *factors])
    ordered = sorted(
        powers.items(),
        key=lambda each: (bool(each[0].symbols), each[0].op != "integer", each[0].size),
    )
    above = [power(base, exponent) for base, exponent in ordered if exponent > 0] or [ONE]
    below = [power(base, -exponent) for base, exponent in ordered if exponent < 0]
    whole = apply("mul", *above)
    whole = apply("div", whole, apply("mul", *below)) if below else whole
    return negated(whole) if is_negative else whole


def times(*factors: Expression) -> Expression:
    return product((factor, Fraction(1)) for factor in factors)


def monomial(bases: Sequence[Expression], exponents: Iterable[int]) -> Expression:
    return product((base, Fraction(int(e))) for base, e in zip(bases, exponents, strict=True))


def tidied(formula: Expression) -> Expression:
    """The shorter of two forms: with its sums as they are, or cleared of fractions."""
    plain = formula.map(_gathered)
    cleared = plain.map(lambda node: _cleared(node) if node.op == "add" else _gathered(node))
    return min(cleared.map(_rooted), plain.map(_rooted), key=lambda each: each.size)


def _gathered(node: Expression) -> Expression:
    if node.op == "add":
        return total(node.args)
    if node.op not in ("mul", "div", "pow", "neg"):
        return node
    is_negative, powers = gathered([(node, Fraction(1))])
    return _signed(is_negative, {b: _rounded(e) for b, e in powers.items()})


def _rounded(exponent: Power) -> Power:
    if isinstance(exponent, Fraction):
        return exponent
    whole = round(exponent)
    return Fraction(whole) if abs(exponent - whole) < _NEGLIGIBLE else round(exponent, 12)


def _signed(is_negative: bool, powers: dict[Expression, Power]) -> Expression:
    """A minus sign goes into a sum, if there is one that has a negative term."""
    for base, exponent in powers.items() if is_negative else ():
        if base.op == "add" and exponent % 2 == 1 and base.args[-1].op == "neg":
            return product((negated(b) if b == base else b, e) for b, e in powers.items())
    whole = product(powers.items())
    return negated(whole) if is_negative else whole


def _cleared(node: Expression) -> Expression:
    terms = [gathered([(term, Fraction(1))])[1] for term in node.args]
    bases = dict.fromkeys(base for term in terms for base in term if base.symbols)
    common = product((base, min(term.get(base, Fraction(0)) for term in terms)) for base in bases)
    rest = total(_gathered(product([(common, Fraction(-1))], term)) for term in node.args)
    return times(common, rest)


def _rooted(node: Expression) -> Expression:
    """Several square roots as one."""
    if node.op not in ("mul", "div"):
        return node
    is_negative, powers = gathered([(node, Fraction(1))])
    roots = {b: e for b, e in powers.items() if b.symbols and (b.op == "sqrt" or e % 1 == 0.5)}
    if len(roots) < 2 or any(isinstance(exponent, float) for exponent in roots.values()):
        return node
    inside = product((b.args[0], e) if b.op == "sqrt" else (b, 2 * e) for b, e in roots.items())
    outside = {base: exponent for base, exponent in powers.items() if base not in roots}
    return _signed(is_negative, outside | {power(inside, Fraction(1, 2)): Fraction(1)})
