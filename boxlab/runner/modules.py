"""The files of the user's own modules, found by reading their imports and not by running them."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from boxlab.errors import InputError
from boxlab.model.imports import is_edited_since_import
from boxlab.reads import digest, is_installed, watch

_in_use: dict[str, tuple[Path, str]] = {}  # each module's file, and its hash when it was planned


class Module(NamedTuple):
    name: str
    file: Path

    @property
    def is_installed(self) -> bool:
        return is_installed(self.file)

    @property
    def place(self) -> Path:
        """Its file, from the folder that it is imported from."""
        return Path(
            *self.file.parts[-(self.name.count(".") + 1 + (self.file.stem == "__init__")) :]
        )


class Mentions(NamedTuple):
    imports: tuple[str, ...]
    strings: tuple[str, ...]


def modules_along(path: str) -> Iterator[Module]:
    """Those that importing the dotted `path` runs, save boxlab's. Its end may be an attribute."""
    parts = path.split(".")
    if parts[0] in ("boxlab", "__main__") or not all(map(str.isidentifier, parts)):
        return
    folders = None
    for name in (".".join(parts[: end + 1]) for end in range(len(parts))):
        file = None
        if (module := sys.modules.get(name)) is not None:
            file, folders = getattr(module, "__file__", None), getattr(module, "__path__", None)
        elif "." not in name or folders:
            with suppress(ImportError, ValueError, KeyError):
                spec = PathFinder.find_spec(name, list(folders)) if folders else find_spec(name)
                file, folders = spec and spec.origin, spec and spec.submodule_search_locations
        if file and Path(file).is_file():
            yield Module(name, Path(file).absolute())


def mentions(module: Module) -> Mentions:
    package = module.name if module.file.stem == "__init__" else module.name.rpartition(".")[0]
    return _mentions(module.file, package, digest(module.file))


@lru_cache(maxsize=1024)
def _mentions(file: Path, package: str, _digest: str) -> Mentions:
    imports, strings = [], []
    with suppress(SyntaxError, ValueError):  # it is compiled, or its import will say what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imports += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    origin = resolve_name("." * node.level + (node.module or ""), package)
                    imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
    return Mentions(tuple(dict.fromkeys(imports)), tuple(dict.fromkeys(strings)))


def remember(module: Module) -> None:
    watch(module.name)
    if module.name not in _in_use or _in_use[module.name][0] != module.file:
        if is_edited_since_import(module.name, module.file):
            raise InputError(f"{module.file} has changed since it was imported. Restart Python.")
        _in_use[module.name] = module.file, digest(module.file)


def forget_edited() -> None:
    """So that a notebook's next run imports the code whose hash its records will carry."""
    if any(digest(file) not in (known, "") for file, known in _in_use.values()):
        for name in _in_use:
            sys.modules.pop(name, None)
        _in_use.clear()
    invalidate_caches()
