"""Text from users and models: made fit to show, and searched for fenced code and JSON."""

import io
import json
import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from rich.console import Console

_TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # East Asian forms of ASCII
_OPENING_FENCE = re.compile(
    r"""
    (?P<margin>^[ \t]*+)? (?P<mark>(?<!`)`{3,}+ | (?(margin)~{3,}+|(?!)))
    [ \t]*+ (?P<language>[\w+-]*+) [ \t]*+
    (?: (?=\{\s*")                      # JSON, which may start on the same line
      | (?P<inline>[^`\n]*+`{3,}+)      # not a block
      | (?(margin)[^`\n]*+) \r?\n )
    """,
    re.MULTILINE | re.VERBOSE,
)

_MOST_TRIES = 2000


class CodeBlock(NamedTuple):
    language: str  # in lower case
    code: str
    span: range  # in the text, fences included
    is_closed: bool


def code_blocks(text: str) -> list[CodeBlock]:
    """Markdown's fenced blocks, and those that models open after a sentence or close after code."""
    blocks, place = [], 0
    while opening := _OPENING_FENCE.search(text, place):
        place = opening.end()
        if opening["inline"]:
            continue
        run = rf"(?<!{opening['mark'][0]}){opening['mark']}++"
        ending = rf"^[ \t]*+{run}(?![\w+-])|{run}(?=[ \t]*+\r?$)|(?<=\}}) ?{run}"
        closing = re.compile(ending, re.MULTILINE).search(text, place)
        code = text[place : closing.start() if closing else None].replace("\r\n", "\n")
        place = closing.end() if closing else len(text)
        language, span = opening["language"].lower(), range(opening.start(), place)
        blocks.append(CodeBlock(language, textwrap.dedent(code).strip("\n"), span, bool(closing)))
    return blocks


def fenced(code: str) -> str:
    mark = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
    return f"{mark}python\n{code}\n{mark}"


def tidy(text: str) -> str:
    """One line of text, without stray spaces, invisible marks or control characters."""
    if text.isascii() and text.isprintable() and "  " not in text:
        return text.strip()
    text = _TERMINAL_CODE.sub("", text).translate(_FULL_WIDTH)
    visible = "".join(letter for letter in text if letter.isprintable() or letter.isspace())
    return unicodedata.normalize("NFC", " ".join(visible.split()))


def harmless(text: str) -> str:
    """Without the control codes that a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else " " for c in text)


def printed(show: Callable[[Console], None]) -> str:
    """What a command would print, as plain text."""
    text = io.StringIO()
    show(
        Console(
            file=text,
            width=100,
            color_system=None,
            markup=False,
            highlight=False,
            emoji=False,
            force_jupyter=False,
        )
    )
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def spelled(design: Mapping[str, Any]) -> str:
    return ", ".join(f"{tidy(name)} = {spelled_value(value)}" for name, value in design.items())


def spelled_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(spelled_value, value))}]"
    return f"{value:.10g}" if isinstance(value, float) else tidy(str(value))


def last_object(text: str, keys: Collection[str]) -> dict[str, Any] | None:
    """The last that has one of `keys` and lies inside no other."""
    decoder, found, end = json.JSONDecoder(strict=False), None, 0
    for start in [match.start() for match in re.finditer(r'\{\s*"', text)][-_MOST_TRIES:]:
        if start < end:
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if any(key in value for key in keys):
            found = value
    return found
