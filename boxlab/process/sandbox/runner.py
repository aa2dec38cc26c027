"""The two ways to run foreign code: a long-lived worker, and one shot."""

import json
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from boxlab.errors import InputError, Unsupported
from boxlab.process.sandbox import availability, paths
from boxlab.process.sandbox.outcome import Limits, Outcome, SandboxError
from boxlab.process.sandbox.session import REPEATABLE, Session
from boxlab.process.worker import Worker, WorkerError

_DEFAULT_LIMITS = Limits()
_HAS_WARDEN = hasattr(os, "fork")


class Sandbox:
    """A confined process that answers JSON requests with the `handle` function of a file.

    It can read Python's libraries, boxlab without its worlds, goals and configs, and `readable`.
    `trusted` is for boxlab's own programs, which run even where they cannot be confined.
    Only they may have `writable` folders, since what foreign code leaves behind could be loaded.
    Calls share one interpreter, so code from one call can tamper with later ones until `close`.
    """

    def __init__(
        self,
        name: str,
        handler_file: Path,
        *,
        environment: Mapping[str, str] | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        readable: Iterable[Path] = (),
        writable: Iterable[Path] = (),
        trusted: bool = False,
    ) -> None:
        self._writable = [Path(folder).resolve() for folder in writable]
        if self._writable and not trusted:
            raise ValueError("Only a trusted sandbox can write outside its scratch folder.")
        self.name = name
        self.limits = limits
        self._handler = Path(handler_file).resolve()
        self._environment = dict(environment or {})
        self._readable = [self._handler, *(Path(path).resolve() for path in readable)]
        self._trusted = trusted
        self._session: Session | None = None
        self._lock = threading.RLock()
        self._plain = None
        if not _HAS_WARDEN:
            self._plain = Worker(name, self._handler, environment=REPEATABLE | self._environment)

    def start(self) -> None:
        """Start the process unless it runs already. Returns at once, while the worker loads."""
        if self._session is not None and self._session.alive:
            return
        if not self._trusted:
            availability.require_confinement()
        if self._plain is not None:
            self._plain.start()
            return
        with self._lock:
            if self._session is not None:
                if self._session.alive:
                    return
                self._finalizer()
            self._session = _start(
                self._handler,
                self.limits,
                self._environment,
                self._readable,
                self._trusted,
                self._writable,
            )
            self._finalizer: weakref.finalize[[], Sandbox] = weakref.finalize(
                self, self._session.close
            )

    def call(self, request: Mapping[str, Any], timeout: float | None = None) -> Any:
        """The handler's result, or SandboxError. A crash or a passed limit costs this call alone.

        `timeout`, by default `limits.seconds`, includes any start-up that is still to do.
        """
        seconds = self.limits.seconds if timeout is None else timeout
        text = json.dumps(request)
        with self._lock:
            self.start()
            if self._plain is not None:
                try:
                    return self._plain.call(request, seconds)
                except WorkerError as error:
                    raise SandboxError(str(error), Outcome(error.failure, str(error))) from None
            assert self._session is not None
            outcome = self._session.exchange(text, seconds)
            _check_confined(self._session, self._trusted)
        if outcome.ok:
            return outcome.result
        what = {
            "error": f"failed. {outcome.detail}",
            "crash": f"crashed. {outcome.detail}",
            "timeout": f"ran past {seconds:g} s.",
        }.get(outcome.verdict, f"was stopped. {outcome.detail}")
        raise SandboxError(f"The {self.name} worker {what}", outcome)

    def close(self) -> None:
        """End the process tree and remove its files. A call in another thread then fails."""
        if self._plain is not None:
            self._plain.close()
        if (session := self._session) is not None:
            session.interrupt()
            with self._lock:
                session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_code(
    source: str,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    inputs: Mapping[str, Any] | None = None,
    returns: str | None = "result",
    environment: Mapping[str, str] | None = None,
    readable: Iterable[Path] = (),
) -> Outcome:
    """Run Python source as a script, in a fresh sandbox that cannot read boxlab.

    `inputs` become its global variables, and the global named `returns` comes back if it is
    plain data. Whatever the code does gives a verdict, not an exception.
    """
    if not _HAS_WARDEN:
        raise Unsupported("Code from a model or a data set cannot run on Windows. Use WSL 2.")
    availability.require_confinement()
    try:
        request = json.dumps({"source": source, "inputs": dict(inputs or {}), "returns": returns})
    except (TypeError, ValueError) as error:
        raise InputError(f"The source and its inputs must be plain data: {error}.") from None
    session = _start(None, limits, environment or {}, map(Path, readable), trusted=False)
    outcome = session.exchange(request, limits.seconds, last=True)
    _check_confined(session, trusted=False)
    return outcome


def _start(
    handler: Path | None,
    limits: Limits,
    environment: Mapping[str, str],
    readable: Iterable[Path],
    trusted: bool,
    writable: Sequence[Path] = (),
) -> Session:
    for folder in writable:
        with suppress(OSError):  # a cache is optional
            folder.mkdir(parents=True, exist_ok=True)
    imports = paths.import_path()
    packages = paths.own_packages() if handler else {}
    plan = {
        "handler": handler,
        "imports": imports,
        "packages": packages,
        "confine": availability.why_unconfined() is None,
        "optional": trusted or availability.unconfined_allowed(),
        "readable": paths.readable_paths(imports, [*packages.values(), *readable]),
        "writable": writable,
        "listable": [*imports, *packages.values()],
    }
    try:
        return Session(plan, limits, environment)
    except OSError as error:
        raise WorkerError(f"Cannot start a sandbox: {error}") from error


def _check_confined(session: Session, trusted: bool) -> None:
    """The kernel may refuse what it seemed to offer. Unless that is allowed, nothing has run."""
    if not trusted and (fault := session.status.get("fault")):
        cause = f"The kernel refused ({fault})."
        if not availability.unconfined_allowed():
            raise availability.refusal(cause, availability.KERNEL_REMEDY)
        availability.warn_unconfined(cause)
