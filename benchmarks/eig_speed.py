"""Time and error of EIG for 100 designs: boxlab on users' model files, beside Pyro's contrib.oed.

Usage: python benchmarks/eig_speed.py [SECONDS [MODEL ...]]

It needs `pip install pyro-ppl torch`, which boxlab itself does not. Each of Pyro's estimators gets
its cheapest setting that reaches an RMSE of 0.02, or else its best within SECONDS (60).
boxlab gets its loosest tolerance whose RMSE is no larger than that of the quicker of the two.
Times are CPU seconds, of all threads.
"""

import sys
import time
from pathlib import Path

import jax
import numpy as np
import pyro
from pyro_peer import LADDERS
from scipy.special import logsumexp

import boxlab

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests" / "support"))
import brute_force  # noqa: E402

TOLERANCES = (0.05, 0.03, 0.02, 0.01)
SEEDS, PATIENCE = 25, 15.0  # our warm calls, unless they take more seconds than this
REPEATS = 5  # of Pyro's chosen setting
ABOUT = {"decay": "rate"}  # its other latents are nuisances


def death():
    times = np.linspace(0.02, 2, 100)[:, None]
    return times, [brute_force.death_process([], t) for t in times[:, 0]]


def discounting():
    """Offers near indifference, since nearly all others have an EIG of 0."""
    later, days, rates = RANDOM["offers"]
    offers = np.c_[later / (1 + np.exp(rates) * days), later, days]
    return offers, [brute_force.hyperbolic_temporal_discount([], x) for x in offers]


def location():
    """Under the prior, EIG depends only on the distance from the origin."""
    points, radii = RANDOM["points"], np.linspace(0, 2.85, 12)
    curve = np.polyfit(radii, [brute_force.location_finding([], [r, 0]) for r in radii], 8)
    return points, np.polyval(curve, np.hypot(*points.T))


def linear():
    return RANDOM["rows"], 0.5 * np.log1p((RANDOM["rows"] ** 2).sum(axis=1) / 0.25)


def decay():
    """Given the rate, the readings are jointly normal. So only the rate needs a grid."""
    z, grid = brute_force.sobol_normal(6, 13), np.linspace(-5, 5, 61)
    log_prior = -(grid**2) / 2 - logsumexp(-(grid**2) / 2)

    def exact(times):
        y = (2 + 0.5 * z[:, 1:2]) * np.exp(-np.exp(0.7 * z[:, :1]) * times)
        y += 0.3 * z[:, 2:3] + 0.2 * z[:, 3:]
        curves = np.exp(-np.exp(0.7 * grid[:, None]) * times)
        roots = np.linalg.cholesky(
            0.25 * curves[:, :, None] * curves[:, None] + 0.09 + 0.04 * np.eye(3)
        )
        white = np.linalg.inv(roots) @ (y.T - 2 * curves[:, :, None])
        terms = -(white**2).sum(axis=1) / 2 - np.linalg.slogdet(roots)[1][:, None]
        terms -= logsumexp(terms + log_prior[:, None], axis=0)
        return np.mean(np.exp(log_prior) @ (np.exp(terms) * terms))

    return RANDOM["times"], list(map(exact, RANDOM["times"]))


PROBLEMS = {each.__name__: each for each in (death, discounting, location, linear, decay)}
rng = np.random.default_rng(0)
RANDOM = {
    "offers": (rng.uniform(50, 299, 100), rng.uniform(1, 364, 100), rng.normal(-4.25, 0.7, 100)),
    "points": rng.uniform(-2, 2, (100, 2)),
    "rows": rng.uniform(-1, 1, (100, 10)),
    "times": np.sort(rng.uniform(0, 4, (100, 3))),
}


def timed(compute, exact):
    started = time.process_time()
    values = compute()
    return time.process_time() - started, float(np.sqrt(np.mean((values - exact) ** 2)))


def ours(name, designs, exact, tolerance):
    """The first call compiles. Each timed call then gets a new lab, and draws from a new seed."""
    path, runs = HERE / "models" / f"{name}.py", []
    jax.clear_caches()
    for seed in range(SEEDS + 1):
        lab = boxlab.Lab(path, about=ABOUT.get(name, ()), seed=seed, tolerance=tolerance)
        runs.append(timed(lambda lab=lab: lab.eig(designs).value, exact))
        if sum(seconds for seconds, _ in runs[1:]) > PATIENCE:
            break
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
    if (is_reached := error <= 0.02) and seconds < 5:  # one run's time and error are both noisy
        runs = [timed(lambda: estimator(name, designs, setting), exact) for _ in range(REPEATS)]
        seconds, error = np.median(runs, axis=0)[0], np.sqrt(np.mean(np.square(runs), axis=0)[1])
    return seconds, error, setting, is_reached


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    limit = float(sys.argv[1]) if sys.argv[1:] else 60.0
    print("| model | method | RMSE | first call | warm | Pyro ÷ boxlab |\n" + "|---" * 6 + "|")
    for name in sys.argv[2:] or PROBLEMS:
        designs, exact = PROBLEMS[name]()
        results = {
            label: pyros(name, designs, exact, *ladder, limit) for label, ladder in LADDERS.items()
        }
        rival = min(results.values(), key=lambda each: (0 if each[3] else each[1], each[0]))
        for label, (seconds, error, setting, _) in results.items():
            print(f"| {name} | Pyro, {label} ({setting}) | {error:.2g} | | {seconds:.3g} s | |")
        rows = {"default": ours(name, designs, exact, None)}
        for tolerance in TOLERANCES:
            if (row := ours(name, designs, exact, tolerance))[2] <= rival[1]:
                rows[f"`tolerance={tolerance}`"] = row
                break
        for label, (cold, warm, error) in rows.items():
            times = f"{cold:.1f} s | {1000 * warm:.2f} ms | {rival[0] / warm:.3g}"
            print(f"| {name} | boxlab, {label} | {error:.2g} | {times} |", flush=True)


if __name__ == "__main__":
    main()
