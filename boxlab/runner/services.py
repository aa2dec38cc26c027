"""What a run lends to its episodes: language models under one budget, and the terminal."""

import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from boxlab.core.chat import Chat, Message, Reply, Tool
from boxlab.errors import BoxlabError
from boxlab.llm.budget import Budget
from boxlab.llm.journal import Journal
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner.record import Event, Record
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


@contextmanager
def restoring_generators() -> Iterator[None]:
    """Python's and NumPy's global generators are put back as they were."""
    states = _generator_states()
    try:
        yield
    finally:
        _set_generator_states(*states)


def _generator_states() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _set_generator_states(python: Any, numpy: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)


class GlobalStream:
    """Users' code may draw from the global generators, so each stream gets them on loan in turn."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
        )

    def _swap(self) -> None:
        waiting, self._states = self._states, _generator_states()
        _set_generator_states(*waiting)

    def __enter__(self) -> None:
        self._swap()

    def __exit__(self, *_: object) -> None:
        self._swap()


class Turns:
    """Episodes in threads take turns, and give way only while they wait for a language model.

    NumPyro's handlers, the global generators and users' own code are not made for threads. Under
    one lock they need not be, and a run's results do not depend on how its episodes overlap.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.is_over = False  # once set, every episode stops at its next step

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Let the others play, and then go on with the global generators as they were."""
        with restoring_generators():
            self.__exit__()
            try:
                yield
            finally:
                self.__enter__()
                self.check()

    def check(self) -> None:
        if self.is_over:
            raise KeyboardInterrupt

    def wait_until_idle(self, patience: float) -> None:
        """A thread that is still inside JAX when Python exits can crash it."""
        if self._lock.acquire(timeout=patience):
            self._lock.release()


@dataclass
class Shared:
    """By all the episodes of a run."""

    budget: Budget = field(default_factory=Budget)
    turns: Turns = field(default_factory=Turns)
    # Why a model was given up on, so that later episodes do not wait for it all over again.
    given_up: dict[tuple[object, ...], str] = field(default_factory=dict)


class Services:
    """For one episode. Without a record, what it hands out is only fit to be looked at."""

    def __init__(
        self,
        record: Record | None = None,
        shared: Shared | None = None,
        other_calls: Sequence[Event] = (),
    ) -> None:
        self.shared = shared or Shared()
        self.earlier = earlier = record.events() if record else []  # attempts
        append = record.append if record else _discard
        self.terminal = Terminal([e for e in earlier if e["event"] == "typed"], append)
        self.journal = Journal([*other_calls, *earlier], append)

    def chat(self, config: LanguageModelConfig) -> Chat:
        return _EpisodeChat(config, self)

    def connect(self, config: LanguageModelConfig) -> Chat:
        """The model behind a chat, which knows nothing of turns."""
        from boxlab.llm.client import LanguageModel  # loading openai takes most of a second

        return LanguageModel(config, self.journal, self.shared.budget, self.shared.given_up)


class _EpisodeChat(Chat):
    """Lets the other episodes play while it waits."""

    def __init__(self, config: LanguageModelConfig, services: Services) -> None:
        self.model_name, self.structured = config.model_name, config.structured
        self.temperature = config.temperature
        self._config, self._services = config, services
        self._model: Chat | None = None

    def ask(
        self,
        messages: Sequence[Message],
        *,
        purpose: str = "",
        schema: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tools: Sequence[Tool] = (),
    ) -> Reply:
        if self._model is None:
            self._model = self._services.connect(self._config)
        with self._services.shared.turns.waiting():
            return self._model.ask(
                messages,
                purpose=purpose,
                schema=schema,
                max_tokens=max_tokens,
                temperature=temperature,
                tools=tools,
            )


def _discard(event: str, **fields: Any) -> None:
    pass
