"""The log prices of 5,000 diamonds, from 24 centred and strongly correlated inputs."""

import numpy as np
import numpyro.distributions as dist
from numpyro import sample

reference = "diamonds-diamonds"
design = {f"x{k}": (-5.0, 5.0) for k in range(24)}
outcome = "y"


def model(**inputs):
    b = sample("b", dist.Normal().expand([24]))
    mean = sample("Intercept", dist.StudentT(3, 8, 10))
    mean += sum(b[k] * inputs[name] for k, name in enumerate(design))
    # The sign of this latent means nothing, which makes its size a half Student's t.
    sample("y", dist.Normal(mean, abs(sample("sigma", dist.StudentT(3, 0, 10)))))


def table(data):
    inputs = np.array(data["X"])[:, 1:]
    return (inputs - inputs.mean(axis=0)).T, data["Y"]


def reported(draws):
    return draws | {"sigma": abs(draws["sigma"])}
