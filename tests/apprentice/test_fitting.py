"""The harness's numbers, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, interpolate, special, stats

from boxlab.core.data import Column, Dataset
from boxlab.discovery.fit import Fitter, worker_for

pytestmark = pytest.mark.pymc

# Normal(0, 2) priors and unit noise, so that the outcomes are jointly Gaussian.
LINE = """
import pymc as pm

def build(data):
    with pm.Model() as model:
        x = pm.Data("x", data["x"])
        y = pm.Data("y", data["y"])
        level = pm.Normal("level", 0.0, 2.0)
        slope = pm.Normal("slope", 0.0, 2.0)
        pm.Normal("y_obs", level + slope * x, 1.0, observed=y, shape=y.shape)
    return model
"""
SLOPE, LIKELIHOOD = 'pm.Normal("slope", 0.0, 2.0)', 'pm.Normal("y_obs", level + slope * x, 1.0,'
ALL = np.arange(2000)


def fitter(x, y, kind="real", source=None):
    inputs = (source or Column("x"),)
    return Fitter(Dataset(inputs, (Column("y", kind),), np.c_[x], np.c_[y]), trusted=True)


def exact_evidence(x, y):
    if not len(x):
        return 0.0
    return stats.multivariate_normal(cov=4 + 4 * np.outer(x, x) + np.eye(len(x))).logpdf(y)


def exact_loo(x, y):
    others = [exact_evidence(np.delete(x, row), np.delete(y, row)) for row in range(len(x))]
    return exact_evidence(x, y) - np.array(others)


def line_data(rows):
    rng = np.random.default_rng(rows)
    x = rng.uniform(-2, 2, rows)
    return x, rng.normal(1 + x)


@pytest.mark.parametrize("rows", [3, 600])
def test_screening_is_exact_for_a_gaussian(rows):
    x, y = line_data(rows)
    assert fitter(x, y).screen(LINE).score == pytest.approx(exact_evidence(x, y), abs=2e-3)


def test_a_critic_gets_some_rows_of_a_large_table_under_the_posterior_of_all(monkeypatch):
    monkeypatch.setattr("boxlab.discovery.fit.CRITICISED_ROWS", 200)
    sample = fitter(*line_data(600)).sample(LINE).posterior_sample()
    level, slope = (sample.parameters[name][:, None] for name in ("level", "slope"))
    mean = level + slope * sample.data.x[:, 0]
    assert mean.shape == (1000, 200)
    assert level.std() == pytest.approx(600**-0.5, rel=0.1)
    np.testing.assert_allclose(sample.log_likelihood, stats.norm.logpdf(sample.data.y[:, 0], mean))
    assert (sample.replicates[..., 0] - mean).std() == pytest.approx(1, abs=0.01)


def test_psis_loo_matches_the_closed_form():
    x, y = line_data(16)
    fit = fitter(x, y).sample(LINE)
    np.testing.assert_allclose(fit.elpd, exact_loo(x, y), atol=0.1)
    assert (fit.diagnostics["refitted_rows"], fit.diagnostics["divergences"]) == (0, 0)
    assert fit.diagnostics["ess"] > 500
    assert not list(fit.cautions())


@pytest.mark.parametrize(
    ("x", "y"),
    [([2.0], [3.0]), ([0.0, 0.1, 6.0], [0.5, 1.0, 9.0]), ([0, 0.5, 1, 1.5, 3], [0, 0, 0, 0, 10])],
)
def test_rows_with_a_bad_pareto_k_are_refitted(x, y):
    fit = fitter(x, y).sample(LINE)
    assert fit.diagnostics["refitted_rows"] >= 1
    np.testing.assert_allclose(fit.elpd, exact_loo(x, y), atol=0.25)


def test_a_constrained_parameter_keeps_its_jacobian():
    source = LINE.replace('pm.Normal("level", 0.0, 2.0)', 'pm.Gamma("level", 2.0, 0.5)')
    source = source.replace(LIKELIHOOD, 'pm.Poisson("y_obs", level,')
    sample = fitter([0.0, 0.0], [1, 0], "count").sample(source).posterior_sample()
    level, slope = sample.parameters["level"], sample.parameters["slope"]
    posterior = stats.gamma(2 + 1, scale=1 / (0.5 + 2))
    assert (level.mean(), level.std()) == pytest.approx((posterior.mean(), posterior.std()), 0.1)
    stated = stats.gamma.logpdf(level, 2, scale=2) + stats.norm.logpdf(slope, 0, 2)
    np.testing.assert_allclose(sample.log_prior, stated, rtol=1e-6)
    terms = stats.poisson.logpmf([1, 0], level[:, None])
    np.testing.assert_allclose(sample.log_likelihood, terms, rtol=1e-6)


@pytest.mark.parametrize(
    "effects",
    [
        'pm.Normal("slope", 0.0, spread, shape=20)',
        'spread * pm.Normal("slope", 0.0, 1.0, shape=20)',
    ],
)
def test_group_effects_match_quadrature_whether_centred_or_not(effects):
    rng, group = np.random.default_rng(0), np.arange(60) % 20
    y = rng.normal(1.5 * rng.normal(size=20)[group])
    source = LINE.replace(SLOPE, effects).replace("slope * x", "slope[x]")
    source = source.replace("slope =", 'spread = pm.HalfNormal("spread", 5.0)\n        slope =')
    spreads, same = np.linspace(0.01, 5, 100), group[:, None] == group

    def joint(rows):
        covariances = (4 + each**2 * same + np.eye(60) for each in spreads)
        terms = [
            stats.multivariate_normal.logpdf(y[rows], cov=c[rows][:, rows]) for c in covariances
        ]
        return terms + stats.halfnorm.logpdf(spreads, scale=5) + np.log(spreads[1] - spreads[0])

    own = fitter(group, y, source=Column("x", "category", levels=tuple(map(str, range(20)))))
    posterior, fit = joint(np.arange(60)), own.sample(source)
    assert own.screen(source).score == pytest.approx(special.logsumexp(posterior), abs=0.5)
    mean = special.softmax(posterior) @ spreads
    assert fit.parameters["spread"].mean() == pytest.approx(mean, rel=0.04)
    # From seed to seed, the worst row's term has a standard deviation of 0.1.
    elpd = np.mean([replace(own, seed=seed).sample(source).elpd for seed in range(4)], axis=0)
    for row in (0, np.argmin(elpd)):
        exact = special.logsumexp(posterior) - special.logsumexp(joint(np.arange(60) != row))
        assert elpd[row] == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize(("noise", "scale"), [(0.4, 1), (5.0, 10)])
def test_a_density_on_a_count_is_scored_as_the_mass_of_its_interval(noise, scale):
    x, y = np.arange(8.0), scale * np.array([0, 1, 3, 3, 4, 6, 6, 7])
    source = LINE.replace("x, 1.0,", f"x, {noise},")
    sample = fitter(x, y, "count").sample(source).posterior_sample()
    mean = sample.parameters["level"][:, None] + sample.parameters["slope"][:, None] * x
    mass = stats.norm.cdf(y + 0.5, mean, noise) - stats.norm.cdf(y - 0.5, mean, noise)
    np.testing.assert_allclose(sample.log_likelihood, np.log(mass), atol=0.03)
    assert np.array_equal(sample.replicates, sample.replicates.round())


SIMULATED = {
    "zero-inflated": 'pm.ZeroInflatedPoisson("y_obs", 0.6, pm.math.exp(level + slope * x),',
    "ordinal": 'pm.OrderedLogistic("y_obs", slope * x, level + [0.0, 1.0, 3.0], compute_p=False,',
    "mixture": 'pm.Mixture("y_obs", [0.7, 0.3], '
    "pm.Poisson.dist(pm.math.exp((slope * x)[:, None] + level * [0.0, 1.0])),",
    "drawn one by one": 'pm.DiscreteWeibull("y_obs", pm.math.sigmoid(level + slope * x), 1.5,',
}


@pytest.mark.parametrize(
    "likelihood",
    [
        pytest.param(text, id=name, marks=[] if name == "zero-inflated" else pytest.mark.slow)
        for name, text in SIMULATED.items()
    ],
)
def test_simulated_outcomes_follow_the_density(likelihood):
    x, y = np.linspace(0, 1, 12), np.array([0, 0, 1, 0, 2, 1, 0, 3, 2, 0, 3, 3])
    fit = fitter(x, y, "count").sample(LINE.replace(LIKELIHOOD, likelihood))
    new, values, draws = np.array([[0.2], [0.9]]), np.arange(4.0), ALL[::2]
    terms = fit.log_likelihood(new, np.repeat(values, 2).reshape(4, 2, 1), draws)
    frequency = (fit.simulate(new, draws, 0)[..., 0] == values[:, None, None]).mean(axis=1)
    np.testing.assert_allclose(np.exp(terms).mean(axis=1), frequency, atol=0.05)
    assert fit.diagnostics["ess"] > 200


def test_outcomes_that_repeat_each_get_their_own_likelihood():
    x, y = np.linspace(0, 1, 12), np.array([0, 0, 1, 0, 2, 1, 0, 3, 2, 0, 3, 3])
    source = LINE.replace(LIKELIHOOD, 'pm.Poisson("y_obs", pm.math.exp(level + slope * x),')
    fit = fitter(x, y, "count").sample(source)
    new, draws = np.array([[0.2], [0.5], [0.9]]), ALL[:7]
    tables = np.random.default_rng(0).poisson([0, 1, 9], (40, 3)).astype(float)
    rates = np.exp(
        fit.parameters["level"][draws, None] + np.outer(fit.parameters["slope"][draws], new)
    )
    terms = fit.log_likelihood(new, tables[..., None], draws)
    np.testing.assert_allclose(terms, stats.poisson.logpmf(tables[:, None], rates), rtol=1e-6)


def test_log_density_matches_quadrature_under_noise_that_varies():
    x, y = np.array([0.0, 1, 2, 1, 0.5]), np.array([0.3, 1.2, 4.0, 0.8, 1.1])
    source = LINE.replace(SLOPE, "1").replace(
        LIKELIHOOD, 'pm.Gamma("y_obs", mu=pm.math.exp(level + 0.0 * x), sigma=0.5 + x,'
    )

    def evidence(x, y):
        def joint(level):
            shape = (np.exp(level) / (0.5 + x)) ** 2
            terms = stats.gamma.pdf(y, shape, scale=np.exp(level) / shape)
            return stats.norm.pdf(level, 0, 2) * terms.prod()

        return integrate.quad(joint, -3, 3)[0]

    terms = (
        fitter(x, y).sample(source).log_likelihood(np.array([[1.5]]), np.full((1, 1, 1), 2), ALL)
    )
    exact = evidence(np.append(x, 1.5), np.append(y, 2)) / evidence(x, y)
    assert np.exp(terms).mean() == pytest.approx(exact, rel=0.04)


# As the grammar of the first format wrote them, whose folders keep only their programs' source.
STORED = """
import pymc as pm
import pytensor.tensor as pt

def spline(u, steps, size):
    distance = abs(pt.clip(u, 0, 1)[:, None] * (size - 3) + 1 - pt.arange(size))
    basis = (pt.maximum(2 - distance, 0) ** 3 - 4 * pt.maximum(1 - distance, 0) ** 3) / 6
    heights = pt.cumsum(steps)
    return basis @ (heights - heights.mean())

def build(data):
    with pm.Model() as model:
        x1 = pm.Data("x1", data["x"])
        x2 = pm.Data("x2", data["id"])

        y_1 = pm.Data("y_1", data["size"])
        effect2_1 = pm.Normal("effect2_1", 0.0, 50.0, shape=7)
        labels2 = [20.0, 24.0, 25.0, 38.0, 41.0, 60.0]
        group2 = (pt.eq(x2[:, None], labels2) * pt.arange(1, 7)).sum(axis=1)
        pm.Normal("y_1_obs", effect2_1[group2], 0.2, observed=y_1, shape=y_1.shape)

        y_2 = pm.Data("y_2", data["grade"] - 1)
        steps1_2 = pm.Normal("steps1_2", 0.0, 1.0, shape=6)
        gaps_2 = pm.LogNormal("gaps_2", 0.0, 1.0, shape=1)
        curve_2 = spline(x1 / 2.0, steps1_2, 6)
        cuts = pt.concatenate([pt.zeros(1), pt.cumsum(gaps_2)])
        pm.OrderedLogistic("y_2_obs", curve_2, cuts, compute_p=False, observed=y_2, shape=y_2.shape)
    return model
"""


@pytest.mark.slow
def test_a_stored_program_of_our_own_is_fitted_where_nothing_can_be_confined(monkeypatch, request):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.delenv("BOXLAB_UNCONFINED", raising=False)
    worker_for(True).close()
    request.addfinalizer(worker_for(True).close)
    rng, labels = np.random.default_rng(0), np.repeat([20, 24, 25, 38, 41, 60], 3)
    x, y = np.c_[np.linspace(0, 2, 18), labels], np.c_[rng.normal(labels, 0.2), 1 + labels % 3]
    inputs, grade = (Column("x"), Column("id", "count")), Column("grade", "count", 1)
    fit = Fitter(Dataset(inputs, (Column("size"), grade), x, y), trusted=True).sample(STORED)
    effects, steps, gaps = (fit.parameters[name] for name in ("effect2_1", "steps1_2", "gaps_2"))
    assert effects.mean(axis=0)[1:] == pytest.approx(y[:, 0].reshape(6, 3).mean(axis=1), abs=0.02)

    new, sizes = np.array([[0.3, 24], [1.7, 99]]), np.array([24.1, 3.0])
    heights = steps.cumsum(axis=1) - steps.cumsum(axis=1).mean(axis=1, keepdims=True)
    curve = interpolate.BSpline(np.arange(-3, 7) / 3, heights.T, 3)(new[:, 0] / 2).T
    middle = special.expit(curve) - special.expit(curve - gaps)
    exact = stats.norm.logpdf(sizes, effects[:, [2, 0]], 0.2) + np.log(middle)
    (terms,) = fit.log_likelihood(new, np.c_[sizes, [2, 2]][None], ALL)
    np.testing.assert_allclose(terms, exact, rtol=1e-6)
