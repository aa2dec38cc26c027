"""Runs a script of any usual form on a table, and takes the model that it builds."""

import ast
import builtins
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution

from boxlab.core.data import Dataset
from boxlab.discovery.values import table
from boxlab.discovery.worker.guard import FILE_NAME, Inert, safe_builtins
from boxlab.errors import InputError

STOPS = (
    *("sample", "sample_smc", "fit", "find_MAP", "set_data", "compute_log_likelihood"),
    *("sample_prior_predictive", "sample_posterior_predictive", "model_to_graphviz"),
)
MATH = {
    **{name: getattr(pt, name) for name in ("pow", "power", "square", "softplus", "expm1")},
    **{name: getattr(pt, name) for name in ("log1p", "log10", "expit", "sign", "arctan")},
    "abs_": pt.abs,
    "logistic": pt.sigmoid,
    "pi": np.pi,
}
_BASES = (pm.gp.HSGP, pm.gp.HSGPPeriodic)
RENAMED = {"sd": "sigma", "testval": "initval"}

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


class Built(BaseException):
    """The program began to use its model. What it would do next is the harness's job."""


@contextmanager
def lenient_pymc(
    columns: Mapping[str, Any], data: Mapping[str, Any], measured_rows: int
) -> Iterator[list[Any]]:
    """Gives the models that are made meanwhile.

    Any CSV file holds the `columns`, and a `pm.Data` named in `data` holds those values.
    """
    models: list[Any] = []
    make_data, make_variable = pm.Data, Distribution.__new__
    start_model, add_coord = pm.Model.__init__, pm.Model.add_coord

    def new_model(self: Any, *given: Any, coords_mutable: Any = None, **named: Any) -> None:
        if coords_mutable:
            named["coords"] = {**(named.get("coords") or {}), **coords_mutable}
        start_model(self, *given, **named)
        if self.parent is None and models[-1:] != [None]:
            models.append(self)

    def new_coord(self: Any, name: str, values: Any = None, *_: Any, **named: Any) -> None:
        add_coord(self, name, values, length=named.get("length"))

    def new_data(name: str, value: Any, **named: Any) -> Any:
        if name in data:
            whole = np.asarray(value).dtype.kind == "i" and not (data[name] % 1).any()
            shape = (-1, *[1] * (np.ndim(value) - 1))
            value = data[name].astype(int if whole else float).reshape(shape)
        # Without its dims, which would only hold the number of rows fixed.
        return make_data(name, value, shape=np.shape(value), model=named.get("model"))

    def new_variable(cls: Any, name: str, *given: Any, **named: Any) -> Any:
        named = {RENAMED.get(key, key): value for key, value in named.items()}
        if named.get("observed") is not None:
            if named.get("total_size") is not None:
                raise InputError("`total_size` would count rows more than once.")
            named = {key: one for key, one in named.items() if key not in ("shape", "size", "dims")}
        return make_variable(cls, name, *given, **named)

    def anchored(basis: Any) -> Any:
        def prior_linearized(self: Any, X: Any) -> Any:
            basis(self, X[:measured_rows])  # the first call fixes its centre and its boundary
            return basis(self, X)

        return prior_linearized

    def stop(*given: Any, **named: Any) -> NoReturn:
        models.append(None)  # in case the program catches everything
        raise Built

    changes: list[tuple[Any, str, Callable[..., Any] | Any]] = [
        (pd, "read_csv", lambda *given, **named: pd.DataFrame(columns)),
        (pm.Model, "__init__", new_model),
        (pm.Model, "add_coord", new_coord),
        (Distribution, "__new__", staticmethod(new_variable)),
        *((gp, "prior_linearized", anchored(gp.prior_linearized)) for gp in _BASES),
        (pm, "Lognormal", pm.LogNormal),
        *((pm, name, new_data) for name in ("Data", "MutableData", "ConstantData")),
        *((pm, name, stop) for name in STOPS),
        *((pm, name, getattr(pm.math, name)) for name in ("invlogit", "logit")),
        *((pm.math, name, value) for name, value in MATH.items() if not hasattr(pm.math, name)),
    ]
    originals = [(owner, name, vars(owner).get(name)) for owner, name, _ in changes]
    for owner, name, value in changes:
        setattr(owner, name, value)
    try:
        yield models
    except Built:
        pass
    finally:
        models[:] = [model for model in models if model is not None]
        for owner, name, original in originals:
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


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
        with lenient_pymc(table(data), containers, self.measured_rows) as models:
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
