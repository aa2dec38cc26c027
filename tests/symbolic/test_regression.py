"""What both baselines do around the search, which here returns a given front."""

import json
from dataclasses import replace

import numpy as np
import pytest

from boxlab.agents.symbolic.regression import SEARCH_ROWS, SymbolicRegression
from boxlab.core.data import Column
from boxlab.errors import BoxlabError, Unsupported

T = np.linspace(0.5, 5.0, 10)


class GivenFront(SymbolicRegression):
    name = "Given"

    def __init__(self, *front):
        super().__init__(max_size=20, functions=())
        self.front, self.searched = list(front), []

    def version(self):
        return "1"

    def _search(self, x, y, seed, attempt):
        self.searched.append(x)
        return self.front


def best(data, *front):
    return GivenFront(*front).fit(data, seed=0)[0]


def test_noisy_points_get_the_line_rather_than_a_closer_polynomial(table):
    front = [" + ".join(f"0.1*x0^{k}" for k in range(degree + 1)) for degree in range(1, 9)]
    sizes = []
    for seed in range(10):
        y = 1 + 0.8 * T + np.random.default_rng(seed).normal(0, 0.3, len(T))
        ranked = best(table(T, y), *front).details["outcomes"][0]["front"]
        assert ranked[0]["rmse"] > min(entry["rmse"] for entry in ranked)
        sizes.append(ranked[0]["size"])
    assert sizes.count(1) >= 9


def test_exact_data_get_the_law_rather_than_a_close_simpler_formula(table):
    y = 2 * T + 1e-4 * np.sqrt(T)
    model = best(table(T, y), "2.1*x0", "0.01 + 1.9*x0 + 0.001*x0^0.52")
    assert model.summary == "y = 0.0001*sqrt(x) + 2*x"


def test_a_formula_is_also_tried_with_a_scale_and_an_offset(table):
    assert best(table(T, 2 + 3 / T), "1/x0").summary == "y = 2 + 3/x"


def test_predicts_with_more_digits_than_it_shows(table):
    model = best(table(T, np.pi * T), "3*x0")
    assert model.source == "y = 3.142*x"
    assert model.predict(np.array([[1.0]])) == pytest.approx(np.full((1, 1, 1), np.pi), rel=1e-12)


def test_a_formula_undefined_in_the_stated_range_needs_clear_evidence(table):
    exact = 2 + 3 * np.sqrt(T - 0.4)
    noisy = exact + np.random.default_rng(0).normal(0, 0.03, len(T))
    front = ("2 + 3*sqrt(x0 - 0.4)", "2 + 3*log(x0 + 0.5)")
    wide = [Column("x", low=0.0, high=5.0)]
    assert "sqrt" in best(table(T, noisy), *front).summary
    assert "log" in best(table(T, noisy, wide), *front).summary
    assert "sqrt" in best(table(T, exact, wide), *front).summary


def test_predictions_are_finite_and_within_the_limits(table):
    y = 1 / np.sqrt(T)
    asked = np.array([[-1.0], [0.0], [1e-4], [1e4]])
    free = best(table(T, y), "1/sqrt(x0)").predict(asked)
    bounded = best(table(T, y, outcomes=[Column("y", low=0.1, high=9)]), "1/sqrt(x0)")
    assert free.ravel() == pytest.approx([y.mean(), y.mean(), 100, 0.01])
    assert bounded.predict(asked).ravel() == pytest.approx([y.mean(), 9, 9, 0.1])


@pytest.mark.parametrize(
    ("outcome", "guess"),
    [
        (Column("y"), 0),
        (Column("y", low=3.0), 3),
        (Column("y", high=-2.0), -2),
        (Column("y", "count", 0, 50), 25),
        (Column("y", "binary"), 0.5),
        (Column("y", "binary", 1, 2), 1.5),
    ],
)
def test_no_rows_give_a_constant(table, outcome, guess):
    model = best(table([], [], outcomes=[outcome]))
    assert model.summary == f"y = {guess}"
    assert model.predict(T[:, None]).tolist() == [[[guess]] * len(T)]


@pytest.mark.parametrize(
    ("x", "y"), [([1], [4]), ([1, 2], [3, 5]), ([1, 2, 3], [4, 4, 4]), ([2, 2, 2], [3, 4, 5])]
)
def test_nothing_to_search_gives_the_mean(table, x, y):
    modeller = GivenFront("x0")
    assert modeller.fit(table(x, y), seed=0)[0].summary == "y = 4"
    assert not modeller.searched


@pytest.mark.parametrize("name", ["N", "E", "I", "S", "Q", "gamma", "beta", "lambda", "x1"])
def test_any_name_stays_text(table, name):
    x = np.column_stack([T, T[::-1] ** 0.5])
    model = best(table(x, x[:, 0] / x[:, 1], [name, "x0"], ["rate (1/s)"]), "x0/x1")
    assert model.summary == f'"rate (1/s)" = {name}/x0'


def test_a_category_becomes_indicators(table):
    site = Column("site", "category", levels=("north", "far east", "south", "unseen"))
    level = np.arange(10) % 3
    data = table(np.column_stack([level, T]), T + 2 * (level == 1), [site, "t"])
    model = best(data, "1.5*x1 + x3")
    assert model.summary == 'y = 2*[site = "far east"] + t'
    assert model.predict(np.array([[1, 1.0], [3, 1.0]])).ravel() == pytest.approx([3, 1])


def test_a_category_outcome_is_unsupported():
    with pytest.raises(Unsupported, match="cannot model the category 'colour'"):
        GivenFront().check([Column("x")], [Column("colour", "category", levels=("a", "b"))])


def test_each_outcome_has_its_own_formula_and_record(table):
    data = table(T, np.column_stack([2 * T, 3 / T]), outcomes=["prey", "predators"])
    model = best(data, "1.1*x0", "1.1/x0")
    assert model.source == "prey = 2*x\npredators = 3/x"
    assert model.predict(data.x) == pytest.approx(data.y[None])
    record = json.loads(json.dumps(model.details, allow_nan=False))
    assert record["variables"] == {"x0": "x"}
    fronts = [outcome["front"] for outcome in record["outcomes"]]
    assert [front[0]["formula"] for front in fronts] == [o["formula"] for o in record["outcomes"]]
    assert all({entry["size"] for entry in front} == {0, 1, 2} for front in fronts)


def test_extreme_units_and_offsets_are_hidden_from_the_search(table):
    x = np.column_stack([1e-20 * T[::-1] ** 2, 1991 + np.arange(10)])
    data = table(x, 1e9 + 3e20 * x[:, 0] * (x[:, 1] - 1990), ["charge", "year"])
    modeller = GivenFront("0.1 + 1.1*x0*x1")
    model = modeller.fit(data, seed=0)[0]
    assert 0.01 < modeller.searched[0].min() < modeller.searched[0].max() < 100
    assert model.summary == "y = 3e+20*charge*(year - 1990) + 1000000000"
    assert model.predict(x)[0] == pytest.approx(data.y, abs=1e-4)


def test_units_that_cancel_leave_no_constant(table):
    assert best(table(10 * T, (10 * T) ** 2), "1.1*x0^2").summary == "y = x**2"


def test_a_large_table_is_subsampled_and_says_so(table):
    x = np.linspace(1, 5, 100_000)
    modeller = GivenFront("1.1*x0")
    model = modeller.fit(table(x, 2 * x), seed=0)[0]
    assert model.summary == "y = 2*x"
    assert modeller.searched[0].shape == (SEARCH_ROWS, 1)
    assert np.ptp(modeller.searched[0]) > 3.5
    assert "256 of the 100,000 rows" in model.cautions[0]


def test_an_unreadable_formula_is_skipped_but_a_whole_unreadable_front_is_an_error(table):
    assert best(table(T, T), "exp(1e9)*x0", "log(-x0)", "x0").summary == "y = x"
    with pytest.raises(BoxlabError, match="no formula that can be read"):
        best(table(T, T), "gamma(x0)")


def test_a_group_is_no_variable_and_censored_values_are_refused(table):
    data = table(T, 2 * T)
    group = Column("id", "category", levels=("a", "b"), role="group")
    data = replace(data, inputs=(group, *data.inputs), x=np.c_[np.arange(10) % 2, data.x])
    assert best(data, "x0").predict(np.array([[np.nan, 4.0]])) == pytest.approx(8)
    with pytest.raises(Unsupported, match="censored"):
        best(replace(data, censored=np.eye(10, 1)), "x0")
