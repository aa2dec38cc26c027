import numpy as np
import pandas as pd
import pytest
from linear_samples import line_sample

import boxlab
from boxlab.compat import inference_data

pytestmark = pytest.mark.pymc  # ArviZ differs between the Pythons too

ROWS = 60


def groups_of(bend):
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, ROWS)
    y = 1 + 2 * x + bend * x**2 + rng.standard_normal(ROWS)
    sample = line_sample(x, y)

    def chains(values):
        return values.reshape(2, -1, *values.shape[1:])

    return {
        "posterior": {name: chains(values) for name, values in sample.parameters.items()},
        "posterior_predictive": {"y": chains(sample.replicates[..., 0])},
        "log_likelihood": {"y": chains(sample.log_likelihood)},
        "observed_data": {"y": y},
        "constant_data": {"x": x, "knots": np.arange(3.0)},
    }


def test_a_fit_is_criticised_from_its_draws_alone():
    assert not boxlab.criticize(inference_data(groups_of(0))).findings
    first = boxlab.criticize(inference_data(groups_of(4))).findings[0]
    assert (first.name, first.inputs) == ("residual_shape", ("x",))


def test_the_command_reads_a_netcdf_file(command, tmp_path):
    draws = inference_data(groups_of(4))
    draws.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    reply = command("criticize", tmp_path / "fit.nc", "--json").json
    assert reply["findings"][0]["p_value"] == boxlab.criticize(draws).findings[0].p_value
    assert (reply["rows"], reply["diagnostics"]["chains"]) == (ROWS, 2)


def test_a_table_supplies_the_inputs_that_a_fit_lacks():
    groups = groups_of(4)
    frame = pd.DataFrame({"dose": groups.pop("constant_data")["x"], **groups["observed_data"]})
    draws = inference_data(groups)
    said = repr(boxlab.criticize(draws))
    assert "holds no inputs" in said
    assert "pm.Potential" in said
    assert boxlab.criticize(draws, frame).findings[0].inputs == ("dose",)
    for wrong, said in ((frame[:50], "has 50 rows"), (frame[::-1], "in their order")):
        with pytest.raises(boxlab.InputError, match=said):
            boxlab.criticize(draws, wrong)


def test_thinned_predictions_meet_their_own_draws():
    whole = inference_data(groups_of(4))
    thinned = whole.isel(draw=slice(None, None, 2), **({"missing_dims": "ignore"}))
    whole["posterior_predictive"] = thinned["posterior_predictive"]
    assert boxlab.criticize(whole).findings == boxlab.criticize(thinned).findings != []


@pytest.mark.parametrize(("centre", "names"), [(1.0, []), (900.0, ["prior_conflict"])])
def test_prior_draws_are_compared_with_the_posterior(centre, names):
    sigma = centre * np.random.default_rng(0).lognormal(0, 0.5, (1, 500))
    draws = inference_data(groups_of(0) | {"prior": {"sigma": sigma}})
    assert [finding.name for finding in boxlab.criticize(draws).findings] == names


@pytest.mark.parametrize(
    ("group", "call"),
    [
        ("posterior_predictive", "pm.sample_posterior_predictive"),
        ("log_likelihood", "pm.compute_log_likelihood"),
        ("observed_data", "observed="),
    ],
)
def test_a_missing_group_is_named_with_its_call(group, call):
    groups = groups_of(0)
    del groups[group]
    with pytest.raises(boxlab.InputError, match=f"no {group}.*{call}"):
        boxlab.criticize(inference_data(groups))


@pytest.mark.parametrize(
    ("name", "said"), [("text.nc", "netCDF"), ("none.nc", "no such file"), ("model.py", "a table")]
)
def test_a_mistake_gets_one_message(name, said, command, tmp_path):
    (tmp_path / "text.nc").write_text("x,y\n1,2\n")
    (tmp_path / "model.py").write_text("def build(data): pass")
    result = command("criticize", tmp_path / name)
    assert (result.code, len(result.err.splitlines())) == (2, 1)
    assert said in result.err


@pytest.mark.slow
def test_the_calls_that_are_advised_give_a_fit_that_can_be_checked():
    import pymc as pm

    rng = np.random.default_rng(0)
    x, limit = rng.normal(size=120), rng.exponential(3, 120)
    time = np.minimum(rng.weibull(1.5, 120) * np.exp(0.5 + 0.5 * x), limit)
    with pm.Model():
        scale = pm.math.exp(pm.Normal("a") + pm.Normal("b") * pm.Data("x", x))
        upper = pm.math.where(pm.Data("event", 1 * (time < limit)), np.inf, time)
        pm.Censored("time", pm.Weibull.dist(pm.LogNormal("k"), scale), None, upper, observed=time)
        draws = pm.sample(300, tune=300, chains=2, cores=1, random_seed=0, progressbar=False)
        pm.sample_posterior_predictive(draws, extend_inferencedata=True, random_seed=0)
        pm.compute_log_likelihood(draws)
        pm.stats.compute_log_prior(draws)
    found = boxlab.criticize(draws)
    assert not found.findings
    assert "prior_sensitivity" in [check.name for check in found.passed]
    assert f"censored in {(time == limit).sum()} row" in repr(found)
