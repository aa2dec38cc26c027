"""Whether 32 episodes overlap while they wait for a slow server, in one `boxlab run`.

Usage: python benchmarks/llm_overlap.py [SECONDS_A_REPLY]
"""

import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from scripted_server import ScriptedServer

EPISODES = 32
SETTINGS = "envs=death_process_direct agents=llm exp.num_experiments=5 envs.num_evals=5"


class SlowModel:
    def __init__(self, delay):
        self.delay, self.waiting, self.most_waiting = delay, 0, 0
        self._lock = threading.Lock()

    def __call__(self, _):
        with self._lock:
            self.waiting += 1
            self.most_waiting = max(self.most_waiting, self.waiting)
        time.sleep(self.delay)
        with self._lock:
            self.waiting -= 1
        return "<observe>1.0</observe> <answer>25</answer>"


def children_cpu():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def row(episodes, delay):
    model, seeds = SlowModel(delay), f"seed=range(1,{episodes + 1})"
    with ScriptedServer(model) as server, tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("boxlab"), "run", *SETTINGS.split(), seeds]
        command += [f"llms.base_url={server.url}", "llms=ollama", "llms.structured=false"]
        started, cpu = time.perf_counter(), children_cpu()
        run = subprocess.run([*command, "--out", out, "--json"], capture_output=True, text=True)
        wall, cpu = time.perf_counter() - started, children_cpu() - cpu
    if run.returncode or len(json.loads(run.stdout)["episodes"]) != episodes:
        sys.exit(run.stderr)
    calls = len(server.requests)
    cells = [episodes, delay, calls, model.most_waiting, calls * delay, wall, cpu]
    return "| " + " | ".join(f"{round(cell, 1):g}" for cell in cells) + " |"


def main():
    delay = float(sys.argv[1]) if len(sys.argv) > 1 else 2.0
    row(1, 0)  # fills the compilation cache
    print("| Episodes | Reply (s) | Calls | Most at once | Waiting (s) | Wall (s) | CPU (s) |")
    print("|---" * 7 + "|")
    for episodes, seconds in [(1, delay), (EPISODES, 0), (EPISODES, delay)]:
        print(row(episodes, seconds), flush=True)


if __name__ == "__main__":
    main()
