"""Earnings from height and sex. Height is not centred, so the coefficients form a ridge."""

import numpyro.distributions as dist
from numpyro import sample

reference = "earnings-logearn_interaction"
design = {"height": (55.0, 80.0), "male": (0.0, 1.0)}
outcome = "earnings"


def model(height, male):
    b = sample("beta", dist.Normal(0, 1000).expand([4]))
    mean = b[0] + b[2] * male + (b[1] + b[3] * male) * height
    sample("earnings", dist.LogNormal(mean, sample("sigma", dist.HalfNormal(100))))


def table(data):
    return [data["height"], data["male"]], data["earn"]
