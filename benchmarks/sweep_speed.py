"""A sweep's throughput with one worker and with several, and its memory as it grows.

python benchmarks/sweep_speed.py [--only throughput|memory] [--out DIR]
"""

import argparse
import math
import os
import random
import resource
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

REAL = ["envs=death_process_direct", "agents=random,oracle"]
CHEAP = [
    *("envs=sweep_speed.Gauge", "envs.goal_name=sweep_speed.ReadGauge", "envs.num_evals=1"),
    *("agents=sweep_speed.Careful,sweep_speed.Hasty", "exp.num_experiments=[0,2,5]"),
    "exp.num_random=5",
]


class Gauge:
    """Reads a standard normal level with the precision that is asked for. It costs next to nothing,
    so that the sweep's own cost shows."""

    def reset(self):
        self.level, self.precision = random.gauss(0, 1), 1.0

    def sample_random_input(self):
        return random.uniform(0.1, 2)

    def validate_input(self, text):
        return float(text)

    def run_experiment(self, text):
        self.precision += float(text)
        return random.gauss(self.level, float(text) ** -0.5), True


class ReadGauge:
    norm_mu, norm_sigma = 1.0, 2**0.5

    def __init__(self, env):
        self.env = env

    def get_system_message(self, include_prior):
        return "Choose a precision from 0.1 to 2, and read the gauge."

    def get_goal_eval_question(self, include_prior):
        return "What is the level?", self.env.level

    def evaluate_predictions(self, predictions, measurements):
        pairs = zip(predictions, measurements, strict=True)
        return sum((float(p) - m) ** 2 for p, m in pairs) / len(predictions), 0.0

    def expected_information_gain(self, query_point):
        return math.log1p(query_point / self.env.precision) / 2


class Careful:
    most = 2.0

    def __init__(self):
        self.asked, self.readings = [], []

    def generate_actions(self, experiment_results=None):
        if experiment_results is not None:
            self.readings.append(experiment_results)
        self.asked.append(random.uniform(self.most / 2, self.most))
        return str(self.asked[-1])

    def generate_predictions(self, request):
        seen = list(zip(self.asked, self.readings, strict=False))
        return str(sum(w * y for w, y in seen) / (1 + sum(w for w, _ in seen)))


class Hasty(Careful):
    most = 0.4


class Measured(NamedTuple):
    wall: float
    cpu: float
    command_mb: float
    worker_mb: float


def measure(overrides, episodes, workers, out, **environment):
    command = [sys.executable, "-c", "from boxlab.cli.main import main; main()", "run", *overrides]
    command += [f"seed=range({episodes // 2})", f"--workers={workers}", f"--out={out}"]
    before, started, peaks = cpu_seconds(), time.perf_counter(), {}
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(
            command, cwd=Path(__file__).parent, env=os.environ | environment, stdout=log, stderr=log
        )
        family = [process]
        while process.poll() is None:
            with suppress(psutil.Error):
                if len(family) <= workers and workers > 1:  # listing them is slow
                    family = [process, *process.children()]
                for each in family:
                    peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss / 1e6)
            time.sleep(0.25)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    wall, own = time.perf_counter() - started, peaks.pop(process.pid)
    return Measured(wall, cpu_seconds() - before, own, max(peaks.values(), default=0))


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def throughput(episodes, workers, folder):
    measure(REAL, 2, 1, folder / "warm-up")  # so that no row pays for JAX's disk cache
    rows = {
        "1 worker": (1, {}),
        f"1 worker, with {workers} JAX threads": (1, {"PJRT_NPROC": str(workers)}),
        f"{workers} workers": (workers, {}),
    }
    print(f"| {episodes} episodes | wall s | CPU s | throughput | once under way |")
    print("|---|--:|--:|--:|--:|")
    first = None
    for place, (name, (count, environment)) in enumerate(rows.items()):
        wall, cpu, *_ = measure(REAL, episodes, count, folder / f"row{place}", **environment)
        ends = sorted(path.stat().st_mtime for path in (folder / f"row{place}").iterdir())
        steady = ends[-1] - ends[episodes // 10]
        first = first or (wall, steady)
        ratios = f"{first[0] / wall:.2f} | {first[1] / steady:.2f}"
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {ratios} |", flush=True)


def memory(episodes, workers, folder, out):
    print("| cheap episodes | wall s | CPU s | command MB | worker MB |\n|---|--:|--:|--:|--:|")
    rows = {
        f"{episodes // 10:,}": (episodes // 10, folder / "few"),
        f"{episodes:,}": (episodes, out),
        f"{episodes:,}, all on record": (episodes, out),
    }
    for name, (count, place) in rows.items():
        wall, cpu, own, worker = measure(CHEAP, count, workers, place)
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {own:.0f} | {worker:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["throughput", "memory"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--episodes", type=int, default=100, help="for the throughput")
    parser.add_argument("--cheap-episodes", type=int, default=10_000)
    parser.add_argument("--out", type=Path, help="a new folder that keeps the cheap records")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.only != "memory":
            throughput(options.episodes, options.workers, folder)
        if options.only != "throughput":
            out = (options.out or folder / "many").absolute()
            memory(options.cheap_episodes, options.workers, folder, out)


if __name__ == "__main__":
    main()
