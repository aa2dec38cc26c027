import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from boxlab.model.distributions import log_density

NAN = np.nan


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (lambda m: dist.Normal(m, 2.0), lambda m: stats.norm(m, 2).logpdf(1)),
        (lambda m: dist.LogNormal(m, 2.0), lambda m: stats.lognorm(2, scale=np.exp(m)).logpdf(1)),
        (dist.Poisson, lambda m: stats.poisson(m).logpmf(1)),
        (lambda m: dist.Binomial(3, m), lambda m: stats.binom(3, m).logpmf(1)),
    ],
)
def test_a_lost_reading_adds_nothing_to_a_density_or_its_gradient(family, exact):
    def total(m):
        site = family(m * jnp.array([1.0, 0.0, 2.0])).to_event(1)
        return log_density(site, jnp.array([1.0, NAN, NAN])).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(0.5)
    assert value == pytest.approx(exact(0.5))
    assert slope == pytest.approx((exact(0.5 + 1e-6) - exact(0.5 - 1e-6)) / 2e-6)


STEPS = np.arange(4)
DECAY = 0.6 ** np.abs(STEPS[:, None] - STEPS)
FACTOR = np.array([[1.0], [0.5], [-1.0], [2.0]])
READINGS = np.array([[0.3, NAN, 1.2, NAN], [NAN, 0.7, 0.4, 2.0], [0.3, 0.7, 0.4, 2.0], [NAN] * 4])


def normal(covariance):
    return lambda s, y, kept: stats.multivariate_normal(cov=s**2 * covariance[kept]).logpdf(y)


JOINT = {
    "normal": (lambda s: dist.MultivariateNormal(0.0, s**2 * DECAY), normal(DECAY)),
    "student": (
        lambda s: dist.MultivariateStudentT(3.0, np.zeros(4), s * np.linalg.cholesky(DECAY)),
        lambda s, y, kept: stats.multivariate_t(shape=s**2 * DECAY[kept], df=3).logpdf(y),
    ),
    "low rank": (
        lambda s: dist.LowRankMultivariateNormal(np.zeros(4), s * FACTOR, s**2 * np.ones(4)),
        normal(FACTOR @ FACTOR.T + np.eye(4)),
    ),
    "random walk": (
        lambda s: dist.GaussianRandomWalk(s, 4),
        normal(1.0 + np.minimum(STEPS[:, None], STEPS)),
    ),
    "lognormal": (
        lambda s: dist.TransformedDistribution(
            dist.MultivariateNormal(0.0, s**2 * DECAY), dist.transforms.ExpTransform()
        ),
        lambda s, y, kept: normal(DECAY)(s, np.log(y), kept) - np.log(y).sum(),
    ),
}


@pytest.mark.parametrize("name", JOINT)
def test_correlated_errors_are_integrated_out_exactly(name):
    family, exact = JOINT[name]

    def expected(s):
        kept = [np.flatnonzero(~np.isnan(row)) for row in READINGS[:3]]
        parts = [exact(s, y[k], np.ix_(k, k)) for y, k in zip(READINGS, kept, strict=False)]
        return np.array([*parts, 0.0])

    both = jax.value_and_grad(lambda s, y: log_density(family(s), y))
    values, slopes = jax.jit(jax.vmap(both, (None, 0)))(1.3, READINGS)
    np.testing.assert_allclose(values, expected(1.3))
    np.testing.assert_allclose(slopes, (expected(1.30001) - expected(1.29999)) / 2e-5, rtol=1e-6)
