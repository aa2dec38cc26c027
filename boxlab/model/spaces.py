"""Design spaces: boxes of numbers, and the space that a model file declares."""

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real as Number
from typing import Any, Self

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.core.reading import as_text, count_of, quote, read_numbers
from boxlab.core.space import MAX_CHOICES, Design, Space, neutral_names
from boxlab.errors import InputError, unknown_name
from boxlab.model.region import Region

_LARGEST = 1e100  # as `read_numbers` allows
_DECADES = 10  # below a range's width, down to which values near 0 are searched
_PROBES = 256  # random designs, of which under `_FEW` are allowed in a thin region
_FEW = 8
_HALVINGS = 10
_LAST_TRIES = 20_000


@dataclass(frozen=True)
class Real:
    """A number from `low` to `high`.

    `exclusive` leaves out the ends. With `bounded=False` any number is valid, and the range is only
    the box in which designs are drawn and searched.
    """

    low: float
    high: float
    exclusive: bool = False
    bounded: bool = True
    is_real = True

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise InputError(f"A range must be finite and rising, not {self.low} to {self.high}.")

    def column(self, name: str) -> Column:
        return Column(name, "real", self.low, self.high)

    def describe(self) -> str:
        if not self.bounded:
            return "a real number"
        if self.exclusive:
            return f"a number strictly between {self.low:g} and {self.high:g}"
        return f"a number from {self.low:g} to {self.high:g}"

    def json_schema(self) -> dict[str, Any]:
        limits = {"minimum": self.low, "maximum": self.high} if self.bounded else {}
        return {"type": "number", **limits}

    def accept(self, number: float) -> float | None:
        is_inside = self.low < number < self.high
        is_end = number in (self.low, self.high) and not self.exclusive
        return number if is_inside or is_end or not self.bounded else None

    def from_unit(self, share: float) -> float:
        decimals, margin = self._grain
        number = round(self.low + margin + share * (self.high - self.low - 2 * margin), decimals)
        return float(min(max(number, self.low), self.high))

    @cached_property
    def _grain(self) -> tuple[int, float]:
        """The decimals of a design, and how far it stays from an end."""
        decimals = 4 - math.floor(math.log10(self.high - self.low))
        return decimals, 10.0**-decimals if self.exclusive else 0.0

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that may be chosen."""
        return (self.from_unit(0), self.from_unit(1)) if self.exclusive else (self.low, self.high)

    def snap(self, number: float, digits: int = 4) -> float:
        """A short decimal in the range: `digits` below its width, or near 0 of its own."""
        (low, high), width = self.ends, self.high - self.low
        if 5e-11 * width < abs(number) < 0.01 * width:
            number = float(f"{number:.{digits}g}")
        elif low < number < high:
            number = round(number, digits - math.floor(math.log10(width)))
        return float(min(max(number, low), high)) + 0.0


@dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`."""

    low: int
    high: int
    is_real = False

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise InputError(f"A range must rise, not run from {self.low} to {self.high}.")

    def column(self, name: str) -> Column:
        if (self.low, self.high) == (0, 1):
            return Column(name, "binary", 0, 1)
        return Column(name, "count" if self.low >= 0 else "real", self.low, self.high)

    def describe(self) -> str:
        return f"a whole number from {self.low} to {self.high}"

    def json_schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.low, "maximum": self.high}

    def accept(self, number: float) -> int | None:
        return int(number) if number.is_integer() and self.low <= number <= self.high else None

    def from_unit(self, share: float) -> int:
        return min(self.high, self.low + int(share * (self.high - self.low + 1)))

    @property
    def ends(self) -> tuple[int, int]:
        return self.low, self.high

    def snap(self, number: float, digits: int = 4) -> int:
        return min(max(round(number), self.low), self.high)


class Index(Integer):
    """One of `size` unordered things, counted from 0."""

    def __init__(self, size: int) -> None:
        super().__init__(0, size - 1)

    def column(self, name: str) -> Column:
        return Column(name, "category", levels=tuple(map(str, range(self.high + 1))))


class _Ranges(Space):
    """Named fields. With `has_small_scales`, values near 0 are searched on a log scale too."""

    fields: Mapping[str, Any]
    has_small_scales = False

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

    @property
    def _zeros(self) -> Floats:
        """Where 0 lies in the unit cube, or NaN if it is far from a variable's range."""
        if not self.has_small_scales:
            return np.full(self.dim, np.nan)
        ranges = [None if isinstance(f, Choices) else (f.low, f.high) for f in self.fields.values()]
        zeros = np.array([r[0] / (r[0] - r[1]) if r and r[0] < r[1] else np.nan for r in ranges])
        return np.where(np.abs(zeros - 0.5) < 0.51, zeros.clip(0, 1), np.nan)


class Box(_Ranges):
    """Named numbers. A design is a bare number if there is one, and a list if there are several."""

    def __init__(self, /, **fields: Real | Integer) -> None:
        self.fields: Mapping[str, Real | Integer] = fields
        self.columns = tuple(field.column(name) for name, field in fields.items())
        self.dim = len(fields)

    def read(self, value: object) -> Design:
        accepted = []
        for place, (number, field) in enumerate(
            zip(self.numbers(value), self.fields.values(), strict=True), start=1
        ):
            accepted.append(field.accept(number))
            if accepted[-1] is None:
                subject = "The input" if self.dim == 1 else f"Number {place} of the input"
                raise InputError(f"{subject} must be {field.describe()}, not {number:.12g}.")
        return self._pack(accepted)

    def numbers(self, value: object) -> list[float]:
        if isinstance(value, Mapping) and set(value) == set(self.fields):
            value = [value[name] for name in self.fields]
        numbers = read_numbers(value)
        if len(numbers) != self.dim:
            raise InputError(f"An input has {count_of(self.dim, 'number')}, not {len(numbers)}.")
        return numbers

    def format(self, design: Design) -> str:
        return str(design)

    def json_parts(self) -> dict[str, dict[str, Any]]:
        return {name: field.json_schema() for name, field in self.fields.items()}

    def named(self, design: Design) -> dict[str, Any]:
        return dict(zip(self.fields, [design] if self.dim == 1 else design, strict=True))

    def inputs(self, design: Design) -> tuple[float, ...]:
        return (float(design),) if self.dim == 1 else tuple(map(float, design))

    def from_unit(self, point: Floats) -> Design:
        pairs = zip(self.fields.values(), point.tolist(), strict=True)
        if self.has_small_scales:
            return self._pack([_value_at(field, share) for field, share in pairs])
        return self._pack([field.from_unit(share) for field, share in pairs])

    def to_unit(self, values: Floats) -> Floats:
        if self.dim > 1 and (values.ndim == 1 or values.shape[-1] != self.dim):
            return super().to_unit(values)
        low, high = np.transpose([(field.low, field.high) for field in self.fields.values()])
        points = (values.reshape(-1, self.dim) - low) / np.where(high > low, high - low, 1)
        return np.asarray(points[np.all((points >= 0) & (points <= 1), axis=1)])

    def every_design(self) -> list[Design] | None:
        ranges = [range(f.low, f.high + 1) for f in self.fields.values() if isinstance(f, Integer)]
        if len(ranges) < self.dim or math.prod(map(len, ranges)) > MAX_CHOICES:
            return None
        return [self._pack(list(numbers)) for numbers in itertools.product(*ranges)]

    def describe(self, named: bool) -> str:
        rules = [field.describe() for field in self.fields.values()]
        if self.dim == 1:
            return f"An input is {rules[0]}."
        pairs = zip(self.names(named), rules, strict=True)
        details = "; ".join(f"{name} is {rule}" for name, rule in pairs)
        return f"An input is a list [{', '.join(self.names(named))}], where {details}."

    def state(self, design: Design, named: bool) -> str:
        names = ", ".join(self.names(named))
        return f"{names if self.dim == 1 else f'[{names}]'} = {self.format(design)}"

    def anonymous(self) -> Self:
        twin = super().anonymous()
        twin.fields = dict(zip(self.names(False), self.fields.values(), strict=True))
        return twin

    def names(self, named: bool) -> list[str]:
        return list(self.fields) if named else neutral_names("x", self.dim)

    def _pack(self, numbers: list[Any]) -> Design:
        return numbers[0] if self.dim == 1 else numbers


class Roster(Box):
    """Listed cases with known features. A design is a case's index; the model gets its features."""

    def __init__(self, features: Box, cases: Sequence[Design]) -> None:
        super().__init__(index=Index(len(cases)))
        self.features, self.cases, self.columns = features, list(cases), features.columns

    def inputs(self, design: Design) -> tuple[float, ...]:
        return self.features.inputs(self.cases[design])

    def anonymous(self) -> Self:
        twin = super().anonymous()
        twin.features = self.features.anonymous()
        return twin

    def every_design(self) -> list[Design]:
        return list(range(len(self.cases)))

    def describe(self, named: bool) -> str:
        header = f"{super().describe(named)} It picks one of these cases, listed as "
        header += f"index: [{', '.join(self.features.names(named))}]."
        rows = (f"{i}: {self.features.format(case)}" for i, case in enumerate(self.cases))
        return "\n".join([header, *rows])


class Controls(Box):
    """The inputs of a system that carries its state from step to step. The outcome is that state.

    `start` names the state's numbers in the outcome's order, with their first values. The model
    takes them by name beside the design: from the second step on, they are the last outcome.
    """

    def __init__(self, start: Mapping[str, float], /, **fields: Real | Integer) -> None:
        super().__init__(**fields)
        if not start or set(start) & set(fields):
            raise InputError("The state needs names of its own, with their first values.")
        self.carried = tuple(map(float, start.values()))
        self.columns += tuple(map(Column, start))

    def inputs(self, design: Design) -> tuple[float, ...]:
        return super().inputs(design) + self.carried

    def names(self, named: bool) -> list[str]:
        return list(self.fields) if named else neutral_names("x", len(self.columns))[: self.dim]

    def describe(self, named: bool) -> str:
        rule = "Each input acts on the last response, which for now is"
        return f"{super().describe(named)} {rule} {list(self.carried)}."

    def state(self, design: Design, named: bool) -> str:
        return f"on {list(self.carried)}, {super().state(design, named)}"


@dataclass(frozen=True)
class Choices:
    """One of some numbers, which the model gets as they are, or of some labels."""

    values: tuple[Any, ...]
    is_real = False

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

    @property
    def ends(self) -> tuple[Any, Any]:
        return min(self.values), max(self.values)

    def snap(self, number: float, digits: int = 4) -> Any:
        return min(self.values, key=lambda value: abs(value - number))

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


class DeclaredSpace(_Ranges):
    """Named fields, with an optional constraint. A design is a dict.

    `read` lets a real number lie outside its range, since past measurements may. `parse` does not.
    """

    has_small_scales = True

    def __init__(
        self,
        declared: object,
        constraint: Callable[..., Any] | None = None,
        groups: tuple[str, ...] = (),
    ) -> None:
        declared = declared.fields if isinstance(declared, Box) else declared
        if not isinstance(declared, Mapping) or not declared:
            raise InputError('`design` must be a dict such as {"dose": (0.0, 10.0)}.')
        self.fields: Mapping[str, Field] = {
            str(name): _field(name, value) for name, value in declared.items()
        }
        self.columns = tuple(field.column(name) for name, field in self.fields.items())
        self.dim, self.groups = len(self.fields), groups
        self.region = None if constraint is None else Region(self.fields, constraint)

    def read(self, value: object) -> Design:
        design, labels = {}, {}
        if isinstance(value, Mapping):
            labels = {n: _label(value[n]) for n in self.groups if value.get(n) is not None}
            value = {name: given for name, given in value.items() if name not in self.groups}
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
        return design | labels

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
            zip(self.fields.values(), design.values(), strict=False), 1
        ):
            if isinstance(field, Real) and field.accept(given) is None:
                raise _outside(place, field, given)
        if not self.allows(design):
            raise InputError("That input is not allowed.")
        return design

    def allows(self, design: Design) -> bool:
        return (self.region is None or self.region.allows(design)) and super().allows(design)

    def sample(self, rng: np.random.Generator) -> Design:
        if self._is_thin:
            for point in self._inner_points(32, rng):
                if self.allows(design := self.from_unit(point)):
                    return design
            if allowed := [design for design in self._outline if self.allows(design)]:
                return dict(allowed[rng.integers(len(allowed))])
        return super().sample(rng)

    def starting_points(self, size: int, rng: np.random.Generator) -> Floats:
        points = super().starting_points(size, rng)
        if self._is_thin:
            points[:size:2] = self._inner_points(len(points[:size:2]), rng)
        return points

    @cached_property
    def _is_thin(self) -> bool:
        """Whether drawing designs until one is allowed would take too long."""
        if (region := self.region) is None:
            return False
        designs = map(self._in_box, np.random.default_rng(0).random((_PROBES, self.dim)))
        return len(list(itertools.islice(filter(region.allows, designs), _FEW))) < _FEW

    @cached_property
    def _outline(self) -> list[Design]:
        """Designs round the edge of a thin region."""
        assert self.region is not None
        region, rng = self.region, np.random.default_rng(0)
        if (every := self.every_design()) is not None:
            found = list(filter(region.allows, every))
        else:
            found = []
            for point in rng.random((32 + 2 * self.dim, self.dim)):
                design = self._in_box(point)
                near = region.nearest(region.flung(design, rng)) or region.nearest(design)
                found += [near] if near else []
        if not found and every is None:  # the constraint could not be followed: try round values
            shares = rng.random((_LAST_TRIES, self.dim))
            shares[::2] = np.round(shares[::2] * 10) / 10
            found = list(itertools.islice(filter(region.allows, map(self._in_box, shares)), 32))
        if not found:
            raise InputError(
                "No design was found that satisfies `constraint` within the ranges in `design`. "
                "Loosen the constraint, or widen the ranges."
            )
        return found

    def _inner_points(self, size: int, rng: np.random.Generator) -> Floats:
        """Mixtures of some of the outline, with the first one's labels."""
        edge = np.array([self._point_of(design) for design in self._outline])
        picked = edge[rng.integers(len(edge), size=(size, self.dim + 1))]
        points = np.einsum("ij,ijk->ik", rng.dirichlet([0.5] * (self.dim + 1), size), picked)
        fields = self.fields.values()
        cells = [
            0.0 if field.is_real else 2 * _share_of(field, field.from_unit(0)) for field in fields
        ]
        points += cells * (rng.random(points.shape) - 0.5)  # so that rounding favours no value
        are_labels = [getattr(field, "are_labels", False) for field in fields]
        return np.where(are_labels, picked[:, 0], points.clip(0, 1))

    def _point_of(self, design: Design) -> Floats:
        """Where a design lies in the unit cube."""
        return np.array([_share_of(field, design[name]) for name, field in self.fields.items()])

    def format(self, design: Design) -> str:
        parts = [repr(value) for value in design.values()]
        return parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]"

    def json_parts(self) -> dict[str, dict[str, Any]]:
        pairs = zip(self.columns, self.fields.values(), strict=True)
        return {column.name: field.json_schema() for column, field in pairs}

    def inputs(self, design: Design) -> tuple[float, ...]:
        return tuple(
            float(column.levels.index(value) if isinstance(value, str) else value)
            for column, value in zip(self.columns, design.values(), strict=False)
        )

    def from_unit(self, point: Floats) -> Design:
        """Where a constraint leaves only a thin region, the point is moved onto it."""
        design = self._in_box(point)
        if self.region is not None and self._is_thin and not self.region.allows(design):
            return self.region.nearest(design) or self._bisected(point)
        return design

    def _bisected(self, point: Floats) -> Design:
        """By the predicate alone: from the nearest design that is known to be allowed."""
        assert self.region is not None
        edge = np.array([self._point_of(design) for design in self._outline])
        place = int(np.linalg.norm(edge - point, axis=1).argmin())
        inner, found = edge[place], self._outline[place]
        for _ in range(_HALVINGS):
            if self.region.allows(design := self._in_box(middle := (inner + point) / 2)):
                inner, found = middle, design
            else:
                point = middle
        return dict(found)

    def _in_box(self, point: Floats) -> Design:
        shares = zip(self.fields.items(), point.tolist(), strict=True)
        return {name: _value_at(field, share) for (name, field), share in shares}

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
        limit = " Not every input in these ranges is allowed." if self.region else ""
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


def _share_of(field: Field, value: Any) -> float:
    if isinstance(field, Choices):
        return (field.values.index(value) + 0.5) / len(field.values)
    pad = 0.5 * isinstance(field, Integer)
    return float((value - field.low + pad) / (field.high - field.low + 2 * pad))


def _label(value: object) -> str:
    """Subject 3 is the same whether a table holds 3, 3.0 or "3"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _outside(place: int, field: Field, given: object) -> InputError:
    return InputError(f"Value {place} of the input must be {field.describe()}, not {quote(given)}.")


def _field(name: object, value: Any) -> Field:
    if isinstance(value, Field):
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
