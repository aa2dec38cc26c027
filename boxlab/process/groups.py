"""Process groups: Ctrl-C does not reach a worker, and ending it ends what it has started."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

OWN_GROUP: dict[str, Any]  # arguments of Popen
if sys.platform == "win32":
    OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_GROUP = {"start_new_session": True}


def kill_group(leader: int) -> None:
    """`leader` was started with `OWN_GROUP`, and may be this process."""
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
