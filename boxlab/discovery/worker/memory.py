"""Keeps a script's summaries of the measured rows, such as a mean, when it is run on others.

Every call and sum in the script reports its value. Two more runs, with the rows doubled and with
other outcomes, tell which values are summaries. Later runs get those back as they first were.
"""

import ast
from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.pytensorf import find_rng_nodes

from boxlab.core.data import Dataset
from boxlab.discovery.values import table
from boxlab.discovery.worker.guard import literal_number

Expression: TypeAlias = tuple[int, str]  # its number and its text
Key: TypeAlias = tuple[Expression, int]  # an expression, and how often it had been reached before
Notes: TypeAlias = Mapping[Key, tuple[Any, NDArray[Any]]]  # each value, and it as an array

SEEN, COLUMN = "__seen__", "__column__"
MOST_REPEATS = 200
SUMMARIES_PER_OUTCOME = (4, 8)  # from few rows and from many: enough to scale priors


def with_columns(tree: ast.Module, data: Dataset) -> ast.Module:
    """A column that was pasted into the script as a list is read from the table instead."""
    columns = table(data)

    class Replacer(ast.NodeTransformer):
        def visit_List(self, node: ast.List) -> Any:
            if len(node.elts) == len(data) >= 3:
                numbers = [literal_number(item) for item in node.elts]
                for name, values in columns.items():
                    if np.ptp(values) and numbers == values.tolist():
                        call = ast.Call(ast.Name(COLUMN, ast.Load()), [ast.Constant(name)], [])
                        return ast.copy_location(call, node)
            return self.generic_visit(node)

    return ast.Module([Replacer().visit(statement) for statement in tree.body], [])


class Reporter(ast.NodeTransformer):
    """Wraps expressions in calls to `Memory.seen`."""

    def __init__(self) -> None:
        self._count = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):
            return node
        match node:
            case ast.Call() | ast.BinOp() | ast.Subscript(ctx=ast.Load()):
                self._count += 1
                expression: Any = self._count, ast.unparse(node)
                self.generic_visit(node)
                call = ast.Call(ast.Name(SEEN, ast.Load()), [ast.Constant(expression), node], [])
                return ast.copy_location(call, node)
        return self.generic_visit(node)


class Memory:
    def __init__(self) -> None:
        self._reached: Counter[Expression] = Counter()
        self._noted: dict[Key, Any] = {}
        self._summaries: Notes = {}
        self._columns: dict[Key, NDArray[Any]] = {}
        self._learnt = False

    def restart(self) -> None:
        self._reached.clear()
        self._noted = {}

    def seen(self, expression: Expression, value: Any) -> Any:
        key = (expression, self._reached[expression])
        self._reached[expression] += 1
        if not self._learnt and key[1] < MOST_REPEATS and _is_data(value):
            self._noted[key] = value if isinstance(value, pt.TensorVariable) else copy(value)
        if key in self._summaries:
            kept, array = self._summaries[key]
            if isinstance(kept, pt.TensorVariable):
                return pt.constant(array)
            # The script's own object where it will do, since it may be a view that is written to.
            return value if np.array_equal(value, array) else copy(kept)
        if key in self._columns and isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
            return _rescaled(value, self._columns[key])
        return value

    def notes(self) -> Notes:
        """The values of the run that has just ended."""
        tensors = {k: v for k, v in self._noted.items() if isinstance(v, pt.TensorVariable)}
        values = pytensor.function([], list(tensors.values()))() if tensors else []
        arrays = self._noted | dict(zip(tensors, values, strict=True))
        return {key: (value, np.asarray(arrays[key])) for key, value in self._noted.items()}

    def learn(
        self, measured: Notes, doubled: Notes, run_altered: Callable[[], Notes], data: Dataset
    ) -> None:
        altered, summaries, of_outcomes = run_altered(), {}, {}
        rows, outcomes = data.y.shape
        for key in measured.keys() & doubled.keys():
            first, twice = measured[key][1], doubled[key][1]
            steady = key in altered and np.array_equal(first, altered[key][1], equal_nan=True)
            if first.shape != twice.shape:
                if steady and first.dtype.kind == "f" and first.shape[:1] == (rows,):
                    self._columns[key] = first
            elif first.dtype.kind in "iu" and ((first == rows) & (twice == 2 * rows)).any():
                continue  # the number of rows
            elif steady:
                summaries[key] = measured[key]
            elif first.size <= max(outcomes, min(2, rows - 1)):
                of_outcomes[key] = measured[key]
        # A few numbers from the outcomes may scale the priors. More could be the outcomes.
        self._summaries = summaries | of_outcomes
        most = outcomes * np.clip(rows // 2, *SUMMARIES_PER_OUTCOME)
        if of_outcomes and len(_taken(of_outcomes, run_altered())) > most:
            self._summaries = summaries
        self._learnt = True


def _taken(summaries: Notes, altered: Notes) -> set[tuple[str, int, int, float]]:
    """The numbers that come straight from the outcomes. One that is written twice counts once.

    In the `altered` run each summary was put back, so what is computed from them did not change.
    """
    return {
        (key[0][1], key[1], place, number)
        for key, (_, first) in summaries.items()
        if key not in altered or not np.array_equal(first, altered[key][1], equal_nan=True)
        for place, number in enumerate(first.ravel().tolist())
    }


def _is_data(value: Any) -> bool:
    if isinstance(value, pt.TensorVariable):
        return not find_rng_nodes([value])
    kinds = (int, float, np.number, np.ndarray, pd.Series, pd.DataFrame, pd.Index)
    return isinstance(value, kinds) and np.asarray(value).dtype.kind in "iuf"


def _rescaled(value: Any, first: NDArray[Any]) -> Any:
    """Undoes a library's standardisation of all rows, by matching it to that of the first."""
    now = np.asarray(value)[: len(first)]
    if now.shape != first.shape or np.allclose(now, first, 1e-12, 0, equal_nan=True):
        return value
    spread = now.std(axis=0)
    scale = np.where(spread > 0, first.std(axis=0) / spread, 1)
    shift = first.mean(axis=0) - scale * now.mean(axis=0)
    matches = np.allclose(now * scale + shift, first, 0, 1e-9 * np.abs(first).max())
    return value * scale + shift if matches and spread.any() else value
