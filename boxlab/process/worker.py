"""The parent's side of the pipe: start a worker, call it under a deadline, replace a dead one."""

import atexit
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

from boxlab.errors import BoxlabError
from boxlab.process import serve

OWN_GROUP: dict[str, Any]  # arguments of Popen

Failure: TypeAlias = Literal["error", "timeout", "crash"]


if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP = {"start_new_session": True}


def kill_group(leader: int) -> None:
    """`leader` was started with `OWN_GROUP`, and may be this process."""
    if hasattr(os, "killpg") and hasattr(signal, "SIGKILL"):
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
        return
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(leader)
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.Error):
                process.terminate()  # on Windows it cannot be caught


class WorkerError(BoxlabError):
    """The worker raised, crashed or ran past its deadline. It can be called again."""

    def __init__(self, message: str, failure: Failure = "crash") -> None:
        super().__init__(message)
        self.failure = failure


class Worker:
    """A process that answers JSON requests with the `handle` function of the file `handler`.

    It is spawned, never forked, because forking a process that has started JAX can hang.
    """

    def __init__(
        self,
        name: str,
        handler: Path,
        python: Sequence[str] = (sys.executable,),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self._command = [*python, serve.__file__, str(handler)]
        self._environment = dict(environment or {})
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        atexit.register(self.close)

    def start(self) -> None:
        """Start the process unless it runs already. Returns at once, while the worker loads."""
        if self._process is not None and self._process.poll() is None:
            return
        self.close()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        try:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | self._environment,
                **OWN_GROUP,
            )
        except OSError as error:
            self._log.close()
            raise WorkerError(f"Cannot start the {self.name} worker: {error}") from error
        self._replies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        threading.Thread(target=_read, args=(self._process, self._replies), daemon=True).start()

    def call(self, request: Mapping[str, Any], timeout: float) -> Any:
        """The handler's result. A crash or a missed deadline costs this call alone."""
        line = json.dumps(request).encode() + b"\n"
        with self._lock:
            self.start()
            # A stuck worker does not drain its pipe, so the deadline must cover the write too.
            threading.Thread(target=_write, args=(self._process, line), daemon=True).start()
            try:
                reply = self._replies.get(timeout=timeout)
            except queue.Empty:
                self.close()
                message = f"The {self.name} worker ran past {timeout:g} s."
                raise WorkerError(message, "timeout") from None
            except BaseException:
                self.close()  # or its late reply would answer the next request
                raise
            if reply is None:
                last_words = self._last_words()
                self.close()
                raise WorkerError(f"The {self.name} worker crashed. {last_words}".strip())
        answer = json.loads(reply)
        if "error" in answer:
            raise WorkerError(f"The {self.name} worker failed. {answer['error']}", "error")
        return answer["result"]

    def close(self) -> None:
        """End the process and its children."""
        process, self._process = self._process, None
        if process is None:
            return
        if process.returncode is None:
            kill_group(process.pid)
        process.wait()
        if process.stdin is not None:
            with contextlib.suppress(OSError):
                process.stdin.close()
        self._log.close()

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""


def _read(process: subprocess.Popen[bytes], replies: queue.SimpleQueue[bytes | None]) -> None:
    assert process.stdout is not None
    mark = serve.REPLY_MARK.encode()
    with process.stdout as lines:
        for line in lines:
            if line.startswith(mark):
                replies.put(line.removeprefix(mark))
    replies.put(None)


def _write(process: subprocess.Popen[bytes], line: bytes) -> None:
    assert process.stdin is not None
    with contextlib.suppress(OSError, ValueError):  # the reader reports a dead worker
        process.stdin.write(line)
        process.stdin.flush()
