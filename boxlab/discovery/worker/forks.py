"""A process of its own for each foreign program, so that none can tamper with another's score.

The parent has the libraries loaded, but never runs a program or starts JAX, so it can fork safely.
"""

import gc
import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

KEPT_CHILDREN = 6


class Forks:
    def __init__(self, answer: Callable[[dict[str, Any]], Any]) -> None:
        self._answer = answer
        self._children: dict[str, _Child] = {}

    def call(self, request: dict[str, Any]) -> Any:
        if not hasattr(os, "fork"):
            return self._answer(request)
        source = request["source"]
        child = self._children.pop(source, None)
        if len(self._children) >= KEPT_CHILDREN:
            self._children.pop(next(iter(self._children))).end()
        child = child or _Child(self._answer)
        with suppress(OSError, ValueError):
            reply = child.call(request)
            if isinstance(reply, dict) and len(reply.keys() & {"result", "fault"}) == 1:
                self._children[source] = child
                return reply
        child.end()
        return {"fault": "It ended the process that ran it."}


class _Child:
    def __init__(self, answer: Callable[[dict[str, Any]], Any]) -> None:
        (far_requests, requests), (replies, far_replies) = os.pipe(), os.pipe()
        gc.freeze()  # or collecting would copy the shared pages
        self._pid = os.fork()
        if not self._pid:
            _serve(answer, far_requests, far_replies)
        os.close(far_requests)
        os.close(far_replies)
        self._requests, self._replies = os.fdopen(requests, "w"), os.fdopen(replies)

    def call(self, request: dict[str, Any]) -> Any:
        self._requests.write(json.dumps(request) + "\n")
        self._requests.flush()
        return json.loads(self._replies.readline())

    def end(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        for pipe in (self._requests, self._replies):
            with suppress(OSError):
                pipe.close()


def _serve(answer: Callable[[dict[str, Any]], Any], requests: int, replies: int) -> NoReturn:
    try:
        low, high = sorted((requests, replies))
        for start, stop in ((3, low), (low + 1, high), (high + 1, 4096)):
            os.closerange(start, stop)
        with os.fdopen(requests) as lines, os.fdopen(replies, "w") as out:
            for line in lines:
                out.write(json.dumps(answer(json.loads(line))) + "\n")
                out.flush()
    finally:
        os._exit(0)
