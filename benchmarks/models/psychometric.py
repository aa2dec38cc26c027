import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

design = {"intensity": (-40.0, 0.0)}
outcome = "correct"


def model(intensity):
    threshold = numpyro.sample("threshold", dist.Uniform(-40.0, 0.0))
    slope = numpyro.sample("slope", dist.Uniform(2.0, 5.0))
    guess = numpyro.sample("guess", dist.Uniform(0.4, 0.6))
    lapse = numpyro.sample("lapse", dist.Uniform(0.0, 0.04))
    missed = jnp.exp(-(10 ** (slope * (intensity - threshold) / 20)))
    numpyro.sample("correct", dist.Bernoulli(1 - lapse - (1 - guess - lapse) * missed))
