"""Runs a script of any usual form on a table, and takes the model that it builds."""

import ast
import builtins
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from boxlab.core.data import Dataset
from boxlab.discovery.values import table
from boxlab.discovery.worker.faults import FILE_NAME
from boxlab.discovery.worker.guard import Inert, safe_builtins
from boxlab.discovery.worker.spellings import lenient_pymc
from boxlab.errors import InputError

IMPORTS = {
    "math": "import math",
    **{name: f"from typing import {name}" for name in ("Any", "Dict", "Tuple")},
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pm": "import pymc as pm",
    "pytensor": "import pytensor",
    **{name: f"import pytensor.tensor as {name}" for name in ("pt", "tt", "at")},
    "stats": "from scipy import stats",
}
PLOTTING_NAMES = ("az", "plt", "sns")
TABLE_NAMES = ("data", "df", "observed_data")
_USUAL_NAMES = ("build", "gen_model")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)


@dataclass
class Runner:
    """`names` are added to the script's globals."""

    tree: ast.Module
    names: Mapping[str, Any]
    measured_rows: int
    as_frame: bool | None = None

    def __post_init__(self) -> None:
        self.builder = builder_of(self.tree)
        module = ast.fix_missing_locations(ast.Module(needed_statements(self.tree), []))
        self._code = compile(module, FILE_NAME, "exec", dont_inherit=True)

    def run(
        self,
        data: Dataset,
        containers: Mapping[str, Any],
        before: Callable[[], None],
    ) -> Any:
        """The table is offered both as arrays and as a DataFrame, until one of them works."""
        usual = self.builder is None or self.builder.name != "build"
        first = usual if self.as_frame is None else self.as_frame
        try:
            before()
            model = self._attempt(data, first, containers)
        except Exception as error:
            if self.as_frame is not None:
                raise
            try:
                before()
                model, first = self._attempt(data, not first, containers), not first
            except Exception as other:  # noqa: BLE001
                raise max(error, other, key=_line_reached) from None
        self.as_frame = first
        return model

    def _attempt(self, data: Dataset, as_frame: bool, containers: Mapping[str, Any]) -> Any:
        columns = table(data)
        given = pd.DataFrame(columns) if as_frame else dict(columns)
        namespace = _namespace(data, columns, given) | dict(self.names)
        np.random.seed(0)
        with lenient_pymc(containers, self.measured_rows) as models:
            exec(self._code, namespace)
            if self.builder:
                names = argument_columns(self.builder, data)
                arguments = [given if name is None else columns[name] for name in names]
                namespace[self.builder.name](*arguments)
        if not (built := [model for model in models if model.basic_RVs]):
            raise InputError("It builds no model. Write `def build(data)`, returning a pm.Model.")
        return built[-1]


def names_in(node: ast.AST) -> set[str]:
    return {
        part.id if isinstance(part, ast.Name) else part.attr
        for part in ast.walk(node)
        if isinstance(part, ast.Name | ast.Attribute)
    }


def needed_statements(tree: ast.Module) -> list[ast.stmt]:
    """From the first call of its function on, a script only shows that function off."""
    builder, body, using = builder_of(tree), [], False
    for statement in tree.body:
        defines = isinstance(statement, _DEFINITIONS)
        using |= not defines and builder is not None and builder.name in names_in(statement)
        if defines or not using:
            body.append(statement)
    return body


def builder_of(tree: ast.Module) -> ast.FunctionDef | None:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    usual = [function for function in functions if function.name in _USUAL_NAMES]
    found = usual or [function for function in functions if "Model" in names_in(function)]
    return found[-1] if found else None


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
    names: dict[str, Any] = {
        variable: columns[name] for variable, name in column_variables(data).items()
    }
    names |= dict.fromkeys(TABLE_NAMES, given)
    names |= dict.fromkeys(PLOTTING_NAMES, Inert())
    for name, statement in IMPORTS.items():
        found: dict[str, Any] = {}
        exec(statement, found)
        names[name] = found[name]
    return names | {"__name__": "program", "__builtins__": safe_builtins()}


def column_variables(data: Dataset) -> dict[str, str]:
    """The column that each name stands for, in a script that does not define it."""
    sides = {"x": data.inputs, "y": data.outcomes}
    names = {short: side[0].name for short, side in sides.items() if len(side) == 1}
    names |= {_identifier(column.name): column.name for column in data.inputs + data.outcomes}
    return {variable: name for variable, name in names.items() if not hasattr(builtins, variable)}


def argument_columns(function: ast.FunctionDef, data: Dataset) -> list[str | None]:
    """The column for each of its arguments, or None for the whole table."""
    parameters = [one.arg for one in function.args.posonlyargs + function.args.args]
    required = parameters[: len(parameters) - len(function.args.defaults)]
    by_name = {_identifier(one.name).lower(): one.name for one in data.inputs + data.outcomes}
    if required and all(name.lower() in by_name for name in required):
        return [by_name[name.lower()] for name in required]
    if len(required) <= 1:
        return [None] if parameters else []
    if len(required) == len(data.inputs + data.outcomes):
        return [column.name for column in data.inputs + data.outcomes]
    raise InputError(f"{function.name} must take one argument, the table of data.")
