"""TestBED's eight tasks: boxlab's policies beside the published figures.

Each rollout is appended to a file under --out, and the same command resumes. Empty the folder
after changing a policy.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dad_table import load, resumed

import boxlab
from boxlab.design.policies.study import Mean
from boxlab.registry import DESIGNERS
from boxlab.runner.policies import make_study
from boxlab.runner.sweeps.machine import one_jax_thread

SEED = 0  # the policies were developed on seed 999
POLICIES = ("random", "static", "auto")


class Task(NamedTuple):
    steps: int
    particles: int
    rollouts: tuple[int, int]  # of the random and static rows, and of auto
    random: float  # these are from Table 13 of arXiv 2611.06633
    static: float
    best: Mean
    upper: float | None = None  # where sPCE nears its cap


TASKS = {
    "location": Task(30, 2048, (500, 100), 8.300, 8.867, Mean(18.563, 0.068), 20.034),
    "discounting": Task(20, 1024, (1000, 600), 2.061, 2.572, Mean(4.811, 0.031)),
    "ces": Task(10, 2048, (500, 200), 9.697, 11.254, Mean(15.767, 0.256), 16.239),
    "pk": Task(10, 1024, (1000, 600), 3.370, 4.053, Mean(4.079, 0.008)),
    "michaelis_menten": Task(20, 1024, (1000, 600), 4.975, 5.978, Mean(6.010, 0.009)),
    "pendulum": Task(50, 1024, (500, 200), 2.340, 3.982, Mean(3.982, 0.018)),
    "cart_pole": Task(50, 1024, (500, 200), 4.728, 7.148, Mean(7.186, 0.017)),
    "double_pendulum": Task(50, 1024, (500, 200), 8.468, 12.310, Mean(12.310, 0.039)),
}


def run(name, policy, path, most):
    task = TASKS[name]
    indices = range(len(load(path)), most or task.rollouts[policy == "auto"])
    if not indices:
        return
    world = boxlab.make(f"testbed_{name}", num_particles=task.particles)
    study = replace(make_study(world, task.steps, 1, 1024, seed=SEED), each_step=False)
    designer, started = DESIGNERS.load(policy)(), time.process_time()
    designer.begin(study.briefing(designer, 0))
    prepared = time.process_time() - started
    chose = type(getattr(designer, "winner", designer)).__name__.lower()
    with resumed(path) as file:
        for index in indices:
            started, clock = time.process_time(), time.perf_counter()
            rollout = study.rollout(designer, index)
            share = (time.process_time() - started) / (time.perf_counter() - clock)
            decision = float(np.mean(rollout.seconds)) * share  # of a core, on a busy machine
            notes = {"prepared": prepared, "decision": decision, "chose": chose}
            file.write(json.dumps(rollout.terms | notes) + "\n")


def cells(name, policy, rows):
    task = TASKS[name]
    lower, upper = (Mean.of([row[bound] for row in rows]) for bound in ("sACE", "sVNMC"))
    found = [f"`{name}`", policy, f"{len(rows):,}", str(lower), f"{upper.value:.3f}"]
    if policy != "auto":
        published = getattr(task, policy)
        return [*found, f"{published:.3f}", f"{(lower.value - published) / lower.stderr:+.1f}"]
    rival = task.upper or task.best.value
    gap = (lower.value - rival) / np.hypot(lower.stderr, task.best.stderr)
    published = str(task.best) + (f", upper {task.upper}" if task.upper else "")
    decision = 1000 * np.median([row["decision"] for row in rows])
    notes = rows[0]["chose"], f"{rows[0]['prepared']:.0f}", f"{decision:.0f}"
    return [*found, published, f"{gap:+.1f}", *notes]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/testbed"))
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="to run")
    parser.add_argument("--policies", nargs="*", choices=POLICIES, default=POLICIES, help="to run")
    parser.add_argument("--rollouts", type=int, help="for each row")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    one_jax_thread()
    for name in options.tasks:
        for policy in options.policies:
            run(name, policy, options.out / f"{name}-{policy}.jsonl", options.rollouts)
    print(
        "task | policy | rollouts | lower | upper | published | gap in SE | follows | prep s | ms"
    )
    for name in TASKS:
        for policy in POLICIES:
            if rows := load(options.out / f"{name}-{policy}.jsonl"):
                print(" | ".join(cells(name, policy, rows)))


if __name__ == "__main__":
    main()
