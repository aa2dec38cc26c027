"""The posterior and EIG over forms, against quadrature and brute force."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import entr, logsumexp

from boxlab.design.eig.forms import nested_gain, single_gain
from boxlab.envs import dynamical_systems, rate_laws
from boxlab.errors import InferenceWarning
from boxlab.inference.forms import FormPosterior
from boxlab.suites.families.prior import Form, FormPrior, Laws, LogNormal, Systems

CONSTANTS = {"k": LogNormal(1.0, 0.7), "K": LogNormal(2.0, 1.0)}
PRIORS = np.array([0.5, 0.3, 0.2])
LAWS = {
    "k*s/(K + s)": lambda k, K, s: k * s / (K + s),
    "k*s/sqrt(K**2 + s**2)": lambda k, K, s: k * s / np.hypot(K, s),
    "k*(1 - exp(-s/K))": lambda k, K, s: -k * np.expm1(-s / K),
}
PATHS = {  # in closed form, from the start x
    "-k*x": lambda k, K, x, t: x * np.exp(-k * t) + 0 * K,
    "k*(K - x)": lambda k, K, x, t: K + (x - K) * np.exp(-k * t),
    "k*x*(1 - x/K)": lambda k, K, x, t: K / (1 + (K / x - 1) * np.exp(-k * t)),
}
TIMES = np.array([0.3, 0.8, 1.5])


def small_prior(variable, formulas):
    forms = [Form("", (text,), weight) for text, weight in zip(formulas, PRIORS, strict=True)]
    return FormPrior((variable,), CONSTANTS, forms)


class Grid:
    """Every form at evenly spaced constants. It keeps the points that have any weight."""

    def __init__(self, means, noise, size):
        z = np.linspace(-5, 5, size)
        first, second = (each.ravel() for each in np.meshgrid(z, z))
        k, big = np.exp(0.7 * first), 2 * np.exp(second)
        cell = -(first**2 + second**2) / 2
        self.forms = np.arange(3).repeat(len(k))
        self.constants = np.tile([k, big], 3).T
        self.logs = (np.log(PRIORS)[:, None] + cell - logsumexp(cell)).ravel()
        self._means, self._noise = means, noise

    def means(self, design):
        """In units of the noise."""
        parts = [
            mean(*self.constants[self.forms == place].T[..., None], design)
            for place, mean in enumerate(self._means)
        ]
        return np.concatenate(parts) / self._noise

    def observe(self, design, readings):
        logs = self.logs - ((self.means(design) - readings) ** 2).sum(axis=1) / 2
        kept = logs > logs.max() - 16
        self.forms, self.constants, self.logs = self.forms[kept], self.constants[kept], logs[kept]

    @property
    def weights(self):
        return np.exp(self.logs - logsumexp(self.logs))

    def single_gain(self, design):
        means = self.means(design)[:, 0]
        edges = np.arange(means.min() - 8, means.max() + 8, 0.02)
        masses = np.histogram(means, edges, weights=self.weights)[0]
        masses = np.convolve(masses, 0.02 * stats.norm.pdf(np.arange(-400, 401) * 0.02))
        return entr(masses).sum() + np.log(0.02) - stats.norm.entropy()

    def nested_gain(self, design, count, rng):
        means = self.means(design)
        y = means[rng.choice(len(means), count, p=self.weights)]
        y += (errors := rng.standard_normal(y.shape))
        logs = np.log(self.weights) - (means**2).sum(axis=1) / 2
        marginals = np.array([logsumexp(logs + means @ each) - each @ each / 2 for each in y])
        terms = -(errors**2).sum(axis=1) / 2 - marginals
        return terms.mean(), stats.sem(terms)


def agree(posterior, grid):
    assert posterior.log_evidence == pytest.approx(logsumexp(grid.logs), abs=0.05)
    chances = np.bincount(grid.forms, grid.weights, 3)
    assert posterior.probabilities == pytest.approx(chances, abs=0.03)


def test_a_laws_posterior_and_gain_agree_with_quadrature_until_it_is_sharp():
    noise, rng = 0.01, np.random.default_rng(0)
    posterior = FormPosterior(Laws(small_prior("s", LAWS), noise), 1, 8192, 0)
    grid = Grid([lambda k, K, s, f=f: np.log(f(k, K, s)) for f in LAWS.values()], noise, 1100)
    chances = []
    for s in (1.0, 80.0, 0.02, 60.0, 3.0, 10.0):
        found = single_gain(posterior, np.array([s]))
        assert found.eig == pytest.approx(grid.single_gain(s), abs=0.01 + 0.007 * found.eig)
        reading = np.log([1.3 * s / np.hypot(0.8, s)]) / noise + rng.standard_normal()
        posterior.observe(np.array([s]), reading)
        grid.observe(s, reading)
        agree(posterior, grid)
        chances.append(posterior.probabilities[1])
    assert 0.1 < chances[1] < 0.9
    assert chances[-1] > 0.99


@pytest.mark.slow
def test_a_systems_posterior_and_gain_agree_with_brute_force():
    noise, rng = 0.03, np.random.default_rng(1)
    posterior = FormPosterior(Systems(small_prior("x", PATHS), noise, TIMES, [0]), 1, 2048, 0)
    grid = Grid([lambda k, K, x, f=f: f(k, K, x, TIMES) for f in PATHS.values()], noise, 600)
    structures = []
    for step, start in enumerate((1.0, 1.9, 0.1, 4.0)):
        found = nested_gain(posterior, np.array([start]), step)
        exact, stderr = grid.nested_gain(start, 3000 if step else 200, rng)
        assert found.bounds is None
        assert found.stderr < 0.08
        assert found.eig == pytest.approx(exact, abs=3 * np.hypot(stderr, found.stderr))
        readings = PATHS["k*(K - x)"](0.9, 1.6, start, TIMES) / noise + rng.standard_normal(3)
        posterior.observe(np.array([start]), readings)
        grid.observe(start, readings)
        agree(posterior, grid)
        structures.append(entr(posterior.probabilities).sum())
    assert structures[0] > 0.4
    assert structures[-1] < 0.01


def test_forms_with_known_constants_gain_just_the_entropy_of_their_prior():
    forms = [Form("", (f"-{n}*k*x",), weight) for n, weight in zip((1, 2, 4), PRIORS, strict=True)]
    family = Systems(FormPrior(("x",), {"k": LogNormal(1, 1e-9)}, forms), 0.001, TIMES, [0])
    found = nested_gain(FormPosterior(family, 1, 1024, 0), np.array([1.0]), 0)
    assert found.eig == pytest.approx(entr(PRIORS).sum(), abs=0.01)


def test_a_gain_has_no_ceiling():
    """A straight line in one constant has a closed form, here far above the log of the draws."""
    prior = FormPrior(("x",), {"k": LogNormal(1, 0.01)}, [Form("", ("k",), 1)])
    found = nested_gain(FormPosterior(Systems(prior, 1e-7, TIMES, [0]), 1, 256, 0), np.ones(1), 0)
    assert found.eig == pytest.approx(np.log(1e5 * np.linalg.norm(TIMES)), abs=0.1)


def test_data_that_no_form_explains_are_reported():
    posterior = FormPosterior(Laws(small_prior("s", LAWS), 0.01), 1, 256, 0)
    posterior.observe(np.array([1.0]), np.array([0.0]))
    with pytest.warns(InferenceWarning, match="No form explains"):
        posterior.observe(np.array([1.0]), np.array([100.0]))


@pytest.mark.slow
def test_the_whole_family_of_laws_agrees_with_brute_force():
    """Plain draws from the prior, with the overall factor integrated out in closed form."""
    prior, rng, count = rate_laws.prior(), np.random.default_rng(0), 1_000_000
    family, spread = Laws(prior, 0.01), (rate_laws.CONSTANTS["k"].sd / 0.01) ** 2
    designs = np.array([[0.1, 3, 20, 0.2, 1, 0.05, 300], [30, 0.5, 0.1, 8, 2, 2, 320]])
    readings, posterior = np.log([0.02, 0.9]) / 0.01, FormPosterior(family, 7, 8192, 0)
    for design, reading in zip(designs, readings, strict=True):
        posterior.observe(design, reading[None])
    forms = rng.choice(len(prior.forms), count, p=prior.probabilities)
    z = rng.standard_normal((count, family.dim)) * (np.arange(family.dim) > 0)
    misses = readings - family.predict(forms, z, designs, False)[0]
    logs = stats.multivariate_normal(cov=np.eye(2) + spread).logpdf(misses) + np.log(2 * np.pi)
    assert posterior.log_evidence == pytest.approx(logsumexp(logs, b=1 / count), abs=0.06)
    chances = np.bincount(forms, np.exp(logs - logsumexp(logs)), len(prior.forms))
    for part in ("inhibitor", "temperature", "hill", "Ks", "Kw"):
        has = np.array([part in form.formulas[0] for form in prior.forms])
        assert posterior.probabilities[has].sum() == pytest.approx(chances[has].sum(), abs=0.03)


@pytest.mark.slow
def test_the_whole_family_of_systems_is_calibrated():
    """In worlds from the prior, the true form is as surprising as the posterior expects."""
    family, gaps = Systems(dynamical_systems.prior(), 0.01, np.linspace(0.4, 4, 10), [0, 1]), []
    for world in range(16):
        rng = np.random.default_rng(world)
        form = rng.choice(len(family.log_priors), 1, p=np.exp(family.log_priors))
        z, start = rng.standard_normal((1, family.dim)), rng.uniform(0.1, 4, (1, 2))
        posterior = FormPosterior(family, 2, 512, world)
        posterior.observe(start, family.predict(form, z, start, False)[0] + rng.normal(size=20))
        chances = posterior.probabilities
        gaps.append(-np.log(chances[form[0]]) - entr(chances).sum())
        assert entr(chances).sum() < 3
    assert abs(np.mean(gaps)) < 3 * stats.sem(gaps)


def test_every_system_of_the_prior_has_a_path():
    family = Systems(dynamical_systems.prior(), 0.1, np.array([10.0]), [0, 1])
    forms, corners = np.arange(len(family.log_priors)).repeat(50), [[0.1, 4], [4, 4], [4, 0.1]]
    z = 1.3 * np.random.default_rng(0).standard_normal((len(forms), family.dim))
    assert (family.predict(forms, z, np.array(corners), False)[0] > -0.01).all()
