"""A child's side of the transport. As `python serve.py HANDLER.py`, it answers requests in JSON.

This file uses only the standard library, since the child may be a Python that does not have boxlab.
"""

from __future__ import annotations

import errno
import json
import linecache
import math
import os
import re
import runpy
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import IO, Any

_MARK = b"\x1eboxlab:"  # a runtime such as Julia may print to the same pipe
_HEADER = re.compile(_MARK + rb"(\d{1,15})\n")
_LINE = 1 << 16
_PR_SET_PDEATHSIG = 1
_SCRIPT = "<code>"
_dumps, _loads = json.dumps, json.loads  # foreign code may patch the module


class TooLarge(Exception):
    """The other side sent more than its allowance."""


class Channel:
    """Messages of bytes over two pipes. An empty message, like a closed pipe, is the end."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self.allowance = math.inf  # bytes that may still arrive
        self._descriptors = [incoming.fileno(), outgoing.fileno()]

    @classmethod
    def to_parent(cls, output: int = 2) -> Channel:
        """Takes over standard input and output. What is printed then goes to `output`."""
        if sys.platform != "win32" and hasattr(os, "set_blocking"):  # Julia turns that off
            for descriptor in (0, 1):
                os.set_blocking(descriptor, True)
        channel = cls(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
        _point_at_nothing(0, inheritable=True)
        os.dup2(output, 1)
        return channel

    def send(self, message: bytes) -> None:
        """In one write, so that threads may share it. A dead reader shows in `receive`."""
        with suppress(OSError):
            self.outgoing.write(b"\n%b%d\n%b" % (_MARK, len(message), message))
            self.outgoing.flush()

    def receive(self) -> bytes:
        with suppress(OSError):
            while line := self.incoming.readline(_LINE):
                header = _HEADER.fullmatch(line)
                size = int(header[1]) if header else 0
                self.allowance -= max(size or len(line), 64)  # or a flood of short lines is cheap
                if self.allowance < 0:
                    raise TooLarge
                if header:
                    message = self.incoming.read(size)
                    return message if len(message) == size else b""
        return b""

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.receive, b"")

    def disconnect(self) -> None:
        """For a fork's copy. Closing it could wait for a lock that a lost thread holds."""
        while self._descriptors:  # once, since a fork may close them and use their numbers again
            _point_at_nothing(self._descriptors.pop(), inheritable=False)

    def keep_from_forks(self) -> None:
        """A fork that held the pipes open would hide this process's death, and could answer."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.disconnect)


def _point_at_nothing(descriptor: int, inheritable: bool) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, descriptor, inheritable)
    os.close(nothing)


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def die_with_parent() -> None:
    """On Linux, at once. Elsewhere a child ends when it finds its channel closed."""
    prctl(_PR_SET_PDEATHSIG, getattr(signal, "SIGKILL", 0))


def serve(channel: Channel, handler_file: str | None) -> None:
    """Answers with the file's `handle` function or, without one, runs each request as a script."""
    channel.keep_from_forks()
    sys.argv = [handler_file or _SCRIPT]
    handle = runpy.run_path(handler_file)["handle"] if handler_file else _run_script
    for message in channel:
        reply = _answer(handle, _loads(message))
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        channel.send(reply.encode())


def _answer(handle: Callable[[Any], Any], message: dict[str, Any]) -> str:
    reply = {"call": message["call"], "verdict": "ok", "detail": "", "result": None}
    try:
        result = handle(message["request"])
        try:
            return _dumps(reply | {"result": result}, default=_plain, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError) as error:
            if handle is not _run_script:
                raise
            # A script may use the name for something of its own.
            return _dumps(reply | {"detail": f"The result is not plain data: {error}"})
    except BaseException as error:  # noqa: BLE001  (the parent decides what a failure costs)
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        with suppress(Exception):
            traceback.print_exception(type(error), error, frames, limit=-30)
        return _dumps(reply | {"verdict": _verdict(error), "detail": _describe(error)})


def _run_script(request: dict[str, Any]) -> Any:
    source = request["source"].removeprefix("\ufeff")
    linecache.cache[_SCRIPT] = (len(source), None, source.splitlines(keepends=True), _SCRIPT)
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(request["inputs"])
    try:
        exec(compile(source, _SCRIPT, "exec"), vars(script))
    except SystemExit as ending:
        if ending.code not in (None, 0):
            raise
    return vars(script).get(request["returns"])


def _plain(value: Any) -> Any:
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _verdict(error: BaseException) -> str:
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or number == errno.ENOMEM:
        return "memory"
    return "disk" if number == errno.EFBIG else "error"


def _describe(error: BaseException) -> str:
    text = ""
    with suppress(Exception):
        text = str(error)[:4000]
    return f"{type(error).__name__}: {text}".removesuffix(": ")


if __name__ == "__main__":
    with suppress(ImportError):  # a Python that was built without ctypes
        die_with_parent()
    serve(Channel.to_parent(), sys.argv[1])
