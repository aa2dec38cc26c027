"""What a user's own code reads as it runs, so that no result outlives an edit to one of its files.

Python's audit events show each file that Python opens. A compiled library, such as HDF5, opens its
own unseen, so a recording also notes each path that passes through the user's code.
"""

import builtins
import dis
import hashlib
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from boxlab.errors import InputError

Stamp = tuple[int, int, int] | None  # None where there is no file
Tracer = Callable[[FrameType, str, Any], Any]

# What these read is their own: code, settings, fonts and caches.
LIBRARIES = frozenset({"boxlab", "jax", "numpyro", "pymc", "pytensor", "numba", "arviz"})
_SELF_SERVING = LIBRARIES | {"matplotlib", "linecache", "tempfile", "zoneinfo"}
_STANDARD = Path(sysconfig.get_path("stdlib"))
_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
_COMMANDS = {"os.system": 0, "subprocess.Popen": 1}  # which argument of the event is the command
_START_THREAD = threading.Thread.start.__code__
_GET_VARIABLE = type(os.environ).__getitem__.__code__
_CHUNK = 1 << 20
_DEVICES = (("dev",), ("proc",), ("sys",))
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL
_MOST_ITEMS = 10_000  # of a list that may hold paths


@dataclass
class Reads:
    """Each path has the stamp that it had when it was first met. It may be a folder, or missing."""

    stamps: dict[Path, Stamp] = field(default_factory=dict)
    opened: set[Path] = field(default_factory=set)  # the rest were only named
    listed: list[Path] = field(default_factory=list)  # folders, by the user's code itself
    found: set[Path] = field(default_factory=set)  # folders that a search has given it
    imported: set[str] = field(default_factory=set)  # the names in its import statements
    relative: set[Path] = field(default_factory=set)  # to the current folder
    written: set[Path] = field(default_factory=set)  # its output, and so no input
    variables: dict[str, str | None] = field(default_factory=dict)  # of the environment
    folder: Path = field(default_factory=Path.cwd)

    def note(self, name: str, is_opened: bool) -> None:
        path = Path(os.path.abspath(name))  # noqa: PTH100  (a link may be turned to another file)
        if path in self.written or is_installed(path) or path.parts[1:2] in _DEVICES:
            return
        if is_opened or not os.path.isdir(path):  # noqa: PTH112  (it never raises)
            self.stamps.setdefault(path, stamp(path))
            self.opened |= {path} if is_opened else set()
            self.relative |= set() if Path(name).is_absolute() else {path}
        elif path.parent in self.opened and not self.may_hold_output(path.parent):
            self.found.add(path)

    def may_hold_output(self, folder: Path) -> bool:
        """A run adds folders there, which must not pass for an edit."""
        return self.folder.is_relative_to(folder)

    def note_writing(self, name: str, even_if_read: bool) -> None:
        path = Path(os.path.abspath(name))  # noqa: PTH100
        if even_if_read or path not in self.opened:
            self.written.add(path)
            if even_if_read or self.stamps.get(path):  # a cache that was missing will be read next
                self.stamps.pop(path, None)

    def include(self, other: "Reads") -> None:
        self.stamps |= {p: was for p, was in other.stamps.items() if p not in self.stamps}
        self.opened |= other.opened
        self.relative |= other.relative
        self.listed += other.listed
        self.found |= other.found
        self.imported |= other.imported
        self.variables |= other.variables

    def files(self) -> list[Path]:
        # To read an SQLite database is to make it an empty log.
        stamps = self.stamps.items()
        found = (path for path, was in stamps if was and (was[2] or path.name[-4:] != "-wal"))
        return [path for path in found if path.is_file() and os.access(path, os.R_OK)]

    def digests(self) -> list[tuple[str, str]]:
        """Of all that was read, by names that stay the same when the files are moved."""
        files = sorted(self.files(), key=lambda path: (path.name, path))  # threads keep no order
        found = [(path.name, digest(path)) for path in files]
        entries = set(self.found)
        for folder in filter(Path.is_dir, self.listed):
            entries |= {
                p for p in folder.iterdir() if p.is_file() or not self.may_hold_output(folder)
            }
        names = (path.name for path in entries if "__pycache__" not in path.parts[-2:])
        found += [(name, "listed") for name in sorted(names) if name[0] != "."]
        return found + [(f"${name}", repr(os.environ.get(name))) for name in self.variables]

    def changed(self) -> list[Path]:
        return [path for path, was in self.stamps.items() if stamp(path) != was]

    def is_stale(self) -> bool:
        is_elsewhere = bool(self.relative) and Path.cwd() != self.folder
        is_set_anew = any(os.environ.get(name) != was for name, was in self.variables.items())
        return is_elsewhere or is_set_anew or bool(self.changed())


_by_module: dict[str, Reads] = {}
_watched: set[str] = set()
_here = threading.local()
_started: dict[threading.Thread, Reads] = {}  # during a recording, by the code that it records


def stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size


def file_digest(path: Path) -> str:
    """SHA-256. In text, which like git we tell by its lack of NUL bytes, CRLF counts as LF."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            chunk = file.read(_CHUNK)
            is_text = b"\0" not in chunk
            while chunk:
                while chunk.endswith(b"\r") and (more := file.read(1)):
                    chunk += more
                digest.update(chunk.replace(b"\r\n", b"\n") if is_text else chunk)
                chunk = file.read(_CHUNK)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()


def digest(file: Path) -> str:
    """Empty for a file that is gone."""
    return _digest_as_of(file, now) if (now := stamp(file)) else ""


@lru_cache(maxsize=4096)
def _digest_as_of(file: Path, _stamp: Stamp) -> str:
    return file_digest(file)[:16]


def is_installed(path: Path) -> bool:
    in_packages = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(in_packages) or path.is_relative_to(_STANDARD)


def is_like_a_path(text: str) -> bool:
    return len(text) < 1000 and bool(re.search(r"[/\\]|\w\.\w+$", text))


@cache
def listen() -> None:
    """From now on. An audit hook cannot be removed, so it is added only for a user's own code."""
    sys.addaudithook(_audit)


def watch(module: str) -> None:
    """From now on, note what the user's modules open. This one may hold what they read."""
    listen()
    if module != "__main__":
        _watched.add(module)


def by_module() -> Mapping[str, Reads]:
    """What each of the user's modules has opened, outside any recording."""
    return _by_module


def forget_stale() -> bool:
    """After an edit to a file that the user's modules have read, they are imported anew."""
    stale = {
        name
        for name, reads in _by_module.items()
        if (name in _watched or name == "__main__") and any(map(stamp, reads.changed()))
    }
    if stale:
        for name in _watched:
            _by_module.pop(name, None)
            if not is_installed(Path(getattr(sys.modules.get(name), "__file__", None) or "")):
                sys.modules.pop(name, None)
        _by_module.pop("__main__", None)
    return bool(stale)


@contextmanager
def recording(reads: Reads | None = None) -> Iterator[Reads]:
    """All that the user's code reads, in this thread or those that it starts, within the block."""
    listen()
    reads, outer = reads or Reads(), getattr(_here, "reads", None)
    _here.reads = reads
    try:
        with _using(_tracer(reads), partial(_import, builtins.__import__)):
            yield reads
    finally:
        _here.reads = outer
        for thread in [thread for thread, owner in list(_started.items()) if owner is reads]:
            del _started[thread]
        for path in set(reads.changed()) - reads.opened:  # a compiled library has written it
            reads.note_writing(str(path), even_if_read=False)
        # It may have set them itself.
        reads.variables = {name: os.environ.get(name) for name in reads.variables}


@contextmanager
def _using(tracer: Tracer | None, importer: Callable[..., Any]) -> Iterator[None]:
    before = sys.gettrace(), builtins.__import__
    builtins.__import__ = importer
    sys.settrace(tracer)
    try:
        yield
    finally:
        sys.settrace(before[0])
        builtins.__import__ = before[1]


def _import(importer: Callable[..., Any], name: str, *arguments: Any, **options: Any) -> Any:
    """A library is imported unwatched, since watching doubles the seconds that PyMC takes."""
    reads, caller = getattr(_here, "reads", None), sys._getframe(1)
    while caller.f_code.co_name == "_import" and caller.f_back:  # a model file has a hook too
        caller = caller.f_back
    if reads and is_users(caller):
        members = arguments[2] if len(arguments) > 2 else None
        reads.imported |= {name, *(f"{name}.{member}" for member in members or ())}
    if name not in sys.modules and reads:
        spec = PathFinder.find_spec(top := name.partition(".")[0])
        if top in LIBRARIES or (spec and spec.origin and is_installed(Path(spec.origin))):
            with _using(None, importer):
                return importer(name, *arguments, **options)
    return importer(name, *arguments, **options)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _COMMANDS and (reads := _current()):
        _note_command(reads, arguments[_COMMANDS[event]], _asker(sys._getframe(1)))
    if event not in _EVENTS or isinstance(arguments[0], int):
        return
    with suppress(OSError, TypeError, ValueError):  # the call itself will say what is wrong
        if (frame := _asker(sys._getframe(1))) is None:
            return
        name, flags = os.fsdecode(arguments[0] or "."), arguments[2] if event == "open" else 0
        if (reads := _current()) is None:
            if event == "open" and (module := _module_of(frame)):
                # An agent's own notes change in every episode, and are no input of the user's.
                reads = _by_module.setdefault(module, Reads())
                if flags & (_WRITING | os.O_RDWR):
                    reads.note_writing(name, even_if_read=True)
                else:
                    reads.note(name, is_opened=True)
        elif flags & _WRITING:
            reads.note_writing(name, even_if_read=False)
        elif event == "sqlite3.connect":
            _note_database(reads, name)
        else:
            reads.note(name, is_opened=True)
            if event != "open":
                _note_listing(reads, Path(name).absolute(), sys._getframe(1))


def _current() -> Reads | None:
    own: Reads | None = getattr(_here, "reads", None)
    return own or (_started.get(threading.current_thread()) if _started else None)


def _note_database(reads: Reads, name: str) -> None:
    """While another program has it open, its latest rows may be only in its write-ahead log."""
    if name.startswith("file:"):
        name = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(name).path))
    reads.note(name, is_opened=True)
    reads.note(f"{name}-wal", is_opened=True)


def _note_listing(reads: Reads, folder: Path, lister: FrameType) -> None:
    """Of what a library lists, as for a glob, only the paths that it returns count."""
    searched = (path for path in (folder, *folder.parents) if path in reads.opened)
    is_walked = lister.f_code.co_name in ("walk", "_walk")  # which returns bare names
    if is_users(lister) or (is_walked and not any(map(reads.may_hold_output, searched))):
        reads.listed = list(dict.fromkeys([*reads.listed, folder]))


def _note_command(reads: Reads, command: Any, asker: FrameType | None) -> None:
    """Another program opens files unseen, so those that its command line names count."""
    parts = command[1:] if isinstance(command, list | tuple) else [command]  # not the shell itself
    with suppress(OSError, TypeError, ValueError):
        for word in re.findall(r"[^\s'\"<>|;=]+", " ".join(map(os.fsdecode, parts))):
            if asker and is_like_a_path(word):
                reads.note(word, is_opened=False)


def _asker(frame: FrameType | None) -> FrameType | None:
    """The user's frame on whose behalf `frame` runs, if any."""
    while frame and not is_users(frame):
        name = str(frame.f_globals.get("__name__"))
        if name.partition(".")[0] in _SELF_SERVING or name.startswith("importlib._bootstrap"):
            return None
        frame = frame.f_back
    return frame


def _module_of(frame: FrameType) -> str | None:
    """None for a script or a notebook, save for the code of theirs that boxlab calls."""
    name = str(frame.f_globals.get("__name__"))
    if name != "__main__":
        return name
    while (outer := frame.f_back) is not None:
        if str((frame := outer).f_globals.get("__name__")).partition(".")[0] == "boxlab":
            return name
    return None


def is_users(frame: FrameType) -> bool:
    return _is_users_code(frame.f_code.co_filename, str(frame.f_globals.get("__name__")))


@cache
def _is_users_code(file: str, module: str) -> bool:
    if module.partition(".")[0] in LIBRARIES:
        return False
    return module == "__main__" if file.startswith("<") else not is_installed(Path(file))


def _tracer(reads: Reads) -> Tracer:
    """Sees the user's own lines, and the arguments and results of the calls that they make."""
    kinds: dict[str, bool] = {}  # whether a file's code is the user's

    def note(value: object) -> None:
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if kind in (list, tuple) and len(items := list(value)) <= _MOST_ITEMS:  # type: ignore[call-overload]
            for item in items:
                if issubclass(type(item), str | PurePath):
                    note(item)
        elif issubclass(kind, PurePath) or (issubclass(kind, str) and is_like_a_path(str(value))):
            with suppress(OSError, ValueError, AttributeError):
                reads.note(str(value), is_opened=False)

    def on_return(frame: FrameType, event: str, value: Any) -> Tracer:
        if event == "return":
            note(value)
        return on_return

    def on_line(frame: FrameType, event: str, value: Any) -> Tracer:
        if event == "line":
            note(_paths_by_line(frame.f_code).get(frame.f_lineno))
        return on_line

    def on_call(frame: FrameType, event: str, _: Any) -> Tracer | None:
        code, caller = frame.f_code, frame.f_back
        if (is_own := kinds.get(code.co_filename)) is None:
            is_own = kinds[code.co_filename] = is_users(frame)
        if is_own:
            return on_line if _paths_by_line(code) else None
        if code is _START_THREAD:
            _started[frame.f_locals["self"]] = reads
        elif code is _GET_VARIABLE:
            while caller and caller.f_globals.get("__name__") in ("os", "collections.abc"):
                caller = caller.f_back
            if caller and is_users(caller) and isinstance(name := frame.f_locals["key"], str):
                reads.variables.setdefault(name, os.environ.get(name))
        elif caller and kinds.get(caller.f_code.co_filename) and code.co_name != "<module>":
            is_test = code.co_name in ("exists", "isfile")  # of a path, even if it is a bare word
            for value in list(frame.f_locals.values()):
                with suppress(AttributeError):  # a path that is still being made
                    note(PurePath(value) if is_test and type(value) is str else value)
            frame.f_trace_lines = False
            return on_return
        return None

    return on_call


@lru_cache(maxsize=4096)
def _paths_by_line(code: CodeType) -> dict[int | None, list[str]]:
    found: dict[int | None, list[str]] = {}
    for step in dis.get_instructions(code):
        is_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str)
        if is_text and step.positions and is_like_a_path(step.argval):
            found.setdefault(step.positions.lineno, []).append(step.argval)
    return found
