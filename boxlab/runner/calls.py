"""The language model of a discovery. Its calls are kept, so that a rerun pays for none twice."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from boxlab.core.chat import Chat
from boxlab.errors import InputError
from boxlab.llm.journal import Journal, totals
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner.record import Record

JOURNAL = "calls.jsonl"

_OPENING = b'{"event": '


class Calls:
    """`settings` are the `llms` keys, with the preset as "name". Calls are kept in `folder`."""

    def __init__(self, settings: Mapping[str, Any], folder: Path | None) -> None:
        keys, self.is_chosen = dict(settings), bool(settings)
        self._config = LanguageModelConfig.preset(str(keys.pop("name", "openai")), **keys)
        self._record = None if folder is None else Record(folder / JOURNAL)
        self._events: list[dict[str, Any]] = []

    @cached_property
    def chat(self) -> Chat:
        from boxlab.llm.client import LanguageModel

        return LanguageModel(self._config, Journal(self._earlier(), self._append))

    def usage(self) -> dict[str, Any] | None:
        """None if there was no call."""
        found = totals(self._events)
        return {"model": self._config.model_name, **found} if found["calls"] else None

    def remarks(self) -> Iterator[str]:
        """Warnings, then what was spent."""
        yield from (f"Warning: {e['message']}" for e in self._events if e["event"] == "warning")
        if usage := self.usage():
            cost = "unknown" if usage["paid"] is None else f"${usage['paid']:.4f}"
            kept = f"{usage['replayed']} replayed" if self._record else "not kept without --out"
            yield f"Calls to {usage['model']}: {usage['calls']} ({kept}). Cost: {cost}."

    def _earlier(self) -> list[dict[str, Any]]:
        if self._record is None or not (path := self._record.path).exists():
            return []
        start = path.read_bytes()[: len(_OPENING)] if path.is_file() else None
        if start is None or not _OPENING.startswith(start):
            raise InputError(f"{path} was not written by boxlab. Name another folder for --out.")
        return self._record.events()

    def _append(self, event: str, **fields: Any) -> None:
        self._events.append({"event": event, **fields})
        if self._record is not None:
            self._record.append(event, **fields)
