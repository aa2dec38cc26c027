"""Compiled functions. Those of our own programs are kept on disk, since compiling dominates."""

import hashlib
import os
import pickle
import platform
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from boxlab import compat
from boxlab.cache import cache_folder
from boxlab.discovery.worker.program import Program

VERSIONS = {name: version(name) for name in ("pymc", "pytensor", "arviz", "jax")}
KEPT_FILES = 4000
FEW_ROWS = 128  # up to which optimised code saves less time than it takes to make


def kernel(program: Program, name: str, make: Callable[[], Any], *examples: Any) -> Any:
    """The function that `make` returns, compiled for arguments shaped like `examples`."""
    if name not in program.kernels:
        path = None
        if program.key is not None:
            digest = hashlib.sha256(f"{_machine()} {name} {program.key}".encode()).hexdigest()
            path = cache_folder("programs") / digest
        program.kernels[name] = _read(path) or _compile(program, make(), examples, path)
    return program.kernels[name]


def _compile(program: Program, function: Any, examples: Any, path: Path | None) -> Any:
    lowered = jax.jit(function).lower(*examples)
    compiled = lowered.compile(compat.compiler_options(optimise=program.rows > FEW_ROWS))
    # Calls to LAPACK are registered while lowering, so loaded code would not find them.
    if path is not None and "custom_call" not in lowered.as_text():
        with suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
            _write(path, pickle.dumps(serialize(compiled)))
    return compiled


def _read(path: Path | None) -> Any:
    if path is not None:
        with suppress(Exception):  # a missing or damaged file is compiled again
            content = path.read_bytes()
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return deserialize_and_load(*pickle.loads(content[32:]))
    return None


def _write(path: Path, content: bytes) -> None:
    _prepare(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(hashlib.sha256(content).digest() + content)
    Path(file.name).replace(path)


@cache
def _prepare(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-KEPT_FILES]:
        old.unlink(missing_ok=True)


@cache
def _machine() -> str:
    """All else that compiled code depends on: libraries, the processor, and our own source."""
    processor = platform.processor() if platform.system() != "Linux" else ""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        processor = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    makers = ("densities", "operations", "program", "template")
    files = [Path(compat.__file__), *(Path(__file__).with_name(f"{name}.py") for name in makers)]
    sources = [file.read_text("utf-8") for file in files]
    return repr([VERSIONS, version("jaxlib"), platform.machine(), processor, sources])
