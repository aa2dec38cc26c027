"""One table, and sound PyMC files for it in the many ways that people write them."""

import textwrap

import numpy as np
import pandas as pd
import pytest

ROWS = 48


def normal_at(world, inputs, **latents):
    """The mean and the standard deviation of a normal outcome, which spares compiling a sampler."""
    import jax

    from boxlab.model.world import program_of

    program = program_of(world)

    def moments(latents, inputs):
        (site,) = program.outcomes(latents, inputs, 0)
        return site.mean.sum(), site.variance.sum() ** 0.5

    return pytest.approx(tuple(map(float, jax.jit(moments)(latents, np.array(inputs, float)))))


def write_table(path, seed=3):
    rng = np.random.default_rng(seed)
    x, arm = rng.uniform(0, 2, ROWS).round(3), rng.integers(0, 2, ROWS)
    trials = rng.integers(5, 15, ROWS)
    columns = {
        "x": x,
        "arm": np.array(["treated", "control"])[arm],
        "trials": trials,
        "y": rng.normal(1 + 2 * x, 0.5).round(3),
        "size": rng.lognormal(x, 0.3).round(3),
        "shifted": rng.normal(3 * arm, 0.5).round(3),
        "count": rng.poisson(np.exp(1 + 0.5 * x)) * (rng.random(ROWS) > 0.25),
        "hits": rng.binomial(trials, 0.3),
        "grade": np.digitize(rng.logistic(x), [0.3, 1.5]),
        "pair_0": rng.normal(x, 0.5).round(3),
        "pair_1": rng.normal(-x, 0.5).round(3),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def model_file(body, outcome='"y"', design='{"x": (0, 2)}', head="with pm.Model() as model:"):
    lines = ["import numpy as np", "import pymc as pm"]
    lines += [
        f"{name} = {text}" for name, text in (("design", design), ("outcome", outcome)) if text
    ]
    priors = 'a = pm.Normal("a", 0, 5)\nb = pm.Normal("b", 0, 5)\ns = pm.HalfNormal("s", 2)\n'
    indent = " " * (8 if head.startswith("def") else 4)
    return "\n".join([*lines, head, textwrap.indent(priors + body.replace("; ", "\n"), indent), ""])


def build_file(body, outcome=None):
    head = "def build(data):\n    with pm.Model() as model:"
    return model_file(body, outcome, None, head) + "    return model\n"


_X = 'x = pm.Data("x", np.zeros(3)); '

# Each is (source, the columns that it observes).
STYLES = {
    "unobserved": (model_file(_X + 'pm.Normal("y", a + b * x, s)'), ["y"]),
    "fixed_shape": (model_file(_X + 'pm.Normal("y", a + b * x, s, shape=3)'), ["y"]),
    "observed_constant": (
        model_file('x = pm.Data("x", [1.0]); pm.Normal("y", a + b * x, s, observed=[0.0])'),
        ["y"],
    ),
    "observed_data": (
        model_file(
            _X + 'seen = pm.Data("y_data", [0, 0, 0]); mu = pm.Deterministic("mu", a + b * x); '
            'pm.Normal("y", mu, s, observed=seen, shape=x.shape)'
        ),
        ["y"],
    ),
    "dims": (
        model_file(
            'x = pm.Data("x", np.zeros(3), dims="row"); '
            'pm.Normal("y", a + b * x, s, observed=np.zeros(3), dims="row")',
            head='with pm.Model(coords={"row": ["p", "q", "r"]}) as model:',
        ),
        ["y"],
    ),
    "scalar": (model_file('x = pm.Data("x", 1.0); pm.Normal("y", a + b * x, s)'), ["y"]),
    "whole_placeholder": (
        model_file('x = pm.MutableData("x", [1, 2]); pm.Normal("y", a + b * x, s)'),
        ["y"],
    ),
    "undeclared_and_sampling": (
        model_file(
            _X + 'pm.Normal("y_obs", a + b * x, s, observed=np.zeros(3)); pm.sample(10**7)',
            outcome=None,
            design=None,
            head="with pm.Model() as line:",
        ),
        ["y"],
    ),
    "labels": (
        model_file(
            'arm = pm.Data("arm", [0]); pm.Normal("shifted", pm.math.stack([a, b])[arm], s)',
            '"shifted"',
            '{"arm": ["treated", "control"]}',
        ),
        ["shifted"],
    ),
    "zero_inflated": (
        model_file(
            _X + 'pm.ZeroInflatedPoisson("count", psi=pm.Beta("psi", 2, 2), '
            "mu=pm.math.exp(a + b * x), observed=[0, 0, 0])",
            '"count"',
        ),
        ["count"],
    ),
    "no_input": (
        model_file(
            'n = pm.Data("trials", [1, 1]); pm.Binomial("hits", n, logit_p=a)', '"hits"', None
        ),
        ["hits"],
    ),
    "ordinal": (
        model_file(
            _X
            + 'pm.OrderedLogistic("grade", b * x, pm.math.stack([a, a + s]), observed=[0, 1, 2])',
            '"grade"',
        ),
        ["grade"],
    ),
    "two_sites": (
        model_file(
            _X + 'y = pm.Normal("y", a + b * x, s); '
            'pm.LogNormal("size", x + pm.Normal("c") * (y - a - b * x), pm.HalfNormal("t"))',
            '["y", "size"]',
        ),
        ["y", "size"],
    ),
    "vector_site": (
        model_file(
            _X + 'pm.MvNormal("pair", pm.math.stack([a * x, b * x], axis=1), s**2 * np.eye(2))',
            '"pair"',
        ),
        ["pair_0", "pair_1"],
    ),
    "build": (build_file('pm.Normal("z", a + b * data["x"], s, observed=data["y"])'), ["y"]),
    "build_logged": (
        build_file('pm.Normal("log_size", a + b * data["x"], s, observed=np.log(data["size"]))'),
        ["log_size"],
    ),
    "build_lagged": (
        build_file(
            'y = data["y"]; '
            'pm.Normal("y", a + b * data["x"][1:] + pm.Normal("r") * y[:-1], s, observed=y[1:])'
        ),
        ["y"],
    ),
    "gaussian_process": (
        model_file(
            _X + "gp = pm.gp.Marginal(cov_func=9 * pm.gp.cov.ExpQuad(1, 2.0)); "
            'gp.marginal_likelihood("y", x[:, None], pm.Data("seen", np.zeros(3)), sigma=s)'
        ),
        ["y"],
    ),
    "discrete_latent": (
        model_file(_X + 'pm.Normal("y", a + (2 + b * pm.Bernoulli("on", 0.5)) * x, s)'),
        ["y"],
    ),
}
