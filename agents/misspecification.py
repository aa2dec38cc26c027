"""Allowances, in the choice of experiments, for models that may all be wrong.

The EIG trusts its models. Under a straight line it asks for the two ends for ever, and so never
sees the bend between them.
"""

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.core.posterior import Posterior
from boxlab.inference.average import ModelAverage

RULED_OUT = 0.002  # a weight that only keeps a model in the list
DISCREPANCY = 0.125  # the variance of the models' local error, as a share of the noise's
LENGTH = 0.3  # over which that error changes, in standard deviations of the questions
FRINGE, WIDEST_FRINGE = 0.03, 0.1  # the share of questions at an end, for each input and at most
LEAST_TRUST = 0.25  # in a gain beyond them all


def with_doubt(pool: Posterior) -> Posterior:
    """With the square roots of the weights, so that the leading model's rivals are tested."""
    if not isinstance(pool, ModelAverage):
        return pool
    weights = np.where(pool.weights > RULED_OUT, np.sqrt(pool.weights), pool.weights)
    return ModelAverage(dict(zip(pool.names, pool.members, strict=True)), weights)


def discount(x: Floats, data: Dataset, questions: Floats) -> Floats:
    """The share of the EIG at each row of `x` that can be expected to be real.

    Runs near each other share the models' error there, so after n of them another is worth
    1 / (1 + n * DISCREPANCY)**2 of the first. And beyond nearly all questions, a run tells of
    them only through the models' form.
    """
    is_ordered = np.array([column.kind != "category" for column in data.inputs])
    lengths = np.where(is_ordered, LENGTH * questions.std(axis=0), 0) + 1e-12
    near = np.exp(-(((x[:, None] - data.x) / lengths) ** 2).sum(axis=2) / 2).sum(axis=1)
    offsets = (x[:, None] - questions)[..., is_ordered]
    outer = np.minimum((offsets <= 0).mean(axis=1), (offsets >= 0).mean(axis=1))
    fringe = min(FRINGE * len(is_ordered), WIDEST_FRINGE)
    trust = np.sqrt(outer.min(axis=1, initial=fringe) / fringe).clip(LEAST_TRUST)
    return np.asarray(trust / (1 + near * DISCREPANCY) ** 2)
