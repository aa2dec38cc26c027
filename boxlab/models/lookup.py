"""From a world's name, an import path or a model file to the world."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from boxlab.core.settings import build
from boxlab.core.world import World
from boxlab.errors import Unsupported
from boxlab.models.file import FileWorld, file_fields
from boxlab.registry import WORLDS


def find_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World | None:
    """None for a class that is written by hand, with no NumPyro program."""
    if isinstance(name, PathLike) or str(name).lower().endswith(".py"):
        return build(FileWorld, {**parameters, **file_fields(fspath(name))}, fspath(name))
    factory = WORLDS.load(name)
    is_world = isinstance(factory, type) and issubclass(factory, World)
    return build(factory, parameters, name) if is_world else None


def require_world(name: str | PathLike[str], parameters: Mapping[str, Any]) -> World:
    world = find_world(name, parameters)
    if world is None:
        raise Unsupported(f"{name!r} is not a boxlab.World. Run it with `boxlab run` instead.")
    return world
