"""A model may come in any form. For y ~ N(a x, noise), the EIG is ½ ln(1 + x²/noise²)."""

from functools import partial
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from model_files import normal_at
from numpyro import plate, sample

import boxlab
from boxlab.model.loader import name_of, require_world
from boxlab.model.world import program_of

DESIGN = {"x": (0, 2)}
SETTINGS = {"noise": 1.0}


def slope(x, noise=None):
    sample("y", dist.Normal(sample("a", dist.Normal()) * x, noise or SETTINGS["noise"]))


class Slope(boxlab.World):
    scale: float = 1.0

    def model(self, x):
        slope(self.scale * x)

    def design_space(self, rng):
        return boxlab.Box(x=boxlab.Real(0, 2))

    def outcomes(self):
        return (boxlab.Column("y"),)

    def story(self):
        return "A slope."


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (boxlab.Model(slope, design=DESIGN), "slope"),
        (boxlab.Model(partial(slope, noise=1.0), design=DESIGN, outcome="y"), "slope"),
        (SimpleNamespace(model=slope, design=DESIGN), "SimpleNamespace"),
        (boxlab.Model(slope, data=pd.DataFrame({"x": [0.5, 2.0]})), "slope"),
        (Slope(scale=1.0), "Slope()"),
    ],
)
def test_every_form_is_the_same_model(model, name):
    assert name_of(model) == name
    assert normal_at(require_world(model, {}), [2], a=3.0) == (6, 1)


def test_a_file_may_be_given_its_design_and_may_hold_a_model(model_file):
    text = "def f(x):\n    sample('y', dist.Normal(sample('a', dist.Normal()) * x))\n"
    inside = model_file(text + "model = boxlab.Model(f, design={'x': (0, 2)})")
    for model in inside, boxlab.Model(model_file(text + "model = f"), design=DESIGN):
        assert normal_at(require_world(model, {}), [2], a=3.0) == (6, 1)


@pytest.mark.parametrize("model", [boxlab.Model(slope, design=DESIGN), Slope()])
def test_a_change_to_a_live_model_is_never_stale_or_mixed(model, monkeypatch):
    old = boxlab.make(model, num_particles=1024)
    assert program_of(old.world) is program_of(require_world(model, {"num_particles": 1024}))
    monkeypatch.setitem(SETTINGS, "noise", 0.25)
    assert boxlab.eig(model, [2], tolerance=0.02).value == pytest.approx(np.log(65) / 2, abs=0.05)
    with pytest.raises(boxlab.InputError, match="changed since it was loaded"):
        old.step(1.0)
    monkeypatch.undo()
    old.reset(0)
    assert old.step(1.0) == boxlab.make(model).step(1.0)


def test_rules_are_those_of_the_latest_model():
    for price in (1, 5):
        model = boxlab.Model(slope, design=DESIGN, cost=lambda x, price=price: price * x)
        assert require_world(model, {}).cost({"x": 2}) == 2 * price


def two_readings(x, arm):
    a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
    sample("u", dist.Normal(x * (a if arm == "drug" else b)))
    sample("v", dist.Poisson(jnp.exp(a + x)))


def with_a_control(x):
    slope(x)
    sample("control", dist.Normal())


def test_the_outcome_is_inferred_only_where_there_is_one_reading():
    model = boxlab.Model(two_readings, design=DESIGN | {"arm": ["drug", "sham"]})
    assert require_world(model, {}).observed_sites() == ("u", "v")
    with pytest.raises(boxlab.InputError, match=r"does not define `outcome`.*'control', 'y'"):
        boxlab.make(boxlab.Model(with_a_control, design=DESIGN))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (slope, r'slope: .* boxlab.Model\(model, design=\{"x": '),
        (lambda data: data["x"], "A function of a table needs one"),
        (3, "A model is a world's name"),
        (boxlab.Model(lambda x: 1 / 0, design=DESIGN), r"<lambda>, line \d+: ZeroDivisionError"),
    ],
)
def test_what_is_missing_is_named(model, message):
    with pytest.raises(boxlab.InputError, match=message):
        boxlab.make(model)


def for_a_table(term):
    def model(dose, site=0, y=None):
        a = sample("a", dist.Normal())
        with plate("rows", len(dose)):
            sample("y", dist.Normal(a * term(dose) + site, 0.5), obs=y)

    return model


def test_a_numpyro_function_of_whole_columns_serves_if_its_rows_are_independent():
    assert normal_at(require_world(for_a_table(jnp.sqrt), {}, TABLE), [9, 1], a=2.0) == (7, 0.5)
    for model, site in [
        (for_a_table(lambda x: x - x.mean()), "y"),
        (for_a_table(lambda x: sample("u", dist.Normal(1))), "u"),
        (lambda dose: slope(dose / dose.max()), "y"),
    ]:
        with pytest.raises(boxlab.InputError, match=f"'{site}' is not a function of one row"):
            require_world(model, {}, TABLE)


TABLE = pd.DataFrame(
    {
        "Dose": [0.5, 1, 2, 4, 1.5, 3, 2.5, 3.5],
        "arm": ["drug", "sham", "none", "drug"] * 2,
        "site": [0, 1, 1, 0, 1, 0, 0, 1],
        "note": list("abcdefgh"),
        "y": [0.3, 1.2, 2.5, 3.1, 0.9, 2.2, 1.7, 4.0],
    }
)


def build_with(term):
    import pymc as pm

    def build(data):
        with pm.Model() as model:
            pm.Normal("seen", pm.Normal("a") * term(data), 0.5, observed=data["y"])
        return model

    return build


@pytest.mark.pymc
class TestPyMC:
    def test_a_live_model_is_taken_as_it_is_when_loaded(self):
        import pymc as pm

        with pm.Model() as live:
            pm.Normal("y", pm.Normal("a") * pm.Data("x", [1.0]), pm.Data("noise", 1.0))
        model = boxlab.Model(live, design=DESIGN)
        old = require_world(model, {})
        pm.set_data({"noise": 0.25}, model=live)
        assert normal_at(require_world(model, {}), [2], a=3.0) == (6, 0.25)
        assert normal_at(old, [2], a=3.0) == (6, 1)
        with pytest.raises(boxlab.InputError, match=r'pm.Model: .*design=\{"x": '):
            boxlab.make(live)

    def test_a_file_stops_at_its_own_sampling(self, model_file):
        text = f"import pymc as pm\ndesign = {DESIGN}\nwith pm.Model():\n"
        text += "    pm.Normal('y', pm.Normal('a') * pm.Data('x', [1.0]))\n    pm.sample(10**9)\n"
        assert normal_at(require_world(model_file(text), {}), [2], a=3.0) == (6, 1)
        with pytest.raises(boxlab.InputError, match="Define `constraint` before"):
            boxlab.make(model_file(text + "constraint = lambda x: x < 1"))
        with pytest.raises(boxlab.InputError, match="Define `model` before"):
            boxlab.make(model_file(text + "model = pm.Model()"))

    @pytest.mark.parametrize(
        ("term", "inputs", "value"),
        [
            (lambda d: np.sqrt(d["dose"].values) - d["dose"].median(), [9], 0.75),
            (lambda d: d["dose"] * (d["arm"] == "sham"), [3, 2], 3),
            (lambda d: np.where(d["arm"] == "none", 0, d["dose"]) ** 2, [0, 3], 9),
            (lambda d: np.arange(3.0)[d["arm"]] + d["arm"] * d["dose"], [2, 3], 8),
            (lambda d: d["arm"].map({"drug": 7.0, "none": 0.0, "sham": 2.0}), [0], 7),
            (lambda d: np.array([4.0, 5.0])[d["site"]], [1], 5),
        ],
    )
    def test_a_function_of_a_table_is_a_function_of_one_row(self, term, inputs, value):
        world = require_world(build_with(term), {}, TABLE)
        assert world.observed_sites() == ("y",)
        assert normal_at(world, inputs, a=1.0) == (value, 0.5)

    def test_a_design_matrix_and_the_ranges_of_its_table(self):
        import pymc as pm

        def term(d):
            columns = [np.ones(8), d["dose"], d["site"], d["arm"] == "none"]
            return pm.Data("X", np.column_stack(columns)) @ np.array([1, 10, 100, 1000])

        env = boxlab.make(boxlab.Model(build_with(term), data=TABLE))
        assert [(c.name, c.low, c.high, c.levels) for c in env.space.columns] == [
            ("dose", 0.5, 4, ()),
            ("site", 0, 1, ()),
            ("arm", None, None, ("drug", "none", "sham")),
        ]
        assert normal_at(env.world, [7, 1, 1], a=1.0) == (1171, 0.5)

    @pytest.mark.parametrize(
        ("term", "design", "message"),
        [
            (lambda d: np.cumsum(d["dose"]), None, "not a function of one row"),
            (lambda d: d["dose"] * d["y"], None, "not a function of one row"),
            (lambda d: d["site"] ** 2, {"site": (0, 3)}, "Two different functions"),
            (lambda d: np.exp(np.asarray(d["site"])), {"site": (0, 3)}, "not a function of one"),
        ],
    )
    def test_what_the_table_does_not_show_is_refused(self, term, design, message):
        with pytest.raises(boxlab.InputError, match=message):
            boxlab.make(boxlab.Model(build_with(term), design=design, data=TABLE))


def observing(observe=lambda y: y, noise=lambda y: 1.0):
    def model(x, y=None):
        mean, scale = sample("a", dist.Normal()) * x, 1.0 if y is None else noise(y)
        sample("y", dist.Normal(mean, scale), obs=None if y is None else observe(y))

    return boxlab.Model(model, design=DESIGN)


@pytest.mark.parametrize("use", [{"observe": jnp.log}, {"noise": lambda y: 0.1 * abs(y)}])
def test_what_a_function_does_with_its_observed_argument_is_not_dropped(use):
    with pytest.raises(boxlab.InputError, match="argument 'y' changes the site 'y'"):
        boxlab.Lab(observing(**use))
    assert boxlab.Lab(observing(jnp.asarray)).data == []


def test_rivals_must_code_their_labels_alike():
    def model(x):
        sample("y", dist.Bernoulli(logits=sample("a", dist.Normal()) * x))

    labels = ["dead", "alive"], ["alive", "dead"]
    with pytest.raises(boxlab.InputError, match="same labels of 'y'"):
        boxlab.Lab([boxlab.Model(model, design=DESIGN, labels={"y": each}) for each in labels])


def test_the_names_of_rivals_are_saved(line, tmp_path):
    boxlab.Lab({"one": line, "other": line}).save(tmp_path / "lab.json")
    assert list(boxlab.Lab.open(tmp_path / "lab.json").model_probabilities()) == ["one", "other"]
