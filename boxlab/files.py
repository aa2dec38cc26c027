"""Bounded reading and decoding of the text files that users bring, and safe writing.

An error in reading speaks of "it", so that the caller can say first what the file was for.
"""

import codecs
import errno
import json
import math
import os
import re
import secrets
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import lock_descriptor, unlock_descriptor

from boxlab.errors import InputError

MAX_BYTES = 50_000_000
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as on some clusters' file systems
# On Windows a lock bars even its holder's other handles from the file, and an open file stays.
_LOCKS_BESIDE = sys.platform == "win32"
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


def plain(value: Any) -> Any:
    """`value` as strict JSON. What JSON cannot hold, NaN included, becomes text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, set | frozenset):  # whose own order differs between processes
        return sorted(map(plain, value), key=repr)
    if hasattr(value, "__array__"):
        return plain(np.asarray(value).tolist())
    return repr(value)


class Claim:
    """A file that no other command writes until it is released, or its holder dies."""

    def __init__(self, path: Path, descriptor: int, is_locked: bool) -> None:
        self.path, self._descriptor, self.is_locked = path, descriptor, is_locked

    def release(self) -> None:
        with suppress(OSError):
            if not _LOCKS_BESIDE and not os.fstat(self._descriptor).st_size:
                self.path.unlink()
        with suppress(OSError):
            unlock_descriptor(self._descriptor)  # closing is not enough after a fork
        os.close(self._descriptor)
        if _LOCKS_BESIDE:
            with suppress(OSError):  # another command has opened it since
                _lock_file(self.path).unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _lock_file(path: Path) -> Path:
    """The file itself where that can be, so that even a killed command leaves no litter."""
    return path.with_name(f"{path.name}.lock") if _LOCKS_BESIDE else path


def claim(path: Path) -> Claim | None:
    """None if another command has it."""
    descriptor = None
    try:
        descriptor = os.open(_lock_file(path), os.O_RDWR | os.O_CREAT, 0o666)
        # A holder that wrote nothing removes the file, and a lock on that would guard nothing.
        if lock_descriptor(descriptor, blocking=False) and os.fstat(descriptor).st_nlink:
            return Claim(path, descriptor, is_locked=True)
    except OSError as error:
        if descriptor is not None:
            if error.errno in NO_LOCKS:
                return Claim(path, descriptor, is_locked=False)
            os.close(descriptor)
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    os.close(descriptor)
    return None
