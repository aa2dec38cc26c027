"""A lab's answers depend on what it was told, and not on the order."""

import numpy as np
import pytest

import boxlab

MODEL = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
design, outcome = {"x": (0.0, 10.0)}, "y"
def model(x):
    at = numpyro.sample("at", dist.Uniform(0, 10))
    depth = numpyro.sample("depth", dist.HalfNormal(5))
    numpyro.sample("y", dist.Normal(-depth * jnp.exp(-(((x - at) / 0.3) ** 2)), 0.3))
"""


@pytest.mark.filterwarnings("ignore:The data contradict the model")  # it has one dip, of two
@pytest.mark.slow
def test_advice_is_the_same_in_any_order_of_telling(tmp_path):
    (model := tmp_path / "dip.py").write_text(MODEL)
    x, rng = np.linspace(0, 10, 80), np.random.default_rng(0)
    y = rng.normal(
        -2.5 * np.exp(-(((x - 2) / 0.3) ** 2)) - 4 * np.exp(-(((x - 8) / 0.3) ** 2)), 0.3
    )

    def answer(order, asks_every):
        lab = boxlab.Lab(model)
        for count, row in enumerate(order):
            lab.tell(x[row], y[row])
            if count % asks_every == 0:
                lab.eig([5.0])
        return lab.ask()["x"], *lab.eig([2.0, 7.8]).value

    best, at_weaker, at_stronger = whole = answer(np.arange(80), 80)
    assert answer(rng.permutation(80), 30) == whole
    assert best == pytest.approx(8, abs=0.3)
    assert at_weaker == pytest.approx(0, abs=1e-3)
    # Asked every few rows, a lab updates its last answer, so only Monte Carlo error differs.
    best, *gains = answer(np.arange(80), 10)
    assert best == pytest.approx(8, abs=0.3)
    assert gains == pytest.approx([at_weaker, at_stronger], abs=0.005)


def test_a_model_with_a_loop_of_open_length(model_file):
    model = model_file("""
        design, outcome = {"days": range(1, 9)}, "y"

        def model(days):
            gain = sample("gain", dist.Normal())
            total = jax.lax.fori_loop(0, days, lambda _, now: now + gain, jnp.zeros(()))
            sample("y", dist.Normal(total, 1.0))
    """)
    lab = boxlab.Lab(model)
    lab.tell(3, 2.0)
    assert lab.eig([5]).value[0] == pytest.approx(0.5 * np.log(1 + 25 / 10), abs=0.005)
