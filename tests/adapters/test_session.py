"""The rules that all four adapters share."""

import json
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from commands import events_in
from scripted_server import ScriptedServer

import boxlab
from boxlab.adapters.arena import Arena, checked_name
from boxlab.adapters.session import close_all, goal_score

SMALL = "envs.env_params.num_particles=1024 exp.regret=false envs.num_evals=2"
DUGONGS = f"envs=dugongs_direct exp.num_experiments=2 {SMALL}"
PENDULUM = "envs=textbook_laws envs.ids=pendulum exp.num_experiments=2"
OWN_LAB = Path(__file__).parents[1] / "runs/own_lab/conf"
TRIPLES = "def answer():\n    return {(1, 2, 7), (2, 5, 5), (3, 3, 6)}"


class Player:
    def __init__(self, arena, number=0, name="visitor"):
        self.session = arena.open(arena.episode(number), name)
        self.told = [self.session.opening.result(60).text]

    def __call__(self, tool, **arguments):
        reply = self.session.call(tool, arguments).result(60)
        self.told.append(reply.text)
        return reply

    def events(self, kind):
        return [event for event in events_in(self.session.path) if event["event"] == kind]


@pytest.fixture
def sit(tmp_path):
    yield lambda overrides, folder=None: Player(Arena(overrides, "test", tmp_path / "out", folder))
    close_all()
    assert not [thread for thread in threading.enumerate() if thread.name == "boxlab-outside"]


@pytest.mark.slow
def test_the_same_moves_give_the_record_of_boxlab_run(sit, command, tmp_path):
    overrides = [*DUGONGS.split(), "seed=7"]
    command("run", *overrides, "agents=random", "--out", tmp_path / "inside")
    (path,) = (tmp_path / "inside").glob("*.jsonl")
    inside = [e for e in events_in(path) if e["event"] in ("experiment", "checkpoint")]

    play = sit(overrides)
    for event in inside[:2]:
        assert str(event["outcome"]) in play("run_experiment", design=event["design"]).text
    assert play("answer", answers=inside[2]["answers"]).is_over
    assert play.events("experiment") + play.events("checkpoint") == inside
    assert play.session.scores.model_informed is False
    assert goal_score(play.session.scores) == -play.session.scores.z


def test_no_overspending_early_question_or_second_answer(sit):
    play = sit(f"envs=dugongs_direct exp=oed_box {SMALL} seed=987654")
    assert not play("answer", answers=[1, 1]).ok
    replies = [play("run_experiment", design="2.5") for _ in range(12)]
    assert [reply.ok for reply in replies] == [True] * 10 + [False] * 2
    (briefing,) = play.events("briefing")
    asked = [place for place, text in enumerate(play.told) if briefing["questions"][0] in text]
    assert asked == [11]  # with the last result
    assert play("answer", answers=[1, 1]).ok
    assert not play("answer", answers=briefing["truths"]).ok
    assert [event["answers"] for event in play.events("checkpoint")] == [[1, 1]]

    steps = play.events("experiment")
    secrets = [987654, *play.events("start")[0]["seeds"].values(), *briefing["truths"]]
    secrets += [steps[0]["eig"], play.session.scores.error, "dugongs_direct"]
    assert len(steps) == 10
    assert [secret for secret in secrets if str(secret)[:8] in "\n".join(play.told)] == []


def test_seeing_the_questions_ends_the_experiments(sit):
    play = sit(DUGONGS)
    assert "Question 2." in play("finish_experiments").text
    assert "No experiment is left" in play("run_experiment", design=1).text
    assert play.events("experiment") == []


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("tool", "arguments", "correction"),
    [
        ("run_experiment", {}, "takes these arguments: design"),
        ("run_experiment", [1], "takes these arguments: design"),
        ("run_experiment", {"design": 1, "seed": 3}, "takes these arguments: design"),
        ("run_experiment", {"design": None}, "missing"),
        ("run_experiment", {"design": "old"}, "Example input"),
        ("run_experiment", {"design": float("nan")}, "not a finite number"),
        ("run_experiment", {"design": {"years": 1}}, "has these keys: age"),
        ("run_experiment", {"design": nested(600)}, "nested too deeply"),
        ("run_experiment", {"design": "1" * 2_000_000}, "1,000,000 characters"),
        ("run_experimnet", {"design": 1}, "Did you mean 'run_experiment'"),
        ("finish_experiments", {"really": False}, "takes these arguments: none"),
    ],
    ids=range(11),
)
def test_a_bad_call_is_corrected_and_costs_nothing(sit, tool, arguments, correction):
    play = sit(DUGONGS)
    reply = play.session.call(tool, arguments).result(60)
    assert not reply.ok
    assert correction in reply.text
    assert "Experiments left: 1." in play("run_experiment", design='{"age": 1}').text


def test_three_refusals_lose_the_experiment_and_unreadable_answers_are_not_taken(sit):
    play = sit(DUGONGS)
    replies = [play("run_experiment", design=-1) for _ in range(3)]
    assert ["lost" in reply.text for reply in replies] == [False, False, True]
    play("finish_experiments")
    for answers in ([1], [1, "sqrt(2)"], [1, "no idea"], "1, 2", [1, {}]):
        assert not play("answer", answers=answers).ok
    assert play("answer", answers=["about 2.1", None]).is_over
    scores = play.session.scores
    assert (scores.lost_experiments, scores.unreadable_answers) == (1, 1)


@pytest.mark.usefixtures("no_inference")
def test_corrections_keep_a_model_files_names_hidden(sit, tmp_path):
    (tmp_path / "enzyme.py").write_text(
        "import numpyro, numpyro.distributions as dist\n"
        "design = {'substrate': (0.0, 2.0)}\noutcome = 'rate'\n"
        "def model(substrate):\n"
        "    top = numpyro.sample('top', dist.Normal(5.0, 1.0))\n"
        "    numpyro.sample('rate', dist.Normal(top * substrate, 1.0))\n"
    )
    play = sit(f"envs='\"{tmp_path}/enzyme.py\"' include_prior=false {SMALL}")
    assert not play("run_experiment", design={"substrat": 1}).ok
    assert play("run_experiment", design={"x": 1}).ok
    assert "substrate" not in "\n".join(play.told)


def test_a_law_keeps_its_quota_and_its_secrets(sit):
    play = sit(f"{PENDULUM} envs.level=L4 envs.test_quota=1")
    shown = {real: name for name, real in play.events("briefing")[0]["truths"][0]["names"].items()}
    assert play("run_experiment", design=json.dumps(dict.fromkeys(shown.values(), 4))).ok
    assert str(2 * np.pi)[:10] in play.told[-1]
    assert json.loads(play("test_hypothesis", formula="var_1").text).keys() == {"verdict", "fit"}
    assert "spent" in play("test_hypothesis", formula="var_2").text
    play("finish_experiments")
    assert not play("answer", answers=["sqrt(("]).ok
    assert play("answer", answers=["2*pi*sqrt({l}/{g})".format(**shown)]).is_over
    assert goal_score(play.session.scores) == 1
    assert "pendulum" not in "\n".join(play.told).lower()
    assert "equivalent" not in play.told[-1]


def test_a_law_can_be_answered_with_predictions(sit):
    play = sit(PENDULUM)
    order = list(play.events("briefing")[0]["truths"][0]["names"])
    play("finish_experiments")
    lines = [line for line in play("answer", answers=["no formula"]).text.splitlines() if line]
    rows = [json.loads(line[line.index("[") : -1]) for line in lines[:-1]]
    periods = [2 * np.pi * (row[order.index("l")] / row[order.index("g")]) ** 0.5 for row in rows]
    assert play("answer", answers=list(map(str, periods))).is_over
    assert play.session.scores.details["interpolation"]["median_relative_error"] < 1e-12


def test_a_challenge_asks_one_by_one_and_takes_one_answer_to_each(sit):
    play = sit("envs=critpt envs.ids=cubic_box envs.checkpoints=own envs.main=false")
    assert "N = 54" in play.told[0]
    assert play("execute_code", code="print(6 * 7)").text == "42"
    assert not play("submit_answer", code="def answer(x): return 1").ok
    assert not play("answer", answers=[TRIPLES]).ok
    assert "fermions" not in "\n".join(play.told)
    assert "fermions" in play("submit_answer", code=TRIPLES).text
    assert play("submit_answer", code="def answer():\n    return (27, 33, 38), 11.0").is_over
    grades = play.session.scores.details["problems"]
    assert [grade["verdict"] for grade in grades] == ["correct", "wrong"]
    assert play.session.scores.details["generation_config"]["parsing"] is True
    assert goal_score(play.session.scores) == 0
    assert not [word for word in ("11.4", "wrong", "correct") if word in play.told[-1]]


def test_a_novice_answers_from_the_outside_agents_explanation(sit):
    with ScriptedServer("<answer>2</answer>") as server:
        play = sit(f"{DUGONGS} exp=discovery envs.com_limit=4 llms=vllm llms.model_name=scripted "
                   f"llms.base_url='\"{server.url}\"'")  # fmt: skip
        assert "Predict the response" not in play("finish_experiments").text
        assert "at most 4" in play("answer", answers=["one two three four five"]).text
        assert play("answer", answers=["They reach two metres."]).is_over
    assert "They reach two metres." in server.requests[0]["messages"][0]["content"]
    assert play.events("checkpoint")[0]["answers"] == ["2", "2"]


def test_a_second_play_never_replaces_the_first(sit, command, tmp_path):
    first = sit(DUGONGS)
    first("run_experiment", design=1)
    first.session.close()
    second = sit(DUGONGS)
    second("finish_experiments")
    second("answer", answers=[2, 2])
    left, repeat = first.session.scores, second.session.scores
    assert (left.agent, left.status, left.z) == ("visitor", "failed", None)
    assert "left before the end" in first.events("end")[0]["reason"]
    assert (repeat.agent, repeat.status) == ("visitor (repeat 1)", "ok")
    assert "play 2 of this episode" in repeat.warnings[0]

    reported = command("report", tmp_path / "out", "--json").json["episodes"]
    assert {(e["agent"], e["z"]) for e in reported} == {("visitor", None), (repeat.agent, repeat.z)}


def test_concurrent_sessions_on_the_global_generators_do_not_meet(tmp_path):
    arena = Arena("envs=coin exp.num_experiments=6 exp.regret=false seed=1,2", "t", None, OWN_LAB)

    def outcomes(number):
        play = Player(arena, number)
        found = [play("run_experiment", design=20).step["outcome"] for _ in range(6)]
        assert play("answer", answers=[50] * 4).is_over
        return found

    alone = [outcomes(0), outcomes(1)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(outcomes, [0, 1] * 4)) == alone * 4
    assert alone[0] != alone[1]


def test_the_hosts_generators_and_warnings_stay_its_own(sit):
    def draws(between):
        random.seed(5)
        np.random.seed(5)
        return [(between(), random.random(), np.random.random())[1:] for _ in range(3)]

    before = (warnings.showwarning, list(warnings.filters))
    play = sit("envs=coin exp.num_experiments=3 exp.regret=false", OWN_LAB)
    assert draws(lambda: play("run_experiment", design=5)) == draws(lambda: None)
    assert (warnings.showwarning, warnings.filters) == before


def test_calls_at_once_cannot_overspend(sit):
    play = sit(DUGONGS)
    pending = [play.session.call("run_experiment", {"design": 1}) for _ in range(10)]
    pending += [play.session.call("answer", {"answers": [n, n]}) for n in range(10)]
    assert sum(reply.result(60).ok for reply in pending) == 3
    assert [event["answers"] for event in play.events("checkpoint")] == [[0, 0]]


def test_why_an_episode_failed_is_only_in_the_record(sit, tmp_path):
    problem = {"id": "secret", "equation": "sqrt(-1-x**2)", "input_variables": {"x": "x"}}
    (tmp_path / "laws.json").write_text(json.dumps([problem | {"output_variable": {"y": "y"}}]))
    play = sit(["envs=physgym", f"envs.path='{tmp_path}/laws.json'"])
    assert play.told == ["The episode failed. Its record says why."]
    assert "secret" in play.events("end")[0]["reason"]


@pytest.mark.parametrize(
    "call", [("run_experiment", {"design": [1, 1, 1]}), ("test_hypothesis", {"formula": "l"})]
)
def test_a_record_that_cannot_be_written_ends_the_episode(sit, call):
    play = sit(PENDULUM)
    play.session.path.unlink()
    play.session.path.mkdir()
    assert play(call[0], **call[1]).is_over
    assert "Cannot write" in play.session.scores.reason
    assert "pendulum" not in play.told[-1]


def test_a_problem_that_is_edited_while_it_is_on_offer_gets_no_record(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    problem = {"id": 1, "input_variables": {"x": "x"}, "output_variable": {"y": "y"}}
    (tmp_path / "laws.json").write_text(json.dumps([problem | {"equation": "2*x"}]))
    arena = Arena(["envs=physgym", f"envs.path='{tmp_path}/laws.json'"], "test", "~/out")
    (tmp_path / "laws.json").write_text(json.dumps([problem | {"equation": "30*x"}]))
    with pytest.raises(boxlab.InputError, match="changed during the run"):
        Player(arena)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("agents=oracle", "leave out `agents`"),
        ("exp.num_experiments=[0,5]", "Give exp.num_experiments=5"),
        ("envs=critpt envs.formatting=two_calls", "one_call"),
        ("envs=physics", "fresh conversation"),
        ("envs=dugong_direct", "Did you mean 'dugongs_direct'"),
        ("envs='dugongs", "Cannot read"),
    ],
)
def test_what_an_outside_agent_cannot_play_is_refused_at_once(overrides, cause):
    with pytest.raises(boxlab.InputError, match=cause):
        Arena(overrides, "test", None)


@pytest.mark.parametrize("name", ["oracle", " ", "two\nlines"])
def test_a_name_must_be_its_own(name):
    with pytest.raises(boxlab.InputError):
        checked_name(name)


def test_a_goal_with_its_own_error_is_not_labelled_with_the_worlds_metric(sit):
    play = sit(f"{DUGONGS} envs.goal_name=coins.WorstError", OWN_LAB)
    assert play.events("briefing")[0]["metric"] is None
    assert play.session.agent.briefing.metric.name == "mean squared error"
