"""Python source, read without running it: templates, their gaps, and the code in a reply."""

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass, replace
from typing import TypeGuard

from boxlab.errors import InputError
from boxlab.text import code_blocks

MAX_CODE_CHARACTERS = 200_000
LIBRARIES = ("math", "numpy", "sympy", "scipy")

_DEFINES_ANSWER = re.compile(r"^[ \t]*def\s+answer\s*\(", re.M)

_KINDS = {
    "number": ("float", "complex", "number"),
    "integer": ("int", "integer"),
    "text": ("str", "string"),
    "boolean": ("bool", "boolean"),
    "expression": ("expr", "expression"),
    "interval": ("interval",),
    "list": ("list", "ndarray"),
    "tuple": ("tuple", "tuples"),
    "set": ("set", "frozenset", "finiteset"),
}
_KIND_OF = {word: kind for kind, words in _KINDS.items() for word in words}
_OUTPUTS = re.compile(r"^\s*(outputs?|returns?):?\s*$", re.I | re.M)
_DECLARATION = re.compile(r"^[ \t]*(\w+(?:[ \t]*,[ \t]*\w+)*)[ \t]*:[ \t]*(?:an? )?(.*)", re.M)


def parse(source: str, what: str) -> ast.Module:
    if len(source) > MAX_CODE_CHARACTERS:
        raise InputError(f"{what} has more than {MAX_CODE_CHARACTERS:,} characters, the limit.")
    try:
        with warnings.catch_warnings(action="ignore"):  # LaTeX in a docstring
            return ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{what} is not Python: {error.msg}, on line {error.lineno}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise InputError(f"{what} is nested too deeply, or is not text.") from None


def answer_function(source: str, what: str = "The template") -> ast.FunctionDef:
    for node in reversed(parse(source, what).body):
        if isinstance(node, ast.FunctionDef) and node.name == "answer":
            return node
    raise InputError(f"{what} does not define the function `answer`.")


def parameters(function: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]


def gaps(function: ast.FunctionDef) -> list[ast.stmt]:
    """The statements that assign or return `...` or `[...]`."""
    statements = (node for node in ast.walk(function) if _holds_a_value(node))
    return sorted((s for s in statements if _is_gap(s.value)), key=lambda node: node.lineno)


def _holds_a_value(node: ast.AST) -> TypeGuard[ast.Assign | ast.AnnAssign | ast.Return]:
    return isinstance(node, ast.Assign | ast.AnnAssign | ast.Return)


def _is_gap(node: ast.expr | None) -> bool:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return bool(node.elts) and all(map(_is_gap, node.elts))
    return isinstance(node, ast.Constant) and node.value is ...


def fill(template: str, filling: str) -> str:
    """The template with `filling` in place of its gaps."""
    if not (found := gaps(answer_function(template))):
        raise InputError("The template has no `...` for the answer code to fill.")
    lines = template.split("\n")
    for gap in reversed(found):
        del lines[gap.lineno - 1 : gap.end_lineno]
    first = found[0]
    margin = template.split("\n")[first.lineno - 1][: first.col_offset]
    lines.insert(first.lineno - 1, textwrap.indent(textwrap.dedent(filling).strip("\n"), margin))
    return "\n".join(lines)


def defines_answer(text: str) -> bool:
    return bool(_DEFINES_ANSWER.search(text))


def check_fit(code: str, template: str) -> None:
    """Raises `InputError` unless the code is the template's function with no gap left."""
    function = answer_function(code, "The code")
    expected, found = parameters(answer_function(template)), parameters(function)
    if found != expected:
        raise InputError(
            f"The code defines answer({', '.join(found)}), "
            f"but the template has answer({', '.join(expected)})."
        )
    if left := gaps(function):
        raise InputError(f"Line {left[0].lineno} of the code still has the template's `...`.")


def other_imports(code: str) -> list[str]:
    """The packages that it imports besides `LIBRARIES`."""
    names = set()
    for node in ast.walk(parse(code, "The code")):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module or ".")
    return sorted({name.partition(".")[0] for name in names} - set(LIBRARIES))


def code_in(reply: str) -> str | None:
    """The last fenced block that defines `answer`; failing that, the last block or bare code."""
    blocks = [block.code for block in code_blocks(reply)]
    if answers := [block for block in blocks if defines_answer(block)]:
        return answers[-1]
    if defines_answer(reply):
        return textwrap.dedent(reply.replace("\r\n", "\n").removeprefix("\ufeff")).strip("\n")
    return blocks[-1] if blocks else None


@dataclass(frozen=True)
class Shape:
    """A tuple has a shape for each item, and a list or a set has one for all, if it is known."""

    kind: str = "any"
    items: tuple["Shape", ...] = ()
    name: str = ""

    def item(self, place: int) -> "Shape":
        if self.kind != "tuple":
            place = 0
        return self.items[place] if place < len(self.items) else Shape()

    def __str__(self) -> str:
        return f"{self.kind}[{', '.join(map(str, self.items))}]" if self.items else self.kind


def declared_shape(template: str) -> Shape:
    function = answer_function(template)
    outputs = _OUTPUTS.split(ast.get_docstring(function) or "")[-1]
    types: dict[str, str] = {}
    for names, text in _DECLARATION.findall(outputs):
        types = {name.strip(): text for name in names.split(",")} | types

    def shape_of(node: ast.expr | None) -> Shape:
        if isinstance(node, ast.Tuple):
            return Shape("tuple", tuple(map(shape_of, node.elts)))
        if isinstance(node, ast.Name):
            return replace(_read_type(types.get(node.id, "")), name=node.id)
        return Shape()

    last = function.body[-1]
    return shape_of(last.value if isinstance(last, ast.Return) else None)


def _read_type(text: str) -> Shape:
    """From the type that opens a description, such as "list[float], the energies"."""
    depth, end = 0, len(text)
    for place, letter in enumerate(text):
        depth += (letter == "[") - (letter == "]")
        if not depth and not (letter.isalnum() or letter in "._]"):
            end = place
            break
    if re.match(r"\s*(\||or\b)", text[end:]):
        return Shape()
    try:
        statement = parse(text[:end].rstrip(".") or "None", "The type").body[0]
    except InputError:
        return Shape()
    return _annotated(statement.value) if isinstance(statement, ast.Expr) else Shape()


def _annotated(node: ast.expr) -> Shape:
    if isinstance(node, ast.Tuple):
        return Shape("tuple", tuple(map(_annotated, node.elts)))
    if not isinstance(node, ast.Subscript):
        return Shape(_KIND_OF.get(ast.unparse(node).rpartition(".")[2].lower(), "any"))
    kind, inner = _annotated(node.value).kind, _annotated(node.slice)
    if kind != "tuple":
        return Shape(kind, (inner,)) if kind in ("list", "set") else Shape()
    if ast.unparse(node.slice).endswith("...)") or not isinstance(node.slice, ast.Tuple):
        return Shape("list", (inner.item(0) if isinstance(node.slice, ast.Tuple) else inner,))
    return inner
