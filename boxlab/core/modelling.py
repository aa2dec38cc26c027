"""The contracts for what builds models from data alone: modellers, and proposers of programs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from boxlab.core.criticism import Criticism
from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.posterior import Places, Posterior
from boxlab.errors import Unsupported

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


@dataclass(frozen=True)
class ParameterSummary:
    """A parameter's posterior median, its standard deviation, and its central 95% interval."""

    name: str  # as in the equation, such as `slope_age` or `effect_site[north]`
    estimate: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True)
class Validation:
    """What the whole search, with its model average, scored on rows that it had not seen."""

    nlpd: float  # the mean per row
    stderr: float | None
    method: str  # such as "5-fold cross-validation of the whole search"


class FittedModel(Posterior):
    """A model that was built for a data set. A bare formula has no draws, and only predicts."""

    summary: str  # one line for a table
    source: str  # the whole program or formula
    language = "PyMC"  # of a program
    details: Mapping[str, Any]  # strict JSON for the record: diagnostics, sizes, library versions
    elpd_loo: float | None = None  # summed over rows; None without a likelihood or without data
    elpd_se: float | None = None
    elpd_by_row: Floats | None = None
    elpd_diff: float | None = None  # from the best of the models that were fitted with it
    elpd_diff_se: float | None = None  # of that difference, paired by row
    weight: float | None = None  # in the pool of the models that were fitted with it
    equation: str = ""  # lines in the names of the columns and of `estimates`, if it has one
    estimates: Sequence[ParameterSummary] = ()
    terms: Mapping[str, float] = MappingProxyType({})  # the probability that each one belongs
    # Only the first model has these three, which are about the search.
    revisions: Sequence[Revision] = ()
    validation: Validation | None = None
    other_terms: Mapping[str, float] = MappingProxyType({})  # as `terms`, of those that it lacks

    @abstractmethod
    def predict(self, x: Floats) -> Floats:
        """Finite predictive draws, shaped (draws, rows, outcomes). A formula gives one draw."""

    def log_density(self, x: Floats, y: Floats) -> Floats | None:
        """Each row's log predictive density, or None for a model without a likelihood."""
        return None

    def log_tail(self, x: Floats, y: Floats, censored: Floats) -> Floats | None:
        """As `log_density`, but where `y` is `censored`, of all that lies beyond it."""
        return None

    def pointwise_log_likelihood(self) -> Floats | None:
        """Of the data it was fitted to, shaped (chains, draws, rows)."""
        return None

    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        """Unlike `predict` it ignores the outcomes' limits, to agree with `log_likelihood`."""
        raise Unsupported(f"The model {self.summary} has no likelihood to simulate from.")

    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        raise Unsupported(f"The model {self.summary} has no likelihood.")


class Modeller(ABC):
    """Turns a data set into ranked models. Its constructor's arguments are its config keys."""

    calls_per_fit = 0  # the most calls to a language model that one fit makes for each outcome
    reads_description = False  # whether its models can name what the description names
    takes_gaps = False  # in its inputs; if not, it is given the complete rows
    takes_censored = False  # outcomes; if not, it is given no table that has any

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:  # noqa: B027
        """Raise `Unsupported`, saying why, if these columns cannot be modelled on this machine."""

    def warm_up(self) -> None:  # noqa: B027
        """Begin any slow loading in the background, since a fit will follow."""

    @abstractmethod
    def fit(self, data: Dataset, seed: int, progress: Progress = no_progress) -> list[FittedModel]:
        """At least one model, best first. The same data and seed give the same models."""

    def update(
        self, earlier: Sequence[FittedModel], data: Dataset, seed: int, rough: bool = False
    ) -> list[FittedModel]:
        """As `fit`, going on from the models of `earlier` rows, if any, and without `validation`.

        If `rough`, it is only as careful as choosing an experiment needs.
        """
        return self.fit(data, seed)

    def pool(self, models: Sequence[FittedModel]) -> FittedModel:
        """What to predict from, given the models of one fit."""
        return models[0]


@dataclass(frozen=True)
class Proposal:
    """PyMC source with a function `build(data)`, where `data` maps column names to arrays.

    A language model's whole reply will do, and so will other usual forms of script.
    """

    source: str
    summary: str  # one line for a table
    change: str = ""  # what it changes in the best program so far, and why


@dataclass(frozen=True)
class Screening:
    """A cheap score that chooses what to sample. It is never ranked against an elpd."""

    score: float  # -inf if the program failed; 0 if there are no data
    error: str | None = None


@dataclass(frozen=True)
class Scored:
    proposal: Proposal
    elpd_loo: float | None


@dataclass(frozen=True, eq=False)
class Round:
    """What a proposer is told. Rounds are numbered from 0, which starts a new search."""

    number: int
    data: Dataset
    seed: int
    best: Sequence[Scored]  # the programs sampled so far, best first
    criticism: Criticism | None  # of the first of them
    screen: Callable[[Proposal], Screening]
    wanted: int  # the most programs that will be sampled


class Proposer(ABC):
    """Its constructor's arguments are its config keys."""

    joint = True  # whether one program covers all outcomes; if not, each gets a search of its own
    reads_description = False  # whether its programs can name what the description names

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:  # noqa: B027
        """Raise `Unsupported`, saying why, if it cannot write programs for these columns."""

    @abstractmethod
    def propose(self, round: Round) -> Sequence[Proposal]:
        """Programs worth sampling, most promising first. None ends the search."""

    def join(self, proposals: Sequence[Proposal]) -> Proposal:
        """Unless `joint`: one program from one for each outcome, whose names gain `_1`, `_2`..."""
        raise Unsupported(f"{type(self).__name__} cannot join the programs of several outcomes.")
