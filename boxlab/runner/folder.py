"""Records in a folder: their names, and how an attempt opens."""

import hashlib
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from boxlab.core.seeds import Seeds
from boxlab.files import plain
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.record import FORMAT_VERSION, RecordError, library_versions


def make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RecordError(f"Cannot use {out} as the output folder: {error.strerror}.") from None


def record_name(config: EpisodeConfig) -> str:
    return name_for(config, plain(config.identity()))


def name_for(config: EpisodeConfig, identity: Mapping[str, Any]) -> str:
    """The hash covers all that decides the episode, so a change never reuses an old result."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
    words = f"{config.title[:90]}-{config.agent[:60]}-seed{identity['seed']}"
    stem = re.sub(r"[^\w-]", "_", words).encode()[:180].decode(errors="ignore")
    return f"{stem}-{digest.hexdigest()[:12]}.jsonl"


def family(name: str) -> str:
    """The world, agent and seed in a record's name."""
    return name.rpartition("-")[0]


def opening(config: EpisodeConfig) -> dict[str, Any]:
    """The fields of a "start" event."""
    return {
        "format_version": FORMAT_VERSION,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "config": config.identity(),
        "seeds": Seeds.split(config.seed)._asdict(),
        "versions": library_versions(),
    }
