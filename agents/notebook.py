"""A scientist's models of its own observations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from boxlab import Briefing
from boxlab.core.data import Dataset
from boxlab.core.modelling import FittedModel, Modeller
from boxlab.core.space import Observation


@dataclass(frozen=True, eq=False)
class Entry:
    data: Dataset
    models: Sequence[FittedModel]  # best first
    pool: FittedModel


class Notebook:
    """Fits once for each number of observations, whether for a design or for an answer."""

    def __init__(self, modeller: Modeller) -> None:
        self.modeller = modeller

    def begin(self, briefing: Briefing, description: str) -> None:
        self._briefing, self._description = briefing, description
        self.latest: Entry | None = None

    def after(self, observations: Sequence[Observation]) -> Entry:
        if self.latest is None or len(self.latest.data) != len(observations):
            self.latest = self._entry(observations, self.modeller.fit)
        return self.latest

    def for_design(self, observations: Sequence[Observation]) -> Entry:
        """A quicker fit, unless a language model is paid for each."""
        if self.modeller.calls_per_fit:
            return self.after(observations)
        return self._entry(observations, partial(self.modeller.update, (), rough=True))

    def _entry(
        self, observations: Sequence[Observation], fit: Callable[[Dataset, int], list[FittedModel]]
    ) -> Entry:
        inputs, outcomes, rows = self._briefing.inputs, self._briefing.outcomes, len(observations)
        x = np.reshape([seen.inputs for seen in observations], (rows, len(inputs)))
        y = np.reshape([seen.outcome for seen in observations], (rows, len(outcomes)))
        models = fit(
            data := Dataset(inputs, outcomes, x, y, self._description), self._briefing.seed
        )
        return Entry(data, models, self.modeller.pool(models))
