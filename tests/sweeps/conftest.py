import os
import shutil
import sys
from pathlib import Path

import pytest
from sweeping import WALK, Started


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The user's folder, as the current one."""
    folder = shutil.copytree(Path(__file__).parent / "lab", tmp_path / "lab")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    monkeypatch.setattr("boxlab.runner.modules._in_use", {})
    yield folder
    for name in ("walk", "walk_steps"):
        sys.modules.pop(name, None)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def walk(command, lab, out):
    return lambda *more, out=out: command("run", *WALK, *more, "--out", out)


@pytest.fixture
def start(tmp_path):
    """Starts a process that the test's end stops."""
    started = []

    def start(*arguments, cwd=None, **environment):
        log, variables = tmp_path / f"log{len(started)}", os.environ | environment
        started.append(Started(arguments, log, cwd=cwd, env=variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


class Gate:
    """Holds each walker halfway through its episode, until it is opened."""

    def __init__(self, path):
        self.path, self.environment = path, {"WALK_GATE": str(path)}

    def waiting(self, at_least):
        pids = [int(path.suffix[1:]) for path in self.path.parent.glob("gate.*")]
        return pids if len(pids) >= at_least else None

    def open(self):
        self.path.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
