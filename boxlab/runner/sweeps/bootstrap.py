"""The first thing that a worker does: tie its life to its parent's, before it loads anything."""

import ctypes
import gc
import os
import sys

if sys.platform == "win32":
    from multiprocessing.connection import PipeConnection as Connection
else:
    from multiprocessing.connection import Connection

__all__ = ["Connection", "main"]

_PR_SET_PDEATHSIG, _SIGKILL = 1, 9


def main() -> None:
    if sys.platform == "linux":  # a closed pipe goes unseen while compiled code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, _SIGKILL)
    pipe = Connection(_take_pipe())
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=pipe.close)
    os.dup2(2, 1)  # standard output is for the command's results
    gc.set_threshold(100_000, 50, 50)  # as in the command

    from boxlab.runner.sweeps.worker import Worker

    Worker(pipe).serve()
    gc.freeze()


def _take_pipe() -> int:
    """If a child of the user's held the pipe open, this worker's death would go unseen."""
    if sys.platform == "win32":
        pipe = int(sys.argv[2])
        os.set_handle_inheritable(pipe, False)
    else:
        pipe = os.dup(0)  # not inherited
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
    return pipe
