"""What boxlab computes itself because the last JAX for Intel Macs lacks it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from boxlab.model.distributions import Tally


def test_the_scaled_error_function_and_its_slope():
    from boxlab.compat import scaled_erfc

    x = np.array([-20, -1, 0, 0.5, 6, 24.9, 25.1, 300])
    assert np.asarray(scaled_erfc(x)) == pytest.approx(special.erfcx(x), rel=1e-12)
    slope = 2 * x * special.erfcx(x) - 2 / np.sqrt(np.pi)
    assert np.asarray(jax.vmap(jax.grad(scaled_erfc))(x)) == pytest.approx(slope, rel=1e-8)


def test_multinomial_draws_have_its_moments():
    chances = np.array([0.2, 0.0, 0.5, 0.3, 0.0])
    draws = np.asarray(Tally(12, jnp.asarray(chances), False).sample(jax.random.key(0), (20_000,)))
    exact = stats.multinomial(12, chances)
    assert set(draws.sum(axis=1)) == {12}
    assert draws.mean(axis=0) == pytest.approx(exact.mean(), abs=0.05)
    assert np.cov(draws.T) == pytest.approx(exact.cov(), abs=0.12)
