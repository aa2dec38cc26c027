"""A program with its numbers and data lifted out, so that one compilation serves many fits."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SLOTS = "_slots"


@dataclass(frozen=True)
class Template:
    """`code` reads `_slots[i]` wherever the source had a float or a `pm.Data` call."""

    code: str
    slots: tuple[ast.expr, ...]

    @classmethod
    def of(cls, source: str) -> "Template":
        lifter = _Lifter()
        return cls(ast.unparse(lifter.visit(ast.parse(source))), tuple(lifter.slots))

    def values(self, data: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """What the source puts in each slot. This runs its code, so it belongs in the worker."""
        expression = ast.Expression(ast.List(list(self.slots), ast.Load()))
        code = compile(ast.fix_missing_locations(expression), "<program>", "eval")
        return [np.asarray(value) for value in eval(code, {"data": data})]


class _Lifter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.slots: list[ast.expr] = []

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(float()) | ast.UnaryOp(ast.USub(), ast.Constant(float())):
                return self._slot(node)
            case ast.Call(ast.Attribute(ast.Name("pm"), "Data"), [_, value]):
                return self._slot(value)
        return self.generic_visit(node)

    def _slot(self, value: ast.expr) -> ast.expr:
        self.slots.append(value)
        return ast.Subscript(ast.Name(SLOTS), ast.Constant(len(self.slots) - 1))
