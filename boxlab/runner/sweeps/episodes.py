"""The episodes of a sweep, as settings and seeds, so that each takes little time and room."""

import json
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from boxlab.files import plain
from boxlab.runner.assembly import plan_episode
from boxlab.runner.config import Configs, EpisodeConfig
from boxlab.runner.folder import name_for

# Guesses at a step's seconds of computing, which only decide whether workers are worth starting.
_REFERENCE_STEP, _OTHER_STEP = 0.1, 1.0
_TALKING_STEP = 0.01  # it is scored like a reference agent's, but mostly while others wait
_REFERENCE_AGENTS = ("random", "oracle")


class Kind(Enum):
    TYPED = auto()  # a person plays it
    ASKING = auto()  # it overlaps with others while it waits for a language model
    COMPUTING = auto()


class Setting:
    """All of an episode but its seed. It is checked once."""

    def __init__(self, config: EpisodeConfig) -> None:
        self.plan = plan = plan_episode(config)
        self.config = config = plan.config
        self.identity = plain(config.identity())
        self.key = name_for(config, self.identity | {"seed": 0})
        # What a worker compiles depends on the world, and hardly on the agent.
        self.world = json.dumps([config.envs.env_name, self.identity["envs"]["env_params"]])
        self.kind = Kind.ASKING if config.models() else Kind.COMPUTING
        if plan.needs_terminal:
            self.kind = Kind.TYPED

    @property
    def seconds(self) -> float:
        """Roughly, of computing. An agent that only talks takes none but a world's scoring."""
        work, checkpoints = self.plan.workload, self.config.exp.num_experiments
        steps = checkpoints[-1] + len(checkpoints)
        if self.kind is not Kind.COMPUTING and not (work and work.per_fit):
            return 0.0 if self.kind is Kind.TYPED or self.config.problem else steps * _TALKING_STEP
        if self.config.agents["agent_name"] in _REFERENCE_AGENTS:
            return steps * _REFERENCE_STEP
        return min(max(steps, 3), 20) * _OTHER_STEP


class Episode(NamedTuple):
    setting: Setting
    seed: int

    @property
    def config(self) -> EpisodeConfig:
        return self.setting.config.model_copy(update={"seed": self.seed})

    @property
    def name(self) -> str:
        """Of its record."""
        return name_for(self.setting.config, self.setting.identity | {"seed": self.seed})

    @property
    def label(self) -> str:
        config = self.setting.config
        return f"{config.title}, {config.agent}, seed {self.seed}"


def plan_sweep(configs: Sequence[EpisodeConfig]) -> tuple[list[Episode], float | None]:
    """Each episode once, and the lowest spending cap.

    Episodes that differ only in a language model that they do not use are one episode.
    """
    seeded = configs.seeded if isinstance(configs, Configs) else [(c, c.seed) for c in configs]
    planned: dict[int, Setting] = {}
    distinct: dict[str, Setting] = {}
    caps: list[float] = []
    for config, _ in seeded:
        if id(config) not in planned:
            setting = Setting(config)
            planned[id(config)] = distinct.setdefault(setting.key, setting)
            # Not from the plan, which drops `llms` where only a novice or a judge is a model.
            caps += [model.max_cost for model in config.models() if model.max_cost is not None]
    episodes = dict.fromkeys(Episode(planned[id(config)], seed) for config, seed in seeded)
    return list(episodes), min(caps, default=None)
