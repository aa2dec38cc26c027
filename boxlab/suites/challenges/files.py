"""Finding the files of challenges or answers beneath a folder."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from boxlab.errors import InputError
from boxlab.suites.challenges.problems import natural_order

MAX_FILES = 20_000

_NOT_DATA = ("__MACOSX", "__pycache__", "node_modules", "site-packages")


def files_in(path: Path, suffixes: Collection[str]) -> list[Path]:
    """The file itself, or those in and beneath a folder that are not hidden."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return [path]
    found = []
    for seen, file in enumerate(_walk(path)):
        if seen == MAX_FILES:
            raise InputError(f"{path} has more than {MAX_FILES:,} files. Name a folder inside it.")
        if file.suffix.lower() in suffixes:
            found.append(file)
    return sorted(found, key=lambda file: natural_order(str(file)))


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_DATA]
        yield from (Path(folder, name) for name in names if name[0] != ".")
