"""The design space that a model file declares."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real as Number
from typing import Any

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.core.reading import as_text, count_of, quote, read_numbers
from boxlab.core.space import MAX_CHOICES, Design, Space, neutral_names
from boxlab.errors import InputError, unknown_name
from boxlab.model.spaces import Box, Integer, Real

_LARGEST = 1e100  # as `read_numbers` allows
_DECADES = 10  # below a range's width, down to which values near 0 are searched


@dataclass(frozen=True)
class Choices:
    """One of some numbers, which the model gets as they are, or of some labels."""

    values: tuple[Any, ...]

    @property
    def are_labels(self) -> bool:
        return any(isinstance(value, str) for value in self.values)

    def column(self, name: str) -> Column:
        if self.are_labels:
            return Column(name, "category", levels=self.values)
        return Column(name, "real", min(self.values), max(self.values))

    def describe(self) -> str:
        return "one of " + ", ".join(map(str, self.values))

    def json_schema(self) -> dict[str, Any]:
        return {"type": "string" if self.are_labels else "number", "enum": list(self.values)}

    def from_unit(self, share: float) -> Any:
        return self.values[min(int(share * len(self.values)), len(self.values) - 1)]

    def find(self, value: object) -> Any:
        if not self.are_labels:
            numbers = read_numbers(value)
            return next((v for v in self.values if numbers == [v]), None)
        typed = str(value).strip()
        close = [label for label in self.values if label.casefold() == typed.casefold()]
        if typed in self.values or len(close) == 1:
            return typed if typed in self.values else close[0]
        raise unknown_name("choice", typed, self.values)


Field = Real | Integer | Choices


def is_whole(field: Field) -> bool:
    """Whether the model gets it as an integer, which can index."""
    if isinstance(field, Choices):
        return not any(isinstance(value, float) for value in field.values)
    return isinstance(field, Integer)


class DeclaredSpace(Space):
    """Named fields, with an optional constraint. A design is a dict.

    `read` lets a real number lie outside its range, since past measurements may. `parse` does not.
    """

    def __init__(self, declared: object, constraint: Callable[..., Any] | None = None) -> None:
        declared = declared.fields if isinstance(declared, Box) else declared
        if not isinstance(declared, Mapping) or not declared:
            raise InputError('`design` must be a dict such as {"dose": (0.0, 10.0)}.')
        self.fields = {str(name): _field(name, value) for name, value in declared.items()}
        self.columns = tuple(field.column(name) for name, field in self.fields.items())
        self.dim, self._constraint = len(self.fields), constraint

    def read(self, value: object) -> Design:
        design = {}
        for place, (name, given) in enumerate(zip(self.fields, self._parts(value), strict=True), 1):
            field = self.fields[name]
            if isinstance(field, Choices):
                design[name] = field.find(given)
            else:
                lenient = replace(field, bounded=False) if isinstance(field, Real) else field
                numbers = read_numbers(given)
                design[name] = lenient.accept(numbers[0]) if len(numbers) == 1 else None
            if design[name] is None:
                raise _outside(place, field, given)
        return design

    def read_inputs(self, values: object) -> Floats:
        """An array of real variables needs no reading one by one, unless it has a fault."""
        is_real = all(isinstance(field, Real) for field in self.fields.values())
        if is_real and type(values) is np.ndarray and values.dtype.kind in "fiu":
            rows = np.asarray(values[:, None] if values.ndim == 1 else values, float)
            if rows.shape[1:] == (self.dim,) and np.all(np.abs(rows) < _LARGEST):
                return rows
        return super().read_inputs(values)

    def parse(self, value: object) -> Design:
        design = super().parse(value)
        for place, (field, given) in enumerate(
            zip(self.fields.values(), design.values(), strict=True), 1
        ):
            if isinstance(field, Real) and field.accept(given) is None:
                raise _outside(place, field, given)
        if not self.allows(design):
            raise InputError("That input is not allowed.")
        return design

    def allows(self, design: Design) -> bool:
        is_free = self._constraint is None or bool(self._constraint(**design))
        return is_free and super().allows(design)

    def format(self, design: Design) -> str:
        parts = [repr(value) for value in design.values()]
        return parts[0] if self.dim == 1 else f"[{', '.join(parts)}]"

    def json_parts(self) -> dict[str, dict[str, Any]]:
        pairs = zip(self.columns, self.fields.values(), strict=True)
        return {column.name: field.json_schema() for column, field in pairs}

    def inputs(self, design: Design) -> tuple[float, ...]:
        return tuple(
            float(column.levels.index(value) if isinstance(value, str) else value)
            for column, value in zip(self.columns, design.values(), strict=True)
        )

    def from_unit(self, point: Floats) -> Design:
        shares = zip(self.fields.items(), point.tolist(), strict=True)
        return {name: _value_at(field, share) for (name, field), share in shares}

    def small_points(self, size: int, rng: np.random.Generator) -> Floats:
        """Near 0, on a log scale: a dose or a time may span many decades."""
        if np.isnan(zeros := self._zeros).all():
            return super().small_points(size, rng)
        extra = rng.random((size, self.dim))
        strata = rng.permuted(np.indices(extra.shape)[0], axis=0) + rng.random(extra.shape)
        offsets = 10 ** (-1.5 - (_DECADES - 1.5) * strata / len(extra))
        is_down = (zeros == 1) | (zeros > 0) & (rng.random(extra.shape) < 0.5)
        near = np.clip(zeros + np.where(is_down, -offsets, offsets), 0, 1)
        is_moved = ~np.isnan(near) & (rng.random(extra.shape) < max(0.5, 1 / self.dim))
        return np.where(is_moved, near, extra)

    def step_sizes(self, points: Floats) -> Floats:
        """Near 0, in proportion to the value. Labels have no order, so they take long steps."""
        distances = np.abs(points - self._zeros)
        usual = [8.0 if getattr(f, "are_labels", False) else 1.0 for f in self.fields.values()]
        return np.where(distances > 0, np.minimum(1.0, 10 * distances), usual)

    @cached_property
    def _zeros(self) -> Floats:
        """Where 0 lies in the unit cube, or NaN if it is far from a variable's range."""
        ranges = [None if isinstance(f, Choices) else (f.low, f.high) for f in self.fields.values()]
        zeros = np.array([r[0] / (r[0] - r[1]) if r and r[0] < r[1] else np.nan for r in ranges])
        return np.where(np.abs(zeros - 0.5) < 0.51, zeros.clip(0, 1), np.nan)

    def to_unit(self, values: Floats) -> Floats:
        ranges = {name: f for name, f in self.fields.items() if not isinstance(f, Choices)}
        return Box(**ranges).to_unit(values) if len(ranges) == self.dim else super().to_unit(values)

    def every_design(self) -> list[Design] | None:
        options: list[Sequence[Any]] = [
            field.values if isinstance(field, Choices) else range(field.low, field.high + 1)
            for field in self.fields.values()
            if not isinstance(field, Real)
        ]
        if len(options) < self.dim or math.prod(map(len, options)) > MAX_CHOICES:
            return None
        return [
            dict(zip(self.fields, values, strict=True)) for values in itertools.product(*options)
        ]

    def describe(self, named: bool) -> str:
        rules = zip(self._names(named), self.fields.values(), strict=True)
        details = "; ".join(f"{name} is {field.describe()}" for name, field in rules)
        limit = " Not every input in these ranges is allowed." if self._constraint else ""
        return f"An input is {self._pattern(named)}, where {details}.{limit}"

    def state(self, design: Design, named: bool) -> str:
        return f"{self._pattern(named)} = {self.format(design)}"

    def _names(self, named: bool) -> list[str]:
        return list(self.fields) if named else neutral_names("x", self.dim)

    def _pattern(self, named: bool) -> str:
        names = ", ".join(self._names(named))
        return names if self.dim == 1 else f"[{names}]"

    def _parts(self, value: object) -> Sequence[object]:
        if isinstance(value, Mapping):
            for name in value:
                if name not in self.fields:
                    raise unknown_name("design variable", name, self.fields)
            value = [value[name] for name in self.fields if name in value]
        elif isinstance(value, str):
            found = re.findall(r"""'([^']*)'|"([^"]*)"|([^,\[\]\s][^,\[\]]*)""", as_text(value))
            value = ["".join(groups).strip() for groups in found]
        elif hasattr(value, "tolist"):
            value = value.tolist()
        parts = value if isinstance(value, list | tuple) else [value]
        if len(parts) != self.dim:
            raise InputError(f"An input has {count_of(self.dim, 'value')}, not {len(parts)}.")
        return parts


def _value_at(field: Field, share: float) -> Any:
    """A real value near 0 keeps four digits of its own, however wide its range is."""
    if type(field) is Real:
        width = field.high - field.low
        exact = field.low + share * width
        if 1e-13 * width < abs(exact) < 0.01 * width and field.low < exact < field.high:
            return field.accept(float(f"{exact:.4g}")) or exact
    return field.from_unit(share)


def _outside(place: int, field: Field, given: object) -> InputError:
    return InputError(f"Value {place} of the input must be {field.describe()}, not {quote(given)}.")


def _field(name: object, value: Any) -> Field:
    if isinstance(value, Real | Integer):
        return value
    if isinstance(value, range) and value.step == 1 and value:
        return Integer(value.start, value.stop - 1)
    if isinstance(value, tuple) and len(value) == 2 and all(isinstance(v, Number) for v in value):
        try:
            return Real(float(value[0]), float(value[1]))
        except InputError as error:
            raise InputError(f"design[{name!r}]: {error}") from None
    values = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(values, list | tuple | range) and values:
        if all(isinstance(v, str) for v in values):
            return Choices(tuple(dict.fromkeys(values)))
        if all(isinstance(v, Number) and math.isfinite(v) for v in values):
            plain = (int(v) if hasattr(v, "__index__") else float(v) for v in values)
            return Choices(tuple(dict.fromkeys(plain)))
    raise InputError(
        f"design[{name!r}] must be (low, high), a range, or a list of numbers or of labels, "
        f"not {quote(value)}."
    )
