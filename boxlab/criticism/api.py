"""`boxlab.criticize`: the command of that name, for a script or a notebook."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any

from matplotlib.figure import Figure

from boxlab.core.criticism import Critic, Criticism
from boxlab.criticism import display
from boxlab.criticism.files.loading import FittedFile, fit_file
from boxlab.criticism.plots import figure_of
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.errors import InputError
from boxlab.tables.api import checked_seed, listed
from boxlab.tables.frames import Rows
from boxlab.text import printed

_MOST_PANELS = 12


def criticize(
    model: str | PathLike[str] | Callable[[Any], Any],
    data: Rows,
    *,
    ignore: str | Sequence[str] = (),
    level: float | None = None,
    critic: Critic | None = None,
    draws: int = 500,
    seed: int = 0,
) -> "Criticized":
    """Fit a PyMC model to a file or a DataFrame, and say where it fails.

    `model` is a model file, or a function from the table's columns to a `pm.Model`. A `critic` of
    your own replaces the built-in one. The other arguments are those of `boxlab criticize`.
    """
    if not (isinstance(model, str | PathLike) or callable(model)) or hasattr(model, "basic_RVs"):
        raise InputError("`model` is a file, or a function of the table that returns a pm.Model.")
    if not (isinstance(draws, int) and 100 <= draws <= 100_000):
        raise InputError(f"`draws` is a whole number from 100 to 100,000, not {draws!r}.")
    if critic is None:
        critic = PredictiveCritic() if level is None else PredictiveCritic(level)
    elif not isinstance(critic, Critic) or level is not None:
        raise InputError("`critic` is a boxlab.Critic object, and `level` is for the built-in one.")
    fitted = fit_file(model, data, seed=checked_seed(seed), draws=draws, ignore=listed(ignore))
    return Criticized(critic.criticise(fitted.sample, seed), fitted)


class Criticized:
    """What `criticize` found. It prints as the command does.

    `findings` are the faults, likely cause first, and `passed` the other checks.
    """

    def __init__(self, criticism: Criticism, fitted: FittedFile) -> None:
        self._criticism, self._fitted = criticism, fitted
        self.findings, self.passed = list(criticism.findings), list(criticism.passed)

    def plot(self) -> Figure:
        """The faults, or the checks if there is none."""
        return figure_of((self.findings or self.passed)[:_MOST_PANELS], len(self.findings))

    def __repr__(self) -> str:
        return printed(lambda console: display.show(console, self._criticism, self._fitted))
