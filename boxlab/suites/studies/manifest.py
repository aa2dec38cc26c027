"""Files by their hashes, under names that hold on another machine."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from boxlab.errors import InputError
from boxlab.reads import file_digest
from boxlab.suites.studies.study import RESULTS, SEAL_FILE

MAX_FILES = 20_000

# What tools leave behind, and keys, which must never be committed with a study.
_LITTER = re.compile(
    r"\.git|\.env|\.venv|\.DS_Store|\.ipynb_checkpoints|__pycache__|Thumbs\.db|desktop\.ini"
    r"|~\$.*|\.~lock\..*|\._.*|\..*\.sw[op]"
)
_PACKAGES = ("boxlab.envs", "boxlab.goals", "boxlab.agents", "boxlab")


@cache
def _installed() -> dict[str, Path]:
    specs = {name: find_spec(name) for name in _PACKAGES}
    return {name: Path(str(spec.origin)).parent for name, spec in specs.items() if spec}


def installed_prompts() -> list[Path]:
    found = {path for root in _installed().values() for path in root.rglob("templates/*.jinja")}
    return sorted(path for path in found if not {".html", ".py"} & set(path.suffixes))


def is_installed(name: str) -> bool:
    return name.partition(":")[0] in _PACKAGES and ":" in name


def name_of(path: Path, folder: Path) -> str:
    """From the study's `folder`, or like `boxlab.envs:physics.py`, or else as it was given."""
    whole = Path(os.path.normpath(folder / path))
    for package, root in _installed().items():  # first, since a study may hold its own .venv
        if whole.is_relative_to(root) and not folder.is_relative_to(root):
            return f"{package}:{whole.relative_to(root).as_posix()}"
    if whole.is_relative_to(folder):
        return whole.relative_to(folder).as_posix()
    return Path(os.path.normpath(path)).as_posix()


def locate(name: str, folder: Path) -> Path:
    package, _, rest = name.partition(":")
    return _installed()[package] / rest if is_installed(name) else folder / name


def hash_inputs(roots: Iterable[str], folder: Path) -> dict[str, str]:
    """Of the files that `roots` name or hold. A root that is gone gives none."""
    files: dict[str, Path] = {}
    for root in roots:
        for name, path in _files(root, folder):
            files[unicodedata.normalize("NFC", name)] = path  # macOS takes accents apart
            if len(files) > MAX_FILES:
                raise InputError(
                    f"A seal covers at most {MAX_FILES:,} files, and {root} adds more."
                )
    return {name: file_digest(path) for name, path in sorted(files.items())}


def _files(root: str, folder: Path) -> Iterator[tuple[str, Path]]:
    top = locate(root, folder)
    if top.is_file():
        yield root, top
    for place, folders, names in os.walk(top, followlinks=True):
        outputs = (RESULTS, SEAL_FILE) if Path(place).resolve() == folder else ()
        folders[:] = [n for n in folders if not _LITTER.fullmatch(n) and n not in outputs]
        for path in (
            Path(place, n) for n in names if not _LITTER.fullmatch(n) and n not in outputs
        ):
            if path.is_file():
                yield f"{root}/{path.relative_to(top).as_posix()}".removeprefix("./"), path


def differences(sealed: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """What has happened to each file that differs."""
    return {
        name: "added" if name not in sealed else "removed" if name not in now else "changed"
        for name in sorted({*sealed, *now})
        if sealed.get(name) != now.get(name)
    }
