"""The expected value of sample information, against the closed form for two actions."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import boxlab
from boxlab.errors import InputError
from boxlab.model.decision import decision_of
from boxlab.model.source import Source


def priors():
    a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Normal())
    numpyro.deterministic("total", a + b)
    return a, b


def line(x):
    a, b = priors()
    numpyro.sample("y", dist.Normal(a + b * x, 0.5))


def utility(latents, decision):
    return 100 * (latents["total"] - 0.5) if decision == "go" else 0


def model(function=line, **names):
    names = {"utility": utility, "decisions": ["stop", "go"]} | names
    return boxlab.Model(function, design={"x": (-1, 2)}, **names)


def covariance(values):
    rows = np.c_[np.ones(len(values)), values]
    return np.linalg.inv(np.eye(2) + 4 * rows.T @ rows)


def exact(values):
    """The posterior mean of the total is normal, with the variance that the plan removes."""
    sd = np.sqrt(2 - covariance(values).sum())
    return 100 * (sd * stats.norm.pdf(0.5 / sd) - 0.5 * stats.norm.sf(0.5 / sd))


@pytest.fixture(scope="module")
def lab():
    return boxlab.Lab(model())


def test_a_design_is_worth_its_closed_form(lab):
    gain, right = lab.eig([-0.8, 0, 1]), [exact([x]) for x in (-0.8, 0, 1)]
    assert gain.value == pytest.approx(right, rel=0.005, abs=0.03)
    assert (np.abs(gain.value - right) < 3 * gain.stderr).all()
    assert (
        "now is stop, with an expected utility of 0. Perfect information is worth 34.9"
        in lab._inquiry.notes()[-1]
    )


@pytest.mark.slow
def test_the_best_design_serves_the_decision_and_not_the_latents(lab):
    assert lab.ask()["x"] == pytest.approx(1.25, abs=0.1)  # EIG is highest at 2
    assert not boxlab.Lab(model(), about="all")._inquiry.for_decision


@pytest.mark.slow
@pytest.mark.parametrize("values", [[-1.0, 2.0], [0.0] * 40])
def test_a_plan_is_worth_its_closed_form(lab, values):
    plan = [{"x": x} for x in values]
    found = lab._inquiry.evaluate(plan, None)
    assert found.eig == pytest.approx(exact(values), abs=3 * found.stderr)
    assert found.stderr < 0.02 * found.eig
    assert found.sd["a"] == pytest.approx(covariance(values)[0, 0] ** 0.5, rel=0.05)
    added = lab._inquiry.score([{"x": 1.0}], True, plan)[0, 0]
    assert added == pytest.approx(exact([*values, 1]) - exact(values), abs=0.5)


@pytest.mark.slow
def test_an_experiments_own_latent_is_integrated_out():
    def noisy(x):
        a, b = priors()
        numpyro.sample("y", dist.Normal(a + b * x + numpyro.sample("u", dist.Normal(0, 0.4)), 0.3))

    gain = boxlab.Lab(model(noisy, outcome="y", per_experiment=["u"])).eig([1])
    assert gain.value == pytest.approx(exact([1]), abs=min(3 * gain.stderr[0], 0.5))


def test_a_range_is_searched_however_wide_it_is():
    def loss(latents, decision):
        return -((latents["b"] - decision) ** 2)

    gain = boxlab.Lab(model(utility=loss, decisions=(-1000, 1000))).eig([2])
    assert gain.value == pytest.approx(
        1 - covariance([2])[1, 1], abs=min(3 * gain.stderr[0], 0.005)
    )


@pytest.mark.slow
def test_a_simulator_serves_a_decision_too():
    def simulate(latents, rng, x):
        return rng.normal(latents["a"] + latents["b"] * x, 0.5)

    gain = boxlab.Lab(model(priors, simulate=simulate)).eig([0])
    assert gain.value == pytest.approx(exact([0]), abs=min(3 * gain.stderr[0], 1))


@pytest.mark.parametrize(
    "written",
    [
        lambda latents, d: d if latents["v"][0] > latents["v"][1] else 0,
        lambda latents, d: d * (np.argmax(latents["v"]) == 0),
        lambda latents, d: jnp.where(jnp.argmax(latents["v"]) == 0, d, 0),
        lambda latents, d: d * (latents["v"][0] > np.mean(latents["v"])),
    ],
)
def test_a_utility_means_what_it_does_for_one_draw(written):
    v = np.random.default_rng(0).normal(size=(200, 2))
    found = decision_of(Source(model(utility=written))).utilities({"v": v}, [1, 2])
    assert found.tolist() == np.outer(v[:, 0] > v[:, 1], [1, 2]).tolist()


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({"decisions": None}, "no `decisions`"),
        ({"decisions": ["go"]}, "two or more"),
        ({"utility": lambda latents: 0}, r"utility\(latents, decision\)"),
    ],
)
def test_a_decision_that_is_half_stated_is_refused(names, words):
    with pytest.raises(InputError, match=words):
        boxlab.Lab(model(**names))


def test_an_undefined_utility_is_named():
    decision = decision_of(Source(model(utility=lambda latents, d: np.log(latents["a"]))))
    with pytest.raises(InputError, match=r"nan.* decision 'go', with the latents a = -1\.0"):
        decision.utilities({"a": np.array([1.0, -1.0])}, ["go"])


@pytest.mark.slow
def test_a_decision_that_is_nearly_settled_is_still_worth_something():
    def bold(latents, decision):
        return 100 * (latents["total"] + 3.6) if decision == "go" else 0

    plan = [0.0] * 3 + [0.2] * 3
    sd = np.sqrt(2 - covariance(plan).sum())
    worth = 100 * (sd * stats.norm.pdf(3.6 / sd) - 3.6 * stats.norm.sf(3.6 / sd))
    found = boxlab.Lab(model(utility=bold)).evaluate(plan, compare=False)
    assert abs(found.eig - worth) < min(3 * found.stderr, worth / 4)
