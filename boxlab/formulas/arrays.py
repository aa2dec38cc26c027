"""Expressions evaluated on arrays, in double precision."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boxlab.errors import InputError
from boxlab.formulas.functions import FUNCTIONS
from boxlab.formulas.tree import Expression, ExpressionError

Observer = Callable[[Expression, list[Any], Any], None]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda *terms: reduce(np.add, terms),
    "mul": lambda *factors: reduce(np.multiply, factors),
    "div": np.divide,
    "neg": lambda x: 0 - x,  # a negative zero would cross a complex branch cut
    "pow": np.power,
    "pi": lambda: np.pi,
    "imaginary": lambda: 1j,
    "infinity": lambda: np.inf,
    **{name: function.array for name, function in FUNCTIONS.items() if function.array},
}


def evaluate(expression: Expression, values: Mapping[str, ArrayLike]) -> NDArray[np.float64]:
    """One value per point: NaN where it is complex or undefined, and infinite where it overflows.

    The result has the shape that all of `values` broadcast to, used or not.
    """
    result = compute(expression, _columns(expression, values))
    return np.where(np.imag(result) == 0, np.real(result), np.nan)


def faults(expression: Expression, values: Mapping[str, ArrayLike]) -> NDArray[np.str_]:
    """For each point "complex", "infinite" or "undefined", or "" if its value is a real number."""
    real = evaluate(expression, values)
    unreal = np.isfinite(compute(expression, _columns(expression, values), complex))
    cases = [np.isfinite(real), np.isinf(real), unreal]
    return np.select(cases, ["", "infinite", "complex"], "undefined")


def is_computable(expression: Expression) -> bool:
    """Whether NumPy or SciPy has all of its functions."""
    leaves = ("symbol", "integer", "decimal")
    return all(node.op in _OPERATIONS or node.op in leaves for node in expression.walk())


def compute(
    expression: Expression,
    columns: Mapping[str, NDArray[Any]],
    kind: type = float,
    observe: Observer | None = None,
) -> NDArray[Any]:
    """Values in real or complex arithmetic. `observe` sees each operation and its result."""

    def visit(node: Expression) -> Any:
        if node.op == "symbol":
            return np.asarray(columns[node.value], kind)
        if node.op in ("integer", "decimal"):
            return np.asarray(float(Decimal(node.value)), kind)
        if node.op not in _OPERATIONS:
            raise ExpressionError(f"{node.value or node.op} cannot be evaluated on arrays.")
        args = [visit(arg) for arg in node.args]
        try:
            result = _OPERATIONS[node.op](*args)
        except TypeError:  # a function of real numbers only
            args = [np.where(np.imag(arg) == 0, np.real(arg), np.nan) for arg in args]
            result = _OPERATIONS[node.op](*args)
        if observe and args:
            observe(node, args, result)
        return np.asarray(result, complex if kind is complex else None)

    with np.errstate(all="ignore"):
        shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
        return np.broadcast_to(visit(expression), shape)


def _columns(expression: Expression, values: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    if missing := [name for name in expression.symbols if name not in values]:
        raise InputError(f"The formula needs a value for {', '.join(missing)}.")
    try:
        columns = {name: np.asarray(column, float) for name, column in values.items()}
        np.broadcast_shapes(*(column.shape for column in columns.values()))
    except (TypeError, ValueError) as error:
        raise InputError(f"The values must be numbers in arrays of one shape: {error}") from error
    return columns
