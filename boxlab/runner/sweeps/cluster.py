"""Workers on a Dask cluster.

Each thread of a Dask worker gets one long task, which starts a process like a local worker's and
relays its messages through the scheduler. So a crash costs no Dask worker, one run leaves nothing
behind for the next, and the nodes need to reach only the scheduler.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from importlib import metadata
from typing import Any

from boxlab.errors import BoxlabError, InputError, from_extra
from boxlab.runner.sweeps.dispatch import Pool
from boxlab.runner.sweeps.machine import worker_environment
from boxlab.runner.sweeps.relay import drain, relay
from boxlab.runner.sweeps.shipping import Parcel

with from_extra("dask"):
    import distributed

_CONNECT_SECONDS = 10
_LOOK_SECONDS = 0.5  # between looks at which workers there are
_DISTRIBUTION = "boxlab-discovery"


class DaskPool(Pool):
    def __init__(self, address: str, size: int, parcel: Parcel, say: Callable[[str], None]) -> None:
        super().__init__(size, parcel)
        self._address, self._say = address, say
        try:
            self._client: Any = distributed.Client(
                address or "?", timeout=_CONNECT_SECONDS, set_as_default=False, name="boxlab"
            )
        except (OSError, ValueError, TypeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise InputError(f"There is no Dask scheduler at {address!r} ({cause}).") from None
        self._up: Any = distributed.Queue(client=self._client)
        self._slots: dict[Hashable, tuple[str, Any, Any]] = {}  # a host, a task and its queue
        self._checked: set[str] = set()
        self._is_wanted, self._is_closed = threading.Event(), threading.Event()
        self._changing = threading.Lock()
        for job in (self._read, self._watch):
            threading.Thread(target=self._guarded, args=(job,), daemon=True).start()

    def fill(self) -> None:
        self._is_wanted.set()

    def send(self, worker: Hashable, message: bytes) -> None:
        if slot := self._slots.get(worker):
            self._guarded(partial(slot[2].put, message))

    def describe(self, worker: Hashable) -> str:
        return f"The worker at {str(worker).rpartition(' ')[0]}"

    def close(self) -> None:
        """A task also ends once the scheduler sees that its client has gone."""
        self._is_closed.set()
        logger = logging.getLogger("distributed.client")
        level = logger.level
        logger.setLevel(logging.CRITICAL)  # it complains of reads that are cut short
        with suppress(Exception):
            if self._client.status == "running":
                self._up.put(None)
                for _, _, down in list(self._slots.values()):
                    down.put(b"")
        with suppress(Exception):
            self._client.close(timeout=_CONNECT_SECONDS)
        logger.setLevel(level)

    def _guarded(self, job: Callable[[], object]) -> None:
        try:
            job()
        except BoxlabError as error:
            self.inbox.put((None, error))
        except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001  (Dask has many)
            lost = f"The scheduler at {self._address} was lost ({type(error).__name__})."
            self.inbox.put((None, InputError(f"{lost} The same command resumes.")))

    def _read(self) -> None:
        for name, *mails in drain(self._up):
            for mail in mails:
                if name in self._slots:
                    self.inbox.put((name, mail))
                    if isinstance(mail, str):
                        with self._changing:
                            self._slots.pop(name)[1].cancel()

    def _watch(self) -> None:
        started = time.monotonic()
        while not self._is_closed.is_set():
            threads: dict[str, int] = self._client.nthreads()
            with self._changing:
                slots = dict(self._slots)
            for name, (host, task, down) in slots.items():
                # Behind its last messages, in the same queue.
                if host not in threads or task.status in ("cancelled", "lost"):
                    self._up.put([name, "it left the cluster"])
                    down.put(b"")
                elif task.status == "error":
                    raise InputError(f"{self.describe(name)} cannot start: {task.exception()}")
            if self._is_wanted.is_set():
                self._is_wanted.clear()
                self._occupy(Counter(threads) - Counter(host for host, *_ in slots.values()))
            if not threads and time.monotonic() > started + 2:
                self._say(f"The scheduler at {self._address} has no workers. Waiting for some.")
            self._is_closed.wait(_LOOK_SECONDS)

    def _occupy(self, free: Counter[str]) -> None:
        for host in free.elements():
            if len(self._slots) >= self.size or not self._has_our_boxlab(host):
                continue
            name, down = f"{host} {uuid.uuid4().hex}", distributed.Queue(client=self._client)
            with self._changing:
                self._slots[name] = host, None, down  # its first message may beat `submit`
                task = self._client.submit(
                    *(relay, name, self._up.name, down.name, worker_environment()),
                    key=f"boxlab-{name[-32:]}",
                    workers=[host],
                )
                self._slots[name] = host, task, down

    def _has_our_boxlab(self, host: str) -> bool:
        """False if it has gone. This uses nothing of boxlab's, which may be missing or older."""
        if host in self._checked:
            return True
        answers = self._client.run(
            metadata.version, _DISTRIBUTION, workers=[host], on_error="return"
        )
        ours, theirs = metadata.version(_DISTRIBUTION), answers.get(host)
        if theirs is None or isinstance(theirs, OSError):
            return False
        if theirs != ours:
            found = f"boxlab {theirs}" if isinstance(theirs, str) else "no boxlab"
            raise InputError(
                f"The worker at {host} has {found}, but this command has {ours}. "
                "Install the same one on both."
            )
        self._checked.add(host)
        return True
