"""What a library minimises, and how one budget is shared among several losses."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import sympy

from boxlab.core.data import Floats

from .algebra import Formula, variable

DECADES = 2

# Squared errors of y; of log(f/y), for a formula f of y; or of a formula of log y.
Loss: TypeAlias = Literal["squares", "ratios", "logarithms"]


class Attempt(NamedTuple):
    """One search, with its share of the budget."""

    loss: Loss = "squares"
    seconds: int | None = None
    evaluations: int | None = None


def attempts(
    losses: Sequence[Loss], seconds: int | None, evaluations: int | None
) -> Iterator[Attempt]:
    """The libraries count whole seconds, so a short budget goes to the first losses alone."""
    losses = losses[: min(seconds or len(losses), evaluations or len(losses))]
    for place, loss in enumerate(losses):
        later = len(losses) - 1 - place
        shares = (total and (total + later) // len(losses) for total in (seconds, evaluations))
        yield Attempt(loss, *shares)


def has_one_sign(values: Floats) -> bool:
    return bool((values > 0).all() or (values < 0).all())


def spans_decades(values: Floats) -> bool:
    """Whether they have one sign, and the small ones are nothing to squared errors."""
    sizes = np.abs(values)
    return has_one_sign(values) and bool(sizes.max() >= 10**DECADES * sizes.min())


def logarithms(x: Floats) -> list[tuple[Formula, Floats]]:
    """That of each column which has one sign, with its values."""
    return [
        (sympy.log(variable(index) * int(np.sign(column[0]))), np.log(np.abs(column)))
        for index, column in enumerate(x.T)
        if has_one_sign(column)
    ]
