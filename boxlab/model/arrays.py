"""The arrays that `build(data)` gets.

An index must be an integer, but integers overflow and truncate, and a label's position is not its
text. So numbers come as floats and labels as text, save in the columns where the model then fails.
"""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from boxlab.data.names import spelling
from boxlab.model.columns import LARGEST_WHOLE, ModelColumns, RowsChanged
from boxlab.model.labels import Label
from boxlab.model.whole_numbers import needed_integers

_FROM_PANDAS = {
    *("apply", "between", "cat", "eq", "factorize", "iloc", "map", "median", "ne", "nunique"),
    *("replace", "str", "unique", "value_counts"),
}
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.power, np.square, np.reciprocal, np.matmul)


@dataclass(frozen=True, eq=False)
class Arrays(Mapping[str, NDArray[Any]]):
    """`integers` and `changed`, which stand in for the table's columns, go by the headers."""

    columns: ModelColumns
    integers: Collection[str]
    changed: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)  # the headers of columns that have two forms

    def __getitem__(self, name: str) -> NDArray[Any]:
        numbers, header = self.columns[name], self.columns.table.find(name)
        numbers = self.changed.get(header, numbers).copy()
        if numbers.dtype.kind == "f":
            return numbers.view(Array)
        self.asked.append(header)
        if levels := self.columns.used[header].levels:
            codes = Codes(numbers, levels)
            return codes if header in self.integers else cast(Array, codes.as_text())
        return numbers.view(Whole) if header in self.integers else numbers.astype(float).view(Array)

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def arrays_for(columns: ModelColumns, build: Callable[[Arrays], object]) -> Arrays:
    """In the form in which `build` can use each column, and in the rows where none has a gap."""

    def attempt(integers: frozenset[str], asked: list[str]) -> None:
        build(Arrays(columns, integers, asked=asked))

    while True:  # each turn has fewer rows
        with suppress(RowsChanged), redirect_stderr(io.StringIO()):  # its prints are shown once
            return Arrays(columns, needed_integers(list(columns), attempt))


class Array(np.ndarray):
    """With the commonest methods of a Series, but no index that would align two slices."""

    @property
    def values(self) -> Self:
        return self

    def to_numpy(self, dtype: Any = None) -> Any:
        return self if dtype is None else self.astype(dtype)

    def isin(self, values: Iterable[Any]) -> Any:
        return np.isin(self, list(values)).view(Array)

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
        return _wrapped(array, Array)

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


class Whole(Array):
    """Integers whose arithmetic gives floats where integers cannot hold the result."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **keys: Any) -> Any:
        if any(hasattr(part, "known") for part in inputs):
            return NotImplemented  # an array that records its arithmetic takes over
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


class Codes(Whole):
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
        return labels[np.asarray(self, int)].view(Array)

    def astype(self, dtype: Any, *args: Any, **keys: Any) -> Any:
        is_number = pd.api.types.is_numeric_dtype(dtype)
        return (self.view(Whole) if is_number else self.as_text()).astype(dtype, *args, **keys)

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
    return value.as_text() if isinstance(value, Codes) else value


def _bare(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Array) else value


def _wrapped(result: Any, kind: type[Array] | None = None) -> Any:
    if not isinstance(result, np.ndarray):
        return result
    if not result.ndim:
        return result[()]
    return result.view(kind or (Whole if result.dtype.kind in "iu" else Array))
