"""The draws behind `criticize` on a PyMC model, against closed forms."""

import numpy as np
import pytest
from scipy import stats

pytestmark = pytest.mark.pymc

YEARS = np.linspace(1990, 2020, 40)
Y = np.random.default_rng(0).normal(0.1 * (YEARS - 2000))


def sample(build, draws=100, stop_at=None):
    """The chains, their diagnostics and the reports of progress. Ctrl-C comes at `stop_at`."""
    import pymc as pm

    from boxlab.criticism.files.sampling import quietly, sample_posterior

    def progress(message):
        said.append(message)
        if message == stop_at:
            raise KeyboardInterrupt

    said = []
    with pm.Model() as model:
        build(pm)
    with quietly():
        return *sample_posterior(model, draws, 0, progress), said


def trend(pm):
    level, slope = pm.Normal("level", 0, 1000), pm.Normal("slope", 0, 10)
    pm.Normal("y", level + slope * pm.Data("year", YEARS), 1, observed=Y)
    pm.Poisson("n", pm.Gamma("rate", 2, 0.5, shape=2), observed=[[1, 7], [0, 9]])


def test_a_narrow_ridge_and_a_positive_vector_are_sampled_rightly_until_ctrl_c():
    chains, diagnostics, _ = sample(trend, 5000, "Sampling 16 chains: 200 of 5,000 draws")
    assert (diagnostics.chains, diagnostics.draws, diagnostics.interrupted) == (16, 200, True)
    assert diagnostics.warnings() == [
        "Interrupted: these checks rest on the draws so far, 16 chain(s) of 200."
    ]
    design = np.c_[np.ones(40), YEARS]
    covariance = np.linalg.inv(design.T @ design + np.diag([1e-6, 1e-2]))
    exact = [
        *map(stats.norm, covariance @ design.T @ Y, np.sqrt(covariance.diagonal())),
        *(stats.gamma(2 + total, scale=1 / 2.5) for total in (1, 16)),
    ]
    drawn = chains["level"], chains["slope"], *chains["rate"].T
    for values, posterior in zip(drawn, exact, strict=True):
        assert stats.kstest(values.ravel(), posterior.cdf).statistic < 0.05


def test_ctrl_c_before_there_are_draws_is_raised():
    with pytest.raises(KeyboardInterrupt):
        sample(trend, stop_at="Seeking the posterior's modes")


def test_an_invalid_parameter_has_no_probability():
    """Unchecked, a negative rate would make these zeros ever more likely."""

    def build(pm):
        pm.Poisson("n", pm.Normal("rate", 3, 1), observed=[0])

    chains, diagnostics, said = sample(build, 300)
    assert not any("PyMC" in message for message in said + diagnostics.warnings())
    exact = stats.truncnorm(-2, np.inf, loc=2)
    assert chains["rate"].min() >= 0
    assert stats.kstest(chains["rate"].ravel(), exact.cdf).statistic < 0.05


def test_a_rival_mode_is_not_hidden():
    def build(pm):
        pm.Normal("y", pm.Normal("root", 0.1, 2) ** 2, 0.1, observed=[4.0])

    chains, diagnostics, _ = sample(build)
    assert set(chains["root"].mean(axis=1).round()) == {-2, 2}
    assert "The chains disagree" in diagnostics.warnings()[0]


def coin(pm):
    pm.Normal("y", pm.Bernoulli("k", 0.5), 1, observed=[1.5])


@pytest.mark.slow
def test_pymc_samples_a_discrete_latent_and_one_ctrl_c_ends_all_its_chains():
    chains, diagnostics, _ = sample(coin, 500)
    assert (chains["k"].shape, diagnostics.warnings()) == ((4, 500), [])
    assert chains["k"].mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.04)
    chains, diagnostics, said = sample(coin, 500, "Sampling by PyMC: 30%")
    assert (chains["k"].shape, diagnostics.interrupted) == ((1, 500), True)
    assert said[-2].endswith("30%")
    for early in ("5%", "15%"):
        with pytest.raises(KeyboardInterrupt):
            sample(coin, 500, f"Sampling by PyMC: {early}")


def test_the_seed_alone_decides_the_replicates():
    import pymc as pm

    from boxlab.criticism.files.sampling import at_draws

    def replicates(seed):
        with pm.Model() as model:
            level = pm.Normal("level")
            sites = [pm.Normal(name, level, observed=Y) for name in ("y", "z")]
        return np.array(at_draws(model, sites, {"level": np.zeros(5)}, seed))

    first = replicates(1)
    assert np.array_equal(first, replicates(1))
    assert len(np.unique([first, replicates(2)])) == 2 * first.size
    assert stats.kstest(first.ravel(), "norm").pvalue > 0.001
