"""From 0.01 up, a tolerance is met with few particles, and the standard errors must still hold."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from brute_force import finite_information, midpoints
from jax import lax
from numpyro import sample
from scipy import special, stats
from small_worlds import env_of

import boxlab


def test_standard_errors_cover_the_errors_over_seeds():
    def model(x):
        a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
        sample("y", dist.Normal(a + b * x, 0.5))

    env, x, gains = env_of(model, 0, 9), np.linspace(0, 9, 300), []
    for seed in range(30):
        env.reset(seed)
        gains.append(boxlab.eig(env, x, tolerance=0.04))
    errors = np.array([gain.value for gain in gains]) - 0.5 * np.log1p(4 + 4 * x**2)
    stderrs = np.array([gain.stderr for gain in gains])
    assert stderrs.max() <= 0.04
    assert abs(errors.mean()) < 0.005
    # They include an allowance for the bins, of which a smooth density needs little.
    assert 0.33 < np.sqrt(np.mean(errors**2) / np.mean(stderrs**2)) < 1.1


def test_sharp_edges_get_finer_bins_and_undefined_outcomes_are_reported():
    def model(x):
        logit = 4 * sample("a", dist.Normal()) + 0 * jnp.sqrt(x)
        sample("y", dist.Binomial(1000, logits=logit))

    chances = special.expit(4 * special.ndtri(midpoints(2000)))[:, None]
    exact = finite_information(np.full(2000, 1 / 2000), stats.binom.pmf(range(1001), 1000, chances))
    env = env_of(model, -1, 1)
    assert boxlab.eig(env, [1], tolerance=0.02).value[0] == pytest.approx(exact, abs=0.02)
    with pytest.raises(boxlab.InputError, match=r"undefined .* at design 2"):
        boxlab.eig(env, [1, -1], tolerance=0.02)


def test_designs_that_single_precision_cannot_tell_apart():
    def model(x):
        sample("y", dist.Bernoulli(logits=3 * (x - sample("when", dist.Normal(1e9, 1.0)))))

    chances = special.expit(3 * (1 - special.ndtri(midpoints(999))))
    exact = finite_information(np.full(999, 1 / 999), np.c_[chances, 1 - chances])
    gain = boxlab.eig(env_of(model, 0, 2e9), [1e9 + 1], tolerance=0.02)
    assert gain.value[0] == pytest.approx(exact, abs=0.02)


def test_a_model_that_insists_on_double_precision_after_data():
    def model(x):
        chance = sample("chance", dist.Beta(1.0, 1.0))
        chance = lax.fori_loop(0, 2, lambda _, p: p * jnp.ones(()), chance)
        sample("y", dist.Categorical(jnp.array([1 - chance, chance])))

    env = env_of(model)
    env.record(0.5, 1)
    exact = stats.entropy([1, 2]) - 0.5  # the mean entropy of a coin under Beta(2, 1)
    assert boxlab.eig(env, [0.5], tolerance=0.02).value[0] == pytest.approx(exact, abs=0.02)
