"""SymPy objects as JSON lists. This file needs only SymPy, so it can run inside a sandbox."""

import math
from collections.abc import Iterable
from typing import Any


def to_data(value: Any) -> list[Any]:
    """`[head, *arguments]`, for a number or SymPy expression. Read it with `from_data`."""
    import sympy

    if isinstance(value, str):
        raise ValueError("Text is not a SymPy expression.")
    if not isinstance(value, sympy.Basic):
        value = value.item() if hasattr(value, "item") else value
        if isinstance(value, float) and math.isfinite(value):
            return ["Float", repr(value)]
        value = sympy.sympify(value, strict=True)  # strict: numbers only, never text
    head = type(value).__name__
    is_scalar = isinstance(value, sympy.Expr) and value.is_commutative is not False
    is_truth = isinstance(value, sympy.logic.boolalg.Boolean) and not value.is_Symbol
    if not (is_scalar or is_truth) or value.is_Matrix:
        raise ValueError(f"A {head} is not a commuting scalar expression.")
    if isinstance(value, sympy.Dummy):
        return ["Symbol", f"{value.name}_{value.dummy_index}"]
    if value.is_Symbol or isinstance(value, sympy.Indexed) or hasattr(value, "scale_factor"):
        return ["Symbol", str(getattr(value, "name", value))]
    if value.is_Rational:
        return ["Rational", str(value.p), str(value.q)]
    if value.is_Float:
        short = repr(float(value))
        return ["Float", short if sympy.Float(float(value)) == value else str(value)]
    if isinstance(value, sympy.core.function.AppliedUndef):
        return ["Unknown", head, *map(to_data, value.args)]
    if head in ("Sum", "Product", "Integral"):
        data = to_data(value.function)
        for limits in value.limits:
            data = [head, data, *map(to_data, limits)]
        return data
    if head == "Piecewise":
        return [head, *(to_data(part) for piece in value.args for part in piece.args)]
    if head == "hyper":
        return [head, *map(to_data, (len(value.ap), *value.ap, *value.bq, value.argument))]
    if head in ("Derivative", "Subs", "Limit", "UnevaluatedExpr"):
        if (done := value.doit()).has(type(value)):
            raise ValueError(f"SymPy cannot work out this {head}.")
        return to_data(done)
    if head in ("sinc", "GoldenRatio", "jn", "yn", "catalan", "digamma"):
        forms = {"sinc": sympy.sin, "GoldenRatio": sympy.sqrt, "jn": sympy.besselj}
        forms |= {"yn": sympy.bessely, "catalan": sympy.gamma, "digamma": sympy.polygamma}
        if not (other := value.rewrite(forms[head])).has(type(value)):
            return to_data(other)
    return [head, *map(to_data, value.args)]


def domain_of(symbols: Iterable[Any]) -> dict[str, str]:
    """What SymPy symbols declare about their values. One that declares nothing is left out."""
    domain = {}
    for each in symbols:
        if each.is_integer:
            domain[each.name] = "natural" if each.is_nonnegative else "integer"
        elif each.is_nonnegative or each.is_nonpositive:
            domain[each.name] = "positive" if each.is_nonnegative else "negative"
        elif each.is_complex:
            domain[each.name] = "real" if each.is_real else "complex"
    return domain
