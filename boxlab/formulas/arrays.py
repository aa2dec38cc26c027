"""Formulas evaluated on arrays, in double precision, and how well their values fit data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from operator import itemgetter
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


def as_function(expression: Expression, names: Sequence[str]) -> Callable[[NDArray[Any]], Any]:
    """Of one point, in the order of `names`. For a solver, it is far quicker than `compute`."""
    if expression.op == "symbol":
        return itemgetter(names.index(expression.value))
    if not expression.symbols:
        value = compute(expression, {})[()]
        return lambda point: value
    operation, parts = _OPERATIONS[expression.op], [as_function(a, names) for a in expression.args]
    return lambda point: operation(*[part(point) for part in parts])


def _columns(expression: Expression, values: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    if missing := [name for name in expression.symbols if name not in values]:
        raise InputError(f"The formula needs a value for {', '.join(missing)}.")
    try:
        columns = {name: np.asarray(column, float) for name, column in values.items()}
        np.broadcast_shapes(*(column.shape for column in columns.values()))
    except (TypeError, ValueError) as error:
        raise InputError(f"The values must be numbers in arrays of one shape: {error}") from error
    return columns


@dataclass(frozen=True)
class FitMeasures:
    """A measure is None where it is undefined or overflows, as R² is for constant observations."""

    r2: float | None
    mse: float | None
    nmse: float | None  # MSE over the observations' variance
    kendall_tau: float | None  # tau-b
    mape: float | None  # a fraction, over the observations that are not zero
    points: int
    failures: int  # points whose prediction is complex, infinite or undefined


def fit_measures(observed: ArrayLike, predicted: ArrayLike) -> FitMeasures:
    """Measures over all points, so that failing at the hard ones gains nothing.

    A failed prediction is charged the error of the observation farthest from its own, or the
    worst error of the others if that is larger. In tau, each pair that holds one is discordant.
    """
    from scipy.stats import kendalltau  # slow to import

    truth, guess = np.asarray(observed, float).ravel(), np.asarray(predicted, complex).ravel()
    if len(truth) != len(guess):
        raise InputError(f"There are {len(truth)} observations but {len(guess)} predictions.")
    if not np.isfinite(truth).all():
        raise InputError("Every observation must be a finite number.")
    good = np.isfinite(guess) & (guess.imag == 0)
    points, kept = len(truth), int(good.sum())
    if not kept:
        return FitMeasures(None, None, None, None, None, points, points)

    with np.errstate(all="ignore"):
        errors = np.abs(guess.real - truth)
        farthest = np.maximum(truth.max() - truth, truth - truth.min())
        errors = np.where(good, errors, np.maximum(farthest, errors[good].max()))
        unit = np.abs(truth).max()  # so that the squares of values like 1e-200 do not vanish
        nmse = np.mean((errors / unit) ** 2) / np.var(truth / unit)
        shares = errors[truth != 0] / np.abs(truth[truth != 0])
        tau = kendalltau(truth[good], guess.real[good]).statistic if kept > 1 else np.nan
        sound_pairs = kept * (kept - 1) / max(points * (points - 1), 1)
        return FitMeasures(
            r2=_finite(1 - nmse),
            mse=_finite(np.mean(errors**2)),
            nmse=_finite(nmse),
            kendall_tau=_finite(tau * sound_pairs - (1 - sound_pairs)),
            mape=_finite(shares.mean()) if len(shares) else None,
            points=points,
            failures=points - kept,
        )


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
