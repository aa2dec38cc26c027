"""The proposer and the source it writes. Nothing here starts PyMC."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.agents.apprentice.proposer import plainest_forms, search
from boxlab.agents.apprentice.template import Template
from boxlab.agents.apprentice.writing import write_program
from boxlab.core.data import Column, Dataset
from boxlab.errors import InputError, Unsupported

X, Y = Column("x"), Column("y")


def table(inputs, outcome, x, y):
    x = np.array(x, dtype=float).reshape(len(y), len(inputs))
    return Dataset(tuple(inputs), (outcome,), x, np.array(y, dtype=float).reshape(-1, 1))


def plainest_source(data):
    return write_program(plainest_forms(data, 0)[:1])


@pytest.mark.parametrize(
    ("kind", "outcome", "y", "expected"),
    [
        ("real", Y, [1, 2, 3, 4, 6], ["Normal", "Student-t", "log-normal"]),
        ("real", Y, [-0.1, 2, 3, 4, 6], ["Normal", "Student-t"]),
        ("real", Column("y", "binary", 1, 2), [1, 2, 2, 1, 2], ["Bernoulli"]),
        ("real", Column("y", "count"), [1, 2, 3, 4, 5], ["Poisson", "negative binomial"]),
        ("count", Column("y", "count"), [1, 2, 3, 4, 6], ["Poisson", "negative binomial"]),
        (
            "count",
            Column("y", "count"),
            [1, 0, 3, 2, 5],
            ["binomial out of x", "beta-binomial out of x", "Poisson", "negative binomial"],
        ),
        (
            "real",
            Column("y", "count", 1, 9),
            [2, 5, 8, 5, 2],
            ["binomial out of 8", "beta-binomial out of 8"],
        ),
    ],
)
def test_likelihoods_follow_the_outcome(kind, outcome, y, expected):
    data = table([Column("x", kind)], outcome, [1, 2, 3, 4, 5], y)
    assert [form.likelihood.name for form in plainest_forms(data, 0)] == expected


@given(st.text(), st.text())
def test_names_and_levels_stay_text(name, level):
    def source(name, level):
        column = Column(name + "!", "category", levels=(level, "b"))
        return plainest_source(table([column], Column(name), [0, 1], [1.5, 2.5]))

    template = Template.of(source(name, level))
    assert template.code == Template.of(source("plain", "a")).code
    x, y, *_ = template.values({name + "!": np.array([0, 1]), name: np.array([1.5, 2.5])})
    assert (x.tolist(), y.tolist()) == ([0, 1], [1.5, 2.5])


def test_a_name_cannot_close_its_quotes():
    name = "\"]); import os  # {curve} '\\\n"
    source = plainest_source(table([Column(name)], Y, [0, 1], [1, 2]))
    nodes = list(ast.walk(ast.parse(source)))
    assert name in [node.value for node in nodes if isinstance(node, ast.Constant)]
    assert [node.names[0].name for node in nodes if isinstance(node, ast.Import)] == ["pymc"]


def test_other_data_give_other_priors_but_the_same_template():
    first = plainest_source(table([X], Y, [1, 2, 3], [5, 6, 8]))
    second = plainest_source(table([X], Y, [10, 40], [-5000, -7000]))
    assert 'pm.Normal("level", -6000.0, 3000.0)' in second
    assert Template.of(first).code == Template.of(second).code


def test_search_finds_the_best_curve_for_each_input_and_then_the_best_likelihood():
    rng = np.random.default_rng(0)
    data = table([Column("a"), Column("b")], Y, rng.uniform(1, 2, 60), rng.normal(size=30))

    def score(form):
        wanted = ["peaked in a", "power in b"]
        found = sum(part in form.summary for part in wanted)
        return found + 0.5 * ((form.likelihood.name == "Student-t") == (found == 2))

    assert search(data, 0, score, 40)[0].summary == "y ~ Student-t, peaked in a + power in b"


@pytest.mark.parametrize("budget", [1, 2, 7])
def test_search_keeps_to_its_budget(budget):
    scored = []
    data = table([X], Y, range(1, 21), range(1, 21))
    assert search(data, 0, lambda form: scored.append(form) or 0.0, budget)
    assert len(scored) == len(set(scored)) == budget


def test_three_rows_get_no_more_than_a_line():
    forms = search(table([X], Y, [0, 1, 2], [1, 4, 9]), 0, lambda form: 0.0, 40)
    assert {form.summary for form in forms} == {"y ~ Normal, linear in x", "y ~ Normal, constant"}


@pytest.mark.parametrize(
    "option",
    [{"finalists": 0}, {"finalists": True}, {"max_programs": 2.5}, {"timeout": float("nan")}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        Apprentice(**option)


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        ([Column("colour", "category", levels=("r", "g", "b"))], "'colour', which is a category"),
        ([X], "two columns named 'x'"),
        ([], "needs an outcome"),
    ],
)
def test_check_says_what_cannot_be_modelled(outcomes, words):
    with pytest.raises(Unsupported, match=words):
        Apprentice().check([X], outcomes)


@pytest.mark.parametrize(
    ("column", "outcome", "x", "y", "words"),
    [
        (X, Column("y", "count", 0, 50), 1, 51, "cannot be 51"),
        (X, Column("y", "count"), 1, 1.5, "cannot be 1.5"),
        (X, Column("y", "binary", 1, 2), 1, 0, "cannot be 0"),
        (X, Y, np.nan, 1, "must be finite"),
        (Column("g", "category", levels=("a", "b")), Y, 2, 1, "codes from 0 to 1"),
    ],
)
def test_values_that_contradict_their_column_are_refused(column, outcome, x, y, words):
    with pytest.raises(InputError, match=words):
        Apprentice().fit(table([column], outcome, [x], [y]), seed=0)


def test_the_parent_does_not_import_pymc():
    code = "import sys, boxlab.agents.apprentice.modeller; print('pymc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
