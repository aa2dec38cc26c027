import sys
from pathlib import Path

import pytest
from commands import events_in

CONFIG = Path(__file__).parent / "own_lab" / "conf"


@pytest.fixture
def run(command, tmp_path):
    quiz = "envs=quiz", "agents.agent_name=quiz.Doubler", "exp.num_experiments=3"
    return lambda *more: command("run", *quiz, *more, "--config-dir", CONFIG, "--out", tmp_path)


def test_a_suite_runs_each_problem_once_and_keeps_the_ungraded_apart(run):
    episodes = run("--json").json["episodes"]
    assert [(e["problem"], e["solved"], e["eig"]) for e in episodes] == [
        (problem, True, None) for problem in "12"
    ]
    wider = run("envs.size=3")
    assert wider.err.count("already on record") == 2
    assert "2 of 2, 1 ungraded" in wider.out
    assert "Did you mean 'size'" in run("envs.sise=3").err


def test_the_loop_enforces_a_tools_quota_and_a_mistake_costs_none(run, tmp_path):
    run("envs.size=1")
    events = events_in(next(tmp_path.iterdir()))
    uses = [event["value"] for event in events if event["event"] == "tool"]
    assert uses[1::2] == [2, 4, "All 2 uses of double are spent."]
    assert "must be of type number" in uses[0]
    assert (events[2]["event"], events[-2]["answers"]) == ("finished", [2, 4, None])


def test_a_resumed_episode_does_not_run_a_slow_tool_again(run, monkeypatch):
    run("envs.size=1", "seed=5")
    quiz = sys.modules["quiz"]
    quiz.RUNS.clear()
    with monkeypatch.context() as patch:
        patch.setattr(quiz.Doubler, "fails", True)
        assert run("envs.size=1").code == 1
    assert run("envs.size=1").code == 0
    assert quiz.RUNS == [1, 2]
