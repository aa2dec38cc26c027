"""The episodes that are on offer to an outside agent, and the files that their plays go to."""

import itertools
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from boxlab.adapters.moves import Move, moves_for
from boxlab.adapters.session import Session
from boxlab.core.agent import Agent
from boxlab.errors import InputError
from boxlab.llm.budget import Budget
from boxlab.llm.journal import known_paid
from boxlab.registry import AGENTS
from boxlab.runner.assembly import Plan, make_task, plan_episode
from boxlab.runner.config import OTHER_MODELS, EpisodeConfig, expand
from boxlab.runner.folder import make_folder, record_name
from boxlab.runner.record import Record
from boxlab.runner.sources import Sources, is_finished, require_unchanged

Overrides: TypeAlias = str | Sequence[str]
Folder: TypeAlias = str | os.PathLike[str] | None


class Arena:
    """A play never replaces another: if its episode is on record, it is marked as a repeat."""

    def __init__(
        self, overrides: Overrides, adapter: str, out: Folder, config_dir: Folder = None
    ) -> None:
        arguments = split(overrides)
        keys = set(map(key_of, arguments))
        if any(key.partition(".")[0] == "agents" for key in keys):
            raise InputError("The agent comes from outside, so leave out `agents`.")
        self.out = None if out is None else Path(out).expanduser().absolute()
        folder = None if config_dir is None else Path(config_dir).expanduser()
        self._sources: dict[str, Sources] = {}  # by world
        plans: dict[str, EpisodeConfig] = {}
        episodes: dict[tuple[str, int], EpisodeConfig] = {}
        caps = []
        for config in expand(arguments, folder):
            if (kind := config.model_dump_json(exclude={"seed"})) not in plans:
                plan = _planned(config, keys, adapter)
                plans[kind], self._sources[config.envs.env_name] = plan.config, plan.sources
                caps += [model.max_cost for model in config.models() if model.max_cost is not None]
            key = (record_name(plans[kind].model_copy(update={"seed": 0})), config.seed)
            episodes[key] = plans[kind].model_copy(update={"seed": config.seed})
        self.episodes, self._kinds = list(episodes.values()), list(plans.values())
        self._last_repeats: dict[str, int] = {}
        self._budget = self._budget_under(min(caps, default=None))
        if self.out:
            make_folder(self.out)

    @cached_property
    def moves(self) -> list[Move]:
        """Those of all its episodes."""
        by_name = {move.name: move for kind in self._kinds for move in moves_of(kind)}
        return list(by_name.values())

    def episode(self, number: object) -> EpisodeConfig:
        if type(number) is not int or not 0 <= number < len(self.episodes):
            raise InputError(f"An episode is a whole number from 0 to {len(self.episodes) - 1}.")
        return self.episodes[number]

    def open(
        self,
        config: EpisodeConfig,
        name: str,
        answerer: Agent | None = None,
        warnings: Sequence[str] = (),
    ) -> Session:
        require_unchanged(config, self._sources[config.envs.env_name])
        if self.out is None:
            return Session(_play(config, name, 0), None, self._budget, answerer, warnings)
        first = record_name(_play(config, name, 0))
        repeat = self._last_repeats.get(first, 0)
        while not _create(path := self.out / record_name(_play(config, name, repeat))):
            repeat = self._last_repeats[first] = repeat + 1
        if repeat:
            warning = (
                f"This is play {repeat + 1} of this episode, so the agent may know its answers."
            )
            warnings = [*warnings, warning]
        return Session(_play(config, name, repeat), path, self._budget, answerer, warnings)

    def is_complete(self, config: EpisodeConfig, name: str) -> bool:
        """Whether any play of it has been scored."""
        if (out := self.out) is None:
            return False
        paths = (out / record_name(_play(config, name, repeat)) for repeat in itertools.count())
        records = map(Record, itertools.takewhile(Path.exists, paths))
        return any(is_finished(record.last_event()) for record in records)

    def _budget_under(self, cap: float | None) -> Budget:
        """For a novice, a narrator or a judge. What the folder's records have cost counts."""
        models = [(m, key) for c in self._kinds for key in OTHER_MODELS if (m := getattr(c, key))]
        paths = self.out.glob("*.jsonl") if self.out and models and cap is not None else ()
        events = (event for path in paths for event in Record(path).events())
        budget = Budget(cap, known_paid(events))
        for model, key in models:
            budget.require_prices(model, key)
        return budget


def split(overrides: Overrides) -> list[str]:
    try:
        return shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    except ValueError as error:
        raise InputError(f"Cannot read {overrides!r}: {error}.") from None


def key_of(argument: str) -> str:
    return argument.partition("=")[0].strip("+~ ")


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise InputError("An agent's name is one line of at most 200 characters.")
    if name in AGENTS.names():
        raise InputError(f"{name!r} is one of boxlab's own agents. Give yours another name.")
    return name


def moves_of(config: EpisodeConfig) -> list[Move]:
    tools = make_task(config).tools() if config.problem else ()  # only a suite has any
    return moves_for(config.exp.num_experiments[-1], tools)


def _play(config: EpisodeConfig, name: str, repeat: int) -> EpisodeConfig:
    return config.model_copy(update={"agent": f"{name} (repeat {repeat})" if repeat else name})


def _create(path: Path) -> bool:
    """Whether the file is new. Of several processes that try, it is so for one."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    return True


def _planned(config: EpisodeConfig, keys: set[str], adapter: str) -> Plan:
    """As an agent that remembers everything can play it."""
    counts, parameters = config.exp.num_experiments, config.envs.env_params
    if config.envs.goal_name == "stages":
        raise InputError(f"{config.env} needs a fresh conversation for each stage: use boxlab run.")
    if len(counts) > 1 and "exp.num_experiments" in keys:
        raise InputError(
            "An outside agent answers once, or it would know the questions while it experiments. "
            f"Give exp.num_experiments={counts[-1]}."
        )
    if config.envs.goal_name == "challenge":
        if parameters.get("formatting") != "one_call" and "envs.formatting" in keys:
            raise InputError(
                "An outside agent gets the template at once: envs.formatting=one_call."
            )
        parameters = parameters | {"formatting": "one_call"}
    update = {
        "envs": config.envs.model_copy(update={"env_params": parameters}),
        "exp": config.exp.model_copy(update={"num_experiments": counts[-1:]}),
        "agents": {"agent_name": "human"},  # who also can play anything, and needs no model
    }
    plan = plan_episode(config.model_copy(update=update))
    agents = {"agent_name": "outside", "adapter": adapter}
    return replace(plan, config=plan.config.model_copy(update={"agent": adapter, "agents": agents}))
