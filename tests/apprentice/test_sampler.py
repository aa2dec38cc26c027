import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

from boxlab.inference.laplace import Laplace, approximate, by_differences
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


def test_laplaces_approximation_to_the_gamma_function_is_stirlings():
    shapes = np.array([3.0, 40.0])
    potential = by_differences(lambda z: (shapes * z - np.exp(z)).sum(axis=1), 1e-4)
    found = approximate(potential, np.zeros((1, 2)), np.full(2, 2.0), 4, step=1e-4)
    stirling = special.gammaln(shapes) - 1 / (12 * shapes)
    assert found.log_evidence == pytest.approx(stirling.sum(), abs=0.01)
    assert found.mode == pytest.approx(np.log(shapes), abs=0.02)
    assert found.root @ found.root.T == pytest.approx(np.diag(1 / shapes), abs=0.005)


@pytest.mark.parametrize("repair", [False, True])
def test_the_gaussian_at_a_mode(repair):
    hessian = np.array([[4.0, 1.5], [1.5, 2.0]])
    _, root, log_evidence = Laplace.at(np.zeros(2), 3.0, hessian, repair)
    assert root @ root.T == pytest.approx(covariance := np.linalg.inv(hessian))
    assert log_evidence == pytest.approx(-3 - stats.multivariate_normal(cov=covariance).logpdf(0))
    with pytest.raises(ValueError, match="not positive definite"):
        Laplace.at(np.zeros(2), 3.0, -hessian)


def test_laplaces_approximation_needs_no_jax():
    code = "import sys, boxlab.inference.laplace; sys.exit('jax' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0
