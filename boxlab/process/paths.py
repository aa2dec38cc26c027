"""Which files sandboxed code may read.

Landlock only grants, and a grant covers all beneath it. So a folder that holds something hidden
is replaced by its other entries.
"""

import csv
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from boxlab.cache import cache_folder

_PACKAGE = Path(__file__).resolve().parents[1]
_ANSWERS = ("boxlab.envs", "boxlab.goals", "boxlab.conf")

# Not all of /usr, /etc or sys.prefix: projects live in /usr/src/app, and around their venv.
_PREFIX_FOLDERS = ("bin", "include", "lib", "lib32", "lib64", "libexec", "share/zoneinfo")
_SYSTEM = (
    *(f"{prefix}/{folder}" for prefix in ("", "/usr") for folder in _PREFIX_FOLDERS),
    *("/usr/local/include", "/usr/local/lib", "/usr/local/lib64", "/usr/share/fonts"),
    *("/etc/fonts", "/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types", "/etc/os-release"),
    *("/dev/random", "/dev/urandom", "/dev/zero", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat"),
    *("/sys/devices/system/cpu", "/sys/devices/system/node"),
)


def import_path() -> list[Path]:
    """The entries of `sys.path` that hold installed libraries, as opposed to the user's code."""
    libraries = _library_folders()
    entries = dict.fromkeys(Path(entry).resolve() for entry in sys.path)
    return [entry for entry in entries if entry in libraries or _installed_in(entry)]


def own_packages() -> dict[str, Path]:
    """The parts of boxlab that a handler may import. In a checkout they lie side by side."""
    agents = _homes("boxlab.agents")
    return {"boxlab": _PACKAGE} | ({"boxlab.agents": agents[0]} if agents else {})


def readable_paths(imports: Sequence[Path], extra: Iterable[Path]) -> list[Path]:
    """Files and whole folders to grant. Of a granted and a hidden path, the deeper one wins."""
    libraries = _library_folders()
    base = Path(sys.base_prefix)
    granted = [
        *map(Path, _SYSTEM),
        *(base / folder for folder in _PREFIX_FOLDERS),
        *base.glob("*-conda-linux-gnu"),  # conda's compiler
        *(Path(sys.executable), Path(sys.prefix, "pyvenv.cfg"), *libraries),
        *(path for folder in imports if folder not in libraries for path in _installed_in(folder)),
        *(path for folder in _listed("LD_LIBRARY_PATH") for path in folder.glob("*.so*")),
        *_listed("BOXLAB_SANDBOX_READ"),
    ]
    hidden = _existing(_hidden(imports))
    roots = (_existing(granted) - _existing(_copies(imports))) | _existing(extra)
    return sorted({path for root in roots for path in _carve(root, hidden)})


def _hidden(imports: Sequence[Path]) -> Iterator[Path]:
    yield from _copies(imports)
    for name in (*_ANSWERS, *_plugged_in_packages()):
        yield from _homes(name)
    yield from (_PACKAGE / name.removeprefix("boxlab.") for name in _ANSWERS)
    yield from (cache_folder(""), Path(tempfile.gettempdir()))
    with suppress(RuntimeError):
        yield Path.home()
    with suppress(OSError):
        yield from (Path.cwd(), *(folder / ".env" for folder in Path.cwd().joinpath("_").parents))


def _copies(imports: Sequence[Path]) -> Iterator[Path]:
    """This boxlab, and any other that the system's or the base Python has."""
    yield _PACKAGE
    yield from (folder / "boxlab" for folder in imports)
    for prefix in {"/usr", "/usr/local", sys.base_prefix}:
        yield from Path(prefix).glob("lib*/python3*/*-packages/boxlab")


def _carve(root: Path, hidden: set[Path]) -> Iterator[Path]:
    beneath = {path for path in hidden if root in path.parents}
    if not beneath:
        yield root
        return
    with suppress(OSError):
        for entry in root.iterdir():
            # A rule on a link would grant its target, wherever that is.
            if entry not in beneath and not entry.is_symlink():
                yield from _carve(entry, beneath)


def _library_folders() -> set[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return _existing(map(Path, folders))


def _installed_in(folder: Path) -> set[Path]:
    """What pip put in a folder that may hold the user's files too, as after `--target`."""
    names: set[str] = set()
    with suppress(OSError):
        for record in folder.glob("*.dist-info/RECORD"):
            rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
            names |= {row[0].partition("/")[0] for row in rows if row}
    return {folder / name for name in names - {"", ".", "..", "__pycache__"}}


@cache
def _plugged_in_packages() -> set[str]:
    points = entry_points()
    modules = (point.module for group in _ANSWERS for point in points.select(group=group))
    return {module.partition(".")[0] for module in modules} - {"boxlab"}


def _homes(name: str) -> list[Path]:
    """Where a package or a module lies, without importing it."""
    spec = None
    with suppress(ImportError, ValueError):
        spec = find_spec(name)
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or "", spec.cached or ""]
    return [Path(place).resolve() for place in places if place]


def _listed(variable: str) -> list[Path]:
    paths = map(Path, os.environ.get(variable, "").split(os.pathsep))
    return [path for path in paths if path.is_absolute()]


def _existing(paths: Iterable[Path]) -> set[Path]:
    return {path.resolve() for path in paths if os.access(path, os.F_OK)}
