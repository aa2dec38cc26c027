import numpy as np
import pytest

import boxlab

pytestmark = pytest.mark.pymc

HEAD = 'import pymc as pm\ndesign = {"x": (-1, 2)}\noutcome = "y"\nwith pm.Model() as model:\n'


def pymc_file(model_file, *lines):
    return model_file(HEAD + "".join(f"    {line}\n" for line in lines))


def test_a_pymc_model_gives_the_closed_form(model_file):
    path = pymc_file(
        model_file,
        'x = pm.Data("x", [0.0, 1.0, 2.0])',
        'w = pm.Normal("w", 0, 1, shape=2)',
        'pm.Deterministic("slope", w[1])',
        'mean = pm.Deterministic("mean", w[0] + w[1] * x)',
        'pm.Normal("y", mean, 0.5, observed=[9.0, 9.0, 9.0])',
    )
    lab = boxlab.Lab(path)
    lab.tell(1, 0.7)
    exact = 0.5 * np.log1p(4 * np.array([5 / 9, 2, 2 / 9]))
    assert lab.eig([0, -1, 1]).value == pytest.approx(exact, abs=0.005)
    assert set(boxlab.make(path).world.targets()) == {"w", "slope"}


def test_every_distribution_has_pymcs_density():
    import jax
    import pymc as pm
    from numpyro import handlers
    from pytensor.compile import Mode

    from boxlab.model.pymc.translation import as_numpyro

    cases = [
        (pm.Bernoulli, {"logit_p": 0.3}, 1),
        (pm.Beta, {"alpha": 2, "beta": 3}, 0.3),
        (pm.BetaBinomial, {"alpha": 2, "beta": 3, "n": 9}, 2),
        (pm.Binomial, {"n": 9, "p": 0.3}, 2),
        (pm.Categorical, {"p": [0.2, 0.5, 0.3]}, 2),
        (pm.Cauchy, {"alpha": 1, "beta": 3}, 0.3),
        (pm.Dirichlet, {"a": [1.0, 2, 3]}, [0.2, 0.5, 0.3]),
        (pm.DiscreteUniform, {"lower": 1, "upper": 6}, 6),
        (pm.Exponential, {"lam": 3}, 0.3),
        (pm.Gamma, {"alpha": 2, "beta": 3}, 0.3),
        (pm.Gumbel, {"mu": 2, "beta": 3}, 0.3),
        (pm.HalfCauchy, {"beta": 3}, 0.3),
        (pm.HalfNormal, {"sigma": 3}, 0.3),
        (pm.HalfStudentT, {"nu": 4, "sigma": 3}, 0.3),
        (pm.InverseGamma, {"alpha": 2, "beta": 3}, 0.3),
        (pm.Laplace, {"mu": 2, "b": 3}, 0.3),
        (pm.Logistic, {"mu": 2, "s": 3}, 0.3),
        (pm.LogNormal, {"mu": 2, "sigma": 3}, 0.3),
        (pm.MvNormal, {"mu": [1.0, 2], "cov": np.array([[2, 0.5], [0.5, 1]])}, [0.3, 0.1]),
        (pm.NegativeBinomial, {"mu": 2, "alpha": 3}, 4),
        (pm.Normal, {"mu": 2, "tau": 3}, 0.3),
        (pm.Poisson, {"mu": 2}, 4),
        (pm.StudentT, {"nu": 4, "mu": 2, "sigma": 3}, 0.3),
        (pm.TruncatedNormal, {"mu": 2, "sigma": 3, "lower": 0}, 0.3),
        (pm.Uniform, {"lower": -1, "upper": 3}, 0.3),
        (pm.ZeroSumNormal, {"sigma": 2, "shape": 3}, [0.5, -0.2, -0.3]),
        (pm.ZeroInflatedPoisson, {"psi": 0.7, "mu": 2}, 0),
        (pm.ZeroInflatedNegativeBinomial, {"psi": 0.7, "mu": 2, "alpha": 3}, 4),
        (pm.ZeroInflatedBinomial, {"psi": 0.7, "n": 5, "p": 0.3}, 0),
        (pm.HurdleGamma, {"psi": 0.7, "alpha": 2, "beta": 3}, 0.3),
        (pm.HurdleLogNormal, {"psi": 0.7, "mu": 2, "sigma": 3}, 0.0),
        (pm.NormalMixture, {"w": [0.9, 0.1], "mu": 1.0, "sigma": [1.0, 5.0]}, 4.0),
        (
            pm.Mixture,
            {"w": [0.9, 0.1], "comp_dists": [pm.Normal.dist(), pm.Laplace.dist(1, 3)]},
            4.0,
        ),
        (pm.OrderedLogistic, {"eta": 0.3, "cutpoints": [-1.0, 0.5, 2], "compute_p": False}, 2),
        (pm.Weibull, {"alpha": 2, "beta": 3}, 0.3),
    ]
    with pm.Model() as model:
        for family, parameters, _ in cases:
            family(family.__name__, **parameters)
    values = {family.__name__: np.array(value) for family, _, value in cases}
    function = as_numpyro(model, {}, list(values))
    sites = handlers.trace(handlers.substitute(function, values)).get_trace()
    # Run one by one, the operations would each be compiled.
    ours = jax.jit(lambda: {n: sites[n]["fn"].log_prob(value) for n, value in values.items()})()
    for name, value in values.items():
        theirs = pm.logp(model[name], value).eval(mode=Mode("py", None))
        assert ours[name] == pytest.approx(theirs, rel=1e-5), name


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ('pm.Data("x", [0.0])', 'pm.Flat("a")', "'a' has an improper prior"),
        ('pm.Data("x", [0.0])', 'pm.Geometric("a", 0.5)', "'a' needs a finite support"),
        ('pm.Data("xx", [0.0])', 'pm.Normal("a")', "Did you mean 'xx'"),
        ('pm.Data("x", [0.0])', 'pm.Normal("a", shape=x.shape)', "'a' depends on the design"),
    ],
)
def test_what_cannot_be_used_is_named(model_file, first, second, message):
    lines = f"x = {first}", f"a = {second}", 'pm.Normal("y", a * x, 1, observed=[0.0])'
    with pytest.raises(boxlab.InputError, match=message):
        boxlab.Lab(pymc_file(model_file, *lines))


@pytest.mark.slow
def test_mixtures_and_ordered_priors_are_drawn_as_stated():
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    import pymc as pm
    from numpyro import handlers
    from scipy import stats

    from boxlab.model.pymc.sites import BetaBinomial, Ordered
    from boxlab.model.pymc.translation import as_numpyro

    key = jax.random.key(0)
    with pm.Model() as model:
        pm.ZeroInflatedPoisson("y", 0.7, 2.0)
    traced = handlers.trace(handlers.substitute(as_numpyro(model, {}, ["y"]), {"y": 0}))
    draws = jax.jit(lambda: traced.get_trace()["y"]["fn"].sample(key, (20_000,)))()
    assert (np.mean(draws == 0), np.mean(draws)) == pytest.approx(
        (0.3 + 0.7 * np.exp(-2), 1.4), abs=0.03
    )
    counts = jax.jit(lambda: BetaBinomial(9.0, 0.5, 2.0).sample(key, (20_000,)))()
    shares = np.bincount(np.asarray(counts, int)) / 20_000
    assert shares == pytest.approx(stats.betabinom.pmf(range(10), 9, 0.5, 2), abs=0.01)
    pair = Ordered(dist.Normal(jnp.array([0.0, 1.0])), alike=False)
    gaps = np.diff(jax.jit(lambda: pair.sample(key, (20_000,)))())
    assert gaps.mean() == pytest.approx(stats.truncnorm.mean(-(0.5**0.5), 99, 1, 2**0.5), abs=0.03)


BUILT = """
    import pymc as pm

    design = {{"mass (g/l)": (-1, 9), "a": ["low", "high"]}}
    outcome = "y"

    def read_data():
        mass = np.array([1.0, 3, 5, 7])
        return {{"mass (g/l)": mass, "a": np.array([0, 1, 1, 0]), "y": mass**2}}

    def build(data):
        mass = data["mass (g/l)"]
        with pm.Model() as model:
            z = {}
            pm.Normal("y", pm.Normal("a") * z, 0.5, observed=data["y"])
        return model
"""


@pytest.mark.parametrize(
    "centred",
    [
        'pm.Data("z", (mass - mass.mean()) / 2)',
        '(x := pm.Data("x", mass)) / 2 - x.mean() / 2',
        "np.log(np.exp(mass / 2)) - 2",
    ],
)
def test_a_program_keeps_the_summaries_of_its_own_data(model_file, centred):
    import jax

    from boxlab.model.world import program_of

    program = program_of(boxlab.make(model_file(BUILT.format(centred))).world)
    (site,) = jax.jit(program.outcomes)({"a_": 3.0}, np.array([9.0, 1.0]), 0)
    assert site.mean == pytest.approx(3 * (9 - 4) / 2)


def test_a_program_that_mixes_rows_is_refused(model_file):
    with pytest.raises(boxlab.InputError, match="not a function of one row"):
        boxlab.Lab(model_file(BUILT.format('pm.Data("z", np.cumsum(mass))')))
