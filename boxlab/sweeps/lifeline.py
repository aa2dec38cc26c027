"""The first thing that a worker does: tie its life to its parent's, before it loads anything."""

import ctypes
import gc
import os
import signal
import sys
from multiprocessing.connection import Connection

_PR_SET_PDEATHSIG = 1


def main() -> None:
    if sys.platform == "linux":  # a closed pipe goes unseen while compiled code holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    pipe = Connection(int(sys.argv[2]))
    # If a child of the user's held the pipe open, this worker's death would go unseen.
    os.set_inheritable(pipe.fileno(), False)
    os.register_at_fork(after_in_child=pipe.close)
    os.dup2(2, 1)  # standard output is for the command's results
    gc.set_threshold(100_000, 50, 50)  # as in the command

    from boxlab.sweeps.worker import Worker

    Worker(pipe).serve()
    gc.freeze()
