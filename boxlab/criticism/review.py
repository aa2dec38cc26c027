"""Criticises any posterior against its own data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from boxlab.core.criticism import Criticism, PosteriorSample
from boxlab.core.data import Column, Floats
from boxlab.core.posterior import Posterior
from boxlab.core.space import Design, Space
from boxlab.criticism.censoring import beyond_limits, completed, with_gaps
from boxlab.criticism.experiments import with_experiments
from boxlab.criticism.predictive import PredictiveCritic, draws_for, outcomes_to_check
from boxlab.inference.average import ModelAverage
from boxlab.inference.posterior import WorldPosterior
from boxlab.model.world import limits_of

_PLAUSIBLE = 0.01  # the least probability of a model that can still be the true one


def sample_of(
    posterior: Posterior, seed: int, inputs: Mapping[Column, Floats] | None = None
) -> tuple[PosteriorSample, list[str]]:
    """With notes. `inputs` are the columns to look along, if not the model's."""
    rows = len(posterior.data)
    places, notes = outcomes_to_check(len(posterior.data.outcomes))
    sample = posterior.sample(draws_for(rows * len(places)), places, seed)
    if inputs is not None:
        x = np.column_stack([np.empty((rows, 0)), *inputs.values()])
        sample = replace(sample, data=replace(sample.data, inputs=tuple(inputs), x=x))
    # A table that states its censoring has no status among its inputs.
    designed = [c.name for c in sample.data.inputs if sample.data.censored is not None]
    if isinstance(posterior, WorldPosterior) and (limits := limits_of(posterior.world)).is_censored:
        data = posterior.data
        ends = np.stack([limits.at(row, len(data.outcomes)) for row in data.x], axis=1)[..., places]
        if sample.bounds is None and (ends == ends[:, :1]).all():
            designed = [column.name for column in data.inputs]
        sample = beyond_limits(sample, ends[0], ends[1], seed)
    sample = with_gaps(sample)
    if sample.bounds is not None:
        sample, remarks = completed(sample, *sample.bounds, seed, designed)
        notes += remarks
    return sample, notes


class Review:
    """The built-in critic's verdict on one model."""

    def __init__(self, posterior: Posterior, seed: int) -> None:
        self._posterior, self._seed = posterior, seed
        if posterior.criticism is None:
            sample, notes = self._sample
            found = PredictiveCritic().criticise(sample, seed)
            self.found = replace(found, notes=(*notes, *found.notes))
        else:
            self.found = posterior.criticism

    @cached_property
    def _sample(self) -> tuple[PosteriorSample, list[str]]:
        return sample_of(self._posterior, self._seed)

    def criticism(self, space: Space, designs: Callable[[], Sequence[Design]]) -> Criticism:
        """With the one of `designs` that would best expose each fault."""
        if not self.found.findings:
            return self.found
        return with_experiments(self.found, self._sample[0], self._posterior, space, designs())


def review(average: ModelAverage[Posterior], seed: int) -> Review:
    """Rivals are meant to be wrong. So the likeliest's faults count if no plausible one passes."""
    first, *others = np.argsort(-average.weights, kind="stable")
    likeliest = Review(average.members[first], seed)
    for place in others if likeliest.found.findings else ():
        if average.weights[place] >= _PLAUSIBLE:
            rival = Review(average.members[place], seed)
            if not rival.found.findings:
                return rival
    return likeliest
