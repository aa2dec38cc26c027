"""The worker's numbers, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from boxlab.agents.apprentice.client import ask
from boxlab.workers.process import WorkerError

pytestmark = pytest.mark.pymc

# Normal(0, 2) priors and unit noise, so that the outcomes are jointly Gaussian.
LINE = """
import pymc as pm

def build(data):
    with pm.Model() as model:
        x = pm.Data("x", data["x"])
        y = pm.Data("y", data["y"])
        level = pm.Normal("level", 0, 2.0)
        slope = pm.Normal("slope", 0, 2.0)
        pm.Normal("y_obs", level + slope * x, 1, observed=y, shape=y.shape)
    return model
"""


def run(job, x, y, source=LINE):
    return ask(job, 120, source=source, data={"x": x, "y": y}, outcomes=[y], seed=0)


def exact_evidence(x, y):
    if not len(x):
        return 0.0
    return stats.multivariate_normal(cov=4 + 4 * np.outer(x, x) + np.eye(len(x))).logpdf(y)


def exact_loo(x, y):
    others = [exact_evidence(np.delete(x, row), np.delete(y, row)) for row in range(len(x))]
    return exact_evidence(x, y) - np.array(others)


def line_data(rows):
    rng = np.random.default_rng(rows)
    x = rng.uniform(-2, 2, rows)
    return x.tolist(), rng.normal(1 + x).tolist()


@pytest.mark.parametrize("rows", [3, 20, 600])
def test_screening_is_exact_for_a_gaussian(rows):
    x, y = line_data(rows)
    assert run("screen", x, y) == pytest.approx(exact_evidence(x, y), abs=1e-3)


def test_psis_loo_matches_the_closed_form():
    x, y = line_data(20)
    result = run("sample", x, y)
    np.testing.assert_allclose(result["elpd"], exact_loo(x, y), atol=0.08)
    found = result["diagnostics"]
    assert (found["refitted_rows"], found["divergences"]) == (0, 0)
    assert found["r_hat"] < 1.03
    assert found["ess"] > 500


@pytest.mark.parametrize(("x", "y"), [([2.0], [3.0]), ([0.0, 0.1, 6.0], [0.5, 1.0, 9.0])])
def test_rows_with_a_bad_pareto_k_are_refitted(x, y):
    result = run("sample", x, y)
    assert result["diagnostics"]["refitted_rows"] >= 1
    assert result["diagnostics"]["unreliable_rows"] == 0
    np.testing.assert_allclose(result["elpd"], exact_loo(x, y), atol=0.2)


def test_a_constrained_parameter_keeps_its_jacobian():
    source = LINE.replace('pm.Normal("level", 0, 2.0)', 'pm.Gamma("level", 2, 0.5)').replace(
        'pm.Normal("y_obs", level + slope * x, 1,', 'pm.Poisson("y_obs", level,'
    )
    found = run("sample", [0.0, 0.0], [1, 0], source)["diagnostics"]["parameters"]["level"]
    posterior = stats.gamma(2 + 1, scale=1 / (0.5 + 2))
    assert (found["mean"], found["sd"]) == pytest.approx(
        (posterior.mean(), posterior.std()), rel=0.08
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('data["y"]', 'data["y"] / 10', "another scale"),
        ('Normal("y_obs", level + slope * x, 1,', 'Poisson("y_obs", level**2,', "mass"),
        ("pm.Normal(", "pm.Nromal(", "Nromal"),
    ],
)
def test_a_program_that_cannot_be_ranked_is_refused(old, new, words):
    with pytest.raises(WorkerError, match=words):
        run("screen", [0.0, 1.0], [1.0, 2.0], LINE.replace(old, new))
