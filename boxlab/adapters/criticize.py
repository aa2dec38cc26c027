"""`boxlab.criticize`: the command of that name, for a script or a notebook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from boxlab.core.criticism import Critic, Criticism
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.settings import checked_seed, listed
from boxlab.criticism import display
from boxlab.criticism.fitted import Fitted
from boxlab.criticism.plots import figure_of
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.criticism.stored import is_stored, read_fit
from boxlab.data.frames import Rows, as_table
from boxlab.discovery.folder import is_exported_system
from boxlab.errors import InputError
from boxlab.text import printed

_MOST_PANELS = 12


def criticize(
    model: Any,
    data: "Rows | None" = None,
    *,
    ignore: str | Sequence[str] = (),
    level: float | None = None,
    critic: Critic | None = None,
    draws: int = 500,
    seed: int = 0,
) -> "Criticized":
    """Say where a model fails to describe a file or a DataFrame.

    `model` is a model in any form, or a finished fit, as ArviZ data or a `.nc` file. A fit needs no
    `data`, nor does a `pm.Model` that observes its own. A `critic` of your own replaces the
    built-in one. The other arguments are those of `boxlab criticize`.
    """
    if not (isinstance(draws, int) and 100 <= draws <= 100_000):
        raise InputError(f"`draws` is a whole number from 100 to 100,000, not {draws!r}.")
    if critic is None:
        critic = PredictiveCritic() if level is None else PredictiveCritic(level)
    elif not isinstance(critic, Critic) or level is not None:
        raise InputError("`critic` is a boxlab.Critic object, and `level` is for the built-in one.")
    fitted = fit(model, data, seed=checked_seed(seed), draws=draws, ignore=listed(ignore))
    return Criticized(fitted.criticised(critic, seed), fitted)


def fit(
    model: Any,
    data: "Rows | None",
    *,
    seed: int,
    draws: int,
    ignore: Sequence[str],
    progress: Progress = no_progress,
    **reading: Any,
) -> Fitted:
    """`reading` is for the table's file."""
    if is_exported_system(model):
        from boxlab.discovery.dynamics.checks import read_exported  # it loads Numba

        if data is not None:
            raise InputError(
                f"{model} is checked on the runs that it was fitted to, so give it no data. To "
                "score other rows, give them to `discover` as the test."
            )
        return read_exported(Path(model).expanduser(), ignore, seed)
    if is_stored(model):
        return read_fit(model, None if data is None else as_table(data, **reading), ignore, seed)
    from boxlab.criticism.files.loading import fit_model  # PyMC takes seconds to import

    return fit_model(
        model, data, seed=seed, draws=draws, ignore=ignore, progress=progress, **reading
    )


class Criticized:
    """What `criticize` found. It prints as the command does.

    `findings` are the faults, likely cause first, and `passed` the other checks.
    """

    def __init__(self, criticism: Criticism, fitted: Fitted) -> None:
        self._criticism, self._fitted = criticism, fitted
        self.findings, self.passed = list(criticism.findings), list(criticism.passed)

    def plot(self) -> Figure:
        """The faults, or the checks if there is none."""
        return figure_of((self.findings or self.passed)[:_MOST_PANELS], len(self.findings))

    def __repr__(self) -> str:
        return printed(lambda console: display.show(console, self._criticism, self._fitted))
