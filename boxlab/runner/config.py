"""One validated config for each episode, from Hydra overrides."""

import copy
import itertools
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, NonNegativeInt, field_validator

from boxlab.core.settings import Settings, build
from boxlab.core.task import Suite
from boxlab.errors import InputError, unknown_name
from boxlab.llm.settings import LanguageModelConfig, model_defaults
from boxlab.model.loader import forget_stale_worlds
from boxlab.registry import AGENTS, WORLDS
from boxlab.runner.modules import forget_edited

MAX_EXPERIMENTS = 100_000

_PLAIN_SEED = re.compile(r"\+\+seed=(0|[1-9][0-9]*)")

GROUPS = ("envs", "agents", "exp", "llms")
# Each takes a preset of `llms`, or else starts from the scientist's settings.
OTHER_MODELS = ("novice_llms", "narrator_llms", "judge_llms", "second_judge_llms")
MAX_EPISODES = 100_000

_CLASSES = {"envs": (WORLDS, "env_name"), "agents": (AGENTS, "agent_name")}


class EnvConfig(Settings):
    env_name: str  # the world or suite
    goal_name: str = "direct"  # the goal, or one of the world's targets
    num_evals: int = Field(10, ge=1, le=100_000)  # questions at each checkpoint
    com_limit: int = Field(200, ge=1)  # the most words in an explanation
    env_params: dict[str, Any] = Field(default_factory=dict)  # the world's parameters
    goal_params: dict[str, Any] = Field(default_factory=dict)  # the goal's parameters

    @field_validator("env_params", "goal_params", mode="before")
    @classmethod
    def _none_is_empty(cls, value: Any) -> Any:
        return {} if value is None else value


class ExpConfig(Settings):
    experiment_type: Literal["oed", "discovery"] = "oed"  # `oed` or `discovery`
    novice: str = "llm"  # the agent that answers in `discovery`
    # The checkpoints, such as [0,5,10], at which questions are answered. The last is the budget.
    num_experiments: list[NonNegativeInt] = Field(min_length=1)
    regret: bool = True  # `false` skips the search for the best design, the slowest score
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

    @property
    def agent_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.agents.items() if key != "agent_name"}

    def models_by_key(self) -> dict[str, LanguageModelConfig]:
        return {key: model for key in ("llms", *OTHER_MODELS) if (model := getattr(self, key))}

    def models(self) -> list[LanguageModelConfig]:
        return list(self.models_by_key().values())

    def judges(self) -> list[LanguageModelConfig]:
        return [model for model in (self.judge_llms, self.second_judge_llms) if model]

    def suite(self) -> Suite | None:
        kind = _suite_type(self.envs.env_name)
        return None if kind is None else build(kind, self.envs.env_params, "envs")

    def identity(self) -> dict[str, Any]:
        """Without the settings, such as a spending cap, that cannot change the result."""
        values = self.model_dump() | {key: m.identity() for key, m in self.models_by_key().items()}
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


def _validated(composed: "Composed") -> EpisodeConfig:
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


class Composed(NamedTuple):
    values: dict[str, Any]
    chosen: dict[str, str]  # the name of each group's config
    mentions_seed: bool  # in an interpolation, so that other values may change with it


def choices(group: str, folder: Path | None = None) -> list[str]:
    """The names in a config group, the user's own included."""
    roots = [Path(str(files("boxlab.conf"))), *([folder] if folder else [])]
    return sorted({path.stem for root in roots for path in (root / group).glob("*.yaml")})


class Composer:
    """Hydra takes 50 ms to merge the groups' files, so each choice of them is merged once."""

    def __init__(self, folder: Path | None) -> None:
        # Hydra's public `compose` is global, and cannot put a user's folder ahead of ours.
        setup_globals()
        OmegaConf.register_new_resolver("tokens_at_least", _tokens_at_least, replace=True)
        search_path = create_config_search_path(str(files("boxlab.conf")))
        if folder is not None:
            if not folder.is_dir():
                raise InputError(f"The config folder {folder} does not exist.")
            search_path.prepend("user", f"file://{folder.resolve()}")
        # A config may name the user's own classes, which sit in or beside its folder, or here.
        places = [Path.cwd()] if folder is None else [folder, folder / "..", Path.cwd()]
        sys.path += [path for place in places if (path := str(place.resolve())) not in sys.path]
        self._folder, self._loader = folder, ConfigLoaderImpl(search_path)
        self._parsed: dict[str, Override] = {}
        self._merged: dict[tuple[str, ...], tuple[DictConfig, dict[str, str]]] = {}

    def sweep(self, argument: str) -> list[str]:
        """The single overrides that one argument stands for."""
        override = self._parse(argument)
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
            presets = self.sweep(f"llms={','.join(values)}")
            return [preset.replace("llms=", f"+llms@{key}=", 1) for preset in presets]
        if key not in GROUPS:
            # Any key may be set here; validation then names the ones that do not exist.
            return [f"++{key}={value}" for value in values]
        return [f"{key}={self._config_named(key, value)}" for value in values]

    def compose(self, overrides: Sequence[str]) -> Composed:
        # A model file takes the place of the default world, whose goal and sizes it keeps.
        model_files = [o.removeprefix("envs=") for o in overrides if _is_model_file(o)]
        overrides = [f"++envs.env_name={o[5:]}" if _is_model_file(o) else o for o in overrides]
        of_groups = tuple(o for o in overrides if self._parse(o).key_or_group in GROUPS)
        with _explaining():
            if of_groups not in self._merged:
                self._merged[of_groups] = self._merge(of_groups)
            merged, chosen = self._merged[of_groups]
            config = copy.deepcopy(merged)
            of_values = [self._parse(o) for o in overrides if o not in of_groups]
            self._loader._apply_overrides_to_config(of_values, config)
            _unpair_moved_keys(merged, config, {o.key_or_group for o in of_values})
            written = repr(OmegaConf.to_container(config))
            values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        if model_files:
            chosen = chosen | {"envs": Path(model_files[-1].strip("'\"")).stem}
        mentions_seed = any("seed" in part.partition("}")[0] for part in written.split("${")[1:])
        return Composed(values, chosen, mentions_seed)

    def _merge(self, overrides: Sequence[str]) -> tuple[DictConfig, dict[str, str]]:
        merged = self._loader.load_configuration("boxlab", list(overrides), RunMode.RUN, False)
        chosen = dict(merged.hydra.runtime.choices)
        for group in _CLASSES.keys() & chosen.keys():
            if name := chosen[group]:
                chosen[group] = name.rpartition(":")[2]  # a class goes by its own name
        OmegaConf.set_struct(merged, False)
        del merged["hydra"]
        return merged, chosen

    def _parse(self, argument: str) -> Override:
        if argument not in self._parsed:
            try:
                self._parsed[argument] = OverridesParser.create().parse_overrides([argument])[0]
            except HydraException as error:
                reason = str(error).splitlines()[0]
                raise InputError(f"Cannot read {argument!r} as KEY=VALUE: {reason}") from None
        return self._parsed[argument]

    def _config_named(self, group: str, name: str) -> str:
        known = choices(group, self._folder)
        if name in known or _is_model_file(f"{group}={name}"):
            return name
        if self._folder and (self._folder / group / f"{name}.yml").exists():
            raise InputError(f"Hydra reads only .yaml files: rename {group}/{name}.yml.")
        if group in _CLASSES and (path := _class_path(group, name.replace("\\:", ":"), known)):
            stored = ":".join(path.replace(":", ".").rsplit(".", 1))
            ConfigStore.instance().store(f"{stored}.yaml", {_CLASSES[group][1]: path}, group)
            return stored
        raise unknown_name(f"{group} config", name, known)


def _tokens_at_least(tokens: int, model_name: object) -> int:
    """For a task that needs long replies. It never lowers the limit of a reasoning model."""
    return max(tokens, model_defaults(str(model_name)).get("max_tokens") or 0)


def _unpair_moved_keys(presets: DictConfig, config: DictConfig, overridden: set[str]) -> None:
    """A config file's `api_key_env` is for the server in that file, and follows to no other."""
    for model in ("llms", *OTHER_MODELS):
        variable = f"{model}.api_key_env"
        if variable in overridden or not OmegaConf.select(config, variable):
            continue
        server = overridden & {f"{model}.base_url", f"{model}.provider"}
        if any(OmegaConf.select(presets, key) != OmegaConf.select(config, key) for key in server):
            config[model].api_key_env = None


def _class_path(group: str, name: str, configs: Iterable[str]) -> str | None:
    """A world or an agent needs no config: its name, `module.Class`, or a notebook's class.

    Where a built-in has configs, which differ in their goals, one of them must be named.
    """
    registry = _CLASSES[group][0]
    if name in registry.paths():
        is_built_in = registry.paths()[name].startswith((".", "boxlab."))
        family = name.partition("_")[0]
        if not (is_built_in and any(config.startswith(family) for config in configs)):
            return name
    if isinstance(found := getattr(sys.modules.get("__main__"), name, None), type):
        is_imported = found.__module__ != "__main__" and found.__qualname__.isidentifier()
        return f"{found.__module__}.{found.__name__}" if is_imported else f"__main__.{name}"
    if {".", ":"} & set(name) and not name.endswith((".yaml", ".yml")):
        registry.load(name)
        return name
    return None


def _is_model_file(override: str) -> bool:
    return override.startswith("envs=") and override.rstrip("'\"").lower().endswith(".py")


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"Cannot compose the config: {cause}") from None
