from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from censored_samples import KINDS, censored_sample, censored_table
from scipy import stats

from boxlab.criticism.censoring import completed, from_ties
from boxlab.criticism.files import loading
from boxlab.criticism.fitted import Diagnostics
from boxlab.criticism.predictive import PredictiveCritic


def criticise(x, low, high, seed=0, clipped=False):
    sample = censored_sample(x, low, high, seed)
    if clipped:  # as the replicates of a stored fit are
        limits = np.where(np.isinf(low), high, -np.inf), np.where(np.isinf(high), low, np.inf)
        replicates = np.clip(sample.replicates[..., 0], *limits)[..., None]
        sample, _ = from_ties(replace(sample, replicates=replicates), seed)
    else:
        sample, _ = completed(sample, low[:, None], high[:, None], seed)
    assert [column.name for column in sample.data.inputs] == ["x"]
    return PredictiveCritic().criticise(sample, seed)


@pytest.mark.parametrize("kind", KINDS)
def test_a_completed_value_has_a_uniform_rank(kind):
    x, low, high = censored_table(1, kind, rows=400)
    sample, _ = completed(censored_sample(x, low, high, 0), low[:, None], high[:, None], 0)
    y = sample.data.y[:, 0]
    assert ((low <= y) & (y <= high)).all()
    assert stats.kstest((sample.replicates[..., 0] < y).mean(axis=0), "uniform").pvalue > 0.05


@pytest.mark.parametrize(
    ("kind", "clipped"), [*((kind, False) for kind in KINDS), ("right", True), ("left", True)]
)
def test_a_true_model_passes_and_a_missed_curve_is_found(kind, clipped):
    assert not criticise(*censored_table(0, kind), clipped=clipped).findings
    first = criticise(*censored_table(0, kind, 200, bend=0.7), clipped=clipped).findings[0]
    assert (first.name, first.inputs) == ("residual_shape", ("x",))


@pytest.mark.parametrize("by", ["time", "status"])
def test_a_sorted_table_shows_no_autocorrelation(by):
    x, low, high = censored_table(2, "right", rows=200)
    order = np.argsort(low if by == "time" else np.isinf(high), kind="stable")
    criticism = criticise(x[order], low[order], high[order])
    assert not criticism.findings
    assert "sorted by the outcome" in " ".join(criticism.notes)


def by_class(data, line):
    lower = np.where(data["status"] == "left", data["y"], -np.inf)
    upper = np.where(data["status"] == "right", data["y"], np.inf)
    pm.Censored("y", pm.Normal.dist(line, 1), lower, upper, observed=data["y"])


def by_potentials(data, line):
    y, status = data["y"], data["status"]
    exact, left, right, between = (status == s for s in ("exact", "left", "right", "interval"))
    pm.Normal("y", line[exact], 1, observed=y[exact])
    pm.Potential("left", pm.logcdf(pm.Normal.dist(line[left], 1), y[left]))
    pm.Potential("right", pm.logcdf(pm.Normal.dist(-line[right], 1), -y[right]) + 7)
    ends = [pm.logcdf(pm.Normal.dist(line[between], 1), v[between]) for v in (data["top"], y)]
    pm.Potential("interval", pm.math.logdiffexp(*ends))


def by_two_sites(data, line):
    y, exact = data["y"], data["status"] == "exact"
    pm.Normal("y", line[exact], 1, observed=y[exact])
    pm.Censored("rest", pm.Normal.dist(line[~exact], 1), None, y[~exact], observed=y[~exact])


def by_limit(data, line):
    exact = data["y"] < 0
    pm.Normal("y", line[exact], 1, observed=data["y"][exact])
    pm.Potential("above", pm.logcdf(pm.Normal.dist(-line[~exact], 1), 0))


def by_penalty(data, line):
    exact = data["status"] == "exact"
    pm.Normal("y", line[exact], 1, observed=data["y"][exact])
    pm.Potential("penalty", -((line - data["y"])[~exact] ** 2))


def by_potential_alone(data, line):
    pm.Potential("all", pm.logp(pm.Normal.dist(line, 1), data["y"]))


@pytest.fixture
def fit(monkeypatch):
    slopes = np.linspace(0.5, 1.1, 300)
    found = {"b": slopes[None]}, Diagnostics(1, 300, None, None, 0)
    monkeypatch.setattr(loading, "sample_posterior", lambda *arguments: found)

    def fit(observe, kinds):
        def build(data):
            with pm.Model() as model:
                observe(data, pm.Normal("b") * data["x"])
            return model

        x, low, high = np.hstack([censored_table(n, kind, 20) for n, kind in enumerate(kinds)])
        kinds = [low == high, np.isinf(low), np.isinf(high)]
        status = np.select(kinds, ["exact", "left", "right"], "interval")
        y = np.where(np.isfinite(low), low, high)
        frame = pd.DataFrame({"x": x, "y": y, "status": status})
        if "interval" in status:
            frame["top"] = np.where(np.isfinite(high), high, low)
        return loading.fit_model(build, frame), slopes[:, None] * x, low, high

    return fit


@pytest.mark.pymc
@pytest.mark.parametrize(
    ("observe", "kinds"),
    [
        (by_class, ["left", "right"]),
        (by_potentials, ["left", "right", "interval"]),
        (by_two_sites, ["right"]),
        (by_limit, ["fixed"]),
    ],
)
def test_the_bounds_are_found_however_they_are_written(observe, kinds, fit):
    fitted, means, low, high = fit(observe, kinds)
    sample, noise = fitted.sample, stats.norm(means)
    np.testing.assert_allclose(np.hstack(sample.bounds), np.column_stack([low, high]))
    mass = np.where(low == high, noise.pdf(low), noise.cdf(high) - noise.cdf(low))
    np.testing.assert_allclose(sample.log_likelihood, np.log(mass), rtol=1e-5, atol=1e-9)
    assert [column.name for column in sample.data.inputs] == ["x"]
    assert np.std(sample.replicates[..., 0] - means) == pytest.approx(1, abs=0.05)


@pytest.mark.pymc
@pytest.mark.parametrize("observe", [by_penalty, by_potential_alone])
def test_other_potentials_leave_only_the_priors_to_check(observe, fit):
    fitted = fit(observe, ["right"])[0]
    criticism = PredictiveCritic().criticise(fitted.sample, 0)
    assert [check.name for check in criticism.passed] == ["prior_sensitivity"]
    assert "Only the priors were checked" in " ".join(fitted.notes)
