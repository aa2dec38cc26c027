"""The trials of a study, or of any folder of records, with the audit's decisions."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from boxlab.errors import InputError
from boxlab.llm.journal import prompts
from boxlab.runner.record import Event, Record
from boxlab.runner.scores import summarise
from boxlab.suites import digest_of
from boxlab.suites.studies.seal import (
    Seal,
    is_installed,
    read_seal,
    refuse_changes,
    refuse_replaced,
)
from boxlab.suites.studies.study import (
    RESULTS,
    SCORES,
    SEAL_FILE,
    STUDY_FILE,
    Gate,
    Prediction,
    facts_of,
    flattened,
    load_study,
    study_folder,
)
from boxlab.suites.studies.verdicts import STAGES, Cell, Decision, Trial, Verdict, choices

INDEX_FILE, AUDIT_FILE = "trials.json", "audit.ndjson"


@dataclass(frozen=True)
class Results:
    title: str
    folder: Path  # of the records and the audit
    trials: Sequence[Trial]
    predictions: Sequence[Prediction] = ()
    gate: Gate = field(default_factory=Gate)
    digest: str | None = None  # of the seal
    sealed: str | None = None  # when
    deviations: Sequence[str] = ()
    cautions: Sequence[str] = ()

    def cases(self) -> Iterator[tuple[Trial, Cell]]:
        """The cells that an audit can decide."""
        return ((t, cell) for t in self.trials for cell in t.cells.values() if cell.is_auditable)

    def is_open(self, cell: Cell) -> bool:
        """A verdict whose reason was never given is kept, but settles nothing yet."""
        decision = cell.decision
        return not (decision and decision.why) or (decision.is_model > self.gate.model_auditors)


def load_results(path: Path) -> Results:
    folder = study_folder(path)
    if folder.name == RESULTS and (folder.parent / SEAL_FILE).exists():
        folder = folder.parent
    if (folder / STUDY_FILE).exists() or (folder / SEAL_FILE).exists():
        return _of_study(folder)
    latest, superseded = _latest_records(folder)
    if not latest:
        raise InputError(f"{path} holds neither a {STUDY_FILE} nor records.")
    names, attempts = zip(*latest, strict=True)
    configs = [_starts(events)[-1]["config"] for events in attempts]
    trials, cautions = _trials(configs, attempts, names, folder)
    unsealed = "These runs were not sealed, so nothing here was pre-registered."
    cautions += [f"The record {name} is left out: its trial was run again." for name in superseded]
    return Results(folder.name, folder, trials, deviations=[unsealed], cautions=cautions)


def _latest_records(folder: Path) -> tuple[list[tuple[str, list[Event]]], list[str]]:
    """A trial that ran again, after an upgrade or an edit, counts once. Also the others' names."""
    latest: dict[str, tuple[str, list[Event]]] = {}
    superseded = []
    found = [(path, Record(path).events()) for path in folder.glob("*.jsonl")]
    found = [(path, events) for path, events in found if _starts(events)]
    found.sort(key=lambda one: (_starts(one[1])[-1]["time"], one[0].stat().st_mtime_ns))
    for path, events in found:
        if (key := digest_of(_starts(events)[-1]["config"] | {"code": None})) in latest:
            superseded.append(latest[key][0])
        latest[key] = path.name, events
    return sorted(latest.values()), superseded


def _of_study(folder: Path) -> Results:
    seal = read_seal(folder)
    changes = seal.changes(folder)
    # A run checks boxlab's own files as it starts. Upgrading afterwards spoils no result.
    refuse_changes({name: what for name, what in changes.items() if not is_installed(name)})
    refuse_replaced(folder, seal)
    study, configs = load_study(folder), seal.configs()
    index = read_index(study.results)
    if not index and any(study.results.glob("*.jsonl")):  # else every trial would seem missing
        raise InputError(
            f"{study.results / INDEX_FILE} is missing. `boxlab study run` restores it."
        )
    names = [index.get(digest_of(config)) for config in configs]
    attempts = [Record(study.results / name).events() if name else [] for name in names]
    trials, cautions = _trials(configs, attempts, names, study.results)
    strays = sorted({path.name for path in study.results.glob("*.jsonl")} - set(names))
    deviations = [*_deviations(seal, [start for e in attempts for start in _starts(e)])]
    deviations += [f"The record {name} is of no sealed trial, and is left out." for name in strays]
    if seal.boxlab == metadata.version("boxlab-discovery"):  # any other's files differ anyway
        cautions += [f"{name} has been {what} since the seal." for name, what in changes.items()]
    first = seal.amendments[0].sealed if seal.amendments else seal.time
    return Results(
        study.title,
        study.results,
        trials,
        study.predictions,
        study.gate,
        seal.digest,
        first,
        deviations,
        cautions,
    )


def _deviations(seal: Seal, starts: Sequence[Event]) -> Iterator[str]:
    times = [*(amendment.sealed for amendment in seal.amendments), seal.time]
    for amendment, time in zip(seal.amendments, times[1:], strict=True):
        when = f"after {amendment.records} trial(s)" if amendment.records else "before any trial"
        changes = "; ".join(amendment.changes)
        yield f"Amended at {time}, {when}: {changes}. The reason given: {amendment.reason}"
    if early := sum(start["time"] < times[0] for start in starts):
        yield f"{early} attempt(s) began before the study was sealed."
    for version in sorted({start["versions"]["boxlab"] for start in starts} - {seal.boxlab}):
        yield f"It was sealed with boxlab {seal.boxlab}, and run with {version}."


def read_index(results: Path) -> dict[str, str]:
    """The name of each sealed trial's record, by the digest of its config."""
    path = results / INDEX_FILE
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (OSError, ValueError, TypeError):
        raise InputError(f"{path} is damaged. Delete it, and `boxlab study run` again.") from None


def _starts(events: Sequence[Event]) -> list[Event]:
    return [event for event in events if event["event"] == "start"]


def _trials(
    configs: Sequence[Mapping[str, Any]],
    attempts: Sequence[list[Event]],
    names: Sequence[str | None],
    folder: Path,
) -> tuple[list[Trial], list[str]]:
    planned, decisions = list(map(facts_of, configs)), read_decisions(folder)
    trials, cautions = [], []
    for facts, player, events, file in zip(
        planned, _players(planned), attempts, names, strict=True
    ):
        title, starts = _title(facts), _starts(events)
        trial = Trial(
            title, player, facts["seed"], "missing", "It was not run.", len(starts), facts
        )
        if starts:
            last = events[max(i for i, event in enumerate(events) if event is starts[-1]) :]
            scores = summarise(last)
            facts = facts | {name: getattr(scores, name) for name in SCORES}
            facts |= flattened(scores.details, "details.")
            cells = _cells(last, scores.details, decisions) if scores.status == "ok" else {}
            trial = replace(
                trial, status=scores.status, reason=scores.reason, facts=facts, cells=cells
            )
            cautions += scores.warnings
        trials.append(replace(trial, record=file))
    return trials, list(dict.fromkeys(cautions))


def _title(facts: Mapping[str, Any]) -> str:
    if facts["envs.goal_name"] == "stages":
        return str(facts["problem"] or facts["env"])
    return " ".join(filter(None, (facts["env"], facts["problem"])))


def _players(planned: Sequence[Mapping[str, Any]]) -> list[str]:
    """With as many settings as tell trials apart, so that unlike ones are never added up."""
    keys = ["env", "problem", "agent", "model"]

    def kinds(chosen: Sequence[str]) -> int:
        return len({tuple(str(facts.get(key)) for key in chosen) for facts in planned})

    for key in sorted({key for facts in planned for key in facts} - {"seed"}):
        if not key.startswith("code.") and kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return [
        " ".join(
            [facts["agent"]] * (facts["agent"] != "llm")
            + [facts["model"]] * bool(facts["model"])
            + [f"{key}={facts[key]}" for key in keys[4:] if key in facts]
        )
        for facts in planned
    ]


def _cells(
    events: Sequence[Event], details: Mapping[str, Any], decisions: Mapping[str, Decision]
) -> dict[str, Cell]:
    if "stages" not in details:
        return {}
    calls = [event for event in events if event["event"] == "call"]
    asked = {
        c["purpose"]: sent[-1]["content"] for c, sent in zip(calls, prompts(calls), strict=True)
    }
    answers = [event for event in events if event["event"] == "checkpoint"][-1]["answers"]
    config, cells = events[0]["config"], {}
    for stage, reply in zip(STAGES, [*answers, answers[0]], strict=True):
        if (found := details["stages"].get(stage)) is None:
            continue
        # A decision is for these very words, so it never carries over to a trial that was rerun.
        about = [config["problem"], config["seed"], config.get("llms"), stage, reply, found]
        case = f"case-{digest_of([*about, config['envs']])[:10]}"
        verdicts = tuple(Verdict(**verdict) for verdict in found["verdicts"])
        prompt = asked.get(f"judging {stage}", "")
        cell = Cell(stage, verdicts, found["checked"], None, case, reply or "", prompt)
        decision = decisions.get(case) if cell.is_auditable else None
        is_valid = decision and decision.verdict in choices(stage)
        cells[stage] = replace(cell, decision=decision) if is_valid else cell
    return cells


def read_decisions(folder: Path) -> dict[str, Decision]:
    """The last on each case, though a model's never replaces a person's."""
    path, decisions = folder / AUDIT_FILE, dict[str, Decision]()
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            entry = json.loads(line)
            case, decision = str(entry.pop("case")), Decision(**entry)
        except (ValueError, KeyError, TypeError, AttributeError):
            continue  # torn by an interruption
        if not decision.is_model or decisions.get(case, decision).is_model:
            decisions[case] = decision
    return decisions


def keep_decision(folder: Path, case: str, decision: Decision) -> None:
    """On the disk before it returns. The file is only ever appended to."""
    time = datetime.now(UTC).isoformat(timespec="seconds")
    line = json.dumps({"case": case, **asdict(decision), "time": time}).encode() + b"\n"
    try:
        with (folder / AUDIT_FILE).open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"Cannot write {folder / AUDIT_FILE}: {error.strerror}.") from None
