"""An episode's record: JSON Lines, one event a line, only ever appended to."""

import contextlib
import hashlib
import json
import os
import platform
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from boxlab.errors import InputError
from boxlab.files import plain

FORMAT_VERSION = 1
Event = dict[str, Any]

_LIBRARIES = (
    *("jax", "numpyro", "numpy", "scipy", "sympy"),
    *("pymc", "pytensor", "arviz", "pyoperon", "openai"),
)
_PACKAGES = ("boxlab", "boxlab.envs", "boxlab.goals", "boxlab.agents")
_TAIL = 4096  # bytes


class Record:
    """A file that holds one or more attempts at an episode, each opened by a "start" event."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fault: RecordError | None = None

    def append(self, event: str, **fields: Any) -> None:
        self.write(json.dumps(plain({"event": event, **fields}), allow_nan=False).encode() + b"\n")

    def write(self, line: bytes) -> None:
        """Once a line is lost, so are all later ones: an attempt with a gap must not end well."""
        if self._fault is not None:
            raise self._fault
        try:
            with self.path.open("a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":  # an interrupted write left half a line
                        line = b"\n" + line
                file.write(line)
        except OSError as error:
            self._fault = RecordError(f"Cannot write {self.path}: {error.strerror}.")
            raise self._fault from error

    def warn(self, message: str) -> None:
        self.append("warning", message=message)

    def last_attempt(self) -> list[Event]:
        """The events from the last "start" on."""
        events = self.events()
        starts = [place for place, event in enumerate(events) if event["event"] == "start"]
        return events[starts[-1] :] if starts else events

    def last_event(self) -> Event:
        """Empty if there is none. It reads only the end of a file that ends with a whole line."""
        if last := _event(self._read(_TAIL).rstrip(b"\n").rpartition(b"\n")[2]):
            return self._checked(last)
        return events[-1] if (events := self.events()) else {}

    def events(self) -> list[Event]:
        """Those of all attempts. A torn line is passed over."""
        return [self._checked(event) for event in map(_event, self._read().splitlines()) if event]

    def _read(self, last_bytes: int | None = None) -> bytes:
        try:
            with self.path.open("rb") as file:
                if last_bytes is not None:
                    file.seek(max(0, file.seek(0, os.SEEK_END) - last_bytes))
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return b""
        except OSError as error:
            raise RecordError(f"Cannot read {self.path}: {error.strerror}.") from error

    def _checked(self, event: Event) -> Event:
        if event["event"] == "start" and event.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.path} has record format {event.get('format_version')}, but this "
                f"boxlab reads only {FORMAT_VERSION}. Upgrade boxlab."
            )
        return event


def _event(line: bytes) -> Event | None:
    try:
        event = from_json(line)  # over twice as fast
    except ValueError:
        try:
            event = json.loads(line)  # it also takes a byte order mark, and half a surrogate pair
        except (ValueError, RecursionError):
            return None
    return event if isinstance(event, dict) and "event" in event else None


class RecordError(InputError):
    """A record cannot be written, so no further episode should start."""


@cache
def library_versions() -> dict[str, str]:
    versions = {
        "boxlab": metadata.version("boxlab-discovery"),
        "boxlab_source": _source_digest(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _source_digest() -> str:
    """Tells apart the commits that share a version number, however they were installed."""
    roots = [Path(str(spec.origin)).parent for spec in map(find_spec, _PACKAGES) if spec]
    files = {file for root in roots for kind in ("*.py", "*.jinja") for file in root.rglob(kind)}
    digests = (hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).digest() for file in files)
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:12]
