"""Any program that the Apprentice accepts, as a plain `build(data)` in today's PyMC.

Language models also write bare scripts and other functions, use names that they never define,
spell things as older PyMC did, and go on to sample. The program is only parsed, never run.
"""

import ast
import builtins
import re
from collections.abc import Iterator

from boxlab.core.data import Dataset

_USES_THE_MODEL = re.compile(
    r"pm\.(sample\w*|fit|find_MAP|set_data|compute_log_likelihood|model_to_graphviz)"
)
_IMPORTS = {
    "math": "import math",
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pm": "import pymc as pm",
    "pytensor": "import pytensor",
    "stats": "from scipy import stats",
    **{name: f"import pytensor.tensor as {name}" for name in ("pt", "tt", "at")},
    **{name: f"from typing import {name}" for name in ("Any", "Dict", "Tuple")},
}
_ONLY_DRAWS = re.compile(r"(import|from) (arviz|matplotlib|seaborn)\b")
_FRAME_ATTRIBUTES = {"values", "to_numpy", "iloc", "loc", "unique", "nunique", "cat", "columns"}
_TENSOR_FUNCTIONS = ("pow", "power", "square", "softplus", "expm1", "log1p", "log10", "expit")
_SPELLINGS = {
    "pm.MutableData": "pm.Data",
    "pm.ConstantData": "pm.Data",
    "pm.Lognormal": "pm.LogNormal",
    "pm.invlogit": "pm.math.invlogit",
    "pm.logit": "pm.math.logit",
    "pm.math.abs_": "pt.abs",
    "pm.math.logistic": "pt.sigmoid",
    "pm.math.pi": "np.pi",
    **{f"pm.math.{name}": f"pt.{name}" for name in (*_TENSOR_FUNCTIONS, "sign", "arctan")},
}
_KEYWORDS = {"sd": "sigma", "testval": "initval", "coords_mutable": "coords"}


def standalone(source: str, data: Dataset) -> str | None:
    """The text itself where it needs no change. None for what is no PyMC program."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    if not any(map(_is_model, ast.walk(tree))):
        return None
    before = ast.dump(tree)
    tree = _Respelled().visit(tree)
    builder = _builder(tree)
    imports = [s for s in tree.body if isinstance(s, ast.Import | ast.ImportFrom)]
    others = [s for s in tree.body if s not in imports and s is not builder]
    if builder is not None:  # from its first call on, a script only shows its function off
        calls = [i for i, s in enumerate(others) if builder.name in _used(s)]
        end = calls[0] if calls else len(others)
        others = [s for i, s in enumerate(others) if i < end or isinstance(s, ast.FunctionDef)]
    if ast.dump(tree) == before and _is_plain(tree, builder):
        return source

    body = _until_used(others + (builder.body if builder else []))[0]
    body = [*_parsed(_arguments(builder, data, _wants_frame(tree, builder))), *body]
    body += _parsed([f"return {_model_name(body)}"])
    lines = [text for text in map(ast.unparse, imports) if not _ONLY_DRAWS.match(text)]
    (build,) = _parsed(["def build(data): pass"])
    assert isinstance(build, ast.FunctionDef)
    build.body = body
    missing = _undefined(ast.Module([*_parsed(lines), build], []))
    build.body[:0] = _parsed(_columns(missing, data))
    missing = _undefined(ast.Module([*_parsed(lines), build], []))
    lines += [line for name, line in _IMPORTS.items() if name in missing]
    return "\n".join([*lines, "", "", ast.unparse(ast.fix_missing_locations(build)), ""])


class _Respelled(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if spelling := _SPELLINGS.get(ast.unparse(node)):
            return ast.parse(spelling, mode="eval").body
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        called = ast.unparse(node.func)
        if called == "pd.read_csv":
            return ast.parse("pd.DataFrame(data)", mode="eval").body
        if called.startswith("pm.") or called.endswith(".add_coord"):
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "mutable"]
            for keyword in node.keywords:
                if _KEYWORDS.get(str(keyword.arg)) not in (None, *(k.arg for k in node.keywords)):
                    keyword.arg = _KEYWORDS[str(keyword.arg)]
        return node


def _parsed(lines: Iterator[str] | list[str]) -> list[ast.stmt]:
    return ast.parse("\n".join(lines)).body


def _is_model(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "Model"


def _uses_the_model(tree: ast.AST) -> bool:
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return any(_USES_THE_MODEL.fullmatch(ast.unparse(call.func)) for call in calls)


def _builder(tree: ast.Module) -> ast.FunctionDef | None:
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    making = [function for function in functions if any(map(_is_model, ast.walk(function)))]
    usual = [function for function in making if function.name in ("build", "gen_model")]
    return next(reversed(usual or making), None)


def _is_plain(tree: ast.Module, builder: ast.FunctionDef | None) -> bool:
    if builder is None or builder.name != "build" or len(builder.args.args) != 1:
        return False
    last, definitions = builder.body[-1], (ast.Import, ast.ImportFrom, ast.FunctionDef)
    return (
        isinstance(last, ast.Return)
        and isinstance(last.value, ast.Name)
        and all(isinstance(statement, definitions) for statement in tree.body)
        and not (_uses_the_model(tree) or _undefined(tree) or _wants_frame(tree, builder))
    )


def _wants_frame(tree: ast.Module, builder: ast.FunctionDef | None) -> bool:
    if builder is None or builder.name != "build":
        return True
    tables = [argument.arg for argument in builder.args.args[:1]]
    return any(
        node.attr in _FRAME_ATTRIBUTES - {"unique"}
        or (ast.unparse(node.value) in tables and not hasattr(dict, node.attr))
        or (node.attr == "unique" and ast.unparse(node.value) != "np")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
    )


def _until_used(body: list[ast.stmt]) -> tuple[list[ast.stmt], bool]:
    """The statements before the first that samples or returns, and whether there is one."""
    for place, statement in enumerate(body):
        if isinstance(statement, ast.With):
            statement.body, is_cut = _until_used(statement.body)
            if is_cut:
                return body[: place + bool(statement.body)], True
        elif isinstance(statement, ast.Return) or (
            not isinstance(statement, ast.FunctionDef) and _uses_the_model(statement)
        ):
            return body[:place], True
    return body, False


def _model_name(body: list[ast.stmt]) -> str:
    """Of the last model that is made. One without a name is given one."""
    name = "model"
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, ast.withitem) and _is_model(node.context_expr):
            node.optional_vars = node.optional_vars or ast.Name("model", ast.Store())
            name = ast.unparse(node.optional_vars)
        elif isinstance(node, ast.Assign) and _is_model(node.value):
            name = ast.unparse(node.targets[0])
    return name


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")


def _arguments(builder: ast.FunctionDef | None, data: Dataset, as_frame: bool) -> Iterator[str]:
    """Assignments to the function's parameters: the table, or a column each."""
    table = "pd.DataFrame(data)" if as_frame else "data"
    if builder is None:
        yield f"data = {table}"
        return
    names, defaults = [argument.arg for argument in builder.args.args], builder.args.defaults
    required = names[: len(names) - len(defaults)]
    columns = {_identifier(c.name).lower(): c.name for c in data.inputs + data.outcomes}
    values = dict(zip(names[len(required) :], map(ast.unparse, defaults), strict=True))
    if required and all(name.lower() in columns for name in required):
        values |= {name: f"data[{columns[name.lower()]!r}]" for name in required}
    elif len(required) > 1:
        values |= {n: f"data[{c!r}]" for n, c in zip(required, columns.values(), strict=False)}
    elif names:
        values[names[0]] = table
    yield from (f"{name} = {value}" for name, value in values.items() if name != value)


def _columns(names: set[str], data: Dataset) -> Iterator[str]:
    """Assignments to those of `names` that stand for the table or for one of its columns."""
    sides = {"x": data.inputs, "y": data.outcomes}
    columns = {short: side[0].name for short, side in sides.items() if len(side) == 1}
    columns |= {_identifier(column.name): column.name for column in data.inputs + data.outcomes}
    for name in sorted(names - set(_IMPORTS)):
        if name in ("df", "observed_data"):
            yield f"{name} = pd.DataFrame(data)"
        elif name in columns:
            yield f"{name} = data[{columns[name]!r}]"


def _used(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _undefined(tree: ast.Module) -> set[str]:
    defined = set(dir(builtins))
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                defined.add(name)
            case ast.alias(name, alias):
                defined.add(alias or name.partition(".")[0])
    return _used(tree) - defined
