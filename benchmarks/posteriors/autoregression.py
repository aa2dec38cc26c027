"""A series regressed on its last five values."""

import numpyro.distributions as dist
from numpyro import sample

reference = "arK-arK"
design = {f"lag{k}": (-2.0, 2.0) for k in range(1, 6)}
outcome = "y"


def model(**lags):
    beta = sample("beta", dist.Normal(0, 10).expand([5]))
    mean = sample("alpha", dist.Normal(0, 10)) + sum(
        beta[k] * lags[n] for k, n in enumerate(design)
    )
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))))


def table(data):
    return [data["y"][5 - k : -k] for k in range(1, 6)], data["y"][5:]
