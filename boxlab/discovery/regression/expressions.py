"""Expressions of parameters and inputs.

A symbol's meaning is a `Parameter`, an `Input`, or the expression that it names. Besides
arithmetic there are the `BASES`, `hypot`, `clip`, `equal`, `previous` and `next` (the value at a
neighbour in time), and `positive(x, otherwise)`, which keeps a logarithm or a power defined.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from boxlab.discovery.regression.parameters import Parameter
from boxlab.formulas.tree import Expression, apply, chain, number, symbol

MEAN = Expression("mean")  # in the noise, the likelihood's first argument


class Input(NamedTuple):
    """What is read from a row. A `code` is a value's place in `labels`, or else the next one."""

    place: int
    reading: Literal["value", "gap", "code", "outcome", "distance"] = "value"
    labels: tuple[float, ...] = ()


def rounded(value: float, resolution: float = 0.0) -> float:
    """To three digits, or enough to place it within a span of `resolution`."""
    extra = min(math.log10(abs(value) / resolution), 14) if 0 < resolution < abs(value) else 0
    return float(f"{value:.{3 + int(extra)}g}")


def unknown(parameter: Parameter) -> Expression:
    return symbol(parameter.name, parameter)


def named(name: str, expression: Expression) -> Expression:
    return symbol(name, expression)


def total(terms: Iterable[Expression]) -> Expression:
    return chain("add", *terms)


def kept_positive(argument: Expression, otherwise: float = 1e-300) -> Expression:
    return apply("positive", argument, number(otherwise))


def nodes(*expressions: Expression) -> Iterator[Expression]:
    """Every node, also of what the symbols name, each after those that it relies on."""
    for node in expressions:
        yield from nodes(*[node.meaning] if isinstance(node.meaning, Expression) else node.args)
        yield node


def parameters_of(*expressions: Expression) -> list[Parameter]:
    return list({each.name: each for node in expressions for each in _within(node)}.values())


def _within(node: Expression) -> tuple[Parameter, ...]:
    """Kept on the node, since a search puts one term into hundreds of models."""
    if (found := vars(node).get("parameters")) is None:
        if isinstance(node.meaning, Parameter):
            found = (node.meaning,)
        else:
            parts = [node.meaning] if isinstance(node.meaning, Expression) else node.args
            found = tuple(parameters_of(*parts))
        vars(node)["parameters"] = found
    return found


def as_json(node: Expression) -> Any:
    match node.meaning:
        case Parameter():
            return {"parameter": asdict(node.meaning)}
        case Input():
            return {"name": node.value, "input": list(node.meaning)}
        case Expression():
            return {"name": node.value, "is": as_json(node.meaning)}
    return [node.op, *map(as_json, node.args)] if node.value is None else {node.op: str(node.value)}


def from_json(stored: Any) -> Expression:
    match stored:
        case {"parameter": fields}:
            return unknown(_parameter(fields))
        case {"name": name, "input": [place, reading, labels]}:
            return symbol(name, Input(place, reading, tuple(labels)))
        case {"name": name, "is": meaning}:
            return named(name, from_json(meaning))
        case {"integer": digits}:
            return number(int(digits))
        case {"decimal": digits}:
            return number(Decimal(digits))
    return Expression(stored[0], tuple(map(from_json, stored[1:])))


def _parameter(fields: dict[str, Any]) -> Parameter:
    pool, prior = fields["pool"], fields["prior"]
    restored: dict[str, Any] = {
        "labels": tuple(fields["labels"]),
        "pool": pool and _parameter(pool),
    }
    restored["prior"] = prior and (prior[0], tuple(prior[1]))
    return Parameter(**fields | restored)
