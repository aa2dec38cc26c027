"""A scientist's models of its own observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boxlab import Briefing
from boxlab.core.data import Dataset, Floats
from boxlab.core.metrics import Metric
from boxlab.core.modelling import FittedModel, Modeller
from boxlab.core.space import Observation
from boxlab.design.eig.draws import spread_draws

TAIL, REACH = 0.05, 3.0  # a draw is wild this many times the central draws' width beyond them
RISK_DRAWS = 128


@dataclass(frozen=True, eq=False)
class Entry:
    data: Dataset
    models: Sequence[FittedModel]  # best first
    pool: FittedModel

    def answers(self, x: Floats, metric: Metric) -> list[Floats]:
        """The best one at each row."""
        return list(map(metric.decide, self._clipped(self.pool.predict(x))))

    def risks(self, x: Floats, metric: Metric, seed: int) -> Floats:
        """Roughly, the expected loss of the best answer at each row."""
        draws = self.pool.simulate(x, spread_draws(self.pool, RISK_DRAWS), seed)
        rows = self._clipped(np.nan_to_num(draws))
        return np.array([metric.loss(metric.decide(own), own).mean() for own in rows])

    def _clipped(self, draws: Floats) -> Floats:
        """Each row's draws, with the wild ones pulled in, since a few would decide a mean.

        Under a log link the predictive mean may not even exist. No value that was seen is wild.
        """
        low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
        low, high = low - REACH * (high - low), high + REACH * (high - low)
        low = np.minimum(low, self.data.y.min(axis=0, initial=np.inf))
        high = np.maximum(high, self.data.y.max(axis=0, initial=-np.inf))
        return np.asarray(draws.clip(low, high).swapaxes(0, 1))


class Notebook:
    """Each fit goes on from the one before, whether that was for a design or for an answer."""

    def __init__(self, modeller: Modeller) -> None:
        self.modeller = modeller

    def begin(self, briefing: Briefing, description: str) -> None:
        self._briefing, self._description = briefing, description
        self.latest: Entry | None = None  # of the careful fits
        self._last: Entry | None = None  # of all

    def after(self, observations: Sequence[Observation]) -> Entry:
        data = self._table(observations)
        if self.latest is None or len(self.latest.data) != len(data):
            self.latest = self._updated(data, rough=False)
        return self.latest

    def for_design(self, observations: Sequence[Observation]) -> Entry:
        """A quicker fit, unless a language model is paid for each."""
        if self.modeller.calls_per_fit:
            return self.after(observations)
        data = self._table(observations)
        if self._last is not None and len(self._last.data) == len(data):
            return self._last
        return self._updated(data, rough=True)

    def _updated(self, data: Dataset, rough: bool) -> Entry:
        earlier = self._last.models if self._last else ()
        models = self.modeller.update(earlier, data, self._briefing.seed, rough)
        self._last = Entry(data, models, self.modeller.pool(models))
        return self._last

    def _table(self, observations: Sequence[Observation]) -> Dataset:
        briefing = self._briefing
        if briefing.fixed_outcomes and briefing.space:  # a repeat is the same measurement again
            observations = list({briefing.space.format(o.design): o for o in observations}.values())
        inputs, outcomes, rows = briefing.inputs, briefing.outcomes, len(observations)
        x = np.array([seen.inputs for seen in observations], float).reshape(rows, len(inputs))
        y = np.array([seen.outcome for seen in observations], float).reshape(rows, len(outcomes))
        return Dataset(inputs, outcomes, x, y, self._description)
