"""Sweeps of a cheap world, and the means to watch them from outside."""

import json
import subprocess
import sys
import time

import psutil

from boxlab.runner.record import Record

WORLD = "envs=walk.Line", "envs.goal_name=walk.FindEnd", "exp.num_experiments=2", "envs.num_evals=1"
WALK = *WORLD, "agents=walk.Walker"
BOXLAB = sys.executable, "-c", "from boxlab.cli.main import main; main()"
PATIENCE = 300  # seconds; only a failing test waits


def results_in(folder):
    """Each record's last attempt as text, without what depends on the clock."""
    return {
        path.name: json.dumps(
            [
                {key: value for key, value in event.items() if key not in ("time", "seconds")}
                for event in Record(path).last_attempt()
            ]
        )
        for path in folder.iterdir()
    }


def count_in(folder, kind):
    """For each record, over all its attempts."""
    paths = sorted(folder.glob("*.jsonl"))
    return [sum(event["event"] == kind for event in Record(path).events()) for path in paths]


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Started(subprocess.Popen):
    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as file:
            super().__init__(list(map(str, arguments)), stdout=file, stderr=file, **options)

    @property
    def said(self):
        return self.log.read_text()

    def succeeds(self):
        assert self.wait(PATIENCE) == 0, self.said
