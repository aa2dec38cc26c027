"""How much an agent is told of a problem. It never sees anything but a `View`."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from boxlab.core.reading import count_of, quote, read_numbers
from boxlab.errors import InputError, unknown_name
from boxlab.suites.laws.problems import Problem


class Level(NamedTuple):
    """What is shown. Units go with the descriptions."""

    statement: bool
    descriptions: bool
    names: bool

    @property
    def label(self) -> str:
        mix = "+".join(part for part, shown in self._asdict().items() if shown)
        return next((name for name, level in LEVELS.items() if level == self), mix)


LEVELS = {
    "L1": Level(True, True, True),
    "L2": Level(False, True, True),
    "L3": Level(False, False, True),
    "L4": Level(False, False, False),
}
_MODES = {"default": LEVELS["L1"], "no_context": LEVELS["L2"], "no_description": LEVELS["L3"]}
_MODES |= {f"{mode}_anonymous": level._replace(names=False) for mode, level in _MODES.items()}
_MODES["anonymous"] = _MODES["default_anonymous"]


def read_level(name: str) -> Level:
    if level := LEVELS.get("L" + name.upper().removeprefix("L")) or _MODES.get(name.lower()):
        return level
    raise unknown_name("level", name, LEVELS | _MODES)


@dataclass(frozen=True)
class Variable:
    name: str
    description: str = ""
    unit: str = ""
    low: float | None = None
    high: float | None = None
    whole: bool = False


@dataclass(frozen=True)
class View:
    statement: str
    variables: tuple[Variable, ...]
    output: Variable

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    def read(self, proposal: object) -> dict[str, float]:
        """A value for every variable, from a mapping, a list in their order, or text of either."""
        if isinstance(proposal, str) and proposal.lstrip().startswith("{"):
            try:
                proposal = json.loads(proposal)
            except (ValueError, RecursionError):
                raise InputError("The experiment is not valid JSON.") from None
        if not isinstance(proposal, Mapping):
            if len(numbers := read_numbers(proposal)) != len(self.names):
                wanted = count_of(len(self.names), "number")
                raise InputError(f"An experiment has {wanted}, not {len(numbers)}.")
            proposal = dict(zip(self.names, numbers, strict=True))
        for name in proposal:
            if name not in self.names:
                raise unknown_name("variable", name, self.names)
        if missing := [name for name in self.names if name not in proposal]:
            raise InputError(f"The experiment needs a value for {', '.join(missing)}.")
        return {each.name: _value(each, proposal[each.name]) for each in self.variables}


def _value(variable: Variable, given: object) -> float:
    try:
        is_number = isinstance(given, Real | str) and not isinstance(given, bool)
        value = float(given) if is_number else math.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{variable.name} must be a finite number, not {quote(given)}.")
    low, high = variable.low, variable.high
    if low is not None and high is not None and not low <= value <= high:
        raise InputError(f"{variable.name} must be from {low:g} to {high:g}, not {value:.12g}.")
    if variable.whole and not value.is_integer():
        raise InputError(f"{variable.name} must be a whole number, not {value:.12g}.")
    return value


def view_of(problem: Problem, level: Level, seed: int) -> tuple[View, dict[str, str]]:
    """The view, and the real name behind each that it shows. Dummies are shuffled in."""

    def shown(name: str, description: str, alias: str) -> Variable:
        low, high = problem.ranges.get(name, (None, None))
        told = (description, problem.units.get(name, "")) if level.descriptions else ("", "")
        return Variable(name if level.names else alias, *told, low, high, name in problem.integers)

    names = sorted(problem.variables)
    order = [names[place] for place in np.random.default_rng(seed).permutation(len(names))]
    variables = tuple(
        shown(name, problem.variables[name], f"var_{place}")
        for place, name in enumerate(order, start=1)
    )
    ((output, description),) = problem.output_variable.items()
    statement = problem.content if level.statement else ""
    view = View(statement, variables, shown(output, description, "var_obs"))
    return view, dict(zip(view.names, order, strict=True))
