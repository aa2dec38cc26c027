"""What a batch must obey."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

from boxlab.core.reading import count_of
from boxlab.core.space import Space
from boxlab.design.ascent import fields_of
from boxlab.errors import InputError, unknown_name


@dataclass(frozen=True)
class Window:
    """So many runs, or samples of each subject, have `variable` from `low` to `high`."""

    variable: str
    low: float
    high: float
    runs: int

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise InputError(f"A window must rise, but one has {self}.")
        _require_whole(f"The runs in the window with {self}", self.runs, 0)

    def __str__(self) -> str:
        return f"{self.variable} from {self.low:g} to {self.high:g}"


@dataclass(frozen=True, kw_only=True)
class Rules:
    replicates: int = 1  # each setting is run a multiple of this many times
    groups: int | None = None  # so many settings, or schedules of subjects, of equal size
    repeats: bool = True  # whether a setting may be chosen twice, its replicates aside
    spacing: Mapping[str, float] = field(default_factory=dict)  # the least, by variable
    windows: Sequence[Window] = ()
    budget: float | None = None  # the most that all runs may cost; there may then be fewer
    # Under `per_group`: the runs are dealt evenly to so many new subjects.
    subjects: int | None = None
    per_subject: Sequence[str] = ()  # variables, such as a dose, that a subject's samples share

    def __post_init__(self) -> None:
        for name in ("replicates", "groups", "subjects"):
            if (value := getattr(self, name)) is not None:
                _require_whole(f"`{name}`", value, 1)
        if self.repeats not in (True, False):
            raise InputError(f"`repeats` is True or False, not {self.repeats!r}.")
        if not isinstance(self.spacing, Mapping) or not all(map(is_above_0, self.spacing.values())):
            raise InputError(
                f'`spacing` has gaps above 0, as in {{"time": 1}}, not {self.spacing!r}.'
            )
        if self.budget is not None and not is_above_0(self.budget):
            raise InputError(f"A budget must be above 0, not {self.budget!r}.")
        if self.per_subject and not self.subjects:
            raise InputError("Variables for each subject need a number of subjects.")
        if self.subjects and self.subjects % (self.groups or 1):
            raise InputError(f"{self.subjects} subjects cannot form {self.groups} equal groups.")
        for name in self.per_subject:
            if name in self.ordered:
                raise InputError(
                    f"A subject's samples share {name!r}, so it can have no window or spacing."
                )

    @property
    def ordered(self) -> list[str]:
        """The variables that have a window or a spacing."""
        return list(dict.fromkeys([*self.spacing, *(each.variable for each in self.windows)]))

    def check(self, size: int, space: Space) -> None:
        """Refuses what is plain from the numbers and names alone."""
        if self.subjects and not space.groups:
            raise InputError(
                "Only a model with `per_group` deals its runs to subjects. Under `per_experiment` "
                "each run is a subject already."
            )
        variables = fields_of(space)
        for name in (*self.ordered, *self.per_subject):
            if name not in variables:
                raise unknown_name("design variable", name, variables)
            if name in self.ordered and getattr(variables[name], "are_labels", False):
                raise InputError(f"{name!r} is a label, so it can have no window or spacing.")
        parts, what = (self.subjects, "subjects") if self.subjects else (self.groups, "groups")
        if size % (parts or 1):
            raise InputError(f"A batch of {size} cannot be dealt evenly to {parts} {what}.")
        if (each := size // (parts or 1)) % self.replicates:
            whose = f" for each of {parts} {what}" if parts else ""
            raise InputError(
                f"A batch of {size} has {count_of(each, 'run')}{whose}, which is no multiple of "
                f"{self.replicates} replicates."
            )


def _require_whole(what: str, value: object, least: int) -> None:
    if not is_count(value, least):
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def is_count(value: object, least: float, most: float = math.inf) -> bool:
    return (
        isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most
    )


def is_above_0(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf
