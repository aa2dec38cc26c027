"""An episode's record: JSON Lines, one event a line, only ever appended to."""

import contextlib
import json
import math
import os
import platform
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.errors import InputError

FORMAT_VERSION = 1
Event = dict[str, Any]

_LIBRARIES = ("jax", "numpyro", "numpy", "scipy", "pymc", "arviz", "pyoperon", "openai")


class Record:
    """A file that holds one or more attempts at an episode, each opened by a "start" event."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def append(self, event: str, **fields: Any) -> None:
        line = json.dumps(plain({"event": event, **fields}), allow_nan=False).encode() + b"\n"
        try:
            with self.path.open("a+b") as file:
                if file.tell():
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":  # an interrupted write left half a line
                        line = b"\n" + line
                file.write(line)
        except OSError as error:
            raise RecordError(f"Cannot write {self.path}: {error.strerror}.") from error

    def warn(self, message: str) -> None:
        self.append("warning", message=message)

    def last_attempt(self) -> list[Event]:
        """The events from the last "start" on."""
        events = self.events()
        starts = [place for place, event in enumerate(events) if event["event"] == "start"]
        return events[starts[-1] :] if starts else events

    def events(self) -> list[Event]:
        """Those of all attempts. A torn line is passed over."""
        events: list[Event] = []
        if not self.path.exists():
            return events
        for line in self.path.read_bytes().splitlines():
            try:
                event = json.loads(line)
            except ValueError:
                continue
            if not isinstance(event, dict) or "event" not in event:
                continue
            if event["event"] == "start" and event.get("format_version") != FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has record format {event.get('format_version')}, but this "
                    f"boxlab reads only {FORMAT_VERSION}. Upgrade boxlab."
                )
            events.append(event)
        return events


class RecordError(InputError):
    """A record cannot be written, so no further episode should start."""


@cache
def library_versions() -> dict[str, str]:
    versions = {"boxlab": metadata.version("boxlab-discovery"), "python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def plain(value: Any) -> Any:
    """`value` as strict JSON. What JSON cannot hold, NaN included, becomes text."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(float(value))
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "__array__"):
        return plain(np.asarray(value).tolist())
    return repr(value)
