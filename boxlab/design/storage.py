"""A lab's saved form: one JSON file, to which a save only ever adds observations."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from boxlab.core.settings import Settings, build
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError
from boxlab.files import claim
from boxlab.model.loader import FileWorld
from boxlab.model.world import World

FORMAT_VERSION: Literal[1] = 1

_PATIENCE = 60.0  # seconds that a save waits for another
_OR_OVERWRITE = "save under another name, or pass overwrite=True to replace the file"


class SavedModel(Settings):
    name: str  # a world's, or a file's path from the saved file's folder
    sha256: str | None = None  # of a file
    reads: str | None = None  # the hash of what that file reads, if it reads anything
    label: str | None = None  # its key, if the models came as a dict
    is_live: bool = False  # an object, which must be given again


class SavedObservation(Settings):
    design: Any
    outcome: Any

    def __hash__(self) -> int:
        return hash(json.dumps(json.loads(self.model_dump_json(), parse_int=float), sort_keys=True))


class SavedLab(Settings):
    """The posterior is not stored: the models, the seed and the observations decide it."""

    format_version: Literal[1]
    models: list[SavedModel]
    parameters: dict[str, Any]
    about: list[str]
    predict_at: list[Any]
    seed: int
    tolerance: float | None
    observations: list[SavedObservation]

    def settings(self, folder: Path) -> dict[str, Any]:
        """What makes it one lab. Its model files may be edited as it goes on."""
        names = [(folder / model.name).resolve() for model in self.models]
        return self.model_dump(exclude={"observations"}) | {"models": names}


def saved_model(name: str, given: Any, source: World | Stored, folder: Path) -> dict[str, Any]:
    if not isinstance(given, str | PathLike):
        return {"name": name, "is_live": True}
    if isinstance(source, Stored):
        return {"name": _from(folder, str(source.path)), "sha256": source.sha256}
    if isinstance(source, FileWorld):
        return {"name": _from(folder, source.path), "sha256": source.sha256, "reads": source.reads}
    return {"name": str(given)}


def _from(folder: Path, path: str) -> str:
    """With slashes, so that any system opens it. No relative path leads to another drive."""
    is_near = Path(path).drive == folder.drive
    return Path(os.path.relpath(path, folder) if is_near else path).as_posix()


def read_lab(path: Path) -> SavedLab:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a saved lab: {error}.") from None
    if not isinstance(content, dict) or "format_version" not in content:
        raise InputError(f"{path} is not a saved lab.")
    if content["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {content['format_version']}, but this boxlab reads only "
            f"{FORMAT_VERSION}. Upgrade boxlab."
        )
    return build(SavedLab, content, str(path))


def merged(
    ours: SavedLab, path: Path, synced: Sequence[SavedObservation] | None
) -> list[SavedObservation]:
    """The observations of `ours`, with those that other labs have added to its file.

    `synced` is what the lab held when it last opened or saved this file, if it has.
    """
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return ours.observations
    try:
        stored = read_lab(path)
    except InputError as error:
        raise InputError(f"{error} Nothing was saved: {_OR_OVERWRITE}.") from None
    own, theirs = ours.settings(path.parent), stored.settings(path.parent)
    if other := [key for key in own if own[key] != theirs[key]]:
        raise InputError(
            f"{path} holds another lab, which differs in {', '.join(other)}. "
            f"Nothing was saved: {_OR_OVERWRITE}."
        )
    on_disk = Counter(stored.observations)
    if synced is None or not Counter(synced) <= on_disk:
        if lost := (on_disk - Counter(ours.observations)).total():
            raise InputError(
                f"This lab lacks {lost} of the observations in {path}. Nothing was saved: go on "
                f"from Lab.open, {_OR_OVERWRITE}."
            )
        return ours.observations
    told, added = without(ours.observations, synced), on_disk - Counter(synced)
    if twin := next((observation for observation in told if observation in added), None):
        raise InputError(
            f"Another lab has added the outcome {twin.outcome!r} at {twin.design} to {path}, and "
            "this one was told the same. That may be one measurement or two, so nothing was saved. "
            "Open the file again, and tell it those of this lab's `data` that it lacks."
        )
    return [*stored.observations, *told]


def without(
    observations: Sequence[SavedObservation], known: Sequence[SavedObservation]
) -> list[SavedObservation]:
    left, rest = Counter(known), []
    for observation in observations:
        left[observation] -= 1
        if left[observation] < 0:
            rest.append(observation)
    return rest


@contextmanager
def saving_alone(path: Path) -> Iterator[None]:
    """Another process must not save between our reading the file and our replacing it."""
    deadline = time.monotonic() + _PATIENCE
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
    while (lock := claim(path.with_name(f".{path.name}.lock"))) is None:
        if time.monotonic() > deadline:
            raise InputError(f"Another process is still saving {path}. Nothing was saved.")
        time.sleep(0.02)
    with lock:
        yield
