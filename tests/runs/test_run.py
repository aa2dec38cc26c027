import json
from importlib.resources import files

import brute_force
import numpy as np
import pytest
from commands import events_in
from world_names import slow_but_for_two

import boxlab
from boxlab.goals import Predict
from boxlab.registry import WORLDS
from boxlab.runner.assembly import plan_episode
from boxlab.runner.config import choices, expand

DEATH = "envs=death_process_direct", "exp.num_experiments=[0,2,4]", "envs.num_evals=2"
BRIEF = "exp.num_experiments=1", "exp.regret=false", "envs.num_evals=1"


def is_of_a_world(name):
    """A suite's config chooses its own agent and protocol."""
    return "defaults:" not in (files("boxlab.conf") / "envs" / f"{name}.yaml").read_text()


OF_WORLDS = list(filter(is_of_a_world, choices("envs")))


@pytest.fixture
def run(command, tmp_path):
    return lambda *arguments: command("run", *arguments, "--out", tmp_path)


def only(events, kind):
    return [event for event in events if event["event"] == kind]


def test_a_sweep_gives_one_record_for_each_episode(run, tmp_path):
    result = run(*DEATH, "agents=random,oracle", "seed=1,2", "--json")
    episodes = result.json["episodes"]
    assert result.code == 0
    assert [(e["agent"], e["seed"], e["status"], e["solved"]) for e in episodes] == [
        (agent, seed, "ok", None) for agent in ("random", "oracle") for seed in (1, 2)
    ]
    assert len(list(tmp_path.iterdir())) == 4
    random, oracle = (
        events_in(next(tmp_path.glob(f"*-{a}-seed1-*"))) for a in ("random", "oracle")
    )
    start = random[0]
    assert (start["event"], start["format_version"]) == ("start", 1)
    assert start["config"]["envs"]["env_params"]["N"] == 50
    assert set(start["seeds"]) >= {"world", "noise", "questions", "agent"}
    assert set(start["versions"]) >= {"boxlab", "python", "jax", "numpyro"}
    assert [event["step"] for event in only(random, "checkpoint")] == [0, 2, 4]
    assert random[1]["questions"] == oracle[1]["questions"]
    assert random[1]["truths"] == oracle[1]["truths"]

    last = only(random, "checkpoint")[-1]
    error = np.mean((np.ravel(last["answers"]) - random[1]["truths"]) ** 2)
    mean, sd = Predict(boxlab.make("death_process")).get_norm_factors()
    assert (episodes[0]["error"], episodes[0]["z"]) == pytest.approx((error, (error - mean) / sd))


def test_eig_and_regret_are_right_on_the_data_that_the_agent_saw(run, tmp_path):
    (episode,) = run(*DEATH, "agents=random", "--json").json["episodes"]
    data, totals = [], np.zeros(2)
    for event in only(events_in(next(tmp_path.iterdir())), "experiment"):
        chosen = brute_force.death_process(data, event["design"])
        best = max(brute_force.death_process(data, t) for t in np.linspace(0.05, 2, 40))
        assert (event["eig"], event["regret"]) == pytest.approx((chosen, best - chosen), abs=0.002)
        data.append((event["design"], event["outcome"]))
        totals += event["eig"], event["regret"]
    assert len(data) == 4
    assert (episode["eig"], episode["regret"]) == pytest.approx(totals)


@pytest.mark.slow
def test_the_oracle_beats_random_design_and_the_prior(run):
    arguments = "envs=hyperbolic_discount", "exp.num_experiments=6", "seed=range(2)", "--json"
    episodes = run("agents=oracle,random", *arguments).json["episodes"]
    oracle, random = episodes[:2], episodes[2:]
    assert all(0 <= e["regret"] < 0.1 for e in oracle)
    assert all(e["regret"] > 1.5 for e in random)
    assert np.mean([e["error"] for e in oracle]) < 0.2 * 7.4e-5


@pytest.mark.parametrize("name", slow_but_for_two(n for n in OF_WORLDS if "discovery" not in n))
def test_the_oracle_plays_every_config(run, name):
    sizes = "exp.num_experiments=[0,1]", "envs.num_evals=1"
    (episode,) = run(f"envs={name}", *sizes, "--json").json["episodes"]
    assert episode["status"] == "ok", episode["reason"]
    # Before any data, symmetry makes one cell say nothing of which question splits best.
    assert episode["eig"] > 0.01 or name == "irt_discriminate_question"
    assert 0 <= episode["regret"] < 0.05 + 0.05 * episode["eig"]
    assert episode["problem"] == "drawn" or np.isfinite(episode["z"])  # a suite has no z
    assert episode["unreadable_answers"] == episode["lost_experiments"] == 0


def test_every_config_names_a_world_and_a_goal():
    configs = [plan_episode(c).config for c in expand(["envs=" + ",".join(OF_WORLDS)])]
    assert [config.env for config in configs] == OF_WORLDS != []
    assert all(config.envs.env_params for config in configs)


@pytest.mark.slow
def test_the_same_command_resumes_and_a_changed_one_does_not(run, tmp_path):
    first = run(*BRIEF, "--json").json
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    assert run(*BRIEF, "--json").json == first
    assert path.read_bytes() == whole

    torn = whole[: whole.index(b'"event": "end"')]
    path.write_bytes(torn)
    assert run(*BRIEF, "--json").json == first
    assert path.read_bytes().startswith(torn)

    assert run(*BRIEF, "envs.env_params.N=51", "--json").json != first
    assert len(list(tmp_path.iterdir())) == 2


def test_a_record_from_a_later_release_is_not_overwritten(run, tmp_path):
    run(*BRIEF)
    (path,) = tmp_path.iterdir()
    path.write_text(json.dumps({"event": "start", "format_version": 99}) + "\n")
    result = run(*BRIEF)
    assert result.code == 2
    assert "record format 99" in result.err


def test_a_failed_episode_is_recorded_and_the_rest_go_on(run):
    arguments = "envs=death_process_infection", "agents=operon,random", *BRIEF
    result = run(*arguments, "--json")
    failed, fine = result.json["episodes"]
    assert result.code == 1
    assert (failed["status"], failed["error"], fine["status"]) == ("failed", None, "ok")
    assert "no 'infection' to estimate" in failed["reason"]
    assert "operon, seed 1: failed." in run(*arguments).out


def test_the_table_marks_informed_agents_and_keeps_settings_apart(run):
    out = run(*BRIEF, "agents=random", "include_prior=true,false", "seed=1,2").out
    assert out.count("random*") == 2
    assert out.count("include_prior=") == 2
    assert "Model-informed" in out


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("envs=dugong_direct", "Did you mean 'dugongs_direct'"),
        ("agents=random,oracel", "Did you mean 'oracle'"),
        ("agent=oracle", "Did you mean 'agents'"),
        ("sed=3", "Did you mean 'seed'"),
        ("envs.num_eval=3", "Did you mean 'num_evals'"),
        ("envs.env_params.sigam=3", "Did you mean 'sigma'"),
        ("envs.goal_name=infektion", "Did you mean 'infection'"),
        ("llms.model_nam=x", "Did you mean 'model_name'"),
        ("agents.colour=red", "'colour'"),
        ("envs.env_params.N=1,-1", "N=-1 is not valid"),
        ("exp.num_experiments=[-1]", "num_experiments"),
        ("exp.num_experiments=1000000", "at most 100,000"),
        ("seed=one", "seed='one' is not valid"),
        ("seed=range(1000000000)", "at most 100,000 episodes"),
        ("seed=${nowhere}", "nowhere"),
        ("dugongs", "KEY=VALUE"),
        ("--config-dir=nowhere", "does not exist"),
    ],
)
def test_a_mistake_exits_with_one_message_before_anything_runs(run, tmp_path, argument, message):
    result = run(argument)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert result.err.count("\n") == 1
    assert list(tmp_path.iterdir()) == []


def test_list_names_everything(command):
    listed = command("list", "--json").json
    assert sorted(listed["worlds"]) == WORLDS.names()
    assert listed["worlds"]["death_process"]["parameters"]["N"] == 50
    assert listed["agents"] == choices("agents")
    assert "location_finding_source" in command("list").out
