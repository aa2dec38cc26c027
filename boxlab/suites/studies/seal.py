"""seal.json: what a study had fixed before it was run."""

import hashlib
import json
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from boxlab.core.settings import Settings
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.suites.studies.manifest import differences, hash_inputs
from boxlab.suites.studies.study import SEAL_FILE, STUDY_FILE


class BrokenSeal(InputError):
    """A seal is missing or damaged, or what it covers has changed."""


class Amendment(Settings):
    digest: str  # of the seal that was replaced
    sealed: str  # when that one was made
    reason: str
    changes: list[str]
    records: int  # that existed by then


class Seal(Settings):
    format_version: Literal[1] = 1
    time: str
    boxlab: str
    roots: list[str]  # the files and folders that are covered
    files: dict[str, str]
    settings: list[dict[str, Any]]  # the composed configs, without what `trials` holds
    trials: list[dict[str, Any]]  # each with its `setting`, by position, and its `seed`
    amendments: list[Amendment]

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json"))

    def configs(self) -> list[dict[str, Any]]:
        return [
            self.settings[trial["setting"]] | {k: v for k, v in trial.items() if k != "setting"}
            for trial in self.trials
        ]

    def changes(self, folder: Path) -> dict[str, str]:
        return differences(self.files, hash_inputs(self.roots, folder))

    def write(self, folder: Path) -> None:
        content = {"digest": self.digest, **self.model_dump(mode="json")}
        write_whole(folder / SEAL_FILE, json.dumps(content, indent=1).encode() + b"\n")


def digest_of(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def read_seal(folder: Path) -> Seal:
    path = folder / SEAL_FILE
    if not path.exists():
        raise BrokenSeal(f"{folder / STUDY_FILE} is not sealed. `boxlab study seal` does that.")
    try:
        content = json.loads(path.read_bytes())
        digest, version = content.pop("digest"), content["format_version"]
        if version != 1:
            raise BrokenSeal(f"{path} has format {version}. Upgrade boxlab.")
        if (seal := Seal(**content)).digest == digest:
            return seal
    except BrokenSeal:
        raise
    except (OSError, ValueError, ValidationError, KeyError, TypeError, AttributeError):
        pass
    raise BrokenSeal(f"{path} was changed or damaged: it does not match its own digest.")


def refuse_changes(changes: dict[str, str]) -> None:
    if changes:
        listed = "; ".join(f"{name} was {what}" for name, what in list(changes.items())[:10])
        raise BrokenSeal(
            f"Since the study was sealed, {listed}. Undo that, or declare it with "
            "`boxlab study seal --amend REASON`."
        )
