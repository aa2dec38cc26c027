"""A symbolic regression's formula as a mean, with its constants as parameters.

The text is parsed, and never evaluated.
"""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from boxlab.errors import InputError

from .curves import Axis, parameter
from .expressions import Expression, Parameter, at_least, call, constant, known, total, unknown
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


@dataclass(frozen=True, eq=False)
class Formula:
    """It gives the outcome's mean, on the outcome's own scale."""

    text: str
    expression: Expression
    penalty: float  # its priors sit on values that were fitted to these rows

    @property
    def constants(self) -> tuple[Parameter, ...]:
        return self.expression.parameters

    def on(self, link: Link) -> Expression:
        mean = self.expression
        if link.name == "identity":
            return mean
        log_mean = call("log", at_least(mean, _TINY if link.name == "log" else 1e-3))
        if link.name == "log":
            return log_mean
        return log_mean - call("log", at_least(constant(1) - mean, 1e-3))


def read_formula(text: str, setting: Setting) -> Formula | None:
    """The formula for this outcome, if `text` has one. Equations are separated by `;` or lines."""
    from ...symbolic.formula import parse  # SymPy takes half a second to import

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
        variables.setdefault(variable.text, variable)
        return f"x{list(variables).index(variable.text)}"

    renamed = _TOKEN.sub(rename, right)
    try:
        tree = parse(renamed, len(variables))
    except InputError as error:
        cause = error.__cause__ or error
        raise InputError(f"Cannot read the formula {right.strip()[:80]!r}: {cause}") from error
    inputs = list(variables.values())
    first = _Builder(inputs, {}).build(tree)
    expression = _Builder(inputs, _scales(first, setting)).build(tree)
    penalty = len(expression.parameters) + math.log(len(setting.axes) + 1) * len(variables)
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
    text = f"pm.math.eq({axis.expression.text}, {code}).astype(float)"
    return known(text, 1.0 * (axis.values == code))


@np.errstate(all="ignore")
def _scales(expression: Expression, setting: Setting) -> dict[str, float]:
    """Prior widths by which each constant alone moves the mean about as far as the data vary."""
    if not setting.rows:
        return {}
    values = {each.name: np.float64(each.centre) for each in expression.parameters}
    mean, slopes = expression.evaluate(values)
    spread = float(np.std(mean)) or setting.magnitude or 1.0
    scales = {}
    for name, factor, _ in slopes:
        scale = spread / np.sqrt(np.mean(np.square(factor)))
        if np.isfinite(scale) and scale > 0:
            scales[name] = float(min(scale, 2 * abs(values[name]) or scale))
    return scales


class _Builder:
    def __init__(self, variables: list[Expression], scales: dict[str, float]) -> None:
        self._variables, self._scales, self._count = variables, scales, 0

    def build(self, part: Any) -> Expression:
        if part.is_Symbol:
            return self._variables[int(part.name[1:])]
        if part.is_Float:
            self._count += 1
            name, value = f"c{self._count}", float(part)
            scale = self._scales.get(name, abs(value) / 2 or 1.0)
            rough = parameter(name, value, scale, seeded=True)
            return unknown(replace(rough, centre=float(f"{value:.8g}")))
        if not part.args:
            return constant(int(part) if part.is_Integer else float(part))
        if part.is_Pow:
            return self._power(*part.args)
        if part.is_Mul:
            below = [
                each for each in part.args if each.is_Pow and each.exp.is_Rational and each.exp < 0
            ]
            above = [self.build(each) for each in part.args if each not in below] or [constant(1)]
            return reduce(lambda a, each: a / self.build(1 / each), below, reduce(mul, above))
        arguments = [self.build(each) for each in part.args]
        if part.is_Add:
            return total(arguments)
        name = part.func.__name__
        return call(name, at_least(arguments[0], _TINY) if name == "log" else arguments[0])

    def _power(self, base: Any, exponent: Any) -> Expression:
        """A new row, or another draw of the constants, must not make it undefined."""
        if exponent.is_Rational and exponent < 0:
            return constant(1) / self.build(base**-exponent)
        if exponent.is_Integer:
            return self.build(base) ** constant(int(exponent))
        return at_least(self.build(base), _TINY) ** self.build(exponent)
