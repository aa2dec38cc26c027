"""Published runs, from a file or a folder, each replayed into a record with our scores."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxlab.core.metrics import ErrorRate
from boxlab.core.modelling import Progress, no_progress
from boxlab.core.reading import quote, read_numbers
from boxlab.core.seeds import Seeds
from boxlab.core.settings import build
from boxlab.design.env import Env
from boxlab.errors import BoxlabError, InputError
from boxlab.files import plain
from boxlab.model.loader import require_world
from boxlab.registry import GOALS
from boxlab.runner.config import EnvConfig, EpisodeConfig, ExpConfig
from boxlab.runner.episode import routing_warnings, warnings_to
from boxlab.runner.folder import make_folder
from boxlab.runner.goal import Baseline, ModelGoal
from boxlab.runner.record import FORMAT_VERSION, Event, Record, RecordError, library_versions
from boxlab.runner.scores import EpisodeScores, summarise
from boxlab.suites import digest_of
from boxlab.suites.importing.dialects import Dialect, dialect_of
from boxlab.suites.importing.files import (
    REGRET_PREFIX,
    Attempt,
    Checkpoint,
    RegretFile,
    ResultFile,
    read_file,
)

_CONFIG_STEMS = {"hyperbolic_temporal_discount": "hyperbolic"}
_FORCED_LABELS = (
    "Half of its truths were forced to each label, and z is measured on such questions."
)
_LAST_OUTCOME = "The novice was told the last outcome, which the scientist never saw."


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
        with routing_warnings(), warnings_to(record.warn):
            replay.write(record, lambda message: progress(f"{file.name}: {message}"))
        record.append("end", status="ok", seconds=round(time.monotonic() - started, 3))
    seen[record.path.name] = file
    yield Imported(file, summarise(record.last_attempt()), is_reused)


def _regret_file(file: Path) -> Path:
    return file.with_name(REGRET_PREFIX + file.name)


def _record_name(run: ResultFile, config: EpisodeConfig) -> str:
    """The hash is of what the file says, so a copy, however it was saved, has the same record."""
    digest = digest_of(run.model_dump())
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


def episode_config(run: ResultFile, file_name: str, regret: bool) -> EpisodeConfig:
    """The run in the terms of `boxlab run`."""
    dialect_of(run)
    config, envs = run.config, run.config.envs
    world = require_world(envs.env_name, envs.env_params or {})
    num_evals = len(run.questions)
    env_values = {"env_params": world.model_dump(mode="json"), "num_evals": num_evals}
    values = {
        "env": f"{_CONFIG_STEMS.get(envs.env_name, envs.env_name)}_{envs.goal_name}",
        "agent": config.llms.model_name + ("-boxloop" if config.use_ppl else ""),
        "seed": _seed(config.seed, file_name),
        "include_prior": config.include_prior,
        "envs": build(EnvConfig, envs.model_dump() | env_values, "envs"),
        "agents": {"agent_name": "boxinggym", "use_ppl": config.use_ppl} | config.llms.model_dump(),
        "exp": build(ExpConfig, config.exp.model_dump() | {"regret": regret}, "exp"),
        "code": {"boxlab": library_versions()["boxlab"]},
    }
    return build(EpisodeConfig, values, "its config")


def _seed(stored: int | str, file_name: str) -> int | str:
    named = re.search(r"_(?:True|False)_([0-9]+)(?:_critic=True)?\.json$", file_name)
    return int(named[1]) if named and not isinstance(stored, int) else stored


class Replay:
    """Building it raises `InputError` for a malformed run, before anything is written."""

    def __init__(self, run: ResultFile, config: EpisodeConfig) -> None:
        self.run, self.config, self.dialect = run, config, dialect_of(run)
        self.task = _task(config, {})
        self.no_eig, self.no_error = self.dialect.why_no_eig(), self.dialect.why_no_error()
        try:
            self.dialect.prepare(self.task.env)
        except InputError as error:
            self.no_eig = f"The designs on offer are not known. {error}"
        self.truths = run.data.results[-1].truths
        self.baseline = None
        if not self.no_error:
            self.judge = _task(config, self.dialect.question_params)
            self.truths = [self._truth(stored) for stored in self.truths or ()]
            self.baseline = self._baseline()

    def write(self, record: Record, progress: Progress) -> None:
        run, counts = self.run, self.config.exp.num_experiments
        has_norms = self.baseline is not None and self.baseline.sd > 0
        record.append(
            "briefing",
            text=run.briefing,
            model_informed=False,
            metric=self.task.metric.name,
            norm_mu=self.baseline.mean if self.baseline and has_norms else None,
            norm_sigma=self.baseline.sd if self.baseline and has_norms else None,
            questions=run.questions,
            truths=self.truths,
        )
        for step, attempts in enumerate([[], *run.steps()]):
            if step:
                progress(f"experiment {step} of {counts[-1]}")
                self._experiment(record, step, attempts)
            if step in counts:
                self._checkpoint(record, step, counts.index(step))
        for message in self._caveats():
            record.append("warning", message=message)
        reasons = {
            "error": self.no_error,
            "z": self.no_error or (None if has_norms else "The prior guess's error has no spread."),
            "eig": self.no_eig,
            "regret": self.no_eig if self.config.exp.regret else None,
        }
        for score, reason in reasons.items():
            if reason:
                record.append("unscored", score=score, reason=reason)

    def _experiment(self, record: Record, step: int, attempts: list[Attempt]) -> None:
        for query, response, is_accepted in attempts:
            if is_accepted:
                fields = self._observe(step, query, response)
                record.append("experiment", step=step, proposal=query, outcome=response, **fields)
                return
            record.append("refused", step=step, proposal=query, correction=response)
        scores = {} if self.no_eig else self.task.score_nothing(self.config.exp.regret)
        record.append("lost", step=step, **scores)

    def _observe(self, step: int, query: str | None, response: Any) -> Event:
        """The design and its scores. Once an experiment cannot be replayed, none after it can."""
        fields: Event = {"design": None}
        try:
            fields["design"] = design = self.dialect.design(self.task.env, query)
            if not self.no_eig:
                fields |= self.task.score_design(design, self.config.exp.regret)
                self.task.env.record(design, self.dialect.outcome(response))
        except InputError as error:
            self.no_eig = self.no_eig or f"Experiment {step} cannot be replayed. {error}"
        return fields

    def _checkpoint(self, record: Record, step: int, index: int) -> None:
        stored = self.run.data.results[index]
        if self.run.is_discovery:
            text = self.run.data.explanations[index]
            limit = self.config.envs.com_limit
            record.append("explanation", step=step, text=text, words=len(text.split()), limit=limit)
        scores: Event = {"error": None}
        if not self.no_error:
            answers = list(map(self._answer, stored.answers or ()))
            scores = self.judge.score_answers(answers, self.truths or ())
        record.append(
            "checkpoint",
            step=step,
            answers=stored.answers,
            notes={},
            original=_original_figures(stored, self.dialect, self.task),
            **scores,
        )

    def _answer(self, stored: Any) -> Any:
        """A program's mean may lie beyond the labels, and still says which is the nearer."""
        metric = self.judge.metric
        if self.run.program_answers and isinstance(metric, ErrorRate):
            with suppress(InputError):
                return np.clip(read_numbers(stored), metric.low, metric.high)
        return stored

    def _truth(self, stored: Any) -> Any:
        """Checked against a truth of our own: as many numbers, and a label where one is due."""
        try:
            truth = read_numbers(self.dialect.truth(stored))
        except InputError:
            truth = []
        goal, first = self.judge, self.judge.env.world.outcomes()[0]
        size = len(self.judge.env.world.outcomes()) if goal.target is None else self._target_size()
        is_label = goal.target is None and first.kind == "binary"
        if len(truth) != size or (is_label and truth[0] not in (first.low, first.high)):
            raise InputError(f"The stored truth {quote(stored)} does not suit this goal.")
        return truth[0] if size == 1 else truth

    def _target_size(self) -> int:
        return int(self.judge.baseline().guess.size)

    def _baseline(self) -> Baseline:
        goal = self.judge
        if self._has_forced_labels():  # every seed has these same truths
            return Baseline.of(goal.metric, np.reshape(self.truths or (), (-1, 1)))
        return goal.baseline()

    def _has_forced_labels(self) -> bool:
        return self.dialect.forced_labels and self.dialect.predicts

    def _caveats(self) -> list[str]:
        caveats = self.dialect.caveats()
        if self.run.config.seed != self.config.seed:
            caveats.append(f"Its seed is {quote(self.run.config.seed)}, so the name's is used.")
        if self.no_error:
            return caveats
        if self._has_forced_labels():
            caveats.append(_FORCED_LABELS)
        if self.run.is_discovery:
            caveats.append(_LAST_OUTCOME)
            limit = self.config.envs.com_limit
            if any(len(text.split()) > limit for text in self.run.data.explanations):
                caveats.append(f"The novice read an explanation of more than {limit} words.")
        return caveats


def _task(config: EpisodeConfig, changed_params: Mapping[str, Any]) -> ModelGoal:
    """Its drawn latents play no part: all scores follow from the prior and the stored data."""
    name, goal = config.envs.env_name, config.envs.goal_name
    world = require_world(name, {**config.envs.env_params, **changed_params})
    env = Env(world, config.seed)
    is_target = goal in world.targets()
    task: ModelGoal = GOALS.load("estimate")(env, goal) if is_target else GOALS.load(goal)(env)
    return task


def _original_figures(stored: Checkpoint, dialect: Dialect, task: ModelGoal) -> Event:
    measure = dialect.measure if dialect.predicts else task.metric.name
    return {"measure": measure, "mean": stored.figures[0], "sd": stored.figures[1]}
