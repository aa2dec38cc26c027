"""The warden: starts the worker, holds its tree to the limits, and leaves nothing behind."""

import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from boxlab.process.sandbox.warden import PAUSE, RESUME, confine, jobs, processes, tracing
from boxlab.process.sandbox.warden.scratch import is_overfull, remove_tree

_TICK = 0.05
_PAUSED_TICK = 0.5
_DISK_TICK = 0.25
_MAX_THREADS = 1024 + 8 * (os.cpu_count() or 1)


def main(control_fd: int, channel_fd: int) -> NoReturn:
    control = socket.socket(fileno=control_fd)
    line = b""
    while not line.endswith(b"\n"):
        # Peek, since the first command may follow the plan at once.
        waiting = control.recv(1 << 20, socket.MSG_PEEK)
        if not waiting:
            Path.cwd().rmdir()
            sys.exit("boxlab ended before it sent the plan.")
        line += control.recv(waiting.find(b"\n") + 1 or len(waiting))
    plan = json.loads(line)
    sys.path[:] = dict.fromkeys([*plan["imports"], *sys.path])
    processes.adopt_orphans()
    near, far = socket.socketpair()
    warden = os.getpid()
    if (worker := os.fork()) == 0:
        control.close()
        near.close()
        _work(plan, warden, far, channel_fd)
    far.close()
    os.close(channel_fd)
    _Warden(plan, control, worker).run(near)
    os._exit(0)


def _work(plan: dict[str, Any], warden: int, setup: socket.socket, channel_fd: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        processes.die_with(warden)
        confine.set_resource_limits(plan["limits"])
        report: dict[str, Any] = {"confined": False}
        if plan["confine"]:
            try:
                confine.confine(plan)
                report["confined"] = True
            except Exception as error:  # noqa: BLE001  (the parent reports it, with a remedy)
                report["fault"] = f"{type(error).__name__}: {error}"
        with setup:
            setup.sendall(json.dumps(report).encode())
            setup.recv(1)  # until the warden follows this process
        if report["confined"] or plan["optional"]:
            jobs.serve(plan, channel_fd)
    except BaseException:  # noqa: BLE001  (a fork must never return into the warden's code)
        traceback.print_exc()
    finally:
        os._exit(1)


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
                tracing.follow(self.worker)
            breach = self._watch(signals)
        finally:
            code = processes.end_tree(self.worker, self.exit_code)
            if breach is None and is_overfull(self.scratch, self.limits["scratch_mb"], []):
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
            if any(map(tracing.is_fork, held.values())) and self._has_too_many_processes():
                return "processes"
            for pid, status in held.items():
                tracing.release(pid, status)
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
        return len(processes.members(self.worker)) > self.limits["processes"]

    def _measure(self) -> str | None:
        members = processes.members(self.worker)
        usages = [processes.usage(pid) for pid in members]
        threads = sum(threads for _, threads in usages)
        if len(members) > self.limits["processes"] or threads > _MAX_THREADS:
            return "processes"
        limit = self.limits["memory_mb"] * 1024
        sizes = [size for size, _ in usages]
        # Forks share pages, and a child that is about to exec briefly shows all of its parent's.
        over = sum(sizes) > limit and sum(map(processes.share, members, sizes)) > limit
        if max(sizes, default=0) > limit or (over and self.was_over_memory):
            return "memory"
        self.was_over_memory = over
        if time.monotonic() >= self.disk_due:
            if is_overfull(self.scratch, self.limits["scratch_mb"], members):
                return "disk"
            self.disk_due = time.monotonic() + _DISK_TICK
        return None

    def _report(self, status: dict[str, Any]) -> None:
        with suppress(OSError):
            self.control.sendall(json.dumps(status).encode() + b"\n")
