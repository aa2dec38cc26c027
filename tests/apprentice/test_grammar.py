"""The built-in proposer: what it finds, what it writes, and how it answers criticism."""

import ast
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logsumexp

from boxlab.agents.apprentice.grammar.curves import CURVES, GROUPS, LINEAR, SMOOTHS
from boxlab.agents.apprentice.grammar.evidence import estimate, natural
from boxlab.agents.apprentice.grammar.expressions import differentiable, value_of
from boxlab.agents.apprentice.grammar.forms import Cycle, Form, Pair, Term, Variation
from boxlab.agents.apprentice.grammar.formulas import read_formula
from boxlab.agents.apprentice.grammar.proposer import GrammarProposer
from boxlab.agents.apprentice.grammar.setting import Setting
from boxlab.agents.apprentice.grammar.writing import Draft, write_program
from boxlab.core.criticism import Criticism, Finding
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Round, Scored
from boxlab.discovery.values import table as columns_of
from boxlab.errors import InputError

X, Y, COUNT = Column("x"), Column("y"), Column("y", "count", 0)
ROWS = 100


def category(name, levels):
    return Column(name, "category", levels=tuple(f"{name}{level}" for level in range(levels)))


def table(inputs, outcome, y):
    """`inputs` maps columns to their values."""
    x = np.array(list(inputs.values()), dtype=float).reshape(len(inputs), len(y)).T
    return Dataset(tuple(inputs), (outcome,), x, np.array(y, dtype=float).reshape(-1, 1))


def propose(proposer, data, best=None, findings=(), wanted=3):
    scored = [] if best is None else [Scored(best, 0.0)]
    told = Round(len(scored), data, 0, scored, Criticism(findings), None, wanted)
    return proposer.propose(told)


def first(data, **options):
    return propose(GrammarProposer(**options), data)[0]


def revised(data, findings=()):
    proposer = GrammarProposer()
    (best,) = propose(proposer, data, wanted=1)
    return next(iter(propose(proposer, data, best, findings, wanted=1)), best)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("mean", "expected"),
    [
        (lambda x: 0 * x, "constant"),
        (lambda x: x, "linear in x"),
        (lambda x: (x - 4) ** 2 / 5, "quadratic in x"),
        (lambda x: 9 * x / (0.7 + x), "Michaelis-Menten in x"),
        (lambda x: 9 * np.exp(-x / 2), "saturating exponential in x"),
        (lambda x: 3 * np.log(x), "linear in log x"),
        (lambda x: 6 * expit(2 * (x - 7)), "logistic in x"),
        (lambda x: 6 * np.exp(-2 * (x - 2.5) ** 2), "peaked in x"),
        (lambda x: x / 2 + np.sin(4 * x), "linear in x + periodic in x"),
        (lambda x: 3 * np.sin(x**2 / 8), "smooth"),
    ],
)
def test_it_finds_a_planted_curve(rng, mean, expected):
    x = rng.uniform(0.1, 10, ROWS)
    y = mean(x) - 20 + rng.normal(0, 0.1, ROWS)
    assert first(table({X: x}, Y, y)).summary.startswith(f"y ~ Normal, {expected}")


@pytest.mark.parametrize(
    ("outcome", "draw", "expected"),
    [
        (Y, lambda rng: rng.standard_t(2, 400), "Student-t"),
        (Y, lambda rng: rng.lognormal(0, 1, 400), "log-normal"),
        (Y, lambda rng: rng.gamma(1.5, 1, 400), "Gamma"),
        (COUNT, lambda rng: rng.poisson(3, 400), "Poisson"),
        (COUNT, lambda rng: rng.negative_binomial(1.5, 0.2, 400), "negative binomial"),
        (COUNT, lambda rng: rng.poisson(9, 400) * (rng.random(400) < 0.7), "zero-inflated Poisson"),
        (COUNT, lambda rng: rng.normal(300, 4, 400).round(), "Normal"),
        (replace(COUNT, high=30), lambda rng: rng.binomial(30, rng.beta(2, 2, 400)), "beta-bin"),
        (replace(COUNT, low=1, high=5), lambda rng: rng.choice([1, 2, 2, 4, 5], 400), "ordinal"),
    ],
)
def test_it_finds_the_likelihood_with_no_inputs(rng, outcome, draw, expected):
    assert revised(table({}, outcome, draw(rng))).summary.startswith(f"y ~ {expected}")


def test_a_column_of_trials_is_told_from_a_year(rng):
    trials, year = rng.integers(20, 400, 30), rng.integers(1990, 2020, 30)
    deaths, n = rng.binomial(trials, 0.05), Column("n", "count")
    assert "out of n, constant" in first(table({n: trials}, COUNT, deaths)).summary
    assert "out of" not in first(table({n: year}, COUNT, deaths)).summary


def test_a_setting_that_exceeds_a_measurement_is_not_its_trials(rng):
    flow = rng.integers(50, 80, 24)
    loss = np.rint(0.9 * flow - 32 + rng.normal(0, 3, 24))
    setting = Setting.of(table({Column("flow", "count"): flow}, COUNT, loss), 0)
    assert not any(family.trials for family in setting.families)


def test_a_few_counts_do_not_rule_out_overdispersion():
    def likelihoods(counts):
        proposals = propose(GrammarProposer(), table({}, COUNT, counts))
        return {each.summary.split(" ~ ")[1].split(",")[0] for each in proposals}

    counts = [3, 0, 5, 2, 4, 1, 3, 2, 6, 3]
    assert likelihoods(counts) == {"negative binomial"}
    assert "Poisson" in likelihoods(stats.poisson.ppf(np.arange(0.5, 300) / 300, 40))


def test_a_special_case_of_a_better_form_is_not_sampled(rng):
    a, b = rng.normal(size=(2, 40))
    noise = rng.normal(size=40)
    noise -= b * (noise @ b) / (b @ b)
    data = table({Column("a"): a, Column("b"): b}, Y, 3 * a + 0.4 * b + noise)
    summaries = [each.summary for each in propose(GrammarProposer(), data)]
    assert summaries[0] == "y ~ Normal, linear in a + linear in b"
    assert all(" b" in each for each in summaries)


def test_whole_numbers_can_name_groups_with_their_own_slopes(rng):
    subject, x = np.repeat(np.arange(12), 6), np.tile(np.arange(6) - 2.5, 12)
    y = rng.normal(0, 3, 12)[subject] + rng.normal(2, 1, 12)[subject] * x + rng.normal(0, 0.5, 72)
    found = revised(table({X: x, Column("id", "count"): 300 + 7 * subject}, Y, y))
    assert found.summary == "y ~ Normal, linear in x + group effects in id + slope in x by id"


@pytest.mark.slow
def test_it_finds_the_few_inputs_that_matter_among_fifty(rng):
    x = rng.normal(size=(50, 90))
    y = 2 * x[7] + 2 * x[20] ** 2 + 2 * x[3] * x[41] + rng.normal(0, 0.5, 90)
    inputs = {Column(f"c{place}"): values for place, values in enumerate(x)}
    parts = revised(table(inputs, Y, y)).summary.split(", ")[1].split(" + ")
    assert {"linear in c7", "quadratic in c20", "c3 × c41"} <= set(parts)
    assert len(parts) <= 8


def test_a_revision_names_the_finding_that_it_answers(rng):
    x = rng.uniform(-1, 1, ROWS)
    data = table({X: x}, Y, 5 * x + rng.normal(0, np.exp(x) / 2))
    spread = Finding("changing_spread", 0.002, "", 3.0, "y", ("x",))
    expected = "For the finding changing_spread in x (p = 0.002): added noise "
    assert revised(data, [spread]).change.startswith(expected)
    unrelated = Finding("zeros", 0.01, "", 3.0)
    assert revised(data, [unrelated]).change.startswith("From a wider search, not a finding: added")


def test_the_search_ends_once_its_leaders_are_sampled(rng):
    data, proposer = table({}, Y, rng.normal(size=ROWS)), GrammarProposer()
    (normal,) = propose(proposer, data)
    (rival,) = propose(proposer, data, normal)
    assert rival.summary == "y ~ Student-t, constant"
    best = [Scored(normal, 0.0), Scored(rival, -1.0)]
    assert not proposer.propose(Round(2, data, 0, best, Criticism(), None, 3))


def test_the_evidence_matches_quadrature(rng):
    x = rng.uniform(0, 1, 15)
    y = rng.poisson(np.exp(1 + x))
    setting = Setting.of(table({X: x}, COUNT, y), 0)
    form = Form(setting, setting.families[0], frozenset({Term.plain(setting.axes[0])}))
    z = np.linspace(-5, 5, 401)
    level, slope = np.meshgrid(*(natural(each, z) for each in form.parameters))
    rates = np.exp(level[..., None] + slope[..., None] * value_of(setting.axes[0].centred))
    log_weights = stats.norm.logpdf(z) + np.log(z[1] - z[0])
    exact = logsumexp(stats.poisson.logpmf(y, rates).sum(-1) + log_weights + log_weights[:, None])
    assert estimate(form).log_evidence == pytest.approx(exact, abs=0.03)


def test_the_evidence_of_a_hierarchy_matches_its_marginal_normal(rng):
    group = np.repeat(np.arange(15), 3)
    y = rng.normal(0, 2, 15)[group] + rng.normal(size=45)
    setting = Setting.of(table({category("g", 15): group}, Y, y), 0)
    form = Form(setting, setting.families[0], frozenset({Term.plain(setting.axes[0])}))
    level, effect, noise = form.parameters
    z, same = np.linspace(-2, 2, 25), group == group[:, None]
    terms = []
    for a in z:
        variances, axes = np.linalg.eigh(level.scale**2 + (effect.scale * np.exp(a)) ** 2 * same)
        sds = np.sqrt(variances + natural(noise, z)[:, None] ** 2)
        marginals = stats.norm.logpdf((y - level.centre) @ axes, 0, sds).sum(axis=1)
        terms.append(marginals + stats.norm.logpdf(a) + stats.norm.logpdf(z))
    exact = logsumexp(terms) + 2 * np.log(z[1] - z[0])
    assert estimate(form).log_evidence == pytest.approx(exact, abs=0.5)


def every_production(rng):
    """Between them, these forms use every curve, transform, interaction and kind of noise."""
    inputs = {Column(f"x{place}"): rng.uniform(0.1, 5, 60) for place in range(len(CURVES))}
    inputs |= {category(f"g{n}", n): rng.integers(n, size=60) for n in (2, 3, 9)}
    inputs[Column("id", "count")] = 10 * rng.integers(5, size=60)
    data = table(inputs, Y, rng.normal(size=60))
    setting = Setting.of(data, 0)
    *numbers, two, three, nine, _ = setting.axes
    a, b, c = numbers[:3]
    terms = [Term(axis, curve) for axis, curve in zip(numbers, CURVES, strict=True)]
    yield data, Form(setting, setting.families[0], frozenset(terms))
    terms = [Term(a, CURVES[3]), Term(b, LINEAR, "inverse"), Term(c, SMOOTHS[0], "log")]
    varied = [(a, 0, nine), (a, 1, two), (c, 0, three)]
    yield (
        data,
        Form(
            setting,
            setting.families[1],
            frozenset([*terms, Term(setting.labelled[0], GROUPS)]),
            frozenset({Cycle(b, 1.3, 2)}),
            frozenset(Variation(*each) for each in varied),
            frozenset({Pair(a, b), Pair(three, nine), Pair(numbers[4], three)}),
            read_formula("2.5*x5/(x5 + 0.3) - sqrt(x6)*[g3 = g31] + exp(-1.1*x7)^2", setting),
            noise_terms=frozenset({Term(a, LINEAR, "sqrt"), Term(three, GROUPS)}),
            noise_follows_mean=True,
        ),
    )


def every_likelihood(rng):
    counts, seen = rng.integers(0, 6, 40), set()
    for outcome, y in [
        (Y, rng.beta(2, 3, 40)),
        (COUNT, counts),
        (Column("y", "binary", 1, 3), 1 + 2 * (counts > 2)),
    ]:
        data = table({Column("n", "count"): 5 + np.arange(40) % 2}, outcome, y)
        setting = Setting.of(data, 0)
        for family in setting.families:
            if family.name not in seen:
                seen.add(family.name)
                yield data, Form(setting, family, frozenset({Term.plain(setting.axes[0])}))
    assert len(seen) == 14


def build(source, data):
    namespace = {}
    exec(source, namespace)
    return namespace["build"](columns_of(data))


@pytest.mark.pymc
@pytest.mark.parametrize("forms", [every_production, every_likelihood])
def test_pymc_gives_a_program_the_likelihood_that_the_search_gave_its_form(rng, forms):
    import pymc as pm
    import pytensor

    for data, form in forms(rng):
        values = {
            each.name: natural(each, rng.normal(0, 0.2, each.size)) for each in form.parameters
        }
        ours = form.family.log_density(*(differentiable(p)(values)[0] for p in form.predictors))
        with pytensor.config.change_flags(cxx=""):
            model = build(write_program([Draft(form)]), data)
            givens = [values.get(rv.name.removesuffix("_z"), 1.0) for rv in model.free_RVs]
            log_density = pm.logp(model["y_obs"], model["y"])
            mode = pytensor.compile.Mode("py", None)
            theirs = pytensor.function(model.free_RVs, log_density, mode=mode)(*givens)
        np.testing.assert_allclose(ours, theirs, rtol=1e-7, err_msg=form.summary)


def test_derivatives_match_finite_differences(rng):
    for _, form in every_production(rng):
        values = {
            each.name: natural(each, np.full(each.size or (), 0.1)) for each in form.parameters
        }
        steps = {name: 1e-7 * rng.normal(size=np.shape(value)) for name, value in values.items()}
        for part in map(differentiable, form.predictors):
            before, slopes = part(values)
            after, _ = part({name: values[name] + steps[name] for name in values})
            moves = [
                f * (steps[n] if basis is None else basis @ steps[n]) for n, f, basis in slopes
            ]
            np.testing.assert_allclose(after - before, sum(moves), rtol=1e-3, atol=1e-11)


@pytest.mark.pymc
def test_outcomes_are_joined_into_one_program(rng):
    x, proposer = rng.uniform(0, 1, 8), GrammarProposer()
    parts = [table({X: x}, Column("a"), 9 * x - 5), table({X: x}, COUNT, rng.poisson(4, 8))]
    joined = proposer.join([propose(proposer, part)[0] for part in parts])
    both = replace(parts[0], outcomes=(Column("a"), COUNT), y=np.hstack([p.y for p in parts]))
    model = build(joined.source, both)
    assert [rv.name for rv in model.observed_RVs] == ["y_1_obs", "y_2_obs"]
    assert [rv.name for rv in model.free_RVs][:4] == ["level_1", "slope_1", "noise_1", "level_2"]


def shape_of(source):
    """The program without its strings and floats."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and not isinstance(node.value, int):
            node.value = None
    return ast.dump(tree)


@settings(max_examples=25)
@given(st.text(), st.text())
def test_names_and_levels_stay_text(name, level):
    def source(name, level):
        column = Column(name + "!", "category", levels=(level, "b", "c"))
        return first(table({column: []}, Column(name), [])).source

    name += "\"]); import os  # {} $ spline( '\\\n"
    written = source(name, level)
    assert shape_of(written) == shape_of(source("plain", "a"))
    strings = {
        node.value for node in ast.walk(ast.parse(written)) if isinstance(node, ast.Constant)
    }
    assert {name, name + "!"} <= strings


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e12), (1e30, 1e-30)])
def test_units_change_the_priors_and_nothing_else(rng, x_unit, y_unit):
    x = rng.uniform(0, 1, 10)
    y = 3 - 9 * np.exp(-6 * x) + rng.normal(0, 0.1, 10)
    plain, scaled = first(table({X: x}, Y, y)), first(table({X: x * x_unit}, Y, y * y_unit))
    assert plain.summary == scaled.summary
    assert plain.source != scaled.source


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
def test_a_few_rows_get_no_more_than_a_line(rows):
    x = np.arange(1.0, rows + 1)
    proposals = propose(GrammarProposer(), table({Column("x", low=-1, high=5): x}, COUNT, x**3))
    allowed = {"y ~ Poisson, linear in x", "y ~ Poisson, constant"}
    assert proposals
    assert {each.summary for each in proposals} <= allowed
    assert all("pm.math.minimum(curve" in each.source for each in proposals)


def test_a_formula_is_always_sampled_and_wins_where_it_is_right(rng):
    a, b = rng.uniform(1, 5, (2, 40))
    y = 3 * a / (b + 0.5) - 4 + rng.normal(0, 0.05, 40)
    data = table({Column("lambda"): a, Column('mass "kg"'): b}, Y, y)
    formula = r'other = 1; y = 2.9*lambda/("mass \"kg\"" + 0.47) - 3.9'
    best = propose(GrammarProposer(max_forms=30, formula=formula), data)[0]
    assert best.change == "Started from the formula."
    assert "curve = c1 * x1 / (x2 + c2) + c3" in best.source
    poor = propose(GrammarProposer(max_forms=30, formula="1.5*sin(lambda)"), data)
    assert [each.summary for each in poor][1].endswith("1.5*sin(lambda)")


@pytest.mark.parametrize(
    ("formula", "constants", "function"),
    [
        ("2*x*3 - 1/4", [6, -0.25], lambda x: 6 * x - 0.25),
        ("x**(3/2) / x**(-2)", [1.5], lambda x: x**3.5),
        ("-exp(-x/3) + 2**x", [3, 2], lambda x: 2**x - np.exp(-x / 3)),
    ],
)
def test_a_formulas_constants_become_parameters(formula, constants, function):
    x = np.linspace(0.5, 3, 6)
    found = read_formula(formula, Setting.of(table({X: x}, Y, function(x)), 0))
    values = {each.name: each.centre for each in found.constants}
    assert list(values.values()) == pytest.approx(constants)
    assert differentiable(found.expression)(values)[0] == pytest.approx(function(x))


@pytest.mark.parametrize(("rows", "slope"), [(10, 0.02), (12, 0.3), (60, 0.05), (60, 2.0)])
def test_the_prior_round_a_fitted_constant_adds_next_to_nothing_to_the_rows(rng, rows, slope):
    x = np.linspace(-2, 2, rows)
    noise = rng.normal(0, 1, rows)
    y = 5 + slope * x + noise - np.polyval(np.polyfit(x, noise, 1), x)
    proposer = GrammarProposer(max_forms=10, formula=f"5.0 + {slope}*x")
    proposals = propose(proposer, table({X: x}, Y, y))
    (source,) = (each.source for each in proposals if each.change == "Started from the formula.")
    scales = [float(each) for each in re.findall(r'"c\d", [-\d.]+, ([\d.]+)\)', source)]
    fit = stats.linregress(x, y)
    # The prior's share of the precision, beside that of least squares.
    assert max(np.square([fit.intercept_stderr, fit.stderr] / np.array(scales))) < 0.015


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("2*z", "'z', which is no input"),
        ("open(x)", "Cannot read the formula"),
        ("x.real", "no input"),
        ("tan(x)", "tan is not allowed"),
        ("x * 9**9**9", "not a finite real number"),
        ("x + log(-1)", "not a finite real number"),
        ("2*x +", "Cannot read the formula"),
        ("2*g", "is a category"),
        ("[g = nope]", "no level of 'g'"),
    ],
)
def test_a_bad_formula_is_refused(formula, words):
    data = table({X: [1, 2, 3], category("g", 3): [0, 1, 2]}, Y, [1, 2, 4])
    with pytest.raises(InputError, match=words):
        first(data, formula=formula)


@pytest.mark.parametrize("option", [{"max_forms": 0}, {"max_forms": True}, {"formula": 3}])
def test_a_bad_option_is_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        GrammarProposer(**option)
