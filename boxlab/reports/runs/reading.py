"""From folders of records to episodes, each counted once. Nothing that a record names is run."""

import hashlib
import json
import os
import stat
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from boxlab.core.modelling import Progress
from boxlab.errors import InputError
from boxlab.llm.journal import totals
from boxlab.runner.record import Event, Record
from boxlab.runner.scores import EpisodeScores, finite, standardised, summarise
from boxlab.suites.challenges.problems import natural_order
from boxlab.suites.studies.findings import Findings, as_counted, findings
from boxlab.suites.studies.results import Results, load_results
from boxlab.suites.studies.study import RESULTS, SEAL_FILE
from boxlab.text import tidy

_PEEK = 65_536  # bytes in which a record's first event shows, so that a huge table is not read
_KINDS: dict[str, Any] = {
    "env": str,
    "agent": str,
    "seed": int,
    "status": str,
    "problem": str | None,
    "solved": bool | None,
    "metric": str | None,
    "details": dict,
}


@dataclass(frozen=True)
class Episode(EpisodeScores):
    file: Path = Path()
    size: int = 0  # of the file, which a run may yet add to
    started: str = ""
    seconds: float | None = None
    paid: float | None = 0.0  # in all attempts
    world: str | None = None  # equal where two episodes met the same world and questions
    curves: dict[str, dict[int, float]] = field(default_factory=dict)  # by score and step

    def as_json(self) -> dict[str, Any]:
        scores = {each.name: getattr(self, each.name) for each in fields(EpisodeScores)}
        return scores | {"file": str(self.file)}


class Skipped(NamedTuple):
    file: Path
    reason: str


def read_episodes(paths: Sequence[Path], progress: Progress) -> tuple[list[Episode], list[Skipped]]:
    """In the order of `paths`, and within a folder by name. Raises if there is no episode."""
    latest: dict[Hashable, Episode] = {}
    skipped: list[Skipped] = []
    seen: set[tuple[str, ...]] = set()
    for path in paths:
        found, real = [], Path(os.path.realpath(path)).parts
        for file in _files(path):
            if (whole := (*real, *file.parts[len(path.parts) :])) not in seen:
                if len(seen) % 100 == 0:
                    progress(f"Reading the records: {len(seen):,} so far")
                seen.add(whole)
                try:
                    found.append(_read(file))
                except InputError as error:
                    skipped.append(Skipped(file, str(error)))
        for _, trial, episode in sorted(found, key=lambda each: each[0]):
            if rival := latest.get(trial):
                old, episode = sorted((rival, episode), key=_age)
                reason = f"{episode.file} is a later record of the same episode, and counts."
                skipped.append(Skipped(old.file, reason))
            latest[trial] = episode
    if not latest:
        where = ", ".join(map(str, paths[:5]))
        why = "{}: {}".format(*skipped[0]) if skipped else _hint(paths)
        raise InputError(tidy(f"There is no record in {where}. {why}"))
    return list(latest.values()), skipped


def _files(path: Path) -> Iterator[Path]:
    if not os.path.exists(path):  # noqa: PTH110  (`Path.exists` raises at a forbidden folder)
        raise InputError(tidy(f"{path} does not exist."))
    if not path.is_dir():
        yield path
        return

    def refuse(error: OSError) -> None:
        raise InputError(tidy(f"Cannot list {error.filename}: {error.strerror}."))

    for folder, subfolders, names in os.walk(path, onerror=refuse):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        parent = Path(folder)
        yield from (parent / n for n in sorted(names) if n.endswith(".jsonl") and n[0] != ".")


def _hint(paths: Sequence[Path]) -> str:
    if any(next(path.rglob("*.json"), None) for path in paths):
        return "If these are BoxingGym's results, `boxlab import` makes records of them."
    return "`boxlab run --out DIR` writes them, as .jsonl files."


def _read(file: Path) -> tuple[tuple[Any, ...], Hashable, Episode]:
    """Its place in a report, what it shares with any other record of its trial, and the episode."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("It is not a file.")
        if not status.st_size:
            raise InputError("It is empty.")
        events = Record(file).events() if status.st_size < _PEEK or _has_events(file) else []
        starts = [place for place, event in enumerate(events) if event["event"] == "start"]
        if not starts:
            raise InputError("It holds no start of an episode, so it is torn or is no record.")
        episode = _episode(file, status.st_size, events, events[starts[-1] :])
        rest = {k: v for k, v in episode.config.items() if k not in ("code", "seed", "problem")}
        names, digest = _kind(json.dumps(rest))
        source = str(events[starts[-1]].get("source", {}).get("file"))
        place = *names, _natural(episode.problem or ""), episode.seed
        return place, (digest, episode.problem, episode.seed, source), episode
    except InputError:  # a ValueError, but one that says more
        raise
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise InputError("Its events are not in the format of boxlab's records.") from None


def _has_events(file: Path) -> bool:
    with file.open("rb") as stream:
        return b'"event"' in stream.read(_PEEK)


def _episode(file: Path, size: int, events: Sequence[Event], attempt: Sequence[Event]) -> Episode:
    scores = summarise(attempt)
    parts = [scores.config.get(key, {}) for key in ("envs", "agents", "exp", "code")]
    if not all(isinstance(getattr(scores, name), kind) for name, kind in _KINDS.items()) or not all(
        isinstance(part, dict) for part in parts
    ):
        raise TypeError
    briefing: Event = next((event for event in attempt if event["event"] == "briefing"), {})
    met = [briefing.get("truths"), scores.config.get("code", {}).get("problem")]
    return Episode(
        **vars(scores),
        file=file,
        size=size,
        started=str(attempt[0].get("time", "")),
        seconds=finite(attempt[-1].get("seconds")) if attempt[-1]["event"] == "end" else None,
        paid=totals(events)["paid"] if scores.usage or len(events) > len(attempt) else 0.0,
        world=None if scores.is_imported else _digest(met).hex(),
        curves=_curves(scores, attempt, briefing),
    )


def _curves(
    scores: EpisodeScores, attempt: Sequence[Event], briefing: Event
) -> dict[str, dict[int, float]]:
    """Each score that the episode has, after each number of experiments."""
    checkpoints = {int(e["step"]): e for e in attempt if e["event"] == "checkpoint"}
    steps = [event for event in attempt if event["event"] in ("experiment", "lost")]
    errors = {step: finite(event.get("error")) for step, event in checkpoints.items()}
    found: dict[str, dict[int, Any]] = {
        "error": errors,
        "z": {step: standardised(error, briefing) for step, error in errors.items()},
        "solved": {step: event.get("solved") for step, event in checkpoints.items()},
    }
    curves = {
        score: {step: float(value) for step, value in curve.items() if value is not None}
        for score, curve in found.items()
        if getattr(scores, score) is not None
    }
    for score in ("eig", "regret"):
        if getattr(scores, score) is not None and steps:
            # An agent that stops early keeps its sum up to the budget.
            unused = [0.0] * (max(checkpoints, default=0) - len(steps))
            terms = [0.0, *(step[score] for step in steps), *unused]
            curves[score] = dict(enumerate(accumulate(terms)))
    return curves


def _digest(value: object) -> bytes:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).digest()


@lru_cache(maxsize=1024)
def _kind(text: str) -> tuple[list[list[str]], bytes]:
    """Of a config in JSON: a sort key that puts N=20 before N=100, and a digest."""
    config = json.loads(text)
    setting = repr([config.get("envs"), not config.get("include_prior")])
    player = repr([config.get(key) for key in ("llms", "agents", "exp")])
    budget = str(config.get("exp", {}).get("num_experiments", [])[-1:])
    names = config["env"], setting, budget, config["agent"], player
    return list(map(natural_order, names)), _digest(config)


def _age(episode: Episode) -> tuple[str, bool, int]:
    """Of two copies of one attempt, the finished one is the later."""
    return episode.started, episode.seconds is not None, episode.file.stat().st_mtime_ns


_natural = lru_cache(maxsize=4096)(natural_order)


class Study(NamedTuple):
    results: Results
    found: Findings


class Reviewed(NamedTuple):
    episodes: list[Episode]
    skipped: list[Skipped]
    studies: list[Study]
    faults: list[str]


def review(episodes: Sequence[Episode]) -> Reviewed:
    """A judged trial's `solved` follows the audit, and is unknown while the gate is shut."""
    folders = defaultdict(list)
    for episode in episodes:
        folders[episode.file.parent].append(episode)
    verdicts: dict[Path, bool | None] = {}
    strays, studies, faults = [], [], []
    for folder, own in folders.items():
        staged = {episode.file.name for episode in own if episode.goal == "stages"}
        if not ((is_sealed := is_of_a_sealed_study(folder)) or staged):
            continue
        verdicts |= {folder / name: None for name in staged}
        try:
            results = load_results(folder)
        except (InputError, LookupError, OSError, TypeError) as error:
            cause = error if isinstance(error, InputError) else "A file in it cannot be read."
            faults.append(f"The predictions and verdicts of {folder} are not shown. {cause}")
            continue
        if not is_sealed:
            results = replace(results, trials=[t for t in results.trials if t.record in staged])
        elif (planned := {t.record for t in results.trials}) & {e.file.name for e in own}:
            strays += [episode.file for episode in own if episode.file.name not in planned]
        studies.append(Study(results, found := findings(results)))
        for trial in () if found["withheld"] else results.trials:
            if trial.record and any(cell.verdicts for cell in trial.cells.values()):
                verdicts[folder / trial.record] = as_counted(trial, results).row(True)["passed"]
    left_out = set(strays)
    return Reviewed(
        [_judged(e, verdicts) for e in episodes if e.file not in left_out],
        [Skipped(file, "It is of no sealed trial of its study.") for file in strays],
        studies,
        faults,
    )


def is_of_a_sealed_study(folder: Path) -> bool:
    return folder.resolve().name == RESULTS and (folder.resolve().parent / SEAL_FILE).exists()


def _judged(episode: Episode, verdicts: dict[Path, bool | None]) -> Episode:
    if episode.goal != "stages":
        return episode
    curves = {score: curve for score, curve in episode.curves.items() if score != "solved"}
    return replace(episode, solved=verdicts.get(episode.file), curves=curves)
