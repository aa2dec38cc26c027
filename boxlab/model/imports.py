"""The user's modules that a model file imports, which are that file's own copies.

Python imports a module once. A model would then keep a helper that has since been edited, or be
given the helper of the same name that lies beside another model.
"""

import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import invalidate_caches
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType

from boxlab.errors import InputError
from boxlab.reads import LIBRARIES, Stamp, digest, is_installed, stamp

_imported: dict[Path, Stamp] = {}
_shared: dict[Path, tuple[object, str]] = {}  # its spec, which a reload renews, and its hash


class Imports:
    def __init__(self, folder: Path) -> None:
        self._folder, self._own = str(folder), dict[str, ModuleType]()
        self._beside = [
            name
            for name, file in _users_modules(list(sys.modules)).items()
            if file.is_relative_to(top := folder / name.partition(".")[0])
            or file == top.with_suffix(".py")
        ]
        invalidate_caches()
        for file, was in _imported.items():
            if stamp(file) != was:  # bytecode passes for new after an edit within the same second
                with suppress(OSError):
                    Path(cache_from_source(str(file))).unlink()

    def files(self, imported: Iterable[str]) -> list[Path]:
        """With those of `imported` that lie elsewhere, and that the process had imported before."""
        shared = _users_modules(set(imported) - {*self._own, *self._beside})
        for name, file in shared.items():
            spec, now = sys.modules[name].__spec__, digest(file)
            known, was = _shared.get(file, (None, ""))
            if was != now if known is spec else is_edited_since_import(name, file):
                raise InputError(
                    f"{file} has changed since it was imported. Reload it, or restart Python."
                )
            _shared[file] = spec, now
        return [*map(Path, filter(None, map(_origin_of, self._own.values()))), *shared.values()]

    @contextmanager
    def active(self) -> Iterator[None]:
        """For whenever the file's code runs, since a function may import."""
        names = {*self._beside, *self._own}
        hidden = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        sys.modules.update(self._own)
        count = len(sys.modules)
        sys.path.append(self._folder)  # last, so that a stray `signal.py` hides no library
        try:
            yield
        finally:
            if self._folder in sys.path:
                del sys.path[-1 - sys.path[::-1].index(self._folder)]
            new = _users_modules(list(sys.modules)[count:] if len(sys.modules) > count else ())
            _imported.update({file: stamp(file) for file in new.values()})
            self._own = {n: sys.modules.pop(n) for n in (*self._own, *new) if n in sys.modules}
            sys.modules.update(hidden)


def is_edited_since_import(name: str, file: Path) -> bool:
    """Of one that a notebook imported itself, the only trace is the stamp in its .pyc file."""
    cached = getattr(sys.modules.get(name), "__cached__", None)
    if not cached or sys.dont_write_bytecode:
        return False
    with suppress(OSError, struct.error):
        flags, *stamp = struct.unpack_from("<3I", Path(cached).read_bytes(), 4)
        status = file.stat()
        if not flags and stamp != [int(status.st_mtime) % 2**32, status.st_size % 2**32]:
            import psutil

            # An older edit only shows that the .pyc file could not be written.
            return bool(status.st_mtime > psutil.Process().create_time())
    return False


def _users_modules(names: Iterable[str]) -> dict[str, Path]:
    """Those that can be imported twice, which a package with a compiled part cannot."""
    origins = {name: origin for name in names if (origin := _origin_of(sys.modules.get(name)))}
    files = {name: Path(origin) for name, origin in origins.items() if not _is_installed(origin)}
    shared = {name.partition(".")[0] for name, file in files.items() if file.suffix != ".py"}
    shared |= LIBRARIES | {"__main__"}
    return {name: file for name, file in files.items() if name.partition(".")[0] not in shared}


@cache
def _is_installed(origin: str) -> bool:
    """Each load asks it of thousands of modules."""
    return "/site-packages/" in origin or is_installed(Path(origin))


def _origin_of(module: object) -> str | None:
    """A package with no `__init__.py` is given the one that it would have."""
    spec = vars(module).get("__spec__") if type(module) is ModuleType else None
    if spec is not None and spec.has_location:
        return str(spec.origin)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return str(Path(folders[0], "__init__.py")) if folders else None
