"""Expressions as NumPy functions with derivatives, for one point or for many at once."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from boxlab.discovery.regression.bases import BASES
from boxlab.discovery.regression.expressions import MEAN, Input
from boxlab.discovery.regression.parameters import OF_THE_MEAN, Parameter, Values
from boxlab.discovery.regression.rows import Rows
from boxlab.formulas.tree import Expression

# A parameter's name, and the derivative with respect to it: a factor, times a basis for a vector.
Slope: TypeAlias = tuple[str, Any, Any]
Result: TypeAlias = tuple[Any, list[Slope]]

MOST_KEPT = 40_000_000  # nodes times rows


class Function(NamedTuple):
    """A constant, plus what is linear in the parameters, plus the `curved` rest."""

    offset: Any = 0.0
    slopes: tuple[Slope, ...] = ()
    curved: tuple[Callable[[Values, bool], Result], ...] = ()
    steps: int = 0  # the operations in the rest

    @property
    def is_constant(self) -> bool:
        return not (self.slopes or self.curved)

    def __call__(self, values: Values, derive: bool = False) -> Result:
        value, slopes = self.offset, list(self.slopes)
        for name, factor, basis in self.slopes:
            value = value + factor * (values(name) if basis is None else values(name) @ basis)
        for part in self.curved:
            more, own = part(values, derive)
            value, slopes = value + more, slopes + own
        return value, slopes


def function_of(node: Expression, rows: Rows) -> Function:
    if (known := rows.compiled.get(id(node))) is None:
        if len(rows.compiled) * len(rows) > MOST_KEPT:
            rows.compiled.clear()
        known = rows.compiled[id(node)] = _compiled(node, rows), node  # which keeps the id in use
    function: Function = known[0]
    return function


def _compiled(node: Expression, rows: Rows) -> Function:
    match node.meaning:
        case Expression():
            inner = function_of(node.meaning, rows)
            if not inner.curved or inner.slopes:  # a design matrix is quicker still
                return inner
            return Function(curved=(partial(_once, inner),), steps=inner.steps)
        case Parameter(name):
            return Function(slopes=((name, 1.0, None),))
        case Input():
            return Function(rows.read(node.meaning))
    if node.op == MEAN.op:
        return Function(slopes=((OF_THE_MEAN, 1.0, None),))
    if not node.args:
        return Function(np.float64(np.pi if node.op == "pi" else node.value))
    if node.op in ("previous", "next"):
        return function_of(node.args[0], getattr(rows, node.op))
    parts = [function_of(each, rows) for each in node.args]
    if node.op in BASES:
        vector = node.args[0].meaning
        basis = BASES[node.op].matrix(parts[1].offset, vector.size)
        return Function(slopes=((vector.name, 1.0, basis),))
    if node.op == "add":
        offsets, slopes, curved, steps = zip(*parts, strict=True)
        return Function(sum(offsets), sum(slopes, ()), sum(curved, ()), sum(steps))
    if node.op == "neg":
        return _product(Function(-1.0), parts[0])
    if node.op == "div" and parts[1].is_constant:
        return _product(Function(1 / parts[1].offset), parts[0])
    return reduce(_product, parts) if node.op == "mul" else _applied(node.op, *parts)


def _product(first: Function, second: Function) -> Function:
    for constant, other in ((first, second), (second, first)):
        if constant.is_constant and other.slopes and not other.curved:
            by = constant.offset
            slopes = tuple((name, by * factor, basis) for name, factor, basis in other.slopes)
            return Function(by * other.offset if np.any(other.offset) else 0.0, slopes)
    return _applied("mul", first, second)


def _applied(op: str, *parts: Function) -> Function:
    if all(part.is_constant for part in parts):
        return Function(RULES[op][0](*[part.offset for part in parts]))
    steps = 1 + sum(part.steps + len(part.slopes) for part in parts)
    return Function(curved=(partial(_chain_rule, RULES[op], parts),), steps=steps)


def _once(function: Function, values: Values, derive: bool) -> Result:
    """For what has a name, and so may be used several times. Like slopes are added up."""
    if (found := values.get(id(function))) is None:
        value, slopes = function(values, derive)
        merged: dict[tuple[str, int], Slope] = {}
        for name, factor, basis in slopes if derive else ():
            if known := merged.get((name, id(basis))):
                factor = factor + known[1]
            merged[name, id(basis)] = name, factor, basis
        found = values[id(function)] = value, list(merged.values())
    return found


def _chain_rule(
    rule: Sequence[Callable[..., Any]], parts: Sequence[Function], values: Values, derive: bool
) -> Result:
    results = [part(values, derive) for part in parts]
    operands = [result[0] for result in results]
    value, slopes = rule[0](*operands), []
    for (_, own), derivative in zip(results, rule[1:], strict=True):
        if derive and own:
            by = derivative(value, *operands)
            slopes += [(name, factor * by, basis) for name, factor, basis in own]
    return value, slopes


# Each one's value, then its derivative along each operand, from that value and the operands.
RULES: dict[str, tuple[Callable[..., Any], ...]] = {
    "mul": (np.multiply, lambda v, a, b: b, lambda v, a, b: a),
    "div": (np.divide, lambda v, a, b: 1 / b, lambda v, a, b: -v / b),
    "pow": (
        np.power,
        lambda v, a, b: b * a ** (b - 1),
        lambda v, a, b: v * np.log(np.where(a > 0, a, 1)),
    ),
    "positive": (lambda a, b: np.where(a > 0, a, b), lambda v, a, b: 1.0 * (a > 0), np.zeros_like),
    "clip": (np.clip, lambda v, a, low, high: 1.0 * (v == a), np.zeros_like, np.zeros_like),
    "hypot": (np.hypot, lambda v, a, b: a / v, lambda v, a, b: b / v),
    "equal": (lambda a, b: 1.0 * (a == b),),
    "exp": (np.exp, lambda v, a: v),
    "log": (np.log, lambda v, a: 1 / a),
    "sqrt": (np.sqrt, lambda v, a: 0.5 / v),
    "sin": (np.sin, lambda v, a: np.cos(a)),
    "cos": (np.cos, lambda v, a: -np.sin(a)),
    "tanh": (np.tanh, lambda v, a: 1 - v**2),
    "sigmoid": (expit, lambda v, a: v * (1 - v)),
}
