"""The weight of a mesquite bush's leaves, as a power law of its measurements."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample

reference = "mesquite-logmesquite"
SIZES = "diam1", "diam2", "canopy_height", "total_height", "density"
design = dict.fromkeys(SIZES, (0.3, 9.0)) | {"group": (0.0, 1.0)}
outcome = "weight"


def model(group, **sizes):
    beta = sample("beta", dist.Normal(0, 1000).expand([7]))
    mean = beta[0] + beta[6] * group
    mean += sum(beta[k] * jnp.log(sizes[name]) for k, name in enumerate(SIZES, 1))
    sample("weight", dist.LogNormal(mean, sample("sigma", dist.HalfNormal(100))))


def table(data):
    return [data[name] for name in design], data["weight"]
