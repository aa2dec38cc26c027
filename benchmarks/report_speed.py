"""`boxlab report` on 10,000 episodes, beside pandas only reading the same records.

python benchmarks/report_speed.py            # on varied copies of real records
python benchmarks/report_speed.py runs/a     # on a folder of your own
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT = 20.0  # seconds
BOXLAB = Path(sys.executable).with_name("boxlab")
WORLDS, AGENTS = 5, 4
PANDAS = """
import pathlib, sys, pandas
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    pandas.read_json(path, lines=True, dtype=False)
"""


def varied(value, rng):
    """Exact copies would compress too well."""
    if isinstance(value, dict):
        return {key: varied(item, rng) for key, item in value.items()}
    if isinstance(value, list):
        return [varied(item, rng) for item in value]
    if not isinstance(value, float):
        return value
    moved = value * rng.uniform(0.8, 1.2)
    return moved if len(repr(value)) > 9 else float(f"{moved:.3g}")


def make_records(folder, count):
    """From one real episode, with 10 experiments, their EIG curves and 6 checkpoints."""
    run = [BOXLAB, "run", "envs=death_process_direct", "agents=random", "--out", folder / ".real"]
    subprocess.run(run, check=True, capture_output=True)
    (real,) = (folder / ".real").glob("*.jsonl")
    start, briefing, *rest = map(json.loads, real.read_text().splitlines())
    rng = random.Random(0)
    for number in range(count):
        seed, kind = divmod(number, WORLDS * AGENTS)
        names = {"env": f"world{kind // AGENTS}", "agent": f"agent{kind % AGENTS}", "seed": seed}
        events = [start | {"config": start["config"] | names}, briefing, *varied(rest, rng)]
        (folder / f"{number}.jsonl").write_text("".join(json.dumps(e) + "\n" for e in events))


def timed(name, *command):
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    if status:
        sys.exit(f"{name} failed.")
    print(f"{name:26}{wall:6.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e3:.0f} MB of memory")
    return wall


def browse(page):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.set_default_timeout(300_000)
        started = time.perf_counter()
        tab.goto(page.as_uri())
        loaded = time.perf_counter()
        tab.locator(".episode > summary").first.click()
        tab.locator(".opened h4").first.wait_for()
        opening = time.perf_counter() - loaded
        print(f"Chromium loads it in {loaded - started:.1f} s, and an episode in {opening:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--episodes", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        page, folder = Path(name, "report.html"), arguments.folder or Path(name)
        if not arguments.folder:
            make_records(folder, arguments.episodes)
        sizes = [path.stat().st_size for path in folder.glob("*.jsonl")]
        print(f"{len(sizes):,} records, {sum(sizes) / 1e6:.0f} MB")
        seconds = timed("boxlab report", BOXLAB, "report", folder, "--out", page)
        timed("pandas.read_json alone", sys.executable, "-c", PANDAS, folder)
        print(f"The page has {page.stat().st_size / 1e6:.0f} MB")
        if shutil.which("chromium"):
            browse(page)
    if seconds > LIMIT:
        sys.exit(f"That is more than {LIMIT:g} s.")


if __name__ == "__main__":
    main()
