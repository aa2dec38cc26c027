"""Whether two formulas are the same function."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from boxlab.errors import InputError
from boxlab.formulas.comparison import Inconclusive, Points, Region, compare
from boxlab.formulas.conversion import as_expression
from boxlab.formulas.domains import Domain, Span, read_domain
from boxlab.formulas.export import domain_of
from boxlab.formulas.functions import FUNCTIONS
from boxlab.formulas.tree import BINDERS, Expression
from boxlab.formulas.verdicts import Deadline, Equivalence, OutOfTime, Point
from boxlab.formulas.worker import compare_apart, sympy_proves

TOLERANCE = 1e-5
LOOSEST = 0.2


def equivalent(
    a: Any,
    b: Any,
    domain: Domain = None,
    tolerance: float = TOLERANCE,
    timeout: float = 10.0,
    *,
    points: Points = None,
    names: Iterable[str] | None = None,
    complex_values: bool = False,
    seed: int = 0,
) -> Equivalence:
    """Whether `b` equals the reference `a` wherever `a` is defined.

    Each is text, a number, an `Expression` or a SymPy expression. Text that does not parse raises
    an `ExpressionError`.

    - `domain`: "positive" (the default), "negative", "real", "integer", "natural" or "complex",
      or a mapping from symbols to one of those, `(low, high)`, a `range` or a set of numbers.
      SymPy symbols keep what they declare.
    - `tolerance`: how far each decimal may be from its exact value, relatively. It applies to the
      constants alone: once they are put right, the values must agree to over 50 digits.
    - `points`: columns of valid points to use in place of random ones, or a function
      `(rng, count)` that draws them. Symbols that they lack are drawn from the domain.
    - `names`: the only symbols that text may use.
    - `complex_values`: allow them, as an imaginary unit or a complex symbol does.
    """
    if not isinstance(tolerance, Real) or not 0 <= tolerance <= LOOSEST:
        raise InputError(f"The tolerance must be between 0 and {LOOSEST}, not {tolerance!r}.")
    region = read_region(a, b, domain, timeout, points, names, complex_values, seed)
    try:
        return decide(region, float(tolerance))
    except OutOfTime:
        return region.deadline.missed()


def read_region(
    a: Any,
    b: Any,
    domain: Domain,
    timeout: float,
    points: Points,
    names: Iterable[str] | None,
    complex_values: bool,
    seed: int,
) -> Region:
    if not isinstance(timeout, Real) or not 0 < timeout < math.inf:
        raise InputError(f"The timeout must be a positive number of seconds, not {timeout!r}.")
    allowed = None if names is None else tuple(names)
    reference, other = as_expression(a, allowed), as_expression(b, allowed)
    if not isinstance(domain, str) and (declared := _declared(b) | _declared(a)):
        domain = {**declared, **(domain or {})}
    spans = read_domain(domain, sorted({*reference.symbols, *other.symbols}))
    complex_values |= any(span.is_complex for span in spans.values())
    complex_values |= any(node.op == "imaginary" for s in (reference, other) for node in s.walk())
    kind = complex if complex_values else float
    rng = np.random.default_rng(seed)
    return Region(reference, other, spans, points, kind, rng, Deadline(float(timeout)))


def decide(region: Region, tolerance: float) -> Equivalence:
    reference, other, deadline = region.reference, region.other, region.deadline
    if reference == other:
        return Equivalence("equivalent", "They are written alike.")
    probes = region.probes()
    method = compare if _is_elementary(reference) and _is_elementary(other) else compare_apart
    try:
        return method(reference, other, probes, region.kind is float, tolerance, deadline)
    except Inconclusive as why:
        facts = {name: _assumptions(name, span, probes) for name, span in region.spans.items()}
        if sympy_proves(reference, other, facts, deadline):
            return Equivalence("equivalent", "SymPy simplifies their difference to zero.")
        return Equivalence("undecided", f"SymPy finds no proof, and {why}.")


def _declared(side: Any) -> dict[str, str]:
    return domain_of(each for each in getattr(side, "free_symbols", ()) if each.is_Symbol)


def _is_elementary(expression: Expression) -> bool:
    ops = {node.op for node in expression.walk()}
    return not any(op in BINDERS or (op in FUNCTIONS and FUNCTIONS[op].special) for op in ops)


def _assumptions(name: str, span: Span, probes: list[Point]) -> dict[str, bool]:
    """The span's, unless the caller's own points lie outside it."""
    values = [point[name] for point in probes]
    if any(value.imag for value in values):
        return {"complex": True}
    if any(not span.low < value.real < span.high for value in values):
        return {"real": True, "integer": True} if span.whole else {"real": True}
    return span.assumptions()
