"""A worker's process, as seen by whoever starts it: the command, or a task on a cluster."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any

from boxlab.process.worker import OWN_GROUP, kill_group

# Not multiprocessing's own start, which runs a script that has no __main__ guard again.
_BOOTSTRAP = (
    "__import__('sys').path[:] = __import__('json').loads(__import__('sys').argv[1]);"
    "__import__('importlib').import_module('boxlab.runner.sweeps.bootstrap').main()"
)
_GRACE = 3.0  # seconds for a worker to end by itself
_SIGKILL = 9


class WorkerProcess:
    """It ends when its pipe closes or, on Linux, when the thread that started it does."""

    def __init__(self, environment: Mapping[str, str], folder: str | None = None) -> None:
        self.pipe, far = Pipe()
        self._has_spoken, self._sending = False, threading.Lock()
        self._deadline: float | None = None
        search_path = json.dumps([os.path.abspath(place) for place in sys.path])  # noqa: PTH100
        with far:
            self._process = subprocess.Popen(
                [sys.executable, "-Pc", _BOOTSTRAP, search_path, str(far.fileno())],
                cwd=folder,
                env=os.environ | dict(environment),
                **_handing_over(far.fileno()),
                **OWN_GROUP,  # Ctrl-C is for the command, which then ends it
            )

    def send(self, message: bytes) -> None:
        with self._sending, suppress(OSError):  # `receive` reports a dead worker
            self.pipe.send_bytes(message)

    def receive(self) -> bytes | None:
        """None once it has ended."""
        try:
            message = self.pipe.recv_bytes()
        except (EOFError, OSError):
            return None
        self._has_spoken = True
        return message

    def dismiss(self) -> None:
        """One that is still loading has nothing to tidy up."""
        self._deadline = time.monotonic() + _GRACE * self._has_spoken
        self.send(b"")

    def reap(self) -> str:
        """Ends it, with what it has started, and says how it ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(self._deadline - time.monotonic() if self._deadline else _GRACE)
        kill_group(self._process.pid)
        if (status := self._process.wait()) >= 0:
            return f"exit status {status}"
        hint = ", perhaps for want of memory" if status == -_SIGKILL else ""
        return f"signal {-status}{hint}"


def _handing_over(pipe: int) -> dict[str, Any]:
    """The arguments of Popen that give a worker its end of the pipe, for `lifeline` to take."""
    if sys.platform == "win32":
        os.set_handle_inheritable(pipe, True)
        only = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pipe]})
        return {"stdin": subprocess.DEVNULL, "startupinfo": only}
    return {"stdin": pipe}
