import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from boxlab.model.censoring import Censored
from boxlab.model.fisher import fisher_information
from boxlab.model.tails import log_tails

LINE, POSITIVE = [-30, -3, 0.3, 0.5, 1, 4, 35], [-1, 0, 1e-9, 0.01, 0.7, 1.5, 3, 6, 25]
COUNTS = [-1, 0, 1, 3, 4, 9, 30, 60]
FAMILIES = {
    "normal": (lambda: dist.Normal(0.5, 1.2), stats.norm(0.5, 1.2), LINE),
    "student": (lambda: dist.StudentT(1.5, 0.5, 0.1), stats.t(1.5, 0.5, 0.1), LINE),
    "near normal": (lambda: dist.StudentT(900.0, 0.5), stats.t(900, 0.5), LINE),
    "laplace": (lambda: dist.Laplace(0.5, 2.0), stats.laplace(0.5, 2), LINE),
    "gumbel": (lambda: dist.Gumbel(0.5, 6.0), stats.gumbel_r(0.5, 6), LINE),
    "lognormal": (lambda: dist.LogNormal(0.0, 0.7), stats.lognorm(0.7), POSITIVE),
    "weibull": (lambda: dist.Weibull(2.0, 1.7), stats.weibull_min(1.7, scale=2), POSITIVE),
    "gamma": (lambda: dist.Gamma(0.2, 2.0), stats.gamma(0.2, scale=0.5), POSITIVE),
    "inverse gamma": (
        lambda: dist.InverseGamma(3.0, 2.0),
        stats.invgamma(3, scale=2),
        [0.01, 1, 99],
    ),
    "beta": (lambda: dist.Beta(0.5, 40.0), stats.beta(0.5, 40), POSITIVE),
    "half cauchy": (lambda: dist.HalfCauchy(2.0), stats.halfcauchy(0, 2), [0.01, 2, 1e9]),
    "truncated": (lambda: dist.TruncatedNormal(low=0.5), stats.truncnorm(0.5, np.inf), POSITIVE),
    "poisson": (lambda: dist.Poisson(3.5), stats.poisson(3.5), COUNTS),
    "large poisson": (lambda: dist.Poisson(1e5), stats.poisson(1e5), [97e3, 1e5, 100_300]),
    "binomial": (lambda: dist.Binomial(40, 0.1), stats.binom(40, 0.1), COUNTS),
    "negative binomial": (lambda: dist.GammaPoisson(0.7, 0.25), stats.nbinom(0.7, 0.2), COUNTS),
    "geometric": (lambda: dist.Geometric(0.4), stats.geom(0.4, loc=-1), COUNTS),
}


def test_both_tails_match_scipy_far_out():
    found = jax.jit(
        lambda: {name: log_tails(d(), np.array(x, float)) for name, (d, _, x) in FAMILIES.items()}
    )()
    for name, (_, exact, x) in FAMILIES.items():
        expected = exact.logcdf(x), exact.logsf(x)
        np.testing.assert_allclose(found[name], expected, rtol=1e-6, atol=1e-6, err_msg=name)


def test_a_censored_count_piles_up_at_its_limits():
    site, counts = Censored(dist.Poisson(4.0), np.array([2.5, -np.inf]), 5.0), np.arange(7.0)
    exact = np.tile(stats.poisson.pmf(counts, 4), (2, 1))
    exact[:, 5:], exact[0, :3] = [stats.poisson.sf(4, 4), 0], [0, 0, stats.poisson.cdf(2, 4)]
    chances, draws = jax.jit(
        lambda: (jnp.exp(site.log_prob(counts[:, None])), site.sample(jax.random.key(0), (9000,)))
    )()
    np.testing.assert_allclose(chances.T, exact, rtol=1e-6)
    np.testing.assert_allclose((np.asarray(draws)[..., None] == counts).mean(0), exact, atol=0.015)


def test_a_tail_has_a_derivative_in_its_shape_where_jax_has_none():
    slope = jax.jit(jax.grad(lambda df: log_tails(dist.StudentT(df), 7.0)[1]))(4.0)
    assert slope == pytest.approx((stats.t.logsf(7, 4.0001) - stats.t.logsf(7, 3.9999)) / 2e-4)


@pytest.mark.slow
def test_the_information_of_censored_outcomes_and_its_slope_in_the_design():
    def information(x):
        def sites(z):
            return [
                Censored(dist.Normal(z[0] + x, 1.0), 0.0, None),
                Censored(dist.Exponential(jnp.exp(z[1] + x)), None, 1.0),
                Censored(dist.Poisson(4 * jnp.exp(z[2] + x)), None, 5.0),
            ]

        return jnp.diag(fisher_information(sites, jnp.zeros(3), [(), (), ()]))

    def exact(x):
        bump, rate, counts = stats.norm.pdf(x), 4 * np.exp(x), np.arange(5)
        tobit = special.ndtr(x) - x * bump + bump**2 / special.ndtr(-x)
        chances = stats.poisson.pmf(counts, rate)
        count = chances @ (counts - rate) ** 2 + (rate * chances[-1]) ** 2 / (1 - chances.sum())
        return np.array([tobit, -np.expm1(-np.exp(x)), count])

    at = np.array([-2.0, 0.3])
    values, slopes = jax.jit(jax.vmap(lambda x: jax.jvp(information, (x,), (1.0,))))(at)
    np.testing.assert_allclose(values, [exact(x) for x in at], rtol=1e-3)
    expected = [(exact(x + 1e-5) - exact(x - 1e-5)) / 2e-5 for x in at]
    np.testing.assert_allclose(slopes, expected, rtol=5e-3)


@pytest.mark.pymc
@pytest.mark.slow
def test_it_loads_after_arviz():
    """ArviZ 1 loads NumPyro lazily, after which `dist` lacks most of its submodules."""
    subprocess.run([sys.executable, "-c", "import arviz, boxlab.model.tails"], check=True)
