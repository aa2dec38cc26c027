"""Model files that are unusual but legal, and loose tolerances, against independent numbers."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from brute_force import finite_information, midpoints
from scipy import special, stats

import boxlab
from boxlab.model.distributions import log_density, traceable

pytestmark = pytest.mark.slow

NORMAL = special.ndtri(midpoints(1000))[:, None]


@pytest.fixture
def lab_of(model_file):
    def build(outcome, design="(-1, 1)", prior="dist.Normal()", **options):
        text = f"""
            design, outcome = {{"x": {design}}}, "y"

            def model(x):
                a = sample("a", {prior})
                sample("y", {outcome})
        """
        return boxlab.Lab(model_file(text), num_particles=2048, **options)

    return build


def even_information(table):
    return finite_information(np.full(len(table), 1 / len(table)), table)


def coin_information(chances):
    return even_information(np.c_[chances, 1 - chances])


def test_loose_standard_errors_cover_the_errors_over_seeds(line):
    x = np.linspace(0, 9, 300)
    gains = [boxlab.Lab(line, seed=seed, tolerance=0.04).eig(x) for seed in range(30)]
    errors = np.array([gain.value for gain in gains]) - 0.5 * np.log1p(4 + 4 * x**2)
    stderrs = np.array([gain.stderr for gain in gains])
    assert stderrs.max() <= 0.04
    assert abs(errors.mean()) < 0.005
    # They include an allowance for the bins, of which a smooth density needs little.
    assert 0.33 < np.sqrt(np.mean(errors**2) / np.mean(stderrs**2)) < 1.1


def test_a_loose_estimate_after_data(line):
    lab = boxlab.Lab(line, tolerance=0.04)
    lab.tell(1, 0.7)
    exact = 0.5 * np.log1p(4 * np.array([5 / 9, 2, 2 / 9]))
    assert lab.eig([0, -1, 1]).value == pytest.approx(exact, abs=0.03)


def test_a_loose_estimate_owns_up_to_blurring_a_sharp_edge(lab_of):
    gain = lab_of("dist.Binomial(1000, logits=4 * a)", tolerance=0.3).eig(np.array(0.0))
    exact = even_information(stats.binom.pmf(range(1001), 1000, special.expit(4 * NORMAL)))
    assert gain.value == pytest.approx(exact, abs=1.5 * gain.stderr[0])


def test_a_loose_estimate_where_single_precision_fails(lab_of):
    lab = lab_of(
        "dist.Bernoulli(logits=(x - a) ** 1.5)",
        "(0, 2e9)",
        "dist.Uniform(1e9, 1e9 + 2)",
        tolerance=0.02,
    )
    exact = coin_information(special.expit((1 + 2 * midpoints(999)) ** 1.5))
    assert exact > 0.03
    assert lab.eig([1e9 + 3]).value[0] == pytest.approx(exact, abs=0.005)
    with pytest.raises(boxlab.InputError, match=r"undefined .* at design 2"):
        lab.eig([2e9, 0])


def test_a_loose_estimate_of_a_loop_that_needs_double_precision(lab_of):
    loop = "jax.lax.fori_loop(0, 2, lambda _, p: p * jnp.ones(()), a)"
    lab = lab_of(
        f"dist.Categorical(jnp.array([1 - a, {loop}]))", prior="dist.Uniform()", tolerance=0.02
    )
    assert lab.eig([0]).value[0] == pytest.approx(np.log(2) - 0.5, abs=0.01)


def test_a_range_of_many_decades(lab_of):
    lab = lab_of("dist.Bernoulli(1 - jnp.exp(-x * a))", "(0, 1e8)", "dist.LogNormal()")
    best = max(coin_information(-np.expm1(-x * np.exp(NORMAL))) for x in np.linspace(0.1, 3, 300))
    advice = lab.advise()
    assert advice.best.eig == pytest.approx(best, abs=0.001)
    assert advice.candidates[1].eig > best / 10
    assert lab.plot(advice).axes[0].get_xscale() == "log"


def test_a_multinomial_whose_total_is_traced():
    def both(total, weights):
        sites = dist.Multinomial(total, weights), dist.DirichletMultinomial(weights, total)
        return [traceable(site) for site in sites]

    weights, counts = np.array([0.2, 0.3, 0.5]), np.array([[1.0, 0, 3], [1, 1, 3]])
    plain, mixed = jax.jit(both)(4, weights)
    for site, exact in [
        (plain, stats.multinomial.logpmf(counts[0], 4, weights)),
        (mixed, stats.dirichlet_multinomial.logpmf(counts[0], weights, 4)),
    ]:
        assert jax.jit(log_density)(site, counts).tolist() == pytest.approx([float(exact), -np.inf])
    draws = jax.jit(plain.sample, static_argnums=1)(jax.random.key(0), (4000,))
    assert np.mean(np.asarray(draws), axis=0) == pytest.approx(4 * weights, abs=0.06)


@pytest.mark.parametrize(
    ("outcome", "design", "prior", "message"),
    [
        ("dist.Normal(a, 1)", "(0, 1)", "dist.Normal(0, -1.0)", "'a' has an invalid `scale`"),
        ("dist.Categorical(jnp.array([1, a]))", "(0, 1)", "dist.LogNormal()", "invalid `probs`"),
        ("dist.Normal(a, 1)", "['u', 'v']", "dist.Normal(jnp.arange(2.0)[x])", "'a' depends on"),
    ],
)
def test_a_model_that_would_give_wrong_numbers_is_refused(lab_of, outcome, design, prior, message):
    with pytest.raises(boxlab.InputError, match=message):
        lab_of(outcome, design, prior)


def test_a_site_that_changes_with_a_label_is_no_target(lab_of):
    with pytest.raises(boxlab.InputError, match="Unknown latent 'mean'"):
        lab_of("dist.Normal(numpyro.deterministic('mean', a * x))", "['u', 'v']", about="mean")


def test_each_offer_of_a_design_keeps_its_own_cost(line):
    advice = boxlab.Lab(line, tolerance=0.04).advise(candidates=[1, 1, 2], costs=[1, 5, 2])
    assert [candidate.cost for candidate in advice.candidates] == [1, 5, 2]
    assert advice.best == advice.candidates[0]
