"""A file or a folder of published runs, into a folder of records."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from boxlab.core.modelling import Progress, no_progress
from boxlab.core.seeds import Seeds
from boxlab.errors import BoxlabError, InputError
from boxlab.files import plain
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.episode import routing_warnings, warnings_to
from boxlab.runner.folder import make_folder
from boxlab.runner.record import FORMAT_VERSION, Event, Record, RecordError, library_versions
from boxlab.runner.scores import EpisodeScores, summarise
from boxlab.suites.importing.files import REGRET_PREFIX, RegretFile, ResultFile, read_file
from boxlab.suites.importing.rescoring import Replay, episode_config


class Imported(NamedTuple):
    file: Path
    scores: EpisodeScores
    is_reused: bool


class Skipped(NamedTuple):
    file: Path
    reason: str
    is_copy: bool = False  # nothing is wrong with it, but its run is counted already


def find_runs(path: Path) -> list[Path]:
    """The file, or a folder's JSON files at any depth, save the regret files of those runs."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    files = []
    for folder, subfolders, names in os.walk(path, onerror=refuse):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        files += [Path(folder, name) for name in names if re.fullmatch(r"(?i)[^.].*\.json", name)]
    if not files:
        raise InputError(f"There is no JSON file in {path}.")
    return sorted(set(files) - set(map(_regret_file, files)))


def import_runs(
    files: list[Path], out: Path, regret: bool = True, progress: Progress = no_progress
) -> Iterator[Imported | Skipped]:
    """What became of each file. One that cannot be used does not stop the others."""
    seen: dict[str, Path] = {}
    for file in files:
        try:
            yield from _import_run(file, out, regret, seen, progress)
        except RecordError:
            raise
        except BoxlabError as error:
            yield Skipped(file, str(error))


def _import_run(
    file: Path, out: Path, regret: bool, seen: dict[str, Path], progress: Progress
) -> Iterator[Imported | Skipped]:
    run, digest = read_file(file, ResultFile)
    config = episode_config(run, file.name, regret)
    record = Record(out / _record_name(run, config))
    if record.path.name in seen:
        yield Skipped(file, f"It holds the same run as {seen[record.path.name]}.", is_copy=True)
        return
    source = {"system": "BoxingGym", "file": file.name, "sha256": digest, "regret_sha256": None}
    original: Event = {"eigs": run.data.eigs, "programs": run.data.programs, "regret_file": None}
    if (regret_file := _regret_file(file)).exists():
        try:
            figures, source["regret_sha256"] = read_file(regret_file, RegretFile)
            original["regret_file"] = figures.model_dump()
        except InputError as error:
            yield Skipped(regret_file, str(error))
    is_reused = _is_on_record(record.last_attempt(), config, source)
    if not is_reused:
        started, replay = time.monotonic(), Replay(run, config)
        _start(record, config, source)
        record.append("original", **original)
        with routing_warnings(), warnings_to(lambda doubt: record.append("warning", message=doubt)):
            replay.write(record, lambda message: progress(f"{file.name}: {message}"))
        record.append("end", status="ok", seconds=round(time.monotonic() - started, 3))
    seen[record.path.name] = file
    yield Imported(file, summarise(record.last_attempt()), is_reused)


def _regret_file(file: Path) -> Path:
    return file.with_name(REGRET_PREFIX + file.name)


def _record_name(run: ResultFile, config: EpisodeConfig) -> str:
    """The hash is of what the file says, so a copy, however it was saved, has the same record."""
    digest = hashlib.sha256(json.dumps(run.model_dump(), sort_keys=True).encode()).hexdigest()
    stem = re.sub(r"[^\w-]", "_", f"{config.env}-{config.agent[:60]}-seed{config.seed}", flags=re.A)
    return f"{stem[:180]}-{digest[:12]}.jsonl"


def _is_on_record(events: list[Event], config: EpisodeConfig, source: Event) -> bool:
    """A record with regret also serves a call that asks for none."""
    if not events or events[-1].get("status") != "ok":
        return False
    wanted, start = plain(config.model_dump()), events[0]
    with_regret = wanted | {"exp": wanted["exp"] | {"regret": True}}
    hashes = ("sha256", "regret_sha256")
    is_same_source = all(start.get("source", {}).get(key) == source[key] for key in hashes)
    return is_same_source and start.get("config") in (wanted, with_regret)


def _start(record: Record, config: EpisodeConfig, source: Event) -> None:
    make_folder(record.path.parent)
    record.append(
        "start",
        format_version=FORMAT_VERSION,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        config=config.model_dump(),
        seeds={"inference": Seeds.split(config.seed).inference},
        versions=library_versions(),
        source=source,
    )
