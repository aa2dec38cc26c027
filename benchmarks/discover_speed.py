"""Time and peak memory of `boxlab discover`, with all its worker processes, as a table grows.

Usage: python benchmarks/discover_speed.py [--rows 200 2000] [--check]

Each table has two numeric inputs and a label, a saturating mean and noise that grows with it. The
Apprentice runs with Operon and writes its report; Operon alone is the peer. The first run starts
from an empty cache, and the others reuse it. Memory is the sum of resident sizes, so pages that
processes share count more than once.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MOST_SECONDS, MOST_GIGABYTES = 60, 2  # at 200 rows
TEST_ROWS = 200


def write_table(path, rows, seed):
    rng = np.random.default_rng(seed)
    dose, heat, site = (
        rng.uniform(0.1, 10, rows),
        rng.uniform(10, 40, rows),
        rng.integers(3, size=rows),
    )
    mean = (10 + 2 * site) * dose / (2 + dose) + 0.1 * heat
    response = mean * (1 + 0.08 * rng.normal(size=rows))
    lines = map(
        "{:.3f},{:.2f},{},{:.4f}\n".format, dose, heat, np.array(["a", "b", "c"])[site], response
    )
    path.write_text("dose,heat,site,response\n" + "".join(lines))


def resident_gigabytes(root):
    """Of a process and all its descendants."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    processes = [tuple(map(int, line.split())) for line in listing.splitlines()]
    family = {root}
    while children := {pid for pid, parent, _ in processes if parent in family} - family:
        family |= children
    return sum(size for pid, _, size in processes if pid in family) * 1024 / 1e9


def measure(folder, rows, options):
    """Seconds, gigabytes at the peak, and the best model's scores."""
    write_table(folder / "train.csv", rows, seed=rows)
    command = [Path(sys.executable).with_name("boxlab"), "discover", "train.csv", "--json"]
    command += ["--target", "response", "--test", "test.csv", *options]
    environment = os.environ | {"BOXLAB_CACHE": str(folder / "cache")}
    with (folder / "out.json").open("w") as out, (folder / "log").open("w") as log:
        started, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=log)
        while process.poll() is None:
            peak = max(peak, resident_gigabytes(process.pid))
            time.sleep(0.2)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit((folder / "log").read_text())
    result = json.loads((folder / "out.json").read_text())
    if result["failures"]:
        sys.exit(str(result["failures"]))
    return seconds, peak, result["models"][0]


def design_seconds(folder):
    """Of `boxlab design` on the folder that was just written."""
    command = [Path(sys.executable).with_name("boxlab"), "design", "found", "--json"]
    environment = os.environ | {"BOXLAB_CACHE": str(folder / "cache")}
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    first, *larger = sizes = sorted(arguments.rows)
    both, alone = ["--with", "apprentice,operon", "--out", "found"], ["--with", "operon"]
    runs = [("Apprentice, cold", first, both)]
    runs += [
        (name, n, how) for n in sizes for name, how in (("Apprentice", both), ("Operon", alone))
    ]

    print("| agent | rows | seconds | peak GB | test RMSE | test NLPD |\n|---|---|---|---|---|---|")
    times, missed = {}, []
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder, "test.csv"), TEST_ROWS, seed=0)
        for name, rows, options in runs:
            seconds, peak, best = measure(Path(folder), rows, options)
            times[name, rows] = seconds
            nlpd = "–" if best["test_nlpd"] is None else f"{best['test_nlpd']:.3f}"
            figures = f"{seconds:.1f} | {peak:.2f} | {best['test_rmse']:.3f} | {nlpd}"
            print(f"| {name} | {rows:,} | {figures} |", flush=True)
            if options is both:
                advised = design_seconds(Path(folder))
                print(f"| then `design found` | {rows:,} | {advised:.1f} | | | |", flush=True)
                if advised >= seconds:
                    missed.append(f"{name}: designing takes longer than discovering.")
            if (
                options is both
                and rows <= 200
                and (seconds > MOST_SECONDS or peak > MOST_GIGABYTES)
            ):
                missed.append(
                    f"{name}: over {MOST_SECONDS} s or {MOST_GIGABYTES} GB at {rows} rows."
                )
    for rows in larger:
        growth = times["Apprentice", rows] / times["Apprentice", first]
        print(f"\n{rows / first:g} times the rows take {growth:.1f} times as long.")
        if growth > rows / first:
            missed.append("The time grows faster than the rows.")
    print(*missed or ["Every target is met."], sep="\n")
    sys.exit(bool(missed) and arguments.check)


if __name__ == "__main__":
    main()
