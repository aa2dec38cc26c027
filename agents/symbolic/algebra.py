"""The algebra that simplifies a baseline's formulas in x0, x1…, by SymPy.

They come and go as text of `boxlab.formulas`. None reaches `eval`, `sympify` or `lambdify`.
"""

import json
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from boxlab.core.data import Floats
from boxlab.errors import InputError
from boxlab.formulas import Expression, parsing

Formula: TypeAlias = Any  # a SymPy expression, whose `Float`s are its adjustable constants
Evaluator: TypeAlias = Callable[[Floats, Floats], Any]

FUNCTIONS = ("sqrt", "exp", "log", "sin", "cos", "tanh")
_LONGEST_TEXT = 4000
_LARGEST_WHOLE_POWER = 16
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
}
_NUMPY: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *terms: reduce(np.add, terms),
    sympy.Mul: lambda *factors: reduce(np.multiply, factors),
    sympy.Pow: np.power,
    **{getattr(sympy, name): getattr(np, name) for name in FUNCTIONS if name != "sqrt"},
}

_FEWEST_DIGITS, _ALL_DIGITS = 4, 17


class FormulaError(InputError):
    """Text outside the grammar, or a formula whose constants are not finite real numbers."""


def variable(index: int) -> Formula:
    return sympy.Symbol(f"x{index}")


def parse(text: str, inputs: int) -> Formula:
    """Read numbers, the first `inputs` variables, arithmetic, powers and `FUNCTIONS`."""
    if len(text) > _LONGEST_TEXT:
        raise FormulaError(f"A formula may have at most {_LONGEST_TEXT} characters.")
    try:
        return _folded(parsing.parse(text, [f"x{index}" for index in range(inputs)]))
    except (InputError, ArithmeticError) as error:
        raise FormulaError(f"Cannot read the formula {text[:80]!r}: {error}") from error


def _folded(node: Expression) -> Formula:
    """In SymPy, where every number but a small whole exponent is an adjustable constant."""
    parts = [_folded(part) for part in node.args]
    if node.op in ("integer", "decimal"):
        return _checked(sympy.Float(float(node.value)))
    if node.op == "symbol":
        return sympy.Symbol(node.value)
    if node.op == "neg":
        return -parts[0]
    if node.op in FUNCTIONS:
        return _checked(getattr(sympy, node.op)(*parts))
    if node.op not in _OPERATORS:
        raise FormulaError(f"{str(node)[:40]} is not allowed.")
    if node.op == "pow" and parts[1].is_Float:
        power = float(parts[1])
        if power.is_integer() and abs(power) <= _LARGEST_WHOLE_POWER:
            parts[1] = sympy.Integer(int(power))
    return reduce(lambda left, right: _checked(_OPERATORS[node.op](left, right)), parts)


def _checked(formula: Formula) -> Formula:
    """Run after each operation, so that a tower of powers stops at its first overflow."""
    for part in sympy.preorder_traversal(formula):
        if part.is_Symbol or part.func in _NUMPY:
            continue
        if not (part.is_Number or part is sympy.E) or not math.isfinite(float(part)):
            raise FormulaError("a constant is not a finite real number.")
        if float(part) == 0 and not part.is_zero:
            raise FormulaError("a constant is too small for double precision.")
    if formula.is_Rational and max(abs(formula.p), formula.q) > _LARGEST_WHOLE_POWER:
        return sympy.Float(float(formula))  # exact powers have no bound on their cost
    return formula


def constants(formula: Formula) -> Floats:
    """The adjustable constants, in the order that `evaluator` and `with_constants` take them."""
    return np.array([float(part) for part in sympy.preorder_traversal(formula) if part.is_Float])


def with_constants(formula: Formula, values: Iterable[Any]) -> Formula:
    """The formula with other constants. One given as an exact number stops being adjustable."""
    remaining = iter(values)

    def rebuild(part: Formula) -> Formula:
        if part.is_Float:
            value = next(remaining)
            return sympy.Float(float(value)) if isinstance(value, float) else value
        return _checked(part.func(*map(rebuild, part.args))) if part.args else part

    return rebuild(formula)


def evaluator(formula: Formula) -> Evaluator:
    """A function of the rows and the constants. It gives a scalar if there is no variable."""
    slots = iter(range(len(constants(formula))))

    def build(part: Formula) -> Evaluator:
        if part.is_Float:
            slot = next(slots)
            return lambda x, values: values[slot]
        if part.is_Symbol:
            index = int(part.name[1:])
            return lambda x, values: x[:, index]
        if not part.args:
            number = float(part)
            return lambda x, values: number
        function, arguments = _NUMPY[part.func], [build(argument) for argument in part.args]
        return lambda x, values: function(*[argument(x, values) for argument in arguments])

    return build(formula)


def evaluate(formula: Formula, x: Floats) -> Floats:
    """One value per row: NaN or infinite where the formula is undefined."""
    with np.errstate(all="ignore"):
        return np.full(len(x), evaluator(formula)(x, constants(formula)), dtype=np.float64)


def size(formula: Formula) -> int:
    """How many variables and operations there are. Scaling or shifting by a number is free."""
    if not formula.free_symbols:
        return 0
    sizes: list[int] = [size(part) for part in formula.args if part.free_symbols]
    if formula.is_Add or formula.is_Mul:
        return sum(sizes) + len(sizes) - 1
    return sum(sizes) + 1


def rescaled(formula: Formula, input_units: Sequence[float], unit: float) -> Formula:
    """The formula for y in x, given the one for y / unit in x / input_units."""
    changes = {variable(i): variable(i) / each for i, each in enumerate(input_units) if each != 1}
    formula = tidy(sympy.Float(unit) * formula.xreplace(changes))
    cancelled = [part for part in formula.atoms(sympy.Float) if abs(abs(part) - 1) < 1e-14]
    return formula.xreplace({part: sympy.sign(part) for part in cancelled})


def exponential(formula: Formula) -> Formula:
    """exp(formula) as a product, in which each logarithm has become a power."""
    rest, powers = sympy.Integer(0), []
    for term in sympy.Add.make_args(formula):
        weight, inner = term.as_coeff_Mul()
        if inner.func is sympy.log:
            powers.append(inner.args[0] ** weight)
        else:
            rest += term
    return sympy.Mul(sympy.exp(rest), *powers)


def tidy(formula: Formula) -> Formula:
    """The same function without the constants that others can absorb."""
    if not formula.args:
        return formula
    formula = formula.func(*map(tidy, formula.args))
    if formula.is_Add and formula.args[0].is_Float:
        formula = sympy.Add(*map(_split_logarithm, formula.args))
    elif formula.is_Mul and formula.args[0].is_Float:
        formula = _gather_scale(formula)
    return _checked(formula)


def _split_logarithm(term: Formula) -> Formula:
    """3*log(2*x) becomes 3*log(x) + 2.08."""
    weight, rest = term.as_coeff_Mul()
    if rest.func is not sympy.log:
        return term
    scale, inner = rest.args[0].as_coeff_Mul()
    if not (scale.is_Float and scale > 0):
        return term
    return weight * sympy.log(inner) + weight * sympy.log(scale)


def _gather_scale(product: Formula) -> Formula:
    """6*x/(2*x + 4) becomes 3*x/(x + 2)."""
    scale, factors = product.args[0], []
    for factor in product.args[1:]:
        base, power = factor.as_base_exp()
        terms = [term.as_coeff_Mul() for term in base.args] if base.is_Add else []
        if terms and power.is_Number and all(weight.is_Float for weight, _ in terms):
            *others, (last_weight, last) = terms
            common = last_weight if power.is_Integer else abs(last_weight)
            rest = [weight / common * term for weight, term in others]
            factor = sympy.Add(*rest, sympy.sign(last_weight / common) * last) ** power
            scale *= common**power
        factors.append(factor)
    return sympy.Mul(scale, *factors)


def label(name: str) -> str:
    """A name as it appears in a formula: quoted unless it is a plain word."""
    plain = name.isidentifier() and name not in FUNCTIONS
    return name if plain else json.dumps(name, ensure_ascii=False)


def show(formula: Formula, labels: Sequence[str] | None = None, digits: int | None = None) -> str:
    """The formula's text. With neither labels nor digits, `parse` reads it back without loss."""
    text: str = _Printer(labels, digits).doprint(formula)
    return text


def digits_needed(formula: Formula, x: Floats) -> int:
    """The fewest digits that move no value at `x` by over 0.1% of the range of those values."""
    exact = evaluate(formula, x)
    defined = np.isfinite(exact)
    if not formula.free_symbols or not defined.any():
        return _FEWEST_DIGITS + 2
    tolerance = 1e-3 * np.ptp(exact[defined])
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS):
        rounded = [float(f"{value:.{digits}g}") for value in constants(formula)]
        try:
            values = evaluate(with_constants(formula, rounded), x[defined])
        except FormulaError:
            continue
        if np.all(np.abs(values - exact[defined]) <= tolerance):
            return digits
    return _ALL_DIGITS


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, labels: Sequence[str] | None, digits: int | None) -> None:
        super().__init__()
        self._labels, self._digits = labels, digits

    def _print_Symbol(self, symbol: Formula) -> str:
        return str(symbol.name) if self._labels is None else self._labels[int(symbol.name[1:])]

    def _print_Float(self, number: Formula) -> str:
        value = float(number)
        if self._digits is not None:
            value = float(f"{value:.{self._digits}g}")
        return repr(value).removesuffix(".0")

    def _print_Exp1(self, number: Formula) -> str:
        return "exp(1)"  # a column may be called E
