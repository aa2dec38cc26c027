"""The contract between inference and all that follows it: design, criticism and reports."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Dataset, Floats
from boxlab.errors import InputError, Unsupported

Places: TypeAlias = NDArray[np.intp]


class Posterior(ABC):
    """Evenly weighted draws of a model's unknowns, given `data`.

    The draws are known by their numbers, so the model itself may stay in the sandbox.
    """

    data: Dataset
    draw_count: int = 0  # any evenly spaced or random subset of them is a fair sample
    cautions: Sequence[str] = ()  # sentences on why a figure may not be trusted
    criticism: Criticism | None = None  # if it was criticised when it was fitted

    @abstractmethod
    def simulate(self, x: Floats, draws: Places, seed: int) -> Floats:
        """An outcome under each of these draws, shaped (draws, rows, outcomes)."""

    @abstractmethod
    def log_likelihood(self, x: Floats, y: Floats, draws: Places) -> Floats:
        """From `y` shaped (tables, rows, outcomes), an array shaped (tables, draws, rows)."""

    def log_evidence(self) -> float | None:
        """The log marginal likelihood of `data`, if the sampler gives it."""
        return None

    def parameter_draws(self) -> Mapping[str, Floats]:
        """Each parameter, shaped (chains, draws, ...), from which R-hat and ESS follow."""
        return {}

    def sample(self, draws: int, outcomes: Places, seed: int) -> PosteriorSample:
        """What a critic sees of these outcomes, from at most so many draws.

        A censored outcome has its `bounds`, and still holds the limit as its value.
        """
        raise Unsupported("Only a single model with a likelihood can be criticised.")

    def prior(self) -> "Posterior | None":
        """The same model before any data, unless the data shaped its priors."""
        return None


def evenly_spaced(count: int, most: int) -> Places:
    """At most `most` of `count` places, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def checked_draws(draws: Places, count: int) -> Places:
    draws = np.asarray(draws)
    if draws.ndim != 1 or draws.dtype.kind not in "iu" or ((draws < 0) | (draws >= count)).any():
        raise InputError(f"Draws must be a list of whole numbers from 0 to {count - 1}.")
    return draws
