"""Holds each new process until the warden has counted it, since RLIMIT_NPROC does not bind root.

A seccomp listener could do the same, but a signal would make the waiting fork fail, which breaks
shell pipelines. Traced processes also die with the warden.
"""

import ctypes
import os
import signal
import sys

_CONT, _SEIZE, _LISTEN = 7, 0x4206, 0x4208  # linux/ptrace.h
_FORK_EVENTS, _STOP_EVENT = (1, 2, 3), 128
_EXITKILL = 1 << 20


def follow(worker: int) -> None:
    """Where tracing is forbidden this does nothing, and processes are counted on a timer only."""
    if sys.platform == "linux":
        _ptrace(_SEIZE, worker, _EXITKILL | sum(1 << event for event in _FORK_EVENTS))


def is_fork(status: int) -> bool:
    return status >> 16 in _FORK_EVENTS


def release(pid: int, status: int) -> None:
    """Let a held thread do what it would have done untraced."""
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == _STOP_EVENT and number != signal.SIGTRAP:
        _ptrace(_LISTEN, pid, 0)
    else:
        _ptrace(_CONT, pid, 0 if event else number)


def _ptrace(request: int, pid: int, data: int) -> None:
    ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (request, pid, 0, data)))
