import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from boxlab.agents.symbolic import pysr
from boxlab.agents.symbolic.pysr import PySR
from boxlab.errors import InputError, Unsupported
from boxlab.process.worker import WorkerError

INSTALLER = Path(__file__).parents[2] / "scripts" / "install-pysr"
T = np.linspace(1, 5, 8)
needs_the_extra = pytest.mark.skipif(not find_spec("pysr"), reason="it needs the pysr extra")

FAKE_JULIA = """
import pathlib
from unittest.mock import MagicMock

AnyValue, VectorValue, JuliaError = (type("Julia", (Exception,), {}) for _ in range(3))
Main, convert = MagicMock(), MagicMock()
Main.VERSION.major, Main.VERSION.minor, Main.VERSION.patch = 1, 11, 0

def search(*data, run_id, parallelism, **_):
    options = Main.SymbolicRegression.Options.call_args.kwargs
    assert parallelism == "serial" and options["deterministic"]
    folder = pathlib.Path(options["output_directory"], run_id)
    folder.mkdir(parents=True, exist_ok=True)
    rows = "Complexity,Loss,Equation", "1,9,2.5f0", "7,0,square(x0) + exp(x0 * -4.9f-1)"
    (folder / "hall_of_fame.csv").write_text("\\n".join(rows))

Main.SymbolicRegression.equation_search._jl_call_nogil = search
"""

# It misbehaves on request: 13 iterations crash, and 14 never end.
FAKE_PYSR = """
import json, os, pathlib, time

class PySRRegressor:
    def __init__(self, **options):
        self.options = options

    def fit(self, x, y, variable_names):
        if self.options["niterations"] == 13:
            os._exit(139)
        if self.options["niterations"] == 14:
            time.sleep(600)
        with pathlib.Path(__file__).with_name("fits.jsonl").open("a") as log:
            print(json.dumps({"pid": os.getpid(), **self.options}), file=log)
        self.equations_ = {"equation": ["1.5", "(x0 * 1.9) - -0.1"]}

pathlib.Path(__file__).with_name("imported").touch()
"""


@pytest.fixture
def fake_python(tmp_path, monkeypatch):
    """Points BOXLAB_PYSR at a Python with a stand-in for PySR 2, and returns its folder."""
    folder = tmp_path / "fake site"
    (folder / "pysr-2.7.2.dist-info").mkdir(parents=True)
    (folder / "pysr-2.7.2.dist-info/METADATA").write_text("Name: pysr\nVersion: 2.7.2\n")
    (folder / "pysr.py").write_text(FAKE_PYSR)
    (folder / "juliapkg.py").write_text("def resolve(dry_run): return dry_run")
    monkeypatch.setenv("BOXLAB_PYSR", shlex.join(["env", f"PYTHONPATH={folder}", sys.executable]))
    return folder


@pytest.mark.pysr
@pytest.mark.usefixtures("real_pysr")
@pytest.mark.slow
def test_real_pysr_finds_an_exact_law_in_names_that_it_rejects(table):
    x = np.random.default_rng(0).uniform(1, 5, (12, 3))
    data = table(x, 2.5 * x[:, 0] * x[:, 1] / x[:, 2], ["N", "E", "lambda"], ["I"])
    # A short search can get stuck, and at which seed differs from one installation to the next.
    assert "I = 2.5*N*E/lambda" in (PySR().fit(data, seed)[0].summary for seed in (1, 2, 3))


@pytest.mark.pysr
@pytest.mark.usefixtures("real_pysr")
@pytest.mark.slow
def test_the_seed_decides_real_pysrs_front(table):
    data = table(T, np.random.default_rng(0).normal(size=len(T)))
    first, other, again = (PySR(iterations=3).fit(data, seed)[0] for seed in (1, 2, 1))
    assert first.details == again.details != other.details


def test_instances_share_one_serial_deterministic_worker(fake_python, table):
    models = [PySR().fit(table(T, 2 * T), seed=0)[0] for _ in range(2)]
    assert [model.summary for model in models] == ["y = 2*x"] * 2
    assert models[0].details["version"] == "2.7.2"
    first, second = map(json.loads, (fake_python / "fits.jsonl").read_text().splitlines())
    assert first == second
    assert first["pid"] != os.getpid()
    assert first.items() >= {"parallelism": "serial", "deterministic": True}.items()


@pytest.mark.usefixtures("fake_python")
@pytest.mark.parametrize(
    ("options", "message"),
    [({"iterations": 13}, "crashed"), ({"iterations": 14, "timeout": 0.5}, "ran past 0.5 s")],
)
def test_a_crash_or_a_missed_deadline_costs_one_fit(table, options, message):
    with pytest.raises(WorkerError, match=message):
        PySR(**options).fit(table(T, 2 * T), seed=0)
    assert PySR().fit(table(T, 2 * T), seed=0)[0].summary == "y = 2*x"


def test_pysr_is_not_imported_until_julia_is_ready(fake_python, table):
    juliapkg = fake_python / "juliapkg.py"
    ready = juliapkg.read_text()
    juliapkg.write_text("def resolve(dry_run): return False")
    with pytest.raises(Unsupported, match=r'not set up for pysr 2\.7\.2.* -c "import pysr"` once'):
        PySR().fit(table(T, T), seed=0)
    assert not (fake_python / "imported").exists()
    juliapkg.write_text(ready)
    assert PySR().version() == "2.7.2"


@needs_the_extra
def test_the_current_pysr_takes_every_option_and_its_formulas_are_read(
    tmp_path, monkeypatch, table
):
    """Its own Python code runs, with a stand-in for the Julia that it would download."""
    (tmp_path / "juliacall.py").write_text(FAKE_JULIA)
    ready = "PYTHON_JULIACALL_EXE=julia", f"PYTHON_JULIACALL_PROJECT={tmp_path}"
    command = ["env", f"PYTHONPATH={tmp_path}", *ready, sys.executable, "-Werror::FutureWarning"]
    monkeypatch.setenv("BOXLAB_PYSR", shlex.join(command))
    model = PySR().fit(table(T, T**2 + np.exp(-T / 2)), seed=0)[0]
    assert PySR().version().startswith("2.")
    assert model.predict(np.array([[0.5]])).item() == pytest.approx(0.25 + np.exp(-0.25))


@needs_the_extra
def test_the_extra_without_julia_names_the_step_that_is_left(tmp_path, monkeypatch):
    command = ["env", f"PYTHON_JULIAPKG_PROJECT={tmp_path}", sys.executable]
    monkeypatch.setenv("BOXLAB_PYSR", shlex.join(command))
    with pytest.raises(Unsupported, match=r'Julia is not set up.* -c "import pysr"` once'):
        PySR().check([], [])


def test_a_windows_path_keeps_its_backslashes(monkeypatch):
    monkeypatch.setenv("BOXLAB_PYSR", r'"C:\My Tools\python.exe" -X pycache_prefix=D:\temp')
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        command = pysr._command()
    assert command == (r"C:\My Tools\python.exe", "-X", r"pycache_prefix=D:\temp")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("./no-such-python", "No such file"),
        ("'unclosed", "cannot be split"),
        ("false", "crashed"),
        (shlex.join([sys.executable, "-S", "-E"]), "pysr package is not installed"),
    ],
)
def test_a_broken_command_is_unsupported_in_one_line(monkeypatch, command, cause):
    monkeypatch.setenv("BOXLAB_PYSR", command)
    with pytest.raises(Unsupported, match=f"BOXLAB_PYSR.*{cause}.*Point it") as raised:
        PySR().check([], [])
    assert "\n" not in str(raised.value)


@pytest.mark.usefixtures("fake_python")
def test_the_cached_launcher_is_used_once_it_exists(tmp_path, monkeypatch):
    command = os.environ["BOXLAB_PYSR"]
    monkeypatch.delenv("BOXLAB_PYSR")
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(sys, "executable", "false")
    with pytest.raises(Unsupported, match=r'pip install "\.\[pysr\]"'):
        PySR().check([], [])
    launcher = tmp_path / "pysr" / "launch"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    launcher.chmod(0o755)
    assert PySR().version() == "2.7.2"


def test_importing_the_baseline_loads_neither_pysr_nor_julia():
    script = "import sys, boxlab.agents.symbolic.pysr; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"pysr", "julia", "juliacall", "juliapkg"}.isdisjoint(loaded)


@pytest.mark.parametrize("timeout", [0, float("nan"), float("inf"), "60", True])
def test_refuses_a_bad_timeout(timeout):
    with pytest.raises(InputError, match="timeout must be"):
        PySR(timeout=timeout)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [("Linux x86_64", "micromamba is not on the PATH"), ("Darwin arm64", "not built for Darwin")],
)
def test_the_installer_says_what_it_lacks_and_names_the_extra(tmp_path, machine, cause):
    (tmp_path / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (tmp_path / "uname").chmod(0o755)
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path)}
    run = subprocess.run(
        [shutil.which("bash"), INSTALLER], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 1
    assert cause in run.stderr
    assert ".[pysr]" in run.stderr
    assert not (tmp_path / ".cache").exists()
