"""EIG beyond what the particles resolve, on the benchmark's problems with independent answers."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import boxlab
from boxlab.inference.annealing import anneal

PROBLEMS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "eig_problems.py"))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("linear", 1),  # 29 nats
        ("linear", 2),  # after data
        ("linear, one latent", 0),
        ("linear, two latents", 1),
        ("linear, predictions", 1),
        slow("linear, a derived number", 0),
        slow("unknown noise", 1),
        slow("unknown noise, the variance", 0),
        slow("curved ridge", 0),
        slow("clusters", 0),
        slow("rival models", 0),
    ],
)
def test_the_value_is_right_and_its_standard_error_honest(kind, number):
    problem = PROBLEMS["problem"](kind, number)
    value, stderr, bounds = problem.solve(seed=0)
    assert bounds is None
    assert abs(value - problem.truth) < min(0.02 + 0.01 * problem.truth, 3 * stderr + 0.005)


def test_a_blank_tells_nothing_of_the_effect_however_much_it_tells_of_the_rest():
    def model(x):
        effect, base = sample("effect", dist.Normal()), sample("base", dist.Normal().expand([2]))
        sample("y", dist.Normal(jnp.append(100 * (1 - x) * base, x * effect), 1.0).to_event(1))

    lab, x = boxlab.Lab(boxlab.Model(model, design={"x": (0, 1)}), about="effect"), [0, 0.5, 1]
    assert lab.eig(x).value == pytest.approx(np.log1p(np.square(x)) / 2, abs=0.015)
    assert lab.ask() == {"x": 1}


@pytest.mark.parametrize("tolerance", [None, 0.04])
def test_clusters_are_not_blurred(tolerance):
    lab = boxlab.Lab(PROBLEMS["STEPS"], tolerance=tolerance)
    assert lab.eig([(200, 50, 0)]).value[0] == pytest.approx(np.log(200), abs=0.07)


@pytest.mark.slow
def test_what_no_method_can_reach_gets_bounds():
    def model(x):
        centre = sample("centre", dist.Normal().expand([3]))
        sample("y", dist.Uniform(centre - x / 2, centre + x / 2).to_event(1))

    lab = boxlab.Lab(boxlab.Model(model, design={"x": (1e-4, 1)}))
    with pytest.warns(boxlab.InferenceWarning, match="could only be bounded"):
        low, high = lab.eig([1e-4]).bounds[0]
    assert 4 < low < 3 * (stats.norm.entropy() - np.log(1e-4)) < high


def test_annealing_brackets_the_evidence_of_two_modes():
    rng, sd = np.random.default_rng(0), 1e-3
    truth = rng.standard_normal((200, 1))
    y = np.abs(truth) + sd * rng.standard_normal((200, 1))

    def evaluate(rows, z):
        return -(z[..., 0] ** 2) / 2, stats.norm.logpdf(y[rows], np.abs(z[..., 0]), sd)

    low, high, _ = anneal(evaluate, lambda n: rng.standard_normal((200, n, 1)), 64, truth, rng)
    exact = np.mean(np.log(2) + stats.norm.logpdf(y))
    assert exact - 0.15 < low.mean() < exact < high.mean() < exact + 0.15


def test_expected_sds_count_rare_values_and_long_tails():
    def model(x):
        on, _ = sample("on", dist.Bernoulli(0.3)), sample("idle", dist.LogNormal(0.0, 1.2))
        sample("y", dist.Normal(on * x, 1.0))

    lab = boxlab.Lab(boxlab.Model(model, design={"x": (0, 9)}, outcome="y"))
    found, y = lab.evaluate([5.0], compare=False), np.linspace(-9, 14, 5001)
    on = np.trapezoid(np.sqrt(0.21 * stats.norm.pdf(y) * stats.norm.pdf(y, 5)), y)
    assert found.sd["on"] == pytest.approx(on, abs=3 * found.sd_stderr["on"])
    assert found.sd_stderr["on"] < 0.15 * on
    idle = stats.lognorm(1.2).std()
    assert [found.sd["idle"], found.sd_now["idle"]] == pytest.approx([idle, idle], rel=0.03)


@pytest.mark.slow
def test_a_hierarchy_after_data_against_quadrature_over_its_scale():
    def model(site):
        spread = sample("spread", dist.HalfNormal(2.0))
        effects = sample(
            "effects", dist.Normal(sample("mean", dist.Normal(0, 5)), spread).expand([12])
        )
        sample("y", dist.Normal(effects[site], 1.0))

    rng, spreads = np.random.default_rng(0), np.linspace(0.005, 9, 300)
    seen, sites = rng.normal(1, 1.5, 4), np.r_[0:4, 0:12, 0:12]
    covariances = 25 + spreads[:, None, None] ** 2 * (sites[:, None] == sites) + np.eye(28)
    shares = [stats.multivariate_normal(cov=each[:4, :4]).pdf(seen) for each in covariances]
    shares = shares * stats.norm.pdf(spreads, 0, 2) / (shares @ stats.norm.pdf(spreads, 0, 2))
    roots = np.linalg.cholesky(covariances)
    inverses, volumes = np.linalg.inv(roots), np.log(roots.diagonal(0, 1, 2)[:, 4:]).sum(axis=1)
    picks = np.searchsorted(shares.cumsum(), (np.arange(3000) + 0.5) / 3000)
    noise = rng.standard_normal((3000, 24))
    y = (roots[picks] @ np.c_[inverses[picks, :4, :4] @ seen, noise][..., None])[..., 0]
    fits = -np.sum((inverses[:, 4:] @ y.T) ** 2, axis=1) / 2 - volumes[:, None]
    about_spread = fits[picks, range(3000)] - special.logsumexp(fits, axis=0, b=shares[:, None])
    exact = shares @ volumes + about_spread.mean()

    plan, data = [(site,) for site in sites[4:]], list(zip(sites[:4], seen, strict=True))
    live = boxlab.Model(model, design={"site": range(12)})
    value, _, bounds = PROBLEMS["Problem"](live, plan, exact, data=data).solve(seed=0)
    assert bounds is None
    assert value == pytest.approx(exact, abs=0.02 + 0.01 * exact)
