"""Whole runs' answers, from records, CritPt's files or Python files, and their grades."""

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boxlab.core.settings import build
from boxlab.errors import InputError
from boxlab.files import decode, json_values, read_bytes
from boxlab.runner.record import Event, Record
from boxlab.runner.scores import EpisodeScores, count_reliable, labelled_rows, summarise
from boxlab.suites.challenges.grading import Grade, each_grade
from boxlab.suites.challenges.loading import files_in
from boxlab.suites.challenges.problems import ChallengeSet, Problem, natural_order
from boxlab.suites.challenges.source import defines_answer

FLAGS = (
    "use_golden_for_prev_steps",
    "parsing",
    "multiturn_with_answer",
    "use_python",
    "use_web_search",
)

_EPOCH = re.compile(r"epoch[_ -]?(\d{1,6})\b.*|(\d{1,3})", re.I)


@dataclass(frozen=True)
class Answer:
    text: str  # a reply or bare code; empty if the model gave none
    origin: Path
    timestamp: str | None = None


@dataclass
class Epoch:
    """One pass of one model, with one setting, over the problems."""

    run: str
    number: int  # the seed of a record, or the epoch in a folder's name
    model: str
    flags: dict[str, Any]
    answers: dict[str, Answer] = field(default_factory=dict)
    asked: dict[str, Problem] = field(default_factory=dict)  # as the records hold them
    unfinished: dict[str, str] = field(default_factory=dict)  # why each episode failed

    @property
    def name(self) -> str:
        return f"{self.run}, epoch {self.number}"


def read_answers(path: Path) -> list[Epoch]:
    epochs: dict[tuple[str, int], Epoch] = {}
    records = []
    for file in files_in(path, (".json", ".jsonl", ".py")):
        try:
            if _is_record(file):
                records.append(file)
                continue
            for entry in _entries(file, decode(content)) if (content := read_bytes(file)) else ():
                _add(entry, file, _epoch_number(file, path), epochs)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    if not (found := [*_recorded(records), *epochs.values()]):
        raise InputError(
            f"{path} holds no answer. Expected are the records of `boxlab run envs=critpt`, JSON "
            "with `problem_id` and `generated_code`, or files PROBLEM_ID.py that define `answer`."
        )
    return sorted(found, key=lambda epoch: (natural_order(epoch.run), epoch.number))


def _is_record(file: Path) -> bool:
    try:
        with file.open("rb") as stream:
            return stream.read(20).startswith(b'{"event": "start"')
    except OSError as error:
        raise InputError(f"{error.strerror}.") from None


def _entries(file: Path, text: str) -> Iterator[dict[str, Any]]:
    if file.suffix.lower() == ".py":
        if defines_answer(text):
            yield {"problem_id": file.stem, "generated_code": text}
        return
    for value in json_values(text):
        listed = value.get("submissions", value) if isinstance(value, dict) else value
        for entry in listed if isinstance(listed, list) else [listed]:
            if isinstance(entry, dict) and "generated_code" in entry:
                yield entry


def _epoch_number(file: Path, root: Path) -> int:
    folders = file.resolve().parents[: max(1, len(file.relative_to(root).parts))]
    named = next(filter(None, (_EPOCH.fullmatch(folder.name) for folder in folders)), None)
    return int(named[1] or named[2]) if named else 0


def _add(
    entry: dict[str, Any], file: Path, number: int, epochs: dict[tuple[str, int], Epoch]
) -> None:
    """Only `problem_id` and `generated_code` are required."""
    problem_id, code = entry.get("problem_id"), entry["generated_code"]
    config = entry.get("generation_config") or {}
    if not isinstance(problem_id, str) or not isinstance(code, str | None):
        raise InputError("An answer's problem_id and generated_code must be text.")
    if not isinstance(config, dict):
        raise InputError("An answer's generation_config must be an object.")
    model, flags = str(entry.get("model") or "unknown"), dict.fromkeys(FLAGS, False) | config
    run = " ".join([model, *(name for name in FLAGS if flags[name])])
    epoch = epochs.setdefault((run, number), Epoch(run, number, model, flags))
    stamp = entry.get("timestamp")
    answer = Answer(code or "", file, stamp if isinstance(stamp, str) else None)
    if (first := epoch.answers.setdefault(problem_id.strip(), answer)).text != answer.text:
        raise InputError(
            f"{problem_id} already has another answer, in {first.origin}. Give one run's folder, "
            "or keep each epoch in a folder named epoch_0, epoch_1 and so on."
        )


def _recorded(files: list[Path]) -> Iterator[Epoch]:
    """Where a problem was edited and run again, its later record counts."""
    attempts = [(Record(file).last_attempt(), file) for file in files]
    by_env: dict[str, list[EpisodeScores]] = {}
    sources: dict[int, tuple[list[Event], Path]] = {}
    for events, file in sorted(attempts, key=lambda pair: pair[1].stat().st_mtime_ns):
        if events and events[0]["config"].get("envs", {}).get("goal_name") == "challenge":
            by_env.setdefault((scores := summarise(events)).env, []).append(scores)
            sources[id(scores)] = events, file
    for env, episodes in by_env.items():
        for label, group in labelled_rows(episodes).items():
            epochs: dict[int, Epoch] = {}
            for episode in group:
                model = episode.config.get("llms", {}).get("model_name", episode.agent)
                blank = Epoch(f"{env} {label}", episode.seed, model, {})
                _add_episode(epochs.setdefault(episode.seed, blank), episode, *sources[id(episode)])
            yield from epochs.values()


def _add_episode(epoch: Epoch, episode: EpisodeScores, events: list[Event], file: Path) -> None:
    truths = [t for event in events if event["event"] == "briefing" for t in event["truths"]]
    for truth in truths:
        problem = build(Problem, truth, str(file))
        epoch.asked[problem.problem_id] = problem
        if episode.status != "ok":
            epoch.answers.pop(problem.problem_id, None)
            epoch.unfinished[problem.problem_id] = episode.reason or ""
    epoch.flags |= episode.details.get("generation_config", {})
    for graded in episode.details.get("problems", ()):
        answer = Answer(graded["generated_code"] or "", file, events[0]["time"])
        epoch.answers[graded["problem_id"]] = answer
        epoch.unfinished.pop(graded["problem_id"], None)


Graded = tuple[Epoch, Grade]


@dataclass(frozen=True)
class Summary:
    """Of one run's main problems, or of its checkpoints. None: there is nothing to measure."""

    run: str
    kind: str
    epochs: int
    problems: int
    graded: int  # problems that have a truth
    accuracy: float | None  # over those, and over the epochs
    stderr: float | None  # of that mean, from the spread between epochs
    reliable: int | None  # problems right in 4 epochs of 5; it takes 5 epochs or more


def mark(
    epochs: Sequence[Epoch], challenges: ChallengeSet, is_named: bool, **options: Any
) -> tuple[list[Graded], list[Summary] | None]:
    """A set that the user `is_named` decides what is expected. Otherwise records speak first.

    After Ctrl-C it gives the grades so far, and no summary, which would pass for the whole run's.
    """
    plan: list[tuple[Epoch, Problem]] = []
    for run in dict.fromkeys(epoch.run for epoch in epochs):
        own = [epoch for epoch in epochs if epoch.run == run]
        expected = _expected(own, challenges, is_named)
        plan += [(epoch, problem) for epoch in own for problem in expected]
    answers = [(p, getattr(e.answers.get(p.problem_id), "text", None)) for e, p in plan]
    graded: list[Graded] = []
    try:
        for (epoch, _), grade in zip(plan, each_grade(answers, **options), strict=True):
            graded.append((epoch, _explained(grade, epoch)))
    except KeyboardInterrupt:
        return graded, None
    groups: dict[tuple[str, str], list[Graded]] = {}
    for (epoch, problem), pair in zip(plan, graded, strict=True):
        kind = "main" if problem.index is None else "checkpoints"
        groups.setdefault((epoch.run, kind), []).append(pair)
    return graded, [_summary(*key, group) for key, group in groups.items()]


def _expected(epochs: Sequence[Epoch], challenges: ChallengeSet, is_named: bool) -> list[Problem]:
    asked = {name: problem for epoch in epochs for name, problem in epoch.asked.items()}
    known: Mapping[str, Problem] = asked if asked and not is_named else challenges.problems
    tried = {name for epoch in epochs for name in (*epoch.answers, *epoch.asked)}
    if unknown := tried - known.keys():
        where = "the challenges" if is_named else "boxlab's own challenges"
        remedy = "Check their ids" if is_named else "Name theirs with --challenges PATH"
        raise InputError(f"These are not among {where}: {listed(unknown)}. {remedy}.")
    if changed := [name for name in asked if not is_asked_alike(asked[name], known[name])]:
        raise InputError(f"These were asked in another version: {listed(changed)}.")
    kinds = {known[name].index is None for name in tried}
    chosen = [problem for problem in known.values() if (problem.index is None) in kinds]
    return sorted(chosen, key=lambda problem: natural_order(problem.problem_id))


def is_asked_alike(first: Problem, second: Problem) -> bool:
    return all(getattr(first, k) == getattr(second, k) for k in ("setup", "question", "template"))


def listed(names: Any, most: int = 10) -> str:
    ordered = sorted(names, key=natural_order)
    rest = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(name[:120] for name in ordered[:most]) + rest


def _explained(grade: Grade, epoch: Epoch) -> Grade:
    if (reason := epoch.unfinished.get(grade.problem_id)) is None:
        return grade
    return replace(grade, detail=f"Its episode failed, and `boxlab run` resumes it. {reason}")


def _summary(run: str, kind: str, group: Sequence[Graded]) -> Summary:
    by_epoch: dict[int, list[bool]] = {}
    for epoch, grade in group:
        if grade.solved is not None:
            by_epoch.setdefault(epoch.number, []).append(grade.solved)
    means = [statistics.fmean(solved) for solved in by_epoch.values()]
    reliable = count_reliable((grade.problem_id, grade.solved) for _, grade in group)
    return Summary(
        run,
        kind,
        epochs=len({epoch.number for epoch, _ in group}),
        problems=len({grade.problem_id for _, grade in group}),
        graded=len({grade.problem_id for _, grade in group if grade.solved is not None}),
        accuracy=statistics.fmean(means) if means else None,
        stderr=statistics.stdev(means) / len(means) ** 0.5 if len(means) > 1 else None,
        reliable=reliable[0] if reliable else None,
    )
