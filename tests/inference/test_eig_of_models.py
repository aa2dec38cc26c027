import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import integrate, special, stats
from small_worlds import env_of

import boxlab


@pytest.fixture(scope="module")
def line():
    def model(x):
        weights = sample("weights", dist.Normal(0, 1).expand([2]))
        sample("y", dist.Normal(weights[0] + weights[1] * x, 0.5))

    return env_of(model, -1e5, 1e5)


def test_linear_gaussian_from_faint_to_very_sharp(line):
    line.reset(0)
    x = np.array([0, 0.1, 3, 100, 1e5])
    assert boxlab.eig(line, x).value == pytest.approx(0.5 * np.log1p((1 + x**2) / 0.25), abs=0.01)


def test_linear_gaussian_after_data(line):
    line.reset(0)
    seen = np.array([0.0, 2.0, -50.0])
    for x, y in zip(seen, [0.3, 1.9, -41.0], strict=True):
        line.record(x, y)
    rows, new = np.c_[np.ones(3), seen], np.c_[np.ones(3), [0, 10, 1e4]]
    covariance = np.linalg.inv(np.eye(2) + rows.T @ rows / 0.25)
    exact = 0.5 * np.log1p(np.einsum("ij,jk,ik->i", new, covariance, new) / 0.25)
    assert boxlab.eig(line, new[:, 1]).value == pytest.approx(exact, abs=0.005)


def test_two_outcomes_use_the_nested_estimate():
    def model(x):
        a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
        sample("y", dist.Normal(a + b * x, 1.0))
        sample("w", dist.Normal(a, 0.5))

    rows = np.array([[1, 2.0], [2, 0]])
    exact = 0.5 * np.linalg.slogdet(np.eye(2) + rows @ rows.T)[1]
    gain = boxlab.eig(env_of(model, 0, 2, outcomes=("y", "w")), [2.0])
    assert gain.value[0] == pytest.approx(exact, abs=0.02)
    assert 0 < gain.stderr[0] < 0.01


@pytest.mark.slow
def test_a_latent_noise_scale_from_faint_to_sharp():
    def model(x):
        scale = jnp.sqrt(sample("variance", dist.InverseGamma(3.0, 2.0)))
        sample("y", dist.Normal(x * sample("slope", dist.Normal(0, scale)), scale))

    x = np.array([0, 0.3, 3, 30])
    noise = 0.5 * (np.log(2 * np.pi * np.e) + np.log(2) - special.digamma(3))
    exact = stats.t(6, scale=np.sqrt(2 / 3 * (1 + x**2))).entropy() - noise
    assert boxlab.eig(env_of(model, 0, 30), x).value == pytest.approx(exact, abs=0.006)


@pytest.mark.slow
def test_heavy_tails_from_faint_to_beyond_the_particles():
    def model(x):
        sample("y", dist.Cauchy(sample("a", dist.Cauchy(0.0, 1.0)) * x, 1.0))

    x = np.array([0.3, 3, 300, 1e6])
    error = boxlab.eig(env_of(model, 0, 1e6), x).value - np.log1p(x)
    assert np.all(np.abs(error) < 0.02 + 0.01 * np.log1p(x) * (x > 3))


def test_separate_values_of_a_discrete_latent_are_not_blurred():
    def model(x):
        sample("y", dist.Normal(1000 * x * sample("k", dist.Categorical(np.full(10, 0.1))), 1.0))

    assert boxlab.eig(env_of(model), [1.0]).value[0] == pytest.approx(np.log(10), abs=0.005)


@pytest.mark.slow
def test_huge_poisson_rates():
    def model(x):
        sample("y", dist.Poisson(x * sample("rate", dist.Gamma(4.0, 1.0))))

    def exact(x):
        y = np.arange(60 * x + 60)
        chances = stats.nbinom.pmf(y, 4, 1 / (1 + x))
        after = 4 + y - np.log1p(x) + special.gammaln(4 + y) - (3 + y) * special.digamma(4 + y)
        return stats.gamma.entropy(4) - chances @ after

    designs = [0.01, 1, 100, 30_000]
    gain = boxlab.eig(env_of(model, 0, 1e5), designs)
    assert gain.value == pytest.approx(list(map(exact, designs)), abs=0.01)


def test_noise_far_finer_than_the_particles_is_resolved():
    def model(x):
        sample("y", dist.Laplace(sample("a", dist.Normal()), 1e-9))

    exact = stats.norm.entropy() - stats.laplace.entropy(0, 1e-9)
    assert boxlab.eig(env_of(model), [0.5]).value[0] == pytest.approx(exact, abs=0.1)


def test_infinite_logits_give_a_finite_gain():
    def model(x):
        sample("y", dist.Bernoulli(logits=sample("a", dist.Normal()) / x))

    def noise(a):
        return stats.norm.pdf(a) * stats.bernoulli.entropy(special.expit(a))

    exact = [np.log(2), np.log(2) - integrate.quad(noise, -9, 9)[0]]
    assert boxlab.eig(env_of(model), [0.0, 1.0]).value == pytest.approx(exact, abs=1e-3)


@pytest.mark.slow
def test_the_edges_of_a_binomial():
    def model(x):
        sample("y", dist.Binomial(50, 1 - jnp.exp(-x * sample("rate", dist.LogNormal()))))

    env = env_of(model, 0, 1e6)
    assert boxlab.eig(env, [0, 1e6]).value == pytest.approx([0, 0], abs=1e-4)
    before = boxlab.eig(env, [1.0]).value
    for design, outcome in [(0, 3), (1e6, 49)]:
        with pytest.raises(boxlab.ImpossibleObservation, match=f"observation {outcome} at x ="):
            env.record(design, outcome)
    env.record(0, 0)
    env.record(1e6, 50)
    assert boxlab.eig(env, [1.0]).value == pytest.approx(before, abs=0.002)


def test_undefined_outcomes_are_reported():
    def model(x):
        sample("y", dist.Normal(jnp.sqrt(sample("a", dist.Uniform()) - x), 0.1))

    env = env_of(model, 0, 2)
    with pytest.warns(boxlab.InferenceWarning, match=r"undefined .* 25\.0\d%"):
        assert 0 < boxlab.eig(env, [0.25]).value[0] < 2
    with pytest.raises(boxlab.InputError, match=r"undefined .* at design 2"):
        boxlab.eig(env, [0.0, 1.5])


def test_a_prior_that_cannot_be_sampled_is_refused():
    def model(x):
        a = sample("a", dist.Normal())
        numpyro.factor("penalty", -a)
        sample("y", dist.Normal(a, 1))

    with pytest.raises(boxlab.InputError, match="'penalty'"):
        env_of(model)


def test_a_model_that_the_engine_would_misread_is_refused():
    def chained(x):
        caught = sample("y", dist.Poisson(x * sample("size", dist.LogNormal())))
        sample("marked", dist.Binomial(caught, 0.5))

    def drifting(x):
        sample("y", dist.Normal(sample("level", dist.Normal(x, 1)), 1))

    with pytest.raises(boxlab.InputError, match="'marked' depends on the outcome 'y'"):
        env_of(chained, outcomes=("y", "marked"))
    with pytest.raises(boxlab.InputError, match="'level' depends on the design"):
        env_of(drifting)


@pytest.mark.parametrize("name", ["death_process", pytest.param("irt", marks=pytest.mark.slow)])
def test_a_new_observation_compiles_nothing(name):
    compilations = []

    def listen(event, duration, **_):
        if event.endswith(("backend_compile_duration", "jaxpr_trace_duration")):
            compilations.append(event)

    def step(env, designs):
        env.run_experiment(env.belief.best_design())
        boxlab.eig(env, [env.sample_random_input() for _ in range(designs)])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        step(boxlab.make(name), 1)
        compilations.clear()
        env = boxlab.make(name, seed=5)
        for count in range(1, 20, 3):
            step(env, count)
        assert compilations == []
        jax.jit(lambda x: x + 1)(np.zeros(3))
        assert compilations, "the listener hears nothing"
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
