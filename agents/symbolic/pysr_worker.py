"""The only file that imports PySR. It runs in a worker, whose Python need not have boxlab."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import time
from typing import Any

# Stated in full, because the generations of PySR have different defaults.
SETTINGS: dict[str, Any] = {
    "binary_operators": ["+", "-", "*", "/", "^"],
    "constraints": {"^": (-1, 1)},
    "populations": 15,
    "population_size": 33,
    "parsimony": 0.0003,
    # A short search gains more from well-fitted constants than from further mutations.
    "optimize_probability": 0.3,
    "optimizer_iterations": 25,
    "optimizer_nrestarts": 1,
    "adaptive_parsimony_scaling": 100.0,
    "deterministic": True,
    "update": False,
    "temp_equation_file": True,
    "progress": False,
    "verbosity": 0,
}
CYCLES = 100
# Above 1/scale it is the squared log ratio, and it is smooth through 0, where that is not. It is
# defined only once, since Julia would compile the search again for each definition.
RATIOS = "@isdefined(ratios) || (ratios(f, y, scale) = (asinh(scale*f) - asinh(scale*y))^2); ratios"
_compiled: set[str] = set()


def handle(request: dict[str, Any]) -> Any:
    return readiness() if request["job"] == "readiness" else search(request)


def readiness() -> dict[str, str]:
    """PySR's `version`, or what is `missing`, with the `python` in which an import would mend it.

    It must not import PySR, which may fetch Julia.
    """
    try:
        version = importlib.metadata.version("pysr")
    except importlib.metadata.PackageNotFoundError:
        return {"missing": "the pysr package is not installed"}
    missing = {"missing": f"Julia is not set up for pysr {version}"}
    if _needs_pyjulia(version):
        return {"version": version} if _pyjulia_is_ready() else missing
    return {"version": version} if _juliapkg_is_ready() else missing | {"python": sys.executable}


def _needs_pyjulia(version: str) -> bool:
    major, minor = version.split(".")[:2]
    return major == "0" and int(minor) < 17


def _pyjulia_is_ready() -> bool:
    julia = shutil.which("julia")
    if julia is None:
        return False
    project = "--project=@pysr-" + importlib.metadata.version("pysr")
    script = 'exit(isnothing(Base.find_package("SymbolicRegression")))'
    command = [julia, project, "--startup-file=no", "--compile=min", "-e", script]
    return subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode == 0


def _juliapkg_is_ready() -> bool:
    if os.environ.get("PYTHON_JULIACALL_EXE") and os.environ.get("PYTHON_JULIACALL_PROJECT"):
        return True  # juliacall then resolves nothing

    return bool(importlib.import_module("juliapkg").resolve(dry_run=True))


def search(request: dict[str, Any]) -> list[str]:
    """The hall of fame's equations, as text."""
    from pysr import PySRRegressor  # before NumPy, whose libraries can clash with Julia's

    # isort: split
    import numpy as np

    settings = SETTINGS | request["options"]
    if is_old := importlib.metadata.version("pysr").startswith("0."):
        settings |= {"procs": 0, "multithreading": False, "ncyclesperiteration": CYCLES}
    else:
        settings |= {"parallelism": "serial", "ncycles_per_iteration": CYCLES}
    x, y = np.array(request["x"]), np.array(request["y"])
    columns: dict[str, Any] = {"variable_names": [f"x{i}" for i in range(x.shape[1])]}
    if request["by_ratios"]:
        settings["loss" if is_old else "elementwise_loss"] = RATIOS
        columns["weights"] = np.full(len(y), 3 / np.quantile(np.abs(y), 0.05))

    if not request["is_cpu_time"]:
        regressor = PySRRegressor(**settings)
        regressor.fit(x, y, **columns)
    else:
        if (kind := repr((settings["unary_operators"], request["by_ratios"]))) not in _compiled:
            PySRRegressor(**settings | {"niterations": 1, "timeout_in_seconds": None}).fit(
                x, y, **columns
            )
            _compiled.add(kind)
        regressor = PySRRegressor(**settings)
        _fit_for_cpu_time(regressor, x, y, columns)
    return [str(equation) for equation in regressor.equations_["equation"]]


def _fit_for_cpu_time(regressor: Any, x: Any, y: Any, columns: dict[str, Any]) -> None:
    """PySR watches the clock, so on a busy machine it stops with CPU time left."""
    left = regressor.timeout_in_seconds
    end = time.process_time() + left
    while left > 0.3:
        clock = time.monotonic()
        regressor.set_params(timeout_in_seconds=left).fit(x, y, **columns)
        if time.monotonic() - clock < left:  # its iterations or evaluations ended it
            return
        regressor.set_params(warm_start=True)
        left = end - time.process_time()


def keep_requests_from_julia() -> None:
    """Julia makes its standard input non-blocking, and a search reads it to look for a "q"."""
    requests = os.dup(0)
    sys.stdin = os.fdopen(requests, encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if "julia.pseudo_python_cli" in sys.modules:  # python-jl: Julia already has its own handle
        if sys.platform != "win32":
            os.set_blocking(requests, True)
        importlib.import_module("julia.Main").eval("redirect_stdin(devnull); nothing")


if __name__ == "<run_path>":  # loaded by the worker's server
    keep_requests_from_julia()
