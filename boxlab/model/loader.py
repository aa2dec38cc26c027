"""From a world's name, an import path or a model file to the world.

A file is the user's own code, and runs in this process.
"""

import hashlib
import inspect
import math
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from operator import itemgetter
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from boxlab.core.data import Column, Floats
from boxlab.core.settings import build
from boxlab.core.space import Design, Space
from boxlab.core.task import Suite
from boxlab.data.names import positions
from boxlab.errors import BoxlabError, InputError, Unsupported, unknown_name
from boxlab.files import decode
from boxlab.model.imports import Imports
from boxlab.model.labels import with_labels
from boxlab.model.program import DESIGN, Program
from boxlab.model.spaces import Choices, DeclaredSpace, is_whole
from boxlab.model.validity import require_valid
from boxlab.model.whole_numbers import needed_integers, require_exact_integers, with_integers
from boxlab.model.world import Target, World, program_of
from boxlab.reads import Reads, forget_stale, recording
from boxlab.registry import WORLDS

Running = Callable[[], AbstractContextManager[None]]  # for the file's own code

_MAX_BYTES = 10**6


@dataclass(frozen=True)
class _Contents:
    space: DeclaredSpace
    outcomes: tuple[str, ...]
    model: Callable[..., object]
    cost: Callable[..., float] | None
    story: str | None
    labels: Mapping[str, tuple[str, ...]]  # of the outcomes that are text


class Version(NamedTuple):
    """A model file as it was when it ran. After an edit to it or its data, it is another world."""

    path: str
    sha256: str  # of its text
    reads: str  # a hash of all else that it read; empty if there was nothing


_loaded: dict[Version, tuple[_Contents, Program]] = {}
_latest: dict[str, tuple[Version, Reads]] = {}  # by path


class FileWorld(World):
    """The model in a user's file. Its fields are those of a `Version`."""

    path: str
    sha256: str
    reads: str

    def model(self, **inputs: Array) -> None:
        self._found()[0].model(**inputs)

    def make_program(self) -> Program:
        return self._found()[1]

    def design_space(self, rng: np.random.Generator) -> Space:
        return self._found()[0].space

    def observed_sites(self) -> tuple[str, ...]:
        return self._found()[0].outcomes

    def _found(self) -> tuple[_Contents, Program]:
        version = Version(self.path, self.sha256, self.reads)
        if version not in _loaded and load(self.path)[0] != version:  # it came by pickle
            raise InputError(f"{self.path} has changed since this world was made from it.")
        return _loaded[version]

    def outcomes(self) -> tuple[Column, ...]:
        """A site that holds several numbers gives the columns NAME_0, NAME_1 and so on."""
        program, columns = program_of(self), []
        labels = self._found()[0].labels
        sites = program.observed, program.outcome_shapes, program.outcome_kinds
        for site, shape, kind in zip(*sites, strict=True):
            for place in range(math.prod(shape)):
                name = site if math.prod(shape) == 1 else f"{site}_{place}"
                low, high = {"binary": (0, 1), "count": (0, None)}.get(kind, (None, None))
                columns.append(Column(name, kind, low, high, labels.get(site, ())))
        return tuple(columns)

    def read_report(self, report: object) -> Floats:
        """An outcome that has labels may be given by its label."""
        columns, parts = self.outcomes(), report if isinstance(report, list | tuple) else [report]
        if len(parts) == len(columns) and any(column.levels for column in columns):
            report = list(map(_position_of, parts, columns))
        return super().read_report(report)

    def story(self) -> str:
        contents = self._found()[0]
        inputs, outcomes = (
            ", ".join(names) for names in (contents.space.fields, contents.outcomes)
        )
        return contents.story or f"You choose {inputs}, and the response is {outcomes}."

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
        function = self._found()[0].cost
        return None if function is None else function(**design)


def _position_of(value: object, column: Column) -> object:
    if not (column.levels and isinstance(value, str)):
        return value
    (position,) = positions([value], column.levels)
    if np.isnan(position):
        raise unknown_name(f"label of {column.name}:", value, column.levels)
    return position


def load(path: str) -> tuple[Version, Reads]:
    """Runs the file and checks its model, unless nothing that it read last time has changed."""
    file = str(Path(path).expanduser().resolve())
    for _ in range(2):  # its first run may write a cache, which all later ones read
        source, latest = read_source(path), _latest.get(file)
        if latest and latest[0].sha256 == _digest(source) and not latest[1].is_stale():
            break
        _latest[file] = _run(file, source)
    return _latest[file]


def _run(path: str, source: bytes) -> tuple[Version, Reads]:
    imports, traced = Imports(Path(path).parent), Reads()
    as_traced: list[tuple[str, str]] | None = None

    @contextmanager
    def running() -> Iterator[None]:
        with blaming(path), imports.active():
            yield

    def model(**inputs: Array) -> None:
        with running():
            # Each compilation runs the function anew, and must not mix old data with new.
            if as_traced is not None and traced.is_stale() and traced.digests() != as_traced:
                raise InputError("What it reads has changed since it was loaded. Load it again.")
            contents.model(**inputs)

    def make_program(integers: Collection[str]) -> Program:
        example = space.inputs(space.example)
        with blaming(path):
            return Program(
                with_integers(model, integers), space.columns, example, contents.outcomes
            )

    with recording() as reads:
        contents = _execute(path, source, running)
        space = contents.space
        with recording() as traced:
            integers, program = needed_integers(make_program, space)
        for file in imports.files(reads.imported | traced.imported):
            reads.note(str(file), is_opened=True)
    reads.include(traced)
    reads.stamps.pop(Path(path), None)
    as_traced, digests = traced.digests(), reads.digests()
    version = Version(path, _digest(source), _digest(ascii(digests).encode())[:16] * bool(digests))
    if version not in _loaded:
        with blaming(path):
            require_valid(program, space)
            require_exact_integers(program, space, integers)
            if hasattr(contents.model, "require_agreement"):
                contents.model.require_agreement(program)
        _loaded[version] = replace(contents, model=with_integers(model, integers)), program
    return version, reads


def read_source(path: str) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            source = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from None
    if len(source) > _MAX_BYTES:
        raise InputError(f"The model file {path} is larger than {_MAX_BYTES:,} bytes.")
    return source


def _digest(source: bytes) -> str:
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()


def _execute(path: str, source: bytes, running: Running) -> _Contents:
    module = ModuleType(f"boxlab_model_{_digest(source)[:12]}")
    sys.modules[module.__name__] = module
    module.__file__ = path
    model: Callable[..., object]
    with running(), redirect_stdout(sys.stderr):
        exec(compile(decode(source), path, "exec"), vars(module))
        is_built = hasattr(module, "build") and hasattr(module, "read_data")
        for required in ("design", "outcome", "build" if is_built else "model"):
            if not hasattr(module, required):
                raise InputError(f"It does not define `{required}`.")
        rules = {
            name: _guarded(running, name, getattr(module, name, None))
            for name in ("constraint", "cost")
        }
        space = DeclaredSpace(module.design, rules["constraint"])
        outcomes = (module.outcome,) if isinstance(module.outcome, str) else module.outcome
        if not (
            isinstance(outcomes, list | tuple)
            and outcomes
            and all(isinstance(o, str) for o in outcomes)
        ):
            raise InputError("`outcome` must be a site's name, or a list of names.")
        if is_built:
            from boxlab.model.pymc.build import from_build

            whole = {name: is_whole(field) for name, field in space.fields.items()}
            model = from_build(module.build, module.read_data(), whole, outcomes)
        else:
            model = _as_function(module.model, space, tuple(outcomes))
        given = getattr(module, "labels", None)
        labels = {
            o: tuple(map(str, given[o])) for o in outcomes if isinstance(given, dict) and o in given
        }
    story = inspect.getdoc(module)
    return _Contents(space, tuple(outcomes), model, rules["cost"], story, labels)


def _as_function(
    model: Any, space: DeclaredSpace, outcomes: tuple[str, ...]
) -> Callable[..., object]:
    if hasattr(model, "basic_RVs"):
        from boxlab.model.pymc.translation import as_numpyro

        return as_numpyro(model, {name: is_whole(f) for name, f in space.fields.items()}, outcomes)
    if not callable(model):
        raise InputError("`model` must be a NumPyro function or a pm.Model.")
    try:
        inspect.signature(model).bind(**space.fields)
    except TypeError as error:
        names = ", ".join(space.fields)
        raise InputError(f"`model` must take the design by name ({names}): {error}.") from None
    levels = {
        name: f.values
        for name, f in space.fields.items()
        if isinstance(f, Choices) and f.are_labels
    }
    function: Callable[..., object] = model
    return with_labels(function, levels, outcomes, space.example) if levels else function


def _guarded(running: Running, name: str, function: Any) -> Callable[..., Any] | None:
    """A rule gets those of the design's values that it names."""
    if function is None:
        return None
    if not callable(function):
        raise InputError(f"`{name}` must be a function of the design's variables.")
    wanted = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted.values())

    def call(**design: Any) -> Any:
        with running():
            return function(**{key: v for key, v in design.items() if takes_all or key in wanted})

    return call


class _Blamed(InputError):
    """An error that already names the file."""


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn whatever goes wrong into one message that names the file, and its line if possible."""
    try:
        yield
    except _Blamed:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        cause = str(error).strip().split("\n")[0]
        if isinstance(error, SyntaxError) and error.filename == path:
            lines, cause = [error.lineno], error.msg
        if not isinstance(error, BoxlabError):
            cause = f"{type(error).__name__}: {cause}"
        if "Tracer" in type(error).__name__ or "Concretization" in type(error).__name__:
            cause += " Use jax.numpy on designs and latents, and jnp.where in place of `if`."
        where = f"{Path(path).name}, line {lines[-1]}" if lines and lines[-1] else Path(path).name
        raise _Blamed(f"{where}: {cause}") from error


def find_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World | None:
    """None for a class that is written by hand, with no NumPyro program."""
    if isinstance(name, PathLike) or str(name).lower().endswith(".py"):
        return build(FileWorld, {**parameters, **load(fspath(name))[0]._asdict()}, fspath(name))
    factory = WORLDS.load(name)
    is_world = isinstance(factory, type) and issubclass(factory, World)
    return build(factory, parameters, name) if is_world else None


def forget_stale_worlds() -> None:
    """A compiled world holds what its code read. This is not for the middle of a run."""
    if forget_stale():
        program_of.cache_clear()


def require_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World:
    forget_stale_worlds()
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
