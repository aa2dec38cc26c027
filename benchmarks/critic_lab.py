"""The critic of `Lab` and `boxlab design`: its false alarms, and the time that it adds.

python benchmarks/critic_lab.py rates      # sound models, with data drawn from their priors
python benchmarks/critic_lab.py adaptive   # the same and some worlds, at the designs of `ask`
python benchmarks/critic_lab.py censored   # sound regressions with censored outcomes
python benchmarks/critic_lab.py speed
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import expit
from scipy.stats import binomtest

import boxlab
from boxlab.criticism.censoring import completed
from boxlab.criticism.predictive import PredictiveCritic

SEED = 20261231
ROWS = (1, 3, 6, 10, 20, 60)
HEAD = """
import jax.numpy as jnp, numpyro.distributions as dist
from numpyro import sample
design, outcome = {"x": (0.0, 2.0)}, "y"
def model(x):
    a, b, s = sample("a", dist.Normal()), sample("b", dist.Normal()), sample("s", dist.LogNormal())
    sample("y", %s)
"""
WORLDS = "lotka_volterra", "hyperbolic_temporal_discount", "dugongs", "location_finding"
TIMES = np.arange(3)
# Each outcome's distribution, and a simulator of it that shares no code with the model.
MODELS = {
    "curve, known noise": (
        "dist.Normal(jnp.exp(a / 2) * x / (s + x), 0.05)",
        lambda rng, x, a, b, s: rng.normal(np.exp(a / 2) * x / (s + x), 0.05),
    ),
    "line, unknown noise": (
        "dist.Normal(a + b * x, s)",
        lambda rng, x, a, b, s: rng.normal(a + b * x, s),
    ),
    "heavy tails": (
        "dist.StudentT(2, a + b * x, 0.3)",
        lambda rng, x, a, b, s: a + b * x + 0.3 * rng.standard_t(2),
    ),
    "count": (
        "dist.Poisson(jnp.exp(1 + a + b * x / 2))",
        lambda rng, x, a, b, s: rng.poisson(np.exp(1 + a + b * x / 2)),
    ),
    "binary": (
        "dist.Bernoulli(logits=a + 2 * b * (x - 1))",
        lambda rng, x, a, b, s: int(rng.random() < expit(a + 2 * b * (x - 1))),
    ),
    "vector": (
        "dist.Normal(a * x + b * jnp.arange(3), s)",
        lambda rng, x, a, b, s: rng.normal(a * x + b * TIMES, s).tolist(),
    ),
}


def started(folder, name, seed):
    """A lab, and a function that measures at a design."""
    if name not in MODELS:
        return boxlab.Lab(name, seed=seed, num_particles=2048), boxlab.make(name, seed=seed).step
    path = Path(folder, f"model_{list(MODELS).index(name)}.py")
    if not path.exists():
        path.write_text(HEAD % MODELS[name][0])
    rng, lab = np.random.default_rng(seed), boxlab.Lab(path, seed=seed, num_particles=2048)
    truth = *rng.normal(size=2), rng.lognormal()
    return lab, lambda design: MODELS[name][1](rng, design["x"], *truth)


def told(folder, name, rows, seed):
    lab, measure = started(folder, name, seed)
    for x in np.random.default_rng([seed, 1]).uniform(0, 2, rows):
        lab.tell(x, measure({"x": x}))
    return lab


def summary(alarms, count):
    low, high = binomtest(alarms, count).proportion_ci()
    print(f"\nFalse alarms: {alarms} of {count}, {alarms / count:.1%} ({low:.1%} to {high:.1%}).")


def rates(options, folder):
    print(f"| of {options.each} | " + " | ".join(f"{rows} rows" for rows in ROWS) + " |")
    names, seeds = Counter(), iter(range(options.seed, 2**31))
    for name in MODELS:
        cells = []
        for rows in ROWS:
            labs = (told(folder, name, rows, next(seeds)) for _ in range(options.each))
            first = [found[0].name for lab in labs if (found := lab.criticize().findings)]
            names.update(first)
            cells.append(str(len(first)))
        print(f"| {name} | " + " | ".join(cells) + " |", flush=True)
    summary(names.total(), options.each * len(ROWS) * len(MODELS))
    print(dict(names))


def adaptive(options, folder):
    print(f"| of {options.each} sequences | flagged steps | ever flagged | first findings |")
    alarms, seeds = [], iter(range(options.seed, 2**31))
    for name in options.models:
        names, flagged = Counter(), np.zeros((options.each, options.steps), bool)
        for sequence in flagged:
            lab, measure = started(folder, name, next(seeds))
            for step in range(options.steps):
                lab.tell(design := lab.ask(), measure(design))
                findings = lab.criticize().findings
                names.update(finding.name for finding in findings[:1])
                sequence[step] = bool(findings)
        ever = flagged.any(axis=1).sum()
        print(f"| {name} | {flagged.mean():.1%} | {ever} | {dict(names)} |", flush=True)
        alarms.extend(flagged)
    print(f"\nOf all steps: {np.mean(alarms):.1%}. At the last step, and then at any:")
    summary(int(np.sum(alarms, axis=0)[-1]), len(alarms))
    summary(int(np.any(alarms, axis=1).sum()), len(alarms))


def censored(options, folder):
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
    from censored_samples import KINDS, censored_sample, censored_table

    alarms, seeds = Counter(), iter(range(options.seed, 2**31))
    for kind in KINDS:
        for rows in [40, 150] * options.each:
            x, low, high = censored_table(seed := next(seeds), kind, rows)
            sample = censored_sample(x, low, high, seed)
            sample, _ = completed(sample, low[:, None], high[:, None], seed)
            alarms[kind] += bool(PredictiveCritic().criticise(sample, seed).findings)
        print(f"| {kind} | {alarms[kind]} of {2 * options.each} |", flush=True)
    summary(alarms.total(), 2 * options.each * len(KINDS))


def speed(options, folder):
    print("| rows | fit, CPU s | criticise, CPU s | ask, CPU s |\n|---|---|---|---|")
    for rows in (10, 10, 100, 1000):  # the first includes compiling
        lab, seconds = told(folder, "line, unknown noise", rows, options.seed), []
        for step in (lab.model_probabilities, lab.criticize, lab.ask):
            start = time.process_time()
            step()
            seconds.append(time.process_time() - start)
        print(f"| {rows} | " + " | ".join(f"{each:.3f}" for each in seconds) + " |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rates, adaptive, censored, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts, nargs="?", default="rates")
    parser.add_argument("--each", type=int, default=40)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--models", nargs="+", default=[*MODELS, *WORLDS])
    parser.add_argument("--seed", type=int, default=SEED)
    chosen = parser.parse_args()
    warnings.simplefilter("ignore", boxlab.CriticismWarning)
    with tempfile.TemporaryDirectory() as scratch:
        parts[chosen.part](chosen, scratch)
