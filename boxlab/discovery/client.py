"""The parent's side of the two workers: one for boxlab's own programs, one for foreign ones."""

from functools import cache
from pathlib import Path
from typing import Any

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.process.sandbox import Limits, Sandbox
from boxlab.process.wire import pack, unpack
from boxlab.process.worker import WorkerError

_HANDLER = Path(__file__).parent / "worker" / "handler.py"
_LIMITS = Limits(memory_mb=8192, reply_bytes=400_000_000)
_ENVIRONMENT = {
    # PyTensor only builds graphs and runs them in NumPy: no compiler, no shared lock.
    "PYTENSOR_FLAGS": "cxx=,mode=FAST_COMPILE,floatX=float64",
    # Passing small arrays between XLA's threads takes longer than computing them.
    "PJRT_NPROC": "1",
}


class ProgramError(InputError):
    """A program cannot be fitted or used. The message is short, and says what to repair."""


@cache
def worker_for(trusted: bool) -> Sandbox:
    if not trusted:
        return Sandbox("PyMC", _HANDLER, environment=_ENVIRONMENT, limits=_LIMITS)
    kept = cache_folder("programs").absolute()
    environment = _ENVIRONMENT | {"BOXLAB_CACHE": str(kept.parent)}
    return Sandbox(
        "PyMC", _HANDLER, environment=environment, limits=_LIMITS, writable=[kept], trusted=True
    )


def ask(trusted: bool, job: str, timeout: float, **arguments: Any) -> Any:
    """The result of the function `job` in `worker/jobs.py`."""
    request = pack({"job": job, "trusted": trusted, **arguments})
    try:
        reply = worker_for(trusted).call(request, timeout)
    except WorkerError as error:
        raise ProgramError(str(error).splitlines()[0]) from None
    if "fault" in reply:
        fault = str(reply["fault"])[:1000]
        raise ProgramError("".join(char if char.isprintable() else " " for char in fault))
    return unpack(reply["result"])
