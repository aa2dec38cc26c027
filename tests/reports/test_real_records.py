"""Reports on what `run` and `study` really write."""

import io
import json

import numpy as np
import pytest
import yaml
from commands import events_in
from examinees import examine, overrides
from scripted_server import ScriptedServer
from written_records import episode, write

import boxlab
from boxlab.design.search import search
from boxlab.model.spaces import Box, Index, Real
from boxlab.runner.curve import EigCurve


def test_a_run_is_reported_as_it_was_printed_and_keeps_its_eig_curve(command, tmp_path):
    run = "run", "envs=death_process_direct", "agents=random", "exp.num_experiments=2"
    printed = command(*run, "--out", tmp_path, "--json").json["episodes"][0]
    reported = command("report", tmp_path, "--json").json["episodes"][0]
    assert reported == printed | {"file": reported["file"]}
    table = command(*run, "--out", tmp_path).out.partition("The records")[0]
    assert str(boxlab.report(tmp_path)).split() == table.split()

    (record,) = tmp_path.glob("*.jsonl")
    first, second = (event for event in events_in(record) if event["event"] == "experiment")
    env = boxlab.make("death_process", seed=9)
    env.record(first["design"], first["outcome"])
    times, gains = second["curve"]["axes"]["time"], second["curve"]["eig"]
    assert gains == pytest.approx(boxlab.eig(env, times).value, abs=0.03)
    assert len(json.dumps(second["curve"])) < 800


def watched(space, gain):
    curve = EigCurve(space)

    def score(designs, rough):
        gains = np.array(list(map(gain, designs)), float)
        if rough:
            curve.watch(designs, gains)
        return gains

    search(space, score, [], effort=4, seed=0)
    return curve.summary()


def test_a_curve_suits_its_kind_of_design():
    listed = watched(Box(who=Index(100)), lambda who: who % 7)
    assert listed == {"axes": {"who": list(range(100))}, "eig": [who % 7 for who in range(100)]}
    cells = watched(Box(a=Index(2), b=Index(3)).without([[0, 1]]), lambda d: 10 * d[0] + d[1])
    assert cells["eig"] == [[0, None, 2], [10, 11, 12]]
    plane = watched(Box(x=Real(0, 1), y=Real(0, 8)), lambda d: d[0] + d[1] / 4)
    x, y = map(np.array, plane["axes"].values())
    assert np.array(plane["eig"], float) == pytest.approx(x[:, None] + y / 4, abs=0.11)
    ranked = watched(Box(**dict.fromkeys("abc", Real(0, 1))), lambda d: d[0])
    assert (ranked["axes"], ranked["eig"]) == ({}, pytest.approx(np.linspace(0, 1, 21), abs=0.06))
    assert watched(Box(x=Real(0, 1)), lambda _: np.nan) is None


def test_a_studys_gate_audit_and_seal_bind_the_report(command, tmp_path, monkeypatch):
    with ScriptedServer(examine) as server:
        run = [*overrides(server, first="kind"), "envs.frameworks=aristotle"]
        predictions = {"P1": {"confirmed": "count(induction = fail) >= 1"}}
        (tmp_path / "study.yaml").write_text(
            yaml.safe_dump({"run": run, "predictions": predictions})
        )
        assert (
            command("study", "seal", tmp_path).code == command("study", "run", tmp_path).code == 0
        )
    write(tmp_path / "results", episode())
    withheld = command("report", tmp_path)
    assert all(words in withheld.out for words in ("1 ungraded", "withheld", "no sealed trial"))
    assert "confirmed" not in (tmp_path / "results/report.html").read_text()

    monkeypatch.setattr("sys.stdin", io.StringIO("fail\nIt lacks N1.\n"))
    assert command("study", "audit", tmp_path, "--by", "A tester").code == 0
    assert [e["solved"] for e in command("report", tmp_path, "--json").json["episodes"]] == [False]
    assert "confirmed" in (tmp_path / "results/report.html").read_text()
    assert "break the seal" in command("report", tmp_path, "--out", tmp_path / "paper").err
    assert command("study", "verify", tmp_path).code == 0

    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"run": run, "predictions": {}}))
    broken = str(boxlab.report(tmp_path))
    assert all(words in broken for words in ("1 ungraded", "not shown", "study.yaml"))


def test_no_code_that_a_record_names_is_run(tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("open(__file__ + '.sprung', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for name, goal in (("trap.World", "trap.Goal"), (str(tmp_path / "trap.py"), "stages")):
        envs = {"env_name": name, "goal_name": goal}
        write(tmp_path, episode(gains=(), envs=envs, agents={"agent_name": "trap.Agent"}))
    assert len(boxlab.report(tmp_path).episodes) == 2
    boxlab.report(tmp_path)._repr_html_()
    assert not (tmp_path / "trap.py.sprung").exists()
