"""The worker: answers each line of JSON with a handler file, or by running it as a script."""

import errno
import json
import linecache
import os
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType
from typing import Any

_SCRIPT = "<code>"
_dumps, _loads = json.dumps, json.loads  # foreign code may patch the module


def serve(plan: dict[str, Any], channel: int) -> None:
    os.set_inheritable(channel, False)
    sys.meta_path.insert(0, _OwnPackages(plan["packages"]))
    sys.argv = [plan["handler"] or _SCRIPT]
    sys.dont_write_bytecode = True
    handle = runpy.run_path(plan["handler"])["handle"] if plan["handler"] else _run_script
    worker = os.getpid()
    with os.fdopen(channel, "rb") as requests, os.fdopen(os.dup(channel), "wb") as replies:
        for line in requests:
            reply = _answer(handle, _loads(line))
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            if os.getpid() != worker:  # a fork that ran off the end of the code
                os._exit(0)
            replies.write(reply.encode() + b"\n")
            replies.flush()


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


class _OwnPackages:
    """Finds the very boxlab that the parent runs, however that was installed."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        folder = self._folders.get(name)
        return spec_from_file_location(name, f"{folder}/__init__.py") if folder else None
