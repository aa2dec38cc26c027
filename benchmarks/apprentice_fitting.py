"""The sandbox's sampler and LOO beside NUTS and exact refits, and the Apprentice's cost by size.

python benchmarks/apprentice_fitting.py accuracy
python benchmarks/apprentice_fitting.py size 200 2000 100000
"""

import argparse
import resource
import time

import numpy as np
from scipy.special import logsumexp

from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.core.data import Column, Dataset
from boxlab.discovery.fit import Fitter

GROUPS, ROWS = 8, 32
SOURCE = f"""
import pymc as pm

def build(data):
    with pm.Model() as model:
        x, group = pm.Data("x", data["x"]), pm.Data("group", data["group"])
        y = pm.Data("y", data["y"])
        top, rate = pm.Normal("top", 0.0, 5.0), pm.LogNormal("rate", 0.0, 1.0)
        spread, noise = pm.HalfNormal("spread", 1.0), pm.HalfNormal("noise", 1.0)
        effect = pm.Normal("effect", 0.0, 1.0, shape={GROUPS})
        mean = (top + spread * effect[group]) * (1 - pm.math.exp(-rate * x))
        pm.StudentT("y_obs", nu=5.0, mu=mean, sigma=noise, observed=y, shape=y.shape)
    return model
"""


def table(rows: int) -> Dataset:
    """Growth towards a limit that differs by group, with heavy-tailed noise."""
    rng = np.random.default_rng(0)
    x, group = rng.uniform(0, 5, rows), np.arange(rows) % GROUPS
    limits = 3 + 0.5 * rng.normal(size=GROUPS)
    y = limits[group] * (1 - np.exp(-0.8 * x)) + 0.2 * rng.standard_t(5, rows)
    inputs = (Column("x"), Column("group", "category", levels=tuple(map(str, range(GROUPS)))))
    return Dataset(inputs, (Column("y"),), np.c_[x, group], y[:, None])


def accuracy() -> None:
    """The peer is the same model, written for NumPyro, and refitted without each row in turn."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.enable_x64()
    data = table(ROWS)
    x, group, y = data.x[:, 0], data.x[:, 1].astype(int), data.y[:, 0]

    def model(counted):
        top = numpyro.sample("top", dist.Normal(0, 5))
        rate = numpyro.sample("rate", dist.LogNormal(0, 1))
        spread, noise = (numpyro.sample(name, dist.HalfNormal(1)) for name in ("spread", "noise"))
        effect = numpyro.sample("effect", dist.Normal(0, 1).expand([GROUPS]))
        mean = (top + spread * effect[group]) * (1 - jnp.exp(-rate * x))
        terms = numpyro.deterministic("terms", dist.StudentT(5, mean, noise).log_prob(y))
        numpyro.factor("y", terms @ counted)

    @jax.jit
    def nuts(key, counted):
        kernel = NUTS(model, target_accept_prob=0.9)
        chain = MCMC(kernel, num_warmup=500, num_samples=4000, progress_bar=False)
        chain.run(key, counted)
        return chain.get_samples()

    fit, full = Fitter(data, trusted=True).sample(SOURCE), nuts(jax.random.key(0), np.ones(ROWS))
    print("| parameter | mean | NUTS | sd | NUTS |\n|---|---|---|---|---|")
    for name in ("top", "rate", "spread", "noise"):
        ours, theirs = fit.parameters[name], np.asarray(full[name])
        figures = (ours.mean(), theirs.mean(), ours.std(), theirs.std())
        print(f"| {name} |", " | ".join(f"{figure:.3f}" for figure in figures), "|")
    exact = []
    for row, counted in enumerate(1 - np.eye(ROWS)):
        terms = np.asarray(nuts(jax.random.key(row + 1), counted)["terms"][:, row])
        exact.append(logsumexp(terms) - np.log(len(terms)))
    print(f"elpd {fit.elpd.sum():.2f}, by {ROWS} NUTS refits {sum(exact):.2f}")
    print(f"largest difference in a row {np.abs(fit.elpd - exact).max():.2f}", fit.diagnostics)


def size(sizes: list[int]) -> None:
    print("| rows | models | CPU s | wall s | peak MB so far |\n|---|---|---|---|---|")
    for rows in sizes:
        before, started = time.process_time(), time.perf_counter()
        models = Apprentice().fit(table(rows), seed=0)
        seconds, wall = time.process_time() - before, time.perf_counter() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # on Linux
        print(f"| {rows:,} | {len(models)} | {seconds:.1f} | {wall:.1f} | {peak:.0f} |")
        print(models[0].summary, models[0].cautions, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "size"])
    parser.add_argument("rows", type=int, nargs="*", default=[200, 2000])
    arguments = parser.parse_args()
    accuracy() if arguments.what == "accuracy" else size(arguments.rows)
