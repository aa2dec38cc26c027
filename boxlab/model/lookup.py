"""From a world's name, an import path or a model file to the world."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from boxlab.core.settings import build
from boxlab.core.suite import Suite
from boxlab.errors import Unsupported
from boxlab.model.file import FileWorld, load
from boxlab.model.world import World, program_of
from boxlab.reads import forget_stale
from boxlab.registry import WORLDS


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
