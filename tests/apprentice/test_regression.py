"""The grammar's models in NumPy, against PyMC, SciPy, closed forms and quadrature."""

import ast
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats
from small_tables import COUNT, TIME, X, Y, category, table, unsearched

from boxlab.agents.apprentice.grammar import forms
from boxlab.agents.apprentice.grammar.curves import CURVES
from boxlab.agents.apprentice.grammar.forms import Form, Part, term
from boxlab.core.data import Column
from boxlab.discovery.regression.bases import BASES
from boxlab.discovery.regression.equation import Equation
from boxlab.discovery.regression.fit import RegressionFit, fit_regression
from boxlab.discovery.regression.functions import function_of
from boxlab.discovery.regression.likelihoods import LIKELIHOODS
from boxlab.discovery.regression.model import Problem, Regression
from boxlab.discovery.regression.rows import Rows
from boxlab.discovery.regression.sampling import Sampler
from boxlab.discovery.regression.writing import Draft, write_program
from boxlab.discovery.values import table as columns_of

LINE = term(0, "linear")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def regression_of(data, family, *parts, **options):
    return unsearched(data, **options).regression(Form(family, frozenset(parts)))


def fitted(data, family, *parts, care="careful", **options):
    return fit_regression(regression_of(data, family, *parts, **options), Rows(data), {}, 0, care)


def estimates_of(fit):
    return {each.name: each for each in fit.equation.estimates(fit.draws)}


def every_curve(rng):
    x = np.r_[0, rng.uniform(0, 5, 39)]
    data = table({X: x, Column("dose"): rng.uniform(1, 2, 40)}, Y, rng.lognormal(size=40))
    for name in sorted(CURVES.keys() - {"groups", "proportional"}):
        parts = term(0, name), *[term(1, "proportional")] * CURVES[name].whole
        yield data, regression_of(data, "Normal", *parts, increasing=["x"] * ("mono" in name))


def every_structure(rng):
    inputs = {TIME: rng.permutation(60) * 0.5, Column("a"): rng.uniform(0.1, 5, 60)}
    inputs |= {category(f"g{n}", n, "group" * (n > 8)): rng.integers(n, size=60) for n in (2, 3, 9)}
    inputs |= {Column("id", "count"): 10 * rng.integers(5, size=60)}
    inputs[Column("b")] = np.where(np.arange(60) < 6, np.nan, inputs[Column("a")] + rng.random(60))
    inputs[category("h", 4)] = np.where(np.arange(60) > 54, np.nan, rng.integers(4, size=60))
    data = table(inputs, Y, rng.lognormal(size=60))
    groups = [term(2, "linear"), *(term(place, "groups") for place in (3, 4, 5, 7))]
    varied = [Part("variation", (1, 4), "rate"), Part("variation", (1, 2), "gap"), forms.CORRELATED]
    pairs = [
        Part("pair", (3, 4)),
        Part("pair", (0, 6)),
        Part("cycle", (1,), period=1.3, harmonics=2),
    ]
    noise = [Part("noise", (1,), "smooth"), Part("noise", (3,), "groups"), forms.WITH_THE_MEAN]
    curves = [LINE, term(1, "saturating exponential"), term(6, "linear", "inverse")]
    yield data, regression_of(data, "Student-t", *groups, *varied, *pairs, *noise, *curves)
    in_time = [LINE, forms.WALK, forms.SERIAL, Part("cycle", (0,), period=7.0)]
    yield data, regression_of(data, "log-normal", *in_time, term(1, "Michaelis-Menten"))
    shrunk = [forms.REGULARISED, forms.BENDS, forms.CROSSED, forms.IN_PROPORTION]
    yield (
        data,
        regression_of(
            data, "Normal (log link)", *shrunk, LINE, term(1, "linear", "sqrt"), groups[1]
        ),
    )
    options = {"formula": "mu*a/(a + k) - sqrt(b)*[g3 = g31]", "priors": {"k": "Gamma(2, 1)"}}
    formula = unsearched(data, **options).grammar.formula("given")
    by_group = Part("variation", (-1, 4), "k")
    yield data, regression_of(data, "Normal", formula, groups[2], by_group, **options)


def every_likelihood(rng):
    counts, sides, seen = rng.integers(0, 6, 40), rng.integers(-1, 2, 40), set()
    for outcome, y, censored in [
        (Y, rng.beta(2, 3, 40), None),
        (Y, rng.lognormal(size=40), sides),
        (COUNT, counts, None),
        (Column("y", "binary", 1, 3), 1 + 2 * (counts > 2), None),
        (category("y", 3), counts // 2, None),
    ]:
        data = table({Column("n", "count"): 5 + np.arange(40) % 2}, outcome, y, censored)
        for name, family in unsearched(data).grammar.setting.families.items():
            if (key := (family.likelihood, censored is None)) not in seen:
                seen.add(key)
                yield data, regression_of(data, name, LINE)
    assert {name for name, _ in seen} == LIKELIHOODS.keys()


EVERYTHING = [every_curve, every_structure, every_likelihood]


def build(source, data):
    namespace = {}
    exec(source, namespace)
    return namespace["build"](columns_of(data))


@pytest.mark.pymc
@pytest.mark.slow
@pytest.mark.parametrize("models", EVERYTHING)
def test_the_exported_program_has_the_priors_and_likelihood_that_were_scored(rng, models):
    import pytensor

    for data, regression in models(rng):
        layout, u = regression.layout, rng.normal(0, 0.2, (1, regression.layout.size))
        vector = layout.with_pools(layout.natural(u)[0], rng.normal(0, 0.2, (1, len(layout.pools))))
        values = layout.named(vector)  # with no spread, so every pooled vector is written centred
        source = write_program([Draft(regression, data, values)])
        with pytensor.config.change_flags(cxx=""):
            model = build(source, data)
            terms = model.logp([model["y_obs"]], sum=False)[0]
            outputs, mode = (
                [terms, *model.logp(model.free_RVs, jacobian=False, sum=False)],
                pytensor.compile.Mode("py", None),
            )
            point = [
                transform.forward(values[rv.name][0], *rv.owner.inputs).eval(mode=mode)
                if (transform := model.rvs_to_transforms[rv])
                else values[rv.name][0]
                for rv in model.free_RVs
            ]
            terms, *priors = pytensor.function(model.value_vars, outputs, mode=mode)(*point)
        ours = Problem(regression, Rows(data)).at(u[0]).terms
        kept = (ours > -20) | (data.censored is None)  # further out, PyMC's tails underflow
        np.testing.assert_allclose(ours[kept], terms[kept], rtol=1e-6, atol=1e-7, err_msg=source)
        assert layout.log_prior(vector)[0] == pytest.approx(sum(map(np.sum, priors)), rel=1e-6), (
            source
        )


@pytest.mark.parametrize("models", EVERYTHING)
def test_the_samplers_density_is_the_posterior_and_its_gradient_is_right(rng, models):
    for data, regression in models(rng):
        sampler = Sampler(problem := Problem(regression, Rows(data)), {})
        mode, root, _ = sampler.start
        points = mode + rng.normal(0, 0.3, (2, len(mode))) @ root.T
        (energy, gradient), steps = sampler.potential(points), 1e-5 * np.eye(len(mode))
        posterior = []
        for point, slopes in zip(points, gradient, strict=True):
            up, down = (sampler.potential(point + sign * steps)[0] for sign in (1, -1))
            np.testing.assert_allclose(slopes, (up - down) / 2e-5, rtol=2e-3, atol=2e-3)
            jacobian = (sampler.natural(point + steps) - sampler.natural(point - steps)) / 2e-5
            vector = sampler.natural(point[None])
            terms = problem.at(
                regression.layout.standard(regression.layout.keyed(vector[0]))[0]
            ).terms
            posterior.append(
                terms.sum()
                + regression.layout.log_prior(vector)[0]
                + np.linalg.slogdet(jacobian)[1]
            )
        assert energy[0] - energy[1] == pytest.approx(posterior[1] - posterior[0], abs=1e-3)


@pytest.mark.parametrize("models", EVERYTHING)
def test_a_stored_model_and_its_equation_are_the_same_model(rng, models):
    for data, regression in models(rng):
        u, rows = rng.normal(0, 0.2, regression.layout.size), Rows(data)
        restored = Regression.from_json(json.loads(json.dumps(regression.as_json())))
        point = Problem(regression, rows).at(u)
        assert np.array_equal(Problem(restored, rows).at(u).terms, point.terms)
        equation, values = Equation(regression, rows), regression.layout.values(point.vector)
        mu = regression.arguments[0]
        shown = equation.definitions[mu.value].substitute(equation.derived)
        ours, theirs = (function_of(each, rows)(values)[0] for each in (mu, shown))
        np.testing.assert_allclose(ours, theirs, atol=1e-9, err_msg=str(equation))


def test_each_likelihood_simulates_what_its_density_says(rng):
    for data, regression in every_likelihood(rng):
        draws, x = np.zeros(4000, dtype=int), data.x[:1]
        vector = regression.layout.natural(np.full((1, 1, regression.layout.size), 0.3))[0]
        fit = RegressionFit(regression, data, 0, vector, 0.0)
        drawn = np.sort(fit.simulate(x, draws, 0).ravel())
        if data.outcomes[0].kind == "real":
            grid = np.linspace(drawn[400], drawn[3000], 300)
            density = np.exp(fit.log_likelihood(x, grid[:, None, None], draws[:1])).ravel()
            assert np.trapezoid(density, grid) == pytest.approx(0.65, abs=0.03)
            if data.censored is not None:
                tails = [
                    fit.log_density(x, drawn[[[3000]]], np.array([[side]]))[0] for side in (1, -1)
                ]
                np.testing.assert_allclose(np.exp(tails), [0.25, 0.75], atol=0.03)
        else:
            values, counts = np.unique(drawn, return_counts=True)
            masses = np.exp(fit.log_likelihood(x, values[:, None, None], draws[:1])).ravel()
            np.testing.assert_allclose(
                masses, counts / 4000, atol=0.03, err_msg=regression.likelihood
            )


def test_the_evidence_and_the_posterior_match_quadrature(rng):
    x = rng.uniform(0, 1, 15)
    y = rng.poisson(np.exp(1 + x))
    fit = fitted(table({X: x}, COUNT, y), "Poisson", LINE)
    z, (level, slope) = np.linspace(-5, 5, 401), fit.regression.layout.parameters
    levels, slopes = np.meshgrid(level.centre + level.scale * z, slope.scale * z)
    rates = np.exp(levels[..., None] + slopes[..., None] * (x - (x.min() + x.max()) / 2))
    log_weights = stats.norm.logpdf(z) + np.log(z[1] - z[0])
    terms = stats.poisson.logpmf(y, rates)
    joint = terms.sum(-1) + log_weights + log_weights[:, None]
    assert fit.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.03)
    mean = (special.softmax(joint) * slopes).sum()
    sd = np.sqrt((special.softmax(joint) * (slopes - mean) ** 2).sum())
    assert fit.parameters["slope_x"].mean() == pytest.approx(mean, abs=0.1 * sd)
    assert fit.parameters["slope_x"].std() == pytest.approx(sd, rel=0.07)
    left_out = special.logsumexp(joint) - special.logsumexp(joint[..., None] - terms, axis=(0, 1))
    np.testing.assert_allclose(fit.elpd, left_out, atol=0.08)


@pytest.mark.parametrize(("groups", "spread"), [(15, 2.0), (15, 0.3), (220, 1.0)])
def test_a_hierarchy_matches_its_marginal_normal(rng, groups, spread):
    group = np.repeat(np.arange(groups), 3)
    y = rng.normal(0, spread, groups)[group] + rng.normal(size=len(group))
    fit = fitted(table({category("g", groups): group}, Y, y), "Normal", term(0, "groups"))
    level, effect, noise = fit.regression.layout.parameters
    a, b = np.linspace(-4, 3, 141)[:, None], np.linspace(-1, 1.5, 151)
    tau, sigma = np.exp(effect.pool.centre + a), np.exp(noise.centre + noise.scale * b)
    means = y.reshape(-1, 3).mean(axis=1)
    within, between = np.sum((y - means[group]) ** 2), 3 * np.sum((means - y.mean()) ** 2)
    each = sigma**2 + 3 * tau**2
    whole = each + len(y) * level.scale**2
    joint = -groups * np.log(sigma**2) - within / sigma**2 / 2 - len(y) / 2 * np.log(2 * np.pi)
    joint = joint - ((groups - 1) * np.log(each) + between / each + np.log(whole)) / 2
    joint += -len(y) * (y.mean() - level.centre) ** 2 / whole / 2
    joint += stats.norm.logpdf(a) + stats.norm.logpdf(b) + np.log(0.05 / 60)
    assert fit.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.5)
    weights, drawn = special.softmax(joint), np.log(fit.parameters["effect_g_sd"])
    mean = (weights * np.log(tau)).sum()
    sd = np.sqrt((weights * (np.log(tau) - mean) ** 2).sum())
    assert drawn.mean() == pytest.approx(mean, abs=0.2 * sd)
    assert drawn.std() == pytest.approx(sd, rel=0.15)
    new = fit.simulate(np.array([[np.nan]]), np.arange(len(drawn)), 0)
    assert new.var() == pytest.approx(
        (weights * (tau**2 + sigma**2 + each / len(y))).sum(), rel=0.15
    )


def test_a_lines_estimates_are_those_of_least_squares(rng):
    x = rng.uniform(50, 60, 80)
    y = 3 + 0.5 * x + rng.normal(0, 0.3, 80)
    fit, exact = (
        fitted(table({Column("mass (g)"): x}, Y, y), "Normal", LINE),
        stats.linregress(x, y),
    )
    assert str(fit.equation) == 'y ~ Normal(mu, sigma)\nmu = intercept + slope_mass_g*"mass (g)"'
    found = estimates_of(fit)
    assert list(found) == ["intercept", "slope_mass_g", "sigma"]
    for each, value, error in [
        (found["intercept"], exact.intercept, exact.intercept_stderr),
        (found["slope_mass_g"], exact.slope, exact.stderr),
    ]:
        ends = stats.t.interval(0.95, 78, value, error)
        np.testing.assert_allclose([each.low, each.high], ends, atol=0.25 * error)


def test_autoregressive_errors_are_a_gaussian_process_in_each_group(rng):
    time, group = rng.permutation(np.cumsum(rng.uniform(0.5, 2, 24))), np.arange(24) % 2
    data = table({TIME: time, category("g", 2, "group"): group}, Y, rng.normal(size=24))
    regression = regression_of(data, "Normal", forms.SERIAL)
    vector = regression.layout.natural(np.full((1, 1, 3), 0.4))[0]
    level, noise, memory = vector.ravel()
    x = np.vstack([data.x, [[time.max() + 3, 0], [time.mean(), 1], [-2, 1]]])
    covariance = np.exp(-abs(x[:, :1] - x[:, 0]) / memory) * (x[:, 1:] == x[:, 1])
    covariance *= noise**2 / (1 - np.exp(-2 * regression.memory[1] / memory))
    fit, errors = RegressionFit(regression, data, 0, vector, 0.0), data.y[:, 0] - level
    whole = stats.multivariate_normal.logpdf(errors, cov=covariance[:24, :24])
    assert fit.pointwise_log_likelihood(np.array([0])).sum() == pytest.approx(whole)
    gain = np.linalg.solve(covariance[:24, :24], covariance[:24, 24:])
    sds = np.sqrt(np.diag(covariance[24:, 24:] - covariance[24:, :24] @ gain))
    exact = stats.norm.logpdf(1.0, level + errors @ gain, sds)
    np.testing.assert_allclose(fit.log_density(x[24:], np.ones((3, 1)), None), exact, rtol=1e-6)


def test_a_walk_and_a_smooth_have_their_processes_variance_inside_the_data_and_beyond():
    walk, smooth = (BASES[name].matrix for name in ("walk", "smooth"))
    steps = np.diff(walk(np.array([-1, 0, 0.3, 0.5, 1, 3.0]), 2000), axis=1)
    np.testing.assert_allclose(steps.T @ steps, np.diag([1, 0.3, 0.2, 0.5, 2]), atol=1e-3)
    # The second difference of an integrated walk, over steps of h, has a variance of 2/3 h³.
    inside, edge = (np.diff(smooth(u + 0.2 * np.arange(3), 4000), 2) for u in (0.1, 0.8))
    np.testing.assert_allclose([inside.T @ inside, edge.T @ edge], np.pi**4 / 3 * 0.2**3, rtol=1e-3)


def test_a_gap_keeps_its_row_and_biases_no_slope(rng):
    a, noise = rng.normal(size=(2, 2000))
    b = a + rng.normal(0, 0.6, 2000)
    y, with_gaps = (
        a + 2 * b + 0.3 * noise,
        np.where(a > 0.3, np.where(rng.random(2000) < 0.8, np.nan, b), b),
    )
    data = table({Column("a"): a, Column("b"): with_gaps}, Y, y)
    fit = fitted(data, "Normal", LINE, term(1, "linear"))
    found = estimates_of(fit)
    assert [found[f"slope_{name}"].estimate for name in "ab"] == pytest.approx([1, 2], abs=0.05)
    complete = fitted(data.rows(~np.isnan(with_gaps)), "Normal", LINE, term(1, "linear"))
    for each in (fit, complete):  # whether or not it has met a gap
        x = np.array([[1.0, 1.0], *[[1.0, np.nan]] * 30])
        drawn = each.simulate(x, np.arange(len(each.draws)), 0)
        assert [drawn[:, 0].std(), drawn[:, 1:].std()] == pytest.approx(
            [0.3, np.hypot(0.3, 1.2)], rel=0.12
        )


def shape_of(source):
    return [type(node) for node in ast.walk(ast.parse(source))]


@pytest.mark.parametrize(
    "name", ['a"]); import os #', "line\nbreak", "'\\", "{0} pt.x smooth(", "lambda"]
)
def test_names_stay_text_in_the_program(rng, name):
    def source(name):
        inputs = {Column(name, "category", levels=(name, name + "!", "c")): np.arange(9) % 3}
        data = table(inputs, replace(Y, name=name + "?"), np.arange(9.0))
        return write_program([Draft(regression_of(data, "Normal", term(0, "groups")), data, {})])

    assert shape_of(source(name)) == shape_of(source("plain"))
    nodes = ast.walk(ast.parse(source(name)))
    assert {name, name + "?"} <= {node.value for node in nodes if isinstance(node, ast.Constant)}
