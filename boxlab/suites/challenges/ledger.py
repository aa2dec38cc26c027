"""The batches that this machine has sent, so that none goes twice or past the daily limit."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import IO, Any, Literal, TypeAlias

from filelock import lock_descriptor

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.files import NO_LOCKS
from boxlab.suites.challenges.problems import digest_of

DAILY_LIMIT = 10
_DAY = 24 * 3600.0

# "sent" is all that is known until a reply comes. The server never took an "unsent" batch.
State: TypeAlias = Literal["sent", "scored", "failed", "unsent"]


class Ledger:
    """For one server and key, of which only a hash is kept. A batch's last line counts."""

    def __init__(self, url: str, key: str) -> None:
        self.path = cache_folder("challenges") / f"batches-{digest_of([url, key])[:16]}.jsonl"

    def used(self) -> int:
        with self._locked() as file:
            return len(_recent(_read(file)))

    def claim(self, batch: str, again: bool) -> dict[str, Any]:
        """Counts the batch before it leaves, since an interrupted one may still be graded."""
        with self._locked() as file:
            entries = _read(file)
            twins = [e for e in entries if e["batch"] == batch and e["state"] in ("sent", "scored")]
            if twins and not again:
                fate = "was scored" if twins[-1]["state"] == "scored" else "may have been graded"
                raise InputError(
                    f"This very batch was sent at {_when(twins[-1]['time'])}, and {fate}. "
                    "Add --again to spend another of the day's batches on it."
                )
            if len(recent := _recent(entries)) >= DAILY_LIMIT:
                raise InputError(
                    f"The {DAILY_LIMIT} batches that 24 hours allow are used. "
                    f"The next can go at {_when(sorted(recent)[-DAILY_LIMIT] + _DAY + 60)}."
                )
            entry = {"id": uuid.uuid4().hex, "time": time.time(), "batch": batch, "state": "sent"}
            file.write(f"\n{json.dumps(entry)}")
        return entry

    def settle(self, entry: dict[str, Any], state: State) -> None:
        """If this cannot be written, the batch stays counted and its score is still shown."""
        with suppress(InputError), self._locked() as file:
            file.write(f"\n{json.dumps(entry | {'state': state})}")

    @contextmanager
    def _locked(self) -> Iterator[IO[str]]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+", encoding="utf-8", errors="replace") as file:
                try:
                    lock_descriptor(file.fileno())
                except OSError as error:
                    if error.errno not in NO_LOCKS:
                        raise
                yield file
        except OSError as error:
            raise InputError(
                f"Cannot keep count of batches in {self.path}: {error.strerror}. "
                "Set BOXLAB_CACHE to a folder that can be written."
            ) from None


def _read(file: IO[str]) -> list[dict[str, Any]]:
    file.seek(0)
    entries = {}
    for line in file.read().splitlines():
        with suppress(ValueError, KeyError, TypeError):  # a torn line
            entry = json.loads(line)
            entries[entry["id"]] = entry
    return list(entries.values())


def _recent(entries: list[dict[str, Any]]) -> list[float]:
    return [e["time"] for e in entries if e["state"] != "unsent" and e["time"] > time.time() - _DAY]


def _when(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")
