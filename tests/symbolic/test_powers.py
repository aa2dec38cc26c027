"""Outcomes that span many decades, with a search that finds nothing useful."""

import numpy as np
import pytest

from boxlab.agents.symbolic.regression import SymbolicRegression


class OnlyALine(SymbolicRegression):
    name = "Line"

    def __init__(self):
        super().__init__(max_size=20, functions=("exp",))

    def version(self):
        return "1"

    def _search(self, x, y, seed, attempt):
        return ["1.5*x0 + 0.5"]


def fitted(data):
    model = OnlyALine().fit(data, seed=0)[0]
    return model, model.details["outcomes"][0]["front"][0]["errors"]


@pytest.mark.parametrize(
    ("scale", "powers"), [(8.99e9, [1, 1, -2]), (-3.0, [0.75, -1.5, 0]), (6.28, [1.5, 0, -0.5])]
)
def test_a_power_law_holds_for_small_values_and_beyond_the_data(table, scale, powers):
    rng = np.random.default_rng(0)
    x, beyond = 10 ** rng.uniform(-3, 3, (50, 3)), 10 ** rng.uniform(-4, 4, (20, 3))
    y = scale * np.prod(x**powers, axis=1) * rng.normal(1, 0.01, 50)
    model, errors = fitted(table(x, y, "abc"))
    assert errors == "relative"
    law = scale * np.prod(beyond**powers, axis=1)
    assert model.predict(beyond).ravel() == pytest.approx(law, rel=0.01, abs=0)


def test_an_exponential_factor_is_found(table):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 12, (40, 2))
    law = 5 * x[:, 0] ** 2 * np.exp(-1.7 * x[:, 1])
    model, _ = fitted(table(x, law * rng.normal(1, 0.01, 40), "at"))
    assert model.predict(x).ravel() == pytest.approx(law, rel=0.01, abs=0)


def test_noise_of_one_size_keeps_least_squares(table):
    rng = np.random.default_rng(0)
    x = np.geomspace(0.1, 5000, 40)
    y = 3 * x + 2 + rng.normal(0, 0.3, 40)
    model, errors = fitted(table(x, y))
    assert errors == "absolute"
    assert model.predict(x[:, None]).ravel() == pytest.approx(np.polyval(np.polyfit(x, y, 1), x))
