"""A formula as a person would write it."""

from fractions import Fraction

from boxlab.formulas import Expression

from .constants import Power, gathered, negated, power, product, times, total

_NEGLIGIBLE = 1e-5  # what is left of measured exponents that should cancel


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
