"""A child's test score, from the mother's schooling and IQ and their product."""

import numpyro.distributions as dist
from numpyro import sample

reference = "kidiq-kidscore_interaction"
design = {"school": (0.0, 1.0), "iq": (70.0, 140.0)}
outcome = "score"


def model(school, iq):
    b = sample("beta", dist.Normal(0, 1000).expand([4]))
    mean = b[0] + b[1] * school + (b[2] + b[3] * school) * iq
    sample("score", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))))


def table(data):
    return [data["mom_hs"], data["mom_iq"]], data["kid_score"]
