"""Law problems, checked: the user's own file, or PhysGym's, which is downloaded once."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ConfigDict, Field, model_validator

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError
from boxlab.files import decode, json_values, read_bytes
from boxlab.formulas import Expression, parse
from boxlab.formulas.arrays import is_computable
from boxlab.suites.pinned import PinnedFile
from boxlab.suites.problem_files import Entry, named_entries

MAX_VARIABLES = 100

_DOPPLER = "(sqrt((1 + beta_0)/(1 - beta_0)) + 2*E/(m*c**2))**2"

# By id and a hash of the published equation, so that other files may use these ids.
_REPAIRS: dict[tuple[str, str], dict[str, Any]] = {
    ("221", "0cc8f28ce35a"): {
        "flag": "Its code has a factor 1/k that its equation and its derivation lack, so it runs "
        "from the equation.",
        "python_code": "",
        "positive": ["k", "A", "rho", "m_0", "c", "R_0", "R"],
    },
    ("284", "e83c423e6b9d"): {
        "flag": "Its code accepts no input. Total reflection needs a negative delta_n, so it runs "
        "from the equation, with that sign.",
        "python_code": "",
        "positive": ["theta", "pi/2 - theta", "-delta_n", "n + delta_n"],
    },
    ("310", "b1a8d0c9f716"): {
        "flag": "Its equation has unbalanced brackets and an undefined c. It now says what the "
        "code does.",
        "equation": f"({_DOPPLER} - 1)/({_DOPPLER} + 1)",
        "constants": {"c": "299792458"},
    },
    ("412", "af786855447a"): {
        "flag": "Its equation has an undefined mu_0, which now has the code's value. The input m "
        "has no effect.",
        "constants": {"mu_0": "4*pi/10**7"},
    },
}

PHYSGYM = PinnedFile(
    "PhysGym",
    "https://raw.githubusercontent.com/principia-ai/PhysGym/"
    "8f20f540fcb2e893cbfdd374c1006cec8f00ec3e/physgym/samples/full_samples.json",
    "7903440c59e4379f414b88704a01e9ba7f56adca7a5d6d363a614bd2f92afa12",
    alternative="textbook_laws",
)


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


def read_entry(name: str, values: Mapping[str, Any]) -> Entry[Problem]:
    given = {str(key): value for key, value in values.items() if value not in (None, "")}
    try:
        problem = build(Problem, given | {"id": name}, f"problem {name}")
    except InputError as error:
        return Entry(_digest(str(error)), None, str(error))
    return Entry(_digest(problem.model_dump(mode="json")), problem)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _repaired(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    digest = hashlib.sha256(ascii(values.get("equation")).encode()).hexdigest()[:12]
    return {**values, **_REPAIRS.get((name, digest), {})}


def load_problems(path: Path) -> Mapping[str, Entry[Problem]]:
    """By id, in the file's order. The file is JSON, JSON Lines or YAML."""
    try:
        return _entries(read_bytes(path), path.suffix.lower() in (".yaml", ".yml"))
    except InputError as error:
        raise InputError(f"Cannot read the problem file {path}. {error}") from None


@lru_cache(maxsize=4)
def _entries(content: bytes, is_yaml: bool) -> dict[str, Entry[Problem]]:
    text = unicodedata.normalize("NFC", decode(content))
    values = [_yaml(text)] if is_yaml else json_values(text)
    listed = named_entries(values, {"equation"}, "problems", "an `equation`")
    return {name: read_entry(name, _repaired(name, fields)) for name, fields in listed}


def _yaml(text: str) -> Any:
    try:
        # Every scalar stays text, so that a variable may be called `n`, `no` or `on`.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"It is not YAML: {' '.join(str(error).split())}") from None
