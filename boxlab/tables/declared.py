"""A table, encoded for the columns that a model file declares. The file is parsed, never run."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset, Floats
from boxlab.tables.columns import are_counts, labelled_outcome
from boxlab.tables.dataset import Encoded, encode_like
from boxlab.tables.table import Table


def dataset_for(path: str | PathLike[str], table: Table) -> Encoded | None:
    """None unless the file's `design` and `outcome` are literals. Columns take the file's names."""
    declared = _literals(Path(path).expanduser())
    design, names = declared.get("design"), declared.get("outcome")
    names = [names] if isinstance(names, str) else names
    if not (isinstance(design, dict) and isinstance(names, list | tuple)):
        return None
    labels = declared["labels"] if isinstance(declared.get("labels"), dict) else {}
    inputs = tuple(
        Column(str(name), "category", levels=tuple(field))
        if _are_labels(field)
        else Column(str(name), "real", -math.inf, math.inf)
        for name, field in design.items()
    )
    outcomes = tuple(
        labelled_outcome(name, labels[name]) if _are_labels(labels.get(name)) else Column(name)
        for name in map(str, names)
    )
    encoded = encode_like(table, Dataset(inputs, outcomes, np.empty((0, 0)), np.empty((0, 0))))
    data = encoded.data
    inputs = tuple(map(_measured_input, inputs, data.x.T))
    outcomes = tuple(map(_measured_outcome, outcomes, data.y.T))
    return replace(encoded, data=replace(data, inputs=inputs, outcomes=outcomes))


def _literals(path: Path) -> dict[str, Any]:
    try:
        statements = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):  # whatever runs the file names its faults
        return {}
    found = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("design" | "outcome" | "labels" as name)], value):
                with suppress(ValueError, TypeError):
                    found[name] = ast.literal_eval(_RangesAsTuples().visit(value))
    return found


class _RangesAsTuples(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_range = isinstance(node.func, ast.Name) and node.func.id == "range"
        return ast.Tuple(node.args) if is_range else node


def _are_labels(field: Any) -> bool:
    return isinstance(field, Sequence) and bool(field) and all(isinstance(v, str) for v in field)


def _measured_input(column: Column, values: Floats) -> Column:
    if column.levels:
        return column
    low, high = float(values.min()), float(values.max())
    if not are_counts(values).all():
        return Column(column.name, "real", low, high)
    return Column(column.name, "binary" if (low, high) == (0, 1) else "count", low, high)


def _measured_outcome(column: Column, values: Floats) -> Column:
    if column.levels:
        return column
    if len(seen := np.unique(values)) == 2:
        return Column(column.name, "binary", float(seen[0]), float(seen[1]))
    return Column(column.name, "count", 0.0) if are_counts(values).all() else column
