"""Text and YAML files, however an editor saved them."""

import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from boxlab.errors import InputError
from boxlab.files import decode, read_bytes

MAX_BYTES = 2_000_000


def read_text(path: Path) -> str:
    """Without the differences that nobody sees in an editor."""
    text = unicodedata.normalize("NFC", read_exactly(path)).replace("\u00a0", " ")
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def read_exactly(path: Path) -> str:
    """But with LF line ends and no byte-order mark."""
    try:
        text = decode(read_bytes(path, MAX_BYTES))
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.YAMLError(f"the key {key!r} is given {count} times")
        return super().construct_mapping(node, deep)


def parse_mapping(text: str, source: Path) -> dict[str, Any]:
    try:
        values = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or error
        raise InputError(f"{source}{line} is not valid YAML: {reason}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold keys with values.")
    return {str(key): value for key, value in values.items()}


def section(markdown: str, title: str) -> str | None:
    """What stands under the first `##` heading that matches the pattern `title`."""
    found = re.search(
        rf"^##[ \t]+{title}[ \t]*$(.*?)(?=^##?[ \t]|\Z)", markdown, re.M | re.S | re.I
    )
    return found[1].strip().removesuffix("---").strip() if found else None
