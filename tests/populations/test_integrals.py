"""Random effects that are not linear, against brute force and published figures."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import stats
from scipy.special import logsumexp

import boxlab
from boxlab.model.cubature import Rule
from boxlab.model.marginal import program_with
from boxlab.model.spaces import DeclaredSpace

GRID = np.linspace(-8, 8, 8001)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
X = np.array([0.2, 0.5, 0.8, 1.0])


def program_of(model, shared=(), own=()):
    space = DeclaredSpace({"x": (0.0, 1.0)})
    return program_with(model, space.columns, [0.25], ["y"], own, {"s": shared} if shared else None)


def unit(program, x, rule):
    packed, x = program.packed(len(x), 0, rule), np.array(x)[:, None]
    return packed, packed.row(x, x[:0], x[:0])


def test_the_linearisation_gives_popeds_figures_for_warfarin():
    values = np.array([0.15, 8.0, 1.0, 0.07, 0.02, 0.6, 0.01])

    def warfarin(x):
        theta = sample("theta", dist.LogNormal(np.log(values)))
        cl, v, ka = theta[:3] * jnp.exp(sample("eta", dist.Normal(0, jnp.sqrt(theta[3:6]))))
        mean = 70 * ka / (v * ka - cl) * (jnp.exp(-cl / v * x) - jnp.exp(-ka * x))
        sample("y", dist.Normal(mean, jnp.sqrt(theta[6]) * mean))

    program, times = program_of(warfarin, ["eta"]), [0.5, 1, 2, 6, 24, 36, 72, 120]
    program._references = np.linspace(0.5, 100, 16)[:, None]
    program, row = unit(program, times, Rule(order=2))
    information = 32 * np.asarray(jax.jit(program.fisher)(np.zeros(7), row, 0))
    assert np.linalg.slogdet(information / np.outer(values, values))[1] == pytest.approx(52.44799)
    errors = 100 * np.sqrt(np.diag(np.linalg.inv(information)))
    assert errors == pytest.approx([4.738, 2.756, 13.926, 25.627, 30.344, 25.777, 11.171], abs=6e-4)


@pytest.mark.slow
def test_the_rule_is_refined_until_it_has_both_sharp_modes_of_each_class():
    def model(x):
        centre, sign = sample("centre", dist.Normal()), sample("sign", dist.Bernoulli(0.3))
        sample("y", dist.Normal(x * sample("u", dist.Normal(centre)) ** 2 + 0.1 * sign, 0.03))

    def exact(centre, y):
        means = X[:, None] * (centre + GRID) ** 2 + 0.1 * np.arange(2)[:, None, None]
        terms = np.nansum(stats.norm.logpdf(y[:, None], means, 0.03), axis=1)
        return logsumexp(terms + LOG_WEIGHTS + np.log([[0.7], [0.3]]))

    program, centres = program_of(model, ["u", "sign"]), np.linspace(-1.5, 1.5, 16)
    rough, row = unit(program, X, Rule(order=2))
    program = unit(program, X, rough.rule_for({"centre": centres}, row[None]))[0]
    rng = np.random.default_rng(0)
    y = rng.normal(X * rng.normal(centres)[:, None] ** 2, 0.03)
    y[::3, 1] = np.nan

    def density(centre, y):
        return program.log_density(program.outcomes({"centre": centre}, row, 0), y)

    found, slopes = jax.jit(jax.vmap(jax.value_and_grad(density)))(centres, y)
    below, at, above = (np.array([*map(exact, centres + step, y)]) for step in (-1e-4, 0, 1e-4))
    assert np.abs(found - at).mean() < 0.01
    # Slopes only steer searches, and are rough at some outcomes.
    assert np.median(np.abs(slopes - (above - below) / 2e-4)) < 0.05


def test_a_gamma_effect_that_depends_on_the_design_gives_a_negative_binomial():
    def model(x):
        shape = sample("shape", dist.LogNormal())
        sample("y", dist.Poisson(sample("rate", dist.Gamma(shape, shape / (10 * x)))))

    program, row = unit(program_of(model, own=["rate"]), [0.7], Rule(order=11))
    y, sites = np.arange(30.0), program.outcomes({"shape": 2.5}, row, 0)
    found = jax.jit(jax.vmap(program.log_density, (None, 0)))(sites, y[:, None])
    assert found == pytest.approx(stats.nbinom.logpmf(y, 2.5, 2.5 / 9.5), abs=0.003)


@pytest.mark.slow
def test_occasions_within_a_subject_are_integrated_too():
    def model(x):
        level = sample("slope", dist.Normal()) * x + sample("subject", dist.Normal())
        sample("y", dist.Poisson(jnp.exp(level + sample("occasion", dist.Normal(0, 0.5)))))

    program = program_of(model, ["subject"], ["occasion"])
    program, row = unit(program, X, Rule(order=5, inner=Rule(order=5)))
    y, grid, log_weights = np.array([3.0, 0, 9, 14]), GRID[::40], LOG_WEIGHTS[::40] + np.log(40)
    rates = np.exp(1.5 * X[:, None, None] + grid[:, None] + 0.5 * grid)
    each = logsumexp(stats.poisson.logpmf(y[:, None, None], rates) + log_weights, axis=2)
    found = jax.jit(program.log_density)(program.outcomes({"slope": 1.5}, row, 0), y)
    assert found == pytest.approx(logsumexp(each.sum(axis=0) + log_weights), abs=0.003)


@pytest.mark.slow
@pytest.mark.pymc
def test_each_experiments_own_effect_in_pymc_teaches_nothing_about_the_slope():
    import pymc as pm

    with pm.Model() as model:
        x = pm.Data("x", 1.0)
        pm.Normal("y", pm.Normal("slope") * x + pm.Normal("u"), 0.1)
    lab = boxlab.Lab(boxlab.Model(model, design={"x": (0.0, 1.0)}, per_experiment=["u"]))
    for y in np.random.default_rng(0).normal(size=10):
        lab.tell(1.0, y)
    assert lab.eig([1.0, 0.0]).value == pytest.approx([np.log1p(1 / 11.01) / 2, 0], abs=0.01)
