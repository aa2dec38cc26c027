"""The contract for anything that looks for a fitted model's faults."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.data import Dataset, Floats


@dataclass(frozen=True, eq=False)
class PosteriorSample:
    """All that a critic sees of a model. The first axis of every array is the same draws."""

    data: Dataset
    replicates: Floats  # (draws, rows, outcomes): simulated outcomes at the data's inputs
    log_likelihood: Floats  # (draws, rows), summed over outcomes
    log_prior: Floats | None = None  # (draws,), on the scale on which the program states it
    parameters: Mapping[str, Floats] = field(default_factory=dict)
    source: str = ""
    independent_rows: bool = True  # given the parameters; if not, `log_likelihood` is not used
    prior: Mapping[str, Floats] = field(default_factory=dict)  # any number of draws of `parameters`
    # The least and most that each outcome can be. Where they differ it was censored, and `data`
    # holds a predictive draw from between them.
    bounds: tuple[Floats, Floats] | None = None


@dataclass(frozen=True)
class Finding:
    """One check's result.

    The built-in names are `residual_shape`, `interaction`, `changing_spread`, `tails`, `skew`,
    `dispersion`, `zeros`, `groups`, `autocorrelation`, `outcome_correlation`, `loo_pit`,
    `prior_sensitivity` and `prior_conflict`.
    """

    name: str
    p_value: float | None  # corrected for the number of checks; None for what is not a test
    sentence: str
    statistic: float
    outcome: str | None = None
    inputs: tuple[str, ...] = ()  # the columns along which the fault shows
    plot: Mapping[str, Any] = field(default_factory=dict)  # strict JSON, from which it is drawn
    experiment: Mapping[str, Any] | None = None  # the design that would best expose the fault


@dataclass(frozen=True)
class Criticism:
    """What a critic returns: `findings` are the faults, and `passed` the other checks."""

    findings: Sequence[Finding] = ()  # the faults, clearest first; none for a sound model
    passed: Sequence[Finding] = ()  # the other checks that were made
    notes: Sequence[str] = ()  # advice that is no fault, and checks that could not be made


class CriticismWarning(UserWarning):
    """A `Lab` gives advice under a model that its data contradict."""


class Critic(ABC):
    """Its constructor's arguments are its config keys."""

    @abstractmethod
    def criticise(self, sample: PosteriorSample, seed: int) -> Criticism:
        """The same sample and seed give the same criticism."""
