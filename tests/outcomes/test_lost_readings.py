import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from boxlab.model.distributions import log_density

NAN = np.nan


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (lambda m: dist.Normal(m, 2.0), lambda m: stats.norm(m, 2).logpdf(1)),
        (lambda m: dist.LogNormal(m, 2.0), lambda m: stats.lognorm(2, scale=np.exp(m)).logpdf(1)),
        (dist.Poisson, lambda m: stats.poisson(m).logpmf(1)),
        (lambda m: dist.Binomial(3, m), lambda m: stats.binom(3, m).logpmf(1)),
    ],
)
def test_a_lost_reading_adds_nothing_to_a_density_or_its_gradient(family, exact):
    def total(m):
        site = family(m * jnp.array([1.0, 0.0, 2.0])).to_event(1)
        return log_density(site, jnp.array([1.0, NAN, NAN])).sum()

    value, slope = jax.jit(jax.value_and_grad(total))(0.5)
    assert value == pytest.approx(exact(0.5))
    assert slope == pytest.approx((exact(0.5 + 1e-6) - exact(0.5 - 1e-6)) / 2e-6)
