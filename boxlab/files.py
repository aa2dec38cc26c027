"""Bounded reading and decoding of the text files that users bring, and safe writing.

An error in reading speaks of "it", so that the caller can say first what the file was for.
"""

import codecs
import json
import os
import secrets
from pathlib import Path
from typing import Any

from boxlab.errors import InputError

MAX_BYTES = 50_000_000


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"It has more than {limit:,} bytes, the limit.")
    if content.startswith(b"version https://git-lfs"):
        raise InputError("It is a Git LFS pointer. Fetch the file with `git lfs pull`.")
    return content


def decode(content: bytes) -> str:
    """A guessed code page could change a symbol in a formula, so only Unicode is read."""
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.removeprefix(codecs.BOM_UTF8).count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} is not UTF-8. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").rstrip("\x1a\x00").replace("\r\n", "\n").replace("\r", "\n")


def json_values(text: str) -> list[Any]:
    """The one value of a JSON file, or each of JSON Lines."""
    decoder, values, place = json.JSONDecoder(strict=False), [], 0
    text = text.rstrip()
    try:
        while place < len(text):
            while text[place].isspace():
                place += 1
            value, place = decoder.raw_decode(text, place)
            values.append(value)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"It is not JSON: {error.msg.removesuffix(' at')} at {where}.") from None
    except (RecursionError, ValueError):
        raise InputError("Its JSON is nested too deeply, or holds an endless number.") from None
    return values


def write_whole(path: Path, content: bytes) -> None:
    """Write beside `path` and then rename, so that a failure leaves the old file as it was."""
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, value: Any) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
