"""Hare and lynx pelts, by the Lotka-Volterra equations. A wrong period is a false mode."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro import sample

reference = "hudson_lynx_hare-lotka_volterra"
design = {"year": (0.0, 20.0)}
outcome = "pelts"
STEP = 0.25


def model(year):
    centres = np.array([1, 0.05, 1, 0.05])
    rates = sample("theta", dist.TruncatedNormal(centres, np.minimum(centres, 0.5), low=0.0))
    start = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    steps = jnp.ceil(year / STEP).astype(int)
    h = year / jnp.maximum(steps, 1)

    def slope(now, along, by):
        hares, lynx = (now[i] + by * along[i] for i in (0, 1))
        return hares * (rates[0] - rates[1] * lynx), lynx * (rates[3] * hares - rates[2])

    def runge_kutta(_, now):
        a = slope(now, now, 0)
        b = slope(now, a, h / 2)
        c = slope(now, b, h / 2)
        d = slope(now, c, h)
        return tuple(now[i] + h / 6 * (a[i] + 2 * b[i] + 2 * c[i] + d[i]) for i in (0, 1))

    end = jnp.stack(lax.fori_loop(0, steps, runge_kutta, (start[0], start[1])))
    sample(
        "pelts", dist.LogNormal(jnp.log(end), sample("sigma", dist.LogNormal(-1, 1).expand([2])))
    )


def table(data):
    return [[0, *data["ts"]]], [data["y_init"], *data["y"]]
