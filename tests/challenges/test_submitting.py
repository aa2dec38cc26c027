"""Against a loopback server that each test starts. The command has no address of its own."""

import json
import time

import pytest
from challenge_files import returning, row, write_rows
from scripted_server import Raw, ScriptedServer, completion

from boxlab.suites.challenges import grading
from boxlab.suites.challenges.submission import OFFICIAL_IDS, Ledger

KEY = "secret-key-0123456789abcdef"
RESULT = {"accuracy": 0.1, "timeout_rate": 0.0, "server_timeout_count": 0}
STREAM = '{"type": "status", "total": 70}\n{"type": "progress", "completed": 1, "total": 70}\n'


@pytest.fixture(autouse=True)
def _own_ledger(no_sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CRITPT_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "set.json", [row(name) for name in OFFICIAL_IDS])


def write_answers(path, codes=(), **more):
    codes = dict.fromkeys(OFFICIAL_IDS, returning(1.5)) | dict(codes)
    entries = [{"problem_id": k, "generated_code": v, **more} for k, v in codes.items() if v]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"submissions": entries}))


@pytest.fixture
def server():
    with ScriptedServer(lambda body: server.reply) as server:
        server.reply, server.address = Raw(200, RESULT), f"{server.url}/chat/completions"
        yield server


@pytest.fixture
def submit(command, server, tmp_path):
    write_answers(tmp_path / "answers" / "a.json")
    arguments = "answers", "--challenges", "set.json", "--server-url", server.address
    return lambda *more: command("challenge", "submit", *arguments, *more)


def test_a_batch_is_written_and_sent_once(submit, server, tmp_path):
    assert submit("--dry-run", "--json").json["sent"] is False
    assert server.requests == []
    report = submit("--json").json
    assert (report["metrics"], report["batches_left"]) == (RESULT, 9)
    ((batch,), (headers,)), folder = (server.requests, server.headers), tmp_path / report["folder"]
    assert headers["x-api-key"] == KEY
    assert [entry["problem_id"] for entry in batch["submissions"]] == list(OFFICIAL_IDS)
    saved = json.loads((folder / "Challenge_70_main.json").read_text())
    assert saved.pop("timestamp")
    assert saved == batch["submissions"][-1]
    assert len(saved["generation_config"]) == 5
    assert json.loads((folder / "aggregate_report.json").read_text())["metrics"] == RESULT
    assert "This very batch was sent" in submit().err
    assert len(server.requests) == 1
    assert not any(KEY in path.read_text() for path in tmp_path.rglob("*.json*"))


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(RESULT, indent=2),
        STREAM + json.dumps({"type": "result", "payload": RESULT}),
        STREAM + "keep-alive\n" + json.dumps(RESULT),
    ],
)
def test_both_forms_of_reply_are_read(submit, server, body):
    server.reply = Raw(200, body)
    assert "Accuracy: 10.0%" in submit().out


@pytest.mark.parametrize(
    ("reply", "shown", "used"),
    [
        (Raw(401, {"error": f"Invalid key {KEY}"}), "HTTP 401: Invalid key [key]", 0),
        (Raw(429, {"message": "Try at noon"}), "Try at noon", 0),
        (Raw(500, "The judge fell over"), "The judge fell over", 1),
        (Raw(307, "", {"Location": "/elsewhere"}), "redirects", 0),
        (Raw(200, STREAM + '{"type": "error", "message": "No workers"}'), "No workers", 1),
        (Raw(200, {"status": "queued"}), "no accuracy", 1),
        (Raw(0), "may still be graded", 1),
    ],
)
def test_a_failure_shows_the_servers_words_and_is_not_retried(submit, server, reply, shown, used):
    server.reply = reply
    result = submit()
    assert (result.code, result.out, len(server.headers)) == (2, "", 1)
    assert shown in result.err
    assert f"{used} of 10 batches" in result.err


@pytest.mark.parametrize(
    ("codes", "shown", "flag"),
    [
        ({"Challenge_41_main": None}, "lacks 1 of the 70 answers: Challenge_41_main", None),
        ({"toy_main": returning(1)}, "does not know toy_main", "--ignore-others"),
        ({"Challenge_7_main": returning("1 / 0")}, "Challenge_7_main: error", "--with-faults"),
        ({"Challenge_7_main": returning("[1]")}, "Challenge_7_main: template", "--with-faults"),
    ],
)
def test_a_bad_batch_is_not_sent(submit, server, tmp_path, codes, shown, flag):
    write_answers(tmp_path / "answers" / "a.json", codes)
    assert shown in submit().err
    assert server.requests == []
    assert submit(flag or "--with-faults").code == (0 if flag else 2)
    assert [len(batch["submissions"]) for batch in server.requests] == [70] * bool(flag)


def test_runs_and_epochs_are_never_mixed(submit, server, tmp_path):
    for epoch in (0, 1):
        codes = {"Challenge_1_main": returning(epoch)}
        write_answers(tmp_path / "answers" / f"epoch_{epoch}" / "b.json", codes, model="big")
    assert "big, epoch 1 (70 answers)" in submit().err
    assert submit("--run", "big", "--epoch", "1").code == 0
    assert server.requests[0]["submissions"][0]["generated_code"] == returning(1)


def test_the_eleventh_batch_waits_for_the_next_day(submit, server, monkeypatch):
    for number in range(10):
        Ledger(server.address, KEY).claim(str(number), again=False)
    assert "The next can go at" in submit().err
    assert server.requests == []
    tomorrow = time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert submit("--json").json["batches_left"] == 9


def test_nothing_is_sent_without_an_address_or_a_key(submit, command, monkeypatch):
    assert (
        "--server-url" in command("challenge", "submit", "answers", "--challenges", "set.json").err
    )
    monkeypatch.delenv("CRITPT_API_KEY")
    assert "Set CRITPT_API_KEY" in submit().err


def test_a_run_is_ungraded_and_is_submitted_from_its_records(command, server):
    with ScriptedServer(completion(returning(2.5))) as model:
        options = "envs.path=set.json", "envs.formatting=one_call", f"llms.base_url={model.url}"
        assert "70 ungraded" in command("run", "envs=critptnocode", *options).out
    (summary,) = command("challenge", "grade", "runs", "--json").json["summary"]
    assert (summary["problems"], summary["accuracy"]) == (70, None)
    assert command("challenge", "submit", "runs", "--server-url", server.address).code == 0
    entry = server.requests[0]["submissions"][0]
    assert (entry["model"], entry["generation_config"]["parsing"]) == ("gpt-6.2-sol", True)
    assert entry["generated_code"] == f"```python\n{returning(2.5)}\n```"


def test_ctrl_c_gives_the_grades_so_far_and_no_accuracy(command, tmp_path, monkeypatch):
    def interrupt_the_third(job, *arguments):
        if job._problem.problem_id == "Challenge_3_main":
            raise KeyboardInterrupt
        return grade(job, *arguments)

    grade = grading._Job.grade
    monkeypatch.setattr(grading._Job, "grade", interrupt_the_third)
    write_answers(tmp_path / "answers" / "a.json")
    stopped = command("challenge", "grade", "answers", "--challenges", "set.json", "--json")
    assert (stopped.code, stopped.json["summary"], stopped.json["interrupted"]) == (130, [], True)
    assert [each["verdict"] for each in stopped.json["grades"]] == ["ungraded"] * 2


def test_a_batch_that_is_interrupted_on_its_way_counts_as_sent(submit, server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("boxlab.suites.challenges.submission.send", interrupt)
        stopped = submit()
    assert (stopped.code, "counts as sent" in stopped.err) == (130, True)
    assert (submit().code, server.requests) == (2, [])
