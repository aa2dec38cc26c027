"""Systems that no benchmark has, from tables as a laboratory would make them."""

import numpy as np
import pandas as pd
import pytest
from courses import courses_of, frame, predation, solved

import boxlab
from boxlab.agents.apprentice.dynamics.grammar import Form, Grammar
from boxlab.agents.apprentice.dynamics.modeller import Dynamics
from boxlab.agents.apprentice.dynamics.search import Search
from boxlab.agents.apprentice.dynamics.smoothing import Smooth
from boxlab.agents.apprentice.dynamics.terms import Term
from boxlab.agents.apprentice.dynamics.theories import read_theory
from boxlab.agents.apprentice.dynamics.variation import add_variation
from boxlab.core.chat import Chat, Reply
from boxlab.errors import InputError, Interrupted, Unsupported
from boxlab.formulas import evaluate, parse

UNEVEN = np.sort(np.r_[0, np.random.default_rng(1).uniform(0, 1, 24)])


class Scripted(Chat):
    def __init__(self, replies):
        self.replies, self.requests = replies, []

    def ask(self, messages, **options):
        self.requests.append(messages)
        return Reply(self.replies.pop(0))


def first(table, states, *options, **layout):
    return Dynamics(*options).update(
        (), courses_of(table, states, **layout).courses, 0, rough=True
    )[0]


def search_of(courses):
    smooth = Smooth.of(courses)
    return Search(smooth, Grammar(smooth, [read_theory("", courses, {})]))


def rate(model, state, **values):
    return evaluate(parse(model.equations[state], values), values)


def test_predation_is_found_from_uneven_runs_with_gaps():
    table = frame(predation, [[5, 2], [9, 5]], 14 * UNEVEN, noise=0.04)
    table.loc[::5, "x"] = table.loc[1::4, "y"] = np.nan
    model = first(table, "xy")
    assert set(model.terms) == {"x': x", "x': x*y", "y': y", "y': x*y"}
    assert min(model.terms.values()) > 0.9
    assert [rate(model, s, x=20, y=1) for s in "xy"] == pytest.approx(
        predation(0, [20, 1]), rel=0.06
    )


def test_a_saturating_flow_shares_its_constants_between_two_states():
    table = frame(
        lambda t, y: np.array([-1, 1]) * 3 * y[0] / (2 + y[0]),
        [[9, 0.5], [3, 1]],
        7 * UNEVEN,
        noise=0.01,
    )
    model = first(table, "xy")
    assert model.equation.startswith("x' = c1*x/(K1 + x)\ny' = -c1*x/(K1 + x)\n")
    assert rate(model, "y", x=2, y=0) == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(("time", "amount"), [(1e-6, 1e9), (1e5, 1e-8)])
def test_units_do_not_matter(time, amount):
    table = frame(lambda t, y: 0.9 * y * (1 - y / 7), [[0.2], [11]], 9 * UNEVEN)
    model = first(table.assign(t=table.t * time, x=table.x * amount), "x")
    assert set(model.terms) == {"x': x", "x': x**2"}
    assert rate(model, "x", x=3.5 * amount) == pytest.approx(1.575 * amount / time, rel=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_noise_about_a_level_has_no_terms(seed):
    table = frame(lambda t, y: 0 * y, [[5.0]], np.arange(40.0), noise=0.1, seed=seed)
    assert first(table, "x").equations == {"x": "0"}


def test_repeated_doses_are_added_at_their_times():
    t, given = np.arange(0, 24.5, 0.5), {1: 100, 9: 50, 16: 100}
    clean = sum(0.04 * dose * np.exp(-0.3 * (t - at)) * (t > at) for at, dose in given.items())
    x = clean + 0.03 * np.random.default_rng(0).normal(size=len(t))
    model = first(pd.DataFrame({"t": t, "x": x, "dose": [given.get(at) for at in t]}), "x")
    assert set(model.terms) == {"x': x", "x': dose"}
    assert rate(model, "x", x=[1, 0], dose=[0, 1]) == pytest.approx([-0.3, 0.04], rel=0.03)


def test_a_known_part_is_kept_and_the_rest_is_found():
    table = frame(predation, [[5, 2], [9, 5]], 14 * UNEVEN)
    model = first(table, "xy", "x' = 1.1*x + ...; dy/dt = gain*x*y - death*y")
    assert model.equation.startswith("x' = 1.1*x + c1*x*y\ny' = gain*x*y - death*y\n")
    assert np.median(model.parameter_draws()["death"]) == pytest.approx(0.6, rel=0.03)


def test_a_hidden_velocity_is_found_from_the_position_alone():
    spring = frame(
        lambda t, y: [y[1], -4 * y[0] - 0.3 * y[1]],
        [[2, 0]],
        np.linspace(0, 12, 80),
        noise=0,
        even=0.03,
    )
    model = Dynamics().fit(courses_of(spring.drop(columns="y"), "x", hidden=["v"]).courses, 0)[0]
    jacobian = model.system.at(np.zeros((1, 3)), model.mode.theta[0])[1][0]
    assert [np.trace(jacobian), np.linalg.det(jacobian)] == pytest.approx([-0.3, 4], rel=0.04)
    assert any("hidden state" in caution for caution in model.cautions)


def test_a_hidden_state_may_start_at_a_columns_value():
    t = np.array([0.5, 1, 2, 3, 5, 8, 12, 24])
    table = frame(
        lambda t, y: [0.1 * y[1] - 0.15 * y[0], -1.2 * y[1]], [[0, 50], [0, 200]], t
    ).drop(columns="y")
    table["given"] = np.where(table.run, 200, 50)
    formula = "x' = f*gut - ke*x; gut' = -ka*gut", {"ka": "LogNormal(0, 0.5)"}
    draws = first(
        table, "x", *formula, hidden=["gut"], starts={"gut": "given", "x": "0"}
    ).parameter_draws()
    assert [np.median(draws[name]) for name in ("f", "ke", "ka")] == pytest.approx(
        [0.1, 0.15, 1.2], rel=0.06
    )


def test_exact_readings_give_the_system_and_say_that_intervals_are_bounds():
    model = first(frame(predation, [[5, 2]], np.linspace(0, 12, 60), noise=0), "xy")
    assert [rate(model, s, x=20, y=1) for s in "xy"] == pytest.approx(
        predation(0, [20, 1]), rel=1e-4
    )
    assert any("only bounds" in caution for caution in model.cautions)


def test_a_wrong_formula_is_said_to_be_wrong():
    table = frame(lambda t, y: 0.9 * y * (1 - y / 7), [[0.1]], np.linspace(0, 12, 80))
    (model,) = Dynamics("x' = a - b*x").fit(courses_of(table, "x").courses, 0)
    assert any("A term, a state or an input may be missing" in each for each in model.cautions)


@pytest.mark.slow
def test_a_chaotic_system_is_found_by_multiple_shooting():
    def sprott(t, y):
        return [y[1] * y[2], y[0] - y[1], 1 - y[0] * y[1]]

    table = frame(sprott, [[0.5, 1, 0.3]], np.linspace(0, 40, 400), noise=0, even=0.05)
    model = Dynamics().fit(courses_of(table, "xyz").courses, 0)[0]
    assert set(model.terms) == {"x': y*z", "y': x", "y': y", "z': constant", "z': x*y"}
    assert model.paths(model.courses.runs)[0] == pytest.approx(
        solved(sprott, [0.5, 1, 0.3], table.t), abs=0.1
    )


def test_a_language_models_system_is_weighed_with_the_others_and_never_run(tmp_path):
    table = frame(
        lambda t, y: [-2 * y[0] / (1 + y[0] + 3 * y[1]), 0.2 - 0.1 * y[1]],
        [[9, 0.1], [3, 5], [1, 0], [6, 9]],
        20 * UNEVEN,
        noise=0.005,
    )
    attack = f"x' = __import__('pathlib').Path({str(tmp_path / 'made')!r}).touch()"
    right = "x' = -v*x/(k + x + i*y)\ny' = s - d*y"
    chat = Scripted([f"```\n{attack}\n```\n```\nx' = -a*x\ny' = b\n```", f"```\n{right}\n```"])
    models = Dynamics(proposer="llm", chat=chat).update(
        (), courses_of(table, "xy").courses, 0, rough=True
    )
    assert models[0].equation.startswith(right)
    assert "This could not be read" in chat.requests[1][0]["content"]
    assert not (tmp_path / "made").exists()


def test_an_interrupt_gives_the_best_so_far():
    def progress(message):
        if message.startswith("Weighing"):
            raise KeyboardInterrupt

    table = frame(lambda t, y: -0.5 * y, [[4.0]], 6 * UNEVEN)
    with pytest.raises(Interrupted) as caught:
        Dynamics().update((), courses_of(table, "x").courses, 0, True, progress)
    assert set(caught.value.result[0].terms) == {"x': x"}


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("x = a*x", {}, "Write it as x' = a"),
        ("q' = a*x", {}, "the states are 'x'"),
        ("x' = a; x' = b", {}, "twice"),
        ("x' =", {}, "no rate"),
        ("x' = a*x", {"b": "Normal(0, 1)"}, "no such parameter"),
        ("x' = floor(x)", {}, "not allowed"),
        ("x' = noise*x", {}, "is taken"),
    ],
)
def test_a_mistake_in_a_formula_is_named(formula, priors, message):
    table = frame(lambda t, y: -y, [[1.0]], UNEVEN)
    with pytest.raises(InputError, match=message):
        boxlab.discover(
            table, {"formula": formula, "priors": priors}, target="x", time="t", dynamics=True
        )


def test_a_formula_with_no_path_is_refused():
    with pytest.raises(Unsupported, match="blow up"):
        first(frame(lambda t, y: -y, [[1.0]], 9 * UNEVEN), "x", "x' = 100 + 100*x**2")


def subjects(seed, spread):
    rng, t = np.random.default_rng(seed), np.array([0, 0.5, 1, 2, 3, 4, 6, 8, 10, 12])
    rates = 0.3 * np.exp(spread * rng.normal(size=8))
    x = 10 * np.exp(-np.outer(rates, t)) * (1 + 0.05 * rng.normal(size=(8, len(t))))
    return pd.DataFrame(
        {"run": np.repeat(range(8), len(t)), "t": np.tile(t, 8), "x": x.ravel()}
    ), rates


@pytest.mark.parametrize("seed", range(2))
def test_subjects_with_rates_of_their_own_get_no_further_term(seed):
    table, rates = subjects(seed, 0.35)
    model = first(table, "x")
    assert set(model.terms) == {"x': x"}
    assert model.system.spreads[0] == pytest.approx(np.log(rates).std(ddof=1), rel=0.1)
    typical = np.log(-model.parameter_draws()["c1"])
    assert typical.mean() == pytest.approx(np.log(rates).mean(), abs=0.04)
    assert typical.std() == pytest.approx(np.log(rates).std(ddof=1) / 8**0.5, rel=0.25)


def test_subjects_that_are_alike_share_their_rate():
    assert not first(subjects(0, 0)[0], "x").system.varied


def test_a_rate_is_not_tied_to_a_doses_coefficient_by_chance():
    t = np.arange(0, 24.5, 1)
    x = 10.4 * np.exp(-0.1 * t) * (t > 0) + 0.4 * np.random.default_rng(0).normal(size=len(t))
    model = first(pd.DataFrame({"t": t, "x": x, "dose": 100 * (t == 0)}), "x")
    assert model.equation.startswith("x' = c1*x + c2*dose\n")


def test_a_rough_agreement_of_two_coefficients_is_not_taken_for_a_shared_unit():
    table = frame(predation, [[5, 2]], np.linspace(0, 16, 25), noise=0.1, seed=1)
    plain = first(table, "xy")
    matched = first(table.assign(y=4 * table.y), "xy")  # both coefficients of x*y are now 0.1
    assert set(plain.terms) == set(matched.terms)
    assert len(matched.system.parameters) == len(matched.terms)
    assert rate(matched, "y", x=3, y=8) == pytest.approx(4 * rate(plain, "y", x=3, y=2), rel=0.01)


def test_a_flow_is_one_rate_for_each_subject_and_absorption_is_told_from_elimination():
    rng, t = np.random.default_rng(0), np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
    doses, ka = rng.uniform(2, 6, (8, 1)), 1.5 * np.exp(0.5 * rng.normal(size=(8, 1)))
    x = 2 * doses * ka / (ka - 0.1) * (np.exp(-0.1 * t) - np.exp(-ka * t))  # Bateman's curve
    table = pd.DataFrame(
        {
            "run": np.repeat(range(8), len(t)),
            "t": np.tile(t, 8),
            "x": (x * (1 + 0.04 * rng.normal(size=x.shape))).ravel(),
            "given": np.repeat(doses, len(t)),
        }
    )
    model = first(table, "x", hidden=["gut"], starts={"gut": "given", "x": 0})
    assert set(model.terms) == {"x': x", "x': gut", "gut': gut"}
    typical = np.exp(np.log(ka).mean())
    assert rate(model, "gut", gut=1, x=0) == pytest.approx(-typical, rel=0.1)
    assert rate(model, "x", gut=1, x=0) == pytest.approx(2 * typical, rel=0.1)
    assert rate(model, "x", gut=0, x=1) == pytest.approx(-0.1, rel=0.05)
    spreads = [spread for spread in model.system.spreads if spread]
    assert spreads == pytest.approx([np.log(ka).std(ddof=1)], rel=0.15)


def test_a_term_that_the_pooled_search_lacks_is_screened_for_among_subjects():
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 14)
    runs = [
        frame(lambda t, y, v=v: -v * y / (2 + y), [[10]], t, seed=run).assign(run=run)
        for run, v in enumerate(1.5 * np.exp(0.3 * rng.normal(size=6)))
    ]
    search = search_of(courses_of(pd.concat(runs), "x").courses)
    search.fit(Form(frozenset([slot := (0, Term((0,)))])), {slot: -0.2})
    add_variation(search, 1.0)
    best = search.ranked()[0]
    assert best.varies
    assert [search.grammar.label(slot) for slot in best.slots] == ["x': x/(K + x)"]


def test_a_fast_polynomial_system_is_found_where_smooth_curves_cannot_follow_it():
    def convection(t, y):
        return [9 * (y[1] - y[0]), y[0] * (30 - y[2]) - 1.2 * y[1], y[0] * y[1] - 3 * y[2]]

    starts = np.random.default_rng(1).uniform([-19, -26, 1], [19, 26, 47], (11, 3))
    table = frame(convection, starts, np.linspace(0.05, 1, 20), noise=0.01)
    table[["x0", "y0", "z0"]] = starts[table.run]
    courses = courses_of(table, "xyz", starts={name: f"{name}0" for name in "xyz"}).courses
    search = search_of(courses)
    search.allow(4)
    search.open(0, seed=0)
    search.improve()
    found = set(map(search.grammar.label, search.ranked()[0].slots))
    assert found == {"x': x", "x': y", "y': x", "y': y", "y': x*z", "z': z", "z': x*y"}
