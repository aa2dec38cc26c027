"""Confinement for code that a model or a data set supplies: a lasting worker, or one shot."""

import json
import os
import platform
import signal
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from boxlab.errors import InputError, Unsupported
from boxlab.process import paths, warden
from boxlab.process.worker import Child, Outcome, Session, Worker, WorkerError

SETTING = "BOXLAB_UNCONFINED"
KERNEL_REMEDY = (
    "Use Linux 5.13 or later on x86-64 or ARM64, with `landlock` in the `lsm=` boot parameter. "
    "A container's seccomp profile must allow the landlock and seccomp calls."
)

# With these, code gives the same result whatever the user's settings and number of cores.
_REPEATABLE = {
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "agg",
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}
_PASSED_ON = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
_HAS_WARDEN = hasattr(os, "fork")
# The warden's folder is loaded under another name, so that nothing else of boxlab is imported.
_START_WARDEN = (
    "import sys; sys.modules['boxlab_process'] = package = type(sys)('boxlab_process');"
    "package.__path__ = [sys.argv[1]];"
    "from boxlab_process.warden import main; main(*map(int, sys.argv[2:]))"
)
_FOLDER = Path(__file__).parent
_CLEAN_UP_SECONDS = 20.0
_READ_SECONDS = 0.02  # between readings of what it has printed
_CHUNK = 1 << 16
_LARGEST = 10**12


def why_unconfined() -> tuple[str, str] | None:
    """The cause and its remedy, or None where code can be confined."""
    if (system := platform.system()) != "Linux":
        return (
            f"Confinement needs Linux, and this is {'macOS' if system == 'Darwin' else system}.",
            "Run boxlab in a Linux container or virtual machine (on Windows, WSL 2).",
        )
    try:
        import_module("pyseccomp")
        landlock = import_module("py_landlock")
    except ImportError as error:
        return f"A package is missing ({error}).", "Run `pip install py-landlock pyseccomp`."
    except (RuntimeError, OSError, AttributeError) as error:
        return (
            f"The system library libseccomp cannot be loaded ({error}).",
            "Install it: `apt install libseccomp2` or `dnf install libseccomp`.",
        )
    try:
        landlock.get_abi_version()
    except landlock.LandlockError as error:
        return f"The kernel does not offer Landlock ({error}).", KERNEL_REMEDY
    return None


def unconfined_allowed() -> bool:
    return os.environ.get(SETTING, "").strip() == "1"


def require_confinement() -> None:
    """Raise Unsupported unless foreign code may run. Call it before paying a model for code."""
    if fault := why_unconfined():
        _unless_allowed(*fault)


def _unless_allowed(cause: str, remedy: str) -> None:
    if not unconfined_allowed():
        raise Unsupported(
            f"Code from a model or a data set cannot be confined here. {cause} {remedy} "
            f"Or set {SETTING}=1 to run it anyway, with access to your files and the network."
        )
    warnings.warn(f"Running foreign code unconfined, as {SETTING}=1 allows. {cause}", stacklevel=1)


@dataclass(frozen=True)
class Limits:
    """Time, output and reply are for one call. The rest are for the whole process tree."""

    seconds: float = 60.0
    memory_mb: int = 4096
    scratch_mb: int = 512
    processes: int = 32
    output_bytes: int = 1_000_000
    reply_bytes: int = 64_000_000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_number = isinstance(value, int | float) and not isinstance(value, bool)
            if not is_number or not 0 < value <= _LARGEST:
                raise InputError(
                    f"The limit {field.name} must be above 0 and at most 1e12, not {value!r}."
                )

    def passed(self, verdict: str) -> str:
        """The sentence for code that passed the limit behind `verdict`."""
        return {
            "memory": f"It needed more than {self.memory_mb:,} MB of memory.",
            "disk": f"It wrote more than {self.scratch_mb:,} MB, or too many files or folders.",
            "processes": f"It started more than {self.processes:,} processes, or too many threads.",
            "output": f"It printed more than {self.output_bytes:,} bytes.",
        }[verdict]


_DEFAULT_LIMITS = Limits()


class Sandbox(Worker):
    """A confined process that answers JSON requests with the `handle` function of a file.

    It can read Python's libraries, boxlab without its worlds, goals and configs, and `readable`.
    `trusted` is for boxlab's own programs, which run even where they cannot be confined.
    Calls share one interpreter, so code from one call can tamper with later ones until `close`.
    """

    def __init__(
        self,
        name: str,
        handler_file: Path,
        *,
        environment: Mapping[str, str] | None = None,
        limits: Limits = _DEFAULT_LIMITS,
        readable: Iterable[Path] = (),
        trusted: bool = False,
    ) -> None:
        super().__init__(name, handler_file, environment=_REPEATABLE | dict(environment or {}))
        self.limits, self._trusted = limits, trusted
        self._readable = [self._handler, *(Path(path).resolve() for path in readable)]

    def call(self, request: Mapping[str, Any], timeout: float | None = None) -> Any:
        return super().call(request, self.limits.seconds if timeout is None else timeout)

    def _open(self) -> Session:
        if not self._trusted:
            require_confinement()
        if not _HAS_WARDEN:
            return super()._open()
        return _Confined(
            self._handler, self.limits, self._environment, self._readable, self._trusted
        )


def run_code(
    source: str,
    limits: Limits = _DEFAULT_LIMITS,
    *,
    inputs: Mapping[str, Any] | None = None,
    returns: str | None = "result",
    environment: Mapping[str, str] | None = None,
    readable: Iterable[Path] = (),
) -> Outcome:
    """Run Python source as a script, in a fresh sandbox that cannot read boxlab.

    `inputs` become its global variables, and the global named `returns` comes back if it is
    plain data. Whatever the code does gives a verdict, not an exception.
    """
    if not _HAS_WARDEN:
        raise Unsupported("Code from a model or a data set cannot run on Windows. Use WSL 2.")
    require_confinement()
    try:
        request = json.dumps({"source": source, "inputs": dict(inputs or {}), "returns": returns})
    except (TypeError, ValueError) as error:
        raise InputError(f"The source and its inputs must be plain data: {error}.") from None
    try:
        session = _Confined(
            None, limits, _REPEATABLE | dict(environment or {}), map(Path, readable)
        )
    except OSError as error:
        raise WorkerError(f"Cannot start a sandbox: {error}") from error
    return session.exchange(request, limits.seconds)


class _Confined(Session):
    """A warden and the worker under it. Without a handler, it runs one script and ends."""

    def __init__(
        self,
        handler: Path | None,
        limits: Limits,
        environment: Mapping[str, str],
        readable: Iterable[Path],
        trusted: bool = False,
    ) -> None:
        self._limits, self._trusted, self._lasts = limits, trusted, handler is not None
        imports, packages = paths.import_path(), paths.own_packages() if handler else {}
        plan = {
            "handler": handler,
            "imports": imports,
            "packages": packages,
            "confine": why_unconfined() is None,
            "optional": trusted or unconfined_allowed(),
            "readable": paths.readable_paths(imports, [*packages.values(), *readable]),
            "listable": [*imports, *packages.values()],
            "limits": asdict(limits),
            "parent": os.getpid(),
        }
        with ExitStack() as unless_started, ExitStack() as far_ends:
            scratch = str(Path(tempfile.mkdtemp(prefix="boxlab-sandbox-")).resolve())
            unless_started.callback(warden.remove_tree, scratch)
            control, far_control = socket.socketpair()
            self._control = unless_started.enter_context(control)
            self._streams = {"status": control.fileno()}
            far = {"status": far_ends.enter_context(far_control).fileno()}
            for name in ("stdout", "stderr"):
                self._streams[name], far[name] = os.pipe()
                unless_started.callback(os.close, self._streams[name])
                far_ends.callback(os.close, far[name])
            for descriptor in self._streams.values():
                os.set_blocking(descriptor, False)
            self._received = {name: bytearray() for name in self._streams}
            passed = far["status"], far["stdout"]
            self.child = Child(
                [sys.executable, "-sPuc", _START_WARDEN, str(_FOLDER), *map(str, passed)],
                limits.reply_bytes,
                stderr=far["stderr"],
                pass_fds=passed,
                cwd=scratch,
                env=_own_environment(scratch) | dict(environment),
            )
            self.child.send(json.dumps(plan | {"scratch": scratch}, default=str).encode())
            self._resources = unless_started.pop_all()

    def exchange(self, request: str, seconds: float) -> Outcome:
        started = time.monotonic()
        try:
            self._tell_warden(warden.RESUME)
            outcome = super().exchange(request, seconds)
            if self._lasts:
                self._tell_warden(warden.PAUSE)
                self._read_streams()
            else:
                self.close()
        except BaseException:
            self.close()
            raise
        status = self._status()
        if breach := "output" if self._is_flooded() else status.get("breach"):
            self.close()
            outcome = Outcome(breach, self._limits.passed(breach))  # type: ignore[arg-type]
        printed = []
        for stream in (self._received["stdout"], self._received["stderr"]):
            printed.append(stream[: int(self._limits.output_bytes)].decode(errors="replace"))
            stream.clear()
        # The kernel may refuse what it seemed to offer. Unless that is allowed, nothing has run.
        if not self._trusted and (fault := status.get("fault")):
            _unless_allowed(f"The kernel refused ({fault}).", KERNEL_REMEDY)
        return replace(
            outcome,
            stdout=printed[0],
            stderr=printed[1],
            seconds=time.monotonic() - started,
            confined=status.get("confined", False),
        )

    def interrupt(self) -> None:
        if self.child.is_ours:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)  # the warden then ends the tree

    def close(self) -> None:
        """End the tree and remove the scratch folder."""
        if not (self.child.is_ours and self._streams):
            return
        self.interrupt()
        self.child.stop(_CLEAN_UP_SECONDS)
        self._read_streams()
        self._streams = {}
        if "exit" not in (status := self._status()) and "group" in status:  # it was itself killed
            with suppress(OSError):
                os.killpg(status["group"], signal.SIGKILL)
        self._resources.close()

    def _await_reply(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            is_printing = self._read_streams()
            if self._is_flooded():
                return None
            has_warden = self.child.alive
            reply = self.child.receive(min(left, _READ_SECONDS / (100 if is_printing else 1)))
            if reply is not None or not has_warden:
                return reply or b""
        return None

    def _exit_details(self) -> tuple[int | None, bytes]:
        self.close()
        return self._status().get("exit"), bytes(self._received["stderr"])

    def _status(self) -> dict[str, Any]:
        """What the warden has reported. Sandboxed code cannot write to this."""
        lines = self._received["status"].split(b"\n")[:-1]
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def _read_streams(self) -> bool:
        """Reads what is waiting, and says whether anything was."""
        found = False
        for name, descriptor in self._streams.items():
            with suppress(OSError):
                for _ in range(32):  # the largest pipe, but bounded in case a writer lives on
                    if not (chunk := os.read(descriptor, _CHUNK)):
                        break
                    self._received[name] += chunk
                    found = True
        return found

    def _is_flooded(self) -> bool:
        printed = len(self._received["stdout"]) + len(self._received["stderr"])
        return printed > self._limits.output_bytes

    def _tell_warden(self, command: bytes) -> None:
        with suppress(OSError):  # a dead warden shows as the end of the channel
            self._control.send(command)


def _own_environment(scratch: str) -> dict[str, str]:
    """Built from nothing, so that no key is ever in the memory of the sandbox."""
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    path = os.pathsep.join([f"{sys.base_prefix}/bin", "/usr/bin", "/bin"])
    return passed_on | {"PATH": path, "HOME": scratch, "TMPDIR": scratch, "USER": "sandbox"}
