"""Other machines, by simulation. scripts/check-install does the main jobs under the same ones."""

import json
import os
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from sweeping import WALK

from boxlab import files
from boxlab.agents.symbolic import operon
from boxlab.runner.record import Record

HERE = Path(__file__).parent
NO_POSIX = {"PYTHONPATH": str(HERE / "no_posix"), "PYTHONWARNDEFAULTENCODING": "1"}
COMMAND = "from boxlab.cli.main import main; main()"
BRIEF = "envs=death_process_direct", "exp.num_experiments=1", "exp.regret=false"
WALKING = *WALK, "--config-dir", str(HERE.parent / "sweeps" / "lab")  # it compiles nothing


@pytest.fixture
def python(tmp_path):
    """Runs code in a new Python, with these variables added, or removed where they are None."""

    def run(code, *arguments, **variables):
        environment = {k: str(v) for k, v in (os.environ | variables).items() if v is not None}
        command = [sys.executable, "-c", code, *arguments]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            encoding="utf-8",
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.slow
def test_every_module_loads_without_posix(python):
    code = """
import importlib, pkgutil, boxlab
from boxlab.errors import MissingExtra

for module in pkgutil.walk_packages(boxlab.__path__, "boxlab."):
    # Confinement is for Linux alone. Dask has code of its own for Windows, which cannot run here.
    if module.name not in ("boxlab.process.confine", "boxlab.runner.sweeps.cluster"):
        try:
            print(importlib.import_module(module.name).__name__)
        except MissingExtra:
            pass
"""
    loaded = python(code, **NO_POSIX).stdout.split()
    assert {"boxlab.suites.challenges.submission", "boxlab.process.sandbox"} <= set(loaded)


@pytest.mark.parametrize("has_locks", [True, False])
def test_batches_are_counted_without_posix(python, tmp_path, has_locks):
    code = "" if has_locks else "import sys; sys.modules['fcntl'] = None"
    code += """
from boxlab.suites.challenges.submission import Ledger
Ledger("server", "key").claim("batch", again=False)
print(Ledger("server", "key").used())
"""
    variables = NO_POSIX if has_locks else {}
    assert python(code, BOXLAB_CACHE=tmp_path, **variables).stdout == "1\n"


def test_a_worker_ends_with_its_children_without_posix(python, tmp_path):
    (tmp_path / "handler.py").write_text(
        "import subprocess, sys\n"
        "def handle(request):\n"
        "    return subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)']).pid\n"
    )
    code = """
import psutil, time
from boxlab.process.worker import Worker

worker = Worker("test", "handler.py")
child = psutil.Process(worker.call({}, 60))
worker.close()
try:
    for _ in range(300):
        if child.status() == psutil.STATUS_ZOMBIE:
            break
        time.sleep(0.1)
    else:
        print("it lives")
except psutil.NoSuchProcess:
    pass
"""
    assert python(code, **NO_POSIX).stdout == ""


@pytest.mark.slow
def test_workers_play_without_posix_and_a_pipe_gets_utf8_whatever_the_locale(python, tmp_path):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = "run", *WALKING, "seed=range(4)", "--workers", "2", "--out", "runs"
    printed = python(COMMAND, *arguments, **NO_POSIX, **ascii_only).stdout
    assert "±" in printed
    ends = [
        json.loads(path.read_bytes().splitlines()[-1]) for path in tmp_path.glob("runs/*.jsonl")
    ]
    assert [end["status"] for end in ends] == ["ok"] * 4


def test_where_locks_are_mandatory_a_record_is_not_the_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LOCKS_BESIDE", True)
    path = tmp_path / "episode.jsonl"
    with files.claim(path):
        Record(path).append("start")
        assert files.claim(path) is None
        with path.open("rb") as file:
            assert files.lock_descriptor(file.fileno(), blocking=False)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.pymc
@pytest.mark.parametrize("cache", ["my cache, here", None])
@pytest.mark.slow
def test_the_libraries_load_in_a_read_only_home(python, tmp_path, cache):
    (home := tmp_path / "home").touch()  # not even root can make a folder in a file
    (scratch := tmp_path / "scratch").mkdir()
    code = """
import boxlab, boxlab.compat, boxlab.model, boxlab.cache
import arviz, jax, matplotlib, pymc, pytensor

jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: x + 1)(1.0)
print(boxlab.cache.cache_folder(""))
print(pytensor.config.compiledir)
print(matplotlib.get_cachedir())
"""
    theirs = "XDG_CACHE_HOME XDG_CONFIG_HOME MPLCONFIGDIR NUMBA_CACHE_DIR PYTENSOR_FLAGS"
    settings = dict.fromkeys(theirs.split()) | {"BOXLAB_CACHE": cache and tmp_path / cache}
    done = python(code, HOME=home, TMPDIR=scratch, **settings)
    own, *libraries = map(Path, done.stdout.splitlines())
    assert own.is_relative_to(tmp_path / cache if cache else home)
    assert all(path.is_relative_to(own if cache else scratch) for path in libraries)
    assert str(home) not in done.stderr
    assert list(scratch.iterdir()) == []


def test_a_writable_home_changes_no_variable(python, tmp_path):
    code = "import os; before = dict(os.environ); import boxlab; print(before == os.environ)"
    assert python(code, HOME=tmp_path, XDG_CACHE_HOME=None, XDG_CONFIG_HOME=None).stdout == "True\n"


def test_without_pyoperon_its_episodes_say_so_and_the_rest_go_on(command, tmp_path, monkeypatch):
    monkeypatch.setattr(operon, "version", lambda name: metadata.version(f"no-{name}"))
    result = command("run", *BRIEF, "agents=operon,random", "--out", tmp_path, "--json")
    failed, fine = result.json["episodes"]
    assert (result.code, failed["status"], fine["status"]) == (1, "failed", "ok")
    assert "pyoperon is not installed" in failed["reason"]
    assert "\n" not in failed["reason"]


@pytest.mark.parametrize(
    ("system", "machine", "macos", "floor"),
    [
        ("linux", "x86_64", 0, ["pyoperon>=0.6.2"]),
        ("linux", "aarch64", 0, []),
        ("darwin", "arm64", 13, []),
        ("darwin", "arm64", 14, ["pyoperon>=0.6.2"]),
        ("darwin", "arm64", 16, ["pyoperon>=0.6.2"]),
        ("darwin", "x86_64", 14, []),
        ("win32", "AMD64", 0, ["pyoperon>=0.6.1"]),
        ("win32", "ARM64", 0, ["pyoperon>=0.6.1"]),  # as an emulated Python may report itself
    ],
)
def test_pyoperon_is_required_where_it_has_a_wheel(system, machine, macos, floor):
    script = runpy.run_path(str(HERE.parents[1] / "scripts/check_platforms.py"))
    platform = script["Platform"]("", "", system, machine, bool(floor), macos)
    wanted = script["requirements"](platform, "3.13", with_extras=False)
    assert [line for line in wanted if "pyoperon" in line] == floor
