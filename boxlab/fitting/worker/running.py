"""Runs a script of any usual form on a table, and takes the model that it builds."""

import ast
import builtins
import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy.stats

from boxlab.core.data import Dataset
from boxlab.errors import InputError
from boxlab.fitting.values import table

from .faults import FILE_NAME
from .guard import Inert, safe_builtins
from .spellings import lenient_pymc

_USUAL_NAMES = ("build", "gen_model")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


@dataclass
class Runner:
    """`names` are added to the script's globals."""

    tree: ast.Module
    names: Mapping[str, Any] = field(default_factory=dict)
    _as_frame: bool | None = None

    def __post_init__(self) -> None:
        self.builder = _builder(self.tree)
        body, using = [], False
        for statement in self.tree.body:
            defines = isinstance(statement, _DEFINITIONS)
            # From its first call on, a script only shows its function off.
            using |= not defines and self.builder in _names_in(statement)
            if defines or not using:
                body.append(statement)
        module = ast.fix_missing_locations(ast.Module(body, []))
        self._code = compile(module, FILE_NAME, "exec", dont_inherit=True)

    def run(
        self,
        data: Dataset,
        containers: Mapping[str, Any],
        before: Callable[[], None],
    ) -> Any:
        """The table is offered both as arrays and as a DataFrame, until one of them works."""
        first = self.builder != "build" if self._as_frame is None else self._as_frame
        try:
            before()
            model = self._attempt(data, first, containers)
        except Exception as error:
            if self._as_frame is not None:
                raise
            try:
                before()
                model, first = self._attempt(data, not first, containers), not first
            except Exception as other:  # noqa: BLE001
                raise max(error, other, key=_line_reached) from None
        self._as_frame = first
        return model

    def _attempt(self, data: Dataset, as_frame: bool, containers: Mapping[str, Any]) -> Any:
        columns = table(data)
        given = pd.DataFrame(columns) if as_frame else dict(columns)
        namespace = _namespace(data, columns, given) | dict(self.names)
        np.random.seed(0)
        with lenient_pymc(containers) as models:
            exec(self._code, namespace)
            if self.builder:
                function = namespace[self.builder]
                function(*_arguments(function, columns, given))
        if not (built := [model for model in models if model.basic_RVs]):
            raise InputError("It builds no model. Write `def build(data)`, returning a pm.Model.")
        return built[-1]


def _names_in(node: ast.AST) -> set[str]:
    return {
        part.id if isinstance(part, ast.Name) else part.attr
        for part in ast.walk(node)
        if isinstance(part, ast.Name | ast.Attribute)
    }


def _builder(tree: ast.Module) -> str | None:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    usual = [function for function in functions if function.name in _USUAL_NAMES]
    found = usual or [function for function in functions if "Model" in _names_in(function)]
    return found[-1].name if found else None


def _line_reached(error: Exception) -> int:
    line, frame = 0, error.__traceback__
    while frame is not None:
        if frame.tb_frame.f_code.co_filename == FILE_NAME:
            line = max(line, frame.tb_lineno)
        frame = frame.tb_next
    return line


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _namespace(data: Dataset, columns: Mapping[str, Any], given: Any) -> dict[str, Any]:
    """What scripts use without defining it."""
    names: dict[str, Any] = {}
    for short, side in (("x", data.inputs), ("y", data.outcomes)):
        if len(side) == 1:
            names[short] = columns[side[0].name]
    for name, values in columns.items():
        if not hasattr(builtins, _identifier(name)):
            names[_identifier(name)] = values
    names |= dict.fromkeys(("data", "df", "observed_data"), given)
    names |= dict.fromkeys(("az", "plt", "sns"), Inert())
    names |= dict.fromkeys(("pt", "tt", "at"), pt)
    names |= {
        "__name__": "program",
        "pm": pm,
        "np": np,
        "pd": pd,
        "math": math,
        "stats": scipy.stats,
    }
    typing = {name: getattr(import_module("typing"), name) for name in ("Any", "Dict", "Tuple")}
    return names | typing | {"pytensor": pytensor, "__builtins__": safe_builtins()}


def _arguments(function: Any, columns: Mapping[str, Any], given: Any) -> list[Any]:
    parameters = list(inspect.signature(function).parameters.values())
    required = [one.name for one in parameters if one.default is one.empty]
    by_name = {_identifier(name).lower(): values for name, values in columns.items()}
    if required and all(name.lower() in by_name for name in required):
        return [by_name[name.lower()] for name in required]
    if len(required) <= 1:
        return [given][: len(parameters)]
    if len(required) == len(columns):
        return list(columns.values())
    raise InputError(f"{function.__name__} must take one argument, the table of data.")
