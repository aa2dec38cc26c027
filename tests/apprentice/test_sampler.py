import numpy as np
from scipy import stats

from boxlab.inference.mcmc import Schedule, run_chains

CHAINS = 16


def test_it_learns_a_narrow_correlated_gaussian_from_a_poor_guess():
    mean, covariance = np.array([3.0, -1.0]), np.array([[9.0, 0.58], [0.58, 0.04]])
    precision = np.linalg.inv(covariance)

    def potential(points):
        gradient = (points - mean) @ precision
        return ((points - mean) * gradient).sum(axis=1) / 2, gradient

    chains = run_chains(
        potential, np.zeros((CHAINS, 2)), np.eye(2), np.random.default_rng(0), Schedule()
    )
    draws = np.concatenate(chains.draws)
    assert np.all(np.abs(draws.mean(axis=0) - mean) < 0.1 * np.sqrt(np.diag(covariance)))
    np.testing.assert_allclose(np.cov(draws.T), covariance, rtol=0.15)
    assert chains.divergences == 0


def test_it_samples_a_skewed_density():
    def log_of_gamma(z):
        return (np.exp(z) - 1.5 * z)[:, 0], np.exp(z) - 1.5

    chains = run_chains(
        log_of_gamma, np.zeros((CHAINS, 1)), np.eye(1), np.random.default_rng(0), Schedule()
    )
    assert stats.kstest(np.exp(chains.draws).ravel(), stats.gamma(1.5).cdf).statistic < 0.04


def test_paths_that_leave_the_support_are_rejected_and_counted():
    def half_normal(z):
        return np.where(z > 0, z**2 / 2, np.nan)[:, 0], z

    first, rng = np.ones((10 * CHAINS, 1)), np.random.default_rng(0)  # rejections cost precision
    chains = run_chains(half_normal, first, np.eye(1), rng, Schedule())
    assert chains.divergences > 0
    assert stats.kstest(chains.draws.ravel(), stats.halfnorm.cdf).statistic < 0.03
