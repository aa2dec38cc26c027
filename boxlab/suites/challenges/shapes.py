"""What a template says that its function returns, read from its `return` and its docstring."""

import ast
import re
from dataclasses import dataclass, replace

from boxlab.errors import InputError
from boxlab.suites.challenges.source import answer_function, parse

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
