"""Workers on this machine: how many there is room for, how each starts and keeps to its share."""

import gc
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from boxlab.errors import InputError
from boxlab.process.serve import Channel, die_with_parent
from boxlab.process.worker import Child

MAX_WORKERS = 4096

_WORKER_BYTES = 1.5e9  # with the processes that fit its models
_WORTH_A_WORKER = 5.0  # seconds of computing; a worker takes about as long to load and compile
_FULL_COLLECTION_SECONDS = 60.0
_JAX_THREADS = "PJRT_NPROC"
_BLAS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

_collected = time.monotonic()

# Not multiprocessing's own start, which runs a script that has no __main__ guard again.
_BOOTSTRAP = (
    "__import__('sys').path[:] = __import__('json').loads(__import__('sys').argv[1]);"
    f"__import__('importlib').import_module('{__name__}').work()"
)
GRACE = 3.0  # seconds for a worker to end by itself
_SIGKILL = 9


def asked_workers(given: int | None) -> int | None:
    """`given`, or else BOXLAB_WORKERS."""
    text = str(os.environ.get("BOXLAB_WORKERS", "") if given is None else given).strip()
    if not text:
        return None
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= MAX_WORKERS):
        name = "BOXLAB_WORKERS" if given is None else "workers"
        raise InputError(f"{name} must be a whole number from 1 to {MAX_WORKERS:,}, not {text!r}.")
    return int(text)


def worthwhile_workers(episodes: int, seconds: float) -> int:
    """For that many episodes, which compute for about `seconds` in all."""
    useful = min(episodes, int(seconds / _WORTH_A_WORKER))
    if useful < 2:
        return 1
    return max(1, min(useful, _cores(), int(_free_bytes() / _WORKER_BYTES)))


def _cores() -> int:
    """Within the CPU affinity and a container's quota."""
    import joblib

    return int(joblib.cpu_count())


def one_jax_thread() -> None:
    """The last bits of a long sum depend on the number of threads that share it, and a sampler
    magnifies them. So episodes get one, wherever they play. JAX reads this when it first computes.
    """
    os.environ.setdefault(_JAX_THREADS, "1")


def worker_environment() -> dict[str, str]:
    jax = {
        _JAX_THREADS: os.environ.get(_JAX_THREADS, "1"),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return dict.fromkeys(_BLAS, "1") | jax


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """As in a worker. It reaches only the libraries that are loaded, so SciPy's is."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield


def collect_garbage() -> None:
    """After an episode. Its cycles are few but large, and Python counts only objects."""
    global _collected
    if time.monotonic() < _collected + _FULL_COLLECTION_SECONDS:
        gc.collect(1)
    else:
        gc.collect()
        _collected = time.monotonic()


def _free_bytes() -> float:
    """Within the limit of a container or a batch job."""
    import psutil

    limits = [float(psutil.virtual_memory().available)]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):
                    limit = Path(f"/sys/fs/cgroup/{controllers}{folder}/{name}").read_bytes()
                    limits.append(float(limit) - psutil.Process().memory_info().rss)
    return min(limits)


class WorkerProcess(Child):
    """As seen by whoever starts it: the command, or a task on a cluster."""

    def __init__(self, environment: Mapping[str, str], folder: str | None = None) -> None:
        self._has_spoken = False
        search_path = json.dumps([os.path.abspath(place) for place in sys.path])  # noqa: PTH100
        command = [sys.executable, "-Pc", _BOOTSTRAP, search_path]
        super().__init__(command, cwd=folder, env=os.environ | dict(environment))

    def receive(self, timeout: float | None = None) -> bytes | None:
        message = super().receive(timeout)
        self._has_spoken |= message is not None
        return message

    def reap(self, grace: float = GRACE) -> str:
        """Ends it, and says how it ended. One that is still loading has nothing to tidy up."""
        if (status := self.stop(grace * self._has_spoken)) >= 0:
            return f"exit status {status}"
        hint = ", perhaps for want of memory" if status == -_SIGKILL else ""
        return f"signal {-status}{hint}"


def work() -> None:
    """In the worker, which ties its life to its parent's before it loads anything."""
    die_with_parent()
    channel = Channel.to_parent()
    channel.keep_from_forks()
    gc.set_threshold(100_000, 50, 50)  # as in the command

    from boxlab.runner.sweeps.worker import Player

    Player(channel).serve()
    gc.freeze()
