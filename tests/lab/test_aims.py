"""Each kind of EIG, against a closed form or quadrature."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import boxlab


def gaussian_gain(covariance, rows, noise, about=None):
    """I(about · latents; rows · latents + noise), from the determinants of covariances."""
    rows, left = np.atleast_2d(rows), np.zeros_like(covariance)
    if about is not None:
        about = np.atleast_2d(about)
        link = covariance @ about.T
        left = covariance - link @ np.linalg.solve(about @ link, link.T)
    before, after = (rows @ c @ rows.T + noise**2 * np.eye(len(rows)) for c in (covariance, left))
    return (np.linalg.slogdet(before)[1] - np.linalg.slogdet(after)[1]) / 2


def updated(covariance, rows, noise):
    return np.linalg.inv(np.linalg.inv(covariance) + np.transpose(rows) @ rows / noise**2)


def told(model, data, **options):
    lab = boxlab.Lab(model, **options)
    for design, outcome in data:
        lab.tell(design, outcome)
    return lab


DATA, AFTER = [(1.0, 0.7)], updated(np.eye(2), np.array([[1, 1.0]]), 0.5)
X = [-1, 0, 1, 2]


@pytest.mark.parametrize(("about", "row"), [((), None), ("b", [0, 1]), ("total", [1, 1])])
def test_about_all_latents_a_chosen_one_and_a_derived_one(line, about, row):
    exact = [gaussian_gain(AFTER, [1, x], 0.5, row) for x in X]
    assert told(line, DATA, about=about).eig(X).value == pytest.approx(exact, abs=0.01)


def test_about_predictions(line):
    def about(at, x):
        return gaussian_gain(AFTER, [1, x], 0.5) - gaussian_gain(
            updated(AFTER, np.array([[1, at]]), 0.5), [1, x], 0.5
        )

    exact = [(about(0, x) + about(5, x)) / 2 for x in X]
    assert told(line, DATA, predict_at=[0, 5]).eig(X).value == pytest.approx(exact, abs=0.01)


def test_a_batch_is_chosen_jointly(line):
    advice = told(line, []).advise(batch=2)
    assert advice.best.design == {"x": 2}
    assert sorted(design["x"] for design in advice.batch.designs) == [-1, 2]
    assert advice.batch.eig == pytest.approx(
        gaussian_gain(np.eye(2), [[1, -1], [1, 2]], 0.5), abs=0.01
    )


@pytest.mark.slow
def test_a_batch_of_counts_against_the_beta_binomial():
    def gain(n):
        y = np.arange(n + 1)
        after = stats.betabinom.pmf(y, n, 2, 3) @ stats.beta.entropy(2 + y, 3 + n - y)
        return stats.beta.entropy(2, 3) - after

    advice = boxlab.Lab("rat_tumor", alpha=2, beta=3).advise(3, candidates=[2, 10])
    assert [candidate.eig for candidate in advice.candidates] == pytest.approx(
        [gain(2), gain(10)], abs=0.002
    )
    assert advice.batch.designs == [{"rats": 10}] * 3
    assert advice.batch.eig == pytest.approx(gain(30), abs=0.01)


@pytest.mark.parametrize(("about", "rows"), [("mean", [0]), ("effects", [1, 2, 3])])
@pytest.mark.slow
def test_a_hierarchy_with_labels_and_noise_that_depends_on_them(model_file, about, rows):
    path = model_file("""
        design = {"site": ["north", "south", "west"]}
        outcome = "y"

        def model(site):
            mean = sample("mean", dist.Normal())
            with numpyro.plate("sites", 3):
                effects = sample("effects", dist.Normal(mean, 0.7))
            noise = {"north": 0.3, "south": 1.0}.get(site, 2.0)
            sample("y", dist.Normal(effects[site] + (mean if site == "west" else 0), noise))
    """)
    reads = np.array([[0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 1.0]])
    covariance = updated(1 + np.diag([0, 0.49, 0.49, 0.49]), reads[:1], 0.3)
    exact = [
        gaussian_gain(covariance, read, noise, np.eye(4)[rows])
        for read, noise in zip(reads, [0.3, 1, 2], strict=True)
    ]
    lab = told(path, [("North", 1.0)], about=about)
    assert lab.eig(["north", "south", "west"]).value == pytest.approx(exact, abs=0.01)
    assert lab.ask() == {"site": ["north", "south", "west"][np.argmax(exact)]}


@pytest.mark.slow
def test_a_categorical_outcome_at_whole_number_designs(model_file):
    path = model_file("""
        design = {"urn": range(2)}
        outcome = "colour"

        def model(urn):
            shares = sample("shares", dist.Dirichlet(np.array([[1.0, 1, 1], [4, 2, 9]])))
            sample("colour", dist.Categorical(shares[urn]))
    """)

    def gain(counts):
        chances = np.divide(counts, sum(counts))
        noise = special.digamma(sum(counts) + 1) - chances @ special.digamma(np.add(counts, 1))
        return stats.entropy(chances) - noise

    exact = [gain([1, 1, 2]), gain([4, 2, 9])]
    assert told(path, [(0, 2)]).eig([0, 1]).value == pytest.approx(exact, abs=0.005)


@pytest.mark.slow
def test_which_of_two_models_is_true(model_file, line):
    flat = model_file(
        """
        design = {"x": (-1, 2)}
        outcome = "y"

        def model(x):
            sample("y", dist.Normal(sample("a", dist.Normal()), 0.5))
        """,
        "flat.py",
    )
    evidence = stats.norm.pdf(0.7, 0, np.sqrt([2.25, 1.25]))
    chances, y = evidence / evidence.sum(), np.linspace(-15, 15, 6001)[:, None]

    def gains(x):
        row = np.array([1, x])
        means = row @ AFTER @ [2.8, 2.8], 0.56
        sds = np.sqrt([row @ AFTER @ row + 0.25, 0.45])
        densities = stats.norm.pdf(y, means, sds)
        about_model = special.entr(
            densities @ chances
        ).sum() * 0.005 - chances @ stats.norm.entropy(0, sds)
        return about_model, about_model + chances @ np.log(sds / 0.5)

    lab = told([line, flat], DATA)
    assert list(lab.model_probabilities().values()) == pytest.approx(chances, abs=0.005)
    about_model, about_all = np.transpose([gains(x) for x in X])
    assert lab.eig(X).value == pytest.approx(about_model, abs=0.005)
    assert told([line, flat], DATA, about="all").eig(X).value == pytest.approx(about_all, abs=0.01)
    assert lab.ask() == {"x": -1}
    with pytest.raises(boxlab.InputError, match="same design variables"):
        boxlab.Lab([line, "dugongs"])


def test_a_constraint_and_a_cost(model_file):
    path = model_file("""
        design = {"a": (0, 10), "b": (0.0, 10.0)}
        outcome = "y"
        constraint = lambda a, b: a + b <= 10 and b <= 1
        cost = lambda a: 1 + a

        def model(a, b):
            sample("y", dist.Normal(sample("k", dist.Normal()) * (a + b), 2.0))
    """)
    a = np.linspace(0, 9, 9001)
    worth = 0.5 * np.log1p((a + 1) ** 2 / 4) / (1 + a)
    lab = boxlab.Lab(path)
    best = lab.advise().best
    assert best.design["b"] == pytest.approx(1, abs=0.02)
    assert best.eig / best.cost == pytest.approx(worth.max(), rel=0.01)
    with pytest.raises(boxlab.InputError, match="not allowed"):
        lab.ask(candidates=[[9, 9]])
    assert boxlab.make(path).run_experiment("[9, 9]")[1] is False


@pytest.mark.slow
def test_a_sharp_target_is_resolved_as_a_latent_and_as_a_derived_number(model_file):
    path = model_file("""
        design = {"x": (0, 5)}
        outcome = "y"

        def model(x):
            a = sample("a", dist.Normal())
            numpyro.deterministic("twice", 2 * a)
            sample("y", dist.Normal(a * x + 0.01 * sample("b", dist.Normal()), 0.01))
    """)
    exact = 0.5 * np.log1p(25 / 2e-4)
    assert boxlab.Lab(path, about="a").eig([5]).value[0] == pytest.approx(exact, abs=0.02)
    assert boxlab.Lab(path, about="twice").eig([5]).value[0] == pytest.approx(exact, abs=0.03)


@pytest.mark.slow
def test_predictions_under_rivals():
    def rival(sd):
        def model(x):
            numpyro.sample("y", dist.Normal(x * numpyro.sample("a", dist.Normal(0, sd)), 1.0))

        return boxlab.Model(model, design={"x": (0, 3)})

    def entropy(x):
        grid = np.stack(np.meshgrid(*[np.arange(-40, 40, 0.2)] * len(x)), axis=-1)
        covariances = [sd**2 * np.outer(x, x) + np.eye(len(x)) for sd in (0.3, 3)]
        density = np.mean([stats.multivariate_normal(cov=c).pdf(grid) for c in covariances], 0)
        return special.entr(density).sum() * 0.2 ** len(x)

    found = boxlab.Lab([rival(0.3), rival(3)], predict_at=[2]).eig([1]).value[0]
    assert found == pytest.approx(entropy([1]) + entropy([2]) - entropy([1, 2]), abs=0.02)
