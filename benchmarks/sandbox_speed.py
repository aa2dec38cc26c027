"""What confinement costs, beside a plain subprocess and a plain worker.

Usage: python benchmarks/sandbox_speed.py
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from boxlab.process.sandbox import Sandbox, run_code
from boxlab.process.worker import Worker

ANSWER = "import numpy, sympy; x = sympy.Symbol('x'); result = str(sympy.diff(sympy.sin(x**2), x))"


def confined(source):
    assert run_code(source).ok


def plain(source):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", source], check=True, env=environment)


def scripts(run, source, count):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, [source] * count))


def calls(kind, handler, count):
    worker = kind("benchmark", handler)
    for _ in range(count):
        worker.call({}, 60)
    worker.close()


def report(label, work, *arguments):
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    work(*arguments)
    cpu, wall = sum(os.times()[:4]) - cpu, time.perf_counter() - wall
    print(f"{label:48}{cpu:6.2f} CPU s {wall:6.2f} s", flush=True)


if __name__ == "__main__":
    for run in (confined, plain):
        report(f"20 empty scripts, {run.__name__}", scripts, run, "pass", 20)
        report(f"70 scripts with NumPy and SymPy, {run.__name__}", scripts, run, ANSWER, 70)
    with tempfile.TemporaryDirectory() as folder:
        handler = Path(folder, "handler.py")
        handler.write_text("def handle(request): return request")
        for kind in (Sandbox, Worker):
            report(f"5,000 calls, {kind.__name__}", calls, kind, handler, 5000)
