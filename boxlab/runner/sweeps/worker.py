"""Plays the episodes that it is sent. It writes no record and calls no model: the command does."""

import io
import os
import pickle
import queue
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from boxlab.core.chat import Chat, Message, Reply, Tool
from boxlab.files import plain
from boxlab.llm.settings import LanguageModelConfig
from boxlab.process.serve import Channel
from boxlab.process.worker import kill_group
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.episode import routing_warnings, run_episode
from boxlab.runner.record import Event, Record, library_versions
from boxlab.runner.services import Services, Shared
from boxlab.runner.sweeps.machine import collect_garbage

Send = Callable[..., None]


class Player:
    """A message is a pickled tuple: its kind, the number of its episode, and the details."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._shared = Shared()
        self._jobs: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._replies: dict[int, queue.SimpleQueue[Reply | Exception]] = {}  # by episode in play

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        printed = io.BufferedWriter(_Printed(partial(self._send, "print", None)))
        sys.stdout = sys.stderr = io.TextIOWrapper(printed, "utf-8", "replace", line_buffering=True)
        self._send("hello", None, library_versions())
        if (first := self._jobs.get()) is None:
            return
        parcel = first[2]
        try:
            parcel.unpack()
        except Exception as error:  # noqa: BLE001  (it runs the user's code)
            self._send("unfit", None, f"{type(error).__name__}: {error}")
            return
        self._send("ready", None)
        with routing_warnings():
            while job := self._jobs.get():
                if job[0] == "call":
                    self._call(*job[1:])
                    continue
                _, number, config, earlier = job
                play = partial(self._play, number, parcel.relocated(config), earlier)
                if config.models():
                    threading.Thread(target=play, name="boxlab-episode", daemon=True).start()
                else:
                    play()

    def _listen(self) -> None:
        try:
            for kind, number, *details in map(pickle.loads, self._channel):
                if kind == "reply":
                    self._replies[number].put(*details)
                    continue
                if kind == "play":
                    self._replies[number] = queue.SimpleQueue()
                self._jobs.put((kind, number, *details))
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            _die()
        if self._replies:
            _die()
        self._jobs.put(None)

    def _send(self, *message: Any) -> None:
        self._channel.send(pickle.dumps(message))

    def _call(self, number: int, function: bytes | None, argument: object) -> None:
        """The function comes once, with the first argument."""
        import cloudpickle

        self._replies[number] = queue.SimpleQueue()  # so that it dies if it is dismissed meanwhile
        try:
            if function is not None:
                self._function = pickle.loads(function)
            with warnings.catch_warnings(record=True, action="always") as caught:
                result = self._function(argument)
            reply = "returned", number, result, [each.message for each in caught]
        except Exception as error:  # noqa: BLE001  (it runs the user's code)
            error.add_note(f"In a worker:\n{traceback.format_exc()}")
            reply = "raised", number, error, []
        del self._replies[number]
        self._channel.send(cloudpickle.dumps(reply))

    def _play(self, number: int, config: EpisodeConfig, earlier: list[Event]) -> None:
        def send(kind: str, *details: Any) -> None:
            self._send(kind, number, *details)

        record = _SentRecord(send, earlier)
        services = _SentServices(record, self._shared, send, self._replies[number].get)
        try:
            with self._shared.turns:
                run_episode(config, record, services, partial(send, "step"))
                sys.stderr.flush()
                collect_garbage()
        except BaseException:  # noqa: BLE001  (or the command would wait for ever)
            traceback.print_exc()
            os._exit(1)
        del self._replies[number]
        send("done")


def _die() -> None:
    kill_group(os.getpid())
    os._exit(1)


class _SentRecord(Record):
    def __init__(self, send: Send, earlier: list[Event]) -> None:
        super().__init__(Path())
        self._send, self._earlier = send, earlier

    def append(self, event: str, **fields: Any) -> None:
        if event != "start":  # the command's has the config as it was given, paths and all
            super().append(event, **fields)

    def write(self, line: bytes) -> None:
        self._send("line", line)

    def events(self) -> list[Event]:
        return self._earlier


class _SentServices(Services):
    def __init__(
        self, record: Record, shared: Shared, send: Send, receive: Callable[[], Reply | Exception]
    ) -> None:
        super().__init__(record, shared)
        self._send, self._receive, self._chats = send, receive, 0

    def connect(self, config: LanguageModelConfig) -> Chat:
        self._chats += 1
        return _SentChat(partial(self._send, "ask", self._chats, config), self._receive)


class _SentChat(Chat):
    def __init__(self, send: Send, receive: Callable[[], Reply | Exception]) -> None:
        self._send, self._receive = send, receive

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
        options = plain({"schema": schema, "max_tokens": max_tokens, "temperature": temperature})
        declared = [replace(tool, run=dict, parameters=plain(tool.parameters)) for tool in tools]
        self._send(plain(messages), options | {"purpose": purpose, "tools": declared})
        if isinstance(reply := self._receive(), Exception):
            raise reply
        return reply


class _Printed(io.RawIOBase):
    """What an episode prints shows where the command's messages do."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        self._send(bytes(data).decode(errors="replace"))
        return len(data)
