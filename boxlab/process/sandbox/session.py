"""The parent's side of one sandboxed process tree: its pipes, its deadline and its end."""

import json
import os
import secrets
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from boxlab.process.sandbox import warden
from boxlab.process.sandbox.outcome import Limits, Outcome
from boxlab.process.sandbox.warden.scratch import remove_tree

# With these, code gives the same result whatever the user's settings and number of cores.
REPEATABLE = {
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "agg",
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}

_PASSED_ON = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
_CLEAN_UP_SECONDS = 20.0
_CHUNK = 1 << 20
_BYTES_PER_CONTAINER = 32  # a parsed `[]` takes far more memory than its text
_REPLY_VERDICTS = ("ok", "error", "memory", "disk")


class Session:
    """A warden and the worker under it. Only `interrupt` may be called from a second thread."""

    def __init__(
        self, plan: Mapping[str, Any], limits: Limits, environment: Mapping[str, str]
    ) -> None:
        self._limits = limits
        self._owner = os.getpid()
        self._closed = False
        self._received = {name: bytearray() for name in ("stdout", "stderr", "reply", "status")}
        self._scratch = str(Path(tempfile.mkdtemp(prefix="boxlab-sandbox-")).resolve())
        self._control, far_control = socket.socketpair()
        self._channel, far_channel = socket.socketpair()
        descriptors = (far_control.fileno(), far_channel.fileno())
        try:
            with far_control, far_channel:
                self._warden = subprocess.Popen(
                    [sys.executable, "-sPu", warden.__file__, *map(str, descriptors)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=descriptors,
                    cwd=self._scratch,
                    env=_environment(self._scratch) | dict(environment),
                    start_new_session=True,
                )
        except BaseException:
            self._control.close()
            self._channel.close()
            remove_tree(self._scratch)
            raise
        assert self._warden.stdout is not None
        assert self._warden.stderr is not None
        self._streams: dict[str, Any] = {
            "stdout": self._warden.stdout,
            "stderr": self._warden.stderr,
            "reply": self._channel,
            "status": self._control,
        }
        whole = {**plan, "limits": asdict(limits), "scratch": self._scratch, "parent": self._owner}
        self._tell_warden(json.dumps(whole, default=str).encode() + b"\n")
        self._selector = selectors.PollSelector()
        for name, stream in self._streams.items():
            os.set_blocking(stream.fileno(), False)
            self._selector.register(stream, selectors.EVENT_READ, name)

    @property
    def alive(self) -> bool:
        return not self._closed and self._owner == os.getpid() and self._warden.poll() is None

    @property
    def status(self) -> dict[str, Any]:
        """What the warden has reported. Sandboxed code cannot write to this."""
        lines = self._received["status"].split(b"\n")[:-1]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def exchange(self, request: str, seconds: float, last: bool = False) -> Outcome:
        """Send one JSON request. Any verdict but ok and error ends the session, as `last` does."""
        started = time.monotonic()
        try:
            self._tell_warden(warden.RESUME)
            outcome = self._converse(request, seconds)
            if last or outcome.verdict not in ("ok", "error"):
                self.close()
            else:
                self._tell_warden(warden.PAUSE)
                self._drain()
        except BaseException:
            self.close()  # or its late reply would answer the next request
            raise
        stdout, stderr = self._received["stdout"], self._received["stderr"]
        breach = "output" if self._flooded() else self.status.get("breach")
        if breach:
            self.close()
            outcome = Outcome(breach, self._limits.passed(breach))  # type: ignore[arg-type]
        elif outcome.verdict == "crash":
            outcome = Outcome("crash", _cause_of_death(self.status.get("exit"), stderr))
        kept = int(self._limits.output_bytes)
        outcome = replace(
            outcome,
            stdout=stdout[:kept].decode(errors="replace"),
            stderr=stderr[:kept].decode(errors="replace"),
            seconds=time.monotonic() - started,
            confined=self.status.get("confined", False),
        )
        for name in ("stdout", "stderr", "reply"):
            self._received[name].clear()
        return outcome

    def interrupt(self) -> None:
        """Have the warden end the tree, without waiting for it."""
        if self._owner == os.getpid():
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """End the tree and remove the scratch folder."""
        if self._closed or self._owner != os.getpid():
            return
        self._closed = True
        self.interrupt()
        try:
            self._warden.wait(_CLEAN_UP_SECONDS)
        except subprocess.TimeoutExpired:
            self._warden.kill()
            self._warden.wait()
        self._drain()
        if "exit" not in self.status and "group" in self.status:  # the warden itself was killed
            with suppress(OSError):
                os.killpg(self.status["group"], signal.SIGKILL)
        remove_tree(self._scratch)
        for stream in self._streams.values():
            stream.close()

    def _converse(self, request: str, seconds: float) -> Outcome:
        deadline = time.monotonic() + seconds
        call = secrets.token_hex(8)
        unsent = memoryview(f'{{"call": "{call}", "request": {request}}}\n'.encode())
        reply, searched = self._received["reply"], 0
        while True:
            if unsent:
                unsent = self._send(unsent)
            if self._flooded():
                return Outcome("output")
            if len(reply) > self._limits.reply_bytes:
                return self._too_large()
            if reply.find(b"\n", searched) >= 0:
                return self._read_reply(reply, call)
            searched = len(reply)
            if self._control not in self._selector.get_map():
                self._drain()
                if len(reply) == searched:
                    return Outcome("crash")
            elif (left := deadline - time.monotonic()) <= 0:
                return Outcome("timeout", f"It ran past {seconds:g} s.")
            else:
                self._receive(min(left, 3600))

    def _send(self, unsent: memoryview) -> memoryview:
        """A stuck worker does not read, so the request goes out piece by piece."""
        try:
            unsent = unsent[self._channel.send(unsent) :]
        except BlockingIOError:
            pass
        except OSError:  # the warden reports why the worker is gone
            unsent = unsent[:0]
        with suppress(KeyError):
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0)
            self._selector.modify(self._channel, events, "reply")
        return unsent

    def _receive(self, timeout: float) -> bool:
        """Read what is ready, and say whether anything was."""
        progress = False
        for key, _ in self._selector.select(timeout):
            try:
                chunk = os.read(key.fd, _CHUNK)
            except BlockingIOError:
                continue
            except ConnectionError:
                chunk = b""
            progress = True
            self._received[key.data] += chunk
            if not chunk:
                self._selector.unregister(key.fileobj)
        return progress

    def _drain(self) -> None:
        for _ in range(4):  # enough for full pipes, and bounded in case a writer lives on
            if not self._receive(0):
                break

    def _flooded(self) -> bool:
        printed = len(self._received["stdout"]) + len(self._received["stderr"])
        return printed > self._limits.output_bytes

    def _too_large(self) -> Outcome:
        return Outcome("output", f"Its result is too large for {self._limits.reply_bytes:,} bytes.")

    def _read_reply(self, line: bytearray, call: str) -> Outcome:
        containers = line.count(b"[") + line.count(b"{")
        if containers * _BYTES_PER_CONTAINER > self._limits.reply_bytes:
            return self._too_large()
        try:
            reply = json.loads(line.decode())
        except (ValueError, RecursionError):
            return Outcome("protocol", "Its reply is not JSON.")
        match reply:
            case {"call": answered, "verdict": verdict, "detail": str(detail), "result": result}:
                if answered == call and verdict in _REPLY_VERDICTS:
                    return Outcome(verdict, _printable(detail), result)
        return Outcome("protocol", "Its reply does not answer the request.")

    def _tell_warden(self, message: bytes) -> None:
        with suppress(OSError):  # a dead warden shows as the end of its status
            self._control.sendall(message)


def _environment(scratch: str) -> dict[str, str]:
    """Built from nothing, so that no key is ever in the memory of the sandbox."""
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    path = os.pathsep.join([f"{sys.base_prefix}/bin", "/usr/bin", "/bin"])
    own = {"PATH": path, "HOME": scratch, "TMPDIR": scratch, "USER": "sandbox"}
    return passed_on | own | REPEATABLE


def _cause_of_death(code: int | None, stderr: bytearray) -> str:
    if code is None:
        cause = "Its warden ended."
    elif code < 0:
        cause = f"It was ended by signal {-code} ({signal.strsignal(-code)})."
    else:
        cause = f"It exited with code {code} before it replied."
    last_words = stderr[-2000:].decode(errors="replace").strip().splitlines()[-1:]
    return _printable(" ".join([cause, *last_words]))


def _printable(text: str) -> str:
    """A detail reaches terminals and records, so it is short and holds no control codes."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text[:4000])
