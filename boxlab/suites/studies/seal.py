"""seal.json: the files that a study had fixed before it was run, its tag in git, and its check."""

import hashlib
import json
import os
import re
import subprocess
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from boxlab.core.settings import Settings
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.reads import file_digest
from boxlab.suites import digest_of
from boxlab.suites.studies.study import RESULTS, SEAL_FILE, STUDY_FILE, read_exactly

MAX_FILES = 20_000

# What tools leave behind, and keys, which must never be committed with a study.
_LITTER = re.compile(
    r"\.git|\.env|\.venv|\.DS_Store|\.ipynb_checkpoints|__pycache__|Thumbs\.db|desktop\.ini"
    r"|~\$.*|\.~lock\..*|\._.*|\..*\.sw[op]"
)
_PACKAGES = ("boxlab.envs", "boxlab.goals", "boxlab.agents", "boxlab")

_DIGITS = 12

_PHYSLIT = re.compile(r".*prereg.*\.md", re.I)
_NOT_SEARCHED = re.compile(r"\..*|__pycache__|node_modules|site-packages")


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


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--literal-pathspecs", *arguments]
    # Set for a hook, these would make git take the study's folder for the repository's top.
    kept = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(command, cwd=folder, env=kept, capture_output=True)
    except OSError as error:
        raise InputError(f"Cannot run git: {error.strerror}.") from None
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace")
        raise InputError(f"git {arguments[0]} failed: {' '.join(said.split())}")
    return done.stdout.decode(errors="replace").strip()


def tag_prefix(folder: Path) -> str:
    """Raises `InputError` outside a repository."""
    place = _git(folder, "rev-parse", "--show-prefix")
    return "-".join(["prereg", *re.findall(r"\w+", place), ""])


def _tagged_digests(folder: Path, prefix: str) -> list[str]:
    tags = _git(folder, "tag", "--list", prefix + "[0-9a-f]" * _DIGITS)
    return [tag[-_DIGITS:] for tag in tags.split()]


def tag_seal(folder: Path, seal: Seal) -> str:
    """Commits the seal and the sealed files of the repository, and nothing else, and tags that."""
    prefix = tag_prefix(folder)
    tag = prefix + seal.digest[:_DIGITS]
    if seal.digest[:_DIGITS] in _tagged_digests(folder, prefix):
        return tag
    top = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
    own = [name for name in seal.files if not is_installed(name)]
    names = [SEAL_FILE, *(name for name in own if (folder / name).resolve().is_relative_to(top))]
    # An input that git ignores stays out: its hash is in the seal.
    known = _git(
        folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *names
    )
    if SEAL_FILE not in (paths := list(filter(None, known.split("\0")))):
        raise InputError(f"git ignores {folder / SEAL_FILE}, so the seal cannot be tagged.")
    gone = _git(folder, "ls-files", "-z", "--deleted", "--", ".").split("\0")  # by an amendment
    paths += [name for name in gone if name and not name.startswith(f"{RESULTS}/")]
    _git(folder, "add", "--", *paths)
    if _git(folder, "diff", "--cached", "--name-only", "--", *paths):
        _git(folder, "commit", "--message", f"Seal the study {folder.name}", "--", *paths)
    _git(folder, "tag", "--annotate", tag, "--message", f"SHA-256 of the seal: {seal.digest}")
    return tag


def foreign_tags(folder: Path, seal: Seal) -> list[str]:
    """This study's tags that are for neither its seal nor one that the seal amends."""
    if not any((place / ".git").exists() for place in (folder, *folder.parents)):
        return []
    try:
        prefix = tag_prefix(folder)
    except InputError:  # git is not installed here
        return []
    known = {digest[:_DIGITS] for digest in (seal.digest, *(a.digest for a in seal.amendments))}
    return [prefix + digest for digest in _tagged_digests(folder, prefix) if digest not in known]


def refuse_replaced(folder: Path, seal: Seal) -> None:
    if tags := foreign_tags(folder, seal):
        raise BrokenSeal(
            f"{folder / SEAL_FILE} was replaced: {tags[0]} tags another seal. Restore that one "
            "from the tag, and declare any change with `boxlab study seal --amend REASON`."
        )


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
