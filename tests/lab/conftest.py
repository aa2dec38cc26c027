from textwrap import dedent

import pytest

PRELUDE = "import jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist, boxlab\n"
PRELUDE += "import jax; from numpyro import sample\n"


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Writes a model file. The same text gives the same path, so that it compiles only once."""
    paths = {}

    def write(text, name="model.py"):
        if text not in paths:
            paths[text] = tmp_path_factory.mktemp("model") / name
            paths[text].write_text(PRELUDE + dedent(text).lstrip("\n"))
        return paths[text]

    return write


@pytest.fixture(scope="session")
def line(model_file):
    return model_file("""
        design = {"x": (-1, 2)}
        outcome = "y"

        def model(x):
            a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
            numpyro.deterministic("total", a + b)
            sample("y", dist.Normal(a + b * x, 0.5))
    """)
