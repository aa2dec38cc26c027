"""Expressions of parameters and data, as PyMC source and as NumPy functions with derivatives.

A model is stated once, so the program that is written is the one that the search has scored.
A symbol's meaning is a `Parameter`, an `_Array`, or the expression that it names.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from boxlab.core.data import Floats
from boxlab.formulas.tree import Expression, apply, chain, number, symbol

SUFFIX = "$"  # in source text, stands for what tells one outcome's names from another's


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


class _Array(NamedTuple):
    """What a piece of source gives: `values`, or `values @ parameter`."""

    values: Any
    uses: tuple[Expression, ...]  # whose definitions the source relies on
    parameter: Parameter | None = None


# A parameter's name, and the derivative with respect to it: a factor, times a basis for a vector.
Slope: TypeAlias = tuple[str, Any, Floats | None]
Function: TypeAlias = Callable[[Mapping[str, Any]], tuple[Any, list[Slope]]]


def rounded(value: float, resolution: float = 0.0) -> float:
    """To three digits, or enough to place it within a span of `resolution`."""
    extra = min(math.log10(abs(value) / resolution), 14) if 0 < resolution < abs(value) else 0
    return float(f"{value:.{3 + int(extra)}g}")


def known(text: str, values: Any, *uses: Expression) -> Expression:
    return symbol(text, _Array(values, uses))


def unknown(parameter: Parameter) -> Expression:
    return symbol(parameter.name + SUFFIX, parameter)


def named(name: str, expression: Expression) -> Expression:
    return symbol(name, expression)


def combination(text: str, parameter: Parameter, basis: Floats, *uses: Expression) -> Expression:
    """`basis @ parameter`, written as `text` with `{}` for it, and then for each of `uses`."""
    text = text.format(parameter.name + SUFFIX, *map(source, uses))
    return symbol(text, _Array(basis, uses, replace(parameter, fitted=basis.shape[1])))


def total(terms: Iterable[Expression]) -> Expression:
    return chain("add", *terms)


def at_least(argument: Expression, floor: float) -> Expression:
    return apply("max", argument, number(floor))


def source(expression: Expression) -> str:
    """The worker compiles a program once for all values of a float, but not of an int."""
    return expression.text(lambda name: f"pm.math.{'maximum' if name == 'max' else name}", " ")


def definitions(*expressions: Expression) -> Iterator[str]:
    """The statements that their source relies on, in order. Some may come twice."""
    for node in (node for each in expressions for node in each.walk()):
        if isinstance(node.meaning, Expression):
            yield from definitions(node.meaning)
            yield f"{node.value} = {source(node.meaning)}"
        elif isinstance(node.meaning, _Array):
            yield from definitions(*node.meaning.uses)


def parameters_of(*expressions: Expression) -> list[Parameter]:
    found: dict[str, Parameter] = {}
    for meaning in (node.meaning for each in expressions for node in each.walk()):
        if isinstance(meaning, Expression):
            found |= {each.name: each for each in parameters_of(meaning)}
        elif parameter := meaning.parameter if isinstance(meaning, _Array) else meaning:
            found[parameter.name] = parameter
    return list(found.values())


def value_of(expression: Expression) -> Any:
    """Of one without parameters."""
    return differentiable(expression)({})[0]


def _fixed(value: Any) -> Function:
    """For a part without parameters, which is worked out once."""
    return partial(_as_it_is, value)


def _as_it_is(value: Any, values: Mapping[str, Any]) -> tuple[Any, list[Slope]]:
    return value, []


def differentiable(node: Expression) -> Function:
    """From each parameter's value to the expression's value and slopes."""
    match node.meaning:
        case None if node.args:
            parts = list(map(differentiable, node.args))
        case None:
            return _fixed(np.float64(node.value))
        case Expression():
            return differentiable(node.meaning)
        case Parameter(name):
            return lambda values: (values[name], [(name, 1.0, None)])
        case _Array(basis, _, Parameter(name)):
            return lambda values: (values[name] @ basis.T, [(name, 1.0, basis)])
        case _:
            return _fixed(node.meaning.values)
    if node.op == "add":
        function: Function = partial(_sum, parts)
    elif node.op == "mul":
        function = reduce(lambda *pair: partial(_chain_rule, _RULES["mul"], pair), parts)
    else:
        function = partial(_chain_rule, _RULES[node.op], parts)
    if all(getattr(part, "func", None) is _as_it_is for part in parts):
        with np.errstate(all="ignore"):
            return _fixed(function({})[0])
    return function


def _sum(parts: Iterable[Function], values: Mapping[str, Any]) -> tuple[Any, list[Slope]]:
    (value, slopes), *others = [part(values) for part in parts]
    for other, more in others:
        value, slopes = value + other, slopes + more
    return value, slopes


def _chain_rule(
    rule: Callable[..., tuple[Any, ...]], parts: Iterable[Function], values: Mapping[str, Any]
) -> tuple[Any, list[Slope]]:
    operands = [part(values) for part in parts]
    value, *derivatives = rule(*[operand[0] for operand in operands])
    return value, [
        (name, factor * derivative, basis)
        for (_, slopes), derivative in zip(operands, derivatives, strict=True)
        for name, factor, basis in slopes
    ]


# Each gives its value, and its derivative with respect to each operand.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "neg": lambda a: (-a, -1.0),
    "mul": lambda a, b: (a * b, b, a),
    "div": lambda a, b: (a / b, 1 / b, -a / b / b),
    "pow": lambda a, b: (v := a**b, b * a ** (b - 1), v * np.log(np.where(a > 0, a, 1))),
    "max": lambda a, floor: (np.maximum(a, floor), 1.0 * (a > floor), 0.0),
    "exp": lambda a: (v := np.exp(a), v),
    "log": lambda a: (np.log(a), 1 / a),
    "sqrt": lambda a: (v := np.sqrt(a), 0.5 / v),
    "sin": lambda a: (np.sin(a), np.cos(a)),
    "cos": lambda a: (np.cos(a), -np.sin(a)),
    "tanh": lambda a: (v := np.tanh(a), 1 - v**2),
    "sigmoid": lambda a: (v := expit(a), v * (1 - v)),
}
