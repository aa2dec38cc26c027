import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr

design = {"now": (1, 199), "later": (2, 299), "days": (1, 364)}
outcome = "waits"


def model(now, later, days):
    k = numpyro.sample("k", dist.LogNormal(-4.25, 0.5))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2.0))
    chance = 0.01 + 0.98 * ndtr((later / (1 + k * days) - now) / alpha)
    numpyro.sample("waits", dist.Bernoulli(chance))
