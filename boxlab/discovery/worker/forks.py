"""A process of its own for each foreign program, so that none can tamper with another's score.

The parent has the libraries loaded, but never runs a program or starts JAX, so it can fork safely.
"""

import gc
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from boxlab.process.serve import Channel

KEPT_CHILDREN = 6


class Forks:
    def __init__(self, answer: Callable[[dict[str, Any]], Any]) -> None:
        self._answer = answer
        self._children: dict[str, _Fork] = {}

    def call(self, request: dict[str, Any]) -> Any:
        if not hasattr(os, "fork"):
            return self._answer(request)
        source = request["source"]
        child = self._children.pop(source, None)
        if len(self._children) >= KEPT_CHILDREN:
            self._children.pop(next(iter(self._children))).end()
        child = child or _fork(self._answer)
        child.channel.send(json.dumps(request).encode())
        with suppress(ValueError):
            reply = json.loads(child.channel.receive())
            if isinstance(reply, dict) and len(reply.keys() & {"result", "fault"}) == 1:
                self._children[source] = child
                return reply
        child.end()
        return {"fault": "It ended the process that ran it."}


class _Fork(NamedTuple):
    pid: int
    channel: Channel

    def end(self) -> None:
        with suppress(OSError):  # before Linux 6.12 the sandbox refuses, and closing ends it
            os.kill(self.pid, signal.SIGKILL)
        for pipe in (self.channel.incoming, self.channel.outgoing):
            with suppress(OSError):
                pipe.close()
        os.waitpid(self.pid, 0)


def _fork(answer: Callable[[dict[str, Any]], Any]) -> _Fork:
    (far_requests, requests), (replies, far_replies) = os.pipe(), os.pipe()
    gc.freeze()  # or collecting would copy the shared pages
    if pid := os.fork():
        os.close(far_requests)
        os.close(far_replies)
        return _Fork(pid, Channel(os.fdopen(replies, "rb"), os.fdopen(requests, "wb")))
    try:
        low, high = sorted((far_requests, far_replies))
        for start, stop in ((3, low), (low + 1, high), (high + 1, 4096)):
            os.closerange(start, stop)
        channel = Channel(os.fdopen(far_requests, "rb"), os.fdopen(far_replies, "wb"))
        for message in channel:
            channel.send(json.dumps(answer(json.loads(message))).encode())
    finally:
        os._exit(0)
