"""An expression as an immutable tree, and its text."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Integral
from typing import Any

from boxlab.errors import InputError

MOST_NODES = 5000
DEEPEST = 80
MOST_DIGITS = 1000  # of a number, and also its largest power of ten

# These take (body, variable, low, high), and bind the variable in the body.
BINDERS = ("Sum", "Product", "Integral")
_CONSTANTS = {"imaginary": "1j", "infinity": "sp.oo"}
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)
_BINDING = {"add": _SUM, "mul": _PRODUCT, "div": _PRODUCT, "neg": _SIGN, "pow": _POWER}


class ExpressionError(InputError):
    """Text or data outside the grammar. `position` is the index of the fault in a text."""

    def __init__(self, message: str, position: int | None = None) -> None:
        super().__init__(message)
        self.position = position


@dataclass(frozen=True, repr=False)
class Expression:
    """`op` applied to `args`.

    The leaves are `integer` and `decimal` (never negative), `symbol`, `pi`, `imaginary` and
    `infinity`. The others are `add`, `mul`, `div`, `neg`, `pow`, a function's name, one of
    `BINDERS`, or `unknown`: an arbitrary function whose name is `value`. Whoever builds a tree may
    note a symbol's `meaning`, such as a parameter's prior.
    """

    op: str
    args: tuple["Expression", ...] = ()
    value: Any = None
    meaning: Any = field(default=None, compare=False)
    size: int = field(init=False, compare=False)  # the number of nodes
    depth: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        size = depth = 0
        for arg in self.args:
            size, depth = size + arg.size, max(depth, arg.depth)
        vars(self).update(size=size + 1, depth=depth + 1)
        if self.size > MOST_NODES:
            raise ExpressionError(f"An expression may have at most {MOST_NODES} parts.")
        if self.depth > DEEPEST:
            raise ExpressionError(f"An expression may be nested at most {DEEPEST} deep.")

    @cached_property
    def symbols(self) -> tuple[str, ...]:
        """The names of the free symbols, sorted."""
        if self.op == "symbol":
            return (self.value,)
        if self.op in BINDERS:
            body, variable, low, high = self.args
            return tuple(sorted({*body.symbols} - {variable.value} | {*low.symbols, *high.symbols}))
        return tuple(sorted({name for arg in self.args for name in arg.symbols}))

    def walk(self) -> Iterator["Expression"]:
        """Every node, parents first, from left to right."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(node.args))

    def with_args(self, *args: "Expression") -> "Expression":
        return Expression(self.op, args, self.value, self.meaning)

    def map(self, change: Callable[["Expression"], "Expression"]) -> "Expression":
        """Apply `change` to every node, children first."""
        return change(self.with_args(*[arg.map(change) for arg in self.args]))

    def substitute(self, values: Mapping[str, "Expression | float"]) -> "Expression":
        """Replace free symbols, all at once."""
        if self.op == "symbol" and self.value in values:
            return _lifted(values[self.value])
        if self.op in BINDERS:
            body, variable, *limits = self.args
            free = {name: values[name] for name in body.symbols if name in values}
            taken = {name for new in free.values() for name in getattr(new, "symbols", ())}
            fresh = variable.value
            while fresh in taken or (fresh != variable.value and fresh in body.symbols):
                fresh += "_"
            body = body.substitute(free | {variable.value: symbol(fresh)})
            return self.with_args(body, symbol(fresh), *[end.substitute(values) for end in limits])
        return self.with_args(*[arg.substitute(values) for arg in self.args])

    def rename(self, names: Mapping[str, str]) -> "Expression":
        return self.substitute({old: symbol(new) for old, new in names.items()})

    def __add__(self, other: "Expression | float") -> "Expression":
        return chain("add", self, other)

    def __sub__(self, other: "Expression | float") -> "Expression":
        return chain("add", self, -_lifted(other))

    def __mul__(self, other: "Expression | float") -> "Expression":
        return chain("mul", self, other)

    def __truediv__(self, other: "Expression | float") -> "Expression":
        return Expression("div", (self, _lifted(other)))

    def __pow__(self, other: "Expression | float") -> "Expression":
        return Expression("pow", (self, _lifted(other)))

    def __neg__(self) -> "Expression":
        return Expression("neg", (self,))

    def text(self, spell: Callable[[str], str], space: str = "") -> str:
        """`spell` gives the name of each function, and of pi. `space` goes round `*`, `/`, `**`."""
        return _text(self, spell, space)

    def __str__(self) -> str:
        taken = {name: "np.pi" if name == "pi" else f"sp.{name}" for name in self.symbols}
        return self.text(lambda name: taken.get(name, name))

    def __repr__(self) -> str:
        return f"Expression({str(self)!r})"


def symbol(name: str, meaning: Any = None) -> Expression:
    return Expression("symbol", value=name, meaning=meaning)


def number(value: float | Decimal) -> Expression:
    """An integer is exact. Anything else is a decimal: a constant that may have been rounded."""
    if isinstance(value, Integral):
        if abs(int(value)) >= 10**MOST_DIGITS:
            raise ExpressionError(f"A number may have at most {MOST_DIGITS} digits.")
        leaf = Expression("integer", value=abs(int(value)))
    else:
        exact = value if isinstance(value, Decimal) else Decimal(repr(float(value)))
        if not exact.is_finite():
            raise ExpressionError(f"{value} is not a finite number.")
        if max(len(exact.as_tuple().digits), math.fabs(exact.adjusted())) > MOST_DIGITS:
            raise ExpressionError(
                f"A number may have at most {MOST_DIGITS} digits, and must lie between "
                f"1e-{MOST_DIGITS} and 1e{MOST_DIGITS}."
            )
        leaf = Expression("decimal", value=exact.copy_abs())
    return apply("neg", leaf) if value < 0 else leaf


def apply(op: str, *args: Expression) -> Expression:
    return args[0] if op in ("add", "mul") and len(args) == 1 else Expression(op, args)


def chain(op: str, *args: Expression | float) -> Expression:
    """One sum or product, into which those among `args` are merged."""
    parts = (each.args if each.op == op else [each] for each in map(_lifted, args))
    return apply(op, *[each for part in parts for each in part])


def _lifted(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else number(value)


def _text(node: Expression, spell: Callable[[str], str], space: str, least: int = _SUM) -> str:
    """In brackets if it binds less tightly than `least`."""

    def inner(arg: Expression, least: int = _SUM) -> str:
        return _text(arg, spell, space, least)

    first, rest = node.args[:1], node.args[1:]
    match node.op:
        case "symbol" | "integer":
            text = str(node.value)
        case "decimal":
            text = str(node.value).lower().replace("e+", "e")
            text += ".0" if text.isdigit() else ""
        case "pi":
            text = spell("pi")
        case name if name in _CONSTANTS:
            text = _CONSTANTS[name]
        case "add":
            text = inner(first[0], _PRODUCT)
            for term in rest:
                sign, shown = (" - ", term.args[0]) if term.op == "neg" else (" + ", term)
                text += sign + inner(shown, _PRODUCT)
        case "mul" | "div":
            nested = node.op == first[0].op == "mul"
            parts = [inner(first[0], _SIGN if nested else _PRODUCT)]
            parts += [inner(factor, _POWER) for factor in rest]
            text = f"{space}{'*' if node.op == 'mul' else '/'}{space}".join(parts)
        case "neg":
            text = "-" + inner(first[0], _POWER)
        case "pow":
            text = f"{inner(first[0], _ATOM)}{space}**{space}{inner(rest[0], _ATOM)}"
        case name:
            text = f"{node.value or spell(name)}({', '.join([inner(arg) for arg in node.args])})"
    return f"({text})" if _BINDING.get(node.op, _ATOM) < least else text
