"""Many designs at once, from few particles and in single precision, against independent numbers."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import boxlab
from boxlab.design.eig.fast import fast_eig

X = np.geomspace(0.1, 2, 40)


def lab_of(outcome, prior, **options):
    def model(x):
        sample("y", outcome(x, sample("a", prior)))

    return boxlab.Lab(boxlab.Model(model, design={"x": (0, 1e3)}, outcome="y"), **options)


def settled(lab, x, tolerance=None):
    """Which designs need no full estimator."""
    return ~np.isnan(fast_eig(lab._inquiry.first.sampler, x[:, None], tolerance)[:, 0])


def test_by_default_many_designs_are_settled_unless_they_are_faint_or_sharp():
    lab = lab_of(lambda x, a: dist.Normal(x * a), dist.Normal())
    gain = lab.eig(X)
    assert (np.abs(gain.value - np.log1p(X**2) / 2) < 2 * gain.stderr).all()
    assert gain.stderr.max() < 0.005
    assert settled(lab, X).all()
    assert not settled(lab, X[:5]).any()
    assert not settled(lab, X / 1000).any()
    assert not settled(lab, X + 100).any()  # its bins could hide clusters
    assert settled(lab, np.append(X, 100)).tolist() == [True] * len(X) + [False]


@pytest.mark.slow
@pytest.mark.parametrize("tolerance", [None, 0.05])
def test_counts_from_no_trials_to_many(tolerance):
    def exact(n):
        y = np.arange(n + 1)
        after = stats.beta.entropy(1 + y, 1 + n - y).mean()
        return stats.beta.entropy(1, 1) - after

    trials = np.arange(40.0)
    gain = lab_of(dist.Binomial, dist.Uniform(), tolerance=tolerance).eig(trials)
    error = np.abs(gain.value - list(map(exact, trials)))
    assert (error < np.minimum(2 * gain.stderr + 0.002, tolerance or 0.005)).all()


@pytest.mark.slow
def test_clusters_that_no_rounding_makes_show_as_ties():
    edges = special.ndtri(np.arange(1, 12) / 12)
    lab = lab_of(
        lambda x, a: dist.Normal(x * sum(dist.Logistic(edge, 1e-5).cdf(a) for edge in edges)),
        dist.Normal(),
        tolerance=0.05,
    )
    assert lab.eig([12.0]).value[0] == pytest.approx(np.log(12), abs=0.05)


@pytest.mark.slow
def test_a_mean_that_single_precision_would_spoil():
    lab = lab_of(lambda x, a: dist.Normal(x * a), dist.Normal(1e9, 1.0), tolerance=0.05)
    assert not settled(lab, X, 0.05).any()
    assert lab.eig(X).value == pytest.approx(np.log1p(X**2) / 2, abs=0.01)
