"""Formulas from text, by a fixed grammar. Nothing is evaluated, so nothing can run or hang.

formula = [name ["(" names ")"] "="] sum
sum     = product {("+" | "-") product}
product = signed {("*" | "/") signed}
signed  = ("+" | "-") signed | atom [superscript] [("**" | "^") signed]
atom    = number | name | function "(" sum {"," sum} ")" | "(" sum ")" | "√" atom"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from boxlab.errors import unknown_name
from boxlab.formulas.functions import FUNCTIONS, SPELLINGS
from boxlab.formulas.tree import (
    BINDERS,
    DEEPEST,
    MOST_DIGITS,
    Expression,
    ExpressionError,
    apply,
    number,
    symbol,
)

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_LOWER = str.maketrans(_RAISED + "⁻⁺", "0123456789-+")
_SIGNS = {
    **dict.fromkeys("-\u2212\u2010\u2011\u2012\u2013\u2014\uff0d", "-"),
    **dict.fromkeys("*\u00d7\u00b7\u22c5\u2217\u2219\u2022", "*"),
    **dict.fromkeys("/\u00f7\u2215\u2044", "/"),
    **{sign: sign for sign in "+^,=()[]{}√"},
}
_BLANK = re.compile(r"[\s\u200b\ufeff]*")
_NUMBER = re.compile(r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+\u2212]?[0-9]+)?")
_LETTER = rf"(?:[^\W{_RAISED}]|[\u0300-\u036f])"
_NAME = re.compile(rf"(?!\d){_LETTER}+(?:\.(?!\d){_LETTER}+)*")
_GOES_ON = re.compile(rf"{_LETTER}|\.(?!\d){_LETTER}")
_SUPERSCRIPT = re.compile(f"[⁻⁺]?[{_RAISED}]+")
_HINTS = {"\\": " Write plain text, not LaTeX.", "|": " Write abs(x).", "%": " Write mod(a, b)."}

LONGEST_TEXT = 20_000

_MODULE = re.compile(r"(?:np|numpy|math|cmath|sp|sym|sympy|mpmath|(?:scipy\.)?special)\.(?=\w+$)")
_LEFT_SIDE = re.compile(r"n(?:\(n(?:,n)*\))?=")
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_PI, _IMAGINARY, _TWO = Expression("pi"), Expression("imaginary"), number(2)
_MODULE_CONSTANTS = {
    **dict.fromkeys(("e", "E"), apply("exp", number(1))),
    **dict.fromkeys(("oo", "inf"), Expression("infinity")),
    "pi": _PI,
    "tau": apply("mul", _TWO, _PI),
    "I": _IMAGINARY,
}


class Token(NamedTuple):
    kind: str  # number, imaginary, name, superscript, end, or the sign itself
    text: str
    position: int


def fault(text: str, position: int, problem: str) -> ExpressionError:
    start = max(0, position - 20)
    near = " ".join(text[start : position + 20].split())
    where = f"character {position + 1} of {'…' * (start > 0) + near!r}"
    return ExpressionError(f"Cannot read the formula at {where}: {problem}", position)


def plain(name: str) -> str:
    """One spelling for names that look alike, such as those with a micro sign or a mu."""
    return unicodedata.normalize("NFKC", name)


def tokenize(text: str, names: Collection[str]) -> Iterator[Token]:
    """Any of `names` is one word, whatever characters it holds."""
    odd = [name for name in names if name.strip() and not _NAME.fullmatch(name)]
    odd = sorted((name for name in odd if not _NUMBER.fullmatch(name)), key=len, reverse=True)
    at = 0
    while (at := _after(_BLANK, text, at)) < len(text):
        token, end = _next(text, at, odd)
        yield token
        at = end
    yield Token("end", "", len(text))


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _next(text: str, at: int, odd: list[str]) -> tuple[Token, int]:
    for name in odd:
        if text.startswith(name, at) and not _GOES_ON.match(text, at + len(name)):
            return Token("name", name, at), at + len(name)
    if (end := _after(_NUMBER, text, at)) > at:
        digits = text[at:end].replace("\u2212", "-").replace("_", "")
        if text[end : end + 1] == "j" and not _GOES_ON.match(text, end + 1):
            return Token("imaginary", digits, at), end + 1
        return Token("number", digits, at), end
    if (end := _after(_SUPERSCRIPT, text, at)) > at:
        return Token("superscript", text[at:end].translate(_LOWER), at), end
    if (end := _after(_NAME, text, at)) > at and unicodedata.category(text[at]) != "No":
        return Token("name", text[at:end], at), end
    if text.startswith("**", at):
        return Token("^", "**", at), at + 2
    if text[at] in _SIGNS:
        return Token(_SIGNS[text[at]], text[at], at), at + 1
    raise fault(text, at, f"{text[at]!r} is not allowed.{_HINTS.get(text[at], '')}")


def _logarithm(x: Expression, base: Expression) -> Expression:
    return apply("div", apply("log", x), apply("log", base))


# Calls that stand for other expressions, by name and number of arguments.
_SHORTHANDS: dict[tuple[str, int], Callable[..., Expression]] = {
    ("log", 2): _logarithm,
    ("log10", 1): lambda x: _logarithm(x, number(10)),
    ("log2", 1): lambda x: _logarithm(x, _TWO),
    ("exp2", 1): lambda x: apply("pow", _TWO, x),
    ("pow", 2): lambda x, y: apply("pow", x, y),
    ("power", 2): lambda x, y: apply("pow", x, y),
    ("square", 1): lambda x: apply("pow", x, _TWO),
    ("cube", 1): lambda x: apply("pow", x, number(3)),
    ("Rational", 2): lambda p, q: apply("div", p, q),
    ("hypot", 2): lambda *xs: apply("sqrt", apply("add", *[apply("pow", x, _TWO) for x in xs])),
    ("radians", 1): lambda x: apply("div", apply("mul", x, _PI), number(180)),
    ("deg2rad", 1): lambda x: apply("div", apply("mul", x, _PI), number(180)),
    ("degrees", 1): lambda x: apply("div", apply("mul", x, number(180)), _PI),
    ("rad2deg", 1): lambda x: apply("div", apply("mul", x, number(180)), _PI),
}
_CALLABLE = {*FUNCTIONS, *SPELLINGS, *BINDERS, *(name for name, _ in _SHORTHANDS)}
_COMMON = ("sqrt", "exp", "log", "sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "abs")


def parse(text: str, names: Iterable[str] | None = None) -> Expression:
    """Read a formula. With `names`, they are the only symbols, and may hold any characters."""
    if not isinstance(text, str):
        raise ExpressionError(f"A formula must be text, not {type(text).__name__}.")
    if len(text) > LONGEST_TEXT:
        raise ExpressionError(f"A formula may have at most {LONGEST_TEXT} characters.")
    if not text.strip():
        raise ExpressionError("The formula is empty.", 0)
    return _Parser(text, None if names is None else tuple(names)).formula()


class _Parser:
    def __init__(self, text: str, names: tuple[str, ...] | None) -> None:
        self.text, self.names = text, names
        self.spellings = {plain(name): name for name in names or ()} | {n: n for n in names or ()}
        self.tokens = list(tokenize(text, names or ()))
        self.at = self.depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.at]

    def take(self, *kinds: str) -> Token | None:
        if self.token.kind not in kinds:
            return None
        self.at += 1
        return self.tokens[self.at - 1]

    def error(self, problem: str, token: Token | None = None) -> ExpressionError:
        return fault(self.text, (token or self.token).position, problem)

    def formula(self) -> Expression:
        shape = "".join("n" if t.kind == "name" else t.kind[0].upper() for t in self.tokens)
        if (left := _LEFT_SIDE.match(shape)) and self.token.text not in _COMMON:
            self.at = left.end()
        try:
            result = self.sum()
        except ExpressionError as error:
            if error.position is None:
                raise self.error(str(error), self.tokens[self.at - 1]) from None
            raise
        self.close("end")
        return result

    def close(self, kind: str) -> None:
        token = self.token
        if token.kind in ("name", "number", "imaginary", "√", *_CLOSING):
            raise self.error(f"an operator is missing before {token.text!r}. Write * to multiply.")
        if token.kind == "=":
            raise self.error("only a single name may stand to the left of one '='.")
        if not self.take(kind):
            if kind == "end":
                raise self.error(f"{token.text!r} is not expected here.")
            raise self.error(f"a closing {kind!r} is missing.")

    def sum(self) -> Expression:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign.kind == "+" else apply("neg", self.product()))
        return apply("add", *terms)

    def product(self) -> Expression:
        factors = [self.signed()]
        while sign := self.take("*", "/"):
            if sign.kind == "*":
                factors.append(self.signed())
            else:
                factors = [apply("div", apply("mul", *factors), self.signed())]
        return apply("mul", *factors)

    def signed(self) -> Expression:
        self.depth += 1
        if self.depth > DEEPEST + 20:  # brackets nest the text more deeply than the tree
            raise ExpressionError(f"An expression may be nested at most {DEEPEST} deep.")
        if sign := self.take("+", "-"):
            result = self.signed() if sign.kind == "+" else apply("neg", self.signed())
        else:
            result = self.atom()
            if raised := self.take("superscript"):
                result = apply("pow", result, _number(raised.text))
            elif self.take("^"):
                result = apply("pow", result, self.signed())
        self.depth -= 1
        return result

    def atom(self) -> Expression:
        if token := self.take("number"):
            return _number(token.text)
        if token := self.take("imaginary"):
            size = _number(token.text)
            return _IMAGINARY if size == number(1) else apply("mul", size, _IMAGINARY)
        if token := self.take("name"):
            return self.named(token)
        if token := self.take(*_CLOSING):
            inside = self.sum()
            self.close(_CLOSING[token.kind])
            return inside
        if self.tokens[self.at + (self.token.kind == "√")].kind != "√" and self.take("√"):
            return apply("sqrt", self.atom())
        if self.token.kind == "end":
            raise self.error("it ends too early.")
        raise self.error(f"a number, name or bracket should stand before {self.token.text!r}.")

    def named(self, token: Token) -> Expression:
        if known := self.spellings.get(token.text) or self.spellings.get(plain(token.text)):
            return symbol(known)
        name = _MODULE.sub("", token.text, count=1) if _MODULE.match(token.text) else token.text
        if "." in name:
            raise self.error(f"{token.text!r} is not allowed.", token)
        if name in ("pi", "π"):
            return _PI
        if name != token.text and name in _MODULE_CONSTANTS:
            return _MODULE_CONSTANTS[name]
        if self.token.kind == "(":
            return self.call(name, token)
        if name in _COMMON:
            raise self.error(f"{name} needs brackets, as in {name}(x).", token)
        if name != token.text:
            raise self.error(f"{token.text!r} is not a known constant.", token)
        if self.names is None:
            return symbol(name)
        hint = " For Euler's number write exp(1) or np.e." if name in ("e", "E") else ""
        raise self.error(f"{unknown_name('variable', name, self.names)}{hint}", token)

    def call(self, name: str, token: Token) -> Expression:
        if name not in _CALLABLE:
            problem = unknown_name("function", name, _COMMON)
            raise self.error(f"{problem} To multiply, write {name}*(…).", token)
        self.take("(")
        args = [] if self.token.kind == ")" else [self.sum()]
        while self.take(","):
            args.append(self.sum())
        self.close(")")
        name = SPELLINGS.get(name, name)
        if shorthand := _SHORTHANDS.get((name, len(args))):
            return shorthand(*args)
        if not accepts(name, args):
            raise self.error(f"{token.text} cannot take these {len(args)} argument(s).", token)
        return Expression(name, tuple(args))


def accepts(name: str, args: list[Expression]) -> bool:
    """Whether `name` is a function that can take `args`."""
    if name in BINDERS:
        return len(args) == 4 and args[1].op == "symbol"
    if name == "hyper" and not (args and args[0].op == "integer" and args[0].value < len(args) - 1):
        return False
    return name in FUNCTIONS and len(args) in FUNCTIONS[name].arity


def _number(text: str) -> Expression:
    if len(text) > MOST_DIGITS:
        raise ExpressionError(f"A number may have at most {MOST_DIGITS} digits.")
    try:
        return number(int(text) if text.lstrip("+-").isdigit() else Decimal(text))
    except InvalidOperation:
        raise ExpressionError(f"The number {text[:20]} is out of range.") from None
