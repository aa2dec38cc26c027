"""A symbolic regression's formula as a mean, with its constants as parameters.

The text is parsed, and never evaluated.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from boxlab.errors import InputError
from boxlab.formulas import Expression, evaluate, parse
from boxlab.formulas.tree import apply, number

from .curves import Axis, parameter
from .expressions import Parameter, at_least, differentiable, known, parameters_of, source, unknown
from .families import Link
from .setting import Setting

_NAME = r'"(?:[^"\\]|\\.)*"|[^\W\d]\w*'
_TOKEN = re.compile(
    rf"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    rf"|\[\s*(?P<group>{_NAME})\s*=\s*(?P<level>{_NAME})\s*\]"
    rf"|(?P<function>[a-z]+(?=\s*\())"
    rf"|(?P<name>{_NAME})"
)
_EQUATION = re.compile(rf'(?:{_NAME}|[^;\n"])+')
_SIDES = re.compile(rf"\s*({_NAME})\s*=(.*)", re.DOTALL)
_LONGEST_TEXT = 40_000
_TINY = 1e-12
_OPERATIONS = ("add", "neg", "mul", "div", "pow", "sqrt", "exp", "log", "sin", "cos", "tanh")
_LARGEST_WHOLE_POWER = 16


@dataclass(frozen=True, eq=False)
class Formula:
    """It gives the outcome's mean, on the outcome's own scale."""

    text: str
    expression: Expression
    penalty: float  # its priors sit on values that were fitted to these rows

    @cached_property
    def constants(self) -> list[Parameter]:
        return parameters_of(self.expression)

    def on(self, link: Link) -> Expression:
        mean = self.expression
        if link.name == "identity":
            return mean
        log_mean = apply("log", at_least(mean, _TINY if link.name == "log" else 1e-3))
        if link.name == "log":
            return log_mean
        return log_mean - apply("log", at_least(number(1) - mean, 1e-3))


def read_formula(text: str, setting: Setting) -> Formula | None:
    """The formula for this outcome, if `text` has one. Equations are separated by `;` or lines."""
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"A formula may have at most {_LONGEST_TEXT} characters.")
    right = _right_side(text, setting.outcome.name)
    if right is None:
        return None
    variables: dict[str, Expression] = {}

    def rename(match: re.Match[str]) -> str:
        if match["number"] or match["function"]:
            return match[0]
        variable = _variable(setting, match["name"] or match["group"], match["level"])
        variables.setdefault(source(variable), variable)
        return f"x{list(variables).index(source(variable))}"

    renamed = _TOKEN.sub(rename, right)
    inputs = {f"x{place}": variable for place, variable in enumerate(variables.values())}
    try:
        tree = parse(renamed, inputs)
        first = _Builder(inputs, {}).build(tree)
    except InputError as error:
        raise InputError(f"Cannot read the formula {right.strip()[:80]!r}: {error}") from error
    expression = _Builder(inputs, _scales(first, setting)).build(tree)
    penalty = len(parameters_of(expression)) + math.log(len(setting.axes) + 1) * len(variables)
    return Formula(" ".join(right.split()), expression, penalty)


def _right_side(text: str, outcome: str) -> str | None:
    for equation in filter(str.strip, _EQUATION.findall(text)):
        sides = _SIDES.fullmatch(equation)
        if not sides:
            return str(equation)
        if _unquoted(sides[1]) == outcome:
            return sides[2]
    return None


def _unquoted(name: str) -> str:
    try:
        return str(json.loads(name)) if name.startswith('"') else name
    except ValueError as error:
        raise InputError(f"Cannot read the name {name[:80]} in the formula.") from error


def _variable(setting: Setting, quoted: str, quoted_level: str | None) -> Expression:
    name = _unquoted(quoted)
    axis: Axis | None = setting.by_name.get(name)
    if axis is None:
        inputs = ", ".join(map(repr, setting.by_name)) or "none"
        raise InputError(f"The formula names {name!r}, which is no input. The inputs are {inputs}.")
    if quoted_level is None:
        if axis.has_levels:
            raise InputError(f"{name!r} is a category: write [{quoted} = LEVEL] in the formula.")
        return axis.expression
    level = _unquoted(quoted_level)
    if level not in axis.column.levels:
        raise InputError(f"The formula names {level!r}, which is no level of {name!r}.")
    code = axis.column.levels.index(level)
    text = f"pm.math.eq({source(axis.expression)}, {code}).astype(float)"
    return known(text, 1.0 * (axis.values == code))


@np.errstate(all="ignore")
def _scales(expression: Expression, setting: Setting) -> dict[str, float]:
    """Prior widths by which each constant alone moves the mean about as far as the data vary."""
    if not setting.rows:
        return {}
    values = {each.name: np.float64(each.centre) for each in parameters_of(expression)}
    mean, slopes = differentiable(expression)(values)
    spread = float(np.std(mean)) or setting.magnitude or 1.0
    scales = {}
    for name, factor, _ in slopes:
        scale = spread / np.sqrt(np.mean(np.square(factor)))
        if np.isfinite(scale) and scale > 0:
            scales[name] = float(min(scale, 2 * abs(values[name]) or scale))
    return scales


class _Builder:
    """Makes each constant a parameter. No new row, or draw of those, leaves a result undefined."""

    def __init__(self, inputs: Mapping[str, Expression], scales: Mapping[str, float]) -> None:
        self._inputs, self._scales, self._count = inputs, scales, 0

    def build(self, part: Expression) -> Expression:
        if not part.symbols:
            self._count += 1
            name, value = f"c{self._count}", _constant(part)
            scale = self._scales.get(name, abs(value) / 2 or 1.0)
            rough = parameter(name, value, scale, seeded=True)
            return unknown(replace(rough, centre=float(f"{value:.8g}")))
        if part.op == "symbol":
            return self._inputs[part.value]
        if part.op not in _OPERATIONS:
            raise InputError(f"{part.op} is not allowed.")
        args = part.args
        if part.op in ("add", "mul") and (numbers := [each for each in args if not each.symbols]):
            others = [each for each in args if each.symbols]  # the numbers in 2*x*3 make one
            others.insert(args.index(numbers[0]), apply(part.op, *numbers))
            args = tuple(others)
        first = self.build(args[0])
        if part.op == "pow" and not args[1].symbols:
            power = _constant(args[1])
            if power.is_integer() and abs(power) <= _LARGEST_WHOLE_POWER:
                return first ** int(power)
        if part.op in ("pow", "sqrt", "log"):
            first = at_least(first, _TINY)
        return apply(part.op, first, *map(self.build, args[1:]))


def _constant(part: Expression) -> float:
    if not math.isfinite(value := float(evaluate(part, {}))):
        raise InputError("a constant is not a finite real number.")
    return value
