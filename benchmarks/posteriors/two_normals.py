"""A mixture of two normals. Its labels switch, and are sorted only for the comparison."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

reference = "low_dim_gauss_mix-low_dim_gauss_mix"
design = {"unused": (0.0, 1.0)}
outcome = "y"


def model(unused):
    mu = sample("mu", dist.Normal(0, 2).expand([2]))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    which = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(which, dist.Normal(mu, sigma)))


def table(data):
    return [np.zeros(data["N"])], data["y"]


def reported(draws):
    order = np.argsort(draws["mu"], axis=1)
    theta = np.where(order[:, 0], 1 - draws["theta"], draws["theta"])
    return {n: np.take_along_axis(draws[n], order, 1) for n in ("mu", "sigma")} | {"theta": theta}
