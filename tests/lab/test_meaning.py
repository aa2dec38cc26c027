"""A model means what its own library says, or is refused by name."""

from textwrap import indent

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from brute_force import finite_information, midpoints
from model_files import normal_at
from scipy import special, stats

import boxlab
from boxlab.model.distributions import log_density, traceable
from boxlab.model.loader import require_world
from boxlab.model.priors import from_normal
from boxlab.model.program import density_rows
from boxlab.model.world import program_of

LINE = "sample('y', dist.Normal(sample('a', dist.Normal()) * {}, 1.0))"


@pytest.fixture
def numpyro_world(model_file):
    def build(body, design="(0, 1)", head=""):
        text = f"{head}\ndesign, outcome = {{'x': {design}}}, 'y'\ndef model(x):\n"
        return require_world(model_file(text + indent(body, "    ")), {"num_particles": 2048})

    return build


@pytest.fixture
def pymc_world(model_file):
    def build(body, design="(0, 1)", rows="[0.5, 1.0, 2.0]"):
        text = "import pymc as pm, pytensor.tensor as pt\n"
        text += f"design, outcome, T = {{'x': {design}}}, 'y', pm.distributions.transforms\n"
        text += f"with pm.Model() as model:\n    x = pm.Data('x', {rows})\n"
        return require_world(model_file(text + indent(body, "    ")), {"num_particles": 2048})

    return build


@pytest.fixture
def numpyro_lab(numpyro_world):
    return lambda *arguments: boxlab.Lab(numpyro_world(*arguments))


@pytest.fixture
def pymc_lab(pymc_world):
    return lambda *arguments, **keys: boxlab.Lab(pymc_world(*arguments, **keys))


def slow(*values):
    """A further case of a kind, which compiles a sampler of its own."""
    return pytest.param(*values, marks=pytest.mark.slow)


def prior_draws(world, name):
    program = program_of(world)

    def draw(key, normal):
        return program.latents(program.start(key, normal, 0), 0)[0][name]

    normal = stats.norm.ppf(stats.qmc.Sobol(program.dim, seed=0).random(4096))
    return np.asarray(jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 4096), normal))


def gain(signal):
    """Of a normal outcome whose mean has this standard deviation, in units of the noise."""
    return pytest.approx(0.5 * np.log1p(np.square(signal)), abs=0.02)


def gain_by_quadrature(means):
    y = np.arange(means.min() - 7, means.max() + 7, 0.1)
    table = stats.norm.pdf(y, means[:, None]) * 0.1
    return pytest.approx(finite_information(np.full(len(means), 1 / len(means)), table), abs=0.01)


def draws_of(lab, name):
    return np.asarray(lab.posterior().posterior[name])


@pytest.mark.parametrize("design", ["range(1, 5)", "['none', 'one']"])
@pytest.mark.slow
def test_a_weight_narrows_a_normal_outcome(numpyro_lab, design):
    weight, chosen = ("x", 4) if "range" in design else ("4.0 if x == 'one' else 1.0", "one")
    body = f"a = sample('a', dist.Normal())\nwith numpyro.handlers.scale(scale={weight}):\n"
    lab = numpyro_lab(body + "    sample('y', dist.Normal(a, 1.0))", design)
    assert lab.eig([chosen]).value == gain(2)
    lab.tell(chosen, 1.0)
    a = draws_of(lab, "a")
    assert (a.mean(), a.std()) == pytest.approx((0.8, 0.2**0.5), abs=0.03)


def test_a_weight_narrows_a_normal_prior(numpyro_world):
    body = "a = numpyro.handlers.scale(sample, 4.0)('a', dist.Normal())\n"
    world = numpyro_world(body + "sample('y', dist.Normal(a * x, 0.1))")
    assert prior_draws(world, "a").std() == pytest.approx(0.5, abs=0.002)


def test_a_sample_shape_gives_replicates(numpyro_lab):
    body = "sample('y', dist.Normal(sample('a', dist.Normal()) * x), sample_shape=(3,))"
    assert numpyro_lab(body).eig([1]).value == pytest.approx(0.5 * np.log(4), abs=0.05)


def test_whole_numbers_neither_overflow_nor_round(numpyro_world):
    world = numpyro_world(LINE.format("(1e-20 * x**4 + 10 ** (1 - x))"), "range(1, 200_001)")
    for x, mean in (1, 1), (2, 0.1), (200_000, 16):
        assert normal_at(world, [x], a=1.0) == (mean, 1)


def test_a_point_mass_as_a_prior_stays_put(numpyro_lab):
    lab = numpyro_lab(LINE.format("sample('c', dist.Delta(2.0)) * x"))
    lab.tell(1, 5.0)
    assert draws_of(lab, "a").mean() == pytest.approx(2.0, abs=0.04)


WEIGH = "numpyro.handlers.scale(sample, 2.0)"
SPIKE = "dist.HurdleGamma(0.5, 2.0, 1.0)"
FLAGGED = "dist.RightCensoredDistribution(dist.Normal(sample('a', dist.Normal())), x)"
LOOP = "jax.lax.fori_loop(0, x, lambda i, total: total + jnp.ones(3)[i], 0.0)"
# It is solved for two rates at once, and reads its inflow by the time.
SOLVED = """from jax.experimental.ode import odeint
inflow = jnp.ones({})
def level(rate):
    flow = lambda y, t: inflow[jnp.minimum(t, x).astype(int)] - rate * y
    return odeint(flow, 0.0, jnp.array([0.0, x]))[-1]
""" + LINE.format("jax.vmap(level)(jnp.array([1.0, 2.0])).sum()")
HEAVIER = "class Heavier(dist.Normal):\n    def log_prob(self, value):\n        return -abs(value)"


@pytest.mark.parametrize(
    ("body", "design", "message"),
    [
        (LINE.format("jnp.ones(3)[x]"), "range(1, 4)", "x = 3, index 3 is out of bounds"),
        (LINE.format("jnp.ones(2)[x]"), "['u', 'v', 'w']", "index 2 is out of bounds"),
        (LINE.format("jnp.ones(9)[(9 * x).astype(int)]"), "(0, 1)", "index 9 is out"),
        (LINE.format("jnp.ones(3)[sample('k', dist.DiscreteUniform(1, 3))]"), "(0, 1)", "index 3"),
        (SOLVED.format(3), "range(1, 4)", "x = 3, index 3 is out of bounds"),
        (LINE.format(LOOP), "range(5)", "x = 4, index 3 is out of bounds"),
        (LINE.format("jnp.ones(4)[x] * 10**-x"), "range(4)", "integer arithmetic in the site 'y'"),
        (LINE.format("np.random.binomial(1, 0.999)"), "(0, 1)", "draws from np.random"),
        (LINE.format("np.random.default_rng().normal()"), "(0, 1)", "'y' differs from one run"),
        (f"{WEIGH}('y', dist.Poisson(sample('a', dist.LogNormal())))", "(0, 1)", "'y' is under"),
        (f"{WEIGH}('y', dist.Normal(0, sample('a', dist.LogNormal())))", "(0, 1)", "'y' is under"),
        (LINE.format(f"{WEIGH}('b', dist.Exponential())"), "(0, 1)", "'b' is under handlers.scale"),
        (LINE.format("sample('b', dist.Normal().mask(False))"), "(0, 1)", "'b' has an improper"),
        (LINE.format(f"sample('b', {SPIKE})"), "(0, 1)", "'b' mixes a point mass"),
        (LINE.format("sample('b', Heavier())"), "(0, 1)", "'b' has a class that changes"),
        (f"sample('y', {FLAGGED})", "[0, 1]", "'y' has `censored` set"),
    ],
)
def test_what_numpyro_would_get_wrong_is_refused(numpyro_lab, body, design, message):
    with pytest.raises(boxlab.InputError, match=message):
        numpyro_lab(body, design, HEAVIER)


def test_an_index_that_a_constraint_keeps_in_range_is_fine(numpyro_world):
    body = LINE.format("jnp.array([1.0, 2.0, 3.0])[x]")
    world = numpyro_world(body, "range(4)", "constraint = lambda x: x < 3")
    assert normal_at(world, [2], a=1.0) == (3, 1)


@pytest.mark.slow
def test_a_mapped_solver_whose_index_stays_in_range_is_fine(numpyro_world):
    levels = -np.expm1(-3) - np.expm1(-6) / 2
    assert normal_at(numpyro_world(SOLVED.format(4), "range(1, 4)"), [3], a=1.0) == (levels, 1)


def test_numpyros_own_indexing_is_no_fault(numpyro_world):
    world = numpyro_world(LINE.format("jnp.linalg.norm(sample('c', dist.LKJCholesky(2))[1]) * x"))
    assert normal_at(world, [1], a=2.0, c=np.array([[1, 0], [0.6, 0.8]])) == (2, 1)


@pytest.mark.slow
def test_a_normal_that_is_cut_far_out_in_its_tail(numpyro_lab):
    prior = "dist.TruncatedNormal(3.0, 0.05, low=-1.0, high=0.0)"
    lab = numpyro_lab(f"sample('y', dist.Normal(sample('a', {prior}) * x, 1.0))", "(0, 5000)")
    values = stats.truncnorm.ppf(midpoints(4000), -80, -60, 3, 0.05)
    assert lab.eig([3000]).value[0] == gain_by_quadrature(3000 * values)


@pytest.mark.parametrize(("low", "high"), [(0.0, None), (None, -90.0), (10.0, 10.01), (-51, -48)])
def test_a_truncated_normal_outcome_matches_scipy(low, high):
    ends = -np.inf if low is None else low + 50, np.inf if high is None else high + 50
    theirs = stats.truncnorm(*ends, -50)
    z = np.linspace(-5, 5, 11)
    values = theirs.ppf(special.ndtr(z))

    @jax.jit
    def ours(loc):
        site = traceable(dist.TruncatedNormal(loc, 1.0, low=low, high=high))
        return site.quantile(z), log_density(site, values)

    quantiles, densities = ours(-50.0)
    assert np.asarray(quantiles) == pytest.approx(values, abs=1e-7)
    assert np.asarray(densities) == pytest.approx(theirs.logpdf(values), abs=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda: dist.HalfNormal(2.0), stats.halfnorm(scale=2)),
        (lambda: dist.Gamma(3.0, 2.0), stats.gamma(3, scale=0.5)),
        (lambda: dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
        (lambda: dist.Beta(50.0, 40.0), stats.beta(50, 40)),
        (lambda: dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
        (lambda: dist.TruncatedNormal(1.0, 1.0, low=0.0), stats.truncnorm(-1, np.inf, 1)),
    ],
)
def test_the_coordinates_carry_the_prior_far_into_its_tails(ours, theirs):
    z = np.array([-12.0, -7, -3, 3, 7, 12, 20])
    place = jax.value_and_grad(lambda z: from_normal(ours(), z), has_aux=True)
    (values, log_prior), slopes = jax.tree.map(np.asarray, jax.jit(jax.vmap(place))(z))
    implied = log_prior - 0.5 * np.log(2 * np.pi) - np.log(np.abs(slopes))
    assert implied == pytest.approx(theirs.logpdf(values), abs=0.01)


@pytest.mark.slow
def test_data_can_overrule_a_prior(numpyro_lab):
    lab = numpyro_lab("sample('y', dist.Normal(0, sample('s', dist.HalfNormal())))")
    for y in [1000.0, -1000.0] * 4:
        lab.tell(0.5, y)
    s = np.linspace(40, 70, 2000)
    weights = special.softmax(stats.halfnorm.logpdf(s) + 8 * stats.norm.logpdf(1000, 0, s))
    assert draws_of(lab, "s").mean() == pytest.approx(weights @ s, abs=0.1)


@pytest.mark.pymc
class TestPyMC:
    @pytest.mark.parametrize(
        ("prior", "theirs"),
        [
            ("pm.Normal('a', transform=T.log)", stats.halfnorm()),
            slow("pm.Normal('a', transform=T.Interval(-1, 0.5))", stats.truncnorm(-1, 0.5)),
            slow("pm.Exponential('a', 1, transform=T.log)", stats.expon(1)),
            slow("pm.Exponential('a', 1, default_transform=T.logodds)", stats.truncexpon(1)),
        ],
    )
    def test_a_transform_cuts_the_prior(self, pymc_lab, prior, theirs):
        lab = pymc_lab(f"pm.Normal('y', {prior} * x, 0.2)")
        assert lab.eig([1]).value[0] == gain_by_quadrature(theirs.ppf(midpoints(4000)) / 0.2)
        assert draws_of(lab, "a").mean() == pytest.approx(theirs.mean(), abs=0.05)

    def test_an_ordered_transform_keeps_its_options(self, pymc_world):
        order = "T.Ordered(positive=True, ascending=False)"
        world = pymc_world(f"pm.Normal('y', pm.Normal('a', shape=2, transform={order})[0] * x)")
        means = 2 / np.pi**0.5 * np.array([1, 2**0.5 - 1])  # of two half-normals, sorted
        assert prior_draws(world, "a").mean(axis=0) == pytest.approx(means, abs=0.05)

    @pytest.mark.slow
    def test_a_custom_prior_states_its_support_by_a_transform(self, pymc_lab):
        parts = "logp=lambda v: -v, random=lambda rng, size: rng.exponential(size=size)"
        lab = pymc_lab(f"pm.Normal('y', pm.CustomDist('a', {parts}, transform=T.log) * x)")
        lab.tell(1, 1.0)  # which makes it half-normal
        assert draws_of(lab, "a").mean() == pytest.approx((2 / np.pi) ** 0.5, abs=0.04)

    def test_a_whole_summary_keeps_its_value(self, pymc_world):
        world = pymc_world(
            "pm.Normal('y', pm.Normal('a') * x / x.max())", "range(21)", "[1, 2, 10]"
        )
        assert [normal_at(world, [x], a=1.0) for x in (5, 20)] == [(0.5, 1), (2, 1)]

    def test_whole_data_do_not_overflow(self, pymc_world):
        mean = "pt.stack([x**2, x**4], -1) @ np.array([1e-10, 1e-20]) * pm.Normal('a')"
        world = pymc_world(f"pm.Normal('y', {mean})", "range(200_001)", "[10, 100_000]")
        assert [normal_at(world, [x], a=1.0) for x in (100_000, 200_000)] == [(2, 1), (20, 1)]

    def test_a_shape_gives_replicates(self, pymc_world):
        world = pymc_world("pm.Normal('y', pm.Normal('a') * x, shape=3)", rows="0.5")
        assert program_of(world).outcome_shapes == [(3,)]
        assert normal_at(world, [1], a=2.0) == (3 * 2, 3**0.5)  # of their sum

    def test_named_dimensions(self, pymc_world):
        body = "model.add_coord('site', list('abc'))\nz = pm.ZeroSumNormal('z', dims='site')\n"
        world = pymc_world(
            body + "pm.Normal('y', z[x], observed=np.zeros(2))", "range(3)", "[0, 2]"
        )
        assert prior_draws(world, "z").var(axis=0) == pytest.approx([2 / 3] * 3, abs=0.05)
        assert normal_at(world, [1], z=np.array([1.0, 2, -3])) == (2, 1)

    @pytest.mark.slow
    def test_an_observed_mixture_is_cut_to_one_row(self, pymc_world):
        body = "pm.ZeroInflatedPoisson('y', pm.Beta('p', 1, 1), 50 + x, observed=[0, 1, 2])"
        program, x = program_of(pymc_world(body)), np.ones(1)
        assert program.outcome_size == 1
        for y, chance in (0, 0.7), (50, 0.3 * stats.poisson.pmf(50, 51)):
            found = density_rows(program, {"p": np.array([0.3])}, x, np.array([y], float))
            assert float(found[0]) == pytest.approx(chance)

    @pytest.mark.slow
    def test_a_mixture_may_be_negative(self, pymc_lab):
        weights = "pt.stack([(p := pm.Beta('p', 1, 1)), 1 - p])"
        lab = pymc_lab(f"pm.Mixture('y', {weights}, pm.DiracDelta.dist(np.array([-1, 2])))")
        lab.tell(0.5, -1)
        assert draws_of(lab, "p").mean() == pytest.approx(2 / 3, abs=0.02)

    def test_a_sampler_that_differs_from_pymcs_is_refused(self, pymc_lab, monkeypatch):
        from boxlab.model.pymc import logp

        def too_wide(inputs, variable):
            return lambda *arguments: 3 * sampler(inputs, variable)(*arguments)

        sampler = logp.sampler
        monkeypatch.setattr(logp, "sampler", too_wide)
        with pytest.raises(boxlab.InputError, match=r"'y' .* draws it wrongly"):
            pymc_lab("pm.Moyal('y', pm.Normal('a') * x, 1.0)")

    @pytest.mark.slow
    def test_a_censored_outcome(self, pymc_lab):
        lab = pymc_lab("pm.Censored('y', pm.Normal.dist(pm.Normal('a') + x), lower=None, upper=0)")
        means = 1 + special.ndtri(midpoints(1000))[:, None]
        table = np.diff(stats.norm.cdf(np.r_[np.linspace(-9, 0, 400), np.inf], means))
        exact = finite_information(np.full(1000, 1e-3), table)
        assert lab.eig([1]).value[0] == pytest.approx(exact, abs=0.01)
        lab.tell(0, 0.0)
        assert draws_of(lab, "a").mean() == pytest.approx(np.pi**-0.5, abs=0.04)

    @pytest.mark.parametrize(
        ("body", "message"),
        [
            ("pm.Normal('y', a * pt.cumsum(x))", "'y' is not a function of one row"),
            ("pm.Normal('y', a * x - (a * x).mean())", "'y' is not a function of one row"),
            ("pm.Normal('y', a * x / x.shape[0])", "'y' is not a function of one row"),
            ("pm.Normal('y', a * x + pm.Normal('u', shape=3))", "'y' is not a function of one row"),
            ("pm.Normal('y', a * x, pm.Data('sd', [1.0, 2, 3]))", "'y' is not a function of one"),
            ("pm.MvNormal('y', a * x, pt.exp(-((x[:, None] - x) ** 2)))", "'y' is not a function"),
            ("pm.Normal('y', a * x + pm.Normal.dist())", "'y' depends on a random variable"),
            ("pm.Normal('y', a * x, observed=np.ones(3), total_size=9)", "'y' has a `total_size`"),
            ("pm.Normal('y', a * x, transform=T.log)", "'y' has a transform"),
            ("pm.Normal('y', pm.Normal('b', a, transform=T.log) * x)", "'b' has a transform"),
            ("pm.Censored('y', pm.Normal.dist(x), lower=None, upper=a)", "'y' is censored at"),
            ("pm.Normal('y', pm.HurdleGamma('b', 0.5, 2, 1) * x)", "'b' mixes a point mass"),
            ("pm.Normal('y', pm.Normal('b', shape=2)[(2 * x).astype(int)])", "index 2 is out"),
            ("pm.CustomDist('y', a * x, logp=lambda y, m: -((y - m) ** 2))", "'y' .* `random`"),
        ],
    )
    def test_what_cannot_be_simulated_is_refused(self, pymc_lab, body, message):
        with pytest.raises(boxlab.InputError, match=message):
            pymc_lab(f"a = pm.Normal('a')\n{body}")
