"""The PySR baseline. PySR and Julia live in one worker, which every instance shares."""

import functools
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from boxlab.cache import cache_folder
from boxlab.core.data import Column, Floats
from boxlab.errors import InputError, Unsupported
from boxlab.process.worker import Worker, WorkerError

from .losses import Attempt
from .regression import BUSIEST, DEFAULT_FUNCTIONS, SymbolicRegression

_READINESS_SECONDS = 60.0


class PySR(SymbolicRegression):
    """Symbolic regression by PySR, deterministic and serial.

    `timeout` bounds one search, Julia's start-up included. Passing it is an error, whereas
    `seconds` stops early, and so makes the result depend on the machine's speed.
    """

    name = "PySR"
    relative_losses = ("ratios", "logarithms")

    def __init__(
        self,
        *,
        iterations: int | None = None,
        seconds: int | None = None,
        evaluations: int | None = None,
        max_size: int = 20,
        functions: Sequence[str] = DEFAULT_FUNCTIONS,
        errors: str = "auto",
        timeout: float = 600.0,
    ) -> None:
        super().__init__(max_size, functions, seconds, evaluations, errors)
        self.iterations = self._rounds("iterations", iterations, default=20)
        if type(timeout) not in (int, float) or not 0 < timeout <= 1e6:
            raise InputError(f"timeout must be above 0 and at most 1e6 seconds, not {timeout!r}.")
        self.timeout = timeout

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        super().check(inputs, outcomes)
        self.version()

    def version(self) -> str:
        return _ready_version(_command())

    def close(self) -> None:
        _worker(_command()).close()

    def _search(self, x: Floats, y: Floats, seed: int, attempt: Attempt) -> list[str]:
        options = {
            "unary_operators": ["square", *self.functions],
            "nested_constraints": {
                name: dict.fromkeys(self.functions, 0) for name in self.functions
            },
            "niterations": self.iterations,
            "maxsize": self.max_size,
            "random_state": seed,
            "timeout_in_seconds": attempt.seconds,
            "max_evals": attempt.evaluations,
        }
        request = {
            "job": "search",
            "x": x.tolist(),
            "y": y.tolist(),
            "options": options,
            "by_ratios": attempt.loss == "ratios",
            "is_cpu_time": self.seconds is not None,
        }
        patience = self.timeout + BUSIEST * (self.seconds or 0)
        equations: list[str] = _worker(_command()).call(request, patience)
        return equations


def _command() -> tuple[str, ...]:
    """What starts the worker's Python: `BOXLAB_PYSR`, the installed launcher, or this Python."""
    if chosen := os.environ.get("BOXLAB_PYSR", "").strip():
        if os.sep == "\\":  # there it separates folders, and escapes nothing
            chosen = chosen.replace("\\", "\\\\")
        try:
            program, *arguments = shlex.split(chosen)
        except ValueError as error:
            raise _not_ready(f"the command cannot be split into words ({error})") from error
        return (os.path.expanduser(program), *arguments)  # noqa: PTH111  (Path drops a "./")
    launcher = cache_folder("pysr").absolute() / "launch"
    return (str(launcher) if launcher.is_file() else sys.executable,)


@functools.cache
def _worker(command: tuple[str, ...]) -> Worker:
    return Worker("PySR", Path(__file__).with_name("pysr_worker.py"), python=command)


@functools.cache  # only successes are kept, so installing PySR takes effect at once
def _ready_version(command: tuple[str, ...]) -> str:
    worker = _worker(command)
    try:
        answer = worker.call({"job": "readiness"}, _READINESS_SECONDS)
    except WorkerError as error:
        answer = {"missing": str(error)}
    if "missing" in answer:
        worker.close()
        raise _not_ready(answer["missing"], answer.get("python"))
    return str(answer["version"])


def _not_ready(cause: str, python: str | None = None) -> Unsupported:
    """`python` has PySR, and lacks only the Julia that importing it would fetch."""
    chosen = os.environ.get("BOXLAB_PYSR", "").strip()
    if python:
        program = f'"{python}"' if " " in python else python
        remedy = f'Run `{program} -c "import pysr"` once, which downloads Julia.'
    elif chosen:
        remedy = "Point it at a Python that has PySR, or unset it."
    elif _command() != (sys.executable,):
        remedy = f"Run `make pysr` again, or remove {cache_folder('pysr')} to use the `pysr` extra."
    else:
        remedy = (
            'Run `pip install ".[pysr]"` in the checkout, and then `python -c "import pysr"` once, '
            "which downloads Julia."
        )
    where = f" with BOXLAB_PYSR={chosen!r}" if chosen else ""
    return Unsupported(f"PySR is not ready{where}: {' '.join(cause.split()).rstrip('.')}. {remedy}")
