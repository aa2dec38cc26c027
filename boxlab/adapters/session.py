"""One episode in its own thread, driven call by call."""

import atexit
import queue
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.adapters.outside import GIVE_UP, OutsideAgent, Reply
from boxlab.core.agent import Agent
from boxlab.errors import BoxlabError
from boxlab.files import plain
from boxlab.llm.budget import Budget
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.episode import run_episode
from boxlab.runner.record import Event, Record
from boxlab.runner.scores import EpisodeScores, summarise
from boxlab.runner.services import Services, Shared
from boxlab.runner.turns import Turns
from boxlab.runner.warnings import routing_doubts

MAX_IDLE_TURNS = 5  # in a row with no valid call, after which a harness of ours gives up
_PATIENCE = 10.0  # seconds that closing waits for an episode that is computing
_LEAVE = object()


class _GuestTurns(Turns):
    """For a process that is someone else's: between turns, its generators and warnings are too."""

    def __enter__(self) -> None:
        super().__enter__()
        self._borrowed = ExitStack()
        self._borrowed.enter_context(routing_doubts())
        self._borrowed.callback(_set_generators, *_generators())

    def __exit__(self, *_: object) -> None:
        self._borrowed.close()
        super().__exit__()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        own = _generators()
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
            _set_generators(*own)


def _generators() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _set_generators(python: Any, numpy: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)


TURNS = _GuestTurns()  # one for the process, whichever adapters it runs


class _Transcript(Record):
    """Keeps the events at hand, and in a file if there is one."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(path or Path())
        self._has_file = path is not None
        self.kept: list[Event] = []

    def append(self, event: str, **fields: Any) -> None:
        if self._has_file:
            super().append(event, **fields)
        self.kept.append(plain({"event": event, **fields}))

    def events(self) -> list[Event]:
        return list(self.kept)


class Session:
    """Calls are served in their order, and each gets a reply, whatever becomes of the episode."""

    def __init__(
        self,
        config: EpisodeConfig,
        path: Path | None,
        budget: Budget,
        answerer: Agent | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self.config, self.path = config, path
        self.scores: EpisodeScores | None = None  # once it is over
        self._record, self._warnings = _Transcript(path), list(warnings)
        self.agent = OutsideAgent(self._exchange, self._record.kept, answerer)
        self._calls: queue.SimpleQueue[tuple[Any, Any, Future[Reply]]] = queue.SimpleQueue()
        self._ending = threading.RLock()  # the collector may call `leave` while it is held
        self.opening = self._owed = _promise()
        self.ended: Future[EpisodeScores] = Future()
        self.thread = threading.Thread(
            target=self._play, args=(budget,), name="boxlab-outside", daemon=True
        )
        _OPEN.add(self)
        self.thread.start()

    def call(self, name: object, arguments: object) -> Future[Reply]:
        reply = _promise()
        with self._ending:
            if self.scores is None:
                self._calls.put((name, arguments, reply))
            else:
                reply.set_result(Reply("This episode is over.", ok=False, is_over=True))
        return reply

    def give_up(self) -> Future[Reply]:
        """End it as an agent would that has no answers, so that it is scored."""
        return self.call(GIVE_UP, {})

    def leave(self) -> Future[Reply]:
        """End it as failed, unless the calls that are still to be served complete it."""
        return self.call(_LEAVE, {})

    def close(self) -> None:
        _close([self])

    def raise_if_failed(self) -> None:
        """For the operator alone, since a reason may tell of the truth."""
        if self.scores and self.scores.status != "ok":
            raise BoxlabError(f"The episode failed. {self.scores.reason}")

    def _exchange(self, reply: Reply) -> tuple[Any, Any]:
        while self._warnings:  # only now has the record begun
            self._record.warn(self._warnings.pop(0))
        with TURNS.waiting():
            self._owed.set_result(reply)
            name, arguments, self._owed = self._calls.get()
        if name is _LEAVE:
            raise BoxlabError("The outside agent left before the end.")
        return name, arguments

    def _play(self, budget: Budget) -> None:
        config, reply = self.config, Reply("The episode failed. Its record says why.", False, True)
        try:
            with TURNS:
                services = Services(self._record, Shared(budget=budget, turns=TURNS))
                run_episode(config, self._record, services, agent=self.agent)
            scores = summarise(self._record.kept)
            if scores.status == "ok":
                news = self.agent.news()
                reply = news._replace(
                    text=f"{news.text}\nThe episode is over.".strip(), is_over=True
                )
        except BaseException as error:  # noqa: BLE001  (such as a full disk; no caller may hang)
            scores = EpisodeScores(config.env, config.agent, config.seed, "failed", str(error))
        with self._ending:
            self.scores = scores
        _OPEN.discard(self)
        self.ended.set_result(scores)
        self._owed.set_result(reply)
        while not self._calls.empty():
            self._calls.get()[2].set_result(self.call(None, None).result())


_OPEN: set[Session] = set()


@atexit.register
def close_all() -> None:
    """So that each record has its end, and no thread is inside JAX when Python exits."""
    _close(list(_OPEN))


def _close(sessions: Sequence[Session]) -> None:
    deadline = time.monotonic() + _PATIENCE
    for session in sessions:
        session.leave()
    for session in sessions:
        session.thread.join(max(0.0, deadline - time.monotonic()))


def _promise() -> Future[Reply]:
    future: Future[Reply] = Future()
    future.set_running_or_notify_cancel()  # so that a caller who stops waiting cannot cancel it
    return future


def goal_score(scores: EpisodeScores) -> float | None:
    """Higher is better: 1 or 0 for a law or a challenge, and else −z. None if it is ungraded."""
    if scores.solved is not None or scores.details.get("verdict") == "undecided":
        return float(bool(scores.solved))
    loss = scores.error if scores.z is None else scores.z
    return None if loss is None else -loss
