"""How often the Apprentice finds nothing in pure noise, and finds an effect of 4 standard errors.

    python benchmarks/apprentice_noise.py [--tables 200] [--first-seed 0]

A table has 20 to 200 rows and 1 to 10 inputs. Three in five are all normal. The others have mixed
inputs, and an outcome that is normal, log-normal, binary, a count or one of three labels. Each is
fitted again with the same noise and a true effect of one normal input, linear on the link's scale.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.data.dataset import to_dataset
from boxlab.data.frames import as_table

EFFECT = 4  # standard errors
KINDS = ("normal",) * 15 + ("mixed inputs", "skewed", "binary", "count", "label") * 2
INPUTS = (
    lambda rng, rows: rng.normal(size=rows),
    lambda rng, rows: rng.lognormal(size=rows),
    lambda rng, rows: rng.integers(2, size=rows),
    lambda rng, rows: rng.poisson(4, rows),
    lambda rng, rows: rng.choice(["north", "east", "south", "west"], rows),
)
COUNTS = np.arange(60)
# The values, their log probabilities under no effect, and what the effect multiplies in those.
DISCRETE = {
    "binary": (np.array([0, 1]), np.zeros(2), np.array([0, 1])),
    "count": (COUNTS, stats.poisson(3).logpmf(COUNTS), COUNTS),
    "label": (np.array(["red", "green", "blue"]), np.zeros(3), np.array([-1, 0, 1])),
}


def outcome(kind: str, x: np.ndarray, uniform: np.ndarray, effect: float) -> np.ndarray:
    """In a discrete outcome, the effect has the noncentrality that it has in a normal one."""
    x = (x - x.mean()) / x.std()
    if kind not in DISCRETE:
        y = effect / np.sqrt(len(x)) * x + special.ndtri(uniform)
        return np.exp(y) if kind == "skewed" else y
    values, base, statistic = DISCRETE[kind]

    def probabilities(slope):
        return special.softmax(base + slope * np.outer(x, statistic), axis=1)

    def excess(slope):
        own = probabilities(slope)
        return 2 * special.rel_entr(own, own.mean(axis=0)).sum() - effect**2

    slope = optimize.brentq(excess, 0, 10) if effect else 0
    return values[(probabilities(slope).cumsum(axis=1)[:, :-1] < uniform[:, None]).sum(axis=1)]


def table(seed: int, effect: float) -> tuple[str, pd.DataFrame, str]:
    """Its kind, its rows, and the name of the input that has the effect."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    rows, inputs = rng.integers(20, 201), rng.integers(1, 11)
    makers = rng.integers(1 if kind == "normal" else len(INPUTS), size=inputs)
    makers[active := rng.integers(inputs)] = 0
    columns = {f"x{place}": INPUTS[maker](rng, rows) for place, maker in enumerate(makers)}
    y = outcome(kind, columns[f"x{active}"], rng.uniform(size=rows), effect)
    return kind, pd.DataFrame(columns | {"y": y}), f"x{active}"


def trial(seed: int, effect: float, verbose: bool) -> dict:
    kind, rows, active = table(seed, effect)
    data = to_dataset(as_table(rows), "y").data
    first = Apprentice().update((), data, seed)[0]  # validation does not change the first model
    is_right = active in first.inputs_used if effect else not first.inputs_used
    if verbose and not is_right:
        truth = active if effect else "nothing"
        print(f"seed {seed}, {kind}, {data.x.shape}, {truth} matters: {first.summary}", flush=True)
    return {"kind": kind, "test": "effect found" if effect else "constant", "right": is_right}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="a line for each miss")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.tables)
    trials = pd.DataFrame(
        trial(seed, effect, options.verbose) for seed in seeds for effect in (0, EFFECT)
    )
    shares = pd.concat([trials, trials.assign(kind="all")]).pivot_table(
        "right",
        "kind",
        "test",
        aggfunc=lambda right: f"{right.sum()} of {len(right)} ({right.mean():.0%})",
        sort=False,
    )
    print(shares.to_string(index_names=False))
    print(f"Targets over all: 90% and 85%. {time.process_time():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
