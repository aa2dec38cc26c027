"""Text from users and models, made fit to show."""

import io
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from rich.console import Console

_TERMINAL_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # East Asian forms of ASCII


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
