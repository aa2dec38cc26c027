"""Is EIG right when many designs are scored at once, and at every tolerance?

Usage: python benchmarks/eig_sweeps.py [--seeds 5] [--tolerances 0 0.04 ...] [KIND ...]

Each kind is a model with 40 designs, whose answers share no code with the engine. A tolerance of 0
stands for the default.
"""

import argparse
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from eig_problems import COUNTS, RIVALS, WAVE, blurred, live
from numpyro import sample
from scipy import special, stats

import boxlab

TOLERANCES = (0, 0.01, 0.02, 0.04, 0.08)
SIZE = 40
GRID = np.linspace(-5.5, 5.5, 100_001)
MASSES = stats.norm.pdf(GRID) / stats.norm.pdf(GRID).sum()


def normal(model, designs, mean):
    return model, designs, [blurred(mean(*each), MASSES) for each in designs], ()


def table_information(table, masses):
    return special.entr(masses @ table).sum() - masses @ special.entr(table).sum(axis=1)


def line(data=()):
    x = np.geomspace(0.03, 30, SIZE)
    return RIVALS[0], x, np.log1p(x**2 / (1 + sum(seen**2 for seen, _ in data))) / 2, data


def edges():
    designs = np.c_[np.linspace(1, 4, SIZE), np.geomspace(0.3, 30, SIZE)]
    return normal(WAVE, designs, lambda turns, height: height * np.sin(turns * GRID))


def skewed():
    def model(x):
        sample("y", dist.Normal(x * sample("a", dist.LogNormal()), 1.0))

    designs = np.geomspace(0.03, 10, SIZE)[:, None]
    return normal(live(model, x=(0.0, 10.0)), designs, lambda x: x * np.exp(GRID))


def stairs():
    """Clusters, although the model rounds nothing."""

    def steps(a, xp):
        return sum(xp.tanh(200 * (a - edge)) for edge in np.linspace(-2, 2, 12))

    def model(x):
        sample("y", dist.Normal(x * steps(sample("a", dist.Normal()), jnp), 1.0))

    designs = np.geomspace(0.03, 5, SIZE)[:, None]
    return normal(live(model, x=(0.0, 10.0)), designs, lambda x: x * steps(GRID, np))


def counts():
    def exact(total):
        y = np.arange(50 * total + 100)
        after = stats.nbinom.pmf(y, 2, 1 / (1 + total)) @ stats.gamma.entropy(2 + y)
        return stats.gamma.entropy(2) - after + np.log1p(total)

    x = np.geomspace(0.03, 300, SIZE)
    return COUNTS, x, list(map(exact, x)), ()


def trials():
    def model(n, x):
        sample("y", dist.Binomial(n, logits=x * sample("a", dist.Normal())))

    def exact(n, x):
        table = stats.binom.pmf(np.arange(n + 1), n, special.expit(x * GRID[::50, None]))
        return table_information(table, MASSES[::50] / MASSES[::50].sum())

    designs = np.c_[np.geomspace(1, 500, SIZE).round(), np.resize([0.3, 1, 2, 5], SIZE)]
    return live(model, n=(0.0, 1e3), x=(0.0, 9.0)), designs, [exact(*each) for each in designs], ()


def thresholds():
    """One answer in many thousands is a yes at the far end."""

    def model(x):
        sample("y", dist.Bernoulli(jax.nn.sigmoid(20 * (sample("a", dist.Normal()) - x))))

    x = np.linspace(0, 4, SIZE)
    chances = special.expit(20 * (GRID - x[:, None]))
    exact = [table_information(np.c_[each, 1 - each], MASSES) for each in chances]
    return live(model, x=(0.0, 4.0)), x, exact, ()


KINDS = {
    "line": line,
    "line, after data": lambda: line([(2.0, 1.3), (1.0, 0.2)]),
    "sharp edges": edges,
    "skewed": skewed,
    "stairs": stairs,
    "counts": counts,
    "trials": trials,
    "thresholds": thresholds,
}


def sweep(problem, tolerance, seeds):
    """Exact values, errors and standard errors, each with a row for each seed."""
    model, designs, exact, data = problem
    found = []
    for seed in range(seeds):
        lab = boxlab.Lab(model, seed=seed, tolerance=tolerance or None)
        for design, outcome in data:
            lab.tell(design, outcome)
        gain = lab.eig(designs)
        found.append((exact, gain.value - exact, gain.stderr))
    return np.swapaxes(found, 0, 1)


def row(name, tolerance, exact, error, stderr):
    allowed = np.maximum(0.02 + 0.01 * exact, 2 * tolerance)
    cells = (
        f"{name} | {tolerance or 'default'} | {error.size}",
        f"{np.sqrt(np.mean(error**2)):.4f} | {np.abs(error).max():.3f}",
        f"{np.sum(np.abs(error) <= allowed)} | {np.sum(np.abs(error) <= 2 * stderr + 0.005)}",
    )
    return "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tolerances", type=float, nargs="+", default=TOLERANCES)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "An EIG could only be bounded", boxlab.InferenceWarning)
    print(
        "| kind | tolerance | figures | RMSE | largest error "
        "| within 0.02 + 1%, or twice the tolerance | within 2 s.e. + 0.005 |\n" + "|---" * 7 + "|"
    )
    found = {tolerance: [] for tolerance in options.tolerances}
    for kind in options.kinds:
        problem = KINDS[kind]()
        for tolerance, parts in found.items():
            parts.append(sweep(problem, tolerance, options.seeds))
            print(row(kind, tolerance, *parts[-1]), flush=True)
    for tolerance, parts in found.items():
        print(row("all", tolerance, *np.hstack(parts)))


if __name__ == "__main__":
    main()
