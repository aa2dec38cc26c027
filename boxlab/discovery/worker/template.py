"""Our own programs, with numbers and data lifted out so that one compilation serves many fits."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pytensor
from numpy.typing import NDArray

from boxlab.core.data import Column, Dataset, Floats
from boxlab.discovery.values import made_up_outcomes, made_up_table, origin_and_step, table
from boxlab.discovery.worker.program import Bound, Program, Site, Slots

SLOTS = "_slots"
KEPT_PROGRAMS = 128

_programs: dict[str, Program] = {}


class Template:
    """Source that takes each column through `pm.Data`, and observes the outcomes in order.

    It is run with `_slots[i]` wherever it had floats or a `pm.Data` call.
    """

    def __init__(self, source: str, data: Dataset) -> None:
        lifter = _Lifter()
        self._data, self._code = data, ast.unparse(lifter.visit(ast.parse(source)))
        slots = ast.fix_missing_locations(ast.Expression(ast.List(lifter.slots, ast.Load())))
        self._slots = compile(slots, "<template>", "eval")

    @cached_property
    def measured(self) -> Bound:
        return self._bind(self._data if len(self._data) else made_up_table(self._data, 8))

    def checked(self) -> Self:
        bound, y = self.measured, self._data.y
        model = bound.filled().model
        observed = np.transpose([evaluate(model.rvs_to_values[rv]) for rv in model.observed_RVs])
        if len(y) and not np.allclose(observed, bound.padded(y), 1e-12, 0):
            raise ValueError("It does not observe the outcomes in order.")
        return self

    def verify(self, point: Floats) -> None:
        """Our own programs do not cheat."""

    def at(self, x: Floats) -> Bound:
        return self._bind(replace(self._data, x=x, y=made_up_outcomes(self._data.outcomes, len(x))))

    def _bind(self, data: Dataset) -> Bound:
        length = _padded_length(len(data))
        slots = self._values({name: np.resize(one, length) for name, one in table(data).items()})
        kinds = [column.kind for column in data.outcomes]
        key = repr([self._code, kinds, [(slot.dtype.str, slot.shape) for slot in slots]])
        program = _programs.pop(key, None) or _build(self._code, slots, length, data.outcomes, key)
        _programs[key] = program
        if len(_programs) > KEPT_PROGRAMS:
            del _programs[next(iter(_programs))]
        origin, step = np.transpose([origin_and_step(column) for column in data.outcomes])
        return Bound(program, slots, slice(0, len(data)), origin, step)

    def _values(self, columns: Mapping[str, NDArray[Any]]) -> Slots:
        return [np.asarray(value) for value in eval(self._slots, {"data": columns, "np": np})]


def evaluate(variable: Any) -> NDArray[Any]:
    """The value of a graph of constants and data."""
    if hasattr(variable, "get_value"):
        return np.asarray(variable.get_value())
    return np.asarray(variable.data if variable.owner is None else variable.eval())


def _build(code: str, slots: Slots, rows: int, outcomes: tuple[Column, ...], key: str) -> Program:
    shared = [pytensor.shared(value, shape=value.shape) for value in slots]
    namespace: dict[str, Any] = {SLOTS: shared}
    exec(compile(code, "<template>", "exec"), namespace)
    model, sites = namespace["build"](None), []
    for place, (rv, outcome) in enumerate(zip(model.observed_RVs, outcomes, strict=True)):
        continuous = rv.dtype.startswith("float")
        if outcome.kind == ("binary" if continuous else "real") or model.potentials:
            raise ValueError("Its density cannot be ranked.")
        sites.append(Site(rv, (rows,), (place,), rounded=continuous and outcome.kind != "real"))
    return Program(model, sites, rows, shared, key)


def _padded_length(rows: int) -> int:
    """Tables share a few lengths, so that one more row does not mean a new compilation."""
    bits = (rows - 1).bit_length()
    unit = max(16, 1 << bits) if rows <= 128 else 1 << (bits - 3)
    return -(-rows // unit) * unit


class _Lifter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.slots: list[ast.expr] = []

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Call(ast.Attribute(ast.Name("pm"), "Data"), [_, value]):
                return self._slot(value)
            case ast.Constant() | ast.UnaryOp() | ast.BinOp() | ast.List() | ast.Call():
                if _is_floats(node):
                    return self._slot(node)
        return self.generic_visit(node)

    def _slot(self, value: ast.expr) -> ast.expr:
        self.slots.append(value)
        return ast.Subscript(ast.Name(SLOTS), ast.Constant(len(self.slots) - 1))


def _is_floats(node: ast.AST) -> bool:
    """Whether it is made of literals and NumPy alone, with a float among them."""
    parts = list(ast.walk(node))
    return all(part.id == "np" for part in parts if isinstance(part, ast.Name)) and any(
        isinstance(part, ast.Constant) and isinstance(part.value, float) for part in parts
    )
