"""How far `Lab.ask` falls short of the best design, where EIG is known without boxlab.

python benchmarks/design_search.py [PROBLEM ...] [--seeds N]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from scipy.optimize import minimize
from scipy.special import entr, expit

import boxlab


@dataclass
class Problem:
    model: Callable
    design: dict
    exact: Callable  # the EIG, for its cost, of a vector of the design's values
    best: float
    options: dict = field(default_factory=dict)


def box(size, low=-1.0, high=1.0):
    return {f"x{i}": (low, high) for i in range(size)}


def restarts(exact, design, rng, count, constraints=()):
    """The best of many local searches by SciPy on the exact value."""
    bounds = np.array(list(design.values()))
    method = "SLSQP" if constraints else "L-BFGS-B"
    return max(
        -minimize(
            lambda x: -exact(x),
            rng.uniform(*bounds.T),
            method=method,
            bounds=bounds,
            constraints=constraints,
        ).fun
        for _ in range(count)
    )


def regression(features, design, rows, rng, **options):
    """y = features(x) . b + noise, after `rows` random rows. Also the posterior's covariance."""
    x = rng.uniform(*np.array(list(design.values())).T, (rows, len(design)))
    size = len(features(np, np.ones(len(design))))
    table = np.reshape([features(np, row) for row in x], (rows, size))
    covariance = np.linalg.inv(np.eye(size) + 4 * table.T @ table)
    if rows:
        y = table @ rng.normal(size=size) + 0.5 * rng.normal(size=rows)
        options["data"] = dict(zip(design, x.T, strict=True)) | {"y": y}

    def model(**x):
        b = sample("b", dist.Normal(jnp.zeros(size), 1.0).to_event(1))
        sample("y", dist.Normal(features(jnp, jnp.stack([x[name] for name in design])) @ b, 0.5))

    def exact(x):
        return 0.5 * np.log1p(4 * (f := features(np, x)) @ covariance @ f)

    return Problem(model, design, exact, np.nan, options), covariance


def corners(rng):
    """50 slopes after 50 rows. The reference flips signs from 3,000 random corners."""
    problem, covariance = regression(lambda _, x: x, box(50), 50, rng)
    x = rng.choice([-1.0, 1.0], (3000, 50))
    for _ in range(200):
        gains = np.diag(covariance) - x * (x @ covariance)
        x[np.arange(len(x)), gains.argmax(axis=1)] *= np.where(gains.max(axis=1) > 0, -1, 1)
    problem.best = max(map(problem.exact, x))
    return problem


def waves(rng):
    """50 variables with inner optima, each tied to its neighbour, after 30 rows."""
    phase = rng.uniform(0, 6, 50)[:25]

    def features(xp, x):
        return xp.sin(2 * x[:25] + phase) * xp.exp(-((x[25:] - 0.5 * xp.roll(x[:25], 1)) ** 2))

    problem, _ = regression(features, box(50), 30, rng)
    problem.best = restarts(problem.exact, problem.design, rng, 40)
    return problem


def logistic(rng):
    """A yes or no, from 50 variables whose slopes have a correlated prior."""
    mean, root = rng.normal(0.1, 0.15, 50), np.tril(rng.normal(0, 0.012, (50, 50)), -1)
    root += 0.03 * np.eye(50)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    weights /= weights.sum()

    def model(**x):
        b = sample("b", dist.MultivariateNormal(mean, scale_tril=root))
        sample("y", dist.Bernoulli(logits=1 + jnp.stack([x[name] for name in box(50)]) @ b))

    def exact(x):
        p = expit(1 + mean @ x + np.linalg.norm(x @ root) * nodes)
        return entr(p @ weights) + entr(1 - p @ weights) - (entr(p) + entr(1 - p)) @ weights

    return Problem(model, box(50), exact, restarts(exact, box(50), rng, 40))


def saturation(rng):
    """A response that is not linear in 50 slopes. Its entropy comes from a grid."""
    mean, root = rng.normal(0.05, 0.1, 50), np.tril(rng.normal(0, 0.006, (50, 50)), -1)
    root += 0.02 * np.eye(50)
    nodes, y = np.linspace(-5, 5, 161), np.linspace(-1.8, 1.8, 91)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()

    def model(**x):
        b = sample("b", dist.MultivariateNormal(mean, scale_tril=root))
        sample("y", dist.Normal(jnp.tanh(jnp.stack([x[name] for name in box(50)]) @ b), 0.15))

    def exact(x):
        curve = np.tanh(mean @ x + np.linalg.norm(x @ root) * nodes)
        density = np.exp(-0.5 * ((y[:, None] - curve) / 0.15) ** 2) @ weights
        entropy = entr(density / (0.15 * np.sqrt(2 * np.pi))).sum() * (y[1] - y[0])
        return entropy - 0.5 * np.log(2 * np.pi * np.e * 0.15**2)

    return Problem(model, box(50), exact, restarts(exact, box(50), rng, 12))


def mixture(rng):
    """Twelve parts that add up to 1, of which neighbours interact."""
    sizes = rng.uniform(5, 15, 12)
    problem, _ = regression(
        lambda xp, x: sizes * xp.sqrt(x * xp.roll(x, 1) * xp.roll(x, 3) + 1e-9),
        box(12, 0.0, 1.0),
        0,
        rng,
        constraint=lambda **x: sum(x.values()) == 1,
    )
    total = {"type": "eq", "fun": lambda x: x.sum() - 1}
    problem.best = restarts(problem.exact, problem.design, rng, 60, [total])
    return problem


def ball(rng):
    """50 slopes after 50 rows, within a unit ball. The best design is an eigenvector."""
    problem, covariance = regression(
        lambda _, x: x, box(50), 50, rng, constraint=lambda **x: sum(v**2 for v in x.values()) <= 1
    )
    problem.best = problem.exact(np.linalg.eigh(covariance)[1][:, -1])
    return problem


def schedule(rng):
    """Eight times, at least an hour apart, for a sum of four decays."""
    rates, design = np.sort(10 ** rng.uniform(-1.7, 0.3, 4)), box(8, 0.0, 48.0)

    def model(**t):
        b = sample("b", dist.Normal(jnp.zeros(4), 1.0).to_event(1))
        curves = jnp.exp(-jnp.outer(jnp.stack([t[name] for name in design]), rates))
        sample("y", dist.Normal(curves @ b, 0.2).to_event(1))

    def exact(t):
        curves = np.exp(-np.outer(t, rates)) / 0.2
        return 0.5 * np.linalg.slogdet(np.eye(4) + curves.T @ curves)[1]

    best = restarts(exact, design, rng, 60, [{"type": "ineq", "fun": lambda t: np.diff(t) - 1}])
    options = {"constraint": lambda **t: all(np.diff([t[name] for name in design]) >= 1)}
    return Problem(model, design, exact, best, options)


def line(rng):
    """A line 0.004 wide in a range of 300, whose place is not written in the model."""
    root = rng.uniform(21, 26)

    def features(xp, x):
        return xp.stack([x[0] / 700, 9 * xp.exp(-0.5 * ((xp.sqrt(x[0]) - root) / 8e-5) ** 2)])

    problem, _ = regression(features, box(1, 400.0, 700.0), 0, rng)
    problem.best = problem.exact(np.array([root**2]))
    return problem


def spot(rng):
    """A spot 0.002 wide in three variables, beside a broad slope."""
    place = rng.uniform(-0.9, 0.9, 3)

    def features(xp, x):
        return xp.stack([xp.sum(x) / 3, 5 * xp.exp(-xp.sum(((x - place) / 0.002) ** 2))])

    problem, _ = regression(features, box(3), 0, rng)
    problem.best = problem.exact(place)
    return problem


def spike(rng):
    """One whole number among 100,000."""
    root = np.sqrt(rng.integers(1000, 100_000))

    def features(xp, x):
        return xp.stack([x[0] / 1e5, 5.0 * (xp.abs(xp.sqrt(x[0]) - root) < 1e-6)])

    problem, _ = regression(features, box(1, 0.0, 1e5), 0, rng)
    problem.design, problem.best = {"x0": range(100_001)}, problem.exact(np.array([root**2]))
    return problem


def priced(rng):
    """A dose over nine decades, a count and a time, ranked for their cost."""
    half, delay = 10 ** rng.uniform(-5, -2), rng.uniform(2, 9)

    def features(xp, x):
        return xp.stack([xp.sqrt(x[1]) * x[0] / (half + x[0]) * x[2] * xp.exp(-x[2] / delay)])

    def cost(x0, x1, x2):
        return 5 + 0.05 * x0 * x1 / half + 0.3 * x1 + 0.1 * x2

    design = {"x0": (0.0, 1e4), "x1": (1.0, 40.0), "x2": (0.0, 50.0)}
    problem, _ = regression(features, design, 0, rng, cost=cost)
    gain, problem.design = problem.exact, design | {"x1": range(1, 41)}
    problem.exact = lambda x: 10 * gain(x) / cost(*x)

    def loss(u, count):
        return -problem.exact(np.array([half * np.exp(u[0]), count, u[1]]))

    problem.best = max(-minimize(loss, [0, delay], (count,)).fun for count in range(1, 41))
    return problem


PROBLEMS = [
    corners,
    waves,
    logistic,
    saturation,
    ball,
    mixture,
    schedule,
    line,
    spot,
    spike,
    priced,
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=[make.__name__ for make in PROBLEMS])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    print(
        "| problem | seed | reference | found | short by | CPU s, with compiling |\n"
        + "|---" * 6
        + "|"
    )
    for make in (each for each in PROBLEMS if each.__name__ in arguments.problems):
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            problem, start = make(np.random.default_rng(seed)), time.process_time()
            model = boxlab.Model(
                problem.model, design=problem.design, outcome="y", **problem.options
            )
            design = boxlab.Lab(model, seed=seed).ask()
            seconds = time.process_time() - start
            found = problem.exact(np.array([design[name] for name in problem.design], float))
            figures = f"{problem.best:.3f} | {found:.3f} | {problem.best - found:.3f}"
            print(f"| {make.__name__} | {seed} | {figures} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
