"""The task on a Dask worker: it passes messages between its process and the scheduler's queues."""

import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, cast

from boxlab.runner.sweeps.machine import WorkerProcess

_LOOK_SECONDS = 0.5
_BATCH = 256  # messages


def relay(name: str, up_name: str, down_name: str, environment: Mapping[str, str]) -> None:
    from distributed import Queue, get_client, get_worker

    host, client = get_worker(), get_client()
    task = host.state.tasks[host.get_current_task()]
    up, down = (cast(Any, Queue)(queue, client) for queue in (up_name, down_name))
    with tempfile.TemporaryDirectory(
        prefix="boxlab-", dir=host.local_directory, ignore_cleanup_errors=True
    ) as folder:
        process = WorkerProcess(environment, folder)
        threading.Thread(target=_pass_down, args=(down, process), daemon=True).start()
        try:
            # The scheduler cancels the tasks of a client that has gone, however it went.
            while task.state != "cancelled" and (batch := _next_batch(process)) is not None:
                if batch:
                    up.put([name, *batch])
        finally:
            ending = process.reap()
            down.put(None)
    up.put([name, ending])


def drain(queue: Any) -> Iterator[Any]:
    """Until None. A `get` with a timeout would fill the scheduler's log with errors."""
    while True:
        for item in queue.get(batch=True) or [queue.get()]:
            if item is None:
                return
            yield item


def _next_batch(process: WorkerProcess) -> list[bytes] | None:
    """None once it has ended."""
    batch: list[bytes] = []
    while len(batch) < _BATCH:
        if not (message := process.receive(0 if batch else _LOOK_SECONDS)):
            return batch if batch or message is None else None
        batch.append(message)
    return batch


def _pass_down(down: Any, process: WorkerProcess) -> None:
    with suppress(Exception):  # the scheduler has gone
        for message in drain(down):
            process.send(message)
            if not message:
                return
    process.dismiss()
