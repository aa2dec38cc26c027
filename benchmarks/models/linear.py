import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

design = {f"x{place}": (-1, 1) for place in range(10)}
outcome = "y"


def model(**x):
    weights = numpyro.sample("weights", dist.Normal().expand([10]))
    numpyro.sample("y", dist.Normal(jnp.sum(weights * jnp.array(list(x.values()))), 0.5))
