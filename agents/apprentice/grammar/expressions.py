"""Arithmetic that is at once PyMC source and a NumPy function with derivatives.

A model is stated once, so the program that is written is the one that the search has scored.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import expit

from boxlab.core.data import Floats

SUFFIX = "$"  # in source text, stands for what tells one outcome's names from another's
SUM, PRODUCT, SIGN, POWER, ATOM = range(5)  # how tightly a piece of text binds


@dataclass(frozen=True)
class Parameter:
    """An unknown with a Normal prior, which is on its logarithm if it is `positive`."""

    name: str
    centre: float
    scale: float
    positive: bool = False
    size: int | None = None  # of a vector
    fitted: int | None = None  # how many of its elements the search estimates, if not all
    pooled: bool = False  # its scale is learnt, and `scale` is a typical value
    elusive: bool = False  # from a poor start, an optimiser may end at the wrong mode
    seeded: bool = False  # its centre is a constant of a formula, which was fitted to these rows
    owner: str = ""  # tells apart namesakes, so that neither starts from the other's estimate


# A parameter's name, and the derivative with respect to it: a factor, times a basis for a vector.
Slope: TypeAlias = tuple[str, Any, Floats | None]
Values: TypeAlias = Mapping[str, Any]
Evaluated: TypeAlias = tuple[Any, list[Slope]]


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    evaluate: Callable[[Values], Evaluated]
    parameters: tuple[Parameter, ...] = ()
    definitions: tuple[str, ...] = ()  # statements that the text relies on
    binding: int = ATOM

    @property
    def value(self) -> Any:
        """Of an expression without parameters."""
        return self.evaluate({})[0]

    def inside(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def named(self, name: str) -> "Expression":
        definitions = (*self.definitions, f"{name} = {self.text}")
        return replace(self, text=name, definitions=definitions, binding=ATOM)

    def __add__(self, other: "Operand") -> "Expression":
        other = _lift(other)
        text = f"{self.text} + {other.text}"
        return _apply(text, SUM, lambda a, b: (a + b, 1.0, 1.0), self, other)

    def __sub__(self, other: "Operand") -> "Expression":
        other = _lift(other)
        text = f"{self.text} - {other.inside(PRODUCT)}"
        return _apply(text, SUM, lambda a, b: (a - b, 1.0, -1.0), self, other)

    def __mul__(self, other: "Operand") -> "Expression":
        other = _lift(other)
        text = f"{self.inside(PRODUCT)} * {other.inside(PRODUCT)}"
        return _apply(text, PRODUCT, lambda a, b: (a * b, b, a), self, other)

    def __truediv__(self, other: "Operand") -> "Expression":
        other = _lift(other)
        text = f"{self.inside(PRODUCT)} / {other.inside(SIGN)}"
        return _apply(text, PRODUCT, lambda a, b: (a / b, 1 / b, -a / b / b), self, other)

    def __pow__(self, other: "Operand") -> "Expression":
        other = _lift(other)
        return _apply(f"{self.inside(ATOM)} ** {other.inside(ATOM)}", POWER, _power, self, other)

    def __neg__(self) -> "Expression":
        return _apply(f"-{self.inside(ATOM)}", SIGN, lambda a: (-a, -1.0), self)


Operand: TypeAlias = Expression | float


def rounded(value: float, resolution: float = 0.0) -> float:
    """To three digits, or enough to place it within a span of `resolution`."""
    extra = min(math.log10(abs(value) / resolution), 14) if 0 < resolution < abs(value) else 0
    return float(f"{value:.{3 + int(extra)}g}")


def known(text: str, value: Any) -> Expression:
    return Expression(text, lambda values: (value, []))


def constant(value: float) -> Expression:
    """A literal. The worker compiles once for all values of a float, but not of an int."""
    return replace(known(repr(value), np.float64(value)), binding=SIGN if value < 0 else ATOM)


def unknown(parameter: Parameter) -> Expression:
    name = parameter.name
    return Expression(
        name + SUFFIX, lambda values: (values[name], [(name, 1.0, None)]), (parameter,)
    )


def combination(text: str, parameter: Parameter, basis: Floats, *uses: Expression) -> Expression:
    """`basis @ parameter`, written as `text` with `{}` for it, and then for each of `uses`."""
    name, parameter = parameter.name, replace(parameter, fitted=basis.shape[1])
    return Expression(
        text.format(name + SUFFIX, *(each.text for each in uses)),
        lambda values: (values[name] @ basis.T, [(name, 1.0, basis)]),
        (parameter,),
        tuple(line for each in uses for line in each.definitions),
    )


def total(terms: Iterable[Expression]) -> Expression:
    terms = list(terms)
    if len(terms) == 1:
        return terms[0]

    def evaluate(values: Values) -> Evaluated:
        parts = [term.evaluate(values) for term in terms]
        return sum(part[0] for part in parts), [slope for part in parts for slope in part[1]]

    return _joined(" + ".join(term.text for term in terms), SUM, evaluate, terms)


def call(name: str, argument: Expression) -> Expression:
    """One of PyMC's functions of one argument."""
    function, derivative = _FUNCTIONS[name]

    def rule(a: Any) -> tuple[Any, Any]:
        value = function(a)
        return value, derivative(a, value)

    return _apply(f"pm.math.{name}({argument.text})", ATOM, rule, argument)


def at_least(argument: Expression, floor: float) -> Expression:
    text = f"pm.math.maximum({argument.text}, {floor!r})"
    return _apply(text, ATOM, lambda a: (np.maximum(a, floor), 1.0 * (a > floor)), argument)


_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "exp": (np.exp, lambda a, value: value),
    "log": (np.log, lambda a, value: 1 / a),
    "sqrt": (np.sqrt, lambda a, value: 0.5 / value),
    "sin": (np.sin, lambda a, value: np.cos(a)),
    "cos": (np.cos, lambda a, value: -np.sin(a)),
    "tanh": (np.tanh, lambda a, value: 1 - value**2),
    "sigmoid": (expit, lambda a, value: value * (1 - value)),
}


def _power(base: Any, exponent: Any) -> tuple[Any, Any, Any]:
    value = base**exponent
    return value, exponent * base ** (exponent - 1), value * np.log(np.where(base > 0, base, 1))


def _lift(operand: Operand) -> Expression:
    return operand if isinstance(operand, Expression) else constant(operand)


def _apply(
    text: str, binding: int, rule: Callable[..., tuple[Any, ...]], *operands: Expression
) -> Expression:
    """`rule` gives the value, and its derivative with respect to each operand."""

    def evaluate(values: Values) -> Evaluated:
        parts = [operand.evaluate(values) for operand in operands]
        value, *derivatives = rule(*[part[0] for part in parts])
        return value, [
            (name, factor * derivative, basis)
            for (_, slopes), derivative in zip(parts, derivatives, strict=True)
            for name, factor, basis in slopes
        ]

    return _joined(text, binding, evaluate, operands)


def _joined(
    text: str, binding: int, evaluate: Callable[[Values], Evaluated], operands: Sequence[Expression]
) -> Expression:
    parameters = {each.name: each for operand in operands for each in operand.parameters}
    definitions = dict.fromkeys(line for operand in operands for line in operand.definitions)
    if not parameters:
        with np.errstate(all="ignore"):
            value = evaluate({})[0]
        return replace(known(text, value), definitions=tuple(definitions), binding=binding)
    return Expression(text, evaluate, tuple(parameters.values()), tuple(definitions), binding)
