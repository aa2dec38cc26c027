"""The arrays that `build(data)` gets.

An index must be an integer, but integers overflow and truncate, and a label's position is not its
text. So numbers come as floats and labels as text, save in the columns where the model then fails.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxlab.criticism.files.columns import LARGEST_WHOLE, Columns
from boxlab.data.names import spelling
from boxlab.errors import InputError
from boxlab.model.labels import Label

_MOST_TRIALS = 24
_FROM_PANDAS = {
    *("apply", "between", "cat", "eq", "factorize", "iloc", "map", "median", "ne", "nunique"),
    *("replace", "str", "unique", "value_counts"),
}
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.power, np.square, np.reciprocal, np.matmul)


class Arrays(Mapping[str, NDArray[Any]]):
    """`integers` and `changed`, which stand in for the table's columns, go by the headers."""

    def __init__(
        self,
        columns: Columns,
        integers: Collection[str],
        changed: Mapping[str, NDArray[Any]] | None = None,
    ) -> None:
        self._columns, self._integers, self._changed = columns, integers, changed or {}
        self.doubtful: dict[str, None] = {}  # the headers that were asked for and have two forms
        self.reads = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        numbers, header = self._columns[name], self._columns.table.find(name)
        self.reads += 1
        numbers = self._changed.get(header, numbers).copy()
        if numbers.dtype.kind == "f":
            return numbers.view(_Array)
        self.doubtful[header] = None
        if levels := self._columns.used[header].levels:
            codes = _Codes(numbers, levels)
            return codes if header in self._integers else cast(_Array, codes.as_text())
        return (
            numbers.view(_Whole) if header in self._integers else numbers.astype(float).view(_Array)
        )

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def needed_as_integers(columns: Columns, build: Callable[[Arrays], object]) -> frozenset[str]:
    """The columns without whose integers `build` raises. If none help, those that got furthest."""
    failed: dict[frozenset[str], int] = {}
    queue = [frozenset[str](), frozenset(columns)]
    for integers in queue:  # it grows as the model asks for more columns
        if _works(build, data := Arrays(columns, integers)):
            needed = integers.intersection(data.doubtful)
            for header in data.doubtful:
                fewer = needed - {header}
                if (
                    fewer != needed
                    and fewer not in failed
                    and _works(build, Arrays(columns, fewer))
                ):
                    needed = fewer
            return needed
        failed[integers] = data.reads
        for header in reversed(data.doubtful):
            if integers | {header} not in queue and len(queue) < _MOST_TRIALS:
                queue.append(integers | {header})
    return max(failed, key=lambda integers: (failed[integers], len(integers)))


def _works(build: Callable[[Arrays], object], data: Arrays) -> bool:
    try:
        build(data)
    except InputError:
        return False
    return True


class _Array(np.ndarray):
    """With the commonest methods of a Series, but no index that would align two slices."""

    @property
    def values(self) -> Self:
        return self

    def to_numpy(self, dtype: Any = None) -> Any:
        return self if dtype is None else self.astype(dtype)

    def isin(self, values: Iterable[Any]) -> Any:
        return np.isin(self, list(values)).view(_Array)

    def astype(self, dtype: Any, *args: Any, **keys: Any) -> Any:
        if isinstance(dtype, pd.CategoricalDtype) or (
            isinstance(dtype, str) and dtype == "category"
        ):
            return self._series().astype(dtype)
        return super().astype(dtype, *args, **keys)

    def __getattr__(self, name: str) -> Any:
        if name not in _FROM_PANDAS:
            raise AttributeError(f"A column is a NumPy array, which has no attribute {name!r}.")
        return getattr(self._series(), name)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return _wrapped(array, _Array)

    def _series(self) -> Any:
        values = self.tolist()
        return pd.Series([str(v) if isinstance(v, _Text | Label) else v for v in values])


class _Text(str):
    """A label, which is also its position wherever a number is asked for."""

    position: int

    def __new__(cls, text: str, position: int = 0) -> Self:
        label = super().__new__(cls, text)
        label.position = position
        return label

    def __eq__(self, other: object) -> Any:
        if isinstance(other, _Text):
            return str(self) == str(other)
        if isinstance(other, str):
            return spelling(str(self)) == spelling(str(other))
        return self.position == other

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    def __hash__(self) -> int:
        return super().__hash__()

    def __bool__(self) -> bool:
        return bool(self.position)

    def __int__(self) -> int:
        return self.position

    def __float__(self) -> float:
        return float(self.position)


class _Whole(_Array):
    """Integers whose arithmetic gives floats where integers cannot hold the result."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **keys: Any) -> Any:
        inputs = tuple(map(_bare, inputs))
        call = getattr(ufunc, method)
        if "out" in keys:
            call(*inputs, **keys | {"out": tuple(map(_bare, keys["out"]))})
            return keys["out"][0] if ufunc.nout == 1 else keys["out"]
        is_whole = all(
            np.isscalar(part) or isinstance(part, np.ndarray) for part in inputs
        ) and all(np.asarray(part).dtype.kind in "iu" for part in inputs)
        if not (is_whole and ufunc in _ARITHMETIC and method in ("__call__", "reduce")):
            return _wrapped(call(*inputs, **keys))
        exact = call(*(np.asarray(part, float) for part in inputs), **keys)
        fits = np.all((exact == np.rint(exact)) & (np.abs(exact) < LARGEST_WHOLE))
        return _wrapped(exact.astype(np.int64) if fits else exact)


class _Codes(_Whole):
    """Labels' positions, which also compare equal to the labels."""

    levels: tuple[str, ...]

    def __new__(cls, positions: NDArray[Any], levels: tuple[str, ...]) -> Self:
        codes = positions.view(cls)
        codes.levels = levels
        return codes

    def __array_finalize__(self, source: Any) -> None:
        self.levels = getattr(source, "levels", ())

    def as_text(self) -> Any:
        labels = np.array([_Text(text, place) for place, text in enumerate(self.levels)], object)
        return labels[np.asarray(self, int)].view(_Array)

    def astype(self, dtype: Any, *args: Any, **keys: Any) -> Any:
        is_number = pd.api.types.is_numeric_dtype(dtype)
        return (self.view(_Whole) if is_number else self.as_text()).astype(dtype, *args, **keys)

    def tolist(self) -> Any:
        return list(self) if self.ndim == 1 else super().tolist()

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        is_label = isinstance(found, np.integer) and 0 <= found < len(self.levels)
        return Label(int(found), self.levels[found]) if is_label else found

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **keys: Any) -> Any:
        if ufunc is np.invert and len(self.levels) == 2:  # as of False and True
            return self == 0
        if any(map(_is_text, inputs)):
            return getattr(ufunc, method)(*map(_as_text, inputs), **keys)
        return super().__array_ufunc__(ufunc, method, *inputs, **keys)

    def __array_function__(self, function: Any, types: Any, args: Any, keys: Any) -> Any:
        if function is np.isin and any(map(_is_text, args)):
            return np.isin(*map(_as_text, args), **keys)
        return super().__array_function__(function, types, args, keys)


def _is_text(value: object) -> bool:
    is_plain = isinstance(value, str | list | tuple | np.ndarray)
    return is_plain and np.asarray(value).dtype.kind in "UOT"


def _as_text(value: Any) -> Any:
    return value.as_text() if isinstance(value, _Codes) else value


def _bare(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, _Array) else value


def _wrapped(result: Any, kind: type[_Array] | None = None) -> Any:
    if not isinstance(result, np.ndarray):
        return result
    if not result.ndim:
        return result[()]
    return result.view(kind or (_Whole if result.dtype.kind in "iu" else _Array))
