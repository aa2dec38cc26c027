"""The quick pass for several normal readings, against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import boxlab
from boxlab.design.eig.contrasts import contrasted_eig, suits_contrasts

pytestmark = pytest.mark.slow

X = np.linspace(0.1, 1.2, 16)
SHARES = np.array([0.0, 0.5, 1.0])


def lab_of(model, **options):
    return boxlab.Lab(boxlab.Model(model, design={"x": (0, 1e4)}, outcome="y"), **options)


def quick(lab, x, chosen=(), tolerance=None):
    return contrasted_eig(lab._inquiry.first.sampler, 0, chosen, x[:, None], tolerance).T


def line(x):
    level, slope = sample("level", dist.Normal(1e9, 1)), sample("slope", dist.Normal())
    sample("y", dist.Normal(level + slope * x * SHARES, 0.8).to_event(1))


def information(x):
    rows = np.vander(x * SHARES, 2) / 0.8
    return rows.T @ rows


@pytest.mark.parametrize("about", [(), ("slope",)])
@pytest.mark.parametrize("rows", [0, 2])
def test_a_line_far_from_zero(about, rows):
    lab = lab_of(line, about=about)
    for _ in range(rows):
        lab.tell(1.0, 1e9 + SHARES)
    before, size = np.eye(2) + rows * information(1.0), 1 if about else 2
    entropies = [
        np.linalg.slogdet(np.linalg.inv(before + added)[:size, :size])[1] / 2
        for added in (0, *map(information, X))
    ]
    exact = entropies[0] - np.array(entropies[1:])
    for tolerance in 0.03, None:
        value, stderr = quick(lab, X, about, tolerance)
        assert (np.abs(value - exact) < 3 * stderr).all()
        assert stderr.max() < (tolerance or 0.011)
    assert lab.eig(X).value == pytest.approx(value)


def test_readings_that_tell_only_of_their_noise():
    def model(x):
        sample("y", dist.Normal(0, sample("weight", dist.Gamma(3.0)) ** -0.5 + 0 * x).expand([3]))

    # The marginal is Student's, and the mean of the log of the weight is digamma(3).
    given = 1.5 * (np.log(2 * np.pi * np.e) - stats.loggamma.mean(3))
    exact = stats.multivariate_t(shape=np.eye(3) / 3, df=6).entropy() - given
    value, stderr = quick(lab_of(model), X)
    assert (np.abs(value - exact) < 3 * stderr).all()


def test_a_gain_that_the_particles_cannot_resolve_is_left_to_the_full_estimators():
    designs, lab = np.append(X, 3000.0), lab_of(line)
    assert np.isnan(quick(lab, designs)[0]).tolist() == [False] * len(X) + [True]
    exact = np.linalg.slogdet(np.eye(2) + information(3000.0))[1] / 2
    assert lab.eig(designs).value[-1] == pytest.approx(exact, abs=0.1)


def test_other_noise_is_left_to_them_too():
    def model(x):
        sample("y", dist.Laplace(sample("slope", dist.Normal()) * x * SHARES).to_event(1))

    assert not suits_contrasts(lab_of(model)._inquiry.first.sampler.program)


def test_an_outcome_that_is_partly_undefined_is_still_reported():
    def model(x):
        root = jnp.sqrt(sample("square", dist.Normal(1.5, 1)))
        sample("y", dist.Normal(root * x * SHARES).to_event(1))

    with pytest.warns(boxlab.InferenceWarning, match="undefined"):
        lab_of(model, tolerance=0.05).eig(X)


def nested_ranges(x):
    dose = sample("dose", dist.Uniform(0, sample("ceiling", dist.Uniform(0, 6))))
    sample("y", dist.Normal(dose * x + 0 * sample("idle", dist.Normal())).expand([2]))


@pytest.mark.parametrize("about", ["dose", ("dose", "ceiling")])
def test_a_latent_whose_range_another_sets(about):
    # The outcome depends on the dose alone, whose density is -ln(dose / 6) / 6.
    shares, (y, step) = np.arange(0.5, 2000) / 2000, np.linspace(-7, 18, 250, retstep=True)
    means = 6 * shares[:, None] * X[-1] * np.sqrt(2)
    marginal = np.average(stats.norm.pdf(y - means), axis=0, weights=-np.log(shares))
    exact = special.entr(marginal).sum() * step - stats.norm.entropy()
    lab = lab_of(nested_ranges, about=about, tolerance=0.02)
    for found in lab.eig(X).value[-1], lab.eig(X[-1:]).value[0], lab.evaluate(X[-1:]).eig:
        assert found == pytest.approx(exact, abs=0.06)
