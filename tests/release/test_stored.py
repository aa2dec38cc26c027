"""What users stored in each format opens, whole. The folders were written by `store.py`."""

import json
import math
import shutil
from pathlib import Path

import pytest
from commands import events_in

import boxlab
from boxlab.runner.record import FORMAT_VERSION, Record

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name, autouse=True)
def _among_stored_files(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


def within(now, then):
    """`now`, without the keys that `then` lacks: a later release may add some."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(now[key], then[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, now, then))
    return pytest.approx(now) if isinstance(now, float) else now


def test_the_current_format_has_its_folder():
    assert FORMATS[-1].name == f"format-{FORMAT_VERSION}"


def test_no_event_is_lost():
    paths = list(Path().rglob("*.jsonl"))
    assert paths
    for path in paths:
        stored = events_in(path)
        assert within(Record(path).events(), stored) == stored


def test_records_give_the_scores_that_they_gave(command):
    then = json.loads(Path("records.json").read_text("utf-8"))
    assert within(command("report", "records", "--json").json, then) == then
    assert command("report", "records", "study", "--out", "all.html").code == 0


def test_a_study_keeps_its_seal_its_audit_and_its_outcome(command):
    then = json.loads(Path("study.json").read_text("utf-8"))
    assert within(command("study", "replay", "study", "--json").json, then) == then
    verified = command("study", "verify", "study")
    assert verified.code == 0, f"Raise boxlab's version number after such a change: {verified.out}"


def test_a_saved_lab_has_its_observations_and_their_posterior():
    lab = boxlab.Lab.open("lab.json")
    shares = [design["conc"] / (0.1 + design["conc"]) for design, _ in lab.data]
    variance = 1 / (50**-2 + sum(share**2 for share in shares) / 10**2)
    assert len(shares) == 7
    gain = lab.eig([0.9]).value[0]  # the model is linear and Gaussian in its one latent
    assert gain == pytest.approx(0.5 * math.log(1 + 0.9**2 * variance / 10**2), abs=0.005)


@pytest.mark.slow
@pytest.mark.pymc
def test_a_discovered_model_is_still_a_model_file(command):
    result = command("design", "found/model.py", "--data", "rates.csv", "--json")
    assert result.json["best"]["eig"] > 0
