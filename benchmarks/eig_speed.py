"""Time and error of EIG for 100 designs: boxlab on users' model files, beside Pyro's contrib.oed.

Usage: python benchmarks/eig_speed.py [SECONDS]

It needs `pip install pyro-ppl torch`, which boxlab itself does not. Each of Pyro's estimators gets
its cheapest setting that reaches an RMSE of 0.02, or else its best within SECONDS (60).
boxlab gets its loosest tolerance whose RMSE is no larger than that of the quicker of the two.
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
import pyro
from pyro_peer import LADDERS

import boxlab

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests" / "support"))
import brute_force  # noqa: E402

TOLERANCES = (0.04, 0.02, 0.01)
SEEDS = 25


def problems():
    rng = np.random.default_rng(0)
    times = np.linspace(0.02, 2, 100)[:, None]
    yield "death", times, [brute_force.death_process([], t) for t in times[:, 0]]
    # Offers near indifference, since nearly all others have an EIG of 0.
    later, days = rng.uniform(50, 299, 100), rng.uniform(1, 364, 100)
    offers = np.c_[later / (1 + np.exp(rng.normal(-4.25, 0.7, 100)) * days), later, days]
    yield "discounting", offers, [brute_force.hyperbolic_temporal_discount([], x) for x in offers]
    # Under the prior, EIG depends only on the distance from the origin.
    points, radii = rng.uniform(-2, 2, (100, 2)), np.linspace(0, 2.85, 12)
    curve = np.polyfit(radii, [brute_force.location_finding([], [r, 0]) for r in radii], 8)
    yield "location", points, np.polyval(curve, np.hypot(*points.T))
    rows = rng.uniform(-1, 1, (100, 10))
    yield "linear", rows, 0.5 * np.log1p((rows**2).sum(axis=1) / 0.25)


def timed(compute, exact):
    started = time.perf_counter()
    values = compute()
    return time.perf_counter() - started, float(np.sqrt(np.mean((values - exact) ** 2)))


def ours(name, designs, exact, tolerance):
    """The first call compiles. Each timed call then gets a new lab, and draws from a new seed."""
    path, runs = HERE / "models" / f"{name}.py", []
    jax.clear_caches()
    for seed in range(SEEDS + 1):
        lab = boxlab.Lab(path, seed=seed, tolerance=tolerance)
        runs.append(timed(lambda lab=lab: lab.eig(designs).value, exact))
    seconds, errors = np.transpose(runs)
    return seconds[0], np.median(seconds[1:]), np.sqrt(np.mean(errors[1:] ** 2))


def pyros(name, designs, exact, estimator, settings, limit):
    pyro.set_rng_seed(0)
    estimator(name, designs, settings[0])  # to warm up; Pyro compiles nothing
    tried = []
    for setting in settings:
        seconds, error = timed(lambda s=setting: estimator(name, designs, s), exact)
        if seconds <= limit or not tried:
            tried.append((np.nan_to_num(error, nan=np.inf), seconds, setting))
        if error <= 0.02 or 2 * seconds > limit:
            break
    error, seconds, setting = min(tried)
    return seconds, error, setting


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    limit = float(sys.argv[1]) if sys.argv[1:] else 60.0
    print("| model | method | RMSE | first call | warm | Pyro ÷ boxlab |\n" + "|---" * 6 + "|")
    for name, designs, exact in problems():
        results = {
            label: pyros(name, designs, exact, *ladder, limit) for label, ladder in LADDERS.items()
        }
        rival = min(results.values(), key=lambda result: (max(result[1], 0.02), result[0]))
        for label, (seconds, error, setting) in results.items():
            print(f"| {name} | Pyro, {label} ({setting}) | {error:.2g} | | {seconds:.3g} s | |")
        rows = {"default": ours(name, designs, exact, None)}
        for tolerance in TOLERANCES:
            if (row := ours(name, designs, exact, tolerance))[2] <= rival[1]:
                rows[f"`tolerance={tolerance}`"] = row
                break
        for label, (cold, warm, error) in rows.items():
            times = f"{cold:.1f} s | {1000 * warm:.2f} ms | {rival[0] / warm:.0f}"
            print(f"| {name} | boxlab, {label} | {error:.2g} | {times} |")


if __name__ == "__main__":
    main()
