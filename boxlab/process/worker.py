"""The parent's side of the transport: start a child, talk to it under a deadline, and end it."""

import json
import math
import os
import queue
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from boxlab.errors import BoxlabError
from boxlab.process import serve
from boxlab.process.serve import Channel, TooLarge

Verdict: TypeAlias = Literal[
    "ok", "error", "timeout", "memory", "output", "disk", "processes", "crash", "protocol"
]

_OWN_GROUP: dict[str, Any]
if sys.platform == "win32":
    _OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _OWN_GROUP = {"start_new_session": True}

_BYTES_PER_CONTAINER = 32  # a parsed `[]` takes far more memory than its text
_REPLY_VERDICTS = ("ok", "error", "memory", "disk")
_DYING_SECONDS = 2.0  # between closing its channel and exiting


@dataclass(frozen=True)
class Outcome:
    """`detail` gives the cause of any verdict but ok. `result` is plain data, and untrusted."""

    verdict: Verdict
    detail: str = ""
    result: Any = None
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    confined: bool = False

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"


class WorkerError(BoxlabError):
    """A worker could not start, or a call to it failed. It can be called again."""


class CallError(WorkerError):
    """A call whose verdict was not ok."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.outcome, self.verdict = outcome, outcome.verdict

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.outcome)


def kill_group(leader: int) -> None:
    """`leader` was started as a `Child`, and may be this process."""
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


class Child:
    """A process that talks over `Channel.to_parent`. `options` are those of Popen.

    It has a process group of its own, so a terminal's Ctrl-C reaches only its parent. It is
    spawned, never forked, because forking a process that has started JAX can hang. After each
    message to it, it may send `most_bytes`.
    """

    def __init__(
        self, command: Sequence[str], most_bytes: float = math.inf, **options: Any
    ) -> None:
        self.most_bytes, self._owner = most_bytes, os.getpid()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[bytes | TooLarge] = queue.SimpleQueue()
        self._stopped = threading.Event()
        started: Future[None] = Future()
        try:
            threading.Thread(
                target=self._run, args=(command, options, started), daemon=True
            ).start()
            started.result()
        except BaseException:
            self.dismiss()
            self._stopped.set()
            raise

    @property
    def is_ours(self) -> bool:
        """False in a fork of the parent, which must leave the child alone."""
        return self._owner == os.getpid()

    @property
    def alive(self) -> bool:
        return self.is_ours and not self._stopped.is_set() and self._process.poll() is None

    def send(self, message: bytes) -> None:
        """It never waits, since a stuck child does not drain its pipe."""
        self._channel.allowance = self.most_bytes
        self._outbox.put(message)

    def receive(self, timeout: float | None = None) -> bytes | None:
        """None if the time runs out, and empty once the child has ended. May raise `TooLarge`."""
        try:
            message = self._inbox.get(timeout=timeout and min(timeout, threading.TIMEOUT_MAX))
        except queue.Empty:
            return None
        if isinstance(message, TooLarge):
            raise message
        if not message:
            self._inbox.put(message)
        return message

    def dismiss(self) -> None:
        """Asks it to end."""
        self._outbox.put(b"")

    def kill(self) -> None:
        if self.is_ours and not self._stopped.is_set():
            kill_group(self._process.pid)

    def stop(self, grace: float = 0.0) -> int:
        """Ends it and its group, after `grace` seconds to do so itself. Gives its exit status."""
        if self.is_ours and not self._stopped.is_set():
            self.dismiss()
            try:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(grace)
            finally:
                self.kill()
                self._stopped.set()
        return self._process.wait() if self.is_ours else 0

    def _run(self, command: Sequence[str], options: dict[str, Any], started: Future[None]) -> None:
        """Linux ties a child's life to the thread that started it, so that one stays to the end."""
        try:
            self._process = process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **_OWN_GROUP, **options
            )
            assert process.stdin is not None
            assert process.stdout is not None
            self._channel = Channel(process.stdout, process.stdin)
            self._channel.allowance = self.most_bytes
            threading.Thread(target=self._read, daemon=True).start()
        except BaseException as error:  # noqa: BLE001  (the caller raises it)
            started.set_exception(error)
            return
        started.set_result(None)
        with suppress(OSError), process.stdin:
            for message in iter(self._outbox.get, b""):
                self._channel.send(message)
            self._channel.send(b"")  # a fork of this process may hold the pipe open
        self._stopped.wait()

    def _read(self) -> None:
        with self._channel.incoming:
            try:
                for message in self._channel:
                    self._inbox.put(message)
                    del message  # it may be large, and the next one long in coming
            except TooLarge as error:
                self._inbox.put(error)
        self._inbox.put(b"")


class Session:
    """Calls to one child that runs `serve`. Only `interrupt` is for a second thread."""

    child: Child

    def exchange(self, request: str, seconds: float) -> Outcome:
        """Send one JSON request. Any verdict but ok and error ends the session."""
        call, outcome = secrets.token_hex(8), None
        try:
            self.child.send(f'{{"call": "{call}", "request": {request}}}'.encode())
            outcome = self._outcome(call, seconds)
        finally:  # after Ctrl-C too, or its late reply would meet the next request
            if outcome is None or outcome.verdict not in ("ok", "error"):
                self.close()
        return outcome

    def interrupt(self) -> None:
        """Makes a call fail, without waiting for it."""
        self.child.kill()

    def close(self) -> None:
        self.child.stop()

    def _await_reply(self, seconds: float) -> bytes | None:
        return self.child.receive(max(seconds, 0))

    def _exit_details(self) -> tuple[int | None, bytes]:
        """Once its channel has closed: its exit status, and the end of its standard error."""
        raise NotImplementedError

    def _outcome(self, call: str, seconds: float) -> Outcome:
        most = self.child.most_bytes
        try:
            reply = self._await_reply(seconds)
            if reply and (reply.count(b"[") + reply.count(b"{")) * _BYTES_PER_CONTAINER > most:
                raise TooLarge
        except TooLarge:
            return Outcome("output", f"Its result is too large for {most:,} bytes.")
        if reply is None:
            return Outcome("timeout", f"It ran past {seconds:g} s.")
        if not reply:
            return Outcome("crash", _cause_of_death(*self._exit_details()))
        try:
            answer = json.loads(reply.decode())
        except (ValueError, RecursionError):
            return Outcome("protocol", "Its reply is not JSON.")
        match answer:
            case {"call": answered, "verdict": verdict, "detail": str(detail), "result": result}:
                if answered == call and verdict in _REPLY_VERDICTS:
                    return Outcome(verdict, _printable(detail), result)
        return Outcome("protocol", "Its reply does not answer the request.")


class _Unconfined(Session):
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the session)
        weakref.finalize(self, self._log.close)
        self.child = Child(command, stderr=self._log, env=os.environ | dict(environment))

    def _exit_details(self) -> tuple[int | None, bytes]:
        status = self.child.stop(_DYING_SECONDS)
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        return status, self._log.read()


class Worker:
    """A process that answers JSON requests with the `handle` function of the file `handler`."""

    def __init__(
        self,
        name: str,
        handler: Path,
        python: Sequence[str] = (sys.executable,),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.name, self._handler = name, Path(handler).resolve()
        self._python, self._environment = python, dict(environment or {})
        self._session: Session | None = None
        self._lock = threading.RLock()

    def start(self) -> None:
        """Start the process unless it runs already. Returns at once, while the worker loads."""
        if self._session is None or not self._session.child.alive:
            with self._lock:
                self._running()

    def call(self, request: Mapping[str, Any], timeout: float) -> Any:
        """The handler's result, or `CallError`. A crash or a passed limit costs this call alone.

        `timeout` includes any start-up that is still to do.
        """
        text = json.dumps(request)
        with self._lock:
            outcome = self._running().exchange(text, timeout)
        if outcome.ok:
            return outcome.result
        what = {
            "error": f"failed. {outcome.detail}",
            "crash": f"crashed. {outcome.detail}",
            "timeout": f"ran past {timeout:g} s.",
        }.get(outcome.verdict, f"was stopped. {outcome.detail}")
        raise CallError(f"The {self.name} worker {what}", outcome)

    def close(self) -> None:
        """End the process and its children. A call in another thread then fails."""
        if (session := self._session) is not None:
            session.interrupt()
            with self._lock:
                session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Session:
        return _Unconfined([*self._python, serve.__file__, str(self._handler)], self._environment)

    def _running(self) -> Session:
        if self._session is not None:
            if self._session.child.alive:
                return self._session
            self._finalizer()
        try:
            session = self._open()
        except OSError as error:
            raise WorkerError(f"Cannot start the {self.name} worker: {error}") from error
        self._finalizer: weakref.finalize[[], Worker] = weakref.finalize(self, session.close)
        self._session = session
        return session


def _cause_of_death(status: int | None, stderr: bytes) -> str:
    if status is None:
        cause = "Its warden ended."
    elif status < 0:
        cause = f"It was ended by signal {-status} ({signal.strsignal(-status)})."
    else:
        cause = f"It exited with code {status} before it replied."
    last_words = stderr[-2000:].decode(errors="replace").strip().splitlines()[-1:]
    return _printable(" ".join([cause, *last_words]))


def _printable(text: str) -> str:
    """A detail reaches terminals and records, so it is short and holds no control codes."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text[:4000])
