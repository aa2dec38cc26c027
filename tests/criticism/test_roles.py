"""Gaps in inputs, categories as outcomes, a time, and many groups."""

import json
from dataclasses import replace

import numpy as np
from linear_samples import linear_sample
from scipy.signal import lfilter

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Column, Dataset
from boxlab.criticism.predictive import PredictiveCritic

TIME = Column("day", role="time")
SUBJECT = Column("subject", "category", levels=tuple("abcdefgh"), role="group")


def faults(sample):
    found = PredictiveCritic().criticise(sample, 0)
    json.dumps([each.plot for each in (*found.findings, *found.passed)], allow_nan=False)
    return [(each.name, each.outcome, each.inputs) for each in found.findings]


def gappy(seed, bend=0.0):
    """The rows with a gap have a level of their own, which the model has."""
    rng = np.random.default_rng(seed)
    x, is_gap = rng.normal(size=90), rng.random(90) < 0.3
    y = np.where(is_gap, 3, x + bend * x**2) + rng.normal(size=90)
    labels = np.where(rng.random(90) < 0.2, np.nan, rng.integers(8, size=90))
    inputs = {"x": np.where(is_gap, np.nan, x), SUBJECT: labels, "never": np.full(90, np.nan)}
    return linear_sample(np.c_[np.ones(90), x * ~is_gap, is_gap], y, inputs, seed, 300)


def test_patterns_are_sought_in_the_rows_that_have_the_input():
    assert faults(gappy(0, bend=0.8))[0] == ("residual_shape", "y", ("x",))
    assert sum(bool(faults(gappy(seed))) for seed in range(30)) <= 4


def panel(seed, memory=0.0):
    rng = np.random.default_rng(seed)
    day, subject = np.tile(np.arange(20.0), 8), np.repeat(np.arange(8), 20)
    y = subject + 0.1 * day + lfilter([1], [1, -memory], rng.normal(size=(8, 20))).ravel()
    design = np.c_[np.eye(8)[subject], day]
    return linear_sample(design, y, {TIME: day, SUBJECT: subject * 1.0}, seed, 300)


def reordered(sample, rows):
    parts = {"replicates": sample.replicates, "log_likelihood": sample.log_likelihood}
    return replace(sample, data=sample.data.rows(rows), **{k: v[:, rows] for k, v in parts.items()})


def test_autocorrelation_is_along_time_within_a_group_in_any_order_of_rows():
    sample, critic = panel(0, memory=0.6), PredictiveCritic()
    shuffled = reordered(sample, np.random.default_rng(0).permutation(160))
    assert critic.criticise(shuffled, 0) == critic.criticise(sample, 0)
    assert ("autocorrelation", "y", ("day",)) in faults(shuffled)
    sound = [panel(seed) for seed in range(20)]
    assert sum(bool(faults(reordered(s, np.argsort(s.data.y[:, 0])))) for s in sound) <= 3


def labels(seed, pull=0.0):
    """Constant chances, under a flat Dirichlet prior. `pull` parts the middle label from both."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=150)
    y = (np.outer(x, [0, pull, 0]) + rng.gumbel(size=(150, 3))).argmax(axis=1)
    chances = rng.dirichlet(1 + np.bincount(y), 300)
    replicates = (rng.random((300, 150, 1)) > chances.cumsum(axis=1)[:, None]).sum(axis=2)
    outcome = Column("kind", "category", levels=("ant", "bee", "cat"))
    data = Dataset((Column("x"),), (outcome,), x[:, None], 1.0 * y[:, None])
    parameters = {"chances": chances}
    return PosteriorSample(
        data, 1.0 * replicates[..., None], np.log(chances[:, y]), None, parameters
    )


def test_each_label_of_a_category_is_checked():
    (first, *_) = PredictiveCritic().criticise(labels(0, pull=1.2), 0).findings
    assert (first.name, first.outcome, first.inputs) == ("residual_shape", "kind", ("x",))
    assert "'kind = bee'" in first.sentence
    assert sum(bool(faults(labels(seed))) for seed in range(30)) <= 4
    sound = labels(1)
    assert not faults(reordered(sound, np.argsort((sound.data.y[:, 0] + 1) % 3, kind="stable")))


def many_groups(seed, modelled=True):
    """The exact posterior of 300 unit-normal effects, each seen twice through unit noise."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(300), 2)
    y = rng.normal(size=300)[group] + rng.normal(size=600)
    effects = rng.normal(np.bincount(group, y) / 3, 3**-0.5, (400, 300)) * modelled
    noise = 1 if modelled else 2**0.5
    column = Column("id", "category", levels=tuple(map(str, range(300))), role="group")
    x = np.c_[group, rng.normal(size=600)]
    data = Dataset((column, Column("x")), (Column("y"),), x, y[:, None])
    replicates = rng.normal(effects[:, group], noise)[..., None]
    terms = -0.5 * ((y - effects[:, group]) / noise) ** 2
    return PosteriorSample(data, replicates, terms, None, {"effects": effects})


def test_hundreds_of_groups():
    assert ("groups", "y", ("id",)) in faults(many_groups(0, modelled=False))
    assert sum(bool(faults(many_groups(seed))) for seed in range(6)) <= 1
