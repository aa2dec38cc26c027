"""Operon and PySR under a budget of time or of evaluations."""

import functools
from pathlib import Path
from typing import Any

from boxlab.core.data import Floats
from boxlab.workers.process import Worker

from ..symbolic import operon, pysr
from ..symbolic.regression import whole_number

_ENDLESS = 10**6  # generations or iterations, where a budget ends the search
_SLACK_SECONDS = 600.0


def _budget(key: str, value: int | None, most: int) -> int | None:
    return None if value is None else whole_number(key, value, 1, most)


class BudgetedOperon(operon.Operon):
    def __init__(
        self, *, seconds: int | None = None, evaluations: int | None = None, **options: Any
    ) -> None:
        if seconds or evaluations:
            options.setdefault("generations", _ENDLESS)
        super().__init__(**options)
        self.seconds = _budget("seconds", seconds, 10**5)
        self.evaluations = _budget("evaluations", evaluations, 10**12)

    def search(self, x: Floats, y: Floats, seed: int) -> list[str]:
        options = {
            "allowed_symbols": ",".join(operon._ARITHMETIC + self.functions),
            "objectives": ["r2", "length"],
            "population_size": operon._POPULATION,
            "generations": self.generations,
            "max_evaluations": self.evaluations or 2**62,
            "max_time": self.seconds,
            "max_length": self.max_size,
            "optimizer_iterations": 5,
            "n_threads": 1,
            "random_state": seed,
        }
        request = {"x": x.tolist(), "y": y.tolist(), "options": options}
        patience = self.seconds or max(self.evaluations or 0, 10**6) / 1000
        front: list[str] = _operon_worker().call(request, _SLACK_SECONDS + patience)
        return front


@functools.cache
def _operon_worker() -> Worker:
    return Worker("Operon", Path(__file__).with_name("operon_worker.py"))


class BudgetedPySR(pysr.PySR):
    def __init__(
        self, *, seconds: int | None = None, evaluations: int | None = None, **options: Any
    ) -> None:
        if seconds or evaluations:
            options.setdefault("iterations", _ENDLESS)
        super().__init__(**options)
        self.seconds = _budget("seconds", seconds, 10**5)
        self.evaluations = _budget("evaluations", evaluations, 10**12)

    def search(self, x: Floats, y: Floats, seed: int) -> list[str]:
        options = {
            "unary_operators": ["square", *self.functions],
            "nested_constraints": {f: dict.fromkeys(self.functions, 0) for f in self.functions},
            "niterations": self.iterations,
            "maxsize": self.max_size,
            "random_state": seed,
            "timeout_in_seconds": self.seconds,
            "max_evals": self.evaluations,
        }
        request = {"job": "search", "x": x.tolist(), "y": y.tolist(), "options": options}
        worker = pysr._worker(pysr._command())
        front: list[str] = worker.call(request, self.timeout + (self.seconds or 0))
        return front
