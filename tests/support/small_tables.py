"""Data sets for the grammar, and its search on them."""

import numpy as np

from boxlab.agents.apprentice.grammar.average import candidates_for_first
from boxlab.agents.apprentice.grammar.forms import summary
from boxlab.agents.apprentice.grammar.proposer import GrammarProposer
from boxlab.core.data import Column, Dataset

X, Y, COUNT = Column("x"), Column("y"), Column("y", "count", 0)
TIME = Column("t", role="time")


def category(name, levels, role=""):
    names = tuple(f"{name}{level}" for level in range(levels))
    return Column(name, "category", levels=names, role=role)


def table(inputs, outcome, y, censored=None):
    """`inputs` maps columns to their values."""
    x = np.array(list(inputs.values()), dtype=float).reshape(len(inputs), len(y)).T
    sides = None if censored is None else np.array(censored, dtype=float)[:, None]
    return Dataset(tuple(inputs), (outcome,), x, np.array(y, dtype=float)[:, None], censored=sides)


def unsearched(data, baseline=None, **options):
    proposer = GrammarProposer(**options)
    proposer.check(data.inputs, data.outcomes)
    return proposer.search(data, baseline=baseline)


def searched(data, baseline=None, **options):
    search = unsearched(data, baseline, **options)
    search.allow(2.0, 1000)
    search.start()
    search.widen()
    search.explore(6)
    return search


def first(data, baseline=None, **options):
    search = searched(data, baseline, **options)
    return summary(candidates_for_first(search)[0], search.grammar.setting)
