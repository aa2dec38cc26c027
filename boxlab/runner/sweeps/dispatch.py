"""Hands episodes to workers, writes what they send back, and makes their calls to models.

So keys, the spending cap and replays stay in one process, and a reply that has been paid for is
recorded even if the worker that wanted it has died.
"""

import itertools
import pickle
import queue
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.chat import Chat
from boxlab.errors import BoxlabError, InputError
from boxlab.llm.settings import LanguageModelConfig
from boxlab.reads import digest
from boxlab.runner.folder import opening
from boxlab.runner.record import RecordError, library_versions
from boxlab.runner.services import Services
from boxlab.runner.sources import changed
from boxlab.runner.sweeps.agenda import POLL, Agenda, Taken
from boxlab.runner.sweeps.episodes import Episode, Kind
from boxlab.runner.sweeps.machine import GRACE, WorkerProcess, worker_environment
from boxlab.runner.sweeps.shipping import Parcel, Unfit

# From a worker: its message, or else a text that says how it ended. An error ends the run.
Mail = tuple[Hashable, bytes | str | Exception]

_TRIES = 2  # of an episode. It has its second worker to itself, so that death is surely its own
_FALSE_STARTS = 3  # for each place in the pool, with none that got ready


class Pool(ABC):
    def __init__(self, size: int, parcel: Parcel) -> None:
        self.size, self.parcel = size, parcel
        self.inbox: queue.SimpleQueue[Mail] = queue.SimpleQueue()

    @abstractmethod
    def fill(self) -> None:
        """Starts workers, in place of dead ones too. It is called while there is work for them."""

    @abstractmethod
    def send(self, worker: Hashable, message: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def describe(self, worker: Hashable) -> str:
        return "A worker"


class LocalPool(Pool):
    def __init__(self, size: int, parcel: Parcel) -> None:
        super().__init__(size, parcel)
        self._numbers = itertools.count()
        self._workers: dict[Hashable, tuple[WorkerProcess, threading.Thread]] = {}

    def fill(self) -> None:
        while len(self._workers) < self.size:
            for module, planned in self.parcel.modules.items():
                if digest(module.file) != planned:
                    raise changed(module.file)
            try:
                number, process = next(self._numbers), WorkerProcess(worker_environment())
            except OSError as error:
                raise Unfit(f"Cannot start a worker ({error}).") from None
            reader = threading.Thread(target=self._read, args=(number, process), daemon=True)
            self._workers[number] = process, reader
            reader.start()

    def send(self, worker: Hashable, message: bytes) -> None:
        if found := self._workers.get(worker):
            found[0].send(message)

    def close(self) -> None:
        workers = list(self._workers.values())
        for process, _ in workers:
            process.dismiss()
        deadline = time.monotonic() + GRACE
        for process, reader in workers:
            process.reap(deadline - time.monotonic())
            reader.join()

    def _read(self, number: int, process: WorkerProcess) -> None:
        while message := process.receive():
            self.inbox.put((number, message))
        ending = process.reap()
        del self._workers[number]
        self.inbox.put((number, ending))


@dataclass(eq=False)
class _Worker:
    name: Hashable
    versions: dict[str, str] = field(default_factory=dict)
    is_ready: bool = False
    ending: str | None = None
    plays: set["_Play"] = field(default_factory=set)


@dataclass(eq=False)
class _Play:
    number: int
    taken: Taken
    services: Services
    worker: _Worker
    started: float = field(default_factory=time.monotonic)
    chats: dict[int, Chat] = field(default_factory=dict)
    call: threading.Thread | None = None  # while it waits for a model


class Dispatcher:
    def __init__(self, agenda: Agenda, pool: Pool, parallel: int) -> None:
        self._agenda, self._pool, self._parallel = agenda, pool, parallel
        self._workers: dict[Hashable, _Worker] = {}
        self._plays: dict[int, _Play] = {}
        self._started = 0
        self._deaths: Counter[Episode] = Counter()
        self._suspects: list[Episode] = []  # that wait for a worker of their own
        self._false_starts = 0

    def run(self) -> None:
        try:
            while (is_left := self._has_waiting()) or self._plays:
                if is_left:
                    self._pool.fill()
                    for worker in self._workers.values():
                        self._offer(worker)
                with suppress(queue.Empty):
                    self._receive(*self._pool.inbox.get(timeout=POLL if self._plays else 0.05))
                    while True:
                        self._receive(*self._pool.inbox.get_nowait())
        except BaseException as error:
            if self._started:
                self._agenda.shared.budget.stop("The run was interrupted.")
                if isinstance(error, Unfit):  # too late to play them all elsewhere
                    raise InputError(str(error)) from None
            raise
        finally:
            for play in self._plays.values():
                if play.call is not None:
                    play.call.join(1.0)
                play.taken.claim.release()
            self._pool.close()

    def _has_waiting(self) -> bool:
        return bool(self._suspects) or self._agenda.has(Kind.ASKING, Kind.COMPUTING)

    def _offer(self, worker: _Worker) -> None:
        """A worker is free when all its episodes wait for a model."""
        if not worker.is_ready or not all(play.call for play in worker.plays):
            return
        if any(play.taken.episode in self._deaths for play in worker.plays):
            return
        asking = sum(p.taken.episode.setting.kind is Kind.ASKING for p in self._plays.values())
        taken = None
        if self._suspects and not worker.plays:
            if (taken := self._agenda.try_to_take(episode := self._suspects.pop(0))) is None:
                del self._deaths[episode]  # another command has it
        elif not self._suspects:
            if asking < self._parallel:
                taken = self._agenda.take(Kind.ASKING, worker.name)
            taken = taken or self._agenda.take(Kind.COMPUTING, worker.name)
        if taken is not None:
            self._start(taken, worker)

    def _start(self, taken: Taken, worker: _Worker) -> None:
        try:
            play = _Play(self._started, taken, self._agenda.services(taken), worker)
        except BaseException:
            taken.claim.release()
            raise
        self._plays[play.number] = play
        self._started += 1
        worker.plays.add(play)
        config = taken.episode.config
        taken.record.append("start", **opening(config) | {"versions": worker.versions})
        tools = [event for event in play.services.earlier if event["event"] == "tool"]
        self._send(worker, "play", play.number, config, tools)

    def _send(self, worker: _Worker, *message: Any) -> None:
        self._pool.send(worker.name, pickle.dumps(message))

    def _receive(self, name: Hashable, mail: bytes | str | Exception) -> None:
        if isinstance(mail, Exception):
            raise mail
        if isinstance(name, _Play):
            self._on_reply(name, mail)
        elif isinstance(mail, str):
            self._on_death(self._workers.pop(name, _Worker(name)), mail)
        else:
            kind, number, *details = pickle.loads(mail)
            if kind == "print":
                sys.stderr.write(*details)
            elif kind == "hello":
                self._on_hello(_Worker(name, *details))
            elif kind == "unfit":
                raise Unfit(f"{self._pool.describe(name)} cannot load your code ({details[0]}).")
            elif kind == "ready" and name in self._workers:
                self._workers[name].is_ready, self._false_starts = True, 0
            elif (play := self._plays.get(number)) and play.worker.ending is None:
                self._on_message(play, kind, details)

    def _on_hello(self, worker: _Worker) -> None:
        ours, theirs = library_versions(), worker.versions
        keys = ("boxlab", "boxlab_source") if self._pool.parcel.files is not None else ("boxlab",)
        if any(ours[key] != theirs.get(key) for key in keys):
            raise InputError(
                f"{self._pool.describe(worker.name)} has boxlab {theirs['boxlab']} (source "
                f"{theirs.get('boxlab_source')}), but this command has {ours['boxlab']} (source "
                f"{ours['boxlab_source']}). Install the same one on both."
            )
        if others := [k for k in ours if k != "boxlab_source" and ours[k] != theirs.get(k)]:
            listed = ", ".join(f"{key} {theirs.get(key, 'missing')}" for key in others)
            self._agenda.tally.once(f"Some workers have {listed}, so their results may differ.")
        self._workers[worker.name] = worker
        self._send(worker, "parcel", None, self._pool.parcel)

    def _on_message(self, play: _Play, kind: str, details: list[Any]) -> None:
        if kind == "line":
            play.taken.record.write(*details)
        elif kind == "step":
            self._agenda.tally.step(play.taken.episode, *details)
        elif kind == "ask":
            play.call = threading.Thread(target=self._ask, args=(play, *details), daemon=True)
            play.call.start()
        else:
            self._finish(play)

    def _ask(
        self, play: _Play, chat: int, model: LanguageModelConfig, messages: Any, options: Any
    ) -> None:
        reply: object
        try:
            if chat not in play.chats:
                play.chats[chat] = play.services.connect(model)
            reply = play.chats[chat].ask(messages, **options)
        except RecordError as error:
            self._pool.inbox.put((play, error))
            return
        except BoxlabError as error:
            reply = error
        except Exception as error:  # noqa: BLE001  (it fails the episode; some do not pickle)
            reply = RuntimeError(f"{type(error).__name__}: {error}")
        self._pool.inbox.put((play, pickle.dumps(("reply", play.number, reply))))

    def _on_reply(self, play: _Play, reply: Any) -> None:
        play.call = None
        if play.worker.ending is None:
            self._pool.send(play.worker.name, reply)
        else:  # it was waiting when its worker died, so it is not to blame
            self._drop(play)
            self._agenda.put(play.taken.episode)

    def _on_death(self, worker: _Worker, ending: str) -> None:
        worker.ending = ending
        if not worker.is_ready:
            self._false_starts += 1
            if self._false_starts >= _FALSE_STARTS * min(self._pool.size, 4):
                raise Unfit(f"Workers keep dying as they start ({ending}).")
        elif worker.plays:
            self._agenda.tally.say(f"{self._pool.describe(worker.name)} died ({ending}).")
        for play in list(worker.plays):
            if play.call is None:  # a reply that is on its way is recorded first
                self._retry_or_fail(play)

    def _retry_or_fail(self, play: _Play) -> None:
        episode, record, _ = play.taken
        self._deaths[episode] += 1
        if record.last_event().get("event") == "end":
            self._finish(play)
        elif self._deaths[episode] < _TRIES:
            self._drop(play)
            self._suspects.append(episode)
        else:
            reason = f"Its worker died twice ({play.worker.ending})."
            seconds = round(time.monotonic() - play.started, 3)
            record.append("end", status="failed", reason=reason, died=True, seconds=seconds)
            self._finish(play)

    def _finish(self, play: _Play) -> None:
        episode, record, _ = play.taken
        self._deaths.pop(episode, None)
        self._agenda.tally.played(episode, record.last_event(), time.monotonic() - play.started)
        self._drop(play)

    def _drop(self, play: _Play) -> None:
        del self._plays[play.number]
        play.worker.plays.remove(play)
        play.taken.claim.release()
