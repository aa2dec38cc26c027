"""Rates that are given as text, by the user or by a language model. They are parsed, never run."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from boxlab.core.courses import Courses
from boxlab.core.data import Column
from boxlab.discovery.regression.equation import plain_name
from boxlab.discovery.regression.expressions import parameters_of
from boxlab.discovery.regression.parameters import Parameter
from boxlab.errors import InputError
from boxlab.formulas import Expression
from boxlab.formulas.tree import chain

from ..grammar.formulas import EQUATION, LOG_WIDTH, NAME, check_length, read_formula, unquoted

_RATE = re.compile(
    rf"\s*(?:({NAME})\s*['\u2032\u2019]|d\s*\(\s*({NAME})\s*\)\s*/\s*d.*?|d\s*({NAME})\s*/\s*d.*?)\s*=(.*)",
    re.DOTALL,
)
_OPEN = re.compile(r"(?:^|[-+])\s*(?:\.\.\.|…)\s*$")
_RESERVED = ("start", "noise", *(f"x{place}" for place in range(16)))


@dataclass(frozen=True, eq=False)
class Theory:
    rates: Sequence[Expression | None]  # the part of each state's rate that is given
    is_open: Sequence[bool]  # whether terms may be added to it
    cost: float = 0.0  # minus its log prior

    @property
    def names(self) -> set[str]:
        return {each.name for each in parameters_of(*filter(None, self.rates))}

    def beside(self, other: "Theory") -> "Theory":
        """With the other's rates added to those that are open."""
        rates, is_open = list(self.rates), list(self.is_open)
        for state, rate in enumerate(other.rates):
            if is_open[state] and rate is not None:
                rates[state] = chain("add", *filter(None, [rates[state], rate]))
                is_open[state] = other.is_open[state]
        return Theory(rates, is_open, other.cost)


def read_theory(
    text: str, courses: Courses, priors: Mapping[str, Parameter], taken: Collection[str] = ()
) -> Theory:
    """From equations such as `x' = a*x + ...`. A parameter with no prior is positive."""
    check_length(text)
    names = [column.name for column in courses.states]
    rates: list[Expression | None] = [None] * len(names)
    is_open, seen, cost, used = [True] * len(names), set(), 0.0, set[str]()
    for equation in filter(str.strip, EQUATION.findall(text)):
        if not (sides := _RATE.fullmatch(equation)):
            raise InputError(
                f"Cannot read {equation.strip()[:80]!r} as a state's rate. Write it as "
                f"{plain_name(names[0])}' = a*{plain_name(names[0])}, and end with + ... to have "
                "the rest found."
            )
        name = unquoted(next(filter(None, sides.groups()[:3])))
        if name not in names or name in seen:
            why = "twice" if name in seen else f"but the states are {', '.join(map(repr, names))}"
            raise InputError(f"The formula gives the rate of {name!r}, {why}.")
        seen.add(name)
        right, dots = _OPEN.subn("", sides[4].strip())
        is_open[names.index(name)] = bool(dots)
        if formula := read_formula(right, courses.variables, Column(""), priors, literal=True):
            vague = {
                own: Parameter(own, scale=LOG_WIDTH, positive=True, vague=True)
                for own in formula.unscaled
            }
            formula = replace(formula, parameters={**formula.parameters, **vague})
            rates[names.index(name)] = formula.build()
            cost += formula.description_length(len(courses.variables)) / 2
            used |= formula.parameters.keys()
        elif not dots:
            raise InputError(f"The formula gives no rate after {plain_name(name)}' =.")
    for name in sorted(used & {*taken, *_RESERVED}):
        raise InputError(f"The name {name!r} is taken. Give that parameter another.")
    for name in priors.keys() - used:
        raise InputError(f"There is a prior for {name!r}, but no such parameter in a formula.")
    return Theory(rates, is_open, cost)
