"""With this folder on PYTHONPATH, every Python lacks what Python lacks on Windows."""

import os
import select
import selectors
import signal
import subprocess
import sys
import warnings

# These have code of their own for Windows, which cannot run here.
import filelock
import psutil  # noqa: F401

filelock.lock_descriptor  # noqa: B018  (it is loaded on use)

MODULES = "fcntl grp pty pwd py_landlock pyseccomp readline resource syslog termios tty"
for name in MODULES.split():
    sys.modules[name] = None

for module, names in {
    os: "fork forkpty getpgid killpg mkfifo nice register_at_fork sched_getaffinity set_blocking "
    "setpgid setsid wait",
    select: "epoll poll",
    selectors: "EpollSelector PollSelector",
    signal: "SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL SIGSTOP alarm pthread_kill setitimer",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
selectors.DefaultSelector = subprocess._PopenSelector = selectors.SelectSelector

_start = subprocess.Popen.__init__


def _start_as_on_windows(self, *arguments, **options):
    assert not options.get("pass_fds"), "pass_fds not supported on Windows."
    assert not options.get("preexec_fn"), "preexec_fn is not supported on Windows platforms"
    _start(self, *arguments, **options)


subprocess.Popen.__init__ = _start_as_on_windows

# With PYTHONWARNDEFAULTENCODING=1. On Windows the default is a code page.
warnings.filterwarnings("ignore", category=EncodingWarning)
warnings.filterwarnings("error", category=EncodingWarning, module=r"boxlab\b")
