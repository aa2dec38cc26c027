"""One validated config for each episode, from Hydra overrides."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from pydantic import Field, NonNegativeInt, field_validator

from boxlab.core.settings import Settings, build
from boxlab.core.task import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.llm.settings import LanguageModelConfig
from boxlab.model.loader import forget_stale_worlds
from boxlab.registry import WORLDS
from boxlab.runner.composing import GROUPS, MAX_EPISODES, OTHER_MODELS, Composed, Composer, choices
from boxlab.runner.modules import forget_edited

__all__ = [
    "GROUPS",
    "OTHER_MODELS",
    "Configs",
    "EnvConfig",
    "EpisodeConfig",
    "ExpConfig",
    "choices",
    "expand",
]

MAX_EXPERIMENTS = 100_000

_PLAIN_SEED = re.compile(r"\+\+seed=(0|[1-9][0-9]*)")


class EnvConfig(Settings):
    env_name: str
    goal_name: str = "direct"
    num_evals: int = Field(10, ge=1, le=100_000)
    com_limit: int = Field(200, ge=1)
    env_params: dict[str, Any] = Field(default_factory=dict)
    goal_params: dict[str, Any] = Field(default_factory=dict)

    @field_validator("env_params", "goal_params", mode="before")
    @classmethod
    def _none_is_empty(cls, value: Any) -> Any:
        return {} if value is None else value


class ExpConfig(Settings):
    experiment_type: Literal["oed", "discovery"] = "oed"
    novice: str = "llm"  # an agent's name
    num_experiments: list[NonNegativeInt] = Field(min_length=1)
    regret: bool = True
    num_random: int = Field(100, ge=1)  # designs tried for regret, where a goal is hand-written

    @property
    def has_novice(self) -> bool:
        return self.experiment_type == "discovery"

    @field_validator("num_experiments", mode="before")
    @classmethod
    def _one_count_is_a_list(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value]

    @field_validator("num_experiments")
    @classmethod
    def _in_order(cls, counts: list[int]) -> list[int]:
        if max(counts) > MAX_EXPERIMENTS:
            raise ValueError(f"An episode has at most {MAX_EXPERIMENTS:,} experiments")
        return sorted(set(counts))


class EpisodeConfig(Settings):
    """All that decides an episode. `env` and `agent` are the names that were chosen."""

    env: str
    agent: str
    seed: int = Field(ge=0, strict=True)
    include_prior: bool
    envs: EnvConfig
    agents: dict[str, Any]
    exp: ExpConfig
    llms: LanguageModelConfig | None = None
    novice_llms: LanguageModelConfig | None = None
    narrator_llms: LanguageModelConfig | None = None
    judge_llms: LanguageModelConfig | None = None
    second_judge_llms: LanguageModelConfig | None = None
    problem: str | None = None  # of a suite
    code: dict[str, str] = Field(default_factory=dict)  # so that edited code is run again

    @property
    def title(self) -> str:
        return f"{self.env} {self.problem}" if self.problem else self.env

    def models(self) -> list[LanguageModelConfig]:
        return [model for key in ("llms", *OTHER_MODELS) if (model := getattr(self, key))]

    def judges(self) -> list[LanguageModelConfig]:
        return [model for model in (self.judge_llms, self.second_judge_llms) if model]

    def suite(self) -> Suite | None:
        kind = _suite_type(self.envs.env_name)
        return None if kind is None else build(kind, self.envs.env_params, "envs")

    def identity(self) -> dict[str, Any]:
        """Without the settings, such as a spending cap, that cannot change the result."""
        models = {key: getattr(self, key) for key in ("llms", *OTHER_MODELS)}
        values = self.model_dump() | {key: m and m.identity() for key, m in models.items()}
        if suite := self.suite():
            values["envs"]["env_params"] = suite.deciding()
        return {key: value for key, value in values.items() if value is not None}


class Configs(Sequence[EpisodeConfig]):
    """Those that differ only by their seed share one object, so a long sweep takes little room."""

    def __init__(self, seeded: Sequence[tuple[EpisodeConfig, int]]) -> None:
        self.seeded = seeded

    def __len__(self) -> int:
        return len(self.seeded)

    @overload
    def __getitem__(self, place: int) -> EpisodeConfig: ...
    @overload
    def __getitem__(self, place: slice) -> "Configs": ...
    def __getitem__(self, place: int | slice) -> "EpisodeConfig | Configs":
        if isinstance(place, slice):
            return Configs(self.seeded[place])
        config, seed = self.seeded[place]
        return config.model_copy(update={"seed": seed})


def expand(arguments: Sequence[str], folder: Path | None = None) -> Configs:
    """One config for each combination of the comma lists. The last list varies fastest."""
    forget_edited()
    forget_stale_worlds()
    composer = Composer(folder)
    seeded: list[tuple[EpisodeConfig, int]] = []
    for_any_seed: dict[tuple[str, ...], list[EpisodeConfig]] = {}
    for overrides in _combinations(list(map(composer.sweep, arguments))):
        seeds = [o for o in overrides if o.startswith("++seed=")]
        others = tuple(o for o in overrides if o not in seeds)
        if seeds and others in for_any_seed and (plain := _PLAIN_SEED.fullmatch(seeds[-1])):
            seeded += [(config, int(plain[1])) for config in for_any_seed[others]]
        else:
            composed = composer.compose(overrides)
            configs = _each_problem(_validated(composed))
            seeded += [(config, config.seed) for config in configs]
            if not composed.mentions_seed:
                for_any_seed[others] = configs
        _require_few(len(seeded))
    return Configs(seeded)


def _each_problem(config: EpisodeConfig) -> list[EpisodeConfig]:
    if (suite := config.suite()) is None:
        return [config]
    if not (problems := suite.problems()):
        raise InputError(f"No problem of {config.env} was chosen, so there is nothing to run.")
    return [
        config.model_copy(update={"problem": problem, "code": {"problem": digest}})
        for problem, digest in problems.items()
    ]


def _suite_type(name: object) -> type[Suite] | None:
    if not isinstance(name, str) or name.lower().endswith(".py"):
        return None
    found = WORLDS.load(name)
    return found if isinstance(found, type) and issubclass(found, Suite) else None


def _combinations(sweeps: list[list[str]]) -> Iterator[tuple[str, ...]]:
    if not all(sweeps):
        raise InputError("A sweep is empty, so there is nothing to run.")
    _require_few(math.prod(map(len, sweeps)))
    return itertools.product(*sweeps)


def _require_few(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise InputError(f"A run has at most {MAX_EPISODES:,} episodes.")


def _inherited(scientist: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The scientist's settings, less those that belong to a model or server that `own` changes."""
    belongings = {
        "model_name": ("pinned_id",),
        "base_url": ("api_key_env", "api", "prices"),
        "provider": ("api_key_env", "api", "prices", "base_url"),
    }
    changed = [key for key in belongings if key in own and own[key] != scientist.get(key)]
    dropped = {name for key in changed for name in belongings[key]}
    return {key: value for key, value in scientist.items() if key not in dropped}


def _validated(composed: Composed) -> EpisodeConfig:
    values, chosen, _ = composed
    for key, value in values.items():
        if key not in (known := (*GROUPS, *OTHER_MODELS, "seed", "include_prior")):
            raise unknown_name("key", key, known)
        if key in (*GROUPS, *OTHER_MODELS) and not isinstance(value, dict):
            name = chosen.get(key, value)
            raise InputError(f"The {key} config {name!r} must hold keys with values.")
    if missing := [key for key in GROUPS if key not in values]:
        raise InputError(f"The config needs {missing[0]}, so it cannot be deleted.")
    for key in values.keys() & OTHER_MODELS:
        inherited = {} if f"llms@{key}" in chosen else _inherited(values["llms"], values[key])
        values[key] = build(LanguageModelConfig, inherited | values[key], key)
    if _suite_type((envs := values["envs"]).get("env_name")):
        own = {key: envs.pop(key) for key in list(envs) if key not in EnvConfig.model_fields}
        envs["env_params"] = (envs.get("env_params") or {}) | own
    values |= {
        "env": chosen["envs"],
        "agent": chosen["agents"],
        "envs": build(EnvConfig, values["envs"], "envs"),
        "llms": build(LanguageModelConfig, values["llms"], "llms"),
        "exp": build(ExpConfig, values["exp"], "exp"),
    }
    return build(EpisodeConfig, values, "the config")
