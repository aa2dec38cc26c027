"""Problem files: the user's own, or PhysGym's, which is downloaded once."""

import hashlib
import unicodedata
import uuid
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.files import decode, json_values, read_bytes
from boxlab.suites.laws.problems import Entry, read_entry
from boxlab.suites.laws.repairs import repaired

PINNED_URL = (
    "https://raw.githubusercontent.com/principia-ai/PhysGym/"
    "8f20f540fcb2e893cbfdd374c1006cec8f00ec3e/physgym/samples/full_samples.json"
)
PINNED_SHA256 = "7903440c59e4379f414b88704a01e9ba7f56adca7a5d6d363a614bd2f92afa12"
MAX_PROBLEMS = 10_000
_MAX_DOWNLOAD = 5_000_000  # bytes; the pinned file has a tenth of that


def load_problems(path: Path) -> Mapping[str, Entry]:
    """By id, in the file's order. The file is JSON, JSON Lines or YAML."""
    try:
        return _entries(read_bytes(path), path.suffix.lower() in (".yaml", ".yml"))
    except InputError as error:
        raise InputError(f"Cannot read the problem file {path}. {error}") from None


@lru_cache(maxsize=4)
def _entries(content: bytes, is_yaml: bool) -> dict[str, Entry]:
    text = unicodedata.normalize("NFC", decode(content))
    values = [_yaml(text)] if is_yaml else json_values(text)
    listed = values[0] if len(values) == 1 and isinstance(values[0], list) else values
    if not any(isinstance(each, dict) and "equation" in each for each in listed):
        raise InputError("It must be a list of problems, each with an `equation`.")
    if len(listed) > MAX_PROBLEMS:
        raise InputError(f"It has more than {MAX_PROBLEMS:,} problems, the limit.")
    entries = {}
    for place, each in enumerate(listed, start=1):
        fields = each if isinstance(each, dict) else {}
        name = str(fields.get("id", f"entry{place}")).strip().removesuffix(".0")
        if not name or name in entries:
            raise InputError(f"The id {name!r} of entry {place} is empty or is used twice.")
        entries[name] = read_entry(name, repaired(name, fields))
    return entries


def _yaml(text: str) -> Any:
    try:
        # Every scalar stays text, so that a variable may be called `n`, `no` or `on`.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"It is not YAML: {' '.join(str(error).split())}") from None


def pinned_file(url: str) -> Path:
    """The cached copy of PhysGym's problems. A missing or damaged one is fetched from `url`."""
    path = cache_folder("physgym") / f"{PINNED_SHA256}.json"
    if path.is_file() and _is_pinned(read_bytes(path)):
        return path
    if not _is_pinned(content := _download(url)):
        raise InputError(f"{url} is not the pinned file, whose SHA-256 is {PINNED_SHA256}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Set BOXLAB_CACHE.") from None
    return path


def own_name(path: Path) -> str | None:
    """What tells a file from others in a report. A copy of PhysGym's needs no name."""
    return None if _is_pinned(read_bytes(path)) else path.stem


def _is_pinned(content: bytes) -> bool:
    return hashlib.sha256(content).hexdigest() == PINNED_SHA256


def _download(url: str) -> bytes:
    import httpx2  # slow to import

    from boxlab.llm.providers import is_loopback

    content = b""
    try:
        with httpx2.stream(
            "GET", url, follow_redirects=True, timeout=30, trust_env=not is_loopback(url)
        ) as response:
            response.raise_for_status()
            for chunk in response.iter_bytes():
                if len(content := content + chunk) > _MAX_DOWNLOAD:
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot download PhysGym's problems from {url}: {cause}. Give a copy of "
            "full_samples.json as envs.path, or use envs=textbook_laws, which needs none."
        ) from None
    return content
