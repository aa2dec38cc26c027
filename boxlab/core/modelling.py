"""The contract for anything that builds models from data alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from boxlab.core.criticism import Criticism
from boxlab.core.data import Column, Dataset, Floats

Progress = Callable[[str], None]


def no_progress(message: str) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True)
class Revision:
    """The best model after one round of a search."""

    summary: str
    source: str
    change: str
    elpd_loo: float | None
    criticism: Criticism | None


class FittedModel(ABC):
    """A model of a data set's outcomes."""

    summary: str  # one line for a table
    source: str  # the whole program or formula
    details: Mapping[str, Any]  # strict JSON for the record: diagnostics, sizes, library versions
    elpd_loo: float | None = None  # summed over rows; None without a likelihood or without data
    elpd_se: float | None = None
    cautions: Sequence[str] = ()  # sentences on why a figure may not be trusted
    weight: float | None = None  # in the pool of the models that were fitted with it
    criticism: Criticism | None = None
    revisions: Sequence[Revision] = ()  # how the search went; only the best model has them

    @abstractmethod
    def predict(self, x: Floats) -> Floats:
        """Finite predictive draws, shaped (draws, rows, outcomes). A formula gives one draw."""

    def log_density(self, x: Floats, y: Floats) -> Floats | None:
        """Each row's log predictive density, or None for a model without a likelihood."""
        return None

    def parameter_draws(self) -> Mapping[str, Floats]:
        """Each parameter's posterior, shaped (chains, draws, ...). A formula has none."""
        return {}

    def pointwise_log_likelihood(self) -> Floats | None:
        """Of the data it was fitted to, shaped (chains, draws, rows)."""
        return None


class Modeller(ABC):
    """Turns a data set into ranked models. Its constructor's arguments are its config keys."""

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:  # noqa: B027
        """Raise `Unsupported`, saying why, if these columns cannot be modelled on this machine."""

    @abstractmethod
    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        """At least one model, best first. The same data and seed give the same models."""
