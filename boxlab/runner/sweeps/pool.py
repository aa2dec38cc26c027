"""Where workers come from. This machine's are here, and a cluster's in `cluster`."""

import itertools
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable

from boxlab.reads import digest
from boxlab.runner.sources import changed
from boxlab.runner.sweeps.machine import worker_environment
from boxlab.runner.sweeps.process import WorkerProcess
from boxlab.runner.sweeps.shipping import Parcel, Unfit

# From a worker: its message, or else a text that says how it ended. An error ends the run.
Mail = tuple[Hashable, bytes | str | Exception]


class Pool(ABC):
    def __init__(self, size: int, parcel: Parcel) -> None:
        self.size, self.parcel = size, parcel
        self.inbox: queue.SimpleQueue[Mail] = queue.SimpleQueue()

    @abstractmethod
    def fill(self) -> None:
        """Starts workers, in place of dead ones too. It is called while there is work for them."""

    @abstractmethod
    def send(self, worker: Hashable, message: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def describe(self, worker: Hashable) -> str:
        return "A worker"


class LocalPool(Pool):
    def __init__(self, size: int, parcel: Parcel) -> None:
        super().__init__(size, parcel)
        self._numbers = itertools.count()
        self._workers: dict[Hashable, tuple[WorkerProcess, threading.Thread]] = {}

    def fill(self) -> None:
        while len(self._workers) < self.size:
            for module, planned in self.parcel.modules.items():
                if digest(module.file) != planned:
                    raise changed(module.file)
            try:
                number, process = next(self._numbers), WorkerProcess(worker_environment())
            except (OSError, AssertionError) as error:  # the latter on Windows
                raise Unfit(f"Cannot start a worker ({error}).") from None
            reader = threading.Thread(target=self._read, args=(number, process), daemon=True)
            self._workers[number] = process, reader
            reader.start()

    def send(self, worker: Hashable, message: bytes) -> None:
        if found := self._workers.get(worker):
            found[0].send(message)

    def close(self) -> None:
        workers = list(self._workers.values())
        for process, _ in workers:
            process.dismiss()
        for process, reader in workers:
            process.reap()
            reader.join()

    def _read(self, number: int, process: WorkerProcess) -> None:
        while (message := process.receive()) is not None:
            self.inbox.put((number, message))
        ending = process.reap()
        del self._workers[number]
        self.inbox.put((number, ending))
