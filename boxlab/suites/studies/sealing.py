"""Seals a study, and holds a run to its seal. Only this part composes configs."""

import contextlib
import inspect
import json
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from boxlab.errors import InputError
from boxlab.files import plain, write_whole
from boxlab.llm.keys import dotenv_path
from boxlab.registry import AGENTS, GOALS, WORLDS
from boxlab.runner.assembly import Plan, plan_episode
from boxlab.runner.config import EpisodeConfig, expand
from boxlab.runner.folder import record_name
from boxlab.runner.record import library_versions
from boxlab.suites import digest_of
from boxlab.suites.studies.results import INDEX_FILE, read_index
from boxlab.suites.studies.seal import (
    Amendment,
    BrokenSeal,
    Seal,
    differences,
    hash_inputs,
    installed_prompts,
    is_installed,
    name_of,
    read_seal,
    refuse_changes,
    refuse_replaced,
)
from boxlab.suites.studies.study import (
    RESULTS,
    SEAL_FILE,
    Study,
    check_predictions_fit,
    facts_of,
    flattened,
)

_OF_A_TRIAL = ("seed", "problem", "code")


@contextlib.contextmanager
def inside(study: Study) -> Iterator[None]:
    """A study's paths start at its folder, wherever the command is given. Keys stay the user's."""
    keys = None if "BOXLAB_DOTENV" in os.environ else dotenv_path()
    with contextlib.ExitStack() as stack:
        if keys:
            os.environ["BOXLAB_DOTENV"] = str(keys)
            stack.callback(os.environ.pop, "BOXLAB_DOTENV")
        stack.enter_context(contextlib.chdir(study.folder))
        yield


def compose(study: Study, further: Sequence[str] = ()) -> Sequence[EpisodeConfig]:
    own = study.folder / "conf"
    return expand([*study.overrides, *further], own if own.is_dir() else None)


def seal_study(study: Study, amendment: str | None = None) -> tuple[Seal, list[Plan]]:
    """To be called `inside` it. Sealing an unchanged study again changes nothing."""
    configs = compose(study)
    plans = _plans(configs)
    settings: dict[str, dict[str, Any]] = {}
    trials = []
    for portable in (_portable(plan.config) for plan in plans):
        trial = {key: portable.pop(key) for key in _OF_A_TRIAL if key in portable}
        settings.setdefault(key := digest_of(portable), portable)
        trials.append({"setting": list(settings).index(key), **trial})
    roots = _roots(study, configs, plans)
    seal = Seal(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        boxlab=library_versions()["boxlab"],
        roots=roots,
        files=hash_inputs(roots, study.folder),
        settings=list(settings.values()),
        trials=trials,
        amendments=[],
    )
    check_predictions_fit(study.predictions, list(map(facts_of, seal.configs())))
    records = len(list(study.results.glob("*.jsonl")))
    if (study.folder / SEAL_FILE).exists():
        old = read_seal(study.folder)
        changes = differences(old.files, seal.files) | _changed(old, seal.configs())
        if not changes:
            return old, plans
        if not (amendment or "").strip():
            refuse_changes(changes)
        entry = Amendment(
            digest=old.digest,
            sealed=old.time,
            reason=str(amendment).strip(),
            changes=[f"{name} was {what}" for name, what in changes.items()],
            records=records,
        )
        seal = seal.model_copy(update={"amendments": [*old.amendments, entry]})
    elif records:
        raise InputError(f"{study.results} already holds records, so a seal would predict nothing.")
    seal.write(study.folder)
    return seal, plans


def sealed_configs(study: Study, further: Sequence[str] = ()) -> Sequence[EpisodeConfig]:
    """To be called `inside` it. `further` overrides may set only what decides no result."""
    seal = read_seal(study.folder)
    refuse_changes(seal.changes(study.folder))
    refuse_replaced(study.folder, seal)
    configs = compose(study, further)
    planned = [plan.config for plan in _plans(configs)]
    if changes := _changed(seal, list(map(_portable, planned))):
        name, what = next(iter(changes.items()))
        raise BrokenSeal(f"The config is not the sealed one: {name} was {what}.")
    try:
        study.results.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {study.results}: {error.strerror}.") from None
    names = {digest_of(_portable(config)): record_name(config) for config in planned}
    index = read_index(study.results) | names
    write_whole(study.results / INDEX_FILE, json.dumps(index, indent=1).encode() + b"\n")
    return configs


def _plans(configs: Sequence[EpisodeConfig]) -> list[Plan]:
    return list({record_name(plan.config): plan for plan in map(plan_episode, configs)}.values())


def _portable(config: EpisodeConfig) -> dict[str, Any]:
    """Without what differs between machines. The manifest has the code and the model file."""
    values: dict[str, Any] = plain(config.identity())
    values["code"] = {key: value for key, value in config.code.items() if key == "problem"}
    if config.envs.env_name.lower().endswith(".py"):
        del values["envs"]["env_params"]["path"]
    return values


def _changed(seal: Seal, configs: Sequence[dict[str, Any]]) -> dict[str, str]:
    sealed = seal.configs()
    if len(sealed) != len(configs):
        return {"the number of trials": f"changed from {len(sealed)} to {len(configs)}"}
    if sorted(map(digest_of, sealed)) == sorted(map(digest_of, configs)):
        return {}
    return {
        key: f"changed from {old.get(key)!r} to {new.get(key)!r}"
        for old, new in zip(map(flattened, sealed), map(flattened, configs), strict=True)
        for key in sorted({*old, *new})
        if old.get(key) != new.get(key)
    }


def _roots(study: Study, configs: Sequence[EpisodeConfig], plans: Sequence[Plan]) -> list[str]:
    paths = {Path(name).expanduser() for name in study.inputs}
    for path in paths:
        if not path.exists():
            raise InputError(f"The input {path} does not exist. Paths start at {study.folder}.")
    for config in {repr((c.envs, c.agents, c.exp)): c for c in configs}.values():
        suite = config.suite()
        paths |= {*_named_paths([config.envs.model_dump(), config.agents])}
        paths |= {*(suite.inputs() if suite else ()), *_sources(config, study.folder)}
    if any(plan.config.models() or plan.needs_terminal for plan in plans):
        paths |= set(installed_prompts())
    names = {name_of(path, study.folder) for path in paths}
    if among_results := sorted(name for name in names if Path(name).parts[:1] == (RESULTS,)):
        raise InputError(f"{among_results[0]} is an input, but {RESULTS}/ is not sealed. Move it.")
    outside = {n for n in names if is_installed(n) or n.startswith("..") or Path(n).anchor}
    return [".", *sorted(outside)]


def _named_paths(value: object) -> Iterator[Path]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_paths(item)
    elif isinstance(value, str) and value.strip("./\\~"):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            if (path := Path(value).expanduser()).exists():
                yield path


def _sources(config: EpisodeConfig, folder: Path) -> Iterator[Path]:
    """The modules of its world, goal and agents, which word a part of the prompts."""
    agent, suite = config.agents["agent_name"], config.suite()
    named = [
        (WORLDS, config.envs.env_name),
        (GOALS, config.envs.goal_name),
        (AGENTS, suite.stand_ins.get(agent, agent) if suite else agent),
        *[(AGENTS, config.exp.novice)] * config.exp.has_novice,
    ]
    for registry, name in named:
        if name.lower().endswith(".py"):
            continue
        with contextlib.suppress(InputError, TypeError):  # a goal may be the name of a target
            yield Path(os.path.relpath(inspect.getfile(registry.load(name)), folder))
