"""Time and peak memory of `boxlab discover`, with all its worker processes, as a table grows.

    python benchmarks/discover_speed.py [--rows 200 400 100000] [--check]

Each table has a saturating mean that depends on a label, a linear effect, and noise that grows with
the mean. Its other inputs are correlated, and every second one has a small effect. The Apprentice
runs with Operon and writes its report; Operon alone is the peer. The first run starts from an empty
cache, and the others reuse it. Memory is the sum of resident sizes, so pages that processes share
count more than once.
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
import pandas as pd

# By rows: the inputs, and the most seconds and gigabytes that a warm run may take.
SIZES = {200: (3, 20, 2), 400: (13, 60, 2), 100_000: (10, 300, 4)}
TEST_ROWS = 200


def write_table(path, rows, inputs, seed):
    rng = np.random.default_rng(seed)
    dose, heat = rng.uniform(0.1, 10, rows), rng.uniform(10, 40, rows)
    site = rng.integers(3, size=rows)
    others = rng.normal(size=(inputs - 3, rows)) + rng.normal(size=rows)
    mean = (10 + 2 * site) * dose / (2 + dose) + 0.1 * heat + 0.1 * others[::2].sum(axis=0)
    columns = {"dose": dose, "heat": heat, "site": np.array(["a", "b", "c"])[site]}
    columns |= {f"marker{place}": each for place, each in enumerate(others, start=1)}
    columns["response"] = mean * (1 + 0.08 * rng.normal(size=rows))
    pd.DataFrame(columns).round(4).to_csv(path, index=False)


def resident_gigabytes(root):
    """Of a process and all its descendants."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss="], text=True)
    processes = [tuple(map(int, line.split())) for line in listing.splitlines()]
    family = {root}
    while children := {pid for pid, parent, _ in processes if parent in family} - family:
        family |= children
    return sum(size for pid, _, size in processes if pid in family) * 1024 / 1e9


def measure(folder, rows, options):
    """Seconds, gigabytes at the peak, and the first model's scores."""
    write_table(folder / "train.csv", rows, SIZES[rows][0], seed=rows)
    write_table(folder / "test.csv", TEST_ROWS, SIZES[rows][0], seed=0)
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
    parser.add_argument("--rows", type=int, nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    both, alone = ["--with", "apprentice,operon", "--out", "found"], ["--with", "operon"]
    runs = [("Apprentice, cold", min(SIZES), both)]
    for rows in sorted(arguments.rows):
        runs += [("Apprentice", rows, both), ("Operon alone", rows, alone)]

    print("| agent | rows | inputs | seconds | peak GB | test RMSE | test NLPD |")
    print("|---" * 7 + "|")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        for name, rows, options in runs:
            inputs, most_seconds, most_gigabytes = SIZES[rows]
            seconds, peak, first = measure(Path(folder), rows, options)
            size = f"{rows:,} | {inputs}"
            nlpd = "–" if first["test_nlpd"] is None else f"{first['test_nlpd']:.3f}"
            figures = f"{seconds:.1f} | {peak:.2f} | {first['test_rmse']:.3f} | {nlpd}"
            print(f"| {name} | {size} | {figures} |", flush=True)
            if name != "Apprentice":
                continue
            if seconds > most_seconds or peak > most_gigabytes:
                missed.append(f"{rows:,} rows take over {most_seconds} s or {most_gigabytes} GB.")
            advised = design_seconds(Path(folder))
            print(f"| then `design found` | {size} | {advised:.1f} | | | |", flush=True)
            if advised >= seconds:
                missed.append(f"At {rows:,} rows, designing takes longer than discovering.")
    print("", *missed or ["Every target is met."], sep="\n")
    sys.exit(bool(missed) and arguments.check)


if __name__ == "__main__":
    main()
