import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.infer import MCMC, NUTS, init_to_median
from scipy import special, stats
from small_worlds import env_of

import boxlab
from boxlab.inference.smc import log_likelihood, systematic_resample
from boxlab.model.priors import quantile_map
from boxlab.model.unrolling import hoisted, unrolled

compiled_log_likelihood = jax.jit(log_likelihood, static_argnums=0)


def played(name, seed, steps, **parameters):
    env = boxlab.make(name, seed=seed, **parameters)
    for _ in range(steps):
        env.run_experiment(env.sample_random_input())
    return env


def peregrines(x, y):
    means, sds = [4.5, 1.2, 0.07, -0.24], [0.1, 0.1, 0.01, 0.05]
    names = ["alpha", "beta1", "beta2", "beta3"]
    terms = [sample(n, dist.Normal(m, s)) for n, m, s in zip(names, means, sds, strict=True)]
    sample("y", dist.Poisson(jnp.exp(sum(c * x[:, 0] ** p for p, c in enumerate(terms)))), obs=y)


def constrained_dugongs(x, y):
    a, b = sample("alpha", dist.Normal(2, 0.2)), sample("beta", dist.Normal(1.5, 0.5))
    decay = sample("lambda", dist.TruncatedNormal(0.4, 0.5, low=0, high=1))
    sample("y", dist.FoldedDistribution(dist.Normal(a - b * decay ** x[:, 0], 0.25)), obs=y)


def constrained_irt(x, y):
    student, question = x.T.astype(int)
    ability = sample("ability", dist.Normal().expand([6]))[student]
    difficulty = sample("difficulty", dist.Normal().expand([6]))[question]
    slope = sample("discrimination", dist.HalfNormal().expand([6]))[question]
    sample("y", dist.Bernoulli(logits=slope * (ability - difficulty)), obs=y)


@pytest.mark.parametrize(
    ("name", "parameters", "steps", "model"),
    [
        ("peregrines", {}, 10, peregrines),
        ("dugongs", {"constrained": True}, 10, constrained_dugongs),
        ("irt", {"constrained": True}, 60, constrained_irt),
    ],
)
@pytest.mark.slow
def test_the_posterior_matches_nuts(name, parameters, steps, model):
    env = played(name, 4, steps, **parameters)
    rows = np.unique([(*seen.inputs, *seen.outcome) for seen in env.observations], axis=0)
    kernel = NUTS(model, target_accept_prob=0.9, init_strategy=init_to_median)
    nuts = MCMC(kernel, num_warmup=500, num_samples=6000, progress_bar=False)
    nuts.run(jax.random.key(0), rows[:, :-1], rows[:, -1])
    ours = env.belief.sampler.draws()
    assert set(ours) == set(nuts.get_samples())
    for site, theirs in nuts.get_samples().items():
        levels, sd = [0.1, 0.5, 0.9], np.std(theirs, axis=0)
        gap = np.quantile(ours[site], levels, axis=0) - np.quantile(theirs, levels, axis=0)
        assert np.abs(gap / sd).max() < 0.2, site


@pytest.mark.parametrize(
    ("name", "rounds", "steps"),
    [
        ("death_process", 150, 5),
        ("dugongs", 100, 5),
        ("hyperbolic_temporal_discount", 100, 8),
        ("location_finding", 50, 3),
    ],
)
@pytest.mark.slow
def test_simulation_based_calibration(name, rounds, steps):
    """The truth's rank is uniform: in each latent, and in the fit to the data, which needs them."""
    ranks = []
    for seed in range(rounds):
        env = played(name, seed, steps)
        posterior, truth = env.belief.sampler, env.latents
        draws = {k: np.r_[truth[k][None], v[::16]] for k, v in posterior.draws().items()}
        history = posterior.history(steps, np.int64(0))
        fit = np.asarray(compiled_log_likelihood(posterior.program, draws, history, 0, 0, steps))
        columns = np.column_stack([v.reshape(len(v), -1) for v in (*draws.values(), fit)])
        ranks.append((columns[1:] < columns[0]).mean(axis=0))
    p_values = [stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)]
    assert min(p_values) > 0.01 / len(p_values)


@pytest.mark.slow
def test_a_hierarchical_prior_without_a_quantile_function():
    def model(x):
        size = sample("size", dist.Uniform(2, 10))
        sample("y", dist.Binomial(20, sample("chance", dist.Beta(size, 3.0))))

    env = env_of(model)
    env.record(0.5, 19)
    size = np.linspace(2, 10, 2001)
    weights = stats.betabinom.pmf(19, 20, size, 3)
    draws = env.belief.sampler.draws()
    assert draws["size"].mean() == pytest.approx(np.average(size, weights=weights), abs=0.06)
    exact = np.average((size + 19) / (size + 23), weights=weights)
    assert draws["chance"].mean() == pytest.approx(exact, abs=0.003)


def test_a_surprising_observation_is_reached_and_its_evidence_is_right():
    env = env_of(lambda x: sample("y", dist.Normal(sample("a", dist.Normal()), 0.01)))
    env.record(0.5, 12.0)
    draws = env.belief.sampler.draws()["a"]
    assert draws.mean() == pytest.approx(12 / 1.0001, abs=1e-3)
    assert draws.std() == pytest.approx(0.01, rel=0.03)
    evidence = env.belief.sampler.replicate(0)[0].log_evidence
    assert evidence == pytest.approx(stats.norm(0, np.sqrt(1.0001)).logpdf(12), abs=0.4)


def test_more_observations_than_the_first_buffer_holds():
    env = env_of(lambda x: sample("y", dist.Normal(sample("a", dist.Normal()), 1.0)))
    values = np.random.default_rng(0).normal(0.7, 1, 4200)
    for value in values[:-1]:
        env.belief.sampler.observe([0.5], [value], check=False)
    env.record(0.5, values[-1])
    assert env.belief.sampler.draws()["a"].mean() == pytest.approx(values.sum() / 4201, abs=5e-4)


def test_the_posterior_does_not_depend_on_when_it_was_asked_for():
    eager, lazy = boxlab.make("dugongs", seed=2), boxlab.make("dugongs", seed=2)
    for age in (0.5, 4.0, 2.0):
        boxlab.eig(eager, [1.0])
        assert eager.run_experiment(age) == lazy.run_experiment(age)
    assert boxlab.eig(eager, [3.0]).value == boxlab.eig(lazy, [3.0]).value


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: dist.Gamma(0.1, 0.1), stats.gamma(0.1, scale=10)),
        (lambda: dist.Beta(0.15, 0.15), stats.beta(0.15, 0.15)),
        (lambda: dist.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
        (lambda: dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
        (lambda: dist.LogNormal(-4.0, 0.5), stats.lognorm(0.5, scale=np.exp(-4))),
        (lambda: dist.TruncatedNormal(1.0, 1.0, low=0.0, high=2.0), stats.truncnorm(-1, 1, 1)),
        (lambda: dist.Exponential(3.0), stats.expon(scale=1 / 3)),
        (lambda: dist.Poisson(7.0), stats.poisson(7)),
        (lambda: dist.Binomial(9, 0.3), stats.binom(9, 0.3)),
    ],
)
def test_quantile_maps_match_scipy(ours, theirs):
    z = np.linspace(-4, 4, 37)
    expected = theirs.ppf(special.ndtr(z))
    np.testing.assert_allclose(quantile_map(ours())(jnp.array(z)), expected, rtol=2e-4, atol=1e-5)


def test_systematic_resampling_gives_each_particle_its_share():
    weights = np.random.default_rng(0).dirichlet(np.ones(50))
    weights[[0, 7, 49]] = 0
    counts = np.bincount(systematic_resample(jax.random.key(1), weights, 1000), minlength=50)
    assert np.abs(counts - 1000 * weights / weights.sum()).max() < 1


def test_hoisting_changes_no_result():
    scales = jnp.arange(1.0, 4.0)
    rest = hoisted(lambda y: y / scales - jnp.log(scales), jnp.zeros(()))
    np.testing.assert_allclose(rest(2.0), 2 / scales - np.log(scales))
    assert "log" not in str(jax.make_jaxpr(rest)(2.0))


def test_unrolling_changes_no_result():
    def function(tree, scale):
        short, long = tree["m"].sum(axis=(0, 2)), jnp.sum(jnp.arange(99.0) * scale)
        return {"short": jax.nn.softplus(short), "rest": (long, jnp.mean(tree["m"], axis=1))}

    arguments = {"m": np.random.default_rng(0).normal(size=(2, 3, 4))}, 2.0
    jax.tree.map(np.testing.assert_allclose, unrolled(function)(*arguments), function(*arguments))
    assert str(jax.make_jaxpr(unrolled(function))(*arguments)).count("reduce_sum") == 1
