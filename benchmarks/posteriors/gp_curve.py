"""One noisy curve from a Gaussian process, which is integrated out. `sigma` is a variance."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

reference = "gp_pois_regr-gp_regr"
design = {"spacing": (1.0, 3.0)}
outcome = "curve"


def model(spacing):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    gaps = spacing * (np.arange(11)[:, None] - np.arange(11))
    noise = sample("sigma", dist.HalfNormal(1)) * jnp.eye(11)
    kernel = alpha**2 * jnp.exp(-0.5 * (gaps / rho) ** 2)
    sample("curve", dist.MultivariateNormal(jnp.zeros(11), kernel + noise))


def table(data):
    return [[data["x"][1] - data["x"][0]]], [data["y"]]
