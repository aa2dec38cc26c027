"""From Hydra overrides to the plain values of each combination."""

import copy
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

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

from boxlab.errors import InputError, unknown_name
from boxlab.llm.providers import model_defaults
from boxlab.registry import AGENTS, WORLDS

GROUPS = ("envs", "agents", "exp", "llms")
# Each takes a preset of `llms`, or else starts from the scientist's settings.
OTHER_MODELS = ("novice_llms", "narrator_llms", "judge_llms", "second_judge_llms")
MAX_EPISODES = 100_000

_CLASSES = {"envs": (WORLDS, "env_name"), "agents": (AGENTS, "agent_name")}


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
        if group in _CLASSES and (path := _class_path(group, name.replace("\\:", ":"))):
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


def _class_path(group: str, name: str) -> str | None:
    """A world or an agent needs no config: a plug-in's name, `module.Class`, or a notebook's."""
    registry = _CLASSES[group][0]
    if not registry.paths().get(name, ".").startswith((".", "boxlab.")):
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
