"""Expressions to and from SymPy and plain data. No text reaches `sympify` or `eval`."""

import math
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from typing import Any

from boxlab.formulas.export import to_data
from boxlab.formulas.functions import FUNCTIONS, SPELLINGS
from boxlab.formulas.parsing import accepts, parse
from boxlab.formulas.tree import (
    BINDERS,
    DEEPEST,
    MOST_DIGITS,
    MOST_NODES,
    Expression,
    ExpressionError,
    apply,
    number,
    symbol,
)

_MOST_BITS = 20_000  # of an exact power that SymPy may work out
_LARGEST_ARGUMENT = 1000  # of a special function: factorial(10**9) would never return
_ONE = number(1)
_ATOMS = {
    "Pi": Expression("pi"),
    "ImaginaryUnit": Expression("imaginary"),
    "Infinity": Expression("infinity"),
    "NegativeInfinity": apply("neg", Expression("infinity")),
    "Exp1": apply("exp", _ONE),
    "BooleanTrue": _ONE,
    "BooleanFalse": number(0),
}


def as_expression(value: Any, names: tuple[str, ...] | None = None) -> Expression:
    """From text, a number, a SymPy object or an expression."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, int | float | Decimal) and abs(value) != math.inf:
        return number(value)
    if isinstance(value, Number) or hasattr(value, "free_symbols"):
        return from_sympy(value)
    return parse(value, names)


def from_sympy(value: Any) -> Expression:
    try:
        data = to_data(value)
    except (ValueError, RecursionError) as error:
        raise ExpressionError(f"Cannot use this as an expression: {error}") from error
    return from_data(data)


def from_data(data: Any) -> Expression:
    """Check and read what `to_data` wrote, which may come from code that is not trusted."""
    remaining = MOST_NODES

    def read(part: Any, depth: int) -> Expression:
        nonlocal remaining
        remaining -= 1
        if remaining < 0 or depth > DEEPEST:
            raise ExpressionError(
                f"An expression may have at most {MOST_NODES} parts, nested {DEEPEST} deep."
            )
        match part:
            case ["Symbol", str(name)] if 0 < len(name) <= 200:
                return symbol(name)
            case ["Rational", str(top), str(bottom)]:
                whole = _read_number(top, int)
                return whole if bottom == "1" else apply("div", whole, _read_number(bottom, int))
            case ["Float", str(digits)]:
                return _read_number(digits, Decimal)
            case ["Unknown", str(name), *rest] if rest and 0 < len(name) <= 200:
                return Expression("unknown", tuple([read(arg, depth + 1) for arg in rest]), name)
            case [str(head), *rest]:
                return _operation(head, [read(arg, depth + 1) for arg in rest])
        raise ExpressionError("An expression's data must be lists that each start with a name.")

    return read(data, 1)


def _read_number(text: str, kind: type[int | Decimal]) -> Expression:
    if len(text) > MOST_DIGITS:
        raise ExpressionError(f"A number may have at most {MOST_DIGITS} digits.")
    try:
        value = kind(text)
    except (ValueError, ArithmeticError):
        raise ExpressionError(f"{text[:20]!r} is not a number.") from None
    return number(value)


def _operation(head: str, args: list[Expression]) -> Expression:
    if head in _ATOMS and not args:
        return _ATOMS[head]
    if head == "Add" and args:
        return apply("add", *args)
    if head == "Mul" and args:
        return _product(args)
    if head == "Pow" and len(args) == 2:
        return _power(*args)
    if accepts(name := SPELLINGS.get(head, head), args):
        return Expression(name, tuple(args))
    raise ExpressionError(f"{head[:40]} with {len(args)} argument(s) is not supported.")


def _product(factors: list[Expression]) -> Expression:
    """As people write it: one sign, one numerator and one denominator."""
    above, below, negative = [], [], False
    for factor in factors:
        if factor.op == "div":
            factor, divisor = factor.args
            below.append(divisor)
        if factor.op == "neg":
            factor, negative = factor.args[0], not negative
        if factor != _ONE:
            above.append(factor)
    result = apply("mul", *above or [_ONE])
    result = apply("div", result, apply("mul", *below)) if below else result
    return apply("neg", result) if negative else result


def _power(base: Expression, exponent: Expression) -> Expression:
    top, *bottom = exponent.args if exponent.op == "div" else (exponent,)
    if top.op == "neg" and top.args[0].op == "integer":
        positive = apply("div", top.args[0], *bottom) if bottom else top.args[0]
        return apply("div", _ONE, _power(base, positive))
    if top == _ONE and bottom in ([], [number(2)]):
        return apply("sqrt", base) if bottom else base
    return apply("pow", base, exponent)


def to_sympy(
    expression: Expression,
    positive: bool = True,
    *,
    exact: bool = False,
    symbols: dict[str, Any] | None = None,
) -> Any:
    """Symbols are positive, or else real, unless `symbols` has them.

    With `exact`, decimals become fractions. A number too large to work out is refused.
    """
    import sympy

    known = dict(symbols or {})
    simple = {
        "add": sympy.Add,
        "mul": sympy.Mul,
        "div": lambda top, bottom: top / bottom,
        "neg": lambda x: -x,
        "pow": sympy.Pow,
        "pi": lambda: sympy.pi,
        "imaginary": lambda: sympy.I,
        "infinity": lambda: sympy.oo,
        "expm1": lambda x: sympy.exp(x) - 1,
        "log1p": lambda x: sympy.log(1 + x),
        "cbrt": lambda x: sympy.sign(x) * sympy.cbrt(abs(x)),
        "hyper": lambda uppers, *xs: sympy.hyper(xs[:uppers], xs[uppers:-1], xs[-1]),
        "Piecewise": lambda *xs: sympy.Piecewise(*zip(xs[::2], xs[1::2], strict=True)),
    }

    def build(node: Expression, scope: dict[str, Any]) -> Any:
        if node.op == "symbol":
            assumed = {"positive" if positive else "real": True}
            return scope[node.value] if node.value in scope else sympy.Symbol(node.value, **assumed)
        if node.op == "integer" or (node.op == "decimal" and exact):
            return sympy.Rational(*Fraction(node.value).as_integer_ratio())
        if node.op == "decimal":
            return sympy.Float(str(node.value), max(15, len(node.value.as_tuple().digits)))
        if node.op in BINDERS:
            body, variable, *limits = node.args
            bound = sympy.Dummy(variable.value, real=True, integer=node.op != "Integral" or None)
            inside = build(body, scope | {variable.value: bound})
            return getattr(sympy, node.op)(inside, (bound, *[build(x, scope) for x in limits]))
        args = [build(arg, scope) for arg in node.args]
        if node.op == "unknown":
            return sympy.Function(node.value)(*args)
        _refuse_giants(node.op, args)
        made = simple.get(node.op) or getattr(sympy, FUNCTIONS[node.op].sympy or "")
        return made if isinstance(made, sympy.Basic) else made(*args)

    try:
        return build(expression, known)
    except ExpressionError:
        raise
    except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ExpressionError(f"SymPy cannot hold this expression: {error}") from error


def _refuse_giants(op: str, args: list[Any]) -> None:
    """SymPy works out exact numbers at once, in calls that nothing can interrupt."""
    import sympy

    def largest(part: Any) -> Any:
        return max((abs(each) for each in part.atoms(sympy.Rational, sympy.Float)), default=0)

    def bits(part: Any) -> int:
        sizes = [max(abs(each.p), each.q).bit_length() for each in part.atoms(sympy.Rational)]
        return max(sizes, default=1)

    if op == "pow":
        base, exponent = args
        constant = exponent.as_coeff_Add()[0]
        too_large = not base.is_Symbol and bits(base) * abs(constant) > _MOST_BITS
        too_large = too_large or (base.is_Float and exponent.is_Number and abs(exponent) > 1e3)
    elif op in ("exp", "expm1", "sinh", "cosh"):
        exact = args[0].has(sympy.log) or args[0].is_number
        too_large = exact and bits(args[0]) * largest(args[0]) > 100 * _MOST_BITS
    else:
        special = op in FUNCTIONS and FUNCTIONS[op].special
        too_large = special and any(x.is_Number and abs(x) > _LARGEST_ARGUMENT for x in args)
    if too_large:
        raise ExpressionError("The expression holds a number that is too large to work out.")
