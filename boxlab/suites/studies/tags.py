"""A seal's tag in git, which dates it and shows if it is later replaced."""

import os
import re
import subprocess
from pathlib import Path

from boxlab.errors import InputError
from boxlab.suites.studies.manifest import is_installed
from boxlab.suites.studies.seal import BrokenSeal, Seal
from boxlab.suites.studies.study import RESULTS, SEAL_FILE

_DIGITS = 12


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
