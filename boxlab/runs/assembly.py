"""From a config to the task and the agent that it names."""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from boxlab.core.agent import Agent
from boxlab.core.env import Env
from boxlab.core.goal import ModelGoal
from boxlab.core.settings import build
from boxlab.core.world import World
from boxlab.errors import InputError, unknown_name
from boxlab.models.lookup import find_world
from boxlab.registry import AGENTS, GOALS, WORLDS
from boxlab.runs.config import EpisodeConfig
from boxlab.runs.handwritten import HandwrittenAgent, HandwrittenTask
from boxlab.runs.record import library_versions
from boxlab.runs.tasks import ModelTask, Task, overrides


def complete(config: EpisodeConfig) -> EpisodeConfig:
    """The config with every world parameter spelled out. Raises for a wrong name or key."""
    world = find_world(config.envs.env_name, config.envs.env_params)
    _goal_factory(config, world)
    try:
        make_agent(config)
        if world is None:
            make_task(config)
    except InputError:
        raise
    except Exception:  # noqa: BLE001  (it will fail again, as its own episode)
        pass
    parameters = config.envs.env_params if world is None else world.model_dump(mode="json")
    envs = config.envs.model_copy(update={"env_params": parameters})
    return config.model_copy(update={"envs": envs, "code": _code_behind(config)})


def _code_behind(config: EpisodeConfig) -> dict[str, str]:
    """boxlab's version, and a hash of each module of the user's own that the config names."""
    code = {"boxlab": library_versions()["boxlab"]}
    for registry, name in (
        (WORLDS, config.envs.env_name),
        (GOALS, config.envs.goal_name),
        (AGENTS, config.agents["agent_name"]),
    ):
        if name.lower().endswith(".py"):
            continue  # a model file's hash is among its parameters
        with suppress(InputError):  # the name of a target
            module = sys.modules[registry.load(name).__module__]
            if not module.__name__.startswith("boxlab.") and (
                file := getattr(module, "__file__", None)
            ):
                code[module.__name__] = hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]
    return code


def make_task(config: EpisodeConfig) -> Task:
    world = find_world(config.envs.env_name, config.envs.env_params)
    goal_for = _goal_factory(config, world)

    def make_goal() -> Any:
        if world is None:
            name = config.envs.env_name
            env = build(WORLDS.load(name), config.envs.env_params, name)
            if hasattr(env, "reset"):
                env.reset()
        else:
            env = Env(world, config.seed)
        env.include_prior = config.include_prior
        goal = goal_for(env)
        goal.env = env
        return goal

    task = HandwrittenTask(make_goal, config.seed, config.include_prior, config.exp.num_random)
    is_reworked = overrides(task.goal, "get_goal_eval_question", "expected_information_gain")
    if isinstance(task.goal, ModelGoal) and not is_reworked:
        return ModelTask(task.goal, config.include_prior)
    return task


def make_agent(config: EpisodeConfig) -> Agent:
    options = dict(config.agents)
    name = options.pop("agent_name", None)
    if name is None:
        raise InputError(f"The agents config {config.agent!r} has no agent_name.")
    factory = AGENTS.load(name)
    accepted = inspect.signature(factory).parameters
    options = {key: value for key, value in config.llms if key in accepted} | options
    agent = build(factory, options, name)
    if isinstance(agent, Agent):
        return agent
    for method in ("generate_actions", "generate_predictions"):
        if not hasattr(agent, method):
            raise InputError(f"The agent {name!r} is no boxlab.Agent, and has no {method}.")
    return HandwrittenAgent(agent)


def _goal_factory(config: EpisodeConfig, world: World | None) -> Callable[[Any], Any]:
    name, options = config.envs.goal_name, config.envs.goal_params
    targets = list(world.targets()) if world else []
    if name in targets:
        name, options = "estimate", options | {"target": name}
    elif name not in GOALS.names() and not {".", ":"} & set(name):
        raise unknown_name("goal", name, [*GOALS.names(), *targets])
    factory = GOALS.load(name)
    first = next(iter(inspect.signature(factory).parameters), "env")
    return lambda env: build(factory, {first: env} | options, name)
