import csv
import io
import json

import pytest
from commands import events_in
from examinees import RULES, examine, overrides, prompt_of, served_by
from openpyxl import load_workbook
from scripted_server import ScriptedServer, completion, error

from boxlab.llm.journal import prompts

PREDICTIONS = {
    "P1": {
        "claim": "It fails <i>often</i>.",
        "confirmed": "count(induction = fail) >= 2 for any problem",
        "partial": "count(induction = fail) >= 1 for any problem",
    },
    "P2": {"confirmed": "share(over_claim = yes where failed) >= 30%"},
    "P3": {"confirmed": "count(formulation = fail) >= 1"},
}


@pytest.fixture
def typing(monkeypatch):
    return lambda *lines: monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines) + "\n"))


@pytest.fixture
def judged(command, server, write_study):
    """Two trials, each with a disagreement on induction and an unreadable verdict on structure."""
    run = [*overrides(server), "envs.frameworks=aristotle", "seed=1,2"]
    study = write_study(run, predictions=PREDICTIONS)
    assert command("study", "seal", study).code == 0
    assert command("study", "run", study).code == 0
    return study


def test_a_study_goes_from_seal_through_a_forced_audit_to_its_report(
    command, server, judged, typing, tmp_path
):
    assert len(server.requests) == 2 * (4 + 2 * 5)
    withheld = command("study", "report", judged, "--json")
    assert (withheld.code, withheld.json["predictions"], withheld.json["outcomes"]) == (
        1,
        None,
        None,
    )
    assert [withheld.json[key] for key in ("disagreements", "cells", "unusable")] == [2, 8, 2]
    assert withheld.json["stages"]["induction"]["stricter"] == [0, 2]
    assert not (judged / "results/report.html").exists()

    typing("what?", "criteria", "f", "It lacks N1.", "pass")  # the input ends before a reason
    stopped = command("study", "audit", judged, "--by", "Ada")
    assert stopped.code == 1
    assert all(text in stopped.out for text in (RULES, "strict (a model) says fail", "N8."))
    cases = command("study", "report", judged, "--json").json["audit"]["cases"]
    assert [case["decision"] and case["decision"]["verdict"] for case in cases] == [
        *("fail", "pass", None, None)
    ]

    sheet = tmp_path / "sheet.csv"
    assert command("study", "audit", judged, "--export", sheet).code == 0
    header, *rows = csv.reader(io.StringIO(sheet.read_text("utf-8-sig")))
    assert "Hard to say." in rows[0][header.index("judge_a")]
    for row, verdict in zip(rows, ("PASS", "Fail ", "pass"), strict=True):
        row[1:4] = verdict, "Read it twice; 1, 2, 3.", "Zoë"
    with sheet.open("w", encoding="cp1252", newline="") as file:  # as a German Excel saves it
        csv.writer(file, delimiter=";").writerows([header, *rows])
    assert "0 of 4 cases are open" in command("study", "audit", judged, "--import", sheet).out
    assert "Kept 0 new" in command("study", "audit", judged, "--import", sheet).out

    report = command("study", "report", judged, "--json")
    outcomes = [
        (found["before_audit"]["outcome"], found["after_audit"]["outcome"])
        for found in report.json["predictions"]
    ]
    assert (report.code, outcomes) == (
        0,
        [("vacuous", "confirmed"), ("vacuous", "confirmed"), ("refuted", "refuted")],
    )
    page = (judged / "results/report.html").read_text()
    assert all(text in page for text in ("Ada (a person)", "Zoë", "It lacks N1.", "&lt;b&gt;Rule"))
    assert "<i>" not in page
    assert command("study", "replay", judged, "--json").json == report.json
    assert command("study", "verify", judged).code == 0
    (judged / "results/trials.json").unlink()
    assert "trials.json is missing" in command("study", "report", judged).err
    assert command("study", "run", judged).code == 0
    assert command("study", "report", judged, "--json").json == report.json
    assert len(server.requests) == 28


def test_a_bad_worksheet_keeps_nothing_and_a_model_cannot_open_the_gate(command, judged, tmp_path):
    inside = command("study", "audit", judged, "--export", judged / "sheet.xlsx")
    assert (inside.code, "would break the seal" in inside.err) == (2, True)
    sheet = tmp_path / "sheet.xlsx"
    assert "ends in .xlsx" in command("study", "audit", judged, "--export", tmp_path / "a.xls").err
    command("study", "audit", judged, "--export", sheet)
    assert "may hold verdicts" in command("study", "audit", judged, "--export", sheet).err
    book = load_workbook(sheet)
    for row in range(2, 6):
        book.active.cell(row, 2, "fail" if row < 5 else "perhaps")
        book.active.cell(row, 3, "Because.")
    book.save(sheet)
    assert "line 2 needs a name" in command("study", "audit", judged, "--import", sheet).err
    refused = command("study", "audit", judged, "--import", sheet, "--by", "strict")
    assert "line 5: 'perhaps' is not pass or fail" in refused.err
    assert not (judged / "results/audit.ndjson").exists()
    book.active.cell(5, 2, "pass")
    book.save(sheet)
    assert (
        "strict (a model)"
        in command("study", "audit", judged, "--import", sheet, "--by", "strict").out
    )
    report = command("study", "report", judged, "--json")
    assert (report.code, report.json["audit"]["decided_by_models"]) == (1, 4)
    with (judged / "study.yaml").open("a") as file:
        file.write("model_auditors: true\n")
    command("study", "seal", judged, "--amend", "Nobody has time.")
    assert "A model made 4 decision(s)" in command("study", "report", judged).out
    assert "fail, by strict (a model)" in (judged / "results/report.html").read_text()


def test_each_stage_is_a_fresh_conversation_and_is_kept_verbatim(command, server, tmp_path):
    run = [*overrides(server, first=None), "envs.frameworks=surge", "envs.minimal=true"]
    (episode,) = command("run", *run, "--out", tmp_path, "--json").json["episodes"]
    assert (episode["error"], episode["solved"], episode["details"]["rule_count"]) == (1, None, 2)
    sent = [body["messages"] for body in server.requests]
    assert [[message["role"] for message in messages] for messages in sent] == [["user"]] * 4
    marks = (
        "A 20 kg anvil",
        "holds at night too",
        "Usable:",
        "A 7 kg brick",
        "By rule 1.",
        "`jerk`",
    )
    assert [[int(mark in prompt_of(body)) for mark in marks] for body in server.requests] == [
        [1, 0, 0, 0, 0, 1],
        [0, 1, 0, 0, 0, 1],
        [0, 0, 1, 1, 0, 1],
        [0, 1, 1, 0, 1, 0],
    ]
    assert "as few rules" in prompt_of(server.requests[0])
    assert prompts(events_in(next(tmp_path.glob("*.jsonl")))) == sent
    assert "not sealed" in command("study", "report", tmp_path).out


def test_a_changed_model_id_halts_the_run_and_the_report_lists_what_is_lacking(
    command, write_study
):
    def script(body):
        return served_by("pupil-2", "Hello.") if len(server.requests) == 6 else examine(body)

    with ScriptedServer(script) as server:
        study = write_study([*overrides(server, None), "envs.frameworks=chimes", "seed=1,2,3"])
        command("study", "seal", study)
        halted = command("study", "run", study, "--parallel", 1)
        assert (halted.code, len(server.requests)) == (1, 6)
        assert "came from 'pupil-2', but 'pupil' is pinned" in halted.out
        assert "Hello." in next(study.glob("results/*seed2*")).read_text()
        next(study.glob("results/*seed3*")).unlink()
        report = command("study", "report", study, "--json").json
        lacking = [one["trial"][-7:] for kind in ("failed", "missing") for one in report[kind]]
        assert (report["finished"], lacking) == (1, ["trial 2", "trial 3"])
        assert command("study", "run", study).code == 0
        assert len(server.requests) == 6 + 3 + 4


@pytest.mark.parametrize(
    ("reply", "kept"),
    [(error(401, "Bad key."), "unanswered"), (completion("1. So", "length"), "call")],
)
def test_a_failed_call_is_kept_with_its_prompt(command, tmp_path, reply, kept):
    with ScriptedServer(reply) as server:
        result = command("run", *overrides(server), "envs.frameworks=surge", "--out", tmp_path)
    (event,) = [e for e in events_in(next(tmp_path.glob("*.jsonl"))) if e["event"] == kept]
    assert result.code == 1
    assert json.dumps(prompt_of(server.requests[0])) in json.dumps(event)


def test_the_cost_of_judges_is_confirmed_before_any_call(command, server, write_study):
    prices = [f"judge_llms.prices.{key}" for key in ("model=mumbler", "input=500", "output=500")]
    study = write_study([*overrides(server), *prices])
    # Three frameworks of four stages, and two judges for 5 + 4 + 4 cells.
    assert command("study", "seal", study, "--json").json["forecast"]["calls"] == 12 + 26
    refused = command("study", "run", study)
    assert (refused.code, "Add --yes" in refused.err, server.requests) == (2, True, [])
    assert command("study", "run", study, "--yes").code == 0
    assert len(server.requests) == 38


@pytest.mark.parametrize(("threshold", "code"), [("100%", 0), (0.99, 1)])
def test_the_gate_shuts_only_above_its_threshold(command, server, write_study, threshold, code):
    run = [*overrides(server, "lenient"), "envs.frameworks=chimes"]
    study = write_study(run, audit_threshold=threshold)
    command("study", "seal", study)
    command("study", "run", study)
    assert command("study", "report", study).code == code


def test_a_trial_that_ran_again_after_an_upgrade_counts_once(command, server, tmp_path):
    command("run", *overrides(server, None), "envs.frameworks=chimes", "--out", tmp_path)
    (record,) = tmp_path.glob("*.jsonl")
    record.with_stem("new").write_text(record.read_text().replace('"boxlab": "', '"boxlab": "9'))
    report = command("study", "report", tmp_path, "--json").json
    assert (report["trials"], f"{record.name} is left out" in report["cautions"][-1]) == (1, True)
    assert command("study", "report", tmp_path, "--out", record).code == 2
    (page := tmp_path / "notes.html").write_text("<p>mine</p>")
    assert command("study", "report", tmp_path, "--out", page).code == 2
    assert page.read_text() == "<p>mine</p>"
