"""A language model's program, exported, is the model that was scored, and needs only PyMC."""

import json
import runpy

import numpy as np
import pytest
from scipy import stats
from scripted_server import ScriptedServer

from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Proposal
from boxlab.discovery import script
from boxlab.discovery.fit import Fitter, ProgramError, worker_for
from boxlab.discovery.fitted import FittedProgram

pytestmark = [pytest.mark.pymc, pytest.mark.slow]

DOSE = np.linspace(1, 8, 12).round(2)
EFFECT = np.random.default_rng(0).normal(1 + 0.5 * DOSE, 0.5).round(3)
DATA = Dataset((Column("dose", "real", 1, 8),), (Column("effect"),), DOSE[:, None], EFFECT[:, None])

READS_A_FILE = """import pandas as pd
import pymc as pm

df = pd.read_csv("data.csv")

def build(data):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
        pm.Normal("y_obs", a + b * df["dose"].values, 0.5, observed=df["effect"])
    return model
"""
PLAIN = """def build(data):
    # A comment that is worth keeping.
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
        pm.Normal("y_obs", a + b * pt.abs(data["dose"]), 0.5, observed=data["effect"])
    return model
"""
FORMS = {
    "missing imports": PLAIN,
    "old spellings, sampling and plots": """import os, warnings
import pymc3 as pm
import matplotlib.pyplot as plt
warnings.filterwarnings("ignore")

def gen_model(observed_data, noise=0.5):
    with pm.Model(coords_mutable={"row": observed_data.index}) as model:
        x = pm.MutableData("x", observed_data.dose.to_numpy(), dims="row")
        a, b = pm.Normal("a", 0, sd=5), pm.Normal("b", mu=0, sd=5)
        pm.Normal("y_obs", a + b * pm.math.abs_(x), noise, observed=observed_data.effect, shape=3)
        trace = pm.sample(1000)
    fig, ax = plt.subplots()
    ax.plot(trace.posterior["a"])
    return model, trace

gen_model(pd.read_csv(os.path.join("my", "doses.csv")))
""",
    "bare, with a pasted column": f"""design = np.array({DOSE.tolist()})
fig, ax = plt.subplots()
ax.scatter(design, effect)
with pm.Model():
    a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
    pm.Normal("seen", a + b * design, 0.5, observed=y)
    pm.sample()
print(az.summary(trace))
""",
    "columns as arguments": """def cost(a, b, dose):
    return a + b * dose

def build(effect, dose):
    model = pm.Model()
    with model:
        a, b = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5)
        pm.Normal("y_obs", cost(a, b, dose), 0.5, observed=effect)

if __name__ == "__main__":
    build(df.effect, df.dose)
""",
    "a DataFrame for build": PLAIN.replace('data["dose"]', "data.dose.values"),
}


def assert_is_the_line(path):
    names = runpy.run_path(str(path))
    log_density = names["build"](names["read_data"]()).compile_logp(mode="FAST_COMPILE")
    exact = stats.norm.logpdf(EFFECT, 0.7 + 0.4 * DOSE, 0.5).sum()
    exact += stats.norm.logpdf([0.7, 0.4], 0, 5).sum()
    assert log_density({"a": np.array(0.7), "b": np.array(0.4)}) == pytest.approx(exact)
    assert (names["design"], "cost" in names) == ({"dose": (1, 8)}, False)


@pytest.mark.parametrize("form", FORMS)
def test_any_form_that_is_scored_is_exported(form, tmp_path):
    source = Fitter(DATA, rough=True).sample(FORMS[form]).standalone_source()
    (tmp_path / "model.py").write_text(script.model_script(source, DATA, 0))
    (tmp_path / "cleaned.csv").write_bytes(script.cleaned_table(DATA))
    assert_is_the_line(tmp_path / "model.py")
    assert source.endswith(PLAIN) == (FORMS[form] is PLAIN)


def test_a_program_that_means_something_else_in_plain_pymc_is_not_exported():
    source = PLAIN.replace('"b", 0, 5', '"b", 0, 5 if __name__ == "program" else 6')
    with pytest.raises(ProgramError, match="not the one that was scored"):
        Fitter(DATA, rough=True).sample(source).standalone_source()


def test_a_latent_for_each_row_is_told_from_a_vector_of_that_length():
    def fitted(term):
        source = PLAIN.replace("a + b", f'pm.Normal("e", 0, 0.3, shape={term} + a + b')
        fit = Fitter(DATA, rough=True).sample(source)
        return FittedProgram([fit], Proposal(source, ""), DATA, ())

    assert fitted('len(data["dose"]))').has_row_latents()
    assert not fitted("12).mean()").has_row_latents()


def test_a_winner_that_reads_a_file_runs_and_designs_in_the_sandbox(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_bytes(script.cleaned_table(DATA))
    with ScriptedServer(f"```python\n{READS_A_FILE}```") as server:
        result = command(
            *("discover", "t.csv", "--target", "effect", "--with", "apprentice", "--out", "found"),
            *("proposer=llm", "rounds=1", "llms.model_name=scripted"),
            f"llms.base_url={server.url}",
        )
    assert result.code == 0, result.err
    assert_is_the_line(path := tmp_path / "found" / "model.py")

    def no_trusted_worker(trusted):
        assert not trusted
        return worker_for(trusted)

    monkeypatch.setattr("boxlab.discovery.fit.worker_for", no_trusted_worker)
    path.write_text(path.read_text() + "\nraise SystemExit('The script was run.')\n")
    stored = json.loads((fits := path.with_name("fits.json")).read_text())
    fits.write_text(json.dumps(stored | {"models": stored["models"][:1]}))  # for a closed form
    best = command("design", "found", "--json").json["best"]
    rows = np.c_[np.ones(12), DOSE]
    covariance = np.linalg.inv(rows.T @ rows / 0.25 + np.eye(2) / 25)
    x = np.array([1, best["design"]["dose"]])
    assert x[1] in (1, 8)
    assert best["eig"] == pytest.approx(np.log1p(x @ covariance @ x / 0.25) / 2, rel=0.12)
