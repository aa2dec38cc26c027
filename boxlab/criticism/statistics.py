"""Test statistics that a language model wrote: found in its reply, and run in the sandbox."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.process.sandbox import Limits, run_code
from boxlab.process.wire import pack
from boxlab.text import tidy

MODULES = ("numpy", "scipy", "math", "statistics", "itertools", "collections")

_LONGEST_REPLY = 30_000  # characters
_MOST_FIGURES = 10  # numbers of two or more significant digits
_LONGEST_TEXT = 40  # characters in a string that is no column's name
_FENCE = re.compile(r"```[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
_OUTSIDE = {"open", "eval", "exec", "globals", "vars", "getattr", "compile"}
_DRIVER = Path(__file__).with_name("driver.py")


class Refused(Exception):
    """Its message goes back to the language model."""


@dataclass(frozen=True)
class Statistic:
    name: str
    meaning: str
    source: str  # the function, after the reply's imports, constants and helpers
    columns: frozenset[str]  # the strings in it

    def values(self, data: Dataset, tables: Floats, seconds: float) -> Floats:
        """Its value for each of `tables`, which take the place of the data's outcomes."""
        _check(self.source, {column.name for column in data.inputs + data.outcomes})
        inputs = {
            "source": self.source,
            "name": self.name,
            "columns": [(c.name, c.kind != "real") for c in data.inputs + data.outcomes],
            "arrays": [pack(np.asarray(values))["$array"] for values in (data.x, tables)],
        }
        outcome = run_code(_DRIVER.read_text(encoding="utf-8"), Limits(seconds), inputs=inputs)
        if outcome.verdict == "timeout":
            raise Refused(f"It took over {seconds:g} s for {len(tables)} tables.")
        if not outcome.ok:
            raise Refused(tidy(outcome.detail)[:300])
        found = outcome.result
        if not (isinstance(found, list) and [type(v) for v in found] == [float] * len(tables)):
            raise Refused("It must return one number.")
        return np.array(found)


def statistics_in(reply: str) -> list[Statistic]:
    """Nothing is run here."""
    blocks = [textwrap.dedent(block) for block in _FENCE.findall(reply[:_LONGEST_REPLY])]
    code = "\n".join(block for block in blocks if re.search(r"^(def|import|from) ", block, re.M))
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code or reply[:_LONGEST_REPLY]).body
        found = _functions(body)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Refused(f"It is not a block of Python code ({error}).") from None
    if not found:
        raise Refused("It defines no function of `data`.")
    return found


def _functions(body: list[ast.stmt]) -> list[Statistic]:
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    defined: dict[str, ast.stmt] = {}
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                defined[name] = node
    found = []
    for name, node in defined.items():
        if not isinstance(node, ast.FunctionDef) or name.startswith("_"):
            continue
        if len(node.args.args) - len(node.args.defaults) != 1:
            continue
        needed = [name]
        for used in needed:  # grows as it goes
            names = {n.id for n in ast.walk(defined[used]) if isinstance(n, ast.Name)}
            needed += sorted(names.intersection(defined).difference(needed))
        module = ast.Module([*imports, *(n for key, n in defined.items() if key in needed)], [])
        meaning = tidy((ast.get_docstring(node) or "").split("\n")[0]).rstrip(".")[:160]
        strings = frozenset(value for value in _constants(module) if isinstance(value, str))
        found.append(Statistic(name, meaning, ast.unparse(module), strings))
    return found


def _constants(tree: ast.AST) -> list[object]:
    nodes = list(ast.walk(tree))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    return [n.value for n in nodes if isinstance(n, ast.Constant) and id(n) not in docstrings]


def _check(source: str, columns: set[str]) -> None:
    """Keeps a statistic a function of its table. The sandbox, not this, keeps the machine safe."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        match node:
            case ast.Import(aliases):
                wrong = [alias.name for alias in aliases if alias.name.split(".")[0] not in MODULES]
            case ast.ImportFrom(module):
                wrong = [str(module)] * (str(module).split(".")[0] not in MODULES)
            case ast.Name(name):
                wrong = [name] * (name in _OUTSIDE or name.startswith("__"))
            case ast.Attribute(_, name):
                wrong = [name] * name.startswith("__")
            case _:
                wrong = []
        if wrong:
            raise Refused(f"It may not use {wrong[0]}.")
    constants = _constants(tree)
    numbers = [value for value in constants if isinstance(value, int | float)]
    figures = {n for n in numbers if len(repr(n).split("e")[0].replace(".", "").strip("0")) > 1}
    texts = [c for c in constants if isinstance(c, str | bytes) and c not in columns]
    is_long = any(len(text) > _LONGEST_TEXT for text in texts) or len(numbers) > 60
    if len(figures) > _MOST_FIGURES or is_long:
        raise Refused("It holds too many literal values. Work them out from `data`.")
