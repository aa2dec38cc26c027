"""An Open Reward Standard server on loopback, with one session for each play.

It runs the library's app itself. `Server.run` would listen on every address, ask a package index
for updates and, if the environment names a collector, export metrics.
"""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any

from boxlab.adapters.arena import Arena
from boxlab.adapters.moves import Move
from boxlab.adapters.session import Session, close_all, goal_score
from boxlab.errors import BoxlabError, InputError, from_extra

os.environ.setdefault("OPENREWARD_LOG_LEVEL", "ERROR")  # or it logs every request

with from_extra("openreward"):
    from openreward import environments as ors  # isort: skip  (first, so that the hint names it)
    import uvicorn
    from fastapi import HTTPException
    from pydantic import BaseModel
    from starlette.middleware.trustedhost import TrustedHostMiddleware

HOST = "127.0.0.1"
_GRACE = 5  # seconds for the calls under way, after Ctrl-C


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port), backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another --port.") from None


def serve(
    arena: Arena, name: str, watch: Callable[[Session], None], listener: socket.socket
) -> None:
    app = ors.Server([_environment(arena, name, watch)], return_errors="none").app
    # Or a web page could reach it, under a name of its own that points here.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    config = uvicorn.Config(
        app, log_level="warning", timeout_keep_alive=60, timeout_graceful_shutdown=_GRACE
    )
    try:
        uvicorn.Server(config).run([listener])
    finally:
        close_all()


def _environment(arena: Arena, agent: str, watch: Callable[[Session], None]) -> type[Any]:
    class Boxlab(ors.Environment):  # type: ignore[misc]
        """A task is only a number, since a world's name or a seed would give the truth away."""

        session: Session | None = None

        def __init__(self, task_spec: ors.JSONObject, secrets: dict[str, str]) -> None:
            super().__init__(task_spec)
            try:
                if set(task_spec) != {"episode"}:
                    raise InputError('A task is {"episode": NUMBER}, as list_tasks gives it.')
                self._config = arena.episode(task_spec["episode"])
            except InputError as error:
                raise HTTPException(400, str(error)) from None

        @classmethod
        def list_splits(cls) -> list[str]:
            return ["test"]

        @classmethod
        def list_tasks(cls, split: str) -> list[ors.JSONObject]:
            return [{"episode": number} for number in range(len(arena.episodes))]

        async def setup(self) -> None:
            self.session = arena.open(self._config, agent)
            watch(self.session)

        async def get_prompt(self) -> list[ors.TextBlock]:
            assert self.session is not None
            if (opening := await asyncio.wrap_future(self.session.opening)).is_over:
                raise HTTPException(500, opening.text)
            return [ors.TextBlock(text=opening.text)]

        async def teardown(self) -> None:
            if self.session:
                await asyncio.to_thread(self.session.close)

    for move in arena.moves:
        if hasattr(Boxlab, move.name):
            raise BoxlabError(f"A tool of your own cannot be called {move.name!r} here.")
        setattr(Boxlab, move.name, _tool(move))
    return Boxlab


def _tool(move: Move) -> Callable[..., Any]:
    class Arguments(BaseModel, extra="allow"):
        """Takes anything, so that the corrections are the same as through any other adapter."""

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return move.schema

    async def call(self: Any, arguments: Arguments) -> ors.ToolOutput:
        reply = await asyncio.wrap_future(self.session.call(move.name, arguments.model_extra))
        reward = goal_score(self.session.scores) if reply.is_over else None
        blocks = [ors.TextBlock(text=reply.text)]
        return ors.ToolOutput(blocks=blocks, reward=reward, finished=reply.is_over)

    call.__doc__ = move.description
    tool: Callable[..., Any] = ors.tool(call)
    return tool
