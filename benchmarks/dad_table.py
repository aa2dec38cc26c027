"""The three DAD tasks: boxlab's policies beside the published figures.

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
from scipy import special, stats

import boxlab
from boxlab.design.policies.study import Mean
from boxlab.registry import DESIGNERS
from boxlab.runner.policies import make_study

SEED = 0  # settings were tried out on seed 999
POLICIES = ("random", "static", "d_optimal", "greedy", "lookahead")


class Task(NamedTuple):
    steps: int
    particles: int
    rollouts: int
    contrasts: int
    near_contrasts: int
    published: dict[str, tuple[str, ...]]  # the first columns' figures, from third-party summaries


TASKS = {
    "dad_location": Task(
        steps=30,
        particles=2048,
        rollouts=300,
        contrasts=10**6,
        near_contrasts=1024,
        published={
            "random": ("8.303 ± 0.043", "8.322"),
            "static": ("8.838 ± 0.039", "8.914"),
            "greedy": ("8.776 ± 0.143", "9.064"),
            "DAD": ("10.926 ± 0.036", "12.382"),
            "RL-BOED": ("11.73 ± 0.04", "12.362"),
        },
    ),
    "dad_discounting": Task(
        steps=20,
        particles=1024,
        rollouts=1000,
        contrasts=5000,
        near_contrasts=1024,
        published={
            "static": ("2.518 ± 0.007", "2.524"),
            "greedy": ("4.454 ± 0.016", "4.536"),
            "DAD": ("5.021 ± 0.013", "5.123"),
        },
    ),
    "dad_death": Task(
        steps=4,
        particles=1024,
        rollouts=10_000,
        contrasts=1000,
        near_contrasts=0,
        published={
            "static": ("2.023 ± 0.007",),
            "greedy": ("2.076 ± 0.034",),
            "DAD": ("2.113 ± 0.008",),
        },
    ),
}

RATES = (np.arange(2000) + 0.5) * 7 / 2000
LOG_PRIOR = special.log_softmax(stats.norm.logpdf(RATES, 1, 1))


def entropy_drop(history):
    """The death process's published score: prior minus posterior entropy, on a grid."""
    log_posterior = LOG_PRIOR.copy()
    for seen in history:
        exposure, (infected,) = RATES * seen.design, seen.outcome
        log_posterior += infected * np.log(-np.expm1(-exposure)) - (50 - infected) * exposure
    before, after = (special.entr(special.softmax(p)).sum() for p in (LOG_PRIOR, log_posterior))
    return float(before - after)


def load(path):
    """The finished rollouts. A line that an interruption tore is left out."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def resumed(path):
    if path.exists():
        with path.open("r+b") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
    return path.open("a", buffering=1)


def run(name, policy_name, path, most):
    task, done = TASKS[name], load(path)
    # The random row checks the scoring, so it needs a small standard error.
    wanted = max(task.rollouts, 1000) if policy_name == "random" else task.rollouts
    indices = range(len(done), min(wanted, most or wanted))
    if not indices:
        return
    # The near contrasts need a posterior, which only the adaptive policies have at hand.
    near_contrasts = task.near_contrasts if policy_name in ("greedy", "lookahead") else 0
    world = boxlab.make(name, num_particles=task.particles)
    started = time.process_time()
    study = make_study(world, task.steps, task.contrasts, near_contrasts, seed=SEED)
    study, policy = replace(study, each_step=False), DESIGNERS.load(policy_name)()
    with resumed(path) as file:
        for index in indices:
            rollout = study.rollout(policy, index)
            extra = {"entropy": entropy_drop(rollout.history)} if name == "dad_death" else {}
            seconds = time.process_time() - started
            started += seconds
            file.write(json.dumps({"terms": extra | rollout.terms, "seconds": seconds}) + "\n")


def print_table(name, results):
    bounds = list(dict.fromkeys(bound for rows in results.values() for bound in rows[0]["terms"]))

    def print_row(*cells):
        print(f"| {' | '.join([*cells, *[''] * (len(bounds) + 3 - len(cells))])} |")

    def terms(policy, bound):
        return [row["terms"][bound] for row in results[policy] if bound in row["terms"]]

    print(f"\n`{name}`, {TASKS[name].steps} steps, L = {TASKS[name].contrasts:,}\n")
    print_row("policy", "rollouts", "CPU s", *bounds)
    print("|---" * (len(bounds) + 3) + "|")
    for policy, rows in results.items():
        means = [str(Mean.of(terms(policy, b))) if terms(policy, b) else "" for b in bounds]
        print_row(policy, f"{len(rows):,}", f"{sum(row['seconds'] for row in rows):.0f}", *means)
    if {"greedy", "lookahead"} <= set(results):
        pairs = min(len(results["greedy"]), len(results["lookahead"]))
        gaps = [
            np.subtract(terms("lookahead", b)[:pairs], terms("greedy", b)[:pairs]) for b in bounds
        ]
        print_row("lookahead − greedy", f"{pairs:,}", "", *(str(Mean.of(gap)) for gap in gaps))
    for policy, figures in TASKS[name].published.items():
        print_row(f"published: {policy}", "", "", *figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/dad_table"))
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="to run")
    parser.add_argument("--policies", nargs="*", choices=POLICIES, default=POLICIES, help="to run")
    parser.add_argument("--rollouts", type=int, help="stop each row at this many")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in TASKS:
        paths = {policy: options.out / f"{name}-{policy}.jsonl" for policy in POLICIES}
        for policy in options.policies if name in options.tasks else ():
            run(name, policy, paths[policy], options.rollouts)
        if results := {policy: rows for policy, path in paths.items() if (rows := load(path))}:
            print_table(name, results)


if __name__ == "__main__":
    main()
