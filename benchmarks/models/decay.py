import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

design = {"first": (0, 4), "second": (0, 4), "third": (0, 4)}
outcome = "readings"


def model(first, second, third):
    rate = numpyro.sample("rate", dist.LogNormal(0.0, 0.7))
    start = numpyro.sample("start", dist.Normal(2.0, 0.5))
    floor = numpyro.sample("floor", dist.Normal(0.0, 0.3))
    mean = floor + start * jnp.exp(-rate * jnp.array([first, second, third]))
    numpyro.sample("readings", dist.Normal(mean, 0.2).to_event(1))
