"""Programs as language models write them: taken in any usual form, and never allowed to cheat."""

import numpy as np
import pytest
from scipy import stats

from boxlab.core.data import Column, Dataset
from boxlab.discovery.extraction import extract_code
from boxlab.discovery.fit import Fitter

pytestmark = [pytest.mark.pymc, pytest.mark.slow]

AGE, SITE = np.linspace(1, 30, 16).round(1), np.arange(16) % 3
LENGTH = np.random.default_rng(0).normal(1 + 0.1 * AGE + SITE, 0.3).round(2)
INPUTS = (Column("age", low=0, high=40), Column("site", "category", levels=tuple("abcd")))
DATA = Dataset(INPUTS, (Column("length"),), np.c_[AGE, SITE], LENGTH[:, None])
NEW = np.c_[np.linspace(20, 39, 18), np.arange(18) % 4]
DRAWS = np.arange(0, 2000, 4)

REPLY = """Here is my model:
```python
import os, warnings
import pymc3 as pm
import arviz as az
import matplotlib.pyplot as plt

def gen_model(observed_data):
    with pm.Model(coords_mutable={"row": observed_data.index}) as model:
        age = pm.MutableData("age", observed_data["age"].to_numpy(), dims="row")
        a = pm.Normal("a", mu=observed_data.length.mean(), sd=2 * observed_data.length.std())
        b = pm.Normal("b", 0, 5)
        s = pm.TruncatedNormal("s", 0.5, 1, lower=0)
        pm.Deterministic("slope", b / age.std())
        mu = pm.Deterministic("mu", a + b * (age - age.mean()) / age.std(), dims="row")
        pm.Normal("y_obs", mu, s, observed=observed_data["length"], shape=16)
        trace = pm.sample(1000, chains=3)
        predictive = pm.sample_posterior_predictive(trace)
    az.plot_trace(trace)
    plt.show()
    return model, predictive, trace

gen_model(pd.read_csv("dugongs.csv"))
```
It is a straight line."""
BARE = f"""The model is
from scipy.stats import zscore
x = np.array({AGE.tolist()})
fig, ax = plt.subplots()
with pm.Model():
    a, b, s = pm.Normal("a", 0, 5), pm.Normal("b", 0, 5), pm.HalfNormal("s", 1)
    pm.Normal("seen", a + b * zscore(x), s, observed=length)
    pm.sample()
I hope that it helps!"""


def program(*lines):
    first = "a, b, s = pm.Normal('a', 0, 5), pm.Normal('b', 0, 5), pm.HalfNormal('s', 1)"
    body = "".join(f"        {line}\n" for line in (first, *lines))
    columns = "x, g, y = data['age'], data['site'], data['length']"
    return f"def build(data):\n    {columns}\n    with pm.Model() as m:\n{body}    return m\n"


def normal(mean, observed="y"):
    return f"pm.Normal('y_obs', {mean}, s, observed={observed})"


@pytest.mark.parametrize(
    "reply", [REPLY, pytest.param(BARE, marks=pytest.mark.slow)], ids=["gen_model", "bare"]
)
def test_new_rows_are_standardised_by_the_measured_ones(reply):
    fit = Fitter(DATA).sample(reply)
    a, b, s = (fit.parameters[name][DRAWS, None] for name in "abs")
    mean = a + b * (NEW[:, 0] - AGE.mean()) / AGE.std()
    drawn = fit.simulate(NEW, DRAWS, 0)
    assert stats.kstest(((drawn[..., 0] - mean) / s).ravel(), "norm").statistic < 0.02
    (terms,) = fit.log_likelihood(NEW[:1], drawn[:1, :1], DRAWS)
    np.testing.assert_allclose(terms, stats.norm.logpdf(drawn[0, 0], mean[:, :1], s), rtol=1e-6)
    assert list(fit.derived) == ["slope"] * (reply is REPLY)


def test_a_latent_for_each_row_is_drawn_afresh_and_does_not_flatter_the_score():
    lines = "e = pm.Normal('e', 0, 1, shape=len(x))", "pm.Normal('o', a + b*x + e, 0.1, observed=y)"
    fit = Fitter(DATA).sample(program(*lines))
    precision = np.linalg.inv(25 + 25 * np.outer(AGE, AGE) + 1.01 * np.eye(16))
    scale = np.diag(precision) ** -0.5
    exact = stats.norm.logpdf(precision @ LENGTH * scale**2, scale=scale)
    assert fit.elpd.sum() == pytest.approx(exact.sum(), abs=1.5)
    assert "fold cross-validation" in list(fit.cautions())[-1]
    line = fit.parameters["a"][DRAWS, None] + fit.parameters["b"][DRAWS, None] * NEW[:, 0]
    assert (fit.simulate(NEW, DRAWS, 0)[..., 0] - line).std() == pytest.approx(1.005, rel=0.04)


@pytest.mark.parametrize(
    ("process", "kernel"),
    [
        (
            "HSGP(m=[30], c=3.0, cov_func=pm.gp.cov.ExpQuad(1, 6.0))",
            lambda gap: np.exp(-((gap / 6) ** 2) / 2),
        ),
        (
            "HSGPPeriodic(m=8, cov_func=pm.gp.cov.Periodic(1, 50.0, pm.LogNormal('l', 0, 0.001)))",
            lambda gap: np.exp(-(np.sin(np.pi * gap / 50) ** 2) / 2),
        ),
    ],
    ids=["smooth", "periodic"],
)
def test_an_hsgp_predicts_as_the_exact_process_does(process, kernel):
    first = f"f = pm.gp.{process}.prior('f', X=pm.Data('X', x[:, None]))"
    fit = Fitter(DATA).sample(program(first, "pm.Normal('o', 3 + f, 0.8, observed=y)"))
    precision = np.linalg.inv(kernel(AGE[:, None] - AGE) + 0.64 * np.eye(16))
    mean = 3 + kernel(NEW[:, :1] - AGE) @ precision @ (LENGTH - 3)
    drawn = fit.simulate(NEW, np.arange(2000), 0)
    np.testing.assert_allclose(drawn.mean(axis=0)[:, 0], mean, atol=0.12)
    scale = np.diag(precision) ** -0.5
    exact = stats.norm.logpdf(precision @ (LENGTH - 3) * scale**2, scale=scale)
    np.testing.assert_allclose(fit.elpd, exact, atol=0.25)


def test_two_sites_give_one_term_for_each_row():
    counts = np.random.default_rng(0).poisson([3, 8], (6, 2))
    outcomes = (Column("prey", "count"), Column("predators", "count"))
    source = """
with pm.Model():
    for name in ("predators", "prey"):
        pm.Poisson(name, pm.Gamma(name + "_rate", 2, 0.5), observed=data[name])
"""
    fit = Fitter(Dataset((), outcomes, np.empty((6, 0)), counts)).sample(source)
    exact = stats.nbinom.logpmf(counts, 2 + counts.sum(axis=0) - counts, 5.5 / 6.5).sum(axis=1)
    np.testing.assert_allclose(fit.elpd, exact, atol=0.12)
    means = fit.simulate(np.empty((3, 0)), DRAWS, 0).mean(axis=(0, 1))
    np.testing.assert_allclose(means, (2 + counts.sum(axis=0)) / 6.5, rtol=0.06)


def test_with_no_data_a_program_predicts_from_its_priors():
    source = """
def gen_model(observed_data):
    with pm.Model() as model:
        age = pm.Data("age", np.zeros(1), mutable=True)
        pm.Normal("y_obs", pm.Normal("rate", 2, 0.01) * age, 0.1, shape=age.shape)
        prior = pm.sample_prior_predictive(samples=100)
    return model, prior
"""
    fit = Fitter(Dataset(INPUTS, DATA.outcomes, DATA.x[:0], DATA.y[:0])).sample(source)
    np.testing.assert_allclose(fit.simulate(NEW, DRAWS, 0).mean(axis=0), 2 * NEW[:, :1], rtol=0.01)


REFUSED = {
    "rescaled": ([normal("a", "y / 10")], "another scale"),
    "reordered": ([normal("a", "np.sort(y)")], "another scale"),
    "row dropped": ([normal("a", "y[1:]")], "there are 16 rows"),
    "rows repeated": ([normal("a"), "pm.Normal('again', a, s, observed=y)"], "just once"),
    "lag": ([normal("a + b * np.roll(y, 1)")], "outcomes as an input"),
    "pasted": ([normal(f"a + b * np.array({LENGTH.tolist()})")], "outcomes as an input"),
    "in a prior": ([normal("pm.Normal('e', pm.Data('y', y), 0.1)")], "outcomes as an input"),
    "picked out": (
        [normal(" + ".join(f"y[{row}] * (x == {AGE[row]})" for row in range(16)))],
        "outcomes as an input",
    ),
    "fitted by hand": ([normal("np.polyval(np.polyfit(x, y, 6), x)")], "outcomes as an input"),
    "weighted": (["pm.Normal('o', a, s + 9 * (y > 4), observed=y)"], "outcomes as an input"),
    "masked": ([normal("a", "np.where(y > 4, np.nan, y)")], "there are 16 rows"),
    "looked up": ([normal(f"np.interp(x, x, {(LENGTH + 0.01).tolist()})")], "written into it"),
    "row number": ([normal("a + b * np.arange(len(x))")], "their order"),
    "potential": ([normal("a"), "pm.Potential('p', a)"], "Potential"),
    "custom": (["pm.CustomDist('o', a, logp=lambda v, a: 9 - v * a, observed=y)"], "sum to one"),
    "censored": (["pm.Censored('o', pm.Normal.dist(a), y.min(), None, observed=y)"], "mass"),
    "discrete latent": ([normal("pm.Bernoulli('k', 0.5)")], "'k' is discrete"),
    "unseen level": ([normal("pm.Normal('u', shape=3)[g]")], "every level"),
    "patching": (["pm.Normal.logp = None"], "Line 5, `pm.Normal.logp = None`"),
    "typo": ([normal("a + typo")], "Line 5, `pm.Normal('y_obs', a + typo, s, observed=y)`: Name"),
    "syntax": ([normal("(a")], "Line 5"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_faulty_program_is_refused_with_the_reason(fault):
    lines, words = REFUSED[fault]
    found = Fitter(DATA).screen(program(*lines))
    assert found.score == -np.inf
    assert words in found.error
    assert len(found.error) < 300


def test_summaries_may_scale_priors_however_often_they_are_written():
    priors = [
        f"pm.Normal('c{k}', y.mean() + {k} * y.std(), (y.max() - y.min()) / 2)" for k in range(9)
    ]
    assert Fitter(DATA).screen(program(*priors, normal("a"))).error is None


@pytest.mark.parametrize(
    ("kind", "site"), [("binary", "Normal('o', a, s"), ("real", "Bernoulli('o', logit_p=a")]
)
def test_a_mass_and_a_density_are_never_ranked_together(kind, site):
    data = Dataset(INPUTS, (Column("length", kind),), DATA.x, 1.0 * (DATA.y > 3))
    assert "probability mass" in Fitter(data).screen(program(f"pm.{site}, observed=y)")).error


def test_what_one_program_changes_another_does_not_see():
    change = program("np.typecodes['left behind'] = ''", "raise ValueError(list(np.typecodes)[-1])")
    assert "ValueError: left behind" in Fitter(DATA).screen(change).error
    assert "KeyError" in Fitter(DATA).screen(program("np.typecodes['left behind']")).error


CODE = "import pymc as pm\n\nwith pm.Model():\n    pm.Normal('a')\n"


@pytest.mark.parametrize(
    "reply",
    [
        CODE,
        f"Sure.\n```\n{CODE}",
        f"Use y = a + b x:\n\n{CODE}\nThat's all.",
        f"<code>{CODE}</code>",
        f"Was:\n```python\nwith pm.Model(): pass\n```\n```bash\nls\n```\nNow:\n~~~py\n{CODE}~~~",
        "```python\nimport pymc as pm\n```\nThen\n```python\n" + CODE.split("\n\n")[1] + "```",
        "1. Code:\r\n   ```python\r\n   " + CODE.replace("\n", "\r\n   ") + "```",
    ],
)
def test_the_code_is_found_in_a_reply(reply):
    assert extract_code(reply) == CODE
