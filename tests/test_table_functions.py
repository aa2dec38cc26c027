"""`boxlab.discover` and `boxlab.criticize`, which share their work with the commands."""

import json

import numpy as np
import pandas as pd
import pytest

from boxlab import InputError, criticize, discover
from boxlab.data.dataset import to_dataset
from boxlab.data.frames import as_table

AGENTS = ["known_models.Bayesian", "known_models.Formula"]
FRAME = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7], "y": [0.5, 1.5, 0.5, 1.5, 0.5, 1.5, None]})


def test_a_frame_gives_what_its_file_gives(tmp_path):
    frame = FRAME.assign(
        kind=pd.Categorical([*"ababab", None]),
        flag=[True, False] * 3 + [True],
        count=pd.array([1000, 2000, None, 4000, 1, 2, 3], dtype="Int64"),
        when=pd.date_range("2020-01-01", periods=7),
    ).set_axis(list("pqrstuv"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    ours, saved = (to_dataset(as_table(rows), "y").data for rows in (frame, tmp_path / "t.csv"))
    assert [column.name for column in ours.inputs] == ["x", "kind", "flag", "count", "when"]
    assert (ours.inputs, ours.outcomes) == (saved.inputs, saved.outcomes)
    np.testing.assert_array_equal(np.c_[ours.x, ours.y], np.c_[saved.x, saved.y])


def test_discover_agrees_with_the_command(command, tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    printed = command(
        "discover", tmp_path / "t.csv", "--target", "y", "--with", ",".join(AGENTS), "--json"
    )
    found = discover(FRAME, target="y", agents=AGENTS, out=tmp_path / "out")
    pd.testing.assert_frame_equal(found.models, pd.DataFrame(printed.json["models"]))
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert saved["models"] == printed.json["models"]
    assert "Left out 1 row with no 'y' (line 7)." in repr(found)
    for row, rmse in found.models.train_rmse.items():
        means = found.predict(FRAME[:6], row).mean(axis=0)[:, 0]
        assert np.sqrt(np.mean((means - FRAME.y[:6]) ** 2)) == pytest.approx(rmse)
    with pytest.raises(InputError, match="line 2: '' in column 'x' is missing"):
        found.predict(pd.DataFrame({"x": [1, None]}))
    with pytest.raises(InputError, match="a row of `models`"):
        found.predict(FRAME, 99)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: discover([1, 2], target="y"), "path or a DataFrame, not list"),
        (lambda: discover(FRAME, target="z"), "DataFrame: .*'z'"),
        (lambda: discover(FRAME, target=[]), "at least one column"),
        (lambda: discover(FRAME, target=0), "0 is not"),
        (lambda: discover(FRAME, target="y", seed=-1), "`seed`"),
        (lambda: discover(FRAME[["x", "x", "y"]], target="y"), "Two columns are named 'x'"),
        (lambda: discover(FRAME.replace(3, np.inf), target="y"), "line 3: 'inf'"),
        (lambda: discover(FRAME, 3, target="y"), "Cannot read '3' as a setting"),
        (lambda: discover(FRAME, {"rounds": 0}, target="y", agents="apprentice"), "rounds"),
        (lambda: criticize("m.py", FRAME, critic="llm"), "a boxlab.Critic object"),
        (lambda: criticize(3, FRAME), "a file, a boxlab.Model"),
        (lambda: criticize(lambda data: 3, FRAME), "must return a pm.Model"),
        (lambda: criticize(lambda data: data["z"], FRAME), "'z'"),
        (lambda: criticize(lambda data: 3, FRAME, draws=5), "`draws`"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.pymc
def test_criticize_finds_the_curve_that_a_function_leaves_out():
    import pymc as pm

    def line(data):
        with pm.Model() as model:
            mean = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * data["x"]
            pm.Normal("y", mean, pm.HalfNormal("noise", 3), observed=data["y"])
        return model

    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 60)
    verdict = criticize(line, pd.DataFrame({"x": x, "y": rng.normal(x**2, 0.3)}), draws=200)
    assert (verdict.findings[0].name, verdict.findings[0].inputs) == ("residual_shape", ("x",))
    assert "Checked 'y' in 60 rows" in repr(verdict)
    assert len(verdict.plot().axes) == len(verdict.findings)
