"""A model file's compiled functions, kept on disk so that the next command need not trace them.

JAX's own cache is looked up by the traced program, and tracing takes most of a later call. Here a
model is known by its text, all that it read, and what it computes. Anything else that a compiled
function depends on is in `_installation`. A new version of any of these has a new folder.
"""

import hashlib
import os
import pickle
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
from jax.api_util import shaped_abstractify
from jax.experimental import serialize_executable

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.reads import is_installed, stamp

Function = TypeVar("Function", bound=Callable[..., Any])

_folders: dict[object, Path] = {}  # by program
_is_on = False


def turn_on() -> None:
    """For a process that runs one command, in which nothing can have changed boxlab's code."""
    global _is_on
    _is_on = jax.__version_info__ >= (0, 10)


def keep(program: object, identity: Callable[[], object]) -> None:
    """The `repr` of its identity must differ wherever two programs do."""
    if _is_on and jax.default_backend() == "cpu":
        with suppress(InputError):  # a model that cannot be known by what it computes is not kept
            _folders[program] = cache_folder("models") / _digest(identity(), _installation())


def stored(static: int = 1) -> Callable[[Function], Function]:
    """For a jitted function whose first arguments are static: a program, and plain values."""

    def decorate(jitted: Any) -> Any:
        loaded: dict[object, Any] = {}

        @wraps(jitted, updated=())
        def call(*arguments: Any, **named: Any) -> Any:
            if not _folders or (folder := _folders.get(arguments[0])) is None:
                return jitted(*arguments, **named)
            leaves, tree = jax.tree.flatten((arguments[static:], named))
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return jitted(*arguments, **named)
            key = arguments[:static], tree, tuple(map(shaped_abstractify, leaves))
            if key not in loaded:
                what = _name_of(jitted), arguments[1:static], key[1:]
                lower = partial(jitted.lower, *arguments, **named)
                loaded[key] = _executable(folder / _digest(what), lower)
            return loaded[key](*arguments[static:], **named)

        return call

    return decorate


def remembered(function: Function) -> Function:
    """For a function of a program and plain values, which traces it to learn something."""

    @wraps(function)
    def call(program: object, *arguments: Any) -> Any:
        return recall(
            program, (_name_of(function), arguments), lambda: function(program, *arguments)
        )

    return cast(Function, call)


def recall(program: object, what: object, find: Callable[[], Any]) -> Any:
    """What `find` returned for this program before, or else does now."""
    if (folder := _folders.get(program)) is None:
        return find()
    with suppress(Exception):  # it is missing or damaged
        return _read(folder / _digest(what))
    _write(folder / _digest(what), found := find())
    return found


def _executable(link: Path, lower: Callable[[], Any]) -> Any:
    """`link` names the code's file, which versions of a model share where an edit left it alone."""
    with suppress(Exception):  # it is missing or damaged
        return _load(_read(link))
    lowered = lower()
    name = _digest(lowered.as_text(), lowered.in_tree, lowered.out_tree, _installation())
    _write(link, name)
    with suppress(Exception):
        return _load(name)
    compiled = _compiled_afresh(lowered)
    with suppress(Exception):  # one that calls back into Python cannot be stored
        _write(cache_folder("code") / name, serialize_executable.serialize(compiled))
    return compiled


def _load(name: str) -> Any:
    """For one device, though PyMC or a model file may have made several of the processor."""
    code, in_tree, out_tree = _read(cache_folder("code") / name)
    return serialize_executable.deserialize_and_load(
        code, in_tree, out_tree, execution_devices=jax.devices()[:1]
    )


def _compiled_afresh(lowered: Any) -> Any:
    """What comes from JAX's cache loses its machine code when it is stored again.

    An option that restates a default gives it a key of its own there, under which none is written.
    """
    setting = "jax_persistent_cache_min_compile_time_secs"
    usual = jax.config.values[setting]
    jax.config.update(setting, 1e9)
    try:
        return lowered.compile({"xla_embed_ir_in_executable": False})
    finally:
        jax.config.update(setting, usual)


def _read(file: Path) -> Any:
    checksum, content = (whole := file.read_bytes())[:32], whole[32:]
    if hashlib.sha256(content).digest() != checksum:
        raise ValueError(file)
    return pickle.loads(content)


def _write(file: Path, value: object) -> None:
    content = pickle.dumps(value)
    with suppress(OSError, InputError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, hashlib.sha256(content).digest() + content)


def _name_of(function: Any) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


@cache
def _installation() -> object:
    """Our source, the machine, JAX's settings, and the folders that installing a package alters."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    packages = [path for path in map(Path, sys.path) if is_installed(path)]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    machine = platform.node(), platform.machine(), os.cpu_count(), sys.version, jax.__version__
    return [(path, stamp(path)) for path in (*sources, *packages)], settings, machine
