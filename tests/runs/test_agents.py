import numpy as np
import pytest
from commands import events_in
from world_names import slow_but_for_two

import boxlab
from boxlab.goals import Predict
from boxlab.runner.config import choices

DIRECT = [name for name in choices("envs") if name.endswith("_direct")]


def play(command, out, *overrides):
    episodes = command("run", *overrides, "exp.regret=false", "--out", out, "--json").json[
        "episodes"
    ]
    assert [e["reason"] for e in episodes if e["status"] != "ok"] == []
    return episodes


@pytest.mark.parametrize("name", slow_but_for_two(DIRECT))
@pytest.mark.operon
def test_operon_models_every_world(command, tmp_path, name):
    overrides = "agents=operon", "agents.generations=3", "exp.num_experiments=[0,3]"
    (episode,) = play(command, tmp_path, f"envs={name}", *overrides)
    assert np.isfinite(episode["z"])
    assert episode["unreadable_answers"] == 0
    assert episode["model_informed"] is False


@pytest.mark.pymc
@pytest.mark.slow
def test_the_apprentice_learns_a_world_and_records_its_program(command, tmp_path):
    overrides = "agents=apprentice,random", "exp.num_experiments=[0,10]", "envs.num_evals=50"
    apprentice, random = play(command, tmp_path, *overrides)
    assert apprentice["model_informed"] is False
    assert apprentice["eig"] > 0.85 * random["eig"]  # its own models choose its designs
    assert apprentice["z"] < 0.8 * random["z"] < 0
    model = events_in(next(tmp_path.glob("*apprentice*")))[-2]["notes"]["model"]
    assert "pm.Binomial" in model["source"]
    assert model["elpd_loo"] < 0


@pytest.mark.operon
def test_a_baseline_can_be_given_the_eig_designer(command, tmp_path):
    overrides = "agents=operon", "agents.generations=3", "exp.num_experiments=3"
    random, greedy = play(command, tmp_path, *overrides, "agents.designer=random,eig")
    (oracle,) = play(command, tmp_path, "agents=oracle", "exp.num_experiments=3")
    (informed,) = play(command, tmp_path, "agents=random", "exp.num_experiments=3")
    assert greedy["eig"] == oracle["eig"] > random["eig"] == informed["eig"]
    assert (random["model_informed"], greedy["model_informed"]) == (False, True)


def test_without_pysr_the_episode_says_what_is_missing(command, tmp_path, monkeypatch):
    monkeypatch.setenv("BOXLAB_PYSR", "no-such-python")
    (episode,) = command("run", "agents=pysr", "--out", tmp_path, "--json").json["episodes"]
    assert episode["status"] == "failed"
    assert "BOXLAB_PYSR" in episode["reason"]


def test_a_briefing_holds_neither_the_truth_nor_unearned_knowledge():
    def briefing(seed, include_prior, model_informed):
        task = Predict(boxlab.make("dugongs", seed=seed))
        task.env.include_prior = include_prior
        return task.briefing(10, model_informed)

    blind = briefing(1, False, False)
    assert blind.belief is None
    assert [column.name for column in blind.inputs + blind.outcomes] == ["x", "y"]
    assert list(blind.space.fields) == ["x"]
    for seed in (1, 2):
        draws = briefing(seed, True, True).belief.sampler.draws()["alpha"]
        assert (draws.mean(), draws.std()) == pytest.approx((2, 0.2), abs=0.002)


def test_the_oracle_predicts_the_posterior_mean():
    env = boxlab.make("rat_tumor")
    env.record(20, 7)
    assert env.belief.predict([100]).mean() == pytest.approx(100 * 7.15 / 20.3, abs=0.3)


def test_the_oracle_is_not_swayed_by_noise_at_nearly_even_odds():
    env = boxlab.make("survival")
    answers = {
        env.belief.best_prediction([t, 0], env.world.metric())[0] for t in np.logspace(-9, 0)
    }
    assert answers == {1}
