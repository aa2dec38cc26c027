"""What the worker does to itself, with one thread, before any foreign code runs."""

import ctypes
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_OWN_PROC_FILES = ("auxv", "cgroup", "maps", "stat", "statm", "status")
_CAPABILITY_VERSION = 0x20080522
_FILE_ACCESS_CAPABILITIES = 0b110  # root may need them to reach its libraries; Landlock still rules


def set_resource_limits(limits: dict[str, float]) -> None:
    # The warden enforces memory in use. This only refuses absurd requests at once, and leaves
    # room for what JAX, BLAS and thread stacks reserve without touching.
    reserved_mb = 2 * limits["memory_mb"] + 2048 + 128 * (os.cpu_count() or 1)
    wanted = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_NOFILE: 1024,
        resource.RLIMIT_FSIZE: int(limits["scratch_mb"] * 2**20),
    }
    if sys.platform == "linux":
        wanted[resource.RLIMIT_DATA] = int(reserved_mb * 2**20)
    for kind, value in wanted.items():
        with suppress(ValueError, OSError):  # the user's own hard limit is lower
            resource.setrlimit(kind, (value, value))
    with suppress(OSError):  # if the machine runs out of memory, this process goes first
        Path("/proc/self/oom_score_adj").write_text("1000")


def confine(plan: dict[str, Any]) -> None:
    """Confine this process for good."""
    import py_landlock

    from boxlab.process.sandbox.warden import syscalls

    access = py_landlock.AccessFs
    read = access.READ_FILE | access.EXECUTE
    never = access.MAKE_CHAR | access.MAKE_BLOCK | access.MAKE_SOCK | access.IOCTL_DEV
    grants = [
        *((folder, ~never) for folder in (plan["scratch"], *plan["writable"])),
        ("/dev/null", access.READ_FILE | access.WRITE_FILE),
        *((f"/proc/self/{name}", access.READ_FILE) for name in _OWN_PROC_FILES),
        *((path, access.READ_DIR) for path in ("/proc/self/fd", *plan["listable"])),
        *((p, read | access.READ_DIR if Path(p).is_dir() else read) for p in plan["readable"]),
    ]
    # Not strict: what an older kernel's Landlock lacks, the system-call filter covers.
    rules = py_landlock.Landlock(strict=False)
    for path, allowed in grants:
        with suppress(py_landlock.PathError, PermissionError):
            rules.add_path_rule(path, access=allowed)
    rules.apply()
    _drop_capabilities()
    syscalls.restrict(rules.abi_version)


def _drop_capabilities() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    held = (ctypes.c_uint32 * 6)()  # effective, permitted, inheritable: low words, then high
    libc.capget(header, held)
    kept = held[0] & _FILE_ACCESS_CAPABILITIES
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)) != 0:
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")
