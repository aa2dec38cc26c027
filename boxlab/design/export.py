"""A belief as ArviZ data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxlab.compat import inference_data
from boxlab.core.space import Observation
from boxlab.design.belief import Belief

_CHAINS, _DRAWS = 4, 2000


def to_arviz(belief: Belief, observations: Sequence[Observation]) -> Any:
    size = belief.sampler.size
    # Shuffled, since relatives lie side by side and would pass for autocorrelation.
    picks = np.random.default_rng(belief.seed).permutation(size)[:_DRAWS]
    chains = [belief.sampler.draws(replicate) for replicate in range(_CHAINS)]
    groups = {"posterior": {name: np.stack([c[name][picks] for c in chains]) for name in chains[0]}}
    if observations:
        for group, columns, rows in (
            ("constant_data", belief.space.columns, [seen.inputs for seen in observations]),
            ("observed_data", belief.world.outcomes(), [seen.outcome for seen in observations]),
        ):
            groups[group] = dict(zip((c.name for c in columns), np.transpose(rows), strict=True))
    return inference_data(groups)
