"""Coaching effects in eight schools, partly pooled. A funnel."""

import numpyro.distributions as dist
from numpyro import sample

reference = "eight_schools-eight_schools_noncentered"
design = {"school": range(8), "se": (5.0, 20.0)}
outcome = "effect"


def model(school, se):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = sample("theta", dist.Normal(mu, tau).expand([8]))
    sample("effect", dist.Normal(theta[school], se))


def table(data):
    return [range(8), data["sigma"]], data["y"]
