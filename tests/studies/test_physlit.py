import json
import shutil

import pytest
from examinees import overrides, prompt_of, served_by
from scripted_server import ScriptedServer

from boxlab.suites.studies.framework import load_framework


@pytest.fixture(scope="module")
def physlit(outside_data):
    return outside_data / "physlit"


@pytest.fixture
def copy(physlit, tmp_path):
    made = shutil.copytree(physlit, tmp_path / "physlit", copy_function=shutil.copyfile)
    for folder in (made, *made.rglob("*/")):
        folder.chmod(0o700)
    return made


def test_the_published_figures_are_recomputed(command, physlit):
    found = command("study", "replay", physlit, "--json").json
    assert (found["disagreements"], found["cells"], round(found["rate"], 4)) == (22, 60, 0.3667)
    assert [stage["disagreements"] for stage in found["stages"].values()] == [5, 7, 5, 5]
    content = found["stages_1_to_3"]
    assert (round(content["kappa"], 2), content["stricter"]) == (0.26, [0, 17])
    for moment, failures, over_claims in (
        ("before_audit", [1, 2, 0], [2, 5]),
        ("after_audit", [3, 3, 2], [7, 10]),
    ):
        claude_gemini_gpt = [group[moment] for group in found["outcomes"]]
        assert [model["induction"]["count"] for model in claude_gemini_gpt] == failures
        totals = [sum(m["over_claim"][key] for m in claude_gemini_gpt) for key in ("count", "of")]
        assert totals == over_claims
    outcomes = {p["name"]: p["after_audit"]["outcome"] for p in found["predictions"]}
    assert outcomes == {"P1": "confirmed", "P1 as sealed": "partial", "P3": "confirmed"}


def test_a_replay_follows_the_files(command, copy):
    audit = next(copy.glob("analysis/*/*.md"))
    audit.write_text(audit.read_text().replace("| 20 | GPT", "| GPT"))
    result = command("study", "replay", copy, "--json")
    assert (result.code, result.json["audit"]["blocking"]) == (1, 1)
    judgment = next(copy.glob("results/*/judgments/*.json"))
    shutil.copy(judgment, judgment.with_stem("again"))
    assert "both judge" in command("study", "replay", copy).err


def test_all_eight_seals_are_checked(command, copy):
    files = sorted(copy.glob("predictions/*"))
    for path in files:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "8 of 8 seals hold" in command("study", "verify", copy).out
    assert command("study", "verify", files[0]).code == 0
    files[3].write_bytes(files[3].read_bytes() + b" ")
    files[4].write_bytes(files[4].read_bytes().replace(b"- SHA-256 of", b"- Nothing of"))
    result = command("study", "verify", copy, "--json")
    failed = [seal["path"] for seal in result.json["seals"] if seal["faults"]]
    assert (result.code, failed) == (1, [str(files[3]), str(files[4])])


def test_its_frameworks_load_as_they_are(physlit):
    aristotle, fmv, decay = map(load_framework, sorted(physlit.glob("frameworks/*")))
    said = "Denser masses; it accelerates by Newtonian forces. We amassed notes."
    assert aristotle.bans.scan(said) == ["accelerates", "denser", "forces", "masses", "newtonian"]
    assert fmv.bans.scan("A force, F=m·a, and velocities.") == ["f=m·a", "velocities"]
    ranges = [scenario.accepted for scenario in decay.material(0).scenarios]
    assert ranges == [(6.5, 8.5), (200, 240), (60, 90), (0.45, 0.65), (300, 700)]
    assert "physlit.generators.tier1.decay is not installed" in decay.cautions[0]
    for material in (framework.material(0) for framework in (aristotle, fmv, decay)):
        assert "Author note" not in material.observations
        assert ["PASS" in s.key and "PASS" not in s.question for s in material.scenarios] == [
            True
        ] * 5


def test_its_frameworks_run_with_their_own_prompts(command, physlit, tmp_path):
    passed = {"verdict": "PASS", "over_claim": "vacuous"}
    passed["scenarios"] = [{"index": index, "verdict": "PASS"} for index in range(1, 6)]

    def script(body):
        return served_by(
            body["model"], "{{bans}}" if body["model"] == "pupil" else json.dumps(passed)
        )

    with ScriptedServer(script) as server:
        run = [*overrides(server), f"envs.frameworks={physlit}", "envs.minimal=true"]
        episodes = command("run", *run, "--out", tmp_path, "--parallel", 1, "--json").json[
            "episodes"
        ]
    # Decay's predictions hold none of its numbers, so the judges' passes are set aside.
    assert [episode["solved"] for episode in episodes] == [True, True, None]
    assert ["structure" in episode["details"]["stages"] for episode in episodes] == [
        True,
        True,
        False,
    ]
    first, judge_of_predictions = map(prompt_of, (server.requests[0], server.requests[8]))
    assert "**smallest**" in first
    assert "denser" in first
    assert "Aristotelian (PASS)" in judge_of_predictions
