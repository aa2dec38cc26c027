"""A lab's saved form: one JSON file, which is replaced whole or not at all."""

import json
from pathlib import Path
from typing import Any, Literal

from boxlab.core.settings import Settings, build
from boxlab.errors import InputError

FORMAT_VERSION: Literal[1] = 1


class SavedModel(Settings):
    name: str  # a world's, or a file's path from the saved file's folder
    sha256: str | None = None  # of a file


class SavedObservation(Settings):
    design: Any
    outcome: Any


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
