"""A program `build(data)`, as the Apprentice writes them, as a NumPyro function of the design.

It is built once on its own data, with arrays that record the arithmetic done to them. Each array
that reaches the model is then known, by its values, as a function of the columns. A summary such
as a column's mean stays the number that it was.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, graph_inputs

from boxlab.errors import InputError
from boxlab.model.pymc.translation import NotByRow, Translation

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "absolute": abs,
    "add": operator.add,
    "divide": operator.truediv,
    "equal": pt.eq,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": pt.neq,
    "power": operator.pow,
    "remainder": operator.mod,
    "subtract": operator.sub,
}


def from_build(
    build: Callable[..., Any],
    data: Mapping[str, Any],
    design: Mapping[str, bool],
    outcomes: Sequence[str],
) -> Translation:
    """`design` says of each name whether its values are whole numbers."""
    for name in (*design, *outcomes):
        if name not in data:
            raise InputError(f"`read_data` gives no column {name!r}.")
    columns = {name: np.asarray(values) for name, values in dict(data).items()}
    rows = {
        name: pt.vector(dtype="int64" if is_whole else "float64")
        for name, is_whole in design.items()
    }
    known = _Known()
    model = build(columns | {name: known.traced(columns[name], row) for name, row in rows.items()})
    if not hasattr(model, "basic_RVs"):
        raise InputError("`build` must return a pm.Model.")

    sites: dict[str, Any] = {}
    codings = {}
    for name in outcomes:
        others = [each for each in model.observed_RVs if each not in sites.values()]
        sites[name], codings[name] = _site_of(name, columns[name], model, others)
    observed = set(ancestors([model.rvs_to_values[site] for site in sites.values()]))
    inputs = [each for each in model.data_vars if not each.owner and each not in observed]
    givens = known.matches({each: each.get_value() for each in inputs})
    table = {name: columns[name] for name in design}
    try:
        if givens:
            with suppress(NotByRow):
                return Translation(model, rows, table, givens, sites, codings)
        # The program uses some of the arrays themselves.
        constants = (c for c in graph_inputs(list(sites.values())) if isinstance(c, Constant))
        givens |= known.matches({constant: constant.data for constant in constants})
        return Translation(model, rows, table, givens, sites, codings)
    except (TypeError, IndexError, ValueError) as error:
        if isinstance(error, NotByRow):
            raise InputError(_UNTRACED) from error
        if isinstance(error, InputError):
            raise
        raise InputError(f"{_UNTRACED} ({str(error).splitlines()[0]})") from error


_UNTRACED = (
    "The model is not a function of one row of the design. Put each column into pm.Data as it is, "
    "transform it with pm.math, and give a column that indexes a range or a list as its design."
)


class _Known:
    """The arrays that were computed from the design's columns, each with its graph."""

    def __init__(self) -> None:
        self._arrays: list[_Traced] = []

    def traced(self, values: NDArray[Any], graph: Any) -> "_Traced":
        array = np.array(values).view(_Traced)
        array.graph, array.known = graph, self
        self._arrays.append(array)
        return array

    def graph_of(self, values: Any) -> Any:
        if getattr(values, "graph", None) is not None:
            return values.graph
        values = np.asarray(values)
        for array in self._arrays if values.ndim else ():
            if values.size == array.size and np.array_equal(values.ravel(), np.asarray(array)):
                return array.graph.dimshuffle([0 if n > 1 else "x" for n in values.shape])
        return None

    def _graph_like(self, values: NDArray[Any]) -> Any:
        """For what pandas computed out of sight: a column, or its log or square, rescaled."""
        for array in self._arrays if values.ndim == 1 and values.dtype.kind in "fiu" else ():
            column = np.asarray(array, float)
            forms = [(column, array.graph), (column**2, array.graph**2)]
            if column.min() > 0:
                forms.append((np.log(column), pt.log(array.graph)))
            for form, graph in forms:
                if line := _line_through(form, values):
                    return line[0] + line[1] * graph
        return None

    def matches(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        found = {}
        for variable, each in values.items():
            if (graph := self.graph_of(np.asarray(each))) is not None:
                is_real = variable.dtype.startswith("float")
                found[variable] = graph.astype("float64") if is_real else graph
            elif (graph := self._graph_like(np.asarray(each))) is not None:
                is_real = variable.dtype.startswith("float")
                found[variable] = graph if is_real else pt.round(graph).astype(variable.dtype)
        return found


class _Traced(np.ndarray[Any, Any]):
    graph: Any = None
    known: _Known

    def __array_finalize__(self, parent: Any) -> None:
        self.known = getattr(parent, "known", None)  # type: ignore[assignment]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(hasattr(each, "owner") for each in inputs):
            return NotImplemented  # PyTensor's own operator takes over
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        result = getattr(ufunc, method)(*map(_plain, inputs), **options)
        operation = _OPERATIONS.get(ufunc.__name__) or getattr(pt, ufunc.__name__, None)
        if method != "__call__" or operation is None or np.ndim(result) != 1:
            return result
        graphs = [self.known.graph_of(x) if np.ndim(x) else np.asarray(x)[()] for x in inputs]
        if any(graph is None for graph in graphs):
            return result
        return self.known.traced(result, operation(*map(pt.as_tensor, graphs)))


def _plain(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _Traced) else value


def _site_of(
    name: str, column: NDArray[Any], model: Any, sites: Sequence[Any]
) -> tuple[Any, tuple[float, float]]:
    """The variable that observes a column, maybe counted from its lowest value or as 0 and 1."""
    for site in sites:
        seen = model.rvs_to_values[site].eval(mode="FAST_COMPILE").astype(float)
        if np.array_equal(seen, column):
            return site, (0.0, 1.0)
        if line := _line_through(seen, column):
            return site, line
    raise InputError(f"No variable of the model observes the column {name!r}.")


def _line_through(x: NDArray[Any], y: NDArray[Any]) -> tuple[float, float] | None:
    """The intercept and slope that make `x` into `y`, if any do and neither is constant."""
    if x.shape != y.shape or not np.ptp(x) or not np.ptp(y):
        return None
    low, high = int(x.argmin()), int(x.argmax())
    slope = float((y[high] - y[low]) / (x[high] - x[low]))
    intercept = float(y[low] - slope * x[low])
    is_line = np.allclose(intercept + slope * x, y, rtol=0, atol=1e-9 * np.ptp(y))
    return (intercept, slope) if is_line else None
