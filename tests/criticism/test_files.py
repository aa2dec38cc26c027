import numpy as np
import pandas as pd
import pymc as pm
import pytest
from model_files import ROWS, STYLES, build_file, model_file, write_table
from scipy.stats import norm
from scripted_server import ScriptedServer

import boxlab
from boxlab.criticism.files import loading
from boxlab.criticism.fitted import Diagnostics
from boxlab.process.sandbox import why_unconfined

pytestmark = pytest.mark.pymc

LINE = STYLES["unobserved"][0]


@pytest.fixture
def files(tmp_path):
    def write(source, change=None):
        (tmp_path / "model.py").write_text(source)
        table = write_table(tmp_path / "data.csv")
        if change:
            change(pd.read_csv(table)).to_csv(table, index=False)
        return tmp_path / "model.py", table

    return write


@pytest.fixture
def unsampled(monkeypatch):
    """Puts every parameter at 0.5, which spares the tests of reading a compilation each."""

    def halves(model, draws, seed, progress):
        chains = {rv.name: np.full((1, 2), 0.5).astype(rv.dtype) for rv in model.free_RVs}
        return chains, Diagnostics(1, 2, None, None, 0)

    monkeypatch.setattr(loading, "sample_posterior", halves)
    monkeypatch.setattr("boxlab.criticism.files.sampling._PRIOR_DRAWS", 2)


@pytest.mark.parametrize("style", STYLES)
def test_the_table_reaches_the_model_however_it_is_written(style, files, unsampled):
    source, outcomes = STYLES[style]
    model, table = files(source)
    sample, frame = loading.fit_model(model, table).sample, pd.read_csv(table)
    frame["log_size"] = np.log(frame["size"])
    rows = ROWS - (style == "build_lagged")
    assert [column.name for column in sample.data.outcomes] == outcomes
    np.testing.assert_allclose(sample.data.y, frame[outcomes][-rows:])
    assert sample.replicates.shape == (2, rows, len(outcomes))
    assert len(np.unique(sample.replicates[0, :, 0])) > 2
    assert sample.independent_rows == (style != "gaussian_process")
    assert ("size" in [c.name for c in sample.data.inputs]) == ("size" not in str(outcomes))
    if list(STYLES).index(style) < 8 or style == "build":
        errors = (frame["y"] - 0.5 - 0.5 * frame["x"]) / 0.5
        exact = -0.5 * errors**2 - np.log(0.5 * np.sqrt(2 * np.pi))
        np.testing.assert_allclose(sample.log_likelihood[0], exact, rtol=1e-6)


def live_line(x, y, held=True):
    with pm.Model() as model:
        a, b = pm.Normal("a", initval=1.0), pm.Normal("b")
        pm.Normal("y", a + b * (pm.Data("x", x) if held else x), pm.HalfNormal("s"), observed=y)
    return model


def test_a_live_model_is_fitted_to_its_own_data_or_a_table_and_left_as_it_was(files, unsampled):
    frame = pd.read_csv(files("")[1])
    x, y = frame["x"].to_numpy(), frame["y"].to_numpy()
    small, plain = live_line(x[:3], y[:3]), live_line(x, y, held=False)
    for model, table, inputs in [
        (live_line(x, y), None, ["x"]),
        (plain, None, []),
        (plain, frame[["x", "y"]], ["x"]),
        (small, frame[["x", "y"]], ["x"]),
    ]:
        sample = loading.fit_model(model, table).sample
        assert [column.name for column in sample.data.inputs] == inputs
        np.testing.assert_allclose(sample.log_likelihood[0], norm.logpdf(y, 0.5 + 0.5 * x, 0.5))
    assert small["x"].get_value().shape == small.rvs_to_values[small["y"]].data.shape == (3,)
    with pytest.raises(boxlab.InputError, match="model's own rows, in their order"):
        loading.fit_model(plain, frame.sort_values("x"))
    with pytest.raises(boxlab.InputError, match="'x' cannot hold its column"):
        loading.fit_model(live_line([1, 2], [0.0, 0.0]), frame)


@pytest.mark.parametrize("source", [LINE, STYLES["build"][0]])
def test_gaps_and_columns_that_cannot_serve_are_reported(source, files, unsampled):
    def untidy(frame):
        frame.loc[3, "y"] = frame.loc[5, "x"] = frame.loc[9, "size"] = np.nan
        return frame.assign(id=range(ROWS), doubled=2 * frame["y"]).rename(columns={"x": " X (mg)"})

    fitted = loading.fit_model(*files(source, untidy), ignore=["ARM"])
    inputs, notes = [c.name for c in fitted.sample.data.inputs], " ".join(fitted.notes)
    assert len(fitted.sample.data) == ROWS - 2
    assert inputs[0] == "x"
    assert {"id", "doubled", "size", "arm"}.isdisjoint(inputs)
    for said in ("(line 5)", "(line 7)", "identifier", "restates an outcome", "gaps"):
        assert said in notes


@pytest.mark.parametrize(
    ("source", "change", "said"),
    [
        ("x = (", None, "model.py, line 1: SyntaxError"),
        ("import pymc\n1 / 0", None, "model.py, line 2: ZeroDivisionError"),
        ("a = 1", None, "does not define `model`"),
        ("def build(data): pass", None, "must return a pm.Model"),
        (LINE, lambda f: f.drop(columns="x"), "Unknown column 'x'"),
        (LINE, lambda f: f.drop(columns="y"), "Unknown column 'y'"),
        (LINE, lambda f: f[:0], "no rows"),
        (LINE, lambda f: f.assign(y=f["arm"]), "is text, but the model needs a number"),
        (LINE.replace('Data("x"', 'Data("dose"'), None, "pm.Data for the design variable 'x'"),
        (LINE.replace('Normal("y"', 'Normal("v"'), None, "variable for the outcome 'y'"),
        (model_file('pm.Poisson("y", s)'), None, "is discrete, but its column holds"),
        (build_file('pm.Poisson("y", s, observed=data["size"])'), None, "not a whole number"),
        (build_file('pm.Normal("y", a, s, observed=data["yield"])'), None, "column 'yield'"),
        (STYLES["labels"][0], lambda f: f.replace("control", "sham"), "'sham' in column 'arm'"),
        (STYLES["no_input"][0], lambda f: f.assign(hits=99), "line 2: '99' in column 'hits'"),
    ],
    ids=lambda value: value[-28:] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_gets_one_clear_message(source, change, said, files, command, unsampled):
    model, table = files(source, change)
    result = command("criticize", model, "--data", table, "--json")
    assert (result.code, result.out) == (2, "")
    assert said in result.err
    assert len(result.err.splitlines()) == 1


@pytest.mark.slow
def test_the_command_samples_asks_finds_and_draws(files, command, tmp_path):
    def curved(frame):
        return frame[["x", "y"]].assign(y=frame["y"] + 3 * frame["x"] ** 2)

    model, table = files(LINE.replace("b * x", "b * (x - 1)") + 'print("loaded")', curved)
    plot = tmp_path / "faults.svg"
    options = ["--data", table, "--draws", 100, "--json", "--plot", plot]
    with ScriptedServer("def middle(data):\n    return data['y'].mean()") as server:
        if is_confined := why_unconfined() is None:
            options += ["--set", f"llms.base_url={server.url}", "--set", "llms.model_name=scripted"]
        reply = command("criticize", model, *options).json
    first, diagnostics = reply["findings"][0], reply["diagnostics"]
    assert (first["name"], first["inputs"]) == ("residual_shape", ["x"])
    assert first["p_value"] < 0.001
    assert ("middle" in [check["name"] for check in reply["passed"]]) == is_confined
    assert diagnostics["r_hat"] < 1.1
    assert diagnostics["ess"] > 30
    assert diagnostics["divergences"] == 0
    assert "<svg" in plot.read_text()
