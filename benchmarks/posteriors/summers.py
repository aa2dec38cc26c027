"""A trend in summer temperatures. Slope and intercept are correlated to five nines."""

import numpyro.distributions as dist
from numpyro import sample

reference = "kilpisjarvi_mod-kilpisjarvi"
design = {"year": (3950.0, 4020.0)}
outcome = "temperature"


def model(year):
    alpha, beta = sample("alpha", dist.Normal(9.3, 100)), sample("beta", dist.Normal(0, 1 / 30))
    sample("temperature", dist.Normal(alpha + beta * year, sample("sigma", dist.HalfNormal(100))))


def table(data):
    return [data["x"]], data["y"]
