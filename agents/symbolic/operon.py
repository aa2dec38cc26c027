"""Operon's genetic programming, through pyoperon, which is installed where it has a build."""

import functools
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from boxlab.core.data import Column, Floats
from boxlab.errors import Unsupported
from boxlab.process.worker import Worker

from .losses import Attempt
from .regression import BUSIEST, DEFAULT_FUNCTIONS, SymbolicRegression

_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "square", "constant", "variable")
_POPULATION = 500
_SLACK_SECONDS = 600.0
_FEWEST_EVALUATIONS_A_SECOND = 1000


class Operon(SymbolicRegression):
    """Symbolic regression by NSGA-II on error and length, on one thread."""

    name = "Operon"

    def __init__(
        self,
        *,
        generations: int | None = None,
        seconds: int | None = None,
        evaluations: int | None = None,
        max_size: int = 20,
        functions: Sequence[str] = DEFAULT_FUNCTIONS,
        errors: str = "auto",
    ) -> None:
        super().__init__(max_size, functions, seconds, evaluations, errors)
        self.generations = self._rounds("generations", generations, default=60)

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:
        super().check(inputs, outcomes)
        self.version()

    def version(self) -> str:
        try:
            return version("pyoperon")
        except PackageNotFoundError:
            raise Unsupported(
                "Operon is not ready: pyoperon is not installed. It has builds only for Linux "
                "and Windows on x86-64, and for macOS 14 or later on ARM."
            ) from None

    def close(self) -> None:
        _worker().close()

    def _search(self, x: Floats, y: Floats, seed: int, attempt: Attempt) -> list[str]:
        options = {
            "allowed_symbols": ",".join(_ARITHMETIC + self.functions),
            "objectives": ["r2", "length"],
            "population_size": _POPULATION,
            "generations": self.generations,
            "max_evaluations": attempt.evaluations or 2**62,
            "max_time": attempt.seconds,
            "max_length": self.max_size,
            "optimizer_iterations": 5,
            "n_threads": 1,
            "random_state": seed,
        }
        request: dict[str, Any] = {"x": x.tolist(), "y": y.tolist(), "options": options}
        request["is_cpu_time"] = self.seconds is not None
        work = self.evaluations or self.generations * _POPULATION
        patience = BUSIEST * (self.seconds or 0) or work / _FEWEST_EVALUATIONS_A_SECOND
        front: list[str] = _worker().call(request, _SLACK_SECONDS + patience)
        return front


@functools.cache
def _worker() -> Worker:
    return Worker("Operon", Path(__file__).with_name("operon_worker.py"))
