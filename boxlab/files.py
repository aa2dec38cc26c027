"""Bounded reading and decoding of the text files that users bring, and safe writing.

An error in reading speaks of "it", so that the caller can say first what the file was for.
"""

import codecs
import errno
import json
import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from boxlab.errors import InputError

MAX_BYTES = 50_000_000
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some clusters' file systems
# In none of these can a digit, sign or decimal mark be part of another character, as in GB18030.
CODE_PAGES = tuple(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 932, 936, 949, 950))
_UNICODE = ("utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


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
    """The text of a user's file, with LF line ends and no byte-order mark."""
    return decode_as(content, detect_encoding(content))


def detect_encoding(content: bytes) -> str:
    """Unicode if the content is valid as that, or else the likeliest code page."""
    import chardet

    # Offered every page, chardet takes a lone "µg" for Chinese. Other scripts come in longer runs.
    pages = CODE_PAGES if re.search(rb"[\x80-\xff]{3}", content) else ["cp1252"]
    found = chardet.detect(
        content.removeprefix(codecs.BOM_UTF8),
        max_bytes=len(content) + 1,
        include_encodings=["ascii", *_UNICODE, *pages],
        compat_names=False,
    )
    return found["encoding"] or "utf-8"


def decode_as(content: bytes, encoding: str) -> str:
    """A byte that has no meaning becomes U+FFFD, which no number or formula accepts."""
    text = content.removeprefix(codecs.BOM_UTF8).decode(encoding, errors="replace")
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
            with suppress(OSError):  # there is no old file, or its disk has no permissions
                shutil.copymode(path, partial)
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
