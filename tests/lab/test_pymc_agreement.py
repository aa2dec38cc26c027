"""Our densities and draws beside PyMC's own: for each distribution, and for generated models."""

import runpy
from textwrap import indent

import jax
import numpy as np
import pytest
from scipy import stats

from boxlab.model.distributions import log_density
from boxlab.model.loader import require_world
from boxlab.model.world import program_of

DRAWS = 1500
X = 0.7

# `m` is real, `s` is positive and `p` is a chance. Each depends on a latent and on the design.
COMMON = [
    "pm.Censored('y', pm.Normal.dist(m, s), lower=0.2, upper=1.5)",
    "pm.Truncated('y', pm.Gamma.dist(2.0, s), lower=0.5, upper=3.0)",
    "pm.CustomDist('y', m, logp=laplace_logp, random=laplace_draws)",
    "pm.HurdlePoisson('y', p, 3 * s)",
    "pm.Mixture('y', [0.3, 0.7], [pm.DiscreteUniform.dist(-3, 0), pm.Poisson.dist(s)])",
    "pm.Mixture('y', pt.stack([p, 1 - p], -1), pm.DiracDelta.dist(np.array([-1, 2])))",
]
OUTCOMES = [
    "pm.AsymmetricLaplace('y', mu=m, b=s, kappa=2.0)",
    "pm.Censored('y', pm.Poisson.dist(3 * s), lower=None, upper=4)",
    "pm.Censored('y', pm.Weibull.dist(2.0, s), lower=None, upper=1.0 + x)",
    "pm.ChiSquared('y', 3 * s)",
    "pm.CustomDist('y', m, s, dist=lambda m, s, size: pt.exp(pm.Laplace.dist(m, s, size=size)))",
    "pm.DirichletMultinomial('y', 9, pt.stack([s, p, 2 * s], -1))",
    "pm.DiscreteWeibull('y', p, 1.5)",
    "pm.ExGaussian('y', m, s, nu=1.0)",
    "pm.GaussianRandomWalk('y', m, s, init_dist=pm.Normal.dist(), steps=2)",
    "pm.Geometric('y', p)",
    "pm.HurdleGamma('y', p, alpha=2.0, beta=s)",
    "pm.HurdleLogNormal('y', p, m, s)",
    "pm.HurdleNegativeBinomial('y', p, mu=3 * s, alpha=2.0)",
    "pm.HyperGeometric('y', 20, pt.switch(m > 0, 12, 5), 7)",
    "pm.Kumaraswamy('y', 1 + s, 2.0)",
    "pm.LogitNormal('y', m, s)",
    "pm.Moyal('y', m, s)",
    "pm.Multinomial('y', 5, pt.stack([p, (1 - p) / 2, (1 - p) / 2], -1))",
    "pm.MvStudentT('y', 5, mu=pt.stack([m, -m], -1), scale=np.array([[1, 0.5], [0.5, 2]]))",
    "pm.Normal('y', m[:, None], 1.0, shape=(3, 2))",
    "pm.NormalMixture('y', [0.8, 0.2], pt.stack([m, m + 4], -1), [1.0, 0.5])",
    "pm.OrderedProbit('y', m, np.array([-1.0, 0.5]), compute_p=False)",
    "pm.Pareto('y', 2 + s, 1.0)",
    "pm.Rice('y', s, 1.0)",
    "pm.SkewNormal('y', alpha=3.0, mu=m, sigma=s)",
    "pm.SkewStudentT('y', a=3.0, b=2.0, mu=m, sigma=s)",
    "pm.Triangular('y', 0.0, 1.0, p)",
    "pm.Truncated('y', pm.Exponential.dist(s), lower=2.0)",
    "pm.Truncated('y', pm.Poisson.dist(s), lower=1)",
    "pm.Truncated('y', pm.StudentT.dist(4, mu=m), lower=0.0, upper=9.0)",
    "pm.TruncatedNormal('y', m, s, lower=0.0, upper=2.0)",
    "pm.VonMises('y', m / 4, 2 * s)",
    "pm.Wald('y', s, 2.0)",
    "pm.ZeroInflatedBinomial('y', p, 6, p)",
    "pm.ZeroInflatedNegativeBinomial('y', p, mu=3 * s, alpha=2.0)",
    "pm.ZeroInflatedPoisson('y', p, 3 * s)",
]
# Each gives a number `a`.
LKJ = "pm.LKJCorr('a', n=3, eta=2.0).sum()"
PRIORS = [
    "pm.AR('a', [0.5], init_dist=pm.Normal.dist(), steps=3)[-1]",
    "pm.DiracDelta('c', 0.5) * pm.Normal('a')",
    "pm.GaussianRandomWalk('a', sigma=0.3, init_dist=pm.Normal.dist(), steps=3)[-1]",
    "pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, pm.Gamma('l', 4, 4))).prior('a', GRID)[1]",
    "pm.Interpolated('a', np.linspace(0, 1, 5), np.array([1.0, 2, 3, 1, 0.1]))",
    "pm.Kumaraswamy('a', 2.0, 3.0)",
    "pm.LKJCholeskyCov('a', n=3, eta=2.0, sd_dist=pm.HalfNormal.dist())[0][2, 1]",
    "pm.NormalMixture('a', [0.3, 0.7], [-1.0, 1.0], 0.3)",
    "pm.SkewNormal('a', alpha=3.0, sigma=pm.HalfNormal('t', 0.5))",
    "pm.StickBreakingWeights('a', 2.0, K=3)[0]",
    "pm.Triangular('a', -1.0, 2.0, 0.0)",
    "pm.Truncated('a', pm.Gamma.dist(2.0, 2.0), upper=1.5)",
    "pm.VonMises('a', 0.5, 4.0)",
    "pm.Wald('a', 1.0, 5.0)",
]
HEAD = """
import pymc as pm, pytensor.tensor as pt
design, outcome, GRID = {"x": (0, 1)}, "y", np.linspace(0, 1, 4)[:, None]
def laplace_logp(value, centre):
    return -abs(value - centre) - np.log(2)
def laplace_draws(centre, rng=None, size=None):
    return rng.laplace(centre, 1.0, size)
with pm.Model() as model:
    x = pm.Data("x", [0.1, 0.7, 0.9])
"""
LINKS = "m = {}\ns, p = pt.exp(m / 4), pt.sigmoid(m / 2 + 1)\n"


def assert_agreement(model_file, text):
    import pymc as pm

    path = model_file(HEAD + indent(text, "    "))
    program = program_of(require_world(path, {}))
    model = runpy.run_path(str(path))["model"]
    names = program.latent_names

    def draw(key, normal):
        start_key, key = jax.random.split(key)
        z = program.start(start_key, normal, 0)
        latents = program.latents(z, 0)[0]
        outcome = program.simulate(key, latents, np.array([X]), 0)
        sites = program.distributions(z, np.array([X]))
        values = latents | {"y": outcome.reshape(sites["y"].shape())}
        return values, {name: log_density(sites[name], values[name]).sum() for name in values}

    keys = jax.random.split(jax.random.key(0), DRAWS)
    normal = np.random.default_rng(0).normal(size=(DRAWS, program.dim))
    ours, densities = jax.tree.map(np.asarray, jax.jit(jax.vmap(draw))(keys, normal))

    variables = [model[name] for name in (*names, "y")]
    theirs = pm.draw(variables, DRAWS // 3, random_seed=0, mode="FAST_COMPILE")
    theirs[-1] = theirs[-1][:, 1]  # the row whose design is X
    for name, drawn in zip((*names, "y"), theirs, strict=True):
        pairs = (each.reshape(len(each), -1).T.round(9) for each in (ours[name], drawn))
        for one, other in zip(*pairs, strict=True):
            assert stats.ks_2samp(one, other, method="asymp").pvalue > 1e-4, name

    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    terms = plain.logp([plain[each.name] for each in variables], sum=False)
    score = plain.compile_fn(terms, inputs=plain.value_vars, mode="FAST_COMPILE")
    for row in range(5):
        values = {name: plain.rvs_to_values[plain[name]] for name in ours}
        point = {each.name: ours[name][row].astype(each.dtype) for name, each in values.items()}
        *priors, rows = score(point | {"y": np.repeat(point["y"], 3, axis=0)})
        expected = [each.sum() for each in (*priors, rows[1])]
        assert [densities[name][row] for name in (*names, "y")] == pytest.approx(expected, abs=1e-5)


def marked(cases, *marks):
    """The long lists run on one version of PyMC, and the cases marked `pymc` on both."""
    return [pytest.param(case, marks=[getattr(pytest.mark, m) for m in marks]) for case in cases]


@pytest.mark.parametrize("outcome", marked(COMMON, "pymc", "slow") + marked(OUTCOMES, "slow"))
def test_an_outcome_is_what_pymc_says(model_file, outcome):
    assert_agreement(model_file, LINKS.format("pm.Normal('a') * x") + outcome)


@pytest.mark.parametrize("prior", marked([LKJ], "pymc", "slow") + marked(PRIORS, "slow"))
def test_a_prior_is_what_pymc_says(model_file, prior):
    assert_agreement(model_file, f"a = {prior}\npm.Normal('y', a * x, 0.1)")


@pytest.mark.slow
@pytest.mark.pymc
def test_the_parts_of_a_distribution_are_drawn_as_pymc_draws_them():
    """Mixtures and their kin draw their parts by PyTensor's JAX backend, which has had faults."""
    import pymc as pm

    from boxlab.model.pymc.logp import sampler

    parts = [
        pm.Bernoulli.dist(0.2),
        pm.Beta.dist(2, 5),
        pm.BetaBinomial.dist(n=9, alpha=2, beta=5),
        pm.Binomial.dist(9, 0.2),
        pm.Categorical.dist([0.1, 0.6, 0.3]),
        pm.Cauchy.dist(1, 3),
        pm.DiscreteUniform.dist(-1, 2),
        pm.Exponential.dist(3),
        pm.Gamma.dist(2, 3),
        pm.Geometric.dist(0.2),
        pm.Gumbel.dist(1, 3),
        pm.HalfCauchy.dist(3),
        pm.HalfNormal.dist(3),
        pm.HalfStudentT.dist(3, sigma=2),
        pm.InverseGamma.dist(2, 3),
        pm.Laplace.dist(1, 3),
        pm.Logistic.dist(1, 3),
        pm.LogNormal.dist(1, 3),
        pm.MvNormal.dist([0, 1], np.array([[1, 0.9], [0.9, 4]])).sum(),
        pm.NegativeBinomial.dist(5, 2),
        pm.Pareto.dist(2, 3),
        pm.Poisson.dist(3),
        pm.StudentT.dist(3, mu=1, sigma=3),
        pm.TruncatedNormal.dist(1, 3, lower=0),
        pm.Uniform.dist(1, 3),
        pm.VonMises.dist(1, 3),
        pm.Wald.dist(2, 3),
        pm.Weibull.dist(2, 3),
    ]
    keys = jax.random.split(jax.random.key(0), 2 * DRAWS)
    for part in parts:
        ours = jax.jit(jax.vmap(sampler([], part)))(keys)
        theirs = pm.draw(part, DRAWS, random_seed=0, mode="FAST_COMPILE")
        assert stats.ks_2samp(np.asarray(ours), theirs, method="asymp").pvalue > 1e-4, part


def generated(rng):
    """A hierarchy of latents, a random expression in them and the design, and an outcome."""
    real, positive, lines = ["0.3"], ["0.8"], []
    for name in "abcd"[: rng.integers(2, 5)]:
        centre, spread = rng.choice(real), rng.choice(positive)
        is_positive = rng.random() < 0.4
        forms = [
            ["Normal({0}, {1}, {2})", "Laplace({0}, {1}, {2})", "Uniform({0}, {1} - 1, {1} + {2})",
             "Logistic({0}, {1}, {2})", "TruncatedNormal({0}, {1}, {2}, lower=-1)"],
            ["HalfNormal({0}, {2})", "Gamma({0}, 4, 4 / {2})", "Beta({0}, 2, 1 + {2})",
             "InverseGamma({0}, 5, 4 * {2})", "Weibull({0}, 3, {2})", "Exponential({0}, 2 / {2})"],
        ][int(is_positive)]  # fmt: skip
        lines.append(f"{name} = pm.{rng.choice(forms).format(repr(name), centre, spread)}")
        (positive if is_positive else real).append(name)
    names = [*real[1:], *positive[1:]]
    terms = ["x", "x**2", "(x - x.mean()) / x.std()", "x / x.max()", "pt.switch(x > 0.5, 1, -x)"]
    mean = " + ".join(f"{name} * {rng.choice(terms)}" for name in names)
    outcomes = [
        "pm.Bernoulli('y', p)",
        "pm.Binomial('y', 7, p)",
        "pm.NegativeBinomial('y', 2 * s, 3)",
        "pm.StudentT('y', 4, mu=m, sigma=s)",
        *COMMON,
        *OUTCOMES,
    ]
    return "\n".join([*lines, LINKS.format(f"2 * pt.tanh({mean})") + rng.choice(outcomes)])


@pytest.mark.parametrize("seed", marked([0], "pymc") + marked(range(1, 7), "slow"))
def test_a_generated_model_is_what_pymc_says(model_file, seed):
    assert_agreement(model_file, generated(np.random.default_rng(seed)))
