"""An Inspect task, with one sample for each episode."""

import math
from concurrent.futures import Future
from typing import Any

from boxlab.adapters.arena import Arena, Folder, Overrides, checked_name, moves_of
from boxlab.adapters.moves import Move
from boxlab.adapters.session import MAX_IDLE_TURNS, Response, Session, goal_score
from boxlab.errors import from_extra

with from_extra("inspect"):
    from inspect_ai import Task, task  # isort: skip  (first, so that the hint names it)
    import anyio
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ChatMessageTool, ChatMessageUser
    from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
    from inspect_ai.solver import Generate, Solver, TaskState, solver
    from inspect_ai.tool import Tool, ToolDef, ToolError, ToolParams

__all__ = ["episodes"]

_SESSIONS: dict[str, Session] = {}  # by the sample's run; Inspect would log what its store holds


@task
def episodes(
    overrides: Overrides = (),
    out: Folder = None,
    agent: str | None = None,
    config_dir: Folder = None,
) -> Task:
    """The episodes of `boxlab run OVERRIDES`. Records go to `out`, under the model's name."""
    arena, name = Arena(overrides, "inspect", out, config_dir), agent and checked_name(agent)
    samples = [
        Sample("The briefing comes here.", id=number + 1, metadata=_labels(arena, number))
        for number in range(len(arena.episodes))
    ]

    @solver(name="boxlab_briefing")
    def briefing() -> Solver:
        async def start(state: TaskState, generate: Generate) -> TaskState:
            config = arena.episode(int(state.sample_id) - 1)
            session = _SESSIONS[state.uuid] = arena.open(config, name or str(state.model))
            state.user_prompt.text = (await _reply(session, session.opening)).text
            state.tools = [_tool(move, session) for move in moves_of(config)]
            return state

        return start

    scored = _scorer(_keys(arena))
    return Task(samples, setup=briefing(), solver=_play(), scorer=scored, cleanup=_close)


def _labels(arena: Arena, number: int) -> dict[str, Any]:
    config = arena.episodes[number]
    return {"env": config.env, "problem": config.problem, "seed": config.seed}


def _keys(arena: Arena) -> list[str]:
    """The scores that these episodes have. Errors of different worlds have no common unit."""
    keys = ["solved"] if any(config.problem for config in arena.episodes) else []
    if worlds := [config for config in arena.episodes if not config.problem]:
        keys += ["z", "error"] if len({config.env for config in worlds}) == 1 else ["z"]
        keys += ["eig", "regret"] if any(config.exp.regret for config in worlds) else ["eig"]
    return keys


async def _reply(session: Session, pending: Future[Response]) -> Response:
    reply = await anyio.to_thread.run_sync(pending.result, abandon_on_cancel=True)
    session.raise_if_failed()  # an error of the sample, which the model never sees
    return reply


def _tool(move: Move, session: Session) -> Tool:
    async def call(**kwargs: Any) -> str:  # under this name, Inspect passes them on unchanged
        reply = await _reply(session, session.call(move.name, kwargs))
        if not reply.ok:
            raise ToolError(reply.text)
        return reply.text

    described = {key: {"description": key} | own for key, own in move.schema["properties"].items()}
    parameters = ToolParams.model_validate(move.schema | {"properties": described})
    # The questions come as a tool's result, so Inspect must not cut it.
    return ToolDef(call, move.name, move.description, parameters, max_output=0).as_tool()


@solver(name="boxlab_play")
def _play() -> Solver:
    async def play(state: TaskState, generate: Generate) -> TaskState:
        session, idle = _SESSIONS[state.uuid], 0
        while not (session.scores or state.completed) and idle < MAX_IDLE_TURNS:
            told, left = len(state.messages), session.agent.left
            state = await generate(state, tool_calls="single")
            results = [m for m in state.messages[told:] if isinstance(m, ChatMessageTool)]
            has_moved = session.agent.left < left or any(not m.error for m in results)
            idle = 0 if has_moved else idle + 1
            if not results and idle < MAX_IDLE_TURNS:
                reminder = f"Only calls of the tools count.\n\n{session.agent.request}"
                state.messages.append(ChatMessageUser(content=reminder))
        return state

    return play


def _scorer(keys: list[str]) -> Scorer:
    @scorer({key: [mean(), stderr()] for key in keys}, name="boxlab")
    def scores() -> Scorer:
        async def score(state: TaskState, target: Target) -> Score:
            session = _SESSIONS[state.uuid]
            await _reply(session, session.give_up())  # if the model stopped, or met a limit
            assert session.scores is not None
            values = {key: getattr(session.scores, key) for key in keys}
            if session.config.problem:
                values["solved"] = goal_score(session.scores)
            return Score(
                value={key: math.nan if value is None else value for key, value in values.items()},
                explanation="\n".join(session.scores.warnings) or None,
                metadata={"record": session.path and str(session.path)},
            )

        return score

    return scores()


async def _close(state: TaskState) -> None:
    if session := _SESSIONS.pop(state.uuid, None):
        await anyio.to_thread.run_sync(session.close)
