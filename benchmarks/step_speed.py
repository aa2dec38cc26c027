"""The time of one warm step in each world, and how cost grows with size.

Usage: python benchmarks/step_speed.py
"""

import resource
import time
from pathlib import Path

import numpy as np

import boxlab
from boxlab.registry import WORLDS

MODEL = Path(__file__).parent / "models" / "death.py"


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def steps(name, seed):
    """Each is telling one outcome and asking for the next design."""
    truth, lab = boxlab.make(name, seed=seed), boxlab.Lab(name, seed=seed)
    designs = [lab.ask()]
    for _ in range(10):
        outcome = truth.step(designs[-1])
        yield seconds(lambda y=outcome: (lab.tell(designs[-1], y), designs.append(lab.ask())))


def workload(designs=1000, particles=8192, observations=100):
    truth, times = boxlab.make(MODEL), np.linspace(0.01, 2, observations)
    outcomes = [truth.step(t) for t in times]

    def work():
        lab = boxlab.Lab(MODEL, num_particles=particles)
        for t, outcome in zip(times, outcomes, strict=True):
            lab.tell(t, outcome)
        lab.eig(np.linspace(0.01, 2, designs))

    work()
    return seconds(work)


def main():
    print("| size | warm time | peak memory so far |\n|---|---|---|")
    tenfold = {"designs": 10_000, "particles": 131_072, "observations": 1000}
    for sizes in [{}, *({key: value} for key, value in tenfold.items()), tenfold]:
        elapsed, peak = workload(**sizes), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        label = ", ".join(f"{value:,} {key}" for key, value in sizes.items()) or "usual"
        print(f"| {label} | {elapsed:.2f} s | {peak / 2**20:.2f} GB |")

    print("\n| world | mean step | slowest step |\n|---|---|---|")
    means = []
    for name in WORLDS.names():
        if name.startswith(("dad_", "testbed_")) or not issubclass(WORLDS.load(name), boxlab.World):
            continue
        list(steps(name, 0))  # a whole episode, since a search of the table compiles too
        times = [*steps(name, 1), *steps(name, 2)]
        means.append(np.mean(times))
        print(f"| {name} | {means[-1]:.3f} s | {max(times):.2f} s |")
    print(f"\nMedian world: {np.median(means):.3f} s")


if __name__ == "__main__":
    main()
