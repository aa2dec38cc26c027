"""Checks every seal at a path, ours and PhysLit's. It runs nothing of a study's."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from boxlab.errors import InputError
from boxlab.suites.studies.seal import foreign_tags, is_installed, read_seal
from boxlab.suites.studies.study import SEAL_FILE, STUDY_FILE
from boxlab.suites.studies.text import read_exactly

_PHYSLIT = re.compile(r".*prereg.*\.md", re.I)
_NOT_SEARCHED = re.compile(r"\..*|__pycache__|node_modules|site-packages")


@dataclass(frozen=True)
class Check:
    path: str
    digest: str | None
    faults: list[str]  # each names its file
    notes: list[str] = field(default_factory=list)


def verify(path: Path) -> list[Check]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    found = list(_sealed_things(path))
    around = [folder for folder in path.resolve().parents if _is_study(folder)]
    checks = list(map(_check, found or around[:1] or [path] * path.is_file()))
    if not checks:
        raise InputError(f"{path} holds no {STUDY_FILE} and no *_prereg.md, so nothing is sealed.")
    return checks


def _is_study(folder: Path) -> bool:
    return (folder / STUDY_FILE).is_file() or (folder / SEAL_FILE).is_file()


def _sealed_things(path: Path) -> Iterator[Path]:
    if path.is_file() and _PHYSLIT.fullmatch(path.name) and not _is_study(path.parent):
        yield path
    for place, folders, names in os.walk(path):
        folders[:] = sorted(name for name in folders if not _NOT_SEARCHED.fullmatch(name))
        if _is_study(Path(place)):
            folders.clear()
            yield Path(place)
            continue
        for name in sorted(filter(_PHYSLIT.fullmatch, names)):
            if name.endswith("_prereg.md") or Path(place).name == "predictions":
                yield Path(place, name)


def _check(path: Path) -> Check:
    try:
        return _check_study(path) if path.is_dir() else check_physlit(path)
    except InputError as error:
        return Check(str(path), None, [str(error)])


def _check_study(folder: Path) -> Check:
    whole = folder.resolve()
    seal = read_seal(whole)
    changes, notes = seal.changes(whole), []
    if seal.boxlab != version("boxlab-discovery") and (ours := [*filter(is_installed, changes)]):
        changes = {name: what for name, what in changes.items() if name not in ours}
        notes.append(
            f"{folder} was sealed with boxlab {seal.boxlab}, which is needed to run it or to "
            f"check {', '.join(ours)}."
        )
    faults = [
        f"{name if is_installed(name) else folder / name} was {what}."
        for name, what in changes.items()
    ]
    faults += [
        f"{folder / SEAL_FILE} was replaced: the git tag {tag} is for another seal."
        for tag in foreign_tags(whole, seal)
    ]
    return Check(str(folder), seal.digest, faults, notes)


def check_physlit(path: Path) -> Check:
    """The header holds the SHA-256 of all that follows the line of the lock boundary."""
    header, boundary, rest = read_exactly(path).partition("<!-- LOCK BOUNDARY")
    stated = re.search(r"^- SHA-256 of canonical content.*`([0-9a-fA-F]{64})`", header, re.M)
    if not (boundary and stated):
        lacking = "digest" if boundary else "lock boundary"
        return Check(str(path), None, [f"{path} is not sealed: it has no {lacking}."])
    digest = hashlib.sha256(rest.partition("\n")[2].encode()).hexdigest()
    faults = [] if digest == stated[1].lower() else [f"{path} was changed below its lock boundary."]
    return Check(str(path), stated[1], faults)
