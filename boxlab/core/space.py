"""Design spaces: which experiments exist, and how they are written, read, drawn and searched."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.errors import InputError, Unsupported

Design: TypeAlias = Any  # plain JSON data: a number, a list or a dict

MAX_CHOICES = 2048  # a larger space is searched, not listed
_MAX_TRIES = 100_000


class Space(ABC):
    """A set of designs. Corrections never use its names, which are prior knowledge."""

    columns: tuple[Column, ...]  # the model's inputs
    dim: int  # of the unit cube that `from_unit` maps
    withheld: frozenset[str] = frozenset()
    groups: tuple[str, ...] = ()  # columns such as "subject", which a design may name a label of
    carried: tuple[float, ...] = ()  # the last of `columns`, which the step before has left

    @abstractmethod
    def read(self, value: object) -> Design:
        """The design that text or a Python value spells. Raises `InputError` with the fault."""

    @abstractmethod
    def format(self, design: Design) -> str:
        """One line of text that `read` takes back."""

    @abstractmethod
    def inputs(self, design: Design) -> tuple[float, ...]:
        """The values of `columns`."""

    @abstractmethod
    def from_unit(self, point: Floats) -> Design:
        """Maps the closed unit cube onto the design box. A uniform point is a random design."""

    @abstractmethod
    def describe(self, named: bool) -> str:
        """How to write a design. Unless `named`, it gives only types and ranges."""

    def starting_points(self, size: int, rng: np.random.Generator) -> Floats:
        """Where a search begins: Sobol points, stretched so that some lie on the cube's faces."""
        from scipy.stats import qmc  # it takes a second to load

        points = qmc.Sobol(self.dim, rng=rng).random_base2(math.ceil(math.log2(size)))
        stretched = np.clip(1.1 * points - 0.05, 0, 1)
        return np.vstack([stretched, self.small_points(size // 2, rng)])

    def small_points(self, size: int, rng: np.random.Generator) -> Floats:
        """Points at scales that even ones would miss, if the space has such scales."""
        return np.empty((0, self.dim))

    def step_sizes(self, points: Floats) -> Floats:
        """How far a search may scatter from each point, as shares of the cube's sides."""
        return np.ones_like(points)

    def to_unit(self, values: Floats) -> Floats:
        """Points of the unit cube, for those of `values` that can be read as designs in the box."""
        return np.empty((0, self.dim))

    def state(self, design: Design, named: bool) -> str:
        """The design as a question states it. It ends with `format(design)`."""
        return self.format(design)

    def json_parts(self) -> dict[str, dict[str, Any]]:
        """The JSON schema of each part of a design, in the order in which `read` takes a list."""
        return {"input": {"type": "string"}}

    def every_design(self) -> list[Design] | None:
        """All designs, withheld or not, if they are few."""
        return None

    def choices(self) -> list[Design] | None:
        """The designs that may be run, if they are few."""
        designs = self.every_design()
        if designs is None:
            return None
        return [design for design in designs if self.allows(design)]

    def allows(self, design: Design) -> bool:
        """Whether a design from the box may be run."""
        return not self.withheld or self.format(design) not in self.withheld

    @property
    def example(self) -> Design:
        design = self.from_unit(np.full(self.dim, 0.25))
        return design if self.allows(design) else self.sample(np.random.default_rng(0))

    def read_all(self, values: object) -> list[Design]:
        """From a list, an array or a DataFrame of designs, or from a single one."""
        if hasattr(values, "to_dict") and hasattr(values, "columns"):
            values = values.to_dict("records")
        is_one = isinstance(values, str | Mapping) or getattr(values, "ndim", 1) == 0
        if is_one or not isinstance(values, Iterable):
            values = [values]
        return [self.read(value) for value in values]

    def read_inputs(self, values: object) -> Floats:
        """The inputs of `read_all(values)`, one row for each design."""
        rows = [self.inputs(design) for design in self.read_all(values)]
        return np.reshape(rows, (len(rows), len(self.columns)))

    def named(self, design: Design) -> dict[str, Any]:
        """The design as a dict, which `read` also takes."""
        return dict(design)

    def parse(self, value: object) -> Design:
        """As `read`, but a withheld design is refused too."""
        design = self.read(value)
        if self.format(design) in self.withheld:
            raise InputError(f"The input {self.format(design)} is held out. Choose another.")
        return design

    def sample(self, rng: np.random.Generator) -> Design:
        for _ in range(_MAX_TRIES):
            if self.allows(design := self.from_unit(rng.random(self.dim))):
                return design
        raise InputError(f"None of {_MAX_TRIES:,} random designs is allowed.")

    def anonymous(self) -> Self:
        """The same space for an agent without prior knowledge, who must not learn the names."""
        twin = copy.copy(self)
        twin.columns = renamed(self.columns, "x")
        return twin

    def after(self, observation: "Observation") -> Self:
        """The space of the next experiment, which starts from this outcome if there is a state."""
        if not self.carried:
            return self
        later = copy.copy(self)
        later.carried = observation.outcome
        return later

    def without(self, designs: Iterable[Design]) -> Self:
        narrower = copy.copy(self)
        narrower.withheld = self.withheld | set(map(self.format, designs))
        return narrower


def require_independent_steps(space: Space) -> None:
    if space.carried:
        raise Unsupported(
            "This takes experiments in any order, but the world carries a state from one to the "
            "next. Use it in `compare_policies`, or in an episode with agents.designer=auto."
        )


def neutral_names(letter: str, number: int) -> list[str]:
    return [letter] if number == 1 else [f"{letter}{place}" for place in range(1, number + 1)]


def renamed(columns: tuple[Column, ...], letter: str) -> tuple[Column, ...]:
    names = neutral_names(letter, len(columns))
    return tuple(replace(column, name=name) for column, name in zip(columns, names, strict=True))


@dataclass(frozen=True)
class Observation:
    design: Design
    report: Any  # what the experimenter was told
    inputs: tuple[float, ...] = ()  # empty, like `outcome`, in a world without a program
    outcome: tuple[float, ...] = ()
