"""The built-in proposer: what it finds, what it does not, and what the user can tell it."""

from dataclasses import replace
from itertools import compress, product

import numpy as np
import pytest
from scipy import optimize, special, stats
from small_tables import COUNT, TIME, X, Y, category, first, searched, table, unsearched

from boxlab.agents.apprentice.grammar.average import Probabilities, members
from boxlab.agents.apprentice.grammar.forms import Form, summary, term
from boxlab.agents.apprentice.grammar.proposer import GrammarProposer
from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.core.data import Column
from boxlab.core.modelling import Round
from boxlab.errors import InputError

ROWS = 100


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def numbered(x):
    return {Column(f"c{place}"): values for place, values in enumerate(x)}


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        (lambda x: 0 * x, "constant"),
        (lambda x: x - 20, "linear in x"),
        (lambda x: (x - 4) ** 2 / 5 - 20, "quadratic in x"),
        (lambda x: 3 * np.log(x) - 20, "linear in log x"),
        (lambda x: 9 * x / (0.7 + x) - 20, "Emax in x"),
        (lambda x: 9 * np.exp(-x / 2) - 20, "saturating exponential in x"),
        (lambda x: 6 * np.exp(-2 * (x - 2.5) ** 2) - 20, "peaked in x"),
        (lambda x: x / 2 + np.sin(4 * x) - 20, "linear in x + periodic in x"),
        (lambda x: 9 * x / (0.7 + x), "Michaelis-Menten in x"),
        (lambda x: 9 / (1 + (x / 2) ** 3), "Hill inhibition"),
        (lambda x: 9 * (np.exp(-x / 4) - np.exp(-2 * x)), "absorption and elimination in x"),
        (lambda x: 30 * np.exp(-2 * x) + 9 * np.exp(-x / 5), "two exponentials in x"),
        (lambda x: 9 * np.exp(-np.exp(4 - x)), "Gompertz growth in x"),
    ],
)
def test_it_finds_a_planted_curve(rng, mean, expected):
    x = rng.uniform(0.1, 10, ROWS)
    found = first(table({X: x}, Y, mean(x) + rng.normal(0, 0.1, ROWS)))
    assert found.startswith(f"y ~ Normal, {expected}")


@pytest.mark.parametrize(
    ("outcome", "draw", "expected"),
    [
        (Y, lambda rng: rng.standard_t(2, 400), "Student-t"),
        (Y, lambda rng: rng.lognormal(0, 1, 400), "log-normal"),
        (Y, lambda rng: rng.gamma(4, 1, 400), "Gamma"),
        (COUNT, lambda rng: rng.poisson(3, 400), "Poisson"),
        (COUNT, lambda rng: rng.negative_binomial(1.5, 0.2, 400), "negative binomial"),
        (COUNT, lambda rng: rng.poisson(9, 400) * (rng.random(400) < 0.7), "zero-inflated Poisson"),
        (COUNT, lambda rng: rng.normal(300, 4, 400).round(), "Normal"),
        (replace(COUNT, high=30), lambda rng: rng.binomial(30, rng.beta(2, 2, 400)), "beta-bin"),
        (replace(COUNT, low=1, high=5), lambda rng: rng.choice([1, 2, 2, 4, 5], 400), "ordinal"),
    ],
)
def test_it_finds_the_likelihood_with_no_inputs(rng, outcome, draw, expected):
    assert first(table({}, outcome, draw(rng))).startswith(f"y ~ {expected}")


def test_pure_noise_is_a_constant(rng):
    tables = (rng.normal(size=(6, 30)) for _ in range(20))
    found = [first(table(numbered(x), Y, y)) for y, *x in tables]
    assert sum(each.split(", ")[1] == "constant" for each in found) >= 17


def test_the_constant_has_the_best_likelihood_even_where_groups_are_required(rng):
    group = np.minimum(np.arange(60), 44)
    data = table(
        {category("g", 45, "group"): group, X: rng.normal(size=60)},
        COUNT,
        rng.normal(2e6, 4e5, 60).round(),
    )
    search = searched(data)
    (constant,) = (form for form in members(search, search.ranked()[0], 3) if not form.parts)
    assert constant.family != "Poisson"
    assert not any(form.of("noise") for form in search.ranked())  # most groups have one row


def test_a_power_law_over_many_decades_is_one(rng):
    x = 10 ** rng.uniform(0, 4, (3, 60))
    y = 6.674e-11 * x[0] ** 0.75 * x[1] ** 1.5 / x[2] ** 2 * rng.normal(1, 0.01, 60)
    assert first(table(numbered(x), Y, y)).endswith("power law in c0 and c1 and c2")


def test_a_column_of_trials_is_told_from_a_year(rng):
    trials, year = rng.integers(20, 400, 30), rng.integers(1990, 2020, 30)
    deaths, n = rng.binomial(trials, 0.3), Column("n", "count")
    assert "out of n, constant" in first(table({n: trials}, COUNT, deaths))
    assert "out of" not in first(table({n: year}, COUNT, deaths))


def test_a_setting_that_exceeds_a_measurement_is_not_its_trials(rng):
    flow = rng.integers(50, 80, 24)
    loss = np.rint(0.9 * flow - 32 + rng.normal(0, 3, 24))
    setting = unsearched(table({Column("flow", "count"): flow}, COUNT, loss)).grammar.setting
    assert all(family.trials is None for family in setting.families.values())


def test_whole_numbers_can_name_groups_with_their_own_slopes(rng):
    subject, x = np.repeat(np.arange(12), 6), np.tile(np.arange(6) - 2.5, 12)
    y = rng.normal(0, 3, 12)[subject] + rng.normal(2, 1, 12)[subject] * x + rng.normal(0, 0.5, 72)
    found = first(table({X: x, Column("id", "count"): 300 + 7 * subject}, Y, y))
    assert found == "y ~ Normal, linear in x + group effects in id + slope in x by id"


def test_it_finds_the_few_inputs_that_matter_among_fifty(rng):
    x = rng.normal(size=(50, 90))
    y = 2 * x[7] + 2 * x[20] ** 2 + 2 * x[3] * x[41] + rng.normal(0, 0.5, 90)
    parts = first(table(numbered(x), Y, y)).split(", ")[1].split(" + ")
    assert {"linear in c7", "quadratic in c20", "c3 × c41"} <= set(parts)
    assert len(parts) == 5


def test_the_prior_over_which_inputs_matter_is_beta_binomial(rng):
    grammar = unsearched(
        table({category(name, 3): np.arange(30) % 3 for name in "abcd"}, Y, rng.normal(size=30))
    ).grammar
    none = grammar.log_prior(Form("Normal"))
    one = grammar.log_prior(Form("Normal").plus(term(0, "groups")))
    chances = stats.betabinom.pmf([0, 1], 4, 2, 2)
    assert 4 * np.exp(one - none) == pytest.approx(chances[1] / chances[0])


def test_each_inputs_probability_is_near_that_of_a_full_enumeration(rng):
    x = rng.normal(size=(5, 60))
    x[1] = x[0] + rng.normal(0, 0.15, 60)  # either could be the cause
    data = table(numbered(x), Y, x[0] + 0.3 * x[2] + rng.normal(size=60))
    options = {"forbid": ["curves", "interactions", "changing noise"]}
    search, every = searched(data, **options), unsearched(data, **options)
    masks = np.array(list(product([0, 1], repeat=5)))
    lines = [term(place, "linear") for place in range(5)]
    scores = [every.score(Form("Normal", frozenset(compress(lines, mask)))) for mask in masks]
    best, probabilities = search.ranked(False)[0], Probabilities(search)
    found = probabilities.within(best) | probabilities.beyond(best)
    exact = special.softmax(scores) @ masks
    assert 0.3 < exact[1] < 0.9
    np.testing.assert_allclose([found[f"c{place}"] for place in range(5)], exact, atol=0.1)


def test_no_prior_depends_on_how_the_outcome_goes_with_the_inputs(rng):
    x = rng.uniform(0, 10, 40)
    y = 9 * special.expit(x - 7) + rng.normal(0, 0.1, 40)
    form = Form("Normal").plus(term(0, "logistic"))
    real, shuffled = (searched(table({X: x}, Y, each)) for each in (y, rng.permutation(y)))
    assert real.regression(form).as_json() == shuffled.regression(form).as_json()


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e30, 1e-30)])
def test_units_do_not_change_the_model(rng, x_unit, y_unit):
    x = rng.uniform(0, 1, 15)
    y = 3 - 9 * np.exp(-6 * x) + rng.normal(0, 0.1, 15)
    assert first(table({X: x}, Y, y)) == first(table({X: x * x_unit}, Y, y * y_unit))


def test_bunched_values_are_not_periodic_and_a_series_has_its_season(rng):
    x = rng.choice(np.r_[rng.uniform(0, 1, 30), 4, 6.1, 8, 9.9], 150)
    assert "periodic" not in first(table({X: x}, Y, 3.0 * (x > 3) + rng.normal(size=150)))
    months = np.arange(96.0)
    y = rng.normal(0, 2, 12)[months.astype(int) % 12] + rng.normal(0, 0.5, 96)
    assert first(table({TIME: months}, Y, y)) == "y ~ Normal, seasons of period 12 in t"


def test_a_formula_is_always_listed_and_wins_where_it_is_right(rng):
    a, b = rng.uniform(1, 5, (2, 40))
    data = table(
        {Column("lambda"): a, Column('mass "kg"'): b},
        Y,
        3 * a / (b + 0.5) - 4 + rng.normal(0, 0.05, 40),
    )
    formula = r'2.9*lambda/("mass \"kg\"" + 0.47) - 3.9'
    assert first(data, formula=f"y = {formula}") == f"y ~ Normal, {formula}"
    poor = searched(data, formula="1.5*sin(lambda)")
    listed = [summary(form, poor.grammar.setting) for form in members(poor, poor.ranked()[0], 3)]
    assert "sin" not in listed[0]
    assert listed[-1].endswith("1.5*sin(lambda)")


def test_a_formula_that_was_fitted_to_the_rows_pays_for_it(rng):
    x, y = rng.uniform(0, 10, 25), rng.normal(size=25)
    rates = np.linspace(1, 400, 20_000)
    rate = rates[np.abs(np.sin(rates[:, None] * x) @ y).argmax()]
    formula, data = f"{np.sin(rate * x) @ y / 12:.3f}*sin({rate}*x)", table({X: x}, Y, y)
    assert first(data, baseline=formula).endswith("constant")
    exact = table({X: x}, Y, np.sin(rate * x) + 0.05 * y)
    assert first(exact, baseline=f"1.0*sin({rate}*x)").endswith("*x)")


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "2.2*Dose*(exp(-0.08*Time)-exp(-1.5*Time))"},
        {"formula": "A*Dose*(exp(-ke*Time)-exp(-ka*Time))", "priors": {"A": "HalfNormal(10)"}},
    ],
)
def test_a_formulas_estimates_are_those_of_least_squares(rng, options):
    def curve(x, scale, ke, ka):
        return scale * x[0] * (np.exp(-ke * x[1]) - np.exp(-ka * x[1]))

    x = rng.uniform([[3], [0]], [[6], [12]], (2, 80))
    y = curve(x, 3, 0.15, 1.0) + rng.normal(0, 0.3, 80)
    data = table({Column("Dose"): x[0], Column("Time"): x[1]}, Y, y)
    best = Apprentice({"name": "grammar", **options}).update((), data, 0)[0]
    assert options["formula"] in best.summary
    values, covariance = optimize.curve_fit(curve, x, y, [3, 0.15, 1])
    for found, value, variance in zip(best.estimates, values, covariance.diagonal(), strict=False):
        assert abs(found.estimate) == pytest.approx(value, abs=0.25 * variance**0.5)
        assert found.sd == pytest.approx(variance**0.5, rel=0.15)


def test_constants_that_trade_off_over_decades_and_negative_ones_are_estimated(rng):
    kelvin = rng.uniform(280, 340, 40)
    y = 1e12 * np.exp(-8000 / kelvin + rng.normal(0, 0.05, 40))
    proposer, exact = (
        {"name": "grammar", "formula": "A*exp(E/x)"},
        stats.linregress(1 / kelvin, np.log(y)),
    )
    models = Apprentice(proposer, finalists=1).update((), table({X: kelvin}, Y, y), 0)
    given = next(model for model in models if model.summary.endswith("A*exp(E/x)"))
    found = {each.name: each for each in given.estimates}
    assert found.keys() == {"A", "E", "sigma"}
    assert found["E"].estimate == pytest.approx(exact.slope, abs=0.4 * exact.stderr)
    assert found["E"].sd == pytest.approx(exact.stderr, rel=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_constants_that_the_rows_cannot_tell_apart_are_named_and_positive(seed):
    x, rng = np.linspace(0, 5, 30), np.random.default_rng(seed)
    data = table({X: x}, Y, 100 * np.exp(-x) + rng.normal(size=30))
    models = Apprentice({"name": "grammar", "formula": "A*B*exp(-k*x)"}, finalists=1).update(
        (), data, 0
    )
    given = next(model for model in models if model.summary.endswith("A*B*exp(-k*x)"))
    assert [each.split()[5] for each in given.cautions if "not determine" in each] == ["A,", "B,"]


@pytest.mark.parametrize("others", [0, 4])
def test_the_difference_of_two_close_inputs_is_found_and_not_shrunk(rng, others):
    x = rng.normal(size=(2 + others, 60))
    x[1] = x[0] + 0.03 * x[1]
    y = 30 * (x[0] - x[1]) + rng.normal(0, 0.3, 60)
    best = Apprentice(finalists=1).update((), table(numbered(x), Y, y), 0)[0]
    exact = np.linalg.lstsq(np.c_[np.ones(60), x[:2].T], y)[0]
    for found, value in zip(best.estimates, exact, strict=False):
        assert found.estimate == pytest.approx(value, abs=0.25 * found.sd)


def test_an_input_gets_no_probability_from_being_in_the_users_formula(rng):
    x = rng.normal(size=(3, 40))
    data = table(numbered(x), Y, x[0] + rng.normal(0, 0.3, 40))
    best = Apprentice({"name": "grammar", "formula": "a + b*c0 + d*c1"}).update((), data, 0)[0]
    assert {"c0", "c1", "c2"} & {*best.terms, *best.other_terms} == {"c2"}


def test_a_search_that_was_cut_short_has_no_unlikely_input_in_its_first_model(rng):
    x = rng.normal(size=(5, 300))
    data = table(numbered(x), Y, x[0] + x[1] + 0.12 * x[4] + rng.normal(size=300))
    best = Apprentice(seconds=1e-6).update((), data, 0)[0]
    assert min(best.terms.values()) > 0.5
    assert max(best.other_terms.values()) < 0.7


def test_a_prior_that_the_user_gives_is_the_one_that_is_used(rng):
    data = table({X: np.linspace(0, 1, 20)}, Y, np.linspace(0, 5, 20) + rng.normal(0, 0.1, 20))
    proposer = {"name": "grammar", "formula": "b*x", "priors": {"b": "pm.Uniform(0, upper=4.9)"}}
    (given,) = (
        m for m in Apprentice(proposer).update((), data, 0) if m.summary == "y ~ Normal, b*x"
    )
    assert 4.8 < given.estimates[0].low < given.estimates[0].high < 4.9
    assert 'pm.Uniform("b", 0.0, 4.9' in given.source


def test_terms_can_be_required_and_forbidden(rng):
    x = rng.uniform(1, 9, (3, 60))
    data = table(numbered(x), Y, x[0] ** 2 + 3 * x[0] * x[1] + rng.normal(size=60) - 200)
    assert first(data) == "y ~ Normal, quadratic in c0 + linear in c1 + c0 × c1"
    assert "linear in log c2" in first(data, require=["log(c2)"])
    assert "c1 × c2" in first(data, require=["c2:c1"])
    for forbidden, word in [
        ("c1", "c1"),
        ("c0:c1", "c0 × c1"),
        ("interactions", "×"),
        ("quadratic", "quad"),
    ]:
        search = searched(data, forbid=[forbidden])
        assert not any(word in summary(form, search.grammar.setting) for form in search.ranked())


@pytest.mark.parametrize(("key", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_every_draw_of_every_model_keeps_a_declared_trend(rng, key, sign):
    x, group = rng.uniform(0, 10, 80), np.arange(80) % 3
    y = 5 + x * (1 + group) / 6 + np.sin(x) + rng.normal(0, 0.3, 80)
    data = table({X: x, category("g", 3): group}, Y, y)
    grid = np.c_[np.linspace(0, 12, 40), np.ones(40)]
    for model in Apprentice({"name": "grammar", key: "x"}).update((), data, 0, rough=True):
        (fit,) = model.fits
        ((_, _, (mu, *_)),) = fit._arguments(grid, np.arange(0, 500, 5), False)
        assert (sign * np.diff(mu) > -1e-9).all(), model.summary


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"formula": "2*dosse"}, "Did you mean 'dose'"),
        ({"formula": "2*y"}, "no input"),
        ({"formula": "z = 2*x"}, "'z', which is no target"),
        ({"formula": "open(x)"}, "Cannot read the formula"),
        ({"formula": "tan(x)"}, "tan is not allowed"),
        ({"formula": "x * 9**9**9"}, "not a finite real number"),
        ({"formula": "2*x +"}, "Cannot read the formula"),
        ({"formula": "2*g"}, "is a category"),
        ({"formula": "[g = nope]"}, "no level of 'g'"),
        ({"formula": "a*x", "priors": {"b": "Normal(0, 1)"}}, "no such parameter"),
        ({"formula": "a*x", "priors": {"a": "Normal(0, -1)"}}, "as the prior of 'a'"),
        ({"formula": "a*x", "priors": {"a": "__import__('os')"}}, "as the prior of 'a'"),
        ({"formula": "a*x", "forbid": ["x"]}, "forbidden"),
        ({"require": ["z"]}, "no input or term"),
        ({"require": ["smooth"]}, "name its input"),
        ({"require": ["x"], "forbid": ["x"]}, "is required, but"),
        ({"require": ["quadratic(x)"], "increasing": ["x"]}, "is required, but"),
        ({"require": ["log(x)"]}, "does not suit"),
        ({"increasing": ["g"]}, "is a category"),
        ({"increasing": ["x"], "decreasing": ["x"]}, "both"),
        ({"max_forms": 0}, "max_forms"),
        ({"formula": 3}, "formula"),
    ],
)
def test_bad_knowledge_is_refused(options, words):
    data = table(
        {X: [-1, 2, 3], Column("dose"): [1, 2, 4], category("g", 3): [0, 1, 2]}, Y, [1, 2, 4]
    )
    with pytest.raises(InputError, match=words):
        unsearched(data, **options)


def test_as_a_plain_proposer_it_writes_its_leading_programs(rng):
    x = rng.normal(size=30)
    told = Round(0, table({X: x}, Y, x + rng.normal(0, 0.1, 30)), 0, [], None, None, 2)
    best, _ = GrammarProposer().propose(told)
    assert best.summary == "y ~ Normal, linear in x"
    assert 'pm.Normal("slope_x", 0.0' in best.source
