"""A drug that is absorbed at first order, and eliminated by a saturating enzyme."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from numpyro import sample

reference = "one_comp_mm_elim_abs-one_comp_mm_elim_abs"
design = {"time": (0.5, 10.0), "dose": (10.0, 50.0), "volume": (1.0, 3.0)}
outcome = "concentration"
STEP = 0.125


def model(time, dose, volume):
    k_a, k_m, v_m, sigma = (sample(n, dist.HalfCauchy(1)) for n in ("k_a", "K_m", "V_m", "sigma"))
    steps = jnp.ceil(time / STEP).astype(int)
    h = time / jnp.maximum(steps, 1)

    def trapezoid(index, now):
        """Implicit, since the tails of the priors are stiff. Each step solves a quadratic."""
        absorbed = dose / volume * jnp.exp(-k_a * index * h) * -jnp.expm1(-k_a * h)
        most = h / 2 * v_m / volume
        known = now + absorbed - most * now / (k_m + now)
        half = (known - k_m - most) / 2
        return half + jnp.sqrt(half**2 + known * k_m)

    level = lax.fori_loop(0, steps, trapezoid, jnp.zeros_like(k_a))
    sample("concentration", dist.LogNormal(jnp.log(level), sigma))


def table(data):
    count = data["N_t"]
    return [data["times"], [data["D"]] * count, [data["V"]] * count], data["C_hat"]
