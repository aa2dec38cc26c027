"""Rewrites an accepted script as a module with `build(data)`, which plain PyMC can run."""

import ast
from typing import Any

from boxlab.core.data import Dataset

from .guard import FORMER_NAMES, LIBRARIES
from .memory import COLUMN, with_columns
from .running import (
    IMPORTS,
    PLOTTING_NAMES,
    TABLE_NAMES,
    argument_columns,
    builder_of,
    column_variables,
    names_in,
    needed,
)
from .spellings import MATH, RENAMED, STOPS

_IMPORTS = (ast.Import, ast.ImportFrom)


def standalone(source: str, data: Dataset, as_frame: bool) -> str:
    """Source that needs no change keeps its comments and layout."""
    tree = ast.parse(source)
    before, builder = ast.dump(tree), builder_of(tree)
    tree = ast.Module(needed(tree), []) if builder else with_columns(tree, data)
    body = _Tidier(in_build=builder is None).visit(tree).body
    table = "pd.DataFrame(data)" if as_frame else "data"
    if builder is None:
        steps = [statement for statement in body if not isinstance(statement, _IMPORTS)]
        unset = _unset_names(tree)
        given = dict.fromkeys(TABLE_NAMES, table)
        given = {one: f"data[{name!r}]" for one, name in column_variables(data).items()} | given
        lines = [f"{name} = {value}" for name, value in given.items() if name in unset - {value}]
        function: Any = _parsed("def build(data): pass")[0]
        function.body = _returning(
            _parsed("\n".join(["columns = data"] * _pastes(tree) + lines)) + steps
        )
        body = [*(statement for statement in body if statement not in steps), function]
    else:
        builder.body = _returning(builder.body)
        names = argument_columns(builder, data)
        arguments = ", ".join(table if name is None else f"data[{name!r}]" for name in names)
        if builder.name != "build" or arguments != "data":
            builder.name = "build_model" if builder.name == "build" else builder.name
            body += _parsed(f"def build(data): return {builder.name}({arguments})")
    unset = _unset_names(ast.Module(body, []))
    imports = _parsed("\n".join(line for name, line in IMPORTS.items() if name in unset))
    future = [one for one in body if isinstance(one, ast.ImportFrom) and one.module == "__future__"]
    tree = ast.Module([*future, *imports, *(one for one in body if one not in future)], [])
    return (
        source if ast.dump(tree) == before else ast.unparse(ast.fix_missing_locations(tree)) + "\n"
    )


class _Tidier(ast.NodeTransformer):
    """Modern spellings, no plots, and nothing from the first use of the model on."""

    def __init__(self, in_build: bool) -> None:
        self._in_build, self._idle = in_build, set(PLOTTING_NAMES)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(body := getattr(node, "body", None), list):
            stops = [place for place, statement in enumerate(body) if _samples(statement)]
            if stops:  # a `with` block may still have the model before its own stop
                del body[stops[0] + isinstance(body[stops[0]], ast.With | ast.Try) :]
        super().generic_visit(node)
        if isinstance(body, list) and not body:
            body.append(ast.Pass())
        return node

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Import() | ast.ImportFrom():
                return self._import(node)
            case ast.Expr() | ast.Assign() | ast.AugAssign() if _variables(node) & self._idle:
                self._idle |= _variables(node, ast.Store)
                return None
            case ast.Call(ast.Name(name), [column]) if name == COLUMN:
                return ast.parse(f"columns[{ast.unparse(column)}].tolist()", mode="eval").body
            case ast.Call(ast.Attribute(attr="read_csv")) if self._in_build:
                return ast.parse("pd.DataFrame(data)", mode="eval").body
            case ast.Call(function):
                self._keywords(node, names_in(function))
            case ast.Attribute(attr="MutableData" | "ConstantData"):
                node.attr = "Data"
            case ast.Attribute(attr="Lognormal"):
                node.attr = "LogNormal"
            case ast.Attribute(ast.Name("pm"), "invlogit" | "logit"):
                node.value = ast.Attribute(node.value, "math")
            case ast.Attribute(ast.Attribute(attr="math"), name) if name in MATH:
                modern = {"abs_": "abs", "logistic": "sigmoid"}.get(name, name)
                return ast.Attribute(ast.Name("np" if name == "pi" else "pt", ast.Load()), modern)
        return self.generic_visit(node)

    def _keywords(self, call: ast.Call, names: set[str]) -> None:
        call.keywords = [keyword for keyword in call.keywords if keyword.arg != "mutable"]
        given = {keyword.arg for keyword in call.keywords}
        for keyword in list(call.keywords):
            if "pm" in names and keyword.arg in RENAMED:
                keyword.arg = RENAMED[keyword.arg]
            elif keyword.arg == "coords_mutable" and "coords" in given:
                call.keywords.remove(keyword)
                coords = next(one for one in call.keywords if one.arg == "coords")
                coords.value = ast.Dict([None, None], [coords.value, keyword.value])
            elif keyword.arg == "coords_mutable":
                keyword.arg = "coords"
            elif "observed" in given and keyword.arg == "shape" and not _variables(keyword):
                call.keywords.remove(keyword)

    def _import(self, node: ast.Import | ast.ImportFrom) -> ast.AST | None:
        kept = []
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else node.module or ""
            root, dot, rest = module.partition(".")
            if (modern := FORMER_NAMES.get(root, root)) not in LIBRARIES:
                self._idle.add(alias.asname or alias.name.partition(".")[0])
                continue
            kept.append(alias)
            if isinstance(node, ast.ImportFrom):
                node.module = modern + dot + rest
            elif modern != root:
                alias.name, alias.asname = modern + dot + rest, alias.asname or root
        node.names = kept
        return node if kept else None


def _samples(statement: ast.stmt) -> bool:
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    return not isinstance(statement, ast.FunctionDef) and any(
        names_in(call) & set(STOPS) and names_in(call) <= {"pm", "pymc", *STOPS} for call in calls
    )


def _returning(body: list[ast.stmt]) -> list[ast.stmt]:
    """The same statements, ending with the return of the last model that they make."""
    name = None
    for node in (part for statement in body for part in ast.walk(statement)):
        match node:
            case ast.withitem(ast.Call(function), target) if "Model" in names_in(function):
                node.optional_vars = target = target or ast.Name("model", ast.Store())
                name = ast.unparse(target)
            case ast.Assign([target], ast.Call(function)) if "Model" in names_in(function):
                name = ast.unparse(target)
    if name is None:
        return body
    block = body[-1].body if isinstance(body[-1], ast.With) else body
    if isinstance(block[-1], ast.Return):
        block.pop()
    return [*body, *_parsed(f"return {name}")]


def _pastes(tree: ast.Module) -> bool:
    return "columns" in _unset_names(tree)


def _variables(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, context)}


def _unset_names(tree: ast.Module) -> set[str]:
    """Those that are read on a line before any that sets them."""
    defined, unset = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            defined.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            defined.add(node.arg)
    for statement in tree.body:
        stored = _variables(statement, ast.Store)
        simple = isinstance(statement, ast.Assign)
        unset |= _variables(statement) - defined - (set() if simple else stored)
        defined |= stored
    return unset


def _parsed(code: str) -> list[ast.stmt]:
    return ast.parse(code).body
