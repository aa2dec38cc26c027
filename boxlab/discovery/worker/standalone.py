"""A foreign program as a module that plain PyMC runs, without the allowances that scored it.

Those are spelled out in the source: its table, its missing imports, older names, and the stop at
its first sampler. What comes of that is run without them, and must have the same density.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm

from boxlab.core.data import Dataset, Floats
from boxlab.discovery.values import table
from boxlab.discovery.worker.densities import plain_densities
from boxlab.discovery.worker.guard import FILE_NAME, FORMER_NAMES, LIBRARIES, explain
from boxlab.discovery.worker.memory import COLUMN, with_columns
from boxlab.discovery.worker.program import Program
from boxlab.discovery.worker.running import (
    IMPORTS,
    MATH,
    PLOTTING_NAMES,
    RENAMED,
    STOPS,
    TABLE_NAMES,
    argument_columns,
    builder_of,
    column_variables,
    names_in,
    needed_statements,
)
from boxlab.discovery.worker.script import Script
from boxlab.discovery.worker.sites import find_sites
from boxlab.errors import InputError

# Names to which a model file gives a meaning of its own.
_RESERVED = {
    *("design", "outcome", "labels", "read_data", "cost", "constraint", "csv", "Path"),
    *("per_experiment", "per_group", "limits", "simulate", "utility"),
}
_CONTAINERS = ("Data", "MutableData", "ConstantData")
_MOVED = {"Lognormal": "pm.LogNormal", "invlogit": "pm.math.invlogit", "logit": "pm.math.logit"}
_IN_PYTENSOR = {"abs_": "abs", "logistic": "sigmoid"}


def standalone_source(script: Script, source: str, data: Dataset, draws: Floats) -> str:
    fault = ""
    for text in _versions(script, source, data):
        try:
            _require_same(script, text, data, draws)
        except Exception as error:  # noqa: BLE001  (a program can raise anything)
            fault = explain(error, text)
        else:
            return text
    raise InputError(fault)


def _versions(script: Script, source: str, data: Dataset) -> Iterator[str]:
    """As it was written, which keeps its comments, if that may do. Then rewritten."""
    tree = with_columns(ast.parse(source), data)
    builder = builder_of(tree)
    outside = [each for each in tree.body if not isinstance(each, ast.FunctionDef)]
    defined = {each.name for each in tree.body if isinstance(each, ast.FunctionDef)}
    if (
        builder
        and builder.name == "build"
        and needed_statements(tree) == tree.body
        and not names_in(tree) & {*STOPS, "read_csv", "random", "print", "__name__", COLUMN}
        and not _RESERVED & defined.union(*map(_bound, outside))
        and all(_root(each) in LIBRARIES for each in _imports(tree))
    ):
        yield "".join(f"{line}\n" for line in _missing_imports(tree)) + source
    yield _rewritten(tree, data, bool(script.runner.as_frame))


def _require_same(script: Script, text: str, data: Dataset, draws: Floats) -> None:
    namespace: dict[str, Any] = {"__name__": "model"}
    exec(compile(text, FILE_NAME, "exec", dont_inherit=True), namespace)
    if not isinstance(model := namespace["build"](table(data)), pm.Model):
        raise InputError("`build` gives no model.")
    densities = plain_densities(Program(model, find_sites(model, data)[0], len(data)))
    y = script.measured.observed(data.y)
    for point in draws:
        for ours, scored in zip(densities(point, y), script.densities(point, y), strict=True):
            if not np.allclose(ours, scored, 1e-7, 1e-7):
                raise InputError("Its density is not the one that was scored.")


def _rewritten(tree: ast.Module, data: Dataset, as_frame: bool) -> str:
    """All of it goes inside one `build(data)`, since any line may use the table."""
    builder, columns = builder_of(tree), _unused("columns", tree)
    given = f"pd.DataFrame({columns})" if as_frame else f"dict({columns})"
    body = [each for each in needed_statements(tree) if each is not builder]
    if builder:
        body += [*_arguments(builder, data, columns, given), *builder.body]
    imports, unusable = _usable_imports(tree)
    body = _Respeller(columns).visit(ast.Module(body, [])).body
    body = _returning(_pruned(body, unusable)[0], _unused("built", tree))

    names = [column.name for column in data.inputs + data.outcomes]
    opening = [f"{columns} = {{name: data[name] for name in {names!r}}}"]
    used = _read_before_set(body) - set().union(*map(_bound, imports))
    for variable, name in column_variables(data).items():
        if variable in used - {*IMPORTS, *TABLE_NAMES}:
            opening.append(f"{variable} = {columns}[{name!r}]")
    opening += [f"{name} = {given}" for name in TABLE_NAMES if name in used]
    if any("random" in names_in(each) for each in body):
        opening.append("np.random.seed(0)")
    module: Any = ast.parse("def build(data): pass")
    module.body[0].body = [*ast.parse("\n".join(opening)).body, *body]
    module.body[:0] = imports
    lines = dict.fromkeys([*map(ast.unparse, imports), *_missing_imports(module)])
    return "\n".join([*lines, "", "", ast.unparse(ast.fix_missing_locations(module.body[-1])), ""])


def _arguments(builder: ast.FunctionDef, data: Dataset, columns: str, given: str) -> list[ast.stmt]:
    """The values with which the function is called, as assignments."""
    signature = builder.args
    names = [each.arg for each in signature.posonlyargs + signature.args]
    values = dict(zip(names[::-1], map(ast.unparse, signature.defaults[::-1]), strict=False))
    for each, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        values[each.arg] = ast.unparse(default) if default else "None"
    for name, column in zip(names, argument_columns(builder, data), strict=False):
        values[name] = given if column is None else f"{columns}[{column!r}]"
    return ast.parse("\n".join(f"{name} = {value}" for name, value in values.items())).body


class _Respeller(ast.NodeTransformer):
    """What `lenient_pymc` and `Script` do while a program runs, done to its text."""

    def __init__(self, columns: str) -> None:
        self._columns = columns

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = _called(node)
        if name == "read_csv":
            return _expression(f"pd.DataFrame({self._columns})")
        if name == COLUMN:
            return _expression(f"{self._columns}[{ast.unparse(node.args[0])}].tolist()")
        keywords = {each.arg: each for each in node.keywords}
        dropped: Sequence[str] = ("shape", "size", "dims") if "observed" in keywords else ()
        if name in _CONTAINERS:
            node.func, dropped = _expression("pm.Data"), ("mutable", "dims", "coords", "shape")
        elif name == "add_coord":
            dropped = ("mutable",)
        elif name == "Model" and (mutable := keywords.get("coords_mutable")):
            if fixed := keywords.get("coords"):
                mutable.value = ast.Dict([None, None], [fixed.value, mutable.value])
                node.keywords.remove(fixed)
            mutable.arg = "coords"
        elif name == "Lognormal" or isinstance(getattr(pm, name, None), type):
            for each in node.keywords:
                each.arg = each.arg and RENAMED.get(each.arg, each.arg)
        node.keywords = [each for each in node.keywords if each.arg not in dropped]
        self.generic_visit(node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner, name = ast.unparse(node.value), node.attr
        if owner == "pm" and name in _MOVED:
            return _expression(_MOVED[name])
        if owner == "pm.math" and name in MATH and not hasattr(pm.math, name):
            return _expression("np.pi" if name == "pi" else f"pt.{_IN_PYTENSOR.get(name, name)}")
        self.generic_visit(node)
        return node


def _pruned(body: Sequence[ast.stmt], unusable: set[str]) -> tuple[list[ast.stmt], bool]:
    """Without imports, plots and prints, and up to the first sampler. Also whether there is one."""
    kept: list[ast.stmt] = []
    for each in body:
        stops = False
        match each:
            case ast.Import() | ast.ImportFrom() | ast.Global():
                continue
            case ast.If(ast.Compare(ast.Name("__name__"))):
                continue
            case ast.FunctionDef():
                each.body = _pruned(each.body, set(unusable))[0] or [ast.Pass()]
            case ast.With() if any(_read(item) & unusable for item in each.items):
                inner, stops = _pruned(each.body, unusable)
                kept += inner
                each = ast.Pass()
            case ast.With() | ast.If() | ast.For() | ast.Try():
                each.body, stops = _pruned(each.body, unusable)
                each.body = each.body or [ast.Pass()]
                stops &= not isinstance(each, ast.If)
            case _ if any(_samples(part) for part in ast.walk(each)):
                return kept, True
            case _ if _read(each) & unusable:
                unusable |= _bound(each)
                continue
        if not isinstance(each, ast.Pass):
            kept.append(each)
        if stops:
            return kept, True
    return kept, False


def _returning(body: list[ast.stmt], name: str) -> list[ast.stmt]:
    """The last model that it opens is the result, whatever it returned."""
    found = None
    for node in (part for each in body for part in _outside_functions(each)):
        match node:
            case ast.withitem(ast.Call() as call) if _called(call) == "Model":
                found = node.optional_vars = node.optional_vars or ast.Name(name, ast.Store())
            case ast.Assign([target], ast.Call() as call) if _called(call) == "Model":
                found = target
    if found is None:
        return body
    result = _expression(ast.unparse(found))
    for node in (part for each in body for part in _outside_functions(each)):
        if isinstance(node, ast.Return):
            node.value = result
    return body if isinstance(body[-1], ast.Return) else [*body, ast.Return(result)]


def _usable_imports(tree: ast.Module) -> tuple[list[ast.stmt], set[str]]:
    """Under today's names. Also the names that stand for what a model has no use for."""
    usable, unusable = list[ast.stmt](), {*PLOTTING_NAMES, "print"}
    for each in _imports(tree):
        root = _root(each)
        if (new := FORMER_NAMES.get(root, root)) not in LIBRARIES:
            unusable |= _bound(each)
        elif isinstance(each, ast.ImportFrom):
            usable.append(ast.ImportFrom(str(each.module).replace(root, new, 1), each.names, 0))
        else:
            (alias,) = each.names
            known_as = alias.asname or (root if new != root == alias.name else None)
            usable.append(ast.Import([ast.alias(alias.name.replace(root, new, 1), known_as)]))
    return usable, unusable


def _imports(tree: ast.AST) -> Iterator[ast.Import | ast.ImportFrom]:
    """Each of one library."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (ast.Import([alias]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node


def _root(node: ast.Import | ast.ImportFrom) -> str:
    return str(node.names[0].name if isinstance(node, ast.Import) else node.module).split(".")[0]


def _missing_imports(tree: ast.Module) -> list[str]:
    missing = _read(tree) - _bound(tree)
    return [statement for name, statement in IMPORTS.items() if name in missing]


def _read(node: ast.AST) -> set[str]:
    parts = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {part.id for part in parts if isinstance(part.ctx, ast.Load)}


def _bound(node: ast.AST) -> set[str]:
    names = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
            names.add(part.id)
        elif isinstance(part, ast.alias):
            names.add(part.asname or part.name.split(".")[0])
    return names


def _read_before_set(body: Sequence[ast.stmt]) -> set[str]:
    read, bound = set[str](), set[str]()
    for each in body:
        read |= _read(each) - bound
        bound |= _bound(each) if isinstance(each, ast.Assign) else set()
    return read


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.FunctionDef):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _outside_functions(child)


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _samples(node: ast.AST) -> bool:
    """A scaler's `fit` or a DataFrame's `sample` is no sampler."""
    if not (isinstance(node, ast.Call) and _called(node) in STOPS):
        return False
    return ast.unparse(node.func).rpartition(".")[0] in ("", "pm", "pymc", "pymc3", "pm3")


def _unused(name: str, tree: ast.AST) -> str:
    return _unused(f"{name}_", tree) if name in _read(tree) | _bound(tree) else name


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
