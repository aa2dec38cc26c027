"""What `discover` prints and writes of a model with an equation, and of special columns."""

import base64
import json
import re
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
import xarray
from known_models import Slope, Sloping

import boxlab
from boxlab.core.data import Column, Dataset
from boxlab.discovery.display import describe
from boxlab.reports.discovery import save_for_arviz
from boxlab.reports.fit import FitPlots, grid_beyond


def words_in(picture):
    svg = base64.b64decode(picture.address.partition(",")[2]).decode()
    return set(re.findall(r">([^<>]+)</text>", svg))


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """The text, page and JSON of a search whose held-out rows are three times as noisy."""
    out, rng, x = tmp_path_factory.mktemp("out"), np.random.default_rng(0), np.linspace(0, 5, 60)
    train, test = (pd.DataFrame({"x": x, "y": rng.normal(2 * x, noise)}) for noise in (1, 3))
    settings = "apprentice.proposer.formula=y =  3*x"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("boxlab.agents.apprentice.modeller.Apprentice.fit", fit_slopes)
        found = boxlab.discover(
            train, settings, target="y", test=test, out=out, agents="apprentice"
        )
    page = (out / "report.html").read_text().partition("<body>")[2]
    return repr(found), page, json.loads((out / "results.json").read_text())


def fit_slopes(self, data, seed, progress):
    return Sloping().fit(data, seed)


def test_the_text_goes_from_the_warning_to_the_source(shown):
    text = " ".join(shown[0].split())
    parts = [
        "Warning: The held-out rows score worse than expected",
        "Warning: The 90% bands for 'y' hold only",
        "y ~ Normal(slope * x, 1)",
        "slope 2.00 0.10 1.80 to 2.20",
        "effect: 30 values, from 0.0 [<s0>] to 29.0 [<s29>]",
        "x 0.97",
        "<z> (0.30), x squared (<0.01)",
        "Your formula, model 2",
        "slope 3.00 0.10 2.80 to 3.20",
        "Ranking",
        "-20.0",
        "Expected on new rows: NLPD 1.42 ± 0.05, by 5-fold cross-validation.",
        "def build(data)",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)
    assert "<s7>" not in text


def test_the_page_has_the_warning_first_and_every_estimate_as_text(shown):
    _, page, _ = shown
    assert not re.search("<(s7|z)>", page)
    page = unescape(page)
    parts = ["worse than expected", "Best model", "Normal(slope * x", "effect[<s7>]", "<z>"]
    places = [page.index(part) for part in [*parts, "Your formula", "2.80 to 3.20", "<img"]]
    assert places == sorted(places)


def test_the_json_has_the_estimates_and_the_contradictions_first(shown):
    result = shown[2]
    assert result["notes"][:2] == result["contradictions"]
    expected = [result[key] for key in ("expected_nlpd", "expected_nlpd_se", "validation")]
    assert expected == [1.42, 0.05, "5-fold cross-validation"]
    assert result["other_terms"] == {"x squared": 0.002, "<z>": 0.3}
    assert result["test_coverage"] == result["pool"]["test_coverage"] < 0.6
    first = result["models"][0]
    assert (first["terms"], first["log_evidence"], len(first["estimates"])) == (
        {"x": 0.97},
        -20,
        31,
    )
    slope = {"name": "slope", "estimate": 2, "sd": 0.1, "low": 1.804, "high": 2.196}
    assert first["estimates"][0] == pytest.approx(slope)


@pytest.fixture
def diary():
    """Three years by month, with a gap, and with two censored values."""
    days = (np.arange("2019-01", "2022-01", dtype="M8[M]").astype("M8[D]")).astype(float)
    x, censored = np.column_stack([days, np.linspace(0, 3, 36)]), np.zeros((36, 1))
    x[4, 1], censored[[7, 9], 0] = np.nan, [1, -1]
    inputs = Column("day", role="time", dates=True), Column("x")
    return Dataset(inputs, (Column("y"),), x, 2 * np.nan_to_num(x[:, 1:]), censored=censored)


def test_dates_gaps_and_censoring_are_named_and_drawn(diary):
    assert describe(diary) == (
        "Modelling y (real, 2 censored) from day (dates, as the time), x (real, 1 missing) "
        "on 36 rows."
    )
    in_time, along, _ = FitPlots(Slope(diary), None, diary, None).galleries(0)
    assert {"2020", "2021"} <= words_in(in_time.pictures[0])
    assert "2022" in words_in(along.pictures[0])  # a forecast
    assert "arrow" in along.caption
    assert "gap" in along.caption


def test_the_posterior_has_labels_dates_and_censoring(diary, tmp_path):
    save_for_arviz(Slope(diary), diary, range(2, 38), tmp_path / "posterior.nc")
    draws, constant = (
        xarray.load_dataset(tmp_path / "posterior.nc", group=group, engine="h5netcdf")
        for group in ("posterior", "constant_data")
    )
    assert float(draws.effect.sel(effect_dim_0="<s7>").mean()) == pytest.approx(7, abs=0.3)
    assert constant.day.sel(line=3) == np.datetime64("2019-02-01")
    assert constant["y censored"].values.tolist() == diary.censored[:, 0].tolist()


@pytest.mark.parametrize(
    ("column", "values", "held_out", "ends"),
    [
        (Column("x"), [-10, 10], [], (-13, 13)),
        (Column("x"), [-10, 10], [40, np.nan], (-13, 40)),
        (Column("dose"), [1, 21], [], (0.5, 24)),
        (Column("share"), [0, 1], [], (0, 1)),
        (Column("trials", "count"), [1, 21], [], (1, 24)),
        (Column("year", role="time"), [2000, 2020], [], (2000, 2025)),
    ],
)
def test_a_curve_goes_beyond_the_data_where_its_input_can(column, values, held_out, ends):
    grid = grid_beyond(column, np.array(values, float), np.array(held_out))
    assert (grid[0], grid[-1]) == pytest.approx(ends)


def test_a_category_is_drawn_as_probabilities_and_a_table_of_labels(diary):
    class Labels(Slope):
        def simulate(self, x, draws, seed):
            return super().simulate(x, draws, seed).round().clip(0, 2)

    outcome = Column("kind", "category", levels=("oak", "ash", "elm"))
    data = replace(diary, outcomes=(outcome,), y=diary.y.round().clip(0, 2), censored=None)
    along, labels = FitPlots(Labels(data), None, data, None).galleries(0)
    assert {"P(kind)", "oak", "elm"} <= words_in(along.pictures[0])
    assert {"likeliest kind", str(int((data.y == 2).sum()))} <= words_in(labels.pictures[0])
