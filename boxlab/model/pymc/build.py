"""A program `build(data)`, as the Apprentice writes them, as a NumPyro function of the design.

It is built once on its own data, with arrays that record the arithmetic done to them. Each array
that reaches the model is then known, by its values, as a function of the columns. A summary such
as a column's mean stays the number that it was.
"""

import operator
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs

from boxlab.errors import InputError
from boxlab.model.arrays import Array, Codes, Whole
from boxlab.model.conversions import never_compared_as_numbers
from boxlab.model.pymc.graphs import in_python, input_data, observed_values
from boxlab.model.pymc.translation import NotByRow, Translation
from boxlab.model.spaces import Choices, DeclaredSpace, is_whole
from boxlab.model.validity import trial_designs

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
    space: DeclaredSpace,
    outcomes: Sequence[str],
) -> Translation:
    """In `data`, a label may be given by its position."""
    for name in (*space.fields, *outcomes):
        if name not in data:
            raise InputError(f"Its data have no column {name!r}.")
    columns = {name: _numbers(data[name]) for name in (*space.fields, *outcomes)}
    rows = {
        name: pt.vector(dtype="int64" if is_whole(field) else "float64")
        for name, field in space.fields.items()
    }
    tried = np.transpose([*map(space.inputs, trial_designs(space))])
    known = _Known({row: x.astype(row.dtype) for row, x in zip(rows.values(), tried, strict=True)})
    given: dict[str, Any] = {}
    for name, field in space.fields.items():
        given[name] = known.column(columns[name], rows[name])
        if isinstance(field, Choices) and field.are_labels:
            known.labels(name, columns[name], rows[name], field.values)
            is_ready = isinstance(data[name], Array)
            given[name] = data[name] if is_ready else Codes(columns[name], field.values)
    with never_compared_as_numbers({n: x.levels for n, x in given.items() if isinstance(x, Codes)}):
        # pandas takes only a dict for columns. A table's are read on use, and so cannot be copied.
        model = build(data | given if isinstance(data, dict) else ChainMap(given, data))  # type: ignore[arg-type]

    sites: dict[str, Any] = {}
    codings = {}
    for name in outcomes:
        others = [each for each in model.observed_RVs if each not in sites.values()]
        sites[name], codings[name] = _site_of(name, columns[name], model, others)
    givens = known.matches({each: each.get_value() for each in input_data(model)})
    table = {name: columns[name] for name in rows}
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
    "transform it with pm.math, and give a column that indexes a range or a list as its design. "
    "A model.py from `discover` with censoring, gaps or autoregressive errors can be used only as "
    "its folder stores it: without --about, --set, --tolerance, or an edit outside `design`."
)


class _Known:
    """The arrays that were computed from the design's columns, each with its graph.

    `tried` has values over the whole design space for each column's graph.
    """

    def __init__(self, tried: Mapping[Any, NDArray[Any]]) -> None:
        self._tried = tried
        self._arrays: list[_Traced] = []
        self._columns: list[_Traced] = []
        self._labels: list[tuple[NDArray[Any], Any]] = []  # positions, and their graph

    def column(self, values: NDArray[Any], graph: Any) -> "_Traced":
        self._columns.append(self.traced(values, graph))
        return self._columns[-1]

    def labels(self, name: str, positions: NDArray[Any], graph: Any, levels: Sequence[str]) -> None:
        absent = [label for place, label in enumerate(levels) if place not in positions]
        if not absent:
            self._labels.append((positions, graph))
        elif len(levels) - len(absent) <= 2:  # then positions look like an indicator
            raise InputError(f"No row has {absent[0]!r} as {name!r}, to show what it does.")

    def traced(self, values: NDArray[Any], graph: Any) -> "_Traced":
        array = np.array(values).view(_Traced)
        array.graph, array.known = graph, self
        self._arrays.append(array)
        return array

    def _same(self, values: NDArray[Any]) -> Any:
        graphs = [
            array.graph
            for array in (self._arrays if values.ndim else ())
            if values.size == array.size and np.array_equal(values.ravel(), np.asarray(array))
        ]
        if not graphs:
            return None
        # Such as x and x², where x is 0 or 1 in every row.
        first, *others = map(self._at_tried, graphs) if len(graphs) > 1 else graphs
        if not all(np.allclose(first, other, atol=0, equal_nan=True) for other in others):
            raise InputError(
                "Two different functions of the design have the same values in every row, so the "
                "table does not show which one the model uses. Give it more varied rows."
            )
        return graphs[0].dimshuffle([0 if n > 1 else "x" for n in values.shape])

    def matches(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        found = {}
        for variable, each in values.items():
            if (graph := self.graph_of(np.asarray(each))) is None:
                continue
            if variable.dtype.startswith("float"):
                found[variable] = graph.astype("float64")
            else:
                is_real = graph.dtype.startswith("float")
                found[variable] = pt.round(graph).astype(variable.dtype) if is_real else graph
        return found

    def graph_of(self, values: Any) -> Any:
        if getattr(values, "graph", None) is not None:
            return values.graph
        if (graph := self._same(values := np.asarray(values))) is not None:
            return graph
        if values.dtype.kind not in "fiub" or values.shape[:1] != self._columns[0].shape:
            return None
        if values.ndim == 2 and np.ptp(values.astype(float), axis=0).any():  # a design matrix
            ones = pt.ones_like(self._columns[0].graph, "float64")
            parts = [self.graph_of(v) if np.any(v != v[0]) else v[0] * ones for v in values.T]
            return None if any(part is None for part in parts) else pt.stack(parts, axis=1)
        if values.ndim != 1 or np.all(values == values[0]):
            return None
        graph = self._by_label(values)
        return self._rescaled(values.astype(float)) if graph is None else graph

    def _by_label(self, values: NDArray[Any]) -> Any:
        """For what was computed from labels in any way, unless another column explains it too."""
        few = [c for c in map(np.asarray, self._columns) if 2 * len(np.unique(c)) <= len(c)]
        if sum(_determines(column, values) for column in few) > 1:
            return None
        for positions, graph in self._labels:
            levels, first = np.unique(positions, return_index=True)
            if len(levels) < len(positions) and _determines(positions, values):
                return pt.constant(values[first])[graph]
        return None

    def _rescaled(self, values: NDArray[Any]) -> Any:
        """For what pandas computed out of sight: a column, or its log or square, rescaled."""
        for array in self._arrays:
            column = np.asarray(array, float)
            forms = [(column, array.graph), (column**2, array.graph**2)]
            if column.min() > 0:
                forms.append((np.log(column), pt.log(array.graph)))
            for form, graph in forms:
                # Any function of two values is a line.
                if (line := _line_through(form, values)) and (
                    len(np.unique(column)) > 2 or np.isin(self._at_tried(array.graph), column).all()
                ):
                    return line[0] + line[1] * graph
        return None

    def _at_tried(self, graph: Any) -> Any:
        with np.errstate(all="ignore"):
            return in_python(list(self._tried), 1.0 * graph)(*self._tried.values())


class _Traced(Array):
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
        return self._recorded(result, operation, inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keys: Any) -> Any:
        result = super().__array_function__(function, types, args, keys)
        is_choice = function is np.where and len(args) == 3 and np.ndim(result) == 1
        return self._recorded(result, pt.switch, args) if is_choice else result

    def _recorded(self, result: Any, operation: Callable[..., Any], inputs: Sequence[Any]) -> Any:
        graphs = [self.known.graph_of(x) if np.ndim(x) else np.asarray(x)[()] for x in inputs]
        if any(graph is None for graph in graphs):
            return result
        return self.known.traced(result, operation(*map(pt.as_tensor, graphs)))


def _plain(value: Any) -> Any:
    if not isinstance(value, _Traced):
        return value
    return np.asarray(value).view(Whole if value.dtype.kind in "iu" else np.ndarray)


def _numbers(column: Any) -> NDArray[Any]:
    values = np.asarray(column)
    return values.astype(int) if values.dtype == object else values


def _determines(keys: NDArray[Any], values: NDArray[Any]) -> bool:
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return np.array_equal(values[first][groups], values)


def observed_columns(model: Any, columns: Mapping[str, NDArray[Any]]) -> list[str]:
    """For each observed variable the column that it has, maybe rescaled."""
    found = []
    for site in model.observed_RVs:
        seen = observed_values(model, site).astype(float)
        same = [name for name, column in columns.items() if np.array_equal(seen, column)]
        names = same or [name for name, column in columns.items() if _line_through(seen, column)]
        if not names:
            raise InputError(
                f"The site {site.name!r} must observe a whole column, as it is or rescaled. "
                "For a logarithm, use pm.LogNormal."
            )
        found.append(site.name if site.name in names else names[0])
    return found


def _site_of(
    name: str, column: NDArray[Any], model: Any, sites: Sequence[Any]
) -> tuple[Any, tuple[float, float]]:
    """The variable that observes a column, maybe counted from its lowest value or as 0 and 1."""
    for site in sites:
        seen = observed_values(model, site).astype(float)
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
