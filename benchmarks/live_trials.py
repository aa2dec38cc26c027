"""A live trial, `tell` and then `ask`, beside QUEST+ on the same simulated observers.

pip install questplus
python benchmarks/live_trials.py [--observers 60] [--trials 100]
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
from questplus import QuestPlus

import boxlab

MODEL = Path(__file__).parent / "models" / "psychometric.py"
RANGES = {"threshold": (-40, 0), "slope": (2, 5), "guess": (0.4, 0.6), "lapse": (0, 0.04)}
LEVELS = np.arange(-40.0, 1.0)


class Ours:
    def __init__(self, candidates, seed):
        self.lab, self.candidates = boxlab.Lab(MODEL, seed=seed), candidates
        self.lab.prepare(candidates=candidates)

    def ask(self):
        return self.lab.ask(candidates=self.candidates)["intensity"]

    def tell(self, intensity, correct):
        self.lab.tell(intensity, correct)

    def estimates(self):
        draws = self.lab.posterior().posterior
        return [float(draws[name].mean()) for name in RANGES]


class Theirs:
    """Its grid has the middles of equal cells, so both start from the same prior."""

    NAMES = "threshold", "slope", "lower_asymptote", "lapse_rate"

    def __init__(self, sizes, seed):
        grid = [
            low + (high - low) * (np.arange(size) + 0.5) / size
            for (low, high), size in zip(RANGES.values(), sizes, strict=True)
        ]
        self.quest = QuestPlus(
            stim_domain={"intensity": LEVELS},
            param_domain=dict(zip(self.NAMES, grid, strict=True)),
            outcome_domain={"response": [1, 0]},
            func="weibull",
            stim_scale="dB",
        )

    def ask(self):
        return self.quest.next_stim["intensity"]

    def tell(self, intensity, correct):
        self.quest.update(stim={"intensity": intensity}, outcome={"response": correct})

    def estimates(self):
        return [self.quest.param_estimate[name] for name in self.NAMES]


METHODS = {
    "boxlab, 41 levels": partial(Ours, LEVELS),
    "boxlab, the whole range": partial(Ours, None),
    "questplus, grid 20 × 3 × 2 × 2": partial(Theirs, (20, 3, 2, 2)),
    "questplus, grid 40 × 6 × 4 × 4": partial(Theirs, (40, 6, 4, 4)),
}
compiled = []


def clocks():
    return np.array([time.process_time(), time.perf_counter()])


def session(make, seed, trials):
    """The estimates' errors, each trial's CPU and wall time, and the compilations among them."""
    rng, method = np.random.default_rng(seed), make(seed)
    threshold, slope, guess, lapse = truth = rng.uniform(*np.transpose([*RANGES.values()]))
    times, before, intensity = [], len(compiled), method.ask()
    for luck in rng.random(trials):
        missed = np.exp(-(10 ** (slope * (intensity - threshold) / 20)))
        correct, started = int(luck < 1 - lapse - (1 - guess - lapse) * missed), clocks()
        method.tell(intensity, correct)
        intensity = method.ask()
        times.append(clocks() - started)
    count = len(compiled) - before
    return method.estimates() - truth, times, count


def with_error(values):
    return f"{np.mean(values):.3g} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observers", type=int, default=60)
    parser.add_argument("--trials", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", boxlab.CriticismWarning)
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if "compile" in event else None
    )
    started = clocks()
    Ours(None, 0)
    print("prepare: {:.1f} CPU s, {:.1f} s wall\n".format(*clocks() - started))

    found = {name: [] for name in METHODS}
    for seed in range(arguments.observers):
        for name, make in METHODS.items():
            found[name].append(session(make, seed, arguments.trials))
    heads = [f"error of {name}" for name in RANGES]
    heads += ["CPU ms: median, 99%, most", "wall ms: median, 99%, most", "compilations"]
    print("| | " + " | ".join(heads) + " |\n" + "|---" * (1 + len(heads)) + "|")
    for name, sessions in found.items():
        errors, times, counts = zip(*sessions, strict=True)
        cells = [with_error(each) for each in np.abs(errors).T]
        for each in 1000 * np.concatenate(times).T:
            cells.append("{:.1f}, {:.1f}, {:.0f}".format(*np.percentile(each, [50, 99, 100])))
        print(f"| {name} | {' | '.join(cells)} | {sum(counts)} |")


if __name__ == "__main__":
    main()
