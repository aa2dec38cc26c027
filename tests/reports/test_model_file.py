"""The written model.py, as `boxlab design` takes it."""

import numpy as np
import pytest
from scipy import special, stats

import boxlab
from boxlab.core.data import Column, Dataset
from boxlab.data.dataset import to_dataset
from boxlab.data.reader import read_table
from boxlab.design.sheets import Sheet
from boxlab.discovery import script
from boxlab.model.world import program_of

pytestmark = pytest.mark.pymc

TABLE = """Dose;site;y;rating;alive
1,0;1;0,5;1;no
2,5;2;1,5;3;Yes
4,0;10;2,0;2;yes
5,0;1;3,5;3;yes
7,5;2;4,0;1;no
8,0;10;;1;no
"""
DOSES = np.array([1, 2.5, 4, 5, 7.5])


@pytest.fixture
def written(tmp_path):
    """Writes the files for a program, and gives their world and the user's own table."""

    def write(source, targets, **kinds):
        (table := tmp_path / "table.csv").write_text(TABLE)
        data = to_dataset(
            read_table(table), targets, ["dose", "site"], kinds | {"site": "category"}
        )
        text = script.model_script(source, data.data, seed=0)
        (tmp_path / "model.py").write_text(text)
        (tmp_path / "cleaned.csv").write_bytes(script.cleaned_table(data.data))
        return boxlab.make(tmp_path / "model.py").world, table

    return write


def log_density(world, latents, inputs, outcome):
    import jax

    program = program_of(world)
    density = jax.jit(lambda x, y: program.log_density(program.outcomes(latents, x, 0), y))
    return float(density(np.array(inputs, float), np.array(outcome, float)))


def test_labels_scales_and_splines_keep_their_meaning(written):
    source = """
import numpy as np
import pymc as pm

def build(data):
    with pm.Model() as model:
        x, site = pm.Data("x", data["Dose"]), pm.Data("g", data["site"])
        basis = pm.math.maximum(x[:, None] - np.arange(2) * 3.0, 0)
        curve = basis @ pm.Normal("w", shape=2) + pm.Normal("site", shape=3)[site]
        rating = pm.Data("r", data["rating"] - 1)
        cuts = np.array([0.0, 1.0])
        pm.OrderedLogistic("r_obs", curve, cuts, observed=rating, shape=rating.shape)
        pm.Bernoulli("a_obs", logit_p=curve, observed=data["alive"])
    return model
"""
    world, table = written(source, ["rating", "alive"], rating="ordinal")
    space = world.design_space(None)
    rows = Sheet(table, space, world.outcomes(), None).each(
        lambda design, report: (space.inputs(design), world.read_report(report).tolist())
    )
    assert rows[1:3] == [((2.5, 1), [3, 1]), ((4, 2), [2, 1])]
    latents = {"w": np.array([0.2, -0.5]), "site_": np.array([9, 9, 0.4])}
    curve = 0.2 * 4 - 0.5 * 1 + 0.4
    exact = (special.expit(1 - curve) - special.expit(-curve)) * special.expit(curve)
    assert log_density(world, latents, *rows[2]) == pytest.approx(np.log(exact))
    with pytest.raises(boxlab.InputError, match="Choose from: no, yes"):
        world.read_report([2, "maybe"])


def test_whole_numbers_stay_whole_and_numbered_groups_are_listed():
    inputs = tuple(Column(name, "count", 1, 9) for name in ("n", "id", "day"))
    data = Dataset(inputs, (Column("y", "count", 0),), np.c_[[[1] * 3, [9] * 3]], np.ones((2, 1)))
    text = script.model_script("def build(data): ...", data, seed=0, grouped=["id"])
    assert '"n": range(1, 10),\n    "id": [1, 9],\n    "day": range(1, 10),' in text


def test_a_column_that_pandas_rescaled_is_followed(written):
    source = """
import pandas as pd
import pymc as pm

def build(data):
    frame = pd.DataFrame(data)
    with pm.Model() as model:
        x = pm.Data("x", ((frame["Dose"] - frame["Dose"].mean()) / 2).values)
        pm.Normal("obs", pm.Normal("a") * x, 1, observed=frame["y"])
    return model
"""
    world, _ = written(source, "y")
    exact = stats.norm.logpdf(1.0, 0.5 * (6 - DOSES.mean()) / 2)
    assert log_density(world, {"a": 0.5}, [6, 0], [1]) == pytest.approx(exact)


def test_one_column_may_be_a_container_and_another_a_plain_array(written):
    source = """
def build(data):
    with pm.Model() as model:
        mean = pm.Normal("a", shape=3)[data["site"]] * pm.Data("x", data["Dose"])
        pm.Normal("obs", mean, 1, observed=data["y"])
    return model
"""
    world, _ = written(source, "y")
    latents = {"a": np.array([9, 9, 0.5])}
    assert log_density(world, latents, [6, 2], [1]) == pytest.approx(stats.norm.logpdf(1, 3))
