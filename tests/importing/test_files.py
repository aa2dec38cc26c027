"""Folders, reuse, and files that cannot be imported."""

import hashlib
import json

import pytest

from boxlab.files import read_bytes
from boxlab.suites.importing import files
from boxlab.suites.importing.rescoring import Replay

REGRET = {"eigs_regret": [0.2], "eigs_max": [0.217], "inputs_max": [1.9]}


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_a_finished_record_is_reused(publish, run_import, events):
    path = publish()
    first, again = run_import(path, "--json"), run_import(path.parent, "--json", "--no-regret")
    assert again.json == first.json
    assert "already on record" in again.err
    (start,) = events("start")
    assert start["source"]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_an_unfinished_record_or_one_without_regret_is_done_again(publish, run_import, tmp_path):
    path = publish()
    assert run_import(path, "--json", "--no-regret").json["episodes"][0]["regret"] is None
    whole = run_import(path, "--json").json
    assert whole["episodes"][0]["regret"] > 0
    (record,) = (tmp_path / "out").iterdir()
    record.write_bytes(record.read_bytes()[:-20])
    assert run_import(path, "--json").json == whole


def test_a_regret_file_joins_its_run(publish, run_import, events):
    path = publish()
    run_import(path)
    path.with_name("regret_run.json").write_text(json.dumps(REGRET))
    result = run_import(path.parent, "--json")
    assert (result.code, len(result.json["episodes"])) == (0, 1)
    assert events("original")[-1]["regret_file"] == REGRET | {"eigs": []}


def test_bad_files_are_named_and_the_rest_imported(publish, run_import):
    folder = publish(name="deep/good.json").parent.parent
    bad = {
        "cut.json": ('{"config": {"se', "not valid JSON"),
        "empty.json": ("", "empty"),
        "foreign.json": ('{"name": "a package"}', "not a BoxingGym result file"),
        "nested.json": ("[" * 100_000, "nested too deeply"),
        "regret_alone.json": (json.dumps(REGRET), "regret file holds no run"),
        "deep/regret_good.json": ("[]", "not a BoxingGym regret file"),
    }
    for name, (text, _) in bad.items():
        (folder / name).write_text(text)
    (folder / "._good.json").write_bytes(b"\0\5\x16\7")
    (folder / "notes.txt").write_text("Not JSON.")
    result = run_import(folder, "--json")
    assert (result.code, len(result.json["episodes"])) == (1, 1)
    reasons = {entry["file"]: entry["reason"] for entry in result.json["skipped"]}
    assert len(reasons) == len(bad)
    for name, (_, reason) in bad.items():
        assert reason in reasons[str(folder / name)]
        assert name in result.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_copy_is_counted_once_however_it_was_saved(publish, run_import, encoding):
    path = publish()
    path.with_name("twin.JSON").write_text(path.read_text(), encoding, newline="\r\n")
    result = run_import(path.parent, "--json")
    assert (result.code, len(result.json["episodes"])) == (0, 1)
    assert "same run" in result.json["skipped"][0]["reason"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda run: run["data"].pop("queries"), "data.queries"),
        (lambda run: run["data"]["observations"].append(3), "differ in number"),
        (lambda run: run["data"]["results"][0][3].pop(), "differ in number"),
        (lambda run: run["data"]["results"][0][2].__setitem__(0, "many"), "truth 'many'"),
        (lambda run: run["config"]["exp"].update(num_experiments=[2]), "1 experiments, not 2"),
        (lambda run: run["config"]["exp"].update(num_experiments=[10**9]), "1000"),
        (lambda run: run["config"]["envs"].update(env_params={"N": -1}), "N=-1"),
        (lambda run: run["config"]["envs"].update(goal_name="source"), "Unknown goal"),
        (lambda run: run["config"].update(seed="l"), "seed='l'"),
    ],
)
def test_a_malformed_file_gets_one_message(publish, run_import, tmp_path, change, reason):
    path = publish()
    edit(path, change)
    result = run_import(path, "--json")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert str(path) in result.err
    assert reason in result.err
    assert not (tmp_path / "out").exists()


def test_a_mistyped_seed_is_taken_from_the_files_name(publish, run_import):
    path = publish(seed="l", name="direct_some-model_oed_True_4_critic=True.json")
    assert run_import(path, "--json").json["episodes"][0]["seed"] == 4


def test_nothing_in_a_file_is_run(publish, run_import, tmp_path):
    mark = tmp_path / "mark"
    code = f"open({str(mark)!r}, 'w')"
    (tmp_path / "world.py").write_text(code)
    assert "Unknown BoxingGym world" in run_import(publish(env=str(tmp_path / "world.py"))).err
    path = publish(answers=["[1 + 1, 2]", None])
    edit(path, lambda run: run["data"].update(programs=[code]))
    assert run_import(path, "--json").json["episodes"][0]["unreadable_answers"] == 2
    assert not mark.exists()


def test_paths_that_cannot_be_used(publish, run_import, command, tmp_path, monkeypatch):
    assert "does not exist" in run_import(tmp_path / "missing").err
    assert "no JSON file" in run_import(tmp_path).err
    path = publish()
    result = command("import", path, "--out", path)
    assert (result.code, "output folder" in result.err) == (2, True)
    monkeypatch.setattr(files, "read_bytes", lambda path: read_bytes(path, 100))
    assert "the limit" in run_import(path).err
    assert run_import(path.parent).code == 2


def test_ctrl_c_reports_the_files_that_are_done_and_the_rest_resume(
    publish, run_import, monkeypatch
):
    def interrupt_the_second(replay, *arguments):
        if replay.config.seed == 2:
            raise KeyboardInterrupt
        write(replay, *arguments)

    publish(name="a.json", seed=1)
    arguments, write = (
        (publish(name="b.json", seed=2).parent, "--json", "--no-regret"),
        Replay.write,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Replay, "write", interrupt_the_second)
        stopped = run_import(*arguments)
    first, second = run_import(*arguments).json["episodes"]
    assert (stopped.code, second["status"]) == (130, "ok")
    assert stopped.json == {"episodes": [first], "skipped": [], "interrupted": True}
    assert "after 1 of 2 files" in stopped.err
