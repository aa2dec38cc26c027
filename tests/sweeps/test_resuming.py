import errno
import importlib
import json
import resource
import sys
import threading

import pytest
from sweeping import WALK, count_in, results_in, until

from boxlab.files import claim
from boxlab.runner.config import expand
from boxlab.runner.record import Record, RecordError
from boxlab.runner.sweeps.sweep import Sweep


def test_a_record_that_is_cut_anywhere_resumes_to_the_same_result(lab, out):
    configs = expand(WALK)
    Sweep(configs, out).run()
    (path,) = out.iterdir()
    whole, expected = path.read_bytes(), results_in(out)
    line_ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    for size in sorted({0, 1, *(end + shift for end in line_ends for shift in (-9, 0, 1))}):
        path.write_bytes(whole[:size])
        Sweep(configs, out).run()
        assert path.read_bytes().startswith(whole[:size])
        assert (results_in(out), count_in(out, "end")) == (expected, [1])
    path.write_bytes(whole + whole[:30])
    assert Sweep(configs, out).pending == []


def test_a_full_disk_stops_the_run_and_the_same_command_finishes_it(walk, out, tmp_path):
    walk("seed=1,2,3", out=tmp_path / "clean")
    walk("seed=1")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (next(out.iterdir()).stat().st_size - 200, limits[1]))
    try:
        stopped = walk("seed=1,2,3")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (stopped.code, count_in(out, "end")) == (2, [1, 0])
    assert "Cannot write" in stopped.err
    assert walk("seed=1,2,3").code == 0
    assert (results_in(out), count_in(out, "end")) == (results_in(tmp_path / "clean"), [1, 1, 1])


def test_no_line_follows_a_lost_one(out):
    record = Record(out / "a.jsonl")
    with pytest.raises(RecordError):
        record.append("experiment")
    out.mkdir()
    with pytest.raises(RecordError):
        record.append("end", status="ok")


@pytest.mark.parametrize("is_finished", [True, False])
def test_an_episode_that_another_command_holds_is_left_to_it(walk, out, tmp_path, is_finished):
    walk("seed=1,2", out=tmp_path / "clean")
    first = min((tmp_path / "clean").iterdir())
    out.mkdir()
    held = claim(out / first.name)
    assert claim(held.path) is None

    def other_command():
        until(lambda: count_in(out, "end") == [0, 1])
        with held:
            if is_finished:
                held.path.write_bytes(first.read_bytes())

    threading.Thread(target=other_command, daemon=True).start()
    result = walk("seed=1,2")
    assert "the two share" in result.err
    assert ("seed 1: already on record" in result.err) == is_finished
    assert (results_in(out), count_in(out, "start")) == (results_in(tmp_path / "clean"), [1, 1])


def test_a_disk_without_locks_works_and_says_so(walk, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr("boxlab.files.lock_descriptor", refuse)
    result = walk("seed=1,2")
    assert (result.code, result.err.count("cannot be locked")) == (0, 1)


def test_an_edit_to_an_imported_module_or_a_named_file_is_played_anew(walk, lab, out):
    def error():
        return walk("agents.hint=hint.txt", "--json").json["episodes"][0]["error"]

    (lab / "hint.txt").write_text("10")
    first = error()
    (lab / "hint.txt").write_text("20")
    second = error()
    (lab / "walk_steps.py").write_text("STEP = 100.0")
    assert second == pytest.approx(first + 10)
    assert error() != second
    assert error() == error()
    assert count_in(out, "start") == [1, 1, 1]


def test_code_that_was_edited_after_its_import_is_not_played_under_the_new_hash(
    lab, out, monkeypatch
):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    steps = importlib.import_module("walk_steps")
    (lab / "walk_steps.py").write_text("STEP = 100.0")
    with pytest.raises(ValueError, match=r"walk_steps\.py has changed since it was imported"):
        Sweep(expand(WALK), out)
    importlib.reload(steps)
    assert len(Sweep(expand(WALK), out).pending) == 1


def test_an_agents_own_log_does_not_undo_its_results(walk, out):
    walk("agents.log_file=walk.log")
    assert "already on record" in walk("agents.log_file=walk.log").err


def test_a_problem_file_that_changes_during_the_run_stops_it(lab, out):
    problem = {
        "id": 1,
        "equation": "2*x",
        "input_variables": {"x": ""},
        "output_variable": {"y": ""},
    }
    (lab / "laws.json").write_text(json.dumps([problem]))
    sweep = Sweep(expand(["envs=physgym", "envs.path=laws.json", "agents=operon"]), out)
    (lab / "laws.json").write_text(json.dumps([problem | {"equation": "3*x"}]))
    with pytest.raises(ValueError, match=r"physgym 1 changed during the run"):
        sweep.run()
    assert list(out.iterdir()) == []


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_ctrl_c_reports_the_episodes_that_ended_and_no_other(walk, out, monkeypatch, form):
    def halfway(_):
        if len(list(out.iterdir())) == 3:
            raise KeyboardInterrupt

    expected = walk("seed=1,2", *form, out=out.with_name("clean"))
    monkeypatch.setattr("walk.Walker.halfway", halfway)
    stopped = walk("seed=1,2,3,4", *form)
    assert (stopped.code, count_in(out, "end")) == (130, [1, 1, 0])
    assert "Interrupted after 2 of 4 episodes" in stopped.err
    if form:
        assert stopped.json == expected.json | {"interrupted": True}
    else:
        assert stopped.out == expected.out.partition("The records are in")[0]


def test_where_locks_are_mandatory_a_run_is_recorded_once(walk, out, monkeypatch):
    monkeypatch.setattr("boxlab.files._LOCKS_BESIDE", True)
    assert walk("--json").json["episodes"][0]["status"] == "ok"
    (record,) = out.iterdir()
    content = record.read_bytes()
    assert walk().code == 0
    assert (list(out.iterdir()), record.read_bytes()) == ([record], content)
