"""From a config to the task and the agent that it names."""

import inspect
from collections.abc import Callable
from typing import Any

from boxlab.core.agent import Agent
from boxlab.core.env import Env
from boxlab.core.goal import ModelGoal
from boxlab.core.seeds import Seeds
from boxlab.core.settings import build
from boxlab.core.world import World
from boxlab.errors import InputError, unknown_name
from boxlab.registry import AGENTS, GOALS, WORLDS
from boxlab.runs.config import EpisodeConfig
from boxlab.runs.handwritten import GlobalStream, HandwrittenAgent, HandwrittenTask
from boxlab.runs.tasks import ModelTask, Task


def complete(config: EpisodeConfig) -> EpisodeConfig:
    """The config with every world parameter spelled out. Raises for a wrong name or key."""
    world = _world(config)
    _goal_factory(config, world)
    try:
        make_agent(config)
    except InputError:
        raise
    except Exception:  # noqa: BLE001  (it will fail again, as its own episode)
        pass
    if world is None:
        return config
    envs = config.envs.model_copy(update={"env_params": world.model_dump(mode="json")})
    return config.model_copy(update={"envs": envs})


def make_task(config: EpisodeConfig) -> Task:
    world = _world(config)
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
    return ModelTask(task.goal, config.include_prior) if isinstance(task.goal, ModelGoal) else task


def make_agent(config: EpisodeConfig) -> Agent:
    options = dict(config.agents)
    name = options.pop("agent_name", None)
    if name is None:
        raise InputError(f"The agents config {config.agent!r} has no agent_name.")
    factory = AGENTS.load(name)
    accepted = inspect.signature(factory).parameters
    options = {key: value for key, value in config.llms if key in accepted} | options
    stream = GlobalStream(Seeds.split(config.seed).agent)
    with stream:
        agent = build(factory, options, name)
    if isinstance(agent, Agent):
        return agent
    for method in ("generate_actions", "generate_predictions"):
        if not hasattr(agent, method):
            raise InputError(f"The agent {name!r} is no boxlab.Agent, and has no {method}.")
    return HandwrittenAgent(agent, stream)


def _world(config: EpisodeConfig) -> World | None:
    """None for a hand-written one."""
    factory = WORLDS.load(config.envs.env_name)
    if isinstance(factory, type) and issubclass(factory, World):
        return build(factory, config.envs.env_params, config.envs.env_name)
    return None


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
