"""How many laws each agent finds at L4, with each baseline given the CPU time of `law_finder`.

    python benchmarks/laws.py FOLDER --physgym full_samples.json --seeds 1 2 3 \\
        --agents law_finder pysr operon

PhysGym's laws get 100 experiments, and must be named. Those in `noisy_laws` get 25 at 1% noise
and no tests, and the final formula must predict 2,000 fresh log-uniform points of the ranges.

Each episode is an ordinary `boxlab run` into FOLDER/CONDITION, for `boxlab report` to read. The
same command goes on after an interruption. Without --agents it only prints the tables. An agent
that has not met every problem is also shown beside `law_finder` on those that it has.
"""

import argparse
import contextlib
import io
import json
import math
import random
import statistics
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from boxlab.agents.symbolic.pysr import PySR
from boxlab.cli.main import app
from boxlab.core.data import Column, Dataset
from boxlab.errors import InputError
from boxlab.formulas import evaluate, parse
from boxlab.suites.laws.problems import load_problems

PHYSGYM = {
    "exact": [],
    "noise": ["envs.noise=0.01"],
    "counterfactual": ["envs.counterfactual=true"],
}
LABORATORY = dict.fromkeys(
    ("development", "blind"), ("envs.noise=0.01", "exp.num_experiments=25", "envs.test_quota=0")
)
CONDITIONS = PHYSGYM | LABORATORY
OURS, BASELINES = "law_finder", ("pysr", "operon")
LEAST_SECONDS, MAX_SIZE = 4, 30  # of a baseline
POINTS, TOLERANCE = 2000, 0.05
MEASURES = {
    "rms": "RMS log error under 0.05",
    "most": "95% of points within 5%",
    "every": "every point within 5%",
}


def functions_for(condition):
    """A physicist would allow for angles. In the laboratory they are rare, and slow a search."""
    return ["sqrt", "exp", "log", *["sin", "cos"] * (condition in PHYSGYM)]


def cpu_seconds():
    """Of this process and all its descendants, living or ended."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@cache
def start_julia(*functions):
    """With each loss, so that no episode's time has the compilation."""
    x = np.geomspace(1, 1e4, 12)[:, None]
    data = Dataset((Column("x"),), (Column("y"),), x, x * (2 + np.sin(x)))
    PySR(seconds=3, functions=functions).fit(data, 0)


def play(overrides, folder):
    before, printed = cpu_seconds(), io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        app(
            ["run", *overrides, "--out", str(folder), "--workers=1", "--json"],
            standalone_mode=False,
        )
    seconds = round(cpu_seconds() - before, 2)
    (episode,) = json.loads(printed.getvalue())["episodes"]
    solved, details = bool(episode["solved"]), episode["details"] or {}
    return {
        "solved": solved,
        "form": solved or details.get("structure") == "equivalent",
        "status": episode["status"],
        "seconds": seconds,
        "formula": details.get("formula"),
        "names": details.get("names"),
    }


def accuracy(problem, formula, names):
    """Against the noise-free law. `names` has the real name of each that the formula uses."""
    rng = np.random.default_rng(0)
    points = {
        name: np.exp(rng.uniform(*np.log(ends), POINTS)) for name, ends in problem.ranges.items()
    }
    try:
        predicted = evaluate(parse(formula or "", list(names or ())).rename(names), points)
    except InputError:
        return dict.fromkeys(MEASURES, False)
    with np.errstate(all="ignore"):  # where it is undefined or of the wrong sign, it fails
        ratios = predicted / evaluate(problem.law, points)
        is_near = np.abs(ratios - 1) <= TOLERANCE
        return {
            "rms": bool(np.sqrt(np.mean(np.log(ratios) ** 2)) < TOLERANCE),
            "most": bool(is_near.mean() >= 0.95),
            "every": bool(is_near.all()),
        }


def episode_of(options, condition, path, name, seed, agent, ours):
    """`ours` is the episode of `law_finder` on the same problem and seed, if there is one."""
    world = ["envs=physgym", f"envs.path={path}", f"envs.ids={name}", "envs.level=L4"]
    overrides = [*world, *CONDITIONS[condition], f"seed={seed}", f"agents={agent}"]
    if agent in BASELINES:
        functions = functions_for(condition)
        if agent == "pysr":
            start_julia(*functions)
        overrides += [
            f"agents.seconds={max(math.ceil(ours['seconds']), LEAST_SECONDS)}",
            f"agents.max_size={MAX_SIZE}",
            f"agents.functions=[{','.join(functions)}]",
        ]
    found = play(overrides + options.set, options.folder / condition)
    if condition in LABORATORY:
        found |= accuracy(load_problems(path)[name].problem, found["formula"], found["names"])
    return {"condition": condition, "id": name, "seed": seed, "agent": agent} | found


def chosen(path, condition, options):
    """The ids to play. A larger subset holds a smaller one, so a run can be extended."""
    names = list(load_problems(path))
    if options.half and condition in PHYSGYM:
        names = [name for name in names if int(name) % 2 == (options.half == "odd")]
    random.Random(0).shuffle(names)
    return [name for name in names if not options.ids or name in options.ids][: options.subset]


def key_of(row):
    return row["condition"], row["id"], row["seed"], row["agent"]


def groups_of(done, conditions):
    """Each agent's episodes, and those of `law_finder` that are paired with a shorter list."""
    for condition in conditions:
        by_agent = defaultdict(dict)
        for (own, name, seed, agent), row in done.items():
            if own == condition:
                by_agent[agent][name, seed] = row
        shown = []
        for agent in (agent for agent in (OURS, *BASELINES) if by_agent[agent]):
            if (met := set(by_agent[agent])) not in shown:
                shown.append(met)
                yield condition, OURS, [by_agent[OURS][each] for each in met]
            if agent != OURS:
                yield condition, agent, list(by_agent[agent].values())


def count(rows, key):
    """Of so many problems. Each counts by its mean over seeds, however many it has had."""
    if not rows:
        return "–"
    by_problem = defaultdict(list)
    for row in rows:
        by_problem[row["id"]].append(row[key])
    return f"{round(sum(map(statistics.mean, by_problem.values())), 1):g}/{len(by_problem)}"


def physgym_cells(rows):
    halves = ([row for row in rows if int(row["id"]) % 2 == odd] for odd in (0, 1))
    return [*(count(part, "solved") for part in (*halves, rows)), count(rows, "form")]


def laboratory_cells(rows):
    shares = (f"{statistics.mean(row[key] for row in rows):.0%}" for key in (*MEASURES, "form"))
    return [len({row["id"] for row in rows}), *shares]


def print_table(groups, headings, cells_of):
    headings = ["laws", "agent", "seeds", *headings, "right form", "failed", "CPU s: median"]
    for place, (condition, agent, rows) in enumerate(groups):
        if not place:
            print(f"\n| {' | '.join(headings)} | worst |\n" + "|---" * (len(headings) + 1) + "|")
        seconds, failed = [r["seconds"] for r in rows], sum(r["status"] != "ok" for r in rows)
        cells = condition, agent, len({row["seed"] for row in rows}), *cells_of(rows), failed
        times = f"{statistics.median(seconds):.1f} | {max(seconds):.0f}"
        print(f"| {' | '.join(map(str, cells))} | {times} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--physgym", type=Path, help="its full_samples.json")
    parser.add_argument("--agents", nargs="+", choices=(OURS, *BASELINES), default=[])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, help="by default, all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--subset", type=int, help="so many problems, by a seeded shuffle")
    parser.add_argument("--half", choices=("even", "odd"), help="of PhysGym's ids")
    parser.add_argument("--ids", nargs="+", help="only these problems")
    parser.add_argument("--set", nargs="+", default=[], help="further overrides for boxlab run")
    options = parser.parse_args()
    conditions = options.conditions or list(CONDITIONS if options.physgym else LABORATORY)
    if options.agents and not options.physgym and PHYSGYM.keys() & conditions:
        parser.error("PhysGym's conditions need --physgym")

    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / "results.log"
    lines = log.read_text().splitlines() if log.exists() else []
    done = {key_of(row): row for row in map(json.loads, lines)}
    for seed in options.seeds if options.agents else ():
        for condition in conditions:
            own = Path(__file__).with_name("noisy_laws") / f"{condition}.yaml"
            path = options.physgym if condition in PHYSGYM else own
            for name in chosen(path, condition, options):
                for agent in dict.fromkeys([OURS, *options.agents]):  # ours sets the time
                    if (condition, name, seed, agent) not in done:
                        ours = done.get((condition, name, seed, OURS))
                        row = episode_of(options, condition, path, name, seed, agent, ours)
                        done[key_of(row)] = row
                        with log.open("a") as file:
                            print(json.dumps(row), file=file)
    print_table(groups_of(done, PHYSGYM), ["even ids", "odd ids", "all"], physgym_cells)
    print_table(groups_of(done, LABORATORY), ["problems", *MEASURES.values()], laboratory_cells)


if __name__ == "__main__":
    main()
