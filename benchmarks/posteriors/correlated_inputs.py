"""A regression on five correlated inputs, with coefficients known to one part in 1,000."""

import numpy as np
import numpyro.distributions as dist
from numpyro import sample

reference = "sblrc-blr"
design = {f"x{k}": (-300.0, 300.0) for k in range(5)}
outcome = "y"


def model(**inputs):
    beta = sample("beta", dist.Normal(0, 10).expand([5]))
    mean = sum(beta[k] * inputs[name] for k, name in enumerate(design))
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(10))))


def table(data):
    return np.transpose(data["X"]), data["y"]
