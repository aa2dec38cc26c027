"""From a file to equations, a folder and the next run, as a user goes."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from commands import run_command
from courses import frame, solved

import boxlab
from boxlab.errors import InputError, Unsupported
from boxlab.formulas import evaluate, parse

NAME = "cells <b>(µg/L)</b>"


def logistic(t, y):
    return 0.9 * y * (1 - y / 7)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One run that has hardly begun to level off, so that rivals remain."""
    folder = tmp_path_factory.mktemp("growth")
    table = frame(logistic, [[0.2]], np.linspace(0, 6, 31), [NAME], noise=0.04, seed=1).drop(
        columns="run"
    )
    table.assign(volume=2)[:22].to_csv(folder / "growth.csv", index=False)
    table[22:].to_csv(folder / "later.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def found(home):
    options = {"time": "t", "test": home / "later.csv", "out": home / "found", "dynamics": True}
    return boxlab.discover(home / "growth.csv", target=[NAME, "volume"], **options)


def test_the_command_gives_equations_in_the_columns_names(capsys, tmp_path):
    frame(logistic, [[0.2], [11]], np.linspace(0, 9, 20), seed=1).to_csv(
        tmp_path / "t.csv", index=False
    )
    options = [
        "--dynamics",
        "--time",
        "t",
        "--target",
        "x",
        "--group",
        "run",
        "--json",
    ]
    result = run_command(capsys, "discover", tmp_path / "t.csv", *options)
    first = result.json["models"][0]
    assert (result.code, result.json["runs"], first["findings"]) == (0, 2, [])
    assert evaluate(parse(first["equations"]["x"]), {"x": [1, 10]}) == pytest.approx(
        logistic(0, np.array([1, 10])), rel=0.04
    )
    growth = first["estimates"][0]
    assert growth["low"] < growth["estimate"] == pytest.approx(0.9, abs=3 * growth["sd"])


def test_a_state_that_never_changes_has_the_rate_0(found):
    assert found.equations["volume"] == "0"
    assert found.models.weight.sum() == pytest.approx(1)


def test_forecasts_hold_the_truth_and_widen(found):
    times = np.array([9.0, 2, 5])
    draws = found.predict(pd.DataFrame({"t": times}), "pool")[..., 0]
    low, high = np.nanquantile(draws, [0.01, 0.99], axis=0)
    truth = solved(logistic, [0.2], times)[:, 0]
    assert ((low < truth) & (truth < high)).all()
    assert (high - low)[0] > 3 * (high - low)[1]
    assert found.test_coverage > 0.6
    with pytest.raises(InputError, match="before its run began"):
        found.predict(pd.DataFrame({"t": [-1]}))


def test_the_page_has_the_pictures_and_keeps_names_as_text(found, home):
    page = (home / "found" / "report.html").read_text()
    assert "<b>(µg" not in page
    assert "The rate against the state" in page
    assert len(found.plot().axes) == 2
    assert (
        json.loads((home / "found" / "results.json").read_text())["models"][0]["equations"]
        == found.equations
    )


def test_the_next_run_goes_where_the_rivals_part(found, home, capsys):
    shutil.copytree(home / "found", wider := home / "wider")
    script, top = (wider / "model.py").read_text(), found.stored_fits().design[NAME]
    (wider / "model.py").write_text(script.replace(repr(top), "(0.2, 12.0)"))
    pd.DataFrame(
        [[start, *np.linspace(0.1, 0.8, 8)] for start in (0.3, 11)],
        columns=list(found.stored_fits().design),
    ).to_csv(home / "offered.csv", index=False)
    known, new = run_command(
        capsys, "design", wider, "--candidates", home / "offered.csv", "--json"
    ).json["candidates"]
    assert (known["bounds"] or [known["eig"]])[-1] < 1 < new["eig"]
    assert boxlab.Lab(wider).ask()[NAME] > 7


def test_a_folder_designs_as_the_result_does(found, home):
    design = [3.0, *np.linspace(0.5, 4, 8)]
    stored, live = (boxlab.Lab(each).eig([design]) for each in (home / "found", found))
    assert stored.value.tolist() == live.value.tolist()
    with pytest.raises(Unsupported, match="run `discover` again"):
        boxlab.Lab(found).tell(design, np.ones(8))


@pytest.mark.slow
def test_a_batch_of_runs_gets_its_page_and_run_sheet(found, home, capsys):
    files = [
        "--out",
        home / "plan.html",
        "--run-sheet",
        home / "runs.csv",
        "--plot",
        home / "eig.png",
    ]
    result = run_command(capsys, "design", home / "found", "--batch", 2, "--json", *files)
    assert len(result.json["batch"]["designs"]) == len(pd.read_csv(home / "runs.csv")) == 2
    assert result.json["batch"]["bounds"][1] > result.json["best"]["eig"]


def test_the_exported_file_is_criticised_as_discover_did_it(capsys, tmp_path):
    table = frame(logistic, [[0.2]], np.linspace(0, 9, 40), noise=0.01)
    options = {"target": "x", "time": "t", "dynamics": True, "out": tmp_path}
    found = boxlab.discover(table, "formula=x' = k*x/(K + x)", **options)
    names = [finding["name"] for finding in found.models.findings[0]]
    script = tmp_path / "model.py"
    assert names
    assert [finding.name for finding in boxlab.criticize(script).findings] == names
    status, out, _ = run_command(capsys, "criticize", script, "--json")
    assert (status, json.loads(out)["rows"]) == (0, 40)
    assert all("t" not in each.inputs for each in boxlab.criticize(script, ignore="t").findings)
    with pytest.raises(InputError, match="give it no data"):
        boxlab.criticize(script, table)
    script.write_text(script.read_text().replace("k * x", "2 * k * x"))
    with pytest.raises(InputError, match="formula="):
        boxlab.criticize(script)
    assert [finding.name for finding in boxlab.criticize(tmp_path).findings] == names


@pytest.mark.slow
def test_the_script_runs_and_agrees_with_the_estimates(found, home):
    chains = runpy.run_path(str(home / "found" / "model.py"), run_name="__main__")["chains"]
    for each in found.models.estimates[0][:2]:
        draws = chains.get_samples()[each["name"]]
        assert np.median(draws) == pytest.approx(each["estimate"], abs=0.3 * each["sd"])
        assert np.std(draws) == pytest.approx(each["sd"], rel=0.25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dynamics", "with --time"),
        ("--hidden h", "add --dynamics"),
        ("--dynamics --time t --with operon", "operon does not"),
        ("--dynamics --time t --offset run", "--offset cannot"),
        ("--dynamics --time t --start x", "STATE=VALUE"),
        ("--dynamics --time t finalists=2", "finalists"),
    ],
)
def test_a_mistake_in_the_command_is_named(capsys, tmp_path, options, message):
    frame(logistic, [[0.2]], np.arange(9.0)).to_csv(tmp_path / "t.csv", index=False)
    result = run_command(capsys, "discover", tmp_path / "t.csv", "--target", "x", *options.split())
    assert (result.code, message in " ".join(result.err.split())) == (2, True)
