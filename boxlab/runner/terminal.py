"""Talks to a person, and keeps what they type so that a resumed episode asks nothing twice."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from boxlab.errors import BoxlabError
from boxlab.text import tidy


class Terminal:
    """`typed` are an earlier attempt's "typed" events. `append` adds to the record."""

    def __init__(self, typed: Iterable[Mapping[str, Any]], append: Callable[..., None]) -> None:
        self._earlier = deque(event for event in typed if not event["replayed"])
        self._append = append

    def show(self, text: str) -> None:
        """On standard error, which leaves the results alone. Control characters are dropped."""
        sys.stderr.write("".join(f"{tidy(line)}\n" for line in text.split("\n")))

    def ask(self, prompt: str) -> str:
        sys.stderr.write(f"{prompt}> ")
        sys.stderr.flush()
        if self._earlier and self._earlier[0]["prompt"] != prompt:
            self._earlier.clear()
        if replayed := bool(self._earlier):
            line: str = self._earlier.popleft()["text"]
        elif not (line := sys.stdin.readline()):
            self.show("")
            raise BoxlabError("The input ended. The same command takes up where you left off.")
        line = line.strip()
        if replayed or not sys.stdin.isatty():
            self.show(line)
        self._append("typed", prompt=prompt, text=line, replayed=replayed)
        return line
