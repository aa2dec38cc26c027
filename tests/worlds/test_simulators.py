import jax
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp

import boxlab
from boxlab.goals import Predict


def prior_draws(name, **parameters):
    return boxlab.make(name, **parameters).belief.sampler.draws()


def test_a_seed_fixes_the_world_and_reset_draws_the_next():
    first, second = boxlab.make("dugongs", seed=3), boxlab.make("dugongs", seed=3)
    original = first.latents
    assert first.run_experiment("1") == second.run_experiment("1")
    assert first.step(1) != first.step(1)
    first.reset()
    second.reset()
    assert first.latents == second.latents != original
    assert first.observed_data == []
    first.reset(3)
    assert first.latents == original


def test_drawn_worlds_follow_the_prior():
    rates = [boxlab.make("death_process", seed=seed).latents["theta"] for seed in range(400)]
    assert stats.kstest(np.ravel(rates), stats.truncnorm(-1, 1, loc=1).cdf).pvalue > 0.001


@pytest.mark.slow
def test_the_ode_solver_matches_scipy_and_rates_are_positive():
    env = boxlab.make("lotka_volterra")
    draws = env.belief.sampler.draws()
    assert min(values.min() for values in draws.values()) > 0
    chosen = np.argsort(draws["beta"])[[8, 80, 4000, -1]]
    rates = np.array([draws[name][chosen] for name in ("alpha", "beta", "gamma", "delta")])
    ours = jax.vmap(env.world.populations, (0, 0, 0, 0, None))(*rates, 50.0)

    def slope(_, state, a, b, g, d):
        return state * [a - b * state[1], d * state[0] - g]

    exact = [
        solve_ivp(slope, [0, 50], [40, 9], args=r, rtol=1e-10, atol=1e-12).y[:, -1] for r in rates.T
    ]
    np.testing.assert_allclose(np.transpose(ours), exact, rtol=2e-3, atol=0.02)


@pytest.mark.slow
def test_the_changed_priors_are_options_that_are_off_by_default():
    assert np.mean(np.abs(prior_draws("dugongs")["lambda"]) > 1) == pytest.approx(0.118, abs=0.003)
    decay = prior_draws("dugongs", constrained=True)["lambda"]
    assert 0 < decay.min() < decay.max() < 1
    assert np.mean(prior_draws("irt")["discrimination"] < 0) == pytest.approx(0.5, abs=0.01)
    assert prior_draws("irt", constrained=True)["discrimination"].min() > 0
    for hazard, at_surgery in [(False, 0.5), (True, 0.0)]:
        deaths = boxlab.make("survival", hazard=hazard).belief.predict([0.0, 1.0])
        assert deaths.mean() == pytest.approx(at_surgery, abs=0.02)


def test_survival_lists_and_asks_in_the_same_order():
    env = boxlab.make("survival", seed=1)
    for include_prior, names in [(True, "[time, metastasised]"), (False, "[x1, x2]")]:
        text = env.get_system_message(include_prior)
        assert f"index: {names}" in text
        assert f"\n99: {env.space.cases[99]}" in text
        assert names in Predict(env).get_goal_eval_question(include_prior)[0]


@pytest.mark.parametrize(("name", "design"), [("irt", "[2, 3]"), ("survival", "7")])
def test_a_fixed_outcome_repeats_and_counts_once(name, design):
    env = boxlab.make(name, seed=1)
    assert len({env.run_experiment(design) for _ in range(20)}) == 1
    assert len(env.belief.sampler) == 1


@pytest.mark.slow
def test_emotion_uses_the_prize_not_its_index():
    wheel = {"prizes": [0, 20, 100], "probs": [0.0, 0.5, 0.5], "win": 2}
    env = boxlab.make("emotion")
    happiness = env.belief.predict(env.space.inputs(wheel))[:, 0]
    rng = np.random.default_rng(0)
    weights = rng.normal([4.5, 0.04, 0.035, -0.015], [0.1, 0.01, 0.01, 0.01], (200_000, 4))
    raw = rng.normal(weights @ [1, 100, 40, 40], np.abs(rng.normal(size=200_000)))
    assert happiness.mean() == pytest.approx(np.clip(raw.astype(int), 1, 9).mean(), abs=0.04)


@pytest.mark.slow
def test_emotion_words_hold_no_number_and_are_all_that_the_posterior_gets():
    env, listener = boxlab.make("emotion", seed=1), boxlab.make("emotion", seed=1)
    for _ in range(2):
        design = env.sample_random_input()
        sentence, _ = env.run_experiment(design)
        assert not any(character.isdigit() for character in sentence)
        listener.belief.observe(listener.belief.observation(env.observations[-1].design, sentence))
    assert set(env.observations[0].outcome) <= {2, 5, 8}
    assert boxlab.eig(env, [design]).value == boxlab.eig(listener, [design]).value


def test_morals_follows_its_feature_table():
    env = boxlab.make("morals", seed=2)
    design = [["pregnant_woman", "girl", "cat"], ["large_woman", "male_doctor"], "stay"]
    truth = env.latents
    differences = {"humans": 0, "gender": -1, "age": 1, "status": 0.5, "fitness": 1, "species": -1}
    logit = truth["intercept"] + truth["passengers"] - truth["intervention"]
    logit += sum(truth[name] * value for name, value in differences.items())
    assert env.space.inputs(env.space.read(design)) == (-1, *differences.values())
    saved = np.mean([env.step(design).startswith("I would save group 1") for _ in range(3000)])
    assert saved == pytest.approx(special.expit(logit), abs=0.03)


def test_random_designs_fill_the_stated_box():
    env = boxlab.make("hyperbolic_temporal_discount")
    now, later, days = np.transpose([env.sample_random_input() for _ in range(5000)])
    assert (now.min(), now.max(), later.max(), days.min(), days.max()) == (1, 199, 299, 1, 364)
    assert np.all(now < later)


@pytest.mark.parametrize("name", ["emotion", "morals"])
def test_worlds_that_need_their_story_say_so(name):
    with pytest.raises(boxlab.Unsupported, match="include_prior=true"):
        boxlab.make(name).get_system_message(include_prior=False)
