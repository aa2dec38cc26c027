"""Which losses a budget is spent on, and what a search for log y stands for."""

import numpy as np
import pytest

from boxlab.agents.symbolic.operon import Operon
from boxlab.agents.symbolic.pysr import PySR
from boxlab.agents.symbolic.regression import SymbolicRegression
from boxlab.errors import InputError

X = np.geomspace(0.01, 100, 25)
SATURATING = 3 * X**1.7 / (0.4 + X)


class Recording(SymbolicRegression):
    name = "Recording"
    relative_losses = PySR.relative_losses

    def __init__(self, front=(), functions=("exp", "log"), **options):
        super().__init__(20, functions, **options)
        self.front, self.attempts, self.tables = dict(front), [], {}

    def version(self):
        return "1"

    def _search(self, x, y, seed, attempt):
        self.attempts.append(attempt)
        self.tables[attempt.loss] = x, y
        return [self.front.get(attempt.loss, "1.5*x0")]


@pytest.mark.parametrize(
    ("y", "options", "expected"),
    [
        (SATURATING, {"seconds": 7}, {"ratios": 3, "logarithms": 2, "squares": 2}),
        (SATURATING, {"seconds": 1}, {"ratios": 1}),
        (-SATURATING, {"seconds": 7, "errors": "relative"}, {"ratios": 4, "logarithms": 3}),
        (SATURATING, {"seconds": 7, "errors": "absolute"}, {"squares": 7}),
        (SATURATING, {"seconds": 6, "functions": ()}, {"ratios": 3, "squares": 3}),
        (SATURATING - 1, {"seconds": 6, "errors": "relative"}, {"ratios": 3, "squares": 3}),
        (2 + np.sin(X), {"seconds": 7}, {"squares": 7}),
    ],
)
def test_one_budget_is_shared_among_the_losses_that_suit(table, y, options, expected):
    modeller = Recording(**options)
    modeller.fit(table(X, y), seed=0)
    assert {each.loss: each.seconds for each in modeller.attempts} == expected


def test_evaluations_are_shared_too(table):
    modeller = Recording(evaluations=1000)
    modeller.fit(table(X, SATURATING), seed=0)
    assert [each.evaluations for each in modeller.attempts] == [334, 333, 333]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_formula_of_logarithms_is_a_law_of_the_outcome_and_ends_the_search(table, sign):
    modeller = Recording({"logarithms": "1.0 + 1.5*x1 - 0.9*log(x0 + 0.5)"}, seconds=3)
    model = modeller.fit(table(X, sign * SATURATING), seed=0)[0]
    x, y = modeller.tables["logarithms"]
    assert x[:, 1] == pytest.approx(np.log(x[:, 0]))
    assert np.ptp(y) == pytest.approx(np.ptp(np.log(SATURATING)))
    beyond = np.array([1e-5, 1e5])
    law = sign * 3 * beyond**1.7 / (0.4 + beyond)
    assert model.predict(beyond[:, None]).ravel() == pytest.approx(law, rel=1e-6, abs=0)
    assert "squares" not in modeller.tables


def test_an_unknown_kind_of_errors_is_refused():
    with pytest.raises(InputError, match="relative"):
        Operon(errors="relativ")


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(Operon, marks=pytest.mark.operon),
        pytest.param(PySR, marks=[pytest.mark.pysr, pytest.mark.slow]),
    ],
)
def test_within_a_budget_the_smallest_outcomes_are_predicted_too(table, request, library):
    if library is PySR:
        request.getfixturevalue("real_pysr")
    rng = np.random.default_rng(0)
    x, fresh = 10 ** rng.uniform(-2, 2, (40, 2)), 10 ** rng.uniform(-2, 2, (200, 2))

    def law(x):
        return 3 * x[:, 0] * x[:, 1] / (0.4 + x[:, 1])

    data = table(x, law(x) * rng.lognormal(0, 0.01, 40), "ab")
    # With functions, PySR misses this form at one seed in three, and the processor decides which.
    options = {"functions": ()} if library is PySR else {}
    model = library(evaluations=300_000, **options).fit(data, seed=0)[0]
    assert model.predict(fresh).ravel() == pytest.approx(law(fresh), rel=0.05, abs=0)
