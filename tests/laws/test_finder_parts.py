import math

import numpy as np
import pytest

from boxlab.agents.laws.finder.constants import exact_form, tidied
from boxlab.agents.laws.finder.effort import Effort
from boxlab.agents.laws.finder.relations import near_relations, sparse_relation
from boxlab.formulas import equivalent, evaluate, parse


@pytest.mark.parametrize("text", ["38/41", "-3*pi/2", "1/(4*pi**2)", "sqrt(5/(7*pi))"])
def test_constants_get_their_exact_forms(text):
    value = float(evaluate(parse(text), {}))
    assert equivalent(text, exact_form(value * (1 + 1e-13), 1e-12), tolerance=0)


def test_arbitrary_numbers_get_none():
    numbers = np.exp(np.random.default_rng(0).uniform(-4, 4, 100))
    assert not any(exact_form(number, 1e-11) for number in [*numbers, math.e])


def test_a_planted_integer_relation_comes_first():
    rows, planted = np.random.default_rng(0).standard_normal((2, 5)), np.array([2, 0, -3, 4, 1])
    rows[:, -1] -= rows @ planted
    assert abs(near_relations(1e6 * rows)[0] @ planted) == planted @ planted


def test_a_relation_is_found_among_more_columns_than_rows_and_only_if_exact():
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((40, 1)), rng.standard_normal((40, 300))
    assert sparse_relation(left, right, np.ones(301), 40, Effort(9)) is None
    left[:, 0] = right[:, [5, 77, 200]] @ [1, -2, 3]
    found = sparse_relation(left, right, np.ones(301), 40, Effort(9))
    weights = dict(zip(found.columns.tolist(), found.weights, strict=True))
    assert {k: -w / weights[0] for k, w in weights.items()} == pytest.approx(
        {0: -1, 6: 1, 78: -2, 201: 3}
    )


@pytest.mark.parametrize(
    ("text", "neat"),
    [
        ("-(g*(1 - a/b)/(a/b + 1))", "g*(a - b)/(a + b)"),
        ("2*pi*sqrt(l)/sqrt(g)", "2*pi*sqrt(l/g)"),
        ("b**1.25*(a/b**0.625)**2.0", "a**2"),
    ],
)
def test_formulas_are_tidied(text, neat):
    assert str(tidied(parse(text))) == neat
