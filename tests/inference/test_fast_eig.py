"""Many designs at once, from few particles, against independent numbers."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import ndtr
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
    assert lab.eig(X).value == pytest.approx(np.log1p(X**2) / 2, abs=0.01)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("tolerance", [None, pytest.param(0.02, marks=pytest.mark.slow)])
def test_a_brief_event_on_a_julian_date(is_binary, tolerance):
    day, hours = 2_459_000.0, np.linspace(-0.2, 0.2, 40)

    def signal(x, a):
        return 0.01 + 0.98 * jnp.exp(-(((x - a) / 0.02) ** 2))

    def outcome(x, a):
        return dist.Bernoulli(signal(x, a)) if is_binary else dist.Normal(signal(x, a), 0.2)

    levels = np.asarray(signal(hours[:, None], 0.3 * special.ndtri(np.arange(0.5, 4000) / 4000)))
    if is_binary:
        exact = stats.bernoulli.entropy(levels.mean(1)) - stats.bernoulli.entropy(levels).mean(1)
    else:
        y, step = np.linspace(-1.2, 2.2, 120, retstep=True)
        marginal = stats.norm.pdf(y, levels[..., None], 0.2).mean(axis=1)
        exact = special.entr(marginal).sum(axis=1) * step - stats.norm.entropy(0, 0.2)
    gain = lab_of(outcome, dist.Normal(day, 0.3), tolerance=tolerance).eig(day + hours)
    assert gain.value == pytest.approx(exact, abs=2 * tolerance if tolerance else 0.01)


@pytest.mark.slow
def test_a_model_that_magnifies_the_rounding_of_an_error_function():
    def outcome(x, a):
        return dist.Bernoulli((ndtr(x * a + 1e-8) - ndtr(x * a)) * 2e8)

    chances = 2 * stats.norm.pdf(X[:, None] * special.ndtri(np.arange(0.5, 4000) / 4000))
    exact = stats.bernoulli.entropy(chances.mean(1)) - stats.bernoulli.entropy(chances).mean(1)
    assert lab_of(outcome, dist.Normal()).eig(X).value == pytest.approx(exact, abs=0.005)
