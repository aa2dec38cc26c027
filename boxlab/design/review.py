"""A lab's models, criticised against its measurements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from boxlab.core.criticism import Criticism
from boxlab.core.space import Design, Observation
from boxlab.criticism.beliefs import Draws
from boxlab.criticism.experiments import with_experiments
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.design.inquiry import Inquiry

_PLAUSIBLE = 0.01  # the least probability of a model that can still be the true one


class Review:
    """Rival models are meant to be wrong. So there are findings only if no plausible one passes."""

    def __init__(self, inquiry: Inquiry, observations: Sequence[Observation], seed: int) -> None:
        self.observations = list(observations)
        beliefs, shares = list(inquiry.beliefs.values()), softmax(inquiry.log_evidences(0))
        for rank, place in enumerate(np.argsort(-shares, kind="stable")):
            if rank and shares[place] < _PLAUSIBLE:
                break
            draws = Draws(beliefs[place], self.observations)
            sample, notes = draws.sample(seed)
            found = PredictiveCritic().criticise(sample, seed)
            if not (rank and found.findings):
                self._draws, self._sample = draws, sample
                self._found = replace(found, notes=(*notes, *found.notes))
            if not found.findings:
                break

    def criticism(self, candidates: Sequence[Design] | None) -> Criticism:
        """Each finding's experiment is one of `candidates`, if there are any."""
        return with_experiments(self._found, self._draws, self._sample, candidates)
