"""Censored and lost readings, from a table or `tell` to the posterior, the critic and a file."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample
from scipy import stats

import boxlab
from boxlab import InputError, Lab, Model
from boxlab.design.sheets import Sheet
from boxlab.model.loader import require_world

DESIGN = {"x": (0.0, 2.0)}


def pair(x, y=None):
    sample("y", dist.Normal(sample("a", dist.Normal()) + x * jnp.array([1.0, 2.0]), 1.0), obs=y)


def limited(limits, model=pair, **names):
    return Model(model, **{"design": DESIGN, "limits": limits} | names)


@pytest.fixture(scope="module")
def world():
    return require_world(limited({"y": (1.0, [None, 4.0])}), {})


def read(world, report, *inputs):
    outcome, kept = world.read_measurement(report, inputs or [0.5])
    return np.nan_to_num(outcome, nan=-9).tolist(), kept


@pytest.mark.parametrize(
    ("report", "outcome", "kept"),
    [
        (["< 1,0", "≥4"], [1, 4], ["<1.0", ">=4.0"]),
        (["BLQ", None], [1, -9], ["<1.0", None]),
        ("[<LOD, 2.5]", [1, 2.5], ["<1.0", 2.5]),
        (np.array([np.nan, 1.0]), [-9, 1], [None, 1.0]),
        ({"y_1": "", "y_0": 7}, [7, -9], [7.0, None]),
    ],
)
def test_readings_as_people_write_them(world, report, outcome, kept):
    assert read(world, report) == (outcome, kept) == read(world, kept)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (["<0.5", 2], "lower limit for 'y_0' is 1, not 0.5"),
        ([0.0, 2], "censors 'y_0' at 1, so it cannot be 0"),
        ([">9", 2], r'no upper limit .* limits = \{"y": \(1, 9\)\}'),
        (["<1,000", 2], "Cannot read the limit"),
        ("<1 2", "Cannot read the limit"),
        ([None, np.nan], "no reading at all"),
    ],
)
def test_readings_that_the_model_cannot_mean_are_refused(world, report, message):
    with pytest.raises(InputError, match=message):
        read(world, report)


def test_a_table_keeps_its_censored_and_partial_rows(world, tmp_path):
    (path := tmp_path / "data.csv").write_text(
        "x;y_0;y_1\n0,5;<1,0 mg;\n1;1,0 mg;nd\n1,5;;\n2;NA;>4\n", encoding="utf-8"
    )
    sheet = Sheet(path, world.design_space(None), world.outcomes())
    rows = sheet.each(lambda _, report: read(world, report)[0])
    assert rows == [[1, -9], [1 + 1e-9, 1], [-9, 4]]  # beside <1, a plain 1 was measured
    notes = " ".join(sheet.notes)
    assert "1 incomplete row(s), on line 4" in notes
    assert "lost on lines 2, 5" in notes
    assert "Read 'nd' as under the limit" in notes


def test_a_limit_may_be_a_design_variable_and_a_count_may_have_one():
    def counts(x, most):
        sample("y", dist.Poisson(x * sample("a", dist.Gamma(2.0))))

    model = limited({"y": (None, "most")}, counts, design=DESIGN | {"most": [3, 5]})
    world = require_world(model, {})
    assert [read(world, y, 1, most)[0] for y, most in [("TNTC", 3), (">4", 5)]] == [[3], [5]]
    with pytest.raises(InputError, match="is 5, not 3"):
        read(world, ">3", 1, 5)


def shares(x):
    sample("y", dist.Dirichlet(x + jnp.ones(3) * sample("a", dist.Exponential())))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (limited({"conc": (1, None)}), "outcome in `limits`: 'conc'"),
        (limited({"y": 1.0}), r"must be \(low, high\)"),
        (limited({"y": (2, 1)}), "lower limit below"),
        (limited({"y": ([1, 2, 3], None)}), "one for each of the outcome's 2"),
        (limited((1.0, None)), "must name its outcome"),
        (limited({"y": (0.1, None)}, shares), "joint distribution, Dirichlet"),
    ],
)
def test_limits_that_cannot_be_honoured_are_refused(model, message):
    with pytest.raises(InputError, match=message):
        require_world(model, {})


def test_a_plots_limits_are_ignored_and_shares_cannot_lose_one():
    world = require_world(limited((0.3, 0.4), shares), {})
    assert read(world, [0.1, 0.2, 0.7])[0] == [0.1, 0.2, 0.7]
    with pytest.raises(InputError, match="Some readings of 'y' are lost"):
        read(world, [0.1, None, 0.7])


@pytest.mark.slow
def test_the_posterior_matches_quadrature_and_survives_saving(world, tmp_path):
    lab = Lab(world)
    for x, report in [(0.5, ["<1", None]), (1.0, [np.nan, ">4"]), (2.0, [1.5, 3.0])]:
        lab.tell(x, report)
    lab.save(path := tmp_path / "lab.json")
    assert json.loads(path.read_text())["observations"][0]["outcome"] == ["<1.0", None]
    opened = Lab.open(path, world)
    assert opened.data == lab.data

    a, norm = np.linspace(-6, 6, 2001), stats.norm
    weights = norm.pdf(a) * norm.cdf(0.5 - a) * norm.sf(2 - a) * norm.pdf(a + 0.5) * norm.pdf(a + 1)
    mean = np.average(a, weights=weights)
    draws = np.asarray(opened.posterior().posterior["a"])
    assert draws.mean() == pytest.approx(mean, abs=0.02)
    assert draws.var() == pytest.approx(np.average((a - mean) ** 2, weights=weights), rel=0.05)


@pytest.mark.slow
def test_the_critic_passes_the_true_model_and_finds_a_bend(world):
    def criticised(bend):
        rng = np.random.default_rng(0)
        x = rng.choice([0, 0.5, 1, 1.5, 2], 120)
        y = np.outer(x, [1, 2]) + rng.normal(size=(120, 2)) + bend * (x[:, None] == 1)
        cells = np.where(y < 1, "<1", np.where(y > [np.inf, 4], ">4", y.astype(str)))
        cells[rng.random(y.shape) < 0.15] = ""
        return boxlab.criticize(
            world, pd.DataFrame({"x": x, "y_0": cells[:, 0], "y_1": cells[:, 1]})
        )

    sound = criticised(0.0)
    assert not sound.findings
    assert "is censored in" in repr(sound)
    assert "lost reading" in repr(sound)
    assert criticised(1.5).findings[0].inputs == ("x",)


@pytest.mark.slow
@pytest.mark.pymc
def test_pymcs_censoring_and_time_series_are_understood():
    import pymc as pm

    with pm.Model() as model:
        x, a = pm.Data("x", 0.5), pm.Normal("a")
        pm.Censored("life", pm.Weibull.dist(2.0, pm.math.exp(a)), None, 1 + x)
        pm.Kumaraswamy("wait", pm.math.exp(a), 2.0)
        pm.AR("series", [0.6], pm.math.exp(a), init_dist=pm.Normal.dist(0, 1.25), shape=3)

    names = {"design": DESIGN, "outcome": ["life", "wait", "series"]}
    world = require_world(Model(model, limits={"wait": (0.4, None)}, **names), {})
    outcome, _ = world.read_measurement([">1.5", "<0.4", 0.3, None, 1.0], [0.5])
    program = world.make_program()
    found = program.log_density(program.outcomes({"a": 0.0}, np.array([0.5]), 0), outcome)
    series = stats.multivariate_normal(cov=1.25**2 * np.array([[1, 0.36], [0.36, 1]]))
    exact = -(1.5**2) + np.log(1 - 0.6**2) + series.logpdf([0.3, 1.0])
    assert found == pytest.approx(exact)
