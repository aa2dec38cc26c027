"""Finding, measuring and ending the worker's processes. Without /proc, only ending works."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def members(group: int) -> list[int]:
    """The processes of a group, which confined code cannot leave."""
    found = []
    for pid in _numbers_in("/proc"):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                found.append(pid)
    return found


def usage(pid: int) -> tuple[int, int]:
    """Kilobytes of memory in use, not merely reserved nor backed by a file, and threads."""
    status = _fields(f"/proc/{pid}/status")
    if "RssAnon" not in status:  # the main thread has exited, but others may run
        for thread in _numbers_in(f"/proc/{pid}/task"):
            if "RssAnon" in (status := _fields(f"/proc/{pid}/task/{thread}/status")):
                break
    size = sum(status.get(name, 0) for name in ("RssAnon", "RssShmem", "VmSwap", "VmPTE"))
    return size, status.get("Threads", 0)


def share(pid: int, otherwise: int) -> int:
    """Kilobytes in use, with each shared page divided among its users. Slower than `usage`."""
    totals = _fields(f"/proc/{pid}/smaps_rollup")
    return sum(totals.get(name, 0) for name in ("Pss_Anon", "Pss_Shmem", "SwapPss")) or otherwise


def end_tree(worker: int, code: int | None) -> int | None:
    """Kill and reap every descendant. `code` is the worker's exit code, or None while it lives."""
    with suppress(OSError):
        os.killpg(worker, signal.SIGKILL)
    if code is None:
        os.kill(worker, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                # Unconfined code can leave the group, but falls to the warden once orphaned.
                for child in _children() if code is not None else ():
                    with suppress(OSError):
                        os.kill(child, signal.SIGKILL)
                time.sleep(0.001)
            elif os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGKILL)
            elif pid == worker:
                code = os.waitstatus_to_exitcode(status)
    return code


def _children() -> Iterator[int]:
    for pid in _numbers_in("/proc"):
        if _fields(f"/proc/{pid}/status").get("PPid") == os.getpid():
            yield pid


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]  # noqa: PTH208
    except OSError:
        return []


def _fields(path: str) -> dict[str, int]:
    try:
        rows = [line.split() for line in Path(path).read_bytes().split(b"\n")]
    except OSError:
        return {}
    return {row[0][:-1].decode(): int(row[1]) for row in rows if row[1:] and row[1].isdigit()}


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
