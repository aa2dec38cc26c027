"""A problem's noise-free outcomes, and points at which it has one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.errors import InputError
from boxlab.formulas import evaluate, faults
from boxlab.process.sandbox import Sandbox
from boxlab.suites.laws.problems import Problem

Table: TypeAlias = Mapping[str, Floats]  # a column for each variable, by its real name

USUAL_RANGE = (0.1, 10.0)  # where a problem states none
FAULTS = {
    "invalid": "These inputs are not valid.",
    "complex": "The result is a complex number.",
    "infinite": "The result is infinite.",
    "undefined": "The result is undefined.",
}
CODE_SECONDS = 10.0
_DRAWS, _MOST_ROUNDS, _ENOUGH, _FEWEST = 500, 8, 200, 20


def rows_of(table: Table, rows: Any) -> dict[str, Floats]:
    return {name: column[rows] for name, column in table.items()}


def joined(*tables: Table) -> dict[str, Floats]:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def count_rows(table: Table) -> int:
    return len(next(iter(table.values())))


class Simulator:
    """Runs the problem's code in the sandbox, or else evaluates its equation."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._sandbox = Sandbox("simulator", Path(__file__).with_name("code_worker.py"))
        self._is_warm = False

    def __call__(self, table: Table) -> tuple[Floats, NDArray[np.str_]]:
        """Each row's value, or else NaN and a key of `FAULTS`."""
        problem = self.problem
        if problem.python_code.strip():
            values, found = self._run_code(table)
        else:
            values, found = evaluate(problem.law, table), faults(problem.law, table)
        for condition in problem.conditions:
            found = np.where(evaluate(condition, table) > 0, found, "invalid")
        return np.where(found == "", values, np.nan), found

    def close(self) -> None:
        self._sandbox.close()
        self._is_warm = False

    def _run_code(self, table: Table) -> tuple[Floats, NDArray[np.str_]]:
        if not self._is_warm:
            self._sandbox.call({"rows": []})  # so that starting does not count against the code
        names = list(self.problem.input_variables)
        rows = np.column_stack([table[name] for name in names]).astype(float).tolist()
        request = {"code": self.problem.python_code, "names": names, "rows": rows}
        self._is_warm = False
        results = self._sandbox.call(request, CODE_SECONDS)
        self._is_warm = True
        if not isinstance(results, list) or len(results) != len(rows):
            raise InputError(f"The code of problem {self.problem.id} gave no list of results.")
        values = np.array([each if type(each) is float else np.nan for each in results])
        named = [each if str(each) in FAULTS else "undefined" for each in results]
        return values, np.where(np.isfinite(values), "", named)


@dataclass(frozen=True)
class ValidPoints:
    usual: Table  # within the ranges, or else of size 0.1 to 10
    beyond: Table  # up to ten times outside those
    grading: Table  # the usual ones and, where there are no ranges, sizes from 1e-6 to 1e6


def valid_points(simulator: Simulator, seed: int) -> ValidPoints:
    """Raises if there are too few, or if the code and the equation disagree at them."""
    problem, rng = simulator.problem, np.random.default_rng(seed)

    def collect(change: Mapping[str, str], widening: float, rounds: int) -> Table:
        parts: list[Table] = []
        while len(parts) < rounds and sum(map(count_rows, parts)) < _ENOUGH:
            table, outside = _draw(problem, change, widening, rng)
            parts.append(rows_of(table, (simulator(table)[1] == "") & (outside | (widening == 1))))
        return joined(*parts)

    for change in _changes(problem):
        if count_rows(usual := collect(change, 1, _MOST_ROUNDS)) >= _FEWEST:
            break
    else:
        raise InputError(
            f"Problem {problem.id} has a real, finite value at hardly any input that was tried. "
            "Check its equation and its code, or give it `ranges`."
        )
    simulated = simulator(usual)[0]
    agrees = np.isclose(evaluate(problem.law, usual), simulated, rtol=1e-6, atol=0)
    if agrees.mean() < 0.9:  # the rest is for cancellation
        raise InputError(f"In problem {problem.id}, the code and the equation disagree.")
    beyond = collect(change, 10, 2)
    if problem.ranges:
        return ValidPoints(usual, beyond, usual)
    wide = collect(change, 1e2, 1), collect(change, 1e5, 1)
    return ValidPoints(usual, beyond, joined(usual, *wide))


def _changes(problem: Problem) -> Iterator[dict[str, str]]:
    """Inputs are positive, unless the problem has no value until one is negative, or whole."""
    yield {}
    for how in () if problem.ranges else ("negative", "whole"):
        yield from ({name: how} for name in problem.input_variables)


def _draw(
    problem: Problem, change: Mapping[str, str], widening: float, rng: np.random.Generator
) -> tuple[Table, NDArray[np.bool_]]:
    """Points, and which of them lie outside the usual ranges."""
    table, outside = {}, np.zeros(_DRAWS, bool)
    for name in problem.variables:
        low, high = problem.ranges.get(name, USUAL_RANGE)
        if low > 0:
            column = np.exp(rng.uniform(np.log(low / widening), np.log(high * widening), _DRAWS))
        else:
            margin = (high - low) * (widening - 1) / 2
            column = rng.uniform(low - margin * (low < 0), high + margin * (high > 0), _DRAWS)
        if name in problem.integers or change.get(name) == "whole":
            column = np.ceil(column) if widening > 1 else np.clip(column.round(), *_ends(low, high))
        outside |= ((column < low) | (column > high)) & (name in problem.law.symbols)
        table[name] = -column if change.get(name) == "negative" else column
    return table, outside


def _ends(low: float, high: float) -> tuple[float, float]:
    return np.ceil(low), np.floor(high)
