"""Counts on a grid, whose log rate is a latent Gaussian process."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

reference = "gp_pois_regr-gp_pois_regr"
design = {"site": range(11)}
outcome = "count"
GRID = np.linspace(-10, 10, 11)


def model(site):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    kernel = alpha**2 * jnp.exp(-0.5 * ((GRID[:, None] - GRID) / rho) ** 2)
    f = sample("f", dist.MultivariateNormal(jnp.zeros(11), kernel + 1e-10 * jnp.eye(11)))
    sample("count", dist.Poisson(jnp.exp(f[site])))


def table(data):
    return [np.searchsorted(GRID, data["x"])], data["k"]
