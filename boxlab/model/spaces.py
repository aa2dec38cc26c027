"""The design spaces of the built-in worlds: boxes of real and whole numbers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.core.reading import count_of, read_numbers
from boxlab.core.space import MAX_CHOICES, Design, Space, neutral_names
from boxlab.errors import InputError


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
        decimals = 4 - math.floor(math.log10(self.high - self.low))
        margin = 10.0**-decimals if self.exclusive else 0.0
        number = round(self.low + margin + share * (self.high - self.low - 2 * margin), decimals)
        return float(min(max(number, self.low), self.high))


@dataclass(frozen=True)
class Integer:
    """A whole number from `low` to `high`."""

    low: int
    high: int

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


class Index(Integer):
    """One of `size` unordered things, counted from 0."""

    def __init__(self, size: int) -> None:
        super().__init__(0, size - 1)

    def column(self, name: str) -> Column:
        return Column(name, "category", levels=tuple(map(str, range(self.high + 1))))


class Box(Space):
    """Named numbers. A design is a bare number if there is one, and a list if there are several."""

    def __init__(self, /, **fields: Real | Integer) -> None:
        self.fields = fields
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
