"""A linear mixed model, whose posterior and information gain have closed forms."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import boxlab
from boxlab.errors import ImpossibleObservation, InputError
from boxlab.inference.subjects import places

BETWEEN, NOISE = np.array([[0.5, 0.2], [0.2, 0.3]]), 0.1
ROWS = [(0.0, "a"), (0.3, "b"), (1.0, "a"), (0.8, "b"), (0.5, None), (0.6, "a"), (0.2, "c")]
PLAN = [(0.0, "new"), (0.4, "a"), (1.0, "new"), (0.5, None), (0.9, "c"), (0.1, "c")]


def model(x):
    beta = numpyro.sample("beta", dist.Normal().expand([2]))
    numpyro.deterministic("total", beta.sum())
    own = numpyro.sample("own", dist.MultivariateNormal(beta, BETWEEN))
    numpyro.deterministic("own_total", own.sum())
    numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", own[0] + own[1] * x), NOISE))


def mixed(function=model, **names):
    return boxlab.Model(function, design={"x": (0.0, 1.0)}, outcome="y", **names)


MODEL = mixed(per_group={"subject": ["own"]})


def designs(rows):
    return [{"x": x, "subject": subject} for x, subject in rows]


def matrices(rows):
    """The regressors, and the outcomes' covariance given `beta`."""
    x = np.array([[1.0, x] for x, _ in rows])
    names = np.array([subject or f"#{place}" for place, (_, subject) in enumerate(rows)])
    return x, (names[:, None] == names) * (x @ BETWEEN @ x.T) + NOISE**2 * np.eye(len(rows))


def precision(rows):
    x, covariance = matrices(rows)
    return np.eye(2) + x.T @ np.linalg.solve(covariance, x)


def outcomes(rows, seed=0):
    x, covariance = matrices(rows)
    return np.random.default_rng(seed).multivariate_normal(x @ [0.5, -1.0], covariance)


def told(rows, y, **settings):
    lab = boxlab.Lab(MODEL, num_particles=2048, **settings)
    for design, outcome in zip(designs(rows), y, strict=True):
        lab.tell(design, outcome)
    return lab


Y = outcomes(ROWS)


@pytest.fixture(scope="module")
def lab():
    return told(ROWS, Y)


def test_the_posterior_and_the_evidence_are_those_of_generalised_least_squares(lab):
    x, covariance = matrices(ROWS)
    belief, spread = lab._inquiry.first, np.linalg.inv(precision(ROWS))
    draws = belief.parameter_draws()
    assert set(draws) == {"beta", "total"}
    beta = draws["beta"].reshape(-1, 2)
    assert beta.mean(0) == pytest.approx(spread @ x.T @ np.linalg.solve(covariance, Y), abs=0.01)
    assert np.cov(beta.T) == pytest.approx(spread, abs=0.006)
    assert draws["total"].ravel() == pytest.approx(beta.sum(axis=1))
    evidence = stats.multivariate_normal.logpdf(Y, cov=covariance + x @ x.T)
    assert belief.log_evidence() == pytest.approx(evidence, abs=0.01)


def test_no_order_of_telling_nor_saving_nor_an_impossible_row_changes_a_digit(lab, tmp_path):
    other = told(ROWS[::-1], Y[::-1])
    with pytest.raises(ImpossibleObservation):
        other.tell({"x": 0.5, "subject": "a"}, 1e200)
    other.save(tmp_path / "lab.json")
    opened = boxlab.Lab.open(tmp_path / "lab.json", MODEL)
    for each in other, opened:
        draws = (one._inquiry.first.sampler.draws()["beta"] for one in (each, lab))
        assert np.array_equal(*draws)


def test_a_plan_is_packed_by_subject_and_is_conditional_on_earlier_samples(lab):
    belief, z = lab._inquiry.first, np.array([0.3, -0.7])
    plan = belief.space.read_all(designs(PLAN))
    program, rows = belief.units(plan, checked=False)
    assert places(belief.space, plan) == [(0, 0), (1, 0), (0, 1), (2, 0), (3, 0), (3, 1)]
    assert [rows[place] for place in places(belief.space, plan)] == [x for x, _ in PLAN]
    information = jax.jit(jax.vmap(program.fisher, (None, 0, None)))(z, rows, 0).sum(axis=0)
    assert information == pytest.approx(precision(ROWS + PLAN) - precision(ROWS))
    twins = belief.units(belief.space.read_all(designs([(0.2, "d"), (0.2, None)])), False)[1]
    assert np.array_equal(*twins)


@pytest.mark.slow
def test_a_plan_with_new_and_known_subjects_has_its_exact_gain(lab):
    found = lab._inquiry.evaluate(lab._inquiry.space.read_all(designs(PLAN)), None)
    after = precision(ROWS + PLAN)
    exact = np.log(np.linalg.det(after) / np.linalg.det(precision(ROWS))) / 2
    assert found.eig == pytest.approx(exact, abs=0.02)
    assert found.sd["beta"] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(after))), rel=0.03)


@pytest.mark.slow
def test_the_critic_sees_each_sample_given_its_subjects_earlier_ones():
    rows = [(x, str(subject)) for subject in range(15) for x in (0.0, 0.3, 0.7, 1.0)]
    y = outcomes(rows)
    assert not told(rows, y).criticize().findings
    bent = told(rows, y + [2 * (x - 0.5) ** 2 for x, _ in rows]).criticize()
    assert "residual_shape" in [finding.name for finding in bent.findings]


def chain(x):
    first = numpyro.sample("first", dist.Normal())
    second = numpyro.sample("second", dist.Normal(first))
    third = numpyro.deterministic("third", 2 * second)
    numpyro.sample("y", dist.Normal(third * x + numpyro.sample("other", dist.Normal())))


def dosed(x):
    effect = numpyro.sample("effect", dist.Normal(numpyro.sample("slope", dist.Normal()) * x))
    numpyro.sample("y", dist.Normal(effect))


@pytest.mark.parametrize(
    ("function", "names", "message"),
    [
        (chain, {"per_experiment": ["secnd"]}, "secnd.*second"),
        (chain, {"per_experiment": ["y"]}, "'y' is an outcome"),
        (chain, {"per_experiment": ["third"]}, "deterministic.*second"),
        (chain, {"per_experiment": 3}, "list of latents' names"),
        (chain, {"per_experiment": ["first"]}, "'second' depends on 'first'"),
        (chain, {"per_experiment": ["first", "second", "other"]}, "nothing to learn"),
        (chain, {"per_group": ["second"]}, "Name the column"),
        (chain, {"per_group": {"x": ["second"]}}, "cannot also be a design variable"),
        (chain, {"per_group": {"a": ["second"], "b": ["other"]}}, "one column"),
        (chain, {"per_group": {"a": ["other"]}, "per_experiment": ["other"]}, "in both"),
        (dosed, {"per_group": {"a": ["effect"]}}, "depends on the design.*per_experiment"),
    ],
)
def test_a_mistake_in_the_names_is_named(function, names, message):
    with pytest.raises(InputError, match=message):
        boxlab.Lab(mixed(function, **names))
