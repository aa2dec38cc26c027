"""A world states its model once. Simulation, posterior, EIG and scores all follow from it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import field_validator

from boxlab.core.data import Column, Floats
from boxlab.core.metrics import ErrorRate, Metric, SquaredError
from boxlab.core.reading import read_answer
from boxlab.core.seeds import Seeds, subseed
from boxlab.core.settings import Settings
from boxlab.core.space import Design, Space, renamed
from boxlab.data.cells import Bound
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.program import Program
from boxlab.model.readings import Limits, is_special, parts_of
from boxlab.model.spaces import Box
from boxlab.model.validity import changed_since_loading, fingerprint, require_valid


@dataclass(frozen=True)
class Target:
    """Something to estimate.

    `value` maps draws of the latents, each with a leading axis, to one row for each draw. A target
    that is `on_outcomes` also finds there, as "outcomes", the fixed outcome of every design.
    `reveals` names the latent sites that the value pins down, up to symmetries of the model.
    The draws also hold the model's deterministic sites, save those that depend on the design.
    """

    question: str
    value: Callable[[Mapping[str, Floats]], Floats]
    reveals: tuple[str, ...] = ()
    _: KW_ONLY  # the rest serve the built-in worlds, and are not public
    metric: Metric = SquaredError()  # noqa: RUF009  (frozen)
    on_outcomes: bool = False

    def rows(self, draws: Mapping[str, Floats]) -> Floats:
        values = np.asarray(self.value(draws), float)
        return values.reshape(len(values), -1)


@dataclass(frozen=True)
class Narration:
    """The prompt holds no more than the outcome, so that the words cannot tell more than it."""

    model_name: str
    prompt: str
    opening: str = ""  # what the report says whatever the model writes


class World(Settings):
    """A prior, a likelihood and their description. Fields are its parameters; it has no state.

    A subclass gives `model`, `design_space`, `outcomes` and `story`. The rest has defaults.
    """

    # Each design has one outcome, drawn once, so that repeating it teaches nothing.
    fixed_outcomes: ClassVar[bool] = False
    # The world makes no sense without its story.
    needs_prior: ClassVar[bool] = False
    # The site that predictions are about, where that is not the outcome.
    predicted: ClassVar[str | None] = None
    # A plate that holds the whole model; see `Program`.
    plate: ClassVar[str | None] = None

    num_particles: int = 8192  # in each replicate of the posterior

    _fingerprint: str = ""  # see `as_it_is_now`

    @field_validator("num_particles")
    @classmethod
    def _suits_sobol_points(cls, number: int) -> int:
        if number not in {2**power for power in range(10, 23)}:
            raise ValueError("It must be a power of two from 1024 to 4194304")
        return number

    if TYPE_CHECKING:

        @property
        def model(self) -> Callable[..., object]: ...

    else:

        @abstractmethod
        def model(self, **inputs):
            """The NumPyro program of one experiment. It takes the space's columns by name."""

    @abstractmethod
    def design_space(self, rng: np.random.Generator) -> Space:
        """The experiments on offer. `rng` draws whatever differs by seed and is public."""

    @abstractmethod
    def outcomes(self) -> tuple[Column, ...]:
        """What an experiment measures."""

    @abstractmethod
    def story(self) -> str:
        """The prior knowledge: what the system is, and what inputs and responses mean."""

    def __hash__(self) -> int:
        return hash((type(self), repr(self)))  # a field may be a list

    def with_default_particles(self) -> Self:
        """So that constants of the world do not move with the precision that was asked for."""
        default = type(self).model_fields["num_particles"].default
        return self.model_copy(update={"num_particles": default})

    def as_it_is_now(self) -> Self:
        """A copy that is another world after any change to a variable that `model` uses."""
        twin = self.model_copy()
        columns = self.design_space(np.random.default_rng(0)).columns
        twin._fingerprint = fingerprint(self.model, columns)
        return twin

    def space_for(self, seeds: Seeds) -> Space:
        return self.searched_space(np.random.default_rng(subseed(seeds.world, 0)))

    def searched_space(self, rng: np.random.Generator) -> Space:
        """A user's range may span decades. The built-in ones are known not to."""
        space = self.design_space(rng)
        if isinstance(space, Box) and not type(self).__module__.startswith("boxlab."):
            space = copy.copy(space)
            space.has_small_scales = True
        return space

    def observed_sites(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.outcomes())

    def targets(self) -> Mapping[str, Target]:
        """What may be estimated, by name. Each is a goal too."""
        return {}

    def metric(self) -> Metric:
        """How predictions are scored."""
        first = self.outcomes()[0]
        if first.kind == "binary":
            return ErrorRate(first.low or 0, first.high or 0)
        return SquaredError()

    def cost(self, design: Design) -> float | None:
        """Where designs have costs, a `Lab` seeks the most information for each unit of cost."""
        return None

    def outlier_limit(self) -> float:
        """Prior draws beyond this are left out of the constants that standardise errors."""
        return np.inf

    def question_space(self) -> Space | None:
        """Where prediction questions lie, if that is not the design space."""
        return None

    def draw_question(self, space: Space, rng: np.random.Generator) -> Design:
        return space.sample(rng)

    def report(self, design: Design, outcome: Floats) -> Any:
        """What the experimenter is told."""
        return plain_numbers(outcome, self.outcomes())

    def narration(self, design: Design, outcome: Floats) -> Narration | None:
        """How a language model is to put the report into words, if the world is set to use one."""
        return None

    def read_report(self, report: object) -> Floats:
        """The outcome in a report, or in plain numbers."""
        names = [column.name for column in self.outcomes()]
        return np.array(read_answer(report, len(names), names))

    def read_measurement(self, report: object, inputs: Sequence[float]) -> tuple[Floats, Any]:
        """As `read_report`, where readings may be lost or censored. Also the report to keep."""
        columns = self.outcomes()
        parts = parts_of(report, columns)
        if any(map(is_special, parts)):
            numbers = self.read_report([0 if is_special(part) else part for part in parts])
        else:
            numbers = self.read_report(report)
            if type(self).__module__.startswith("boxlab.envs") or not limits_of(self).is_censored:
                return numbers, report if isinstance(report, str) else plain_numbers(
                    numbers, columns
                )
        parts = parts or numbers.tolist()
        outcome = limits_of(self).outcome(parts, numbers, columns, inputs)
        # A bound stays one, so that a model whose limits are edited cannot take it for a value.
        kept = [
            str(part._replace(value=float(value)) if part.value is None else part)
            if isinstance(part, Bound)
            else plain_numbers(np.array([value]), (column,))
            for part, value, column in zip(parts, outcome, columns, strict=True)
        ]
        return outcome, kept[0] if len(kept) == 1 else kept

    def describe_response(self, named: bool) -> str:
        return f"The response is {describe_columns(self.visible_outcomes(named))}."

    def describe_answer(self, named: bool) -> str:
        columns = [
            column if column.kind == "binary" else Column(column.name)
            for column in self.visible_outcomes(named)
        ]
        return f"Answer with {describe_columns(columns)}."

    def describe(self, space: Space, include_prior: bool) -> str:
        """All that an agent is told of the world."""
        if self.needs_prior and not include_prior:
            raise Unsupported(
                "This world makes no sense without its story: set include_prior=true."
            )
        lines = [
            self.story() if include_prior else "An unknown system responds to the inputs you give.",
            space.describe(include_prior),
            f"Example input: {space.format(space.example)}",
            self.describe_response(include_prior),
        ]
        if self.fixed_outcomes:
            lines.append("Repeating an input repeats its response.")
        return "\n".join(lines)

    def visible_outcomes(self, named: bool) -> tuple[Column, ...]:
        return self.outcomes() if named else renamed(self.outcomes(), "y")

    def make_program(self) -> Program:
        space = self.design_space(np.random.default_rng(0))
        predicted = [self.predicted] if self.predicted else []
        example = space.inputs(space.example)

        def model(**inputs: Any) -> None:
            if self._fingerprint and self._fingerprint != fingerprint(self.model, space.columns):
                raise changed_since_loading()
            self.model(**inputs)

        sites = self.observed_sites()
        program = Program(model, space.columns, example, sites, predicted, self.plate)
        if space.carried and (self.plate or self.fixed_outcomes):
            raise Unsupported("A world that carries a state has no `plate` or `fixed_outcomes`.")
        if space.carried and len(space.carried) != program.outcome_size:
            raise InputError(
                f"The outcome is the next state, so it must have the state's {len(space.carried)} "
                f"number(s), not {program.outcome_size}."
            )
        if not type(self).__module__.startswith("boxlab."):  # the tests check those
            require_valid(program, space)
        return program

    def target(self, name: str) -> Target:
        targets = self.targets()
        if name not in targets:
            raise unknown_name("target", name, targets)
        return targets[name]


@lru_cache(maxsize=64)
def program_of(world: World) -> Program:
    """Shared between equal worlds, so that each is compiled once."""
    return world.make_program()


@lru_cache(maxsize=64)
def limits_of(world: World) -> Limits:
    columns = world.design_space(np.random.default_rng(0)).columns
    return Limits(world.model, columns, world.observed_sites())


def plain_numbers(values: Floats, columns: tuple[Column, ...]) -> Any:
    """A number, or a list of several; whole ones as integers, and a lost one as None."""
    numbers = [
        None if np.isnan(value) else float(value) if column.kind == "real" else int(value)
        for value, column in zip(values, columns, strict=True)
    ]
    return numbers[0] if len(numbers) == 1 else numbers


def describe_columns(columns: tuple[Column, ...] | list[Column]) -> str:
    if len(columns) == 1:
        return _describe_column(columns[0])
    details = "; ".join(f"{column.name} is {_describe_column(column)}" for column in columns)
    return f"a list [{', '.join(column.name for column in columns)}], where {details}"


def _describe_column(column: Column) -> str:
    if column.kind == "binary":
        return f"{column.low:g} or {column.high:g}"
    noun = "a number" if column.kind == "real" else "a whole number"
    if column.low is not None and column.high is not None:
        return f"{noun} from {column.low:g} to {column.high:g}"
    return noun if column.low is None else f"{noun} of at least {column.low:g}"
