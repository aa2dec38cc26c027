"""Forecasts of the hare and lynx pelts: the systems that are found, against the textbook one.

    python benchmarks/lynx_hare.py lynx_hare.csv

The textbook model is Lotka and Volterra's with log-normal errors, under the priors of Stan's case
study. NumPyro's NUTS samples it, so it shares no code with the Apprentice.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats
from scipy.special import logsumexp

import boxlab

STATES, FITTED_YEARS, STEPS_A_YEAR = ["hares", "lynx"], (13, 16, 18), 8
numpyro.enable_x64()


def textbook(pelts, is_fitted):
    prior = dist.TruncatedNormal(jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05] * 2), low=0)
    a, b, g, d = numpyro.sample("theta", prior)
    start = numpyro.sample("start", dist.LogNormal(jnp.log(10.0), 1).expand([2]))
    sigma = numpyro.sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def slope(z):  # of the logarithms
        return jnp.array([a - b * jnp.exp(z[1]), d * jnp.exp(z[0]) - g]) / STEPS_A_YEAR

    def step(z, _):
        k2 = slope(z + (k1 := slope(z)) / 2)
        k3 = slope(z + k2 / 2)
        return z + (k1 + 2 * k2 + 2 * k3 + slope(z + k3)) / 6, z

    path = jax.lax.scan(step, jnp.log(start), length=STEPS_A_YEAR * len(pelts))[1][::STEPS_A_YEAR]
    terms = dist.LogNormal(numpyro.deterministic("path", path), sigma).log_prob(pelts)
    numpyro.factor("pelts", jnp.where(is_fitted[:, None], terms, 0).sum())


def main():
    table = pd.read_csv(sys.argv[1])
    pelts = table[STATES].to_numpy()
    begin = {
        "theta": np.array([0.55, 0.028, 0.8, 0.024]),
        "start": pelts[0],
        "sigma": np.full(2, 0.25),
    }
    kernel = NUTS(textbook, init_strategy=init_to_value(values=begin), dense_mass=True)
    chains = MCMC(kernel, num_warmup=500, num_samples=1000, jit_model_args=True, progress_bar=False)
    print(
        "| years fitted | NLPD: average | first | textbook | RMSE: average | textbook | "
        "first system |"
    )
    print("|---" * 7 + "|")
    for years in FITTED_YEARS:
        chains.run(jax.random.key(0), pelts, np.arange(len(pelts)) < years)
        path, sigma = (np.array(chains.get_samples()[name]) for name in ("path", "sigma"))
        terms = stats.lognorm.logpdf(pelts, sigma[:, None], scale=np.exp(path))[:, years:]
        nlpd = -logsumexp(terms, axis=0, b=1 / len(terms)).mean()
        rmse = np.sqrt(np.mean((np.median(np.exp(path), axis=0) - pelts)[years:] ** 2))
        found = boxlab.discover(
            table[:years], target=STATES, time="year", test=table[years:], dynamics=True
        )
        ours, first = found._found.pool, found.models.iloc[0]
        scores = f"{ours.test_nlpd:.2f} | {first.test_nlpd:.2f} | {nlpd:.2f}"
        print(
            f"| {years} | {scores} | {ours.test_rmse:.1f} | {rmse:.1f} | `{first.summary}` |",
            flush=True,
        )
    print(
        boxlab.discover(table, target=STATES, time="year", dynamics=True)
        .models[["weight", "summary"]]
        .to_string()
    )


if __name__ == "__main__":
    main()
