import json
from functools import partial
from itertools import groupby
from operator import itemgetter

import brute_force
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp

import boxlab
from boxlab.envs.emotion import PRIOR_MEANS
from boxlab.goals import Estimate, Predict

slow = partial(pytest.param, marks=pytest.mark.slow)


def given(name, data, **parameters):
    env = boxlab.make(name, **parameters)
    for design, outcome in data:
        env.record(design, outcome)
    return env


def random_history(name, seed, size):
    source = boxlab.make(name, seed=seed)
    for _ in range(size):
        source.run_experiment(source.sample_random_input())
    return source.observed_data, [source.sample_random_input() for _ in range(2)]


@pytest.mark.parametrize("part", [slice(None, None, 8), slow(slice(None))], ids=["some", "all"])
def test_the_reference_values(outside_data, part):
    cases = json.loads((outside_data / "eig-reference.json").read_text())
    assert len(cases) >= 40
    for (name, data), same_history in groupby(cases[part], itemgetter("env", "data")):
        goal = Predict(given(name, data))
        tolerance = 0.05 if name == "location_finding" else 0.02
        for case in same_history:
            value = goal.expected_information_gain(case["design"])
            assert value == pytest.approx(case["eig"], abs=tolerance), case


@pytest.mark.parametrize(
    ("name", "data", "design", "exact"),
    [
        ("death_process", [], 1.0, 1.2083),
        ("death_process", [(0.5, 20), (1, 32), (1.5, 39)], 1.0, 0.1514),
        ("peregrines", [], 2.0, 1.867),
        ("location_finding", [], [0.5, 0.5], 1.97),
    ],
)
def test_cases_that_nested_monte_carlo_gets_wrong(name, data, design, exact):
    gain = boxlab.eig(given(name, data), [design])
    assert gain.value[0] == pytest.approx(getattr(brute_force, name)(data, design), abs=0.01)
    assert gain.value[0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(("seed", "size"), [slow(11, 1), (12, 4), slow(13, 10)])
@pytest.mark.parametrize(
    "name", ["death_process", "hyperbolic_temporal_discount", "dugongs", "peregrines"]
)
def test_random_histories_against_quadrature(name, seed, size):
    data, designs = random_history(name, seed, size)
    exact = [getattr(brute_force, name)(data, design) for design in designs]
    assert boxlab.eig(given(name, data), designs).value == pytest.approx(exact, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [11, 12])
def test_location_histories_against_quadrature(seed):
    data, designs = random_history("location_finding", seed, 2)
    exact = brute_force.location_finding(data, designs[0])
    gain = boxlab.eig(given("location_finding", data), designs[:1])
    assert gain.value[0] == pytest.approx(exact, abs=0.05)


def test_discount_integrates_the_noise_scale_out():
    data = [([150, 299, 70], 1), ([120, 259, 113], 0), ([114, 289, 126], 1), ([136, 299, 108], 1)]
    env = given("hyperbolic_temporal_discount", data)
    for design in ([10, 20, 90], [140, 290, 95], [3, 5, 10]):
        about_k = brute_force.hyperbolic_temporal_discount(data, design, about_k=True)
        assert Estimate(env, "discount").expected_information_gain(design) == pytest.approx(
            about_k, abs=0.01
        )
    assert about_k < Predict(env).expected_information_gain([3, 5, 10]) - 0.03


def test_infection_uses_the_data_and_the_population():
    data = [(0.5, 200), (1.0, 320)]
    goal = Estimate(given("death_process", data, N=500), "infection")
    exact = brute_force.death_process(data, 1.5, size=500)
    assert goal.expected_information_gain(1.5) == pytest.approx(exact, abs=0.002)


@pytest.mark.parametrize("data", [[], [(20, 0)], [(20, 7), (100, 41)], [(50, 50)]])
def test_rat_tumor_against_the_beta_binomial(data):
    a, b = 0.15 + sum(y for _, y in data), 0.15 + sum(n - y for n, y in data)
    env = given("rat_tumor", data)
    for n in (0, 1, 10, 100):
        y = np.arange(n + 1)
        chances = stats.betabinom.pmf(y, n, a, b)
        exact = stats.beta.entropy(a, b) - chances @ stats.beta.entropy(a + y, b + n - y)
        assert boxlab.eig(env, [n]).value[0] == pytest.approx(exact, abs=0.01)


@pytest.mark.slow
def test_survival_against_quadrature_and_a_repeat_teaches_nothing():
    env = boxlab.make("survival", seed=3)
    for patient in range(6):
        env.run_experiment(patient)
    baseline = stats.gamma(0.1, scale=10).ppf(brute_force.midpoints(2000))[:, None]
    beta = stats.halfnorm(scale=10).ppf(brute_force.midpoints(300))

    def dies(patient):
        time, metastasised = env.space.cases[patient]
        return special.expit(time * baseline * np.exp(beta * metastasised)).ravel()

    weights = np.prod([abs(1 - y - dies(p)) for p, y in env.observed_data], axis=0)
    exact = [
        brute_force.finite_information(weights / weights.sum(), np.c_[dies(p), 1 - dies(p)])
        for p in range(6, 12)
    ]
    assert boxlab.eig(env, range(6, 12)).value == pytest.approx(exact, abs=0.005)
    assert boxlab.eig(env, range(6)).value.tolist() == [0] * 6


@pytest.mark.parametrize("mode", ["1pl", "2pl", "3pl"])
@pytest.mark.slow
def test_irt_against_rejection_sampling(mode):
    data = [([0, 0], 1), ([0, 1], 1), ([1, 0], 0)]
    rng, size = np.random.default_rng(0), 600_000
    logit = rng.normal(size=(size, 3, 1)) - rng.normal(size=(size, 1, 3))
    chance = special.expit(logit * (1 if mode == "1pl" else rng.normal(size=(size, 1, 3))))
    chance += (mode == "3pl") * rng.random((size, 1, 3)) * (1 - chance)
    table = rng.random(chance.shape) < chance
    kept = np.all([table[:, s, q] == y for (s, q), y in data], axis=0)
    chance, table = chance[kept, 1, 1], table[kept]
    env = given("irt", data, mode=mode, num_students=3, num_questions=3)

    even = np.full(len(chance), 1 / len(chance))
    exact = brute_force.finite_information(even, np.c_[chance, 1 - chance])
    assert Predict(env).expected_information_gain([1, 1]) == pytest.approx(exact, abs=0.01)
    for target, score in [
        ("best_student", table.sum(2)),
        ("difficult_question", -table.sum(1)),
        ("discriminate_question", table.std(1).round(9)),
    ]:
        winners = (score == score.max(axis=1, keepdims=True)) @ [1, 2, 4]
        joint = np.bincount(2 * winners + table[:, 1, 1], minlength=16).reshape(8, 2)[1:] + 1e-9
        exact = brute_force.finite_information(
            joint.sum(1) / joint.sum(), joint / joint.sum(1, keepdims=True)
        )
        goal = Estimate(env, target)
        assert goal.expected_information_gain([1, 1]) == pytest.approx(exact, abs=0.01)
        assert goal.expected_information_gain([0, 1]) == 0


@pytest.mark.slow
def test_emotion_adds_up_the_eight_reported_bands():
    first = {"prizes": [90, 10, 0], "probs": [0.2, 0.8, 0.0], "win": 0}  # expected prize 26
    second = {"prizes": [90, 10, 0], "probs": [0.5, 0.5, 0.0], "win": 1}  # expected prize 50
    env = boxlab.make("emotion", seed=2)
    sentence, _ = env.run_experiment(first)
    z = brute_force.sobol_normal(5, 17)
    exact = 0
    for means, band in zip(PRIOR_MEANS, env.world.read_report(sentence), strict=True):
        weights = z[:, :4] * [0.1, 0.01, 0.01, 0.01] + means

        def bands(prize, error, weights=weights):
            mean = weights @ [1, prize, error, abs(error)]
            below = special.ndtr(([4, 7] - mean[:, None]) / np.abs(z[:, 4:]))
            return np.diff(below, prepend=0, append=1)

        likelihood = bands(90, 64)[:, int(band) // 3]
        exact += brute_force.finite_information(likelihood / likelihood.sum(), bands(10, -40))
    assert boxlab.eig(env, [second]).value[0] == pytest.approx(exact, abs=0.02)


def test_morals_against_one_dimensional_quadrature():
    design = "Group 1: [male_athlete, boy]\nGroup 2: [female_doctor, dog]\nIntervention: swerve"
    differences = np.array([1, 1, 1, -1, 1, 2])
    mean = 0.4 - 0.3 + differences @ [0.7, -0.3, 0.1, 0.1, 0.4, 0.6]
    sd = np.sqrt(0.3**2 + 0.1**2 * (2 + differences @ differences))
    chance = special.expit(stats.norm(mean, sd).ppf(brute_force.midpoints(5000)))
    exact = brute_force.finite_information(np.full(5000, 1 / 5000), np.c_[chance, 1 - chance])
    assert boxlab.eig(boxlab.make("morals"), [design]).value[0] == pytest.approx(exact, abs=5e-4)


@pytest.mark.slow
def test_lotka_volterra_against_scipy():
    means, sds = np.array([0.1, 0.02, 0.4, 0.01]), np.array([0.01, 0.01, 0.04, 0.001])
    points = special.ndtr(brute_force.sobol_normal(4, 17))  # 2^14 would leave 0.02 of bias
    alpha, beta, gamma, delta = stats.truncnorm(-means / sds, np.inf, means, sds).ppf(points).T

    def slope(_, state):
        prey, predators = state.reshape(2, -1)
        return np.r_[prey * (alpha - beta * predators), predators * (delta * prey - gamma)]

    start = np.repeat([40.0, 9.0], len(alpha))
    end = solve_ivp(slope, [0, 6], start, t_eval=[6], rtol=1e-8).y.reshape(2, -1, 1)
    prey, predators = special.softmax(-2 * (np.arange(120) - end) ** 2, axis=2)
    noise = special.entr(prey).sum(1) + special.entr(predators).sum(1)
    exact = special.entr(prey.T @ predators / len(alpha)).sum() - noise.mean()
    assert boxlab.eig(boxlab.make("lotka_volterra"), [6]).value[0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    ("name", "data", "design"),
    [
        ("peregrines", [(0.5, 160)], 3.0),
        slow("location_finding", [([0.5, -0.6], 1.8), ([1.4, -0.6], 0.7)], [1.2, 0.3]),
    ],
)
def test_standard_errors_match_the_scatter_between_seeds(name, data, design):
    gains = [given(name, data, seed=s).belief.gain([design], replicates=[0]) for s in range(12)]
    scatter = np.std([gain.value[0] for gain in gains], ddof=1)
    assert 0.5 < scatter / np.mean([gain.stderr[0] for gain in gains]) < 2
