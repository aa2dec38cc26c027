"""`boxlab serve`: episodes for an agent that lives elsewhere."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from boxlab.cli.options import ConfigFolder
from boxlab.errors import InputError
from boxlab.progress import messages

if TYPE_CHECKING:
    from concurrent.futures import Future

    from boxlab.adapters.session import Session
    from boxlab.runner.scores import EpisodeScores

_PORT = 8080


class Protocol(StrEnum):
    MCP = "mcp"
    OPENREWARD = "openreward"


def serve(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE...",
            help="As for boxlab run, such as envs=dugongs_direct seed=1,2,3.",
        ),
    ] = None,
    protocol: Annotated[
        Protocol,
        typer.Option(help="MCP on standard input and output, or OpenReward's on 127.0.0.1."),
    ] = Protocol.MCP,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help=f"For openreward: {_PORT}, or 0 for a free one."
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the records.")] = Path("runs"),
    agent: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The agent's name in them; by default the protocol's."),
    ] = None,
    config_dir: ConfigFolder = None,
) -> None:
    """Let an outside agent play episodes, over MCP or the Open Reward Standard."""
    from boxlab.adapters.arena import Arena, checked_name
    from boxlab.runner.sweeps.machine import one_jax_thread

    one_jax_thread()
    name = checked_name(protocol.value if agent is None else agent)
    if protocol is Protocol.MCP:
        if port is not None:
            raise InputError("MCP runs on standard input and output. Add --protocol openreward.")
        from boxlab.adapters import mcp

        streams = mcp.private_streams()  # before any code of the user's is loaded
        arena = Arena(overrides or [], protocol.value, out, config_dir)
        _announce(len(arena.episodes), "over MCP on standard input and output", out)
        mcp.serve(arena, name, _watch, streams)
    else:
        from boxlab.adapters import openreward

        arena = Arena(overrides or [], protocol.value, out, config_dir)
        with openreward.listen(_PORT if port is None else port) as listener:
            address = f"http://{openreward.HOST}:{listener.getsockname()[1]}"
            _announce(len(arena.episodes), f"at {address}", out)
            openreward.serve(arena, name, _watch, listener)


def _announce(count: int, where: str, out: Path) -> None:
    episodes = "1 episode" if count == 1 else f"{count:,} episodes"
    messages.print(f"The records go to {out}\nServing {episodes} {where}", soft_wrap=True)


def _watch(session: "Session") -> None:
    """Tells how it ends, but no score or reason: some hosts show this stream to their agent."""

    def tell(ended: "Future[EpisodeScores]") -> None:
        is_ok = ended.result().status == "ok"
        ending = "is on record" if is_ok else "failed, and boxlab report says why"
        messages.print(f"An episode of {session.config.agent} {ending}.", soft_wrap=True)

    session.ended.add_done_callback(tell)
