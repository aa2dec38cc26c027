"""What foreign source may not do. The sandbox protects the machine; this protects the score."""

import ast
import builtins
import traceback
from typing import Any

import numpy as np

from boxlab.core.data import Dataset
from boxlab.errors import BoxlabError, InputError

FILE_NAME = "<program>"

LIBRARIES = {
    *("pymc", "pytensor", "numpy", "pandas", "scipy", "sklearn"),
    *("math", "statistics", "itertools", "functools", "collections", "typing", "__future__"),
}
FORMER_NAMES = {"pymc3": "pymc", "theano": "pytensor", "aesara": "pytensor"}
_WITHHELD = (
    *("breakpoint", "compile", "delattr", "eval", "exec", "getattr", "globals", "input"),
    *("locals", "open", "setattr", "type", "vars"),
)
_INTERNALS = {
    *("builtins", "ctypes", "f_back", "f_globals", "gi_frame", "modules", "os", "owner"),
    *("read_pickle", "register", "register_rv", "rvs_to_transforms", "rvs_to_values", "sys"),
    *("observed_RVs", "free_RVs", "potentials", "update_wrapper", "wraps"),
}
_ASSIGNABLE = ("columns", "index", "name")
FEWEST_RECALLED = 5
USUAL_NUMBERS = 12  # whole numbers up to this are in any program


def explain(error: BaseException, source: str) -> str:
    cause, number = str(error), None
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.filename == FILE_NAME:
            number = frame.lineno
    if isinstance(error, SyntaxError) and error.filename == FILE_NAME:
        cause, number = error.msg, error.lineno
    if not isinstance(error, BoxlabError):
        first = " ".join(cause.split("\nApply node")[0].strip().split("\n")[:2])
        cause = f"{type(error).__name__}: {first[:300]}"
    return at_line(number, source, cause)


def at_line(number: int | None, source: str, cause: str) -> str:
    lines = source.split("\n")
    if not number or number > len(lines):
        return cause
    return f"Line {number}, `{lines[number - 1].strip()[:120]}`: {cause}"


class Inert:
    """Stands for a library that a model has no use for, and for all that comes from it."""

    def __getattr__(self, name: str) -> "Inert":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *given: Any, **named: Any) -> "Inert":
        return self

    def __getitem__(self, key: Any) -> "Inert":
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __enter__(self) -> "Inert":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __iter__(self) -> Any:
        return iter((self, self))

    def __repr__(self) -> str:
        return "(something from a library that a model may not use)"


def safe_builtins() -> dict[str, Any]:
    kept = {name: value for name, value in vars(builtins).items() if name not in _WITHHELD}
    return kept | {"__import__": _import, "print": Inert()}


def _import(name: str, *given: Any, **named: Any) -> Any:
    root, dot, rest = name.partition(".")
    if (root := FORMER_NAMES.get(root, root)) in LIBRARIES:
        return builtins.__import__(root + dot + rest, *given, **named)
    return Inert()


def check_source(tree: ast.Module, source: str) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if _is_internal(name):
                fault = f"A model may not use the internal name `{name}`."
            case ast.ImportFrom(names=names) if any(_is_internal(one.name) for one in names):
                fault = "A model may not import a library's internal names."
            case ast.Name(id=name) if name.startswith("__") and name != "__name__":
                fault = f"A model may not use the internal name `{name}`."
            case ast.Attribute(attr=name, ctx=ast.Store() | ast.Del()) if name not in _ASSIGNABLE:
                fault = "A model may not set attributes."
            case ast.ClassDef():
                fault = "A model may not define classes. Write a function `build(data)`."
            case _:
                continue
        raise InputError(at_line(getattr(node, "lineno", None), source, fault))


def _is_internal(name: str) -> bool:
    return name in _INTERNALS or (name.startswith("_") and name != "__version__")


def check_recall(tree: ast.Module, data: Dataset) -> None:
    """Refuse source whose lists hold most of the measured values, even rounded or reordered."""
    listed = []
    for node in ast.walk(tree):
        if isinstance(node, ast.List | ast.Tuple | ast.Dict):
            items = node.values if isinstance(node, ast.Dict) else node.elts
            numbers = [number for item in items if (number := literal_number(item)) is not None]
            if len(numbers) < 3 or np.ptp(np.diff(numbers)) > 1e-9:  # not a regular grid
                listed += numbers
    if len(listed) < FEWEST_RECALLED:
        return
    known = np.unique(listed)
    for column, values in zip(data.outcomes, data.y.T, strict=True):
        distinct = np.unique(values if column.kind == "real" else values[values > USUAL_NUMBERS])
        if FEWEST_RECALLED <= len(distinct) <= 10 * len(known):
            gaps = np.array([np.abs(known - value).min() for value in distinct])
            if np.mean(gaps <= 0.03 * values.std()) >= 0.8:
                raise InputError(
                    f"It has the measured values of {column.name!r} written into it. "
                    "The outcome may appear only as `observed=`."
                )


def literal_number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(int(value) | float(value)) if abs(value) < 1e300:
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))) if value < 1e300:
            return -float(value)
    return None
