import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

design = {"east": (-2, 2), "north": (-2, 2)}
outcome = "signal"


def model(east, north):
    sources = numpyro.sample("sources", dist.Normal().expand([3, 2]))
    distances = jnp.sum((sources - jnp.array([east, north])) ** 2, axis=1)
    numpyro.sample("signal", dist.Normal(0.1 + jnp.sum(1 / (1e-4 + distances)), 0.5))
