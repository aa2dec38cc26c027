"""A law as known parts and an unknown function of a few groups of variables."""

from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Floats
from boxlab.formulas import Expression

from .constants import ONE, ZERO, negated, product, tidied, times, total
from .lab import Lab, values, variable
from .screening import Screen


@dataclass(frozen=True)
class Group:
    formula: Expression
    handle: int  # the variable by which an experiment moves it
    is_signed: bool = False  # whether it may change its sign


@dataclass(frozen=True)
class Chart:
    """The law is `offset + factor * F(groups)`."""

    groups: tuple[Group, ...]
    factor: Expression = ONE
    offset: Expression = ZERO

    def reduce(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        """The groups and F, at each experiment."""
        columns = [values(group.formula, x) for group in self.groups]
        rest = (y - values(self.offset, x)) / values(self.factor, x)
        return np.reshape(columns, (len(columns), len(y))).T, rest

    def law(self, function: Expression) -> Expression:
        return tidied(total([self.offset, times(self.factor, self.expanded(function))]))

    def expanded(self, function: Expression) -> Expression:
        groups = {str(variable(place)): group.formula for place, group in enumerate(self.groups)}
        return function.substitute(groups)


def plain_chart(lab: Lab, found: Screen) -> Chart:
    """Each variable that is no pure factor is a group. One that is always negative is negated."""
    is_negative = (found.base < 0) & ~lab.spans_zero
    sizes = [negated(variable(i)) if flip else variable(i) for i, flip in enumerate(is_negative)]
    places = np.flatnonzero(found.active).tolist()
    groups = tuple(Group(sizes[place], place, bool(lab.spans_zero[place])) for place in places)
    return Chart(groups, product((sizes[place], power) for place, power in found.powers.items()))
