"""The warden: starts the worker, holds its tree to the limits, and leaves nothing behind.

It forks the worker, which confines itself, and stays outside to measure the worker's process tree
and end it. Without /proc, only ending works. It imports nothing of boxlab but its neighbours, which
keeps it quick to start, and keeps boxlab out of a script's reach.
"""

import ctypes
import json
import os
import select
import signal
import socket
import stat
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, NoReturn

from .serve import Channel, die_with_parent, prctl, serve

PAUSE, RESUME = b"p", b"r"

_TICK = 0.05
_PAUSED_TICK = 0.5
_DISK_TICK = 0.25
_MAX_THREADS = 1024 + 8 * (os.cpu_count() or 1)
_MAX_FILES = 10_000
_PR_SET_CHILD_SUBREAPER = 36
_CONT, _SEIZE, _LISTEN = 7, 0x4206, 0x4208  # linux/ptrace.h
_FORK_EVENTS, _STOP_EVENT = (1, 2, 3), 128
_EXITKILL = 1 << 20


def main(control_fd: int, stdout_fd: int) -> NoReturn:
    control, channel = socket.socket(fileno=control_fd), Channel.to_parent(stdout_fd)
    os.close(stdout_fd)
    if not (first := channel.receive()):
        Path.cwd().rmdir()
        sys.exit("boxlab ended before it sent the plan.")
    plan = json.loads(first)
    sys.path[:] = dict.fromkeys([*plan["imports"], *sys.path])
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    near, far = socket.socketpair()
    warden = os.getpid()
    if (worker := os.fork()) == 0:
        control.close()
        near.close()
        _work(plan, warden, far, channel)
    far.close()
    channel.disconnect()
    _Warden(plan, control, worker).run(near)
    os._exit(0)


def _work(plan: dict[str, Any], warden: int, setup: socket.socket, channel: Channel) -> NoReturn:
    try:
        os.setpgid(0, 0)
        die_with_parent()
        if os.getppid() != warden:
            os._exit(1)
        _set_resource_limits(plan["limits"])
        report: dict[str, Any] = {"confined": False}
        if plan["confine"]:
            try:
                from .confine import confine

                confine(plan)
                report["confined"] = True
            except Exception as error:  # noqa: BLE001  (the parent reports it, with a remedy)
                report["fault"] = f"{type(error).__name__}: {error}"
        with setup:
            setup.sendall(json.dumps(report).encode())
            setup.recv(1)  # until the warden follows this process
        if report["confined"] or plan["optional"]:
            sys.meta_path.insert(0, _OwnPackages(plan["packages"]))
            sys.dont_write_bytecode = True
            serve(channel, plan["handler"])
    except BaseException:  # noqa: BLE001  (a fork must never return into the warden's code)
        traceback.print_exc()
    finally:
        os._exit(1)


class _OwnPackages:
    """Finds the very boxlab that the parent runs, however that was installed."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        folder = self._folders.get(name)
        return spec_from_file_location(name, f"{folder}/__init__.py") if folder else None


def _set_resource_limits(limits: dict[str, float]) -> None:
    import resource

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


class _Warden:
    def __init__(self, plan: dict[str, Any], control: socket.socket, worker: int) -> None:
        self.parent: int = plan["parent"]
        self.scratch: str = plan["scratch"]
        self.limits: dict[str, float] = plan["limits"]
        self.control = control
        self.worker = worker
        self.exit_code: int | None = None
        self.was_over_memory = False
        self.disk_due = time.monotonic() + _DISK_TICK

    def run(self, setup: socket.socket) -> None:
        signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        breach = None
        try:
            with setup:
                self._report(json.loads(setup.recv(1 << 16) or "{}") | {"group": self.worker})
                _follow(self.worker)
            breach = self._watch(signals)
        finally:
            code = _end_tree(self.worker, self.exit_code)
            if breach is None and _is_overfull(self.scratch, self.limits["scratch_mb"], []):
                breach = "disk"
            remove_tree(self.scratch)
            self._report({"exit": code, "breach": breach})

    def _watch(self, signals: int) -> str | None:
        """Returns when the tree must end, with the limit that it passed if that is why."""
        events = select.poll()
        for descriptor in (signals, self.control.fileno()):
            events.register(descriptor, select.POLLIN)
        idle = stopped = False
        due = time.monotonic() + _TICK
        while os.getppid() == self.parent:
            held = self._reap()
            if self.exit_code is not None:
                return None
            if any(map(_is_fork, held.values())) and self._has_too_many_processes():
                return "processes"
            for pid, status in held.items():
                _release(pid, status)
            for descriptor, _ in events.poll(1000 * max(0, due - time.monotonic())):
                if descriptor == signals:
                    if set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                        return None
                elif (command := self._command()) in (PAUSE, RESUME):
                    idle = command == PAUSE
                else:
                    return None
            if stopped and not idle:
                self._signal(signal.SIGCONT)
                stopped, due = False, time.monotonic() + _TICK
            if time.monotonic() >= due:
                if breach := self._measure():
                    return breach
                if stopped := idle:  # no deadline runs between calls, so nothing else may run
                    self._signal(signal.SIGSTOP)
                due = time.monotonic() + (_PAUSED_TICK if stopped else _TICK)
        return None

    def _command(self) -> bytes:
        try:
            return self.control.recv(4096)[-1:]
        except OSError:
            return b""

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self.worker, number)

    def _reap(self) -> dict[int, int]:
        """Collects the dead, and gives the status of each thread that waits for the warden."""
        held = {}
        while self.exit_code is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            if os.WIFSTOPPED(status):
                held[pid] = status
            elif pid == self.worker:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return held

    def _has_too_many_processes(self) -> bool:
        return len(_members(self.worker)) > self.limits["processes"]

    def _measure(self) -> str | None:
        members = _members(self.worker)
        usages = [_usage(pid) for pid in members]
        threads = sum(threads for _, threads in usages)
        if len(members) > self.limits["processes"] or threads > _MAX_THREADS:
            return "processes"
        limit = self.limits["memory_mb"] * 1024
        sizes = [size for size, _ in usages]
        # Forks share pages, and a child that is about to exec briefly shows all of its parent's.
        over = sum(sizes) > limit and sum(map(_share, members, sizes)) > limit
        if max(sizes, default=0) > limit or (over and self.was_over_memory):
            return "memory"
        self.was_over_memory = over
        if time.monotonic() >= self.disk_due:
            if _is_overfull(self.scratch, self.limits["scratch_mb"], members):
                return "disk"
            self.disk_due = time.monotonic() + _DISK_TICK
        return None

    def _report(self, status: dict[str, Any]) -> None:
        with suppress(OSError):
            self.control.sendall(json.dumps(status).encode() + b"\n")


def _follow(worker: int) -> None:
    """Holds each new process until it has been counted, since RLIMIT_NPROC does not bind root.

    A seccomp listener could do the same, but a signal would make the waiting fork fail, which
    breaks shell pipelines. Traced processes also die with the warden. Where tracing is forbidden
    this does nothing, and processes are counted on a timer only.
    """
    if sys.platform == "linux":
        _ptrace(_SEIZE, worker, _EXITKILL | sum(1 << event for event in _FORK_EVENTS))


def _is_fork(status: int) -> bool:
    return status >> 16 in _FORK_EVENTS


def _release(pid: int, status: int) -> None:
    """Let a held thread do what it would have done untraced."""
    event, number = status >> 16, os.WSTOPSIG(status)
    if event == _STOP_EVENT and number != signal.SIGTRAP:
        _ptrace(_LISTEN, pid, 0)
    else:
        _ptrace(_CONT, pid, 0 if event else number)


def _ptrace(request: int, pid: int, data: int) -> None:
    ctypes.CDLL(None).ptrace(*map(ctypes.c_long, (request, pid, 0, data)))


def _members(group: int) -> list[int]:
    """The processes of a group, which confined code cannot leave."""
    found = []
    for pid in _numbers_in("/proc"):
        with suppress(OSError):
            if os.getpgid(pid) == group:
                found.append(pid)
    return found


def _usage(pid: int) -> tuple[int, int]:
    """Kilobytes of memory in use, not merely reserved nor backed by a file, and threads."""
    status = _fields(f"/proc/{pid}/status")
    if "RssAnon" not in status:  # the main thread has exited, but others may run
        for thread in _numbers_in(f"/proc/{pid}/task"):
            if "RssAnon" in (status := _fields(f"/proc/{pid}/task/{thread}/status")):
                break
    size = sum(status.get(name, 0) for name in ("RssAnon", "RssShmem", "VmSwap", "VmPTE"))
    return size, status.get("Threads", 0)


def _share(pid: int, otherwise: int) -> int:
    """Kilobytes in use, with each shared page divided among its users. Slower than `_usage`."""
    totals = _fields(f"/proc/{pid}/smaps_rollup")
    return sum(totals.get(name, 0) for name in ("Pss_Anon", "Pss_Shmem", "SwapPss")) or otherwise


def _end_tree(worker: int, code: int | None) -> int | None:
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


def _is_overfull(folder: str, megabytes: float, pids: list[int]) -> bool:
    """Whether the folder, with the deleted files that `pids` hold open, is past its limits."""
    sizes = {}
    try:
        for count, file in enumerate(_files_under(folder)):
            if count >= _MAX_FILES:
                return True
            sizes[file.st_ino] = file.st_blocks * 512
    except OSError:  # a folder too deep or too private to measure could hold anything
        return True
    sizes |= {file.st_ino: file.st_blocks * 512 for pid in pids for file in _deleted_files(pid)}
    return sum(sizes.values()) > megabytes * 2**20


def remove_tree(folder: str) -> None:
    """Unlike shutil.rmtree, this copes with any depth and with folders that have no permissions."""
    top = Path(folder)
    with suppress(OSError):
        top.chmod(0o700)
        pending = [top]
        while pending:
            current = pending.pop()
            for entry in list(current.iterdir()):
                if stat.S_ISDIR(entry.lstat().st_mode):
                    entry.chmod(0o700)
                    pending.append(entry.rename(top / os.urandom(12).hex()))
                else:
                    entry.unlink()
            if current != top:
                current.rmdir()
        top.rmdir()


def _files_under(folder: str) -> Iterator[os.stat_result]:
    pending = [folder]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _deleted_files(pid: int) -> Iterator[os.stat_result]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if (file := descriptor.stat()).st_nlink == 0:
                    yield file
