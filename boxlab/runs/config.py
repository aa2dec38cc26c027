"""From Hydra overrides to one validated config for each episode."""

import itertools
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeInt, field_validator

from boxlab.core.settings import Settings, build
from boxlab.core.suite import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.llm.settings import LanguageModelConfig
from boxlab.registry import WORLDS

GROUPS = ("envs", "agents", "exp", "llms")
# Each takes a preset of `llms`, or else starts from the scientist's settings.
OTHER_MODELS = ("novice_llms", "narrator_llms", "judge_llms", "second_judge_llms")
MAX_EPISODES = 100_000
MAX_EXPERIMENTS = 100_000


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


def choices(group: str, folder: Path | None = None) -> list[str]:
    """The names in a config group, the user's own included."""
    roots = [Path(str(files("boxlab.conf"))), *([folder] if folder else [])]
    return sorted({path.stem for root in roots for path in (root / group).glob("*.yaml")})


def expand(arguments: Sequence[str], folder: Path | None = None) -> list[EpisodeConfig]:
    """One config for each combination of the comma lists. The last list varies fastest."""
    loader = _loader(folder)
    sweeps = [_sweep(argument, folder) for argument in arguments]
    configs = []
    for overrides in _combinations(sweeps):
        configs += _each_problem(_compose(loader, overrides))
        if len(configs) > MAX_EPISODES:
            raise InputError(f"A run has at most {MAX_EPISODES:,} episodes.")
    return configs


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


def _combinations(sweeps: list[list[str]]) -> list[tuple[str, ...]]:
    combinations = list(itertools.islice(itertools.product(*sweeps), MAX_EPISODES + 1))
    if len(combinations) > MAX_EPISODES:
        raise InputError(f"A run has at most {MAX_EPISODES:,} episodes.")
    if not combinations:
        raise InputError("A sweep is empty, so there is nothing to run.")
    return combinations


def _loader(folder: Path | None) -> ConfigLoaderImpl:
    # Hydra's public `compose` is global, and cannot put a user's folder ahead of ours.
    setup_globals()
    search_path = create_config_search_path(str(files("boxlab.conf")))
    if folder is not None:
        if not folder.is_dir():
            raise InputError(f"The config folder {folder} does not exist.")
        search_path.prepend("user", f"file://{folder.resolve()}")
    # A config may name the user's own classes, which sit in or beside its folder, or here.
    places = [Path.cwd()] if folder is None else [folder, folder / "..", Path.cwd()]
    sys.path += [path for place in places if (path := str(place.resolve())) not in sys.path]
    return ConfigLoaderImpl(search_path)


def _sweep(argument: str, folder: Path | None) -> list[str]:
    """The single overrides that one argument stands for."""
    try:
        override: Override = OverridesParser.create().parse_overrides([argument])[0]
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"Cannot read {argument!r} as KEY=VALUE: {reason}") from None
    key = override.key_or_group
    if override.package is not None:
        if key != "llms" or override.package not in OTHER_MODELS:
            raise InputError(f"Cannot use {argument!r}: give KEY=VALUE, with no @ in the key.")
        key = override.package
    if override.is_delete():
        return [argument]
    if not override.is_sweep_override():
        values = [override.get_value_element_as_str()]
    elif override.is_discrete_sweep():
        values = list(itertools.islice(override.sweep_string_iterator(), MAX_EPISODES + 1))
    else:
        raise InputError(f"Cannot sweep {argument!r}: list the values, or use range().")
    values = list(dict.fromkeys(values))
    if key in OTHER_MODELS:
        presets = _sweep(f"llms={','.join(values)}", folder)
        return [preset.replace("llms=", f"+llms@{key}=", 1) for preset in presets]
    if key not in GROUPS:
        # Any key may be set here; validation then names the ones that do not exist.
        return [f"++{key}={value}" for value in values]
    known = choices(key, folder)
    for value in values:
        if value not in known and not _is_model_file(f"{key}={value}"):
            if folder and (folder / key / f"{value}.yml").exists():
                raise InputError(f"Hydra reads only .yaml files: rename {key}/{value}.yml.")
            raise unknown_name(f"{key} config", value, known)
    return [f"{key}={value}" for value in values]


def _is_model_file(override: str) -> bool:
    return override.startswith("envs=") and override.rstrip("'\"").lower().endswith(".py")


def _inherited(scientist: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """The scientist's settings, less those that belong to a model or server that `own` changes."""
    belongings = {
        "model_name": ("pinned_id",),
        "base_url": ("api_key_env", "prices"),
        "provider": ("api_key_env", "prices", "base_url"),
    }
    changed = [key for key in belongings if key in own and own[key] != scientist.get(key)]
    dropped = {name for key in changed for name in belongings[key]}
    return {key: value for key, value in scientist.items() if key not in dropped}


def _compose(loader: ConfigLoaderImpl, overrides: Sequence[str]) -> EpisodeConfig:
    # A model file takes the place of the default world, whose goal and sizes it keeps.
    model_files = [o.removeprefix("envs=") for o in overrides if _is_model_file(o)]
    overrides = [
        f"++envs.env_name={o.removeprefix('envs=')}" if _is_model_file(o) else o for o in overrides
    ]
    try:
        composed = loader.load_configuration("boxlab", list(overrides), RunMode.RUN, False)
        chosen = dict(composed.hydra.runtime.choices)
        OmegaConf.set_struct(composed, False)
        del composed["hydra"]
        values: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"Cannot compose the config: {cause}") from None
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
        "env": Path(model_files[-1].strip("'\"")).stem if model_files else chosen["envs"],
        "agent": chosen["agents"],
        "envs": build(EnvConfig, values["envs"], "envs"),
        "llms": build(LanguageModelConfig, values["llms"], "llms"),
        "exp": build(ExpConfig, values["exp"], "exp"),
    }
    return build(EpisodeConfig, values, "the config")
