import itertools

import brute_force
import numpy as np
import pytest
from scipy import special
from world_names import slow_but_for_two

import boxlab
from boxlab.goals import Estimate, Predict


def goal_of(name, target=None, **parameters):
    env = boxlab.make(name, **parameters)
    return Estimate(env, target) if target else Predict(env)


@pytest.mark.parametrize(
    ("name", "target", "mean", "sd", "sd_tolerance"),
    slow_but_for_two(
        [
            ("death_process", None, 222.3, 189.8, 0.03),
            ("death_process", "infection", 0.291, 0.282, 0.01),
            ("hyperbolic_temporal_discount", "discount", 7.4e-5, 2.1e-4, 0.1),
            ("location_finding", "source", 1.0, 0.577, 0.01),
            ("irt", None, 0.5, 0.5, 0.01),
            # Rare huge errors rule these two standard deviations, so the published ones are rough.
            ("dugongs", None, 0.41, 1.3, 0.3),
            ("peregrines", None, 7.8e3, 2.2e4, 0.3),
        ]
    ),
)
def test_norm_factors_match_published_values(name, target, mean, sd, sd_tolerance):
    ours = goal_of(name, target).get_norm_factors()
    assert ours[0] == pytest.approx(mean, rel=0.03)
    assert ours[1] == pytest.approx(sd, rel=sd_tolerance)


@pytest.mark.slow
def test_survivals_norm_factors_match_its_base_rate():
    rng, size = np.random.default_rng(0), 10**6
    risk = rng.uniform(0, 10, size) * rng.gamma(0.1, 10, size)
    risk *= np.exp(np.abs(rng.normal(0, 10, size)) * rng.integers(2, size=size))
    alive = np.mean(special.expit(-risk))
    exact = alive, np.sqrt(alive * (1 - alive))
    assert goal_of("survival").get_norm_factors() == pytest.approx(exact, abs=0.004)


@pytest.mark.slow
def test_norm_factors_follow_the_parameters_and_leave_the_world_alone():
    goal = goal_of("death_process", "infection", sigma=0.01)
    goal.env.run_experiment(1.0)
    truth = goal.env.latents
    assert goal.get_norm_factors() == pytest.approx((1e-4, np.sqrt(2) * 1e-4), rel=0.02)
    assert goal.env.latents == truth
    assert len(goal.env.observations) == 1


def test_norm_factors_do_not_move_with_the_particles():
    assert (
        goal_of("dugongs", num_particles=1024).get_norm_factors()
        == goal_of("dugongs").get_norm_factors()
    )


@pytest.mark.slow
def test_the_prior_guess_scores_zero_on_the_goals_own_questions():
    errors = []
    for seed in range(600):
        goal = goal_of("rat_tumor", seed=seed)
        truth = goal.get_goal_eval_question()[1]
        errors.append(goal.evaluate_predictions([goal.baseline().guess], [truth])[0])
    mean, sd = goal.get_norm_factors()
    assert (np.mean(errors) - mean) / sd == pytest.approx(0, abs=0.12)
    assert np.std(errors) == pytest.approx(sd, rel=0.15)


def test_questions_depend_on_the_seed_alone_and_stay_out_of_the_data():
    idle, busy = goal_of("death_process", seed=4), goal_of("death_process", seed=4)
    busy.env.run_experiment(1.0)
    asked = [idle.get_goal_eval_question(True) for _ in range(5)]
    assert asked == [busy.get_goal_eval_question(True) for _ in range(5)]
    assert len({text for text, _ in asked}) == 5
    assert idle.env.observed_data == []
    idle.eval_pointer = 0
    assert idle.get_goal_eval_question(True) == asked[0]
    idle.env.reset()
    idle.eval_pointer = 0
    assert idle.get_goal_eval_question(True) != asked[0]


def test_irt_asks_each_cell_once_and_refuses_to_show_it():
    goal, twin = goal_of("irt", seed=1), boxlab.make("irt", seed=1)
    truths = [goal.get_goal_eval_question()[1] for _ in range(35)]
    cells = [design for design, _ in goal.eval_points]
    assert len(set(map(tuple, cells))) == 35
    assert truths == [twin.step(cell) for cell in cells]
    assert Predict(goal.env).get_goal_eval_question()[1] == truths[0]
    assert "held out" in goal.env.run_experiment(cells[0])[0]
    assert goal.env.run_experiment(goal.env.space.example)[1]
    with pytest.raises(boxlab.InputError, match="Lower num_evals"):
        goal.get_goal_eval_question()


def test_questions_cover_the_design_range():
    for name, high in [("lotka_volterra", 50), ("rat_tumor", 100)]:
        goal = goal_of(name)
        inputs = [goal.question(index, True)[0].inputs[0] for index in range(100)]
        assert 0.9 * high < max(inputs) <= high


@pytest.mark.parametrize(
    ("name", "answers", "truths", "error"),
    [
        ("hyperbolic_temporal_discount", ["0.1", "0.97", "10%", 0.4], [0, 1, 0, 1], 0.25),
        ("morals", ["Group 2", 1.2], [2, 2], 0.5),
        ("death_process", ["about 12.9 people"], [10], 4.0),
        ("peregrines", ["1,200"], [1190], 100.0),
        ("rat_tumor", [10, 30], [20, 20], 10.0),
        ("lotka_volterra", ["[40, 9]", "predators: 9, prey: 40"], [[42, 5]] * 2, 3.0),
        ("location_finding", ["1", "-3"], [np.e**2, 0.1], 2.0),
        (
            "emotion",
            [
                "Sadness: 2/9\nHappiness: 9/9\nAnger: 1/9\nSurprise: 1/9\nFear: 1/9\n"
                "Disgust: 1/9\nContentment: 1/9\nDisappointment: 1/9"
            ],
            [[5, 2, 1, 1, 1, 1, 1, 1]],
            0.5,
        ),
    ],
)
def test_answers_are_read_and_scored_as_errors(name, answers, truths, error):
    assert goal_of(name).evaluate_predictions(answers, truths)[0] == pytest.approx(error)


def test_an_unreadable_answer_counts_as_the_prior_guess():
    goal = goal_of("death_process")
    errors, unreadable = goal.errors(["no idea", None, "nan", "3 or 4", "20"], [20] * 5)
    assert unreadable == 4
    with pytest.warns(UserWarning, match="1 unreadable"):
        goal_of("irt").evaluate_predictions(["7"], [1])
    assert errors == [(goal.baseline().guess[0] - 20) ** 2] * 4 + [0]


def test_sources_are_scored_in_their_best_order():
    goal = goal_of("location_finding", "source", seed=1)
    _, truth = goal.get_goal_eval_question()
    assert goal.evaluate_predictions([str(truth[::-1])], [truth])[0] == 0
    guess = np.random.default_rng(0).normal(size=(3, 2))
    best = min(np.mean((np.array(order) - truth) ** 2) for order in itertools.permutations(guess))
    assert goal.evaluate_predictions([guess.tolist()], [truth])[0] == pytest.approx(best)


def test_any_tied_student_is_a_right_answer():
    for seed in range(8):
        goal = goal_of("irt", "best_student", seed=seed)
        _, truth = goal.get_goal_eval_question()
        totals = [sum(goal.env.step([s, q]) for q in range(6)) for s in range(6)]
        errors, _ = goal.errors(list(range(6)), [truth] * 6)
        assert errors == [float(total < max(totals)) for total in totals]


def test_include_prior_switches_the_story():
    goal = goal_of("death_process")
    assert "disease" in goal.get_system_message(True)
    assert "disease" not in goal.get_system_message(False)
    assert "from 0 to 50" in goal.get_system_message(include_prior=False)
    with pytest.raises(boxlab.Unsupported, match="include_prior=true"):
        goal_of("death_process", "infection").get_system_message(False)


def test_sample_counts_are_a_floor():
    goal, exact = goal_of("dugongs"), brute_force.dugongs([], 4.0)
    few = goal.expected_information_gain(4.0, 10, 2)
    many = goal.expected_information_gain(4.0, num_outer_samples=20_000, num_inner_samples=10)
    assert few == pytest.approx(exact, abs=0.02)
    assert many == pytest.approx(exact, abs=0.002)
    assert few != many
    with pytest.raises(boxlab.InputError, match="num_inner_samples"):
        goal.expected_information_gain(4.0, 100, 0)
