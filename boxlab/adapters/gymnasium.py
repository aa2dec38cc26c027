"""Gymnasium environments. Importing this registers `boxlab/Design-v0` and `boxlab/Text-v0`."""

import json
import os
import string
import weakref
from typing import Any, ClassVar, Literal

import numpy as np

from boxlab.adapters.arena import Arena, Folder, Overrides, checked_name, key_of, moves_of, split
from boxlab.adapters.moves import RUN
from boxlab.adapters.session import MAX_IDLE_TURNS, Response, Session, goal_score
from boxlab.core.agent import Agent
from boxlab.core.seeds import Seeds
from boxlab.errors import InputError, Unsupported, from_extra, unknown_name
from boxlab.model.loader import find_world
from boxlab.model.spaces import Roster
from boxlab.registry import AGENTS

with from_extra("gymnasium"):
    import gymnasium
    from gymnasium import spaces

__all__: list[str] = []

Reward = Literal["information", "score"]
Step = tuple[Any, float, bool, bool, dict[str, Any]]

_LARGEST = float(np.finfo(np.float32).max)
_is_forked_from_jax = False


class _Episodes(gymnasium.Env[Any, Any]):
    metadata: ClassVar[dict[str, Any]] = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self, overrides: Overrides, reward: Reward, out: Folder, agent: str, config_dir: Folder
    ) -> None:
        if _is_forked_from_jax:
            raise Unsupported('JAX hangs in a forked process: give AsyncVectorEnv context="spawn".')
        if reward not in ("information", "score"):
            raise unknown_name("reward", reward, ["information", "score"])
        if "seed" in map(key_of, arguments := split(overrides)):
            raise InputError("Give the seed to reset(), not among the overrides.")
        if "exp.regret" not in map(key_of, arguments):
            arguments.append("exp.regret=false")  # its search would be most of a step's time
        self._reward, self._name = reward, checked_name(agent)
        self._arena = Arena(arguments, "gymnasium", out, config_dir)
        self._session: Session | None = None

    def close(self) -> None:
        if self._session:
            self._leave_when_collected.detach()
            self._session.close()
            self._session = None

    def _start(
        self, seed: int | None, options: dict[str, Any] | None, answerer: Agent | None = None
    ) -> Session:
        super().reset(seed=seed)
        if unknown := set(options or ()) - {"episode"}:
            raise unknown_name("option", unknown.pop(), ["episode"])
        number = (options or {}).get("episode", self.np_random.integers(len(self._arena.episodes)))
        config = self._arena.episode(int(number) if isinstance(number, np.integer) else number)
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.close()
        session = self._arena.open(config.model_copy(update={"seed": seed}), self._name, answerer)
        self._session, self._leave_when_collected = session, weakref.finalize(self, session.leave)
        session.opening.result()
        session.raise_if_failed()
        return session

    def _playing(self) -> Session:
        if self._session is None or self._session.scores:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
        return self._session

    def _outcome(self, session: Session, reply: Response) -> tuple[float, dict[str, Any]]:
        """The reward and the info."""
        session.raise_if_failed()
        info = {key: value for key, value in (reply.step or {}).items() if key in ("eig", "regret")}
        if scores := session.scores:
            final = {key: getattr(scores, key) for key in ("error", "z", "solved")}
            info |= {key: value for key, value in final.items() if value is not None}
        if self._reward == "score":
            return (scores and goal_score(scores)) or 0.0, info
        if reply.step and reply.step["event"] == "experiment" and "eig" not in info:
            raise Unsupported('These experiments have no EIG, so give reward="score".')
        return float(info.get("eig", 0.0)), info


class DesignEnv(_Episodes):
    """A policy chooses a world's experiments, in numbers. The true model's posterior answers."""

    def __init__(
        self,
        overrides: Overrides = (),
        reward: Reward = "information",
        out: Folder = None,
        agent: str = "gymnasium",
        config_dir: Folder = None,
    ) -> None:
        super().__init__(overrides, reward, out, agent, config_dir)
        config, *others = self._arena.episodes
        envs, budget = config.envs, config.exp.num_experiments[-1]
        world = None if config.problem else find_world(envs.env_name, envs.env_params)
        if world is None or config.exp.has_novice or not budget:
            raise InputError(f"{config.env} cannot be played in numbers. Use boxlab/Text-v0.")
        if others:
            raise InputError("boxlab/Design-v0 plays one config, so give it no comma lists.")
        space = world.space_for(Seeds.split(0))
        designs = space.every_design()
        self.action_space = (
            spaces.Discrete(len(designs)) if designs else spaces.Box(-1, 1, (space.dim,))
        )
        self._shapes = {
            "inputs": (budget, len(space.columns)),
            "outcomes": (budget, len(world.outcomes())),
        }
        if isinstance(space, Roster):
            self._shapes["cases"] = (len(space.cases), len(space.columns))
        boxes = {key: spaces.Box(-_LARGEST, _LARGEST, shape) for key, shape in self._shapes.items()}
        counts = {key: spaces.Discrete(budget + 1) for key in ("seen", "left")}
        self.observation_space = spaces.Dict({**boxes, **counts})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        answers = self._reward == "score" or self._arena.out is not None
        session = self._start(seed, options, AGENTS.load("random")() if answers else None)
        if (space := session.agent.briefing.space) is None:
            raise InputError("This goal is written by hand. Use boxlab/Text-v0.")
        self._space, self._designs = space, space.every_design()
        return self._observation(session), {}

    def step(self, action: Any) -> Step:
        session, design = self._playing(), self._design(action)
        reply = session.call(RUN.name, {"design": self._space.format(design)}).result()
        reward, info = self._outcome(session, reply)
        if not (session.agent.left or reply.is_over):  # nobody will look at a score
            session.give_up().result()
            session.raise_if_failed()
        info |= {"design": self._space.format(design), "refused": not reply.ok}
        return self._observation(session), reward, session.scores is not None, False, info

    def _design(self, action: Any) -> Any:
        try:
            values = np.asarray(action, float).ravel()
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if self._designs:
            if values.size == 1 and values[0] in range(len(self._designs)):
                return self._designs[int(values[0])]
        elif values.size == self._space.dim and not np.isnan(values).any():
            return self._space.from_unit(np.clip((values + 1) / 2, 0, 1))
        raise InputError(f"The action {action!r} is not in {self.action_space}.")

    def _observation(self, session: Session) -> dict[str, Any]:
        seen, space = session.agent.observations, self._space
        rows = {"inputs": [o.inputs for o in seen], "outcomes": [o.outcome for o in seen]}
        if isinstance(space, Roster):
            rows["cases"] = [space.inputs(case) for case in space.every_design()]
        arrays = {key: np.zeros(shape, np.float32) for key, shape in self._shapes.items()}
        for key, values in rows.items():
            if values:
                arrays[key][: len(values)] = np.clip(values, -_LARGEST, _LARGEST)
        return arrays | {"seen": np.int64(len(seen)), "left": np.int64(session.agent.left)}


class _AnyText(spaces.Space[str]):
    """Gymnasium's `Text` needs an alphabet and a greatest length, and a question has neither."""

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        return "".join(self.np_random.choice(list(string.ascii_letters), 10))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _AnyText)

    def __repr__(self) -> str:
        return "AnyText()"


class TextEnv(_Episodes):
    """An agent plays any episode, in text. An action is a call of a tool, as JSON."""

    _FORM = 'Write each action as JSON: {"name": TOOL, "arguments": {...}}.'

    def __init__(
        self,
        overrides: Overrides = (),
        reward: Reward = "score",
        out: Folder = None,
        agent: str = "gymnasium",
        config_dir: Folder = None,
    ) -> None:
        super().__init__(overrides, reward, out, agent, config_dir)
        self.action_space, self.observation_space = _AnyText(), _AnyText()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        session, self._idle = self._start(seed, options), 0
        tools = [
            json.dumps(move._asdict(), ensure_ascii=False) for move in moves_of(session.config)
        ]
        return "\n".join([session.opening.result().text, "", self._FORM, "The tools:", *tools]), {}

    def step(self, action: Any) -> Step:
        session = self._playing()
        try:
            call = json.loads(action) if isinstance(action, str) else action
            name, arguments = str(call["name"]), call.get("arguments", {})
        except (ValueError, RecursionError, TypeError, LookupError):
            reply = Response(self._FORM, ok=False)
        else:
            reply = session.call(name, arguments).result()
        self._idle = 0 if reply.ok or reply.step else self._idle + 1
        if self._idle == MAX_IDLE_TURNS:
            reply = session.give_up().result()._replace(ok=False)
        reward, info = self._outcome(session, reply)
        return reply.text, reward, reply.is_over, False, info | {"refused": not reply.ok}


def _note_fork() -> None:
    global _is_forked_from_jax
    from jax._src import xla_bridge

    _is_forked_from_jax = xla_bridge.backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
gymnasium.register("boxlab/Design-v0", f"{__name__}:DesignEnv")
gymnasium.register("boxlab/Text-v0", f"{__name__}:TextEnv")
