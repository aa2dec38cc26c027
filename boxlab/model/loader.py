"""From a model in any form to its world."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from pydantic import InstanceOf

from boxlab.core.data import Column, Floats, Kind
from boxlab.core.reading import read_answer
from boxlab.core.settings import build
from boxlab.core.space import Design, Space
from boxlab.core.task import Suite
from boxlab.data.names import positions
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.decision import Decision
from boxlab.model.experiment import Experiment, needs_table, no_likelihood
from boxlab.model.kept import keep, recall
from boxlab.model.program import DESIGN, Program
from boxlab.model.simulator import Simulator
from boxlab.model.source import Source, sha256_of, title_of
from boxlab.model.validity import fingerprint, trial_designs
from boxlab.model.world import Target, World, program_of
from boxlab.reads import Reads, forget_stale, recording
from boxlab.registry import WORLDS


class Version(NamedTuple):
    """A model file as it was when it ran. After an edit to it or its data, it is another world."""

    path: str
    sha256: str  # of its text
    reads: str  # a hash of all else that it read; empty if there was nothing


_loaded: dict[Version, Experiment] = {}
_latest: dict[str, tuple[Version, Reads]] = {}  # by path
_programs: dict[tuple[object, ...], Program] = {}  # of live models, so that each compiles once


class _ModelWorld(World):
    """The world of a user's `Model`."""

    def _found(self) -> Experiment:
        raise NotImplementedError

    def model(self, **inputs: Array) -> None:
        self._found()(**inputs)

    def make_program(self) -> Program:
        return no_likelihood() if self._found().simulator else self._found().program

    def design_space(self, rng: np.random.Generator) -> Space:
        return self._found().space

    def observed_sites(self) -> tuple[str, ...]:
        return self._found().outcomes

    def outcomes(self) -> tuple[Column, ...]:
        """A site that holds several numbers gives the columns NAME_0, NAME_1 and so on."""
        found, columns = self._found(), []
        labels, kinds = found.labels, list[Kind](["real"]) * len(found.outcomes)
        if found.simulator:
            sizes = list(found.simulator.sizes.values())
        else:
            program = program_of(self)
            sizes, kinds = list(map(math.prod, program.outcome_shapes)), program.outcome_kinds
        for site, size, kind in zip(found.outcomes, sizes, kinds, strict=True):
            for place in range(size):
                name = site if size == 1 else f"{site}_{place}"
                low, high = {"binary": (0, 1), "count": (0, None)}.get(kind, (None, None))
                columns.append(Column(name, kind, low, high, labels.get(site, ())))
        return tuple(columns)

    def read_report(self, report: object) -> Floats:
        return read_outcome(report, self.outcomes())

    def story(self) -> str:
        found = self._found()
        inputs, outcomes = ", ".join(found.space.fields), ", ".join(found.outcomes)
        return found.source.description or f"You choose {inputs}, and the response is {outcomes}."

    def targets(self) -> Mapping[str, Target]:
        program = program_of(self)
        derived = [name for name in program.derived_names if DESIGN not in program.parents[name]]
        return {
            name: Target(
                f"What is {name}?", itemgetter(name), reveals=() if name in derived else (name,)
            )
            for name in (*program.latent_names, *derived)
        }

    def cost(self, design: Design) -> float | None:
        function = self._found().cost
        return None if function is None else function(**design)


class FileWorld(_ModelWorld):
    """Its fields are those of a `Version`, so another process can load it too."""

    path: str
    sha256: str
    reads: str

    def _found(self) -> Experiment:
        version = Version(self.path, self.sha256, self.reads)
        if version not in _loaded and load(self.path)[0] != version:  # it came by pickle
            raise InputError(f"{self.path} has changed since this world was made from it.")
        return _loaded[version]


class LiveWorld(_ModelWorld):
    """Of an object, or of a file with a table. It exists only in this process."""

    experiment: InstanceOf[Experiment]

    def _found(self) -> Experiment:
        return self.experiment


def read_outcome(report: object, columns: Sequence[Column]) -> Floats:
    """Numbers, or labels where a column has them."""
    names = [column.name for column in columns]
    if isinstance(report, Mapping) and all(name in report for name in names):
        report = [report[name] for name in names]
    parts = report if isinstance(report, list | tuple) else [report]
    if len(parts) == len(columns) and any(column.levels for column in columns):
        report = list(map(_position_of, parts, columns))
    return np.array(read_answer(report, len(names), names))


def _position_of(value: object, column: Column) -> object:
    if not (column.levels and isinstance(value, str)):
        return value
    (position,) = positions([value], column.levels)
    if np.isnan(position):
        raise unknown_name(f"label of {column.name}:", value, column.levels)
    return position


def load(path: str, source: Source | None = None) -> tuple[Version, Reads]:
    """Runs the file and checks its model, unless nothing that it read last time has changed.

    `source` is the file, if it has just been run.
    """
    file = str(Path(path).expanduser().resolve())
    for _ in range(2):  # its first run may write a cache, which all later ones read
        if _is_current(path):
            break
        _latest[file], source = _load_file(source or Source(path)), None
    return _latest[file]


def _is_current(path: str) -> bool:
    latest = _latest.get(str(Path(path).expanduser().resolve()))
    return bool(latest and latest[0].sha256 == sha256_of(path) and not latest[1].is_stale())


def _load_file(source: Source) -> tuple[Version, Reads]:
    assert source.imports is not None
    with recording(source.reads) as reads:
        experiment = Experiment(source)
        with recording() as traced:
            experiment.trace()
        for file in source.imports.files(reads.imported | traced.imported):
            reads.note(str(file), is_opened=True)
    reads.include(traced)
    reads.stamps.pop(Path(source.file), None)
    as_traced, digests = traced.digests(), reads.digests()
    others = hashlib.sha256(ascii(digests).encode()).hexdigest()[:16] * bool(digests)
    version = Version(source.file, source.sha256, others)
    experiment.has_changed = lambda: traced.is_stale() and traced.digests() != as_traced
    if version not in _loaded:
        _check_file(experiment, version)
        _loaded[version] = experiment
    return version, reads


def _check_file(experiment: Experiment, version: Version) -> None:
    """Unless this very model has passed before. The checks of random effects also prepare them."""
    if experiment.simulator:
        return
    if type(experiment.program) is Program:
        keep(experiment.program, lambda: (version[1:], _computed(experiment), _setting(experiment)))
    recall(experiment.program, "checked", experiment.check)


def _computed(experiment: Experiment) -> str:
    with experiment.source.running():
        return fingerprint(experiment.function, experiment.space.columns)


def _setting(experiment: Experiment) -> tuple[object, ...]:
    """All of a model that its function does not show."""
    model, space = experiment.source.model, experiment.space
    meaning = model.per_experiment, model.per_group, model.limits
    return experiment.outcomes, repr((trial_designs(space), meaning)), space.columns


def _load_live(source: Source, data: Any, reading: Mapping[str, Any]) -> Experiment:
    """An object has no text to compare, so it is known by what it computes."""
    experiment = Experiment(source, data, **reading)
    if experiment.simulator:
        return experiment
    experiment.trace()
    # A cached program holds its model, whose id is therefore not reused.
    given = source.model.model
    owner = source.file if source.imports else id(getattr(given, "__self__", given))
    was = _computed(experiment)
    key = owner, was, *_setting(experiment)
    if key not in _programs:
        experiment.check()
        _programs[key] = experiment.program
    experiment.program = _programs[key]
    if source.is_numpyro:  # a translation from PyMC has copied all that it needs
        experiment.has_changed = lambda: _computed(experiment) != was
    return experiment


def simulator_of(world: World) -> Simulator | None:
    return world._found().simulator if isinstance(world, _ModelWorld) else None


def decision_in(world: World) -> Decision | None:
    return world._found().decision if isinstance(world, _ModelWorld) else None


def is_worlds_name(model: object) -> bool:
    return isinstance(model, str) and not model.lower().endswith(".py")


def name_of(model: Any) -> str:
    """A name's or a path's own text, and a readable name for a live model. Two may share one."""
    if isinstance(model, _ModelWorld):
        return model._found().source.name if isinstance(model, LiveWorld) else vars(model)["path"]
    if isinstance(model, World):
        changed = model.model_dump(exclude_defaults=True).items()
        return f"{type(model).__name__}({', '.join(f'{k}={v!r}' for k, v in changed)})"
    return title_of(model)


def find_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World | None:
    """None for a class that is written by hand, with no NumPyro program."""
    if not is_worlds_name(name):
        return build(FileWorld, {**parameters, **load(fspath(name))[0]._asdict()}, fspath(name))
    factory = WORLDS.load(name := str(name))
    is_world = isinstance(factory, type) and issubclass(factory, World)
    return build(factory, parameters, name) if is_world else None


def forget_stale_worlds() -> None:
    """A compiled world holds what its code read. This is not for the middle of a run."""
    if forget_stale():
        program_of.cache_clear()


def require_world(
    model: Any, parameters: Mapping[str, Any], data: Any = None, **reading: Any
) -> World:
    """The world of a name, a file, a `World`, a `Model` or a live object, as it is now.

    `data` is a table for a model that needs one: a function of a table, or one with no `design`.
    `reading` is for its file. Its rows are not observations.
    """
    forget_stale_worlds()
    if isinstance(model, type) and issubclass(model, World):
        model, parameters = build(model, parameters, model.__name__), {}
    if isinstance(model, World):
        if parameters:
            model = build(type(model), {**dict(model), **parameters}, name_of(model))
        world: World = model
        return world if type(world).__module__.startswith("boxlab.") else world.as_it_is_now()
    is_text = isinstance(model, str | PathLike)
    if is_text and (data is None or is_worlds_name(model) or _is_current(fspath(model))):
        return _named_world(model, parameters)
    source = model if isinstance(model, Source) else Source(model)
    if isinstance(source.given, str | PathLike) and (data is None or not needs_table(source)):
        version = load(fspath(source.given), source)[0]
        return build(FileWorld, {**parameters, **version._asdict()}, source.name)
    experiment = _load_live(source, data, reading)
    return build(LiveWorld, {**parameters, "experiment": experiment}, source.name)


def _named_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World:
    world = find_world(name, parameters)
    if world is None:
        if isinstance(kind := WORLDS.load(str(name)), type) and issubclass(kind, Suite):
            raise Unsupported(
                f"{name!r} is a suite of problems, not one world. Play it with `boxlab run "
                f'envs={name}`, or step by step with gymnasium.make("boxlab.adapters.gymnasium:'
                f'boxlab/Text-v0", overrides="envs={name}").'
            )
        raise Unsupported(f"{name!r} is not a boxlab.World. Run it with `boxlab run` instead.")
    return world
