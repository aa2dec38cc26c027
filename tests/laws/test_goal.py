import numpy as np
import pytest
from scipy.stats import differential_entropy

from boxlab.envs.physgym import TextbookLaws
from boxlab.formulas import evaluate, parse
from boxlab.goals.law import RecoverLaw
from boxlab.suites.laws.bench import LEVELS, Bench, LawSetup
from boxlab.suites.laws.counterfactual import EXPONENT_SD, SCALE_SD, LawBelief, LawFamily
from boxlab.suites.laws.problems import read_entry


def goal_of(law="pendulum", seed=1, **settings):
    return RecoverLaw(TextbookLaws(**settings).make(law, seed))


def experiment(goal, **design):
    return goal.run(design, goal.validate(design))


def graded(goal, formula):
    scores = goal.score_answers([formula], [None])
    return scores["solved"], scores["details"]


@pytest.mark.parametrize(
    ("formula", "solved", "verdict"),
    [
        ("T = 6.283185*l^0.5/np.sqrt(g)", True, "equivalent"),
        ("6.28*sqrt(l/g)", False, "different"),
        ("2*pi*sqrt(l/g)*m**1e-3", False, "different"),
        ("2*pi*sqrt(l/g", False, "unreadable"),
        ("5**5**5**5**5", None, "undecided"),
        (None, False, "unanswered"),
    ],
)
def test_the_final_verdict(formula, solved, verdict):
    result, details = graded(goal_of(), formula)
    assert (result, details["verdict"]) == (solved, verdict)


def test_the_measures_of_an_answer():
    goal = goal_of()
    for length in (1, 4, 9):
        experiment(goal, l=length, g=1, m=1)
    details = graded(goal, "3*pi*sqrt(l/g)")[1]
    assert details["fit"]["mse"] == pytest.approx(np.pi**2 * 14 / 3)
    assert details["extrapolation"]["median_relative_error"] == pytest.approx(0.5)
    assert (details["difficulty"]["variables"], details["difficulty"]["dummies"]) == (2, 1)
    assert "complex at 2 of 3 points" in goal.tools()[0].run("sqrt(2 - l)")["message"]


def test_nothing_leaks_at_l4(entry):
    goal = RecoverLaw(LawSetup(read_entry("7", entry), 1, LEVELS["L4"]))
    test = goal.tools()[0].run
    with pytest.raises(ValueError, match="Unknown") as refusal:
        test("stiffnes")
    told = [
        goal.briefing(10, False),
        goal.questions(1)[0][0],
        goal.validate({"var_1": 1}),
        goal.validate({"var_1": 1, "var_2": 1, "var_3": "x"}),
        experiment(goal, var_1=0, var_2=0, var_3=0),
        test("var_1"),
        refusal.value,
    ]
    for secret in ("ecret", "stiffness", "mass", "omega", "θ", "MECHANICS", "dumm", "counterex"):
        assert secret not in str(told)
    assert told[2] == "The experiment needs a value for var_2, var_3."


def test_under_noise_form_and_constants_are_graded_apart():
    goal = goal_of(noise=0.1)
    logs = np.log([experiment(goal, l=1, g=1, m=1).report / (2 * np.pi) for _ in range(400)])
    assert (logs.mean(), logs.std()) == pytest.approx((0, 0.1), abs=0.012)
    formulas = "6.3*sqrt(l/g)", "7.0*sqrt(l/g)", "6.3*l/g"
    results = [graded(goal, formula) for formula in formulas]
    assert [(solved, details["structure"]) for solved, details in results] == [
        *((True, "equivalent"), (False, "equivalent"), (False, "different"))
    ]
    assert results[1][1]["constant_error"] == pytest.approx(7 / (2 * np.pi) - 1)


def test_a_counterfactual_law_yields_to_measurement_but_not_to_memory():
    goal = goal_of(counterfactual=True)
    scale, longer, heavier = (
        experiment(goal, l=length, g=g, m=1).report for length, g in [(1, 1), (2, 1), (1, 2)]
    )
    measured = f"{scale}*l**{np.log2(longer / scale)}*g**{np.log2(heavier / scale)}"
    assert graded(goal, measured)[0] is True
    assert graded(goal, "2*pi*sqrt(l/g)")[0] is False
    assert graded(goal_of(seed=2, counterfactual=True), measured)[0] is False


def test_the_gains_on_a_power_law_add_up_to_the_closed_form():
    goal, designs, total = goal_of(counterfactual=True, noise=0.01), [(1, 2), (9, 3), (0.2, 20)], 0
    for length, g in designs * 2:
        scores = goal.score_design({"l": length, "g": g, "m": 1}, regret=True)
        total += scores["eig"]
        experiment(goal, l=length, g=g, m=1)
    x = np.column_stack([np.full(6, SCALE_SD), EXPONENT_SD * np.log(designs * 2) / 2]) / 0.01
    assert total == pytest.approx(np.linalg.slogdet(np.eye(3) + x.T @ x)[1] / 2, 1e-6)
    assert scores["regret"] > 0


def test_the_gain_on_a_curved_law_is_near_a_simulated_one():
    family, rng = LawFamily(parse("x/(x + y)"), "xy"), np.random.default_rng(0)
    row = {"x": np.array([0.3]), "y": np.array([6.0])}
    logs = family.log_sizes(rng.standard_normal((20_000, family.size)), row)[:, 0]
    noise = 0.05 * rng.standard_normal(len(logs))
    simulated = differential_entropy(logs + noise) - differential_entropy(noise)
    assert LawBelief(family, 0.05).gain(row)[0] == pytest.approx(simulated, abs=0.03)


def test_every_textbook_law_has_a_counterfactual():
    suite = TextbookLaws(counterfactual=True)
    for name in suite.problems():
        bench = Bench(suite.make(name, 1))
        remembered = evaluate(bench.problem.law, bench.usual)
        assert not np.allclose(evaluate(bench.truth, bench.usual), remembered, 1e-3, 0)


def test_the_posterior_follows_a_law_that_changes_sign():
    goal = goal_of("charging", counterfactual=True, noise=0.01)
    bench = goal._bench
    for row in range(30):
        experiment(goal, **{name: column[row] for name, column in bench.usual.items()})
    (fitted,) = bench.family.values(goal._belief._mode, bench.usual)
    assert np.median(np.abs(fitted / evaluate(bench.truth, bench.usual) - 1)) < 0.01
