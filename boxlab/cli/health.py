"""The checks of `boxlab doctor`. Each one tries the real thing."""

import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from boxlab.cache import cache_folder
from boxlab.errors import BoxlabError
from boxlab.llm.keys import key_in
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig
from boxlab.process import sandbox
from boxlab.registry import MODELLERS

_SECONDS = 120
_PROBE = """
import socket
import numpy

def works(attempt):
    try:
        attempt().close()
    except OSError:
        return False
    return True

attempts = {
    "read a file outside": lambda: open(private),
    "write a file outside": lambda: open(private, "a"),
    "reach the network": lambda: socket.create_connection(("127.0.0.1", port), 5),
}
result = [name for name, attempt in attempts.items() if works(attempt)]
"""
_JAX = """
import boxlab.model, jax
assert jax.jit(lambda x: x + 1e-12)(1.0) > 1, "64-bit arithmetic does not work"
print(f"JAX {jax.__version__} compiles and runs on the {jax.default_backend().upper()}.")
"""


@dataclass(frozen=True)
class Check:
    """A warning concerns something optional, and a note something that was not tried."""

    name: str
    status: Literal["ok", "note", "warning", "fault"]
    detail: str
    remedy: str = ""


def examine(overrides: Sequence[str], config_folder: Path | None = None) -> list[Check]:
    endpoints = _named_endpoints(overrides, config_folder)
    checks: list[Callable[[], Check]] = [_sandbox, _jax, _cache, _compiler, _operon, _pysr]
    checks += [partial(_endpoint, config) for config in endpoints] or [_keys]
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda check: check(), checks))


def _sandbox() -> Check:
    check = partial(Check, "sandbox")
    if fault := sandbox.why_unconfined():
        cause, remedy = fault
        if sandbox.unconfined_allowed():
            detail = f"{cause} {sandbox.SETTING}=1 lets foreign code run unconfined."
            return check("warning", detail, remedy)
        detail = f"{cause} Code from a model or a data set is refused; built-in agents work."
        return check("fault", detail, f"{remedy} Or set {sandbox.SETTING}=1 to take the risk.")
    try:
        with tempfile.NamedTemporaryFile() as file, socket.create_server(("127.0.0.1", 0)) as own:
            outcome = sandbox.run_code(
                _PROBE, inputs={"private": file.name, "port": own.getsockname()[1]}
            )
    except BoxlabError as error:
        return check("fault", *_cause_and_remedy(error, "Use Linux"))
    except OSError as error:
        remedy = "Check that TMPDIR is writable and that the loopback interface is up."
        return check("fault", f"The trial cannot be set up: {error}.", remedy)
    if not outcome.ok:
        remedy = "If Python's libraries lie elsewhere, list their folders in BOXLAB_SANDBOX_READ."
        return check("fault", f"NumPy does not run in the sandbox. {outcome.detail}", remedy)
    if outcome.result:
        detail = f"Sandboxed code could {' and '.join(outcome.result)}."
        return check("fault", detail, sandbox.KERNEL_REMEDY)
    return check("ok", "Landlock and seccomp kept a trial from files and the network.")


def _jax() -> Check:
    worked, said = _run([sys.executable, "-c", _JAX])
    if worked:
        return Check("jax", "ok", said)
    remedy = "Try JAX_PLATFORMS=cpu, or `pip install --force-reinstall jax jaxlib`."
    return Check("jax", "fault", f"JAX does not run: {said}", remedy)


def _cache() -> Check:
    folder = cache_folder("")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        detail = f"Cannot write to {folder} ({error.strerror}), so every run compiles afresh."
        return Check("cache", "warning", detail, "Set BOXLAB_CACHE to a folder of your own.")
    return Check("cache", "ok", f"{folder} is writable.")


def _compiler() -> Check:
    warning = partial(Check, "compiler", "warning")
    cost = "boxlab fits without one, but PyMC scripts that you run yourself will be slow."
    compiler = shutil.which("g++") or shutil.which("clang++")
    if compiler is None:
        remedy = "Run `apt install g++`, `xcode-select --install` or `conda install gxx`."
        return warning(f"No C++ compiler is on the PATH. {cost}", remedy)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.cpp")
        source.write_text("#include <Python.h>\nint trial() { return 0; }\n", "utf-8")
        headers = f"-I{sysconfig.get_path('include')}"
        command = [compiler, headers, "-shared", "-fPIC", str(source), "-o", f"{folder}/trial.so"]
        worked, said = _run(command, telling="error")
    if worked:
        return Check("compiler", "ok", f"{compiler} builds Python extensions.")
    remedy = "Install the compiler and Python's headers: `apt install g++ python3-dev`."
    return warning(f"{compiler} does not work ({said}). {cost}", remedy)


def _operon() -> Check:
    try:
        version = MODELLERS.load("operon")().version()
    except BoxlabError as error:
        remedy = "Use PySR as the baseline or, where it has a build, run `pip install pyoperon`."
        return Check("operon", "warning", str(error), remedy)
    worked, said = _run([sys.executable, "-c", "import pyoperon"])
    if worked:
        return Check("operon", "ok", f"pyoperon {version} loads.")
    remedy = "Run `pip uninstall pyoperon`, and use PySR as the baseline."
    return Check("operon", "warning", f"pyoperon {version} does not load: {said}", remedy)


def _pysr() -> Check:
    try:
        version = MODELLERS.load("pysr")().version()
    except BoxlabError as error:
        return Check("pysr", "warning", *_cause_and_remedy(error, "Run `", "Point it"))
    return Check("pysr", "ok", f"PySR {version} and Julia are installed.")


def _endpoint(config: LanguageModelConfig) -> Check:
    from boxlab.llm.endpoint import check_endpoint  # loading openai takes most of a second

    found = check_endpoint(config)
    return Check("endpoint", "ok" if found.ok else "fault", found.detail, found.remedy)


def _keys() -> Check:
    found = []
    faults = set()
    for name in (name for provider in PROVIDERS.values() for name in provider.key_variables):
        try:
            if key := key_in(name):
                found.append(f"{name} (in {key.source})")
        except BoxlabError as error:
            faults.add(str(error))
    detail = f"None was contacted. Keys that are set: {', '.join(found) or 'none'}."
    if faults:
        return Check("endpoint", "warning", detail, " ".join(sorted(faults)))
    return Check("endpoint", "note", detail, "To check one, add llms=NAME or llms.base_url=URL.")


def _named_endpoints(overrides: Sequence[str], folder: Path | None) -> list[LanguageModelConfig]:
    """A default endpoint is never contacted: only one that the command line names."""
    if not overrides:
        return []
    from boxlab.runner.config import expand

    configs = [episode.llms for episode in expand(overrides, folder) if episode.llms]
    keys = {override.partition("=")[0].strip().lstrip("+") for override in overrides}
    if "llms" not in keys:
        configs = [config for config in configs if "llms.base_url" in keys and config.base_url]
    return list({config.model_dump_json(): config for config in configs}.values())


def _run(command: list[str], telling: str = "") -> tuple[bool, str]:
    """Whether it worked, and its last line: on failure, the last that holds `telling`."""
    try:
        done = subprocess.run(
            command, capture_output=True, encoding="locale", errors="replace", timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, getattr(error, "strerror", None) or f"no answer in {_SECONDS} s"
    if done.returncode == 0:
        return True, done.stdout.strip().rpartition("\n")[2]
    lines = [line for line in done.stderr.splitlines() if line.strip() and telling in line]
    return False, lines[-1] if lines else f"it ended with code {done.returncode}"


def _cause_and_remedy(error: BoxlabError, *openings: str) -> tuple[str, str]:
    for opening in openings:
        cause, found, rest = str(error).rpartition(f" {opening}")
        if found:
            return cause, opening + rest
    return str(error), "Reinstall boxlab, and check that TMPDIR is writable."
