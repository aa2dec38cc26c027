"""A Model Context Protocol server on standard input and output: one client, episode by episode."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, TextIO

from boxlab.adapters.arena import Arena
from boxlab.adapters.moves import START
from boxlab.adapters.session import Response, Session, close_all
from boxlab.errors import BoxlabError, from_extra
from boxlab.runner.record import library_versions

with from_extra("mcp"):
    from mcp import types  # isort: skip  (first, so that the hint names it)
    import anyio
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

INSTRUCTIONS = f"Call {START.name} for your task, and again after each, until none is left."
_MET_BEFORE = "The client has met this world or problem earlier in the same connection."


class _Connection:
    """Offers each episode once, in order, but none that has been scored under this name."""

    def __init__(self, arena: Arena, name: str, watch: Callable[[Session], None]) -> None:
        self._arena, self._name, self._watch = arena, name, watch
        self._due = (config for config in arena.episodes if not arena.is_complete(config, name))
        self._session: Session | None = None
        self._met: set[tuple[str, object]] = set()

    async def call(self, tool: str, arguments: dict[str, Any]) -> Response:
        if tool == START.name:
            return await self._start()
        if self._session is None:
            return Response(f"Call {START.name} first.", ok=False)
        return _with_advice(await asyncio.wrap_future(self._session.call(tool, arguments)))

    async def _start(self) -> Response:
        session = self._session
        if session and not session.scores:
            await asyncio.wrap_future(session.opening)
            if not session.scores:
                return Response(f"{session.agent.opening}\n\n{session.agent.request}")
        if (config := next(self._due, None)) is None:
            return Response("No episode is left. You are done.")
        truth = (config.envs.env_name, config.problem or config.seed)
        warnings = [_MET_BEFORE] if truth in self._met else []
        self._met.add(truth)
        try:
            session = self._session = self._arena.open(config, self._name, warnings=warnings)
        except BoxlabError as error:  # it holds the record's name, and so the seed
            sys.stderr.write(f"boxlab: {error}\n")
            return Response("The episode could not be started.", ok=False)
        self._watch(session)
        return _with_advice(await asyncio.wrap_future(session.opening))


def _with_advice(reply: Response) -> Response:
    return reply._replace(text=f"{reply.text} Call {START.name}.") if reply.is_over else reply


def private_streams() -> tuple[TextIO, TextIO]:
    """Input and output for the protocol alone. What else is printed, by any code, is a message."""
    sys.stdout.flush()
    source, sink = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    # They stay open, since a thread of the library may still be reading.
    return (
        os.fdopen(source, encoding="utf-8", errors="replace", closefd=False),
        os.fdopen(sink, "w", encoding="utf-8", newline="\n", closefd=False),
    )


def serve(
    arena: Arena, name: str, watch: Callable[[Session], None], streams: tuple[TextIO, TextIO]
) -> None:
    server = _server(arena, _Connection(arena, name, watch))

    async def run() -> None:
        async with stdio_server(*map(anyio.wrap_file, streams)) as (read, write):
            await server.run(read, write, server.create_initialization_options())

    def stop(number: int, _: object) -> None:
        close_all()
        os._exit(128 + number)  # a read of the input cannot be interrupted

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        anyio.run(run)
    except* (BrokenPipeError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        pass  # the client has gone
    finally:
        close_all()


def _server(arena: Arena, connection: _Connection) -> Any:
    """From JSON, because versions 1 and 2 of the library spell the fields differently."""
    tools = [
        {"name": move.name, "description": move.description, "inputSchema": move.schema}
        for move in (START, *arena.moves)
    ]

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(name: str, arguments: dict[str, Any] | None) -> types.CallToolResult:
        reply = await connection.call(name, arguments or {})
        result = {"content": [{"type": "text", "text": reply.text}], "isError": not reply.ok}
        return types.CallToolResult.model_validate(result)

    async def on_call_tool(_: object, request: Any) -> types.CallToolResult:
        return await call_tool(request.name, request.arguments)

    factory: Any = Server
    about = {"version": library_versions()["boxlab"], "instructions": INSTRUCTIONS}
    if not hasattr(Server, "call_tool"):
        return factory("boxlab", **about, on_list_tools=list_tools, on_call_tool=on_call_tool)
    server = factory("boxlab", **about)
    server.list_tools()(lambda: list_tools())
    server.call_tool(validate_input=False)(call_tool)
    return server
