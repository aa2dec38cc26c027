"""One entry of a problem file, checked."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError
from boxlab.formulas import Expression, parse
from boxlab.formulas.arrays import is_computable

MAX_VARIABLES = 100


class Problem(Settings):
    """PhysGym's keys, and from `ranges` on our own. Any text is the file's, and may be secret."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str
    equation: str
    input_variables: dict[str, str] = Field(min_length=1)  # each name with its description
    output_variable: dict[str, str] = Field(min_length=1, max_length=1)
    dummy_variables: dict[str, str] = Field(default_factory=dict)
    tag: str = ""
    content: str = ""
    solution: str = ""
    answer: str = ""
    python_code: str = ""
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)
    units: dict[str, str] = Field(default_factory=dict)
    integers: list[str] = Field(default_factory=list)
    constants: dict[str, str] = Field(default_factory=dict)
    positive: list[str] = Field(default_factory=list)  # formulas, at every valid input
    flag: str = ""  # what was wrong with it, and how it was repaired

    @cached_property
    def variables(self) -> dict[str, str]:
        return self.input_variables | self.dummy_variables

    @cached_property
    def law(self) -> Expression:
        return self._formula("equation", self.equation)

    @cached_property
    def conditions(self) -> list[Expression]:
        return [self._formula("condition", text) for text in self.positive]

    def _formula(self, what: str, text: str) -> Expression:
        try:
            values = {name: parse(value, ()) for name, value in self.constants.items()}
            formula = parse(text, [*self.input_variables, *values]).substitute(values)
        except InputError as error:
            raise InputError(f"its {what} cannot be read. {error}") from None
        if not is_computable(formula):
            raise InputError(f"its {what} has a function that cannot be evaluated on arrays")
        return formula

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [*self.input_variables, *self.dummy_variables, *self.constants]
        if len(names) > MAX_VARIABLES:
            raise InputError(f"there are more than {MAX_VARIABLES} variables")
        for name in names:
            if names.count(name) > 1 or not name.strip():
                raise InputError(f"the name {name!r} is empty or is used twice")
        for name in (*self.ranges, *self.integers, *self.units.keys() - self.output_variable):
            if name not in self.variables:
                raise InputError(f"{name!r} has a range, a unit or a type, but is no variable")
        for name in self.variables if self.ranges else ():
            if name not in self.ranges:  # or else the gap would give a dummy away
                raise InputError(f"{name!r} has no range. Give one to every variable, or to none")
            low, high = self.ranges[name]
            if not -1e300 < low < high < 1e300:
                raise InputError(f"the range of {name!r} must rise, not go from {low} to {high}")
            if name in self.integers and math.ceil(low) > high:
                raise InputError(f"the range of {name!r} holds no whole number")
        _ = self.law, self.conditions
        return self


@dataclass(frozen=True)
class Entry:
    """A problem, or else why it cannot be run, which costs that problem alone."""

    digest: str
    problem: Problem | None
    fault: str = ""


def read_entry(name: str, values: Mapping[str, Any]) -> Entry:
    given = {str(key): value for key, value in values.items() if value not in (None, "")} | {
        "id": name
    }
    try:
        problem = build(Problem, given, f"problem {name}")
    except InputError as error:
        return Entry(_digest(str(error)), None, str(error))
    return Entry(_digest(problem.model_dump(mode="json")), problem)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
