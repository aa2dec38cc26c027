"""The scores of imported runs, against quadrature, closed forms and sums done by hand."""

import json

import brute_force
import numpy as np
import pytest
from scipy import special, stats

from boxlab.errors import InputError
from boxlab.suites.importing.dialects import dialect_of
from boxlab.suites.importing.files import ResultFile, read_file

BALANCED = {"questions": ["a", "b", "c", "d"], "truths": [1, 0, 1, 0]}


@pytest.fixture
def score(publish, run_import):
    def run(*options, **content):
        result = run_import(publish(**content), "--json", *options)
        assert result.code == 0, result.err
        return result.json["episodes"][0]

    return run


def test_eig_and_regret_are_on_the_data_that_the_agent_saw(score, events):
    data = [(0.5, 20), (1.0, 32), (1.5, 39), (1.0, 30)]
    episode = score(steps=[(str(time), infected) for time, infected in data])
    exact = [brute_force.death_process(data[:i], time) for i, (time, _) in enumerate(data)]
    assert [step["eig"] for step in events("experiment")] == pytest.approx(exact, abs=0.003)
    assert exact[-1] == pytest.approx(0.1514, abs=1e-4)
    times = [1.2, 1.4, 1.5, 1.6, 1.8, 1.999]
    best = [max(brute_force.death_process(data[:i], time) for time in times) for i in range(4)]
    assert episode["regret"] == pytest.approx(sum(best) - sum(exact), abs=0.01)
    assert episode["error"] == (2**2 + 4**2) / 2
    assert episode["z"] == pytest.approx((10 - 222.3) / 189.8, abs=0.1)
    assert episode["unscored"] == {}


def test_a_lost_experiment_is_all_regret(score, events):
    episode = score(steps=["9", "9", None, "soon", ("1.0", 32)])
    assert [event["step"] for event in events("refused")] == [1, 1, 1, 2]
    assert episode["lost_experiments"] == 1
    assert episode["eig"] == pytest.approx(1.2083, abs=0.003)
    assert events("lost")[0]["regret"] == pytest.approx(events("experiment")[0]["best_eig"])


def test_a_question_without_its_time_has_no_error(publish, run_import, events):
    path = publish(questions=[" Give a whole number."] * 2)
    episode = run_import(path, "--json").json["episodes"][0]
    assert (episode["error"], episode["z"]) == (None, None)
    assert episode["eig"] == pytest.approx(1.2083, abs=0.003)
    assert episode["unscored"].keys() == {"error", "z"}
    assert episode["unscored"]["error"] in run_import(path).out
    (checkpoint,) = events("checkpoint")
    assert checkpoint["error"] is None
    assert checkpoint["original"] == {"measure": "mean squared error", "mean": 0.25, "sd": 0.125}


def test_an_estimate_is_standardised_on_its_own_prior(score):
    episode = score(goal="infection", questions=["A number?"], truths=[0.9], answers=["1.9"])
    assert episode["env"] == "death_process_infection"
    assert episode["z"] == pytest.approx((1 - 0.291) / 0.282, abs=0.02)


def test_the_apprentices_probabilities_are_thresholded(score):
    episode = score(
        "--no-regret",
        env="hyperbolic_temporal_discount",
        use_ppl=True,
        steps=[("[50.9, 100, 70]", 1)],
        answers=["0.97", "-0.1", "1.02", "0.8"],
        **BALANCED,
    )
    assert (episode["env"], episode["agent"]) == ("hyperbolic_direct", "some-model-boxloop")
    assert (episode["error"], episode["z"], episode["regret"]) == (0.25, -0.5, None)
    exact = brute_force.hyperbolic_temporal_discount([], (50, 100, 70))
    assert episode["eig"] == pytest.approx(exact, abs=0.003)


@pytest.mark.slow
def test_survival_uses_the_patients_in_the_transcript(score, events):
    patients = {"briefing": "The files:\n0: 0.00, 1\n1: 2.50, 0\n", "params": {"num_patients": 2}}
    steps = [("0", 1), ("1", 0), ("1", 0)]
    episode = score(env="survival", steps=steps, answers=[1] * 4, **patients, **BALANCED)
    dead = special.expit(2.5 * stats.gamma(0.1, scale=10).ppf(brute_force.midpoints(10**5)))
    exact = brute_force.finite_information(np.full(10**5, 1e-5), np.c_[dead, 1 - dead])
    assert [step["eig"] for step in events("experiment")] == pytest.approx([0, exact, 0], abs=0.003)
    assert episode["regret"] == pytest.approx(exact, abs=0.003)


def test_survival_without_patients_or_names_is_left_empty(score):
    episode = score(
        env="survival", steps=[("0", 1)], answers=[1] * 4, include_prior=False, **BALANCED
    )
    assert "does not list the patients" in episode["unscored"]["regret"]
    assert "reverse" in episode["unscored"]["error"]
    assert [episode[key] for key in ("error", "z", "eig", "regret")] == [None] * 4


@pytest.mark.slow
def test_regret_leaves_out_the_cells_that_were_asked_about(score, events):
    episode = score(
        env="irt",
        params={"num_students": 2, "num_questions": 2, "mode": "1pl"},
        steps=["[0, 1]", ("[0, 0]", 1), ("[-2, 0]", 1)],
        questions=["Student 0 on question 1?", "At [1, 0]?", "(1, 1)"],
        truths=[1, 1, 0],
        answers=["1", "1", "1"],
    )
    repeat = events("experiment")[1]
    assert (repeat["design"], repeat["eig"], episode["regret"]) == ([0, 0], 0, 0)
    assert "negative index" in episode["unscored"]["error"]


def test_a_discovery_run_is_scored_on_the_novices_answers(score, events):
    episode = score(explanation="It spreads fast, then levels off.", goal="direct_discovery")
    assert (events("explanation")[0]["words"], events("explanation")[0]["limit"]) == (6, 5)
    assert episode["error"] == 10
    assert "more than 5 words" in " ".join(episode["warnings"])


def test_an_older_file_without_truths_still_has_eig(score):
    episode = score(truths=None)
    assert "neither the truths nor the answers" in episode["unscored"]["z"]
    assert episode["error"] is None
    assert episode["eig"] > 1


@pytest.mark.parametrize("step", [("1.0", 51), ("nan", 3), ("1.0", {"a": 1})])
def test_an_experiment_that_cannot_be_replayed_empties_the_sums(score, step):
    episode = score(steps=[("0.5", 20), step, ("1.5", 39)])
    assert (episode["eig"], episode["regret"], episode["error"]) == (None, None, 10)
    assert episode["unscored"]["eig"].startswith("Experiment 2 cannot be replayed.")


@pytest.mark.slow
def test_rats_errors_do_not_cancel_and_z_suits_the_larger_questions(score, events):
    episode = score(
        "--no-regret",
        env="rat_tumor",
        steps=[],
        truths=[[200.5, 90], [9.9, 5]],
        answers=["93", "2"],
    )
    assert episode["error"] == 3
    rng = np.random.default_rng(0)
    affected = rng.binomial(rng.integers(300, size=10**5), rng.beta(0.15, 0.15, 10**5))
    mean = np.abs(affected - affected.mean()).mean()
    assert events("briefing")[0]["norm_mu"] == pytest.approx(mean, rel=0.02)


def test_a_moral_choice_is_read_from_its_opening_words_or_not_at_all(publish):
    dialect = dialect_of(read_file(publish(env="morals"), ResultFile)[0])
    assert dialect.outcome("They said: I choose to save Group 2, since group 1 is all cats.") == 2
    with pytest.raises(InputError):
        dialect.outcome("I would never choose to save group 1.")


@pytest.fixture
def published(outside_data, run_import):
    def run(name):
        path = outside_data / "boxinggym" / f"{name}_gpt-4o_oed_True_1.json"
        episode = run_import(path, "--json", "--no-regret").json["episodes"][0]
        return episode, json.loads(path.read_text())["data"]

    return run


def test_a_published_death_process_run(published, events):
    episode, data = published("death_process/direct")
    seen = list(zip(map(float, data["queries"]), data["observations"], strict=True))
    exact = [brute_force.death_process(seen[:i], time) for i, (time, _) in enumerate(seen)]
    assert [step["eig"] for step in events("experiment")] == pytest.approx(exact, abs=0.003)
    assert episode["error"] is None
    assert events("original")[0]["eigs"] == data["eigs"]
    assert len(events("original")[0]["regret_file"]["eigs_regret"]) == 10


def test_a_published_accuracy_becomes_an_error_rate(published, events):
    episode, data = published("hyperbolic_temporal_discount/direct")
    errors = [checkpoint["error"] for checkpoint in events("checkpoint")]
    assert errors == pytest.approx([1 - result[0][0] for result in data["results"]])
    assert episode["z"] == 0
    steps = events("experiment")
    seen = [(step["design"], step["outcome"]) for step in steps]
    assert seen[-1] == ([19, 20, 5], 0)  # the agent wrote 19.25
    exact = brute_force.hyperbolic_temporal_discount(seen[:7], seen[7][0])
    assert steps[7]["eig"] == pytest.approx(exact, abs=0.003)


def test_a_published_emotion_run_gets_no_number(published):
    episode, _ = published("emotion/direct")
    assert [episode[key] for key in ("error", "z", "eig", "regret")] == [None] * 4
    assert "position" in episode["unscored"]["error"]
