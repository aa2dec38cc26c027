import numpy as np
import pytest

from boxlab.agents.symbolic.operon import Operon
from boxlab.core.data import Column
from boxlab.errors import InputError


@pytest.mark.operon
def test_finds_an_exact_law_in_si_units(table):
    x = np.random.default_rng(0).uniform(1, 5, (10, 2)) * [1e24, 1e6]
    data = table(x, 6.674e-11 * x[:, 0] / x[:, 1] ** 2, ["E", "lambda"], ["g"])
    model = Operon().fit(data, seed=0)[0]
    assert model.summary == "g = 6.674e-11*E/lambda**2"
    assert model.predict(10 * x)[0] == pytest.approx(data.y / 10, rel=1e-9)


@pytest.mark.operon
def test_names_each_of_many_inputs_rightly(table):
    x = np.random.default_rng(0).uniform(1, 5, (30, 12))
    data = table(x, 3 * x[:, 1] - x[:, 10], list("abcdefghijkl"))
    assert Operon(generations=20).fit(data, seed=0)[0].summary == "y = 3*b - k"


@pytest.mark.operon
def test_searches_with_the_chosen_functions(table):
    x = np.linspace(0.2, 6, 15)
    model = Operon(generations=15, functions=["sin"]).fit(table(x, 2 * np.sin(x)), seed=0)[0]
    assert model.predict(np.array([[20.0]])).item() == pytest.approx(2 * np.sin(20))


@pytest.mark.operon
def test_the_seed_decides_the_front(table):
    rng = np.random.default_rng(0)
    data = table(rng.uniform(1, 5, 10), rng.normal(size=10))
    first, again, other = (Operon(generations=8).fit(data, seed)[0] for seed in (1, 1, 2))
    assert first.details == again.details != other.details


@pytest.mark.parametrize("rows", [3, 5, 10])
@pytest.mark.operon
def test_a_few_binary_outcomes_give_predictions_within_the_limits(table, rows):
    x = np.random.default_rng(rows).integers(0, 6, (rows, 2))
    data = table(x, 1 + np.arange(rows) % 2, ["a", "b"], [Column("choice", "binary", 1, 2)])
    grid = np.indices((6, 6)).reshape(2, -1).T.astype(float)
    predicted = Operon(generations=8).fit(data, seed=0)[0].predict(grid)
    assert predicted.shape == (1, 36, 1)
    assert np.all((predicted >= 1) & (predicted <= 2))


@pytest.mark.operon
def test_fits_real_dugongs_better_than_a_line(table, outside_data):
    age, length = np.loadtxt(outside_data / "real/dugongs.csv", delimiter=",", skiprows=1).T
    model = Operon(generations=15).fit(table(age, length, ["age"], ["length"]), seed=0)[0]
    line = np.polyval(np.polyfit(age, length, 1), age)
    assert np.std(model.predict(age[:, None]).ravel() - length) < 0.7 * np.std(line - length)
    assert model.details["outcomes"][0]["front"][0]["constants"] <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generations": 0}, "generations must be a whole number"),
        ({"generations": 2.5}, "generations must be a whole number"),
        ({"max_size": True}, "max_size must be a whole number"),
        ({"functions": "exp"}, "functions must be a list"),
        ({"functions": ["sqr"]}, "Did you mean 'sqrt'"),
    ],
)
def test_refuses_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        Operon(**options)
