"""What the worker does to itself, with one thread, before any foreign code runs.

Landlock guards the files. A system call that is not listed here fails as if the kernel lacked it.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import socket
import termios
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import py_landlock
import pyseccomp as seccomp

# These act on the caller alone, on what it has open, or on paths that Landlock checks.
_ALLOWED = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile
    copy_file_range close close_range dup dup2 dup3 pipe pipe2 flock fsync fdatasync ftruncate
    fadvise64 creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat
    symlink symlinkat mknod mknodat readlink readlinkat getdents getdents64 getcwd chdir fchdir
    umask stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
    brk munmap mremap mprotect madvise msync mincore membarrier get_mempolicy set_mempolicy mbind
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait
    epoll_pwait2 eventfd eventfd2 timerfd_create timerfd_settime timerfd_gettime
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt
    fork vfork execve execveat exit exit_group wait4 waitid futex futex_waitv set_tid_address
    set_robust_list rseq arch_prctl restart_syscall sched_yield sched_getaffinity sched_getparam
    sched_getscheduler sched_get_priority_min sched_get_priority_max getpriority getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack pause alarm getitimer setitimer nanosleep clock_nanosleep clock_gettime
    clock_getres gettimeofday time times getrusage getrlimit setrlimit sysinfo uname getrandom
    getpid getppid gettid getpgrp getpgid getsid getuid geteuid getgid getegid getresuid getresgid
    getgroups capget
"""
# These succeed and do nothing, so that programs which tidy up this way still work. Landlock does
# not guard modes and times, and one signal must reach the whole tree.
_IGNORED = "chmod fchmod fchmodat utime utimes utimensat futimesat setsid setpgid"
_REFUSED = """
    socket connect bind listen ptrace process_vm_readv process_vm_writev chown fchown lchown
    fchownat mount unshare setns chroot setuid setgid
"""
_UNSUPPORTED = "fallocate getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr"

_IOCTLS = ("TCGETS", "TIOCGWINSZ", "FIONREAD", "FIONBIO", "FIOCLEX", "FIONCLEX")
# Not F_SETOWN or F_SETLEASE, which reach other processes.
_FCNTLS = "DUPFD DUPFD_CLOEXEC GETFD SETFD GETFL SETFL GETLK SETLK SETLKW GETPIPE_SZ"
_PR_SET_NAME, _PR_GET_NAME = 15, 16
_CLONE_UNTRACED, _CLONE_NEW_NAMESPACES = 0x800000, 0x7E020000
_TRUNCATE_ABI, _SIGNAL_ABI = 3, 6
_OWN_PROC_FILES = ("auxv", "cgroup", "maps", "stat", "statm", "status")
_CAPABILITY_VERSION = 0x20080522
_FILE_ACCESS_CAPABILITIES = 0b110  # root may need them to reach its libraries; Landlock still rules


def confine(plan: dict[str, Any]) -> None:
    """Confine this process for good."""
    access = py_landlock.AccessFs
    read = access.READ_FILE | access.EXECUTE
    never = access.MAKE_CHAR | access.MAKE_BLOCK | access.MAKE_SOCK | access.IOCTL_DEV
    grants = [
        (plan["scratch"], ~never),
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
    _restrict_calls(rules.abi_version)


def _drop_capabilities() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    held = (ctypes.c_uint32 * 6)()  # effective, permitted, inheritable: low words, then high
    libc.capget(header, held)
    kept = held[0] & _FILE_ACCESS_CAPABILITIES
    if libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)) != 0:
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")


def _restrict_calls(landlock_abi: int) -> None:
    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    for names, action in (
        (_ALLOWED, seccomp.ALLOW),
        (_IGNORED, seccomp.ERRNO(0)),
        (_REFUSED, seccomp.ERRNO(errno.EPERM)),
        (_UNSUPPORTED, seccomp.ERRNO(errno.EOPNOTSUPP)),
    ):
        for name in names.split():
            _add(rules, action, name)
    for name, *conditions in _allowed_if(landlock_abi):
        _add(rules, seccomp.ALLOW, name, *conditions)
    rules.load()


def _allowed_if(landlock_abi: int) -> Iterator[tuple[Any, ...]]:
    yield "clone", _bits(0, _CLONE_UNTRACED | _CLONE_NEW_NAMESPACES, 0)
    # A datagram pair could send to any named socket.
    yield "socketpair", _equal(0, socket.AF_UNIX), _bits(1, 0xF, socket.SOCK_STREAM)
    # Shared anonymous memory can be held without showing in any process.
    yield "mmap", _bits(3, mmap.MAP_SHARED, 0)
    yield "mmap", _bits(3, mmap.MAP_ANONYMOUS, 0)
    yield from ((name, _equal(0, 0)) for name in ("prlimit64", "sched_setaffinity"))
    yield from (("prctl", _equal(0, option)) for option in (_PR_SET_NAME, _PR_GET_NAME))
    yield from (("ioctl", _equal(1, getattr(termios, name))) for name in _IOCTLS)
    yield from (("fcntl", _equal(1, getattr(fcntl, f"F_{name}"))) for name in _FCNTLS.split())

    if landlock_abi >= _TRUNCATE_ABI:
        yield from ((name,) for name in ("open", "openat", "truncate"))
    else:  # O_TRUNC would empty a file that is opened only for reading
        for name, flags in (("open", 1), ("openat", 2)):
            yield name, _bits(flags, os.O_TRUNC, 0)
            yield from ((name, _bits(flags, os.O_ACCMODE, m)) for m in (os.O_WRONLY, os.O_RDWR))

    if landlock_abi >= _SIGNAL_ABI:
        yield from ((name,) for name in ("kill", "tkill", "tgkill"))
    else:  # only the worker, and its group as a whole, are known to be inside
        yield from (("kill", _equal(0, target)) for target in (0, os.getpid()))
        yield "tgkill", _equal(0, os.getpid())


def _add(rules: Any, action: int, name: str, *conditions: Any) -> None:
    if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # this processor has the call
        rules.add_rule(action, name, *conditions)


def _equal(argument: int, value: int) -> Any:
    return seccomp.Arg(argument, seccomp.EQ, value)


def _bits(argument: int, mask: int, value: int) -> Any:
    return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)
