import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import events_in

CONFIG = Path(__file__).parent / "own_lab" / "conf"


@pytest.fixture
def play(command, tmp_path):
    """One episode from the user's own config folder: its scores, its events and its log."""

    def play(*overrides, folder="a"):
        out = tmp_path / folder
        defaults = "envs=coin", "agents=flipper", "exp.num_experiments=[0,3]"
        result = command(
            "run", *defaults, *overrides, "--config-dir", CONFIG, "--out", out, "--json"
        )
        return result.json["episodes"][0], events_in(next(out.iterdir())), result.err

    return play


def test_a_world_goal_and_agent_in_boxinggyms_style(play):
    episode, events, log = play("llms.model_name=tiny")
    assert episode["status"] == "ok", episode["reason"]
    assert "Told: Flip a biased coin. Model: tiny" in log
    heads = [event["outcome"] for event in events if event["event"] == "experiment"]
    error = np.mean(np.abs(5 * np.mean(heads) - np.array(events[1]["truths"])))
    assert (episode["error"], episode["z"]) == pytest.approx((error, (error - 25) / 15))
    assert error < 20  # get_norm_factors has not reset the live world
    assert episode["eig"] > 1.2
    assert episode["regret"] == pytest.approx(0, abs=1e-9)


def test_the_seed_reaches_the_global_generators(play):
    first, second, other = play(), play(folder="b"), play("seed=2", folder="c")
    assert first[0] == second[0]
    assert first[0]["error"] != other[0]["error"]
    assert play("exp.regret=false", folder="d")[0]["error"] == first[0]["error"]


def test_include_prior_reaches_the_goal(play):
    assert play("include_prior=false")[1][1]["text"] == "Give a number."


def test_scores_that_a_goal_lacks_are_null(play):
    episode, *_ = play("envs.goal_name=coins.Bare")
    assert episode["status"] == "ok"
    assert episode["z"] is episode["eig"] is episode["regret"] is None


@pytest.mark.parametrize(("first_try", "correction"), [("99", "fewer"), ("lots", "not be read")])
def test_a_refused_design_is_corrected_and_costs_nothing(play, first_try, correction):
    episode, events, _ = play(f"agents.first_try={first_try}")
    assert [event["event"] for event in events].count("experiment") == 3
    assert correction in events[3]["correction"]
    assert episode["lost_experiments"] == 0


def test_three_refusals_lose_the_experiment_at_full_regret(play):
    episode, events, _ = play("envs=death_process_direct", "agents.stubborn=true")
    assert [event["event"] for event in events].count("refused") == 9
    assert (episode["lost_experiments"], episode["eig"]) == (3, 0)
    assert episode["regret"] == pytest.approx(3 * 1.27, abs=0.01)


@pytest.mark.slow
def test_a_handwritten_agent_plays_a_built_in_world(play):
    episode, *_ = play("envs=rat_tumor_direct")
    assert episode["status"] == "ok"
    assert episode["regret"] > 0.1
    assert episode["model_informed"] is False


def test_a_crash_keeps_what_was_recorded(play):
    episode, events, _ = play("agents.crash_after=2")
    assert episode["reason"] == "RuntimeError: out of coins"
    assert [event["event"] for event in events].count("experiment") == 2
    assert "coins.py" in events[-1]["traceback"]


@pytest.mark.parametrize("agent", ["oracle", "apprentice"])
def test_agents_that_need_numbers_say_so(play, agent):
    assert "gives only text" in play(f"agents={agent}")[0]["reason"]


def test_required_sample_counts_and_plain_constants(play):
    episode, *_ = play("envs.goal_name=coins.Literal")
    assert (episode["eig"], episode["z"]) == pytest.approx((0.03, episode["error"] / 2))


def test_a_built_in_goal_with_another_metric(play):
    overrides = "envs=death_process_direct", "envs.goal_name=coins.WorstError", "agents=random"
    episode, events, _ = play(*overrides, "exp.regret=false")
    assert episode["error"] == np.abs(np.ravel(events[-2]["answers"]) - events[1]["truths"]).max()
    assert episode["z"] is None


def test_edited_code_is_run_again(command, tmp_path):
    lab = shutil.copytree(CONFIG.parent, tmp_path / "lab")
    (lab / "coins.py").rename(lab / "edited.py")
    names = "envs.env_name=edited.Coin", "envs.goal_name=edited.Bare"
    arguments = "run", "envs=coin", "agents=flipper", "agents.agent_name=edited.Flipper", *names
    arguments += "--config-dir", lab / "conf", "--out", tmp_path / "out"
    assert ": ok" in command(*arguments).err
    assert "already on record" in command(*arguments).err
    with (lab / "edited.py").open("a") as file:
        file.write("CHANGED = True")
    assert ": ok" in command(*arguments).err
