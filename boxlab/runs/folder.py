"""Records in a folder: their names, how an attempt opens, and who may write to them."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from filelock import lock_descriptor, unlock_descriptor

from boxlab.core.seeds import Seeds
from boxlab.files import NO_LOCKS
from boxlab.runs.config import EpisodeConfig
from boxlab.runs.record import FORMAT_VERSION, Record, RecordError, library_versions, plain

# On Windows a lock bars even its holder's other handles from the file, and an open file stays.
_LOCKS_BESIDE = sys.platform == "win32"


def make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RecordError(f"Cannot use {out} as the output folder: {error.strerror}.") from None


def record_name(config: EpisodeConfig) -> str:
    return name_for(config, plain(config.identity()))


def name_for(config: EpisodeConfig, identity: Mapping[str, Any]) -> str:
    """The hash covers all that decides the episode, so a change never reuses an old result."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
    words = f"{config.title[:90]}-{config.agent[:60]}-seed{identity['seed']}"
    stem = re.sub(r"[^\w-]", "_", words).encode()[:180].decode(errors="ignore")
    return f"{stem}-{digest.hexdigest()[:12]}.jsonl"


def family(name: str) -> str:
    """The world, agent and seed in a record's name."""
    return name.rpartition("-")[0]


def opening(config: EpisodeConfig) -> dict[str, Any]:
    """The fields of a "start" event."""
    return {
        "format_version": FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": config.identity(),
        "seeds": Seeds.split(config.seed)._asdict(),
        "versions": library_versions(),
    }


class Claim(Record):
    """A record that no other command writes until it is released, or its holder dies."""

    def __init__(self, path: Path, descriptor: int, is_locked: bool) -> None:
        super().__init__(path)
        self._descriptor, self.is_locked = descriptor, is_locked

    def release(self) -> None:
        with suppress(OSError):
            if not _LOCKS_BESIDE and not os.fstat(self._descriptor).st_size:
                self.path.unlink()
        with suppress(OSError):
            unlock_descriptor(self._descriptor)  # closing is not enough after a fork
        os.close(self._descriptor)
        if _LOCKS_BESIDE:
            with suppress(OSError):  # another command has opened it since
                _lock_file(self.path).unlink()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _lock_file(record: Path) -> Path:
    """The record itself where that can be, so that even a killed command leaves no litter."""
    return record.with_name(f"{record.name}.lock") if _LOCKS_BESIDE else record


def claim(path: Path) -> Claim | None:
    """None if another command has it."""
    descriptor = None
    try:
        descriptor = os.open(_lock_file(path), os.O_RDWR | os.O_CREAT, 0o666)
        # A holder that wrote nothing removes the file, and a lock on that would guard nothing.
        if lock_descriptor(descriptor, blocking=False) and os.fstat(descriptor).st_nlink:
            return Claim(path, descriptor, is_locked=True)
    except OSError as error:
        if descriptor is not None:
            if error.errno in NO_LOCKS:
                return Claim(path, descriptor, is_locked=False)
            os.close(descriptor)
        raise RecordError(f"Cannot write {path}: {error.strerror}.") from error
    os.close(descriptor)
    return None
