"""The words of a formula."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from typing import NamedTuple

from boxlab.formulas.tree import ExpressionError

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
