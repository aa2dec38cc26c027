"""Party identification in an election survey, from eight covariates."""

import numpyro.distributions as dist
from numpyro import sample

reference = "nes2000-nes"
COLUMNS = "real_ideo", "race_adj", "age_discrete", "educ1", "gender", "income"
design = dict.fromkeys(COLUMNS, (0.0, 7.0))
outcome = "party"


def model(real_ideo, race_adj, age_discrete, educ1, gender, income):
    beta = sample("beta", dist.Normal(0, 1000).expand([9]))
    ages = [age_discrete == band for band in (2, 3, 4)]
    terms = [1, real_ideo, race_adj, *ages, educ1, gender, income]
    mean = sum(beta[k] * term for k, term in enumerate(terms))
    sample("party", dist.Normal(mean, sample("sigma", dist.HalfNormal(100))))


def table(data):
    return [data[name] for name in COLUMNS], data["partyid7"]
