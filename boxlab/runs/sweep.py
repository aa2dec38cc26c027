"""Many episodes into one folder. The same call again runs only what is missing or failed."""

import hashlib
import json
import queue
import re
import threading
from collections import defaultdict
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from boxlab.core.modelling import Progress, no_progress
from boxlab.errors import InputError
from boxlab.llm.budget import Budget
from boxlab.llm.journal import totals
from boxlab.runs.assembly import Plan, plan_episode
from boxlab.runs.config import OTHER_MODELS, EpisodeConfig
from boxlab.runs.doubts import routing_doubts
from boxlab.runs.episode import run_episode
from boxlab.runs.handwritten import GlobalStream
from boxlab.runs.record import Record, plain
from boxlab.runs.scores import EpisodeScores, summarise
from boxlab.runs.services import Services, Shared

_PATIENCE = 10.0  # seconds that an interrupted run waits for an episode that is computing


class Sweep:
    """Checks all configs first. `replay` names other folders whose recorded calls may be reused."""

    def __init__(
        self, configs: Sequence[EpisodeConfig], out: Path, replay: Sequence[Path] = ()
    ) -> None:
        self._out = out
        # Episodes that differ only in a language model that they do not use are one episode.
        self.plans = {out / record_name(p.config): p for p in map(plan_episode, configs)}
        self._earlier: dict[str, list[Path]] = defaultdict(list)
        for folder in replay:
            if not folder.is_dir():
                raise InputError(f"There is no folder {folder} to replay.")
        for folder in (*replay, out):
            for path in sorted(folder.glob("*.jsonl")):
                self._earlier[_family(path)].append(path)
        self.pending: dict[Path, Plan] = {}
        spent = 0.0
        for path, plan in self.plans.items():
            events = Record(path).events()
            if not events or events[-1].get("status") != "ok":
                self.pending[path] = plan
            spent += sum(totals([event])["paid"] or 0 for event in events)  # some may be unknown
        # Not from the plans, which drop `llms` where only a novice, narrator or judge is a model.
        caps = [m.max_cost for config in configs for m in config.models() if m.max_cost is not None]
        self.budget = Budget(min(caps, default=None), spent)
        for plan in self.pending.values():
            for key in ("llms", *OTHER_MODELS):
                if model := getattr(plan.config, key):
                    self.budget.require_prices(model, key)

    @property
    def needs_terminal(self) -> bool:
        return any(plan.needs_terminal for plan in self.pending.values())

    def run(
        self, progress: Progress = no_progress, parallel: int = 1
    ) -> Generator[tuple[EpisodeScores, bool], None, None]:
        """Each episode's scores, in order, and whether they were on record.

        Up to `parallel` episodes wait for a language model at once.
        """
        try:
            self._out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot use {self._out} as the output folder: {error.strerror}."
            ) from None
        shared = Shared(self.budget)
        overlapping = [
            path
            for path, plan in self.pending.items()
            if plan.config.models() and not plan.needs_terminal
        ]
        with routing_doubts(), GlobalStream(0):
            futures = self._start(overlapping, parallel, shared, progress)
            try:
                for path in self.plans:
                    if path in futures:
                        futures[path].result()
                    elif path in self.pending:
                        self._play(path, shared, progress)
                    yield summarise(Record(path).last_attempt()), path not in self.pending
            except BaseException:
                shared.turns.is_over = True
                self.budget.stop("The run was interrupted.")
                shared.turns.wait_until_idle(_PATIENCE)
                raise

    def _start(
        self, paths: Sequence[Path], parallel: int, shared: Shared, progress: Progress
    ) -> dict[Path, Future[None]]:
        """In daemon threads, since an executor's would hold up the exit after an interruption."""
        if min(parallel, len(paths)) < 2:
            return {}
        futures: dict[Path, Future[None]] = {path: Future() for path in paths}
        waiting: queue.SimpleQueue[Path] = queue.SimpleQueue()
        for path in paths:
            waiting.put(path)

        def work() -> None:
            with suppress(queue.Empty):
                while not shared.turns.is_over:
                    path = waiting.get_nowait()
                    try:
                        self._play(path, shared, progress)
                        futures[path].set_result(None)
                    except BaseException as error:  # noqa: BLE001  (the main thread raises it)
                        futures[path].set_exception(error)

        for _ in range(min(parallel, len(paths))):
            threading.Thread(target=work, name="boxlab-episode", daemon=True).start()
        return futures

    def _play(self, path: Path, shared: Shared, progress: Progress) -> None:
        config, record = self.plans[path].config, Record(path)
        label = f"{config.title}, {config.agent}, seed {config.seed}"
        others = [p for p in self._earlier.get(_family(path), []) if p != path and config.models()]
        calls = [e for other in others for e in Record(other).events() if e["event"] == "call"]

        def step(message: str) -> None:
            shared.turns.check()
            progress(f"{label}: {message}")

        with shared.turns:
            shared.turns.check()
            run_episode(config, record, Services(record, shared, calls), step)


def record_name(config: EpisodeConfig) -> str:
    """The hash covers all that decides the episode, so a change never reuses an old result."""
    digest = hashlib.sha256(json.dumps(plain(config.identity()), sort_keys=True).encode())
    stem = re.sub(r"[^\w-]", "_", f"{config.title[:90]}-{config.agent[:60]}-seed{config.seed}")
    return f"{stem[:180]}-{digest.hexdigest()[:12]}.jsonl"


def _family(path: Path) -> str:
    """The world, agent and seed in a record's name."""
    return path.stem.rpartition("-")[0]
