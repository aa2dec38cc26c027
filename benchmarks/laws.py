"""How many of PhysGym's laws each agent finds at L4 with 100 experiments, and in what CPU time.

Each problem is an ordinary `boxlab run` into FOLDER/CONDITION, for `boxlab report` to read. The
same command goes on after an interruption. Without --agents it only prints the table.
"""

import argparse
import contextlib
import io
import json
import statistics
from collections import defaultdict
from pathlib import Path

import psutil

from boxlab.cli.main import app
from boxlab.suites.laws.problems import load_problems

CONDITIONS = {
    "exact": [],
    "noise": ["envs.noise=0.01"],
    "counterfactual": ["envs.counterfactual=true"],
}
# Budgets count work, so that a busy machine handicaps no agent.
AGENTS = {
    "law_finder": [],
    "pysr": ["agents.iterations=15", "agents.max_size=25"],
    "operon": ["agents.generations=30", "agents.max_size=25"],
}


def cpu_seconds():
    """Of this process and all its descendants, living or ended."""
    total = 0.0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def play(overrides, folder):
    before, printed = cpu_seconds(), io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        app(
            ["run", *overrides, "--out", str(folder), "--workers=1", "--json"],
            standalone_mode=False,
        )
    (episode,) = json.loads(printed.getvalue())["episodes"]
    solved = bool(episode["solved"])
    form = solved or (episode["details"] or {}).get("structure") == "equivalent"
    seconds = round(cpu_seconds() - before, 2)
    return {"solved": solved, "form": form, "status": episode["status"], "seconds": seconds}


def read(log):
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def print_table(rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["condition"], row["agent"]].append(row)
    print(
        "| laws | agent | even ids | odd ids | all | right form | failed | CPU s: median | worst |"
    )
    print("|---" * 9 + "|")
    for key in sorted(groups, key=lambda k: (list(CONDITIONS).index(k[0]), k[1])):
        group = groups[key]
        halves = [[row for row in group if int(row["id"]) % 2 == odd] for odd in (0, 1)]
        counts = [f"{sum(r['solved'] for r in part)}/{len(part)}" for part in (*halves, group)]
        forms, failed = sum(r["form"] for r in group), sum(r["status"] != "ok" for r in group)
        seconds = [row["seconds"] for row in group]
        cells = *key, *counts, forms, failed, f"{statistics.median(seconds):.1f}"
        print("| " + " | ".join(map(str, cells)) + f" | {max(seconds):.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=Path, help="PhysGym's full_samples.json")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=[])
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--set", nargs="+", default=[], help="further overrides for boxlab run")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / "results.log"
    for condition in options.conditions:
        for agent in options.agents:
            for name in load_problems(options.problems):
                row = {"condition": condition, "agent": agent, "id": name}
                if any(row.items() <= done.items() for done in read(log)):
                    continue
                world = "envs=physgym", f"envs.path={options.problems}", f"envs.ids={name}"
                overrides = [*world, "envs.level=L4", *CONDITIONS[condition], f"agents={agent}"]
                result = play(overrides + AGENTS[agent] + options.set, options.folder / condition)
                with log.open("a") as file:
                    print(json.dumps(row | result), file=file)
    print_table(read(log))


if __name__ == "__main__":
    main()
