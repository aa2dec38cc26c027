"""Many episodes into one folder. The same call again runs only what is missing or failed."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.runs.assembly import complete
from boxlab.runs.config import EpisodeConfig
from boxlab.runs.episode import run_episode
from boxlab.runs.record import Record, plain
from boxlab.runs.scores import EpisodeScores, summarise


def run_sweep(
    configs: Sequence[EpisodeConfig], out: Path, progress: Progress = no_progress
) -> Iterator[tuple[EpisodeScores, bool]]:
    """Each episode's scores, and whether they were on record. All configs are checked first."""
    configs = [complete(config) for config in configs]
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {out} as the output folder: {error.strerror}.") from None
    for config in configs:
        record = Record(out / record_name(config))
        events = record.last_attempt()
        is_reused = bool(events) and events[-1].get("status") == "ok"
        if not is_reused:
            label = f"{config.env}, {config.agent}, seed {config.seed}"
            run_episode(config, record, _prefixed(label, progress))
            events = record.last_attempt()
        yield summarise(events), is_reused


def record_name(config: EpisodeConfig) -> str:
    """The hash covers the whole config, so a changed one never reuses an old result."""
    digest = hashlib.sha256(json.dumps(plain(config.model_dump()), sort_keys=True).encode())
    stem = re.sub(r"[^\w-]", "_", f"{config.env[:60]}-{config.agent[:60]}-seed{config.seed}")
    return f"{stem[:180]}-{digest.hexdigest()[:12]}.jsonl"


def _prefixed(label: str, progress: Progress) -> Progress:
    return lambda message: progress(f"{label}: {message}")
