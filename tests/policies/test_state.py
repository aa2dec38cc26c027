"""Worlds that carry a state, and TestBED's tasks against equations written apart from them."""

import itertools
import json

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import boxlab
from boxlab import Column, Controls, InputError, Real, Unsupported, World, compare_policies
from boxlab.goals import Predict
from boxlab.model.world import program_of


class Tank(World):
    """level' = level · (1 + leak) + inflow. An inflow shows the leak only a step later."""

    num_particles: int = 1024

    def model(self, inflow, level):
        leak = sample("leak", dist.Normal(0, 0.02))
        sample("next_level", dist.Normal(level * (1 + leak) + inflow, 0.02))

    def design_space(self, rng):
        return Controls({"level": 0.0}, inflow=Real(-1, 1))

    def outcomes(self):
        return (Column("next_level"),)

    def story(self):
        return "A test."


def test_an_experiment_starts_from_the_last_outcome():
    env = boxlab.Env(Tank())
    question = Predict(env).question(0, True)
    assert boxlab.eig(env, [1.0]).value[0] == pytest.approx(0, abs=0.01)
    levels = [env.run_experiment(1.0)[0] for _ in range(3)]
    assert levels == pytest.approx([1, 2, 3], abs=0.3)
    precision = 1 + levels[0] ** 2 + levels[1] ** 2
    exact = np.log1p(levels[2] ** 2 / precision) / 2
    assert boxlab.eig(env, [0.0]).value[0] == pytest.approx(exact, abs=0.02)
    assert Predict(env).question(0, True) == question
    env.reset(0)
    assert env.run_experiment(1.0)[0] == levels[0]


def test_a_plan_pushes_early_for_what_shows_late():
    result = compare_policies(Tank(), ["replanning", [1, -1, 1, -1]], steps=4, rollouts=10)
    assert result.score("replanning", "sACE").value == pytest.approx(np.log(15) / 2, abs=0.05)
    assert result.score("list", "sACE").value == pytest.approx(np.log(3) / 2, abs=0.05)


@pytest.mark.slow
def test_auto_plans_ahead_in_an_episode(tmp_path):
    settings = "envs=testbed_pendulum agents=oracle agents.designer=auto exp.num_experiments=6"
    settings += " envs.env_params.num_particles=1024 exp.regret=false"
    boxlab.run(*settings.split(), out=tmp_path)
    (record,) = tmp_path.rglob("*.jsonl")
    events = list(map(json.loads, record.read_text().splitlines()))
    assert events[-1]["status"] == "ok"
    # Only the square of a torque informs about the inertia, so the strongest is best.
    assert [abs(e["design"]) for e in events if e["event"] == "experiment"] == [1] * 6


def test_what_takes_runs_in_any_order_refuses_a_state():
    with pytest.raises(Unsupported, match="carries a state"):
        boxlab.Lab(Tank())


def test_the_state_must_be_the_outcome():
    class Wide(Tank):
        def model(self, inflow, level, heat):
            super().model(inflow, level)

        def design_space(self, rng):
            return Controls({"level": 0.0, "heat": 0.0}, inflow=Real(-1, 1))

    with pytest.raises(InputError, match="the state's 2 number"):
        boxlab.Env(Wide())


def test_a_truth_must_start_from_the_same_state():
    class Full(Tank):
        def design_space(self, rng):
            return Controls({"level": 5.0}, inflow=Real(-1, 1))

    with pytest.raises(InputError, match="first state"):
        compare_policies(Tank(), "random", steps=1, truth=Full())


def test_reversed_limits_are_refused():
    with pytest.raises(InputError, match="above its upper"):
        boxlab.Censored(dist.Normal(), 1.0, -1.0)


def log_likelihood(name, latents, inputs, outcome):
    program = program_of(boxlab.make(f"testbed_{name}").world)
    sites = program.outcomes(latents, np.array(inputs, float), 0)
    return float(program.log_density(sites, np.array(outcome, float)))


def euler(state, accelerations):
    half = len(state) // 2
    return np.array(state) + 0.05 * np.r_[state[half:], accelerations]


@pytest.mark.slow
def test_the_mechanisms_follow_their_equations():
    g, sin, cos = 9.81, np.sin, np.cos
    m, n, k, j = 1.1, 0.9, 1.2, 0.8
    s, q, u, v = state = [0.3, -0.7, 1.1, 0.6]
    swing = -3 * g / (2 * k) * sin(q) + 3 * (0.5 - 0.1 * v) / (m * k**2)
    d, a, b = n + m * sin(q) ** 2, 0.01 * (s + u), 0.01 * (q + v)
    cart = (2 + m * sin(q) * (k * v**2 + g * cos(q)) - a - b * cos(q) / k) / d
    pole = 2 * cos(q) + m * k * v**2 * cos(q) * sin(q) + (m + n) * g * sin(q) + a * cos(q)
    pole = -(pole + b * cos(q) ** 2 / k) / (k * d)
    h = n * k * j
    side = n * j**2 + h * cos(q)
    inertia = [[(m + n) * k**2 + n * j**2 + 2 * h * cos(q), side], [side, n * j**2]]
    coriolis = -h * sin(q) * np.array([[0, 2 * u + v], [-(2 * u + v) / 2, u / 2]])
    gravity = -g * np.array([(m + n) * k * sin(s) + n * j * sin(s + q), n * j * sin(s + q)])
    both = np.linalg.solve(inertia, np.array([3, -1]) + gravity - coriolis @ [u, v])
    cases = {
        "pendulum": ({"mass": m, "length": k}, [0.5, q, v], euler([q, v], swing)),
        "cart_pole": (
            {"pole_mass": m, "cart_mass": n, "length": k},
            [2, *state],
            euler(state, [cart, pole]),
        ),
        "double_pendulum": (
            {"mass1": m, "mass2": n, "length1": k, "length2": j},
            [3, -1, *state],
            euler(state, both),
        ),
    }
    for name, (latents, inputs, mean) in cases.items():
        exact = stats.norm.logpdf(mean + 0.03, mean, 0.1 * 0.05**0.5).sum()
        assert log_likelihood(name, latents, inputs, mean + 0.03) == pytest.approx(exact)


@pytest.mark.slow
def test_both_ends_of_a_rating_are_atoms():
    shares, a, b = np.array([0.2, 0.3, 0.5]), np.array([9.0, 0, 4]), np.array([1.0, 5, 4])
    for rho, scale in itertools.product([0.05, 0.7], [0.5, 30.0]):
        mean = scale * np.subtract(*((shares @ x**rho) ** (1 / rho) for x in (a, b)))
        logit = stats.norm(mean, 0.005 * scale * (1 + np.linalg.norm(a - b)))
        low, high, inner = 2.0**-22, 1 - 2.0**-22, 0.3
        exact = {
            low: logit.logcdf(special.logit(low)),
            high: logit.logsf(special.logit(high)),
            inner: logit.logpdf(special.logit(inner)) - np.log(inner * (1 - inner)),
        }
        latents = {"rho": rho, "shares": shares, "scale": scale}
        for y, value in exact.items():
            found = log_likelihood("ces", latents, [*a, *b], [y])
            assert found == pytest.approx(value, rel=1e-6, abs=1e-9)


@pytest.mark.slow
def test_random_designs_give_the_published_information_on_the_pendulum():
    world = boxlab.make("testbed_pendulum", num_particles=1024)
    result = compare_policies(world, "random", steps=50, rollouts=16, contrasts=1, workers=1)
    found = result.score("random", "sACE")
    assert found.value == pytest.approx(2.340, abs=3 * found.stderr)
    assert found.stderr < 0.15
