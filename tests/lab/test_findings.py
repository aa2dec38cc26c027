import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import boxlab

DOSES = np.array([0.1, 0.2, 0.4, 0.7, 1, 1.5, 2, 3, 4, 5])
NOISE = 2 * np.random.default_rng(4).standard_normal(len(DOSES))
SOUND = 60 * DOSES / (0.5 + DOSES) + NOISE
FALLING = 90 * DOSES / (0.5 + DOSES + DOSES**2 / 2) + NOISE

SATURATING = """
    design = {"dose": (0.05, 5.0)}
    outcome = "effect"

    def model(dose):
        top, half = sample("top", dist.LogNormal(4, 0.4)), sample("half", dist.LogNormal(-1, 1))
        sample("effect", dist.Normal(top * dose / (half + dose), 2.0))
"""


@pytest.fixture(scope="module")
def saturating(model_file):
    return model_file(SATURATING)


def told(model, effects, doses=DOSES):
    lab = boxlab.Lab(model, tolerance=0.04)
    for dose, effect in zip(doses, effects, strict=True):
        lab.tell(dose, effect)
    return lab


@pytest.mark.filterwarnings("error")
def test_a_sound_model_gets_plain_advice(saturating):
    lab = told(saturating, SOUND)
    assert lab.advise().findings == ()
    assert {"residual_shape", "prior_conflict"} <= {c.name for c in lab.criticize().passed}
    assert boxlab.Lab(saturating).criticize() == boxlab.Criticism()


@pytest.mark.parametrize("rows", [slice(None), slice(1, None), slice(None, None, 3)])
def test_a_wrong_form_is_found_in_a_small_table(saturating, rows):
    findings = told(saturating, FALLING[rows], DOSES[rows]).criticize().findings
    assert "dispersion" in [finding.name for finding in findings]
    assert all(0.05 <= finding.experiment["dose"] <= 5 for finding in findings)


@pytest.mark.parametrize("rows", [slice(None), slice(7, 8)])
def test_wrong_units_conflict_with_the_prior(saturating, rows):
    first = told(saturating, (30 * (SOUND - NOISE) + NOISE)[rows], DOSES[rows]).criticize()
    assert first.findings[0].name == "prior_conflict"
    assert "'top'" in first.findings[0].sentence


def test_asking_warns_and_keeps_to_the_candidates(saturating):
    lab = told(saturating, FALLING)
    with pytest.warns(boxlab.CriticismWarning, match="contradict the model"):
        lab.ask()
    with pytest.warns(boxlab.CriticismWarning):
        advice = lab.advise(candidates=[0.33, 2.5])
    assert {finding.experiment["dose"] for finding in advice.findings} <= {0.33, 2.5}


def test_the_experiment_lies_where_the_fault_does(saturating):
    doses = np.linspace(0.1, 5, 40)
    bump = 9 * np.exp(-(((doses - 3) / 0.4) ** 2))
    effects = np.random.default_rng(0).normal(60 * doses / (0.5 + doses) + bump, 2)
    lab = told(saturating, effects, doses)
    (shape,) = [f for f in lab.criticize().findings if f.name == "residual_shape"]
    assert shape.experiment["dose"] == pytest.approx(3, abs=0.25)


def test_rivals_are_faulted_only_if_none_fits(saturating, model_file):
    flat = model_file(SATURATING.replace("top * dose / (half + dose)", "top + half"))
    assert not told([flat, saturating], SOUND).criticize().findings
    assert told([flat, saturating], FALLING).criticize().findings


def test_design_puts_first_what_criticize_finds(saturating, command, tmp_path):
    table = tmp_path / "effects.csv"
    pd.DataFrame({"dose": DOSES, "effect": FALLING}).to_csv(table, index=False)
    options = saturating, "--data", table
    findings = command("criticize", *options, "--json").json["findings"]
    assert findings == command("design", *options, "--tolerance", 0.04, "--json").json["findings"]
    text = command("design", *options, "--tolerance", 0.04).out
    assert text.index(findings[0]["name"]) < text.index("Next experiment")


def test_criticize_looks_along_columns_that_a_numpyro_model_lacks(saturating):
    doses, batch = np.tile(DOSES, 3), np.resize(["a", "b", "c"], 30)
    mean = 60 * doses / (0.5 + doses) + 8 * (batch == "b")
    frame = pd.DataFrame({"dose": doses, "batch": batch})
    frame["effect"] = np.random.default_rng(0).normal(mean, 2)
    frame.loc[3, "effect"] = np.nan
    found = boxlab.criticize(saturating, frame)
    first = found.findings[0]
    assert (first.name, first.inputs, first.experiment) == ("groups", ("batch",), None)
    assert "in 29 rows" in repr(found)


@pytest.mark.slow
def test_a_tiny_value_does_not_conflict_with_a_prior_that_peaks_at_zero(model_file):
    vague = model_file("""
        design = {"dose": (0.05, 5.0)}
        outcome = "effect"

        def model(dose):
            sample("effect", dist.Normal(0, sample("noise", dist.HalfNormal(1e5))))
    """)
    assert not told(vague, NOISE).criticize().findings


@pytest.mark.skipif(not hasattr(dist, "RightCensoredDistribution"), reason="NumPyro is too old")
def test_a_flag_marks_the_censored_rows_of_a_numpyro_model(model_file):
    lifetimes = model_file("""
        design = {"load": (0.0, 1.0), "lost": [0, 1]}
        outcome = "life"
        constraint = lambda lost: not lost

        def model(load, lost):
            life = dist.Weibull(jnp.exp(sample("a", dist.Normal()) - 2 * load), 2.0)
            sample("life", dist.RightCensoredDistribution(life, censored=lost))
    """)
    rng = np.random.default_rng(0)
    load, limit = rng.random(80), rng.exponential(0.7, 80)
    life = np.exp(0.5 - 2 * load) * rng.weibull(2, 80)
    columns = {"load": load, "lost": 1 * (life > limit), "life": np.minimum(life, limit)}
    found = boxlab.criticize(lifetimes, pd.DataFrame(columns))
    assert not found.findings
    assert f"censored in {(life > limit).sum()} row" in repr(found)
