"""Ten further starts on each of ODEBench's systems, chosen by EIG or at random.

    python benchmarks/odebench_active.py SYSTEMS.json OUT [--half odd]

Each run has 20 readings up to t = 1, with 1% noise. The first is from ODEBench's own start. The
others may start anywhere in a box that reaches as far from 0 as its two paths do, and stays
positive where they do. A structure is right if some values of its constants give the true rates, to
1 part in 10⁵ throughout that box, and no term is then idle. The error of the printed rates is their
root mean square over that box, relative to that of the true ones.
"""

import argparse
import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from odebench import HALVES, rates_of, read_systems, share, solved
from scipy.optimize import least_squares

import boxlab
from boxlab.agents.apprentice.dynamics.modeller import Dynamics
from boxlab.core.courses import Courses, Run, steady
from boxlab.discovery.dynamics.folder import StoredSystems
from boxlab.discovery.dynamics.writing import time_names

TIMES, NOISE, EXPERIMENTS, CANDIDATES = np.linspace(0, 1, 21)[1:], 0.01, 10, 48
ARMS = "chosen", "random"


def box_of(truth, starts):
    paths = np.concatenate([solved(truth, start) for start in starts])
    top = np.abs(paths).max(axis=0)
    return np.where(paths.min(axis=0) >= -1e-6 * top, 0.02 * top, -top), top


def play(number, truth, starts, is_chosen):
    rng, (low, high) = np.random.default_rng(number), box_of(truth, starts)
    names = [f"x_{place}" for place in range(len(truth))]
    courses = Courses(tuple(map(boxlab.Column, names)), (), boxlab.Column("t", role="time"), ())
    times = dict(zip(time_names(courses, len(TIMES)), TIMES.tolist(), strict=True))
    design = dict(zip(names, zip(low, high, strict=True), strict=True)) | {
        n: [t] for n, t in times.items()
    }
    modeller, models, start = Dynamics(), (), starts[0]
    for step in range(EXPERIMENTS + 1):
        y = solved(truth, start, TIMES) * (
            1 + NOISE * rng.standard_normal((len(TIMES), len(truth)))
        )
        offered = rng.uniform(low, high, (CANDIDATES, len(truth)))
        if np.isfinite(y).all():  # a run that blows up is lost
            run = Run(str(step), TIMES, y, steady(0), start)
            courses = Courses(
                courses.states,
                (),
                courses.time,
                (*courses.runs, run),
                (),
                dict.fromkeys(names, "start"),
            )
        start = offered[0]
        if is_chosen and step < EXPERIMENTS:
            models = modeller.update(models, courses, number, rough=True)
            candidates = [dict(zip(names, row, strict=True)) | times for row in offered]
            with suppress(
                boxlab.Unsupported
            ):  # it took the runs to differ, so this start is random
                best = boxlab.Lab(StoredSystems(models, {}, design)).ask(candidates=candidates)
                start = np.array([best[name] for name in names])
    first = modeller.fit(courses, number)[0]  # afresh, so that both arms get the same search
    return {"equations": first.equations, "right": is_right(first, truth, low, high)}


@np.errstate(all="ignore")
def is_right(model, truth, low, high):
    rng, rates = np.random.default_rng(0), rates_of(truth)
    x = np.c_[rng.uniform(low, high, (300, len(truth))), rng.random(300)]
    exact = np.array([rates(row[-1], row[:-1]) for row in x], float)
    x, exact = (each[np.isfinite(exact).all(axis=1)] for each in (x, exact))
    scale, theta = np.abs(exact) + np.median(np.abs(exact), axis=0), model.mode.theta[0]
    if not len(theta):
        return bool(np.allclose(model.system.at(x, theta)[0], exact))

    def slopes(theta):
        return np.nan_to_num(model.system.at(x, theta)[2] / scale[..., None]).reshape(
            -1, len(theta)
        )

    def misses(theta):
        return np.nan_to_num((model.system.at(x, theta)[0] - exact) / scale, nan=1e3).ravel()

    found = least_squares(misses, theta, slopes, x_scale="jac", max_nfev=200, gtol=1e-12)
    is_coefficient = [each.name.startswith("c") for each in model.system.parameters]
    sizes = np.abs(slopes(found.x) * found.x).max(axis=0)[is_coefficient]
    return bool(np.abs(found.fun).max() < 1e-5 and (sizes > 1e-4).all())


@np.errstate(all="ignore")
def error_of(equations, truth, starts):
    points = np.random.default_rng(0).uniform(*box_of(truth, starts), (300, len(truth)))
    found, exact = (
        np.array([rates(0.5, point) for point in points], float)
        for rates in (rates_of(list(equations.values())), rates_of(truth))
    )
    found, exact = (each[np.isfinite(exact).all(axis=1)] for each in (found, exact))
    shares = ((found - exact) ** 2).mean(axis=0) / (exact**2).mean(axis=0)
    return float(np.nan_to_num(np.sqrt(shares.mean()), nan=np.inf))


def table_row(half, systems, done):
    chosen, random = (np.array([done[n, arm]["right"] for n, *_ in systems]) for arm in ARMS)
    ours, theirs = (
        np.array([error_of(done[n, arm]["equations"], *rest) for n, *rest in systems])
        for arm in ARMS
    )
    alone = f"{(chosen & ~random).sum()}, {(random & ~chosen).sum()}"
    errors = f"{np.median(ours):.2%}, {np.median(theirs):.2%}"
    return half, share(chosen), share(random), alone, errors, share(ours < theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("systems", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--ids", type=int, nargs="*", help="with none, only summarise")
    options = parser.parse_args()
    lines = options.out.read_text().splitlines() if options.out.exists() else []
    done = {(each["id"], each["arm"]): each for each in map(json.loads, lines)}
    for number, truth, starts in read_systems(options.systems, options.half):
        for arm in ARMS if options.ids is None or number in options.ids else ():
            if (number, arm) not in done:
                began, found = time.process_time(), play(number, truth, starts, arm == "chosen")
                found |= {"id": number, "arm": arm, "seconds": time.process_time() - began}
                done[number, arm] = found
                with options.out.open("a") as file:
                    print(json.dumps(found), file=file)
    print("| ids | chosen starts | random starts | only chosen, only random |", end="")
    print(" median error: chosen, random | chosen has the smaller |\n" + "|---" * 6 + "|")
    for half in HALVES:
        played = [s for s in read_systems(options.systems, half) if (s[0], "random") in done]
        if played:
            print(f"| {' | '.join(table_row(half, played, done))} |")


if __name__ == "__main__":
    main()
