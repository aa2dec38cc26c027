import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

design = {"time": (0.001, 2.0)}
outcome = "infected"


def model(time):
    rate = numpyro.sample("rate", dist.TruncatedNormal(1.0, 1.0, low=0.0, high=2.0))
    numpyro.sample("infected", dist.Binomial(50, 1 - jnp.exp(-rate * time)))
