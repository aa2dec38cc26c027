"""`boxlab design` from a cold process, beside a process that imports NumPyro and sums an array.

python benchmarks/cold_start.py [MODEL ...]

The first call has an empty cache. Each later one has another seed, and another row if it has data.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MODELS = Path(__file__).parent / "models"
PEER = "import numpyro, jax.numpy as jnp; print(jnp.arange(3.0).sum())"
COMMAND = "from boxlab.cli.main import main; main()"
TABLES = {
    "death": "time,infected 0.5,20 1,32 1.5,39 0.2,8 2,44 0.8,27 1.2,35 1.7,42",
    "psychometric": "intensity,correct -20,1 -24,0 -18,1 -19,0 -15,1 -17,1 -18,0 -16,1",
    "discounting": "now,later,days,waits 50,100,30,1 80,100,60,0 20,40,200,0 100,180,20,1 "
    "60,150,90,1 90,120,100,0 30,90,100,1 70,100,50,0",
    "location": "east,north,signal 0,0,4.1 1,1,1.6 -1,1,1.9 1,-1,2.8 -1,-1,1.2 0,2,0.9 "
    "2,0,1.4 0,-2,0.7",
}
LATER = 2


def seconds(*arguments, **environment):
    """CPU and wall."""

    def clocks():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([used.ru_utime + used.ru_stime, time.perf_counter()])

    started, command = clocks(), [sys.executable, "-c", *map(str, arguments)]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return clocks() - started


def calls(name, has_data):
    lines = TABLES[name].split()
    with tempfile.TemporaryDirectory() as folder:
        for call in range(1 + LATER):
            (table := Path(folder, "data.csv")).write_text("\n".join(lines[: 7 + call]))
            options = ["--seed", call, *(["--data", table] if has_data else [])]
            yield seconds(COMMAND, "design", MODELS / f"{name}.py", *options, BOXLAB_CACHE=folder)


def main():
    seconds(COMMAND, "design", "--help")
    print("| model | data | peer: CPU s, wall s | first: CPU, wall | later: CPU, wall |")
    print("|---" * 5 + "|")
    for name in sys.argv[1:] or TABLES:
        for has_data in False, True:
            before, (first, *later) = seconds(PEER), calls(name, has_data)
            peer = (before + seconds(PEER)) / 2
            cells = ["{:.1f}, {:.1f}".format(*peer)]
            cells += [
                "{:.1f}×, {:.1f}×".format(*each / peer) for each in (first, np.mean(later, 0))
            ]
            print(f"| {name} | {'yes' if has_data else 'no'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
