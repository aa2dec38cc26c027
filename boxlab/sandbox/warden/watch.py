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

from . import PAUSE, RESUME, confine, jobs, processes
from .scratch import is_overfull, remove_tree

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
        listeners = []
        if plan["confine"]:
            try:
                listeners = confine.confine(plan)
                report["confined"] = True
            except Exception as error:  # noqa: BLE001  (the parent reports it, with a remedy)
                report["fault"] = f"{type(error).__name__}: {error}"
        socket.send_fds(setup, [json.dumps(report).encode()], listeners)
        setup.close()
        for listener in listeners:
            os.close(listener)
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
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        breach = None
        try:
            report, listeners, _, _ = socket.recv_fds(setup, 1 << 16, 1)
            self._report(json.loads(report or "{}") | {"group": self.worker})
            breach = self._watch(signals, listeners)
        finally:
            killed = processes.end_tree(self.worker, reaped=self.exit_code is not None)
            if breach is None and is_overfull(self.scratch, self.limits["scratch_mb"], []):
                breach = "disk"
            remove_tree(self.scratch)
            code = killed if self.exit_code is None else self.exit_code
            self._report({"exit": code, "breach": breach})

    def _watch(self, signals: int, listeners: list[int]) -> str | None:
        """Returns when the tree must end, with the limit that it passed if that is why."""
        events = select.poll()
        for descriptor in (signals, self.control.fileno(), *listeners):
            events.register(descriptor, select.POLLIN)
        tick, measured = _TICK, time.monotonic()
        while os.getppid() == self.parent and self._worker_lives():
            for descriptor, event in events.poll(1000 * max(0, measured + tick - time.monotonic())):
                if descriptor == signals:
                    if set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                        return None
                elif descriptor in listeners:
                    if not event & select.POLLIN:
                        events.unregister(descriptor)
                    elif len(processes.members(self.worker)) >= self.limits["processes"]:
                        return "processes"
                    else:
                        processes.allow_fork(descriptor)
                elif (command := self._command()) in (PAUSE, RESUME):
                    # No deadline runs between calls, so nothing else may run either.
                    tick = _PAUSED_TICK if command == PAUSE else _TICK
                    with suppress(OSError):
                        os.killpg(
                            self.worker, signal.SIGSTOP if command == PAUSE else signal.SIGCONT
                        )
                else:
                    return None
            if time.monotonic() >= measured + tick:
                if breach := self._measure():
                    return breach
                measured = time.monotonic()
        return None

    def _command(self) -> bytes:
        try:
            return self.control.recv(4096)[-1:]
        except OSError:
            return b""

    def _worker_lives(self) -> bool:
        while self.exit_code is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return True
            if pid == self.worker:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return False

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
