"""Many episodes into one folder. The same call again runs only what is missing or failed."""

import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import contextmanager
from pathlib import Path

from boxlab.errors import InputError
from boxlab.files import claim
from boxlab.llm.budget import Budget
from boxlab.llm.journal import known_paid
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.episode import routing_warnings, run_episode
from boxlab.runner.folder import make_folder
from boxlab.runner.record import Record
from boxlab.runner.scores import EpisodeScores, summarise
from boxlab.runner.services import GlobalStream, Shared
from boxlab.runner.sources import is_finished
from boxlab.runner.sweeps.agenda import POLL, Agenda, Taken
from boxlab.runner.sweeps.dispatch import Dispatcher, LocalPool, Pool
from boxlab.runner.sweeps.episodes import Episode, Kind, plan_sweep
from boxlab.runner.sweeps.machine import (
    asked_workers,
    collect_garbage,
    one_blas_thread,
    one_jax_thread,
    worthwhile_workers,
)
from boxlab.runner.sweeps.progress import Tally
from boxlab.runner.sweeps.shipping import Unfit, pack

_SHARED_OUT = (Kind.ASKING, Kind.COMPUTING)
_CAP_LOCK = ".capped"

_PATIENCE = 10.0  # seconds that an interrupted run waits for an episode that is computing


class Sweep:
    """Checks all configs first. `replay` names other folders whose recorded calls may be reused."""

    def __init__(
        self, configs: Sequence[EpisodeConfig], out: Path, replay: Sequence[Path] = ()
    ) -> None:
        one_jax_thread()
        self._out, self._replay = out, replay
        self.episodes, self.max_cost = plan_sweep(configs)
        for folder in replay:
            if not folder.is_dir():
                raise InputError(f"There is no folder {folder} to replay.")
        self.pending: list[Episode] = []
        self._has_killed = False  # whether one of them ended a worker, and so would end us
        for episode in self.episodes:
            if not is_finished(last := Record(out / episode.name).last_event()):
                self.pending.append(episode)
                self._has_killed |= bool(last.get("died"))
        for setting in dict.fromkeys(episode.setting for episode in self.pending):
            for key, model in setting.config.models_by_key().items():
                Budget(self.max_cost).require_prices(model, key)

    def paths(self) -> Iterator[Path]:
        return (self._out / episode.name for episode in self.episodes)

    def scores(self) -> Iterator[EpisodeScores]:
        """In the order of the configs, each read from its record when it is asked for."""
        return (summarise(Record(path).last_attempt()) for path in self.paths())

    def ended(self) -> Iterator[EpisodeScores]:
        """Like `scores`, but without those that were cut short or have not started."""
        attempts = (Record(path).last_attempt() for path in self.paths())
        return (summarise(events) for events in attempts if events and events[-1]["event"] == "end")

    def paid(self) -> float:
        """Dollars, for all attempts at these episodes so far, as far as they are known."""
        records = (Record(self._out / e.name) for e in self.episodes if e.setting.config.models())
        return known_paid(event for record in records for event in record.events())

    def run(
        self,
        tally: Tally | None = None,
        parallel: int = 1,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> int:
        """Plays the pending episodes, and gives the number that failed.

        Up to `parallel` wait for a language model at once. Without `workers`, it takes as many as
        there is room and use for.
        """
        tally = tally or Tally()
        if scheduler is None or workers is not None:
            workers = asked_workers(workers)
        make_folder(self._out)
        with self._spending_alone(tally):
            budget = Budget(self.max_cost, self.paid() if self.pending and self.max_cost else 0.0)
            tally.begin(self.episodes, self.pending, budget)
            agenda = Agenda(self.pending, self._out, self._replay, Shared(budget), tally)
            play_serially(agenda, (Kind.TYPED,), parallel)
            try:
                if agenda.has(*_SHARED_OUT) and (pool := self._pool(workers, scheduler, tally)):
                    Dispatcher(agenda, pool, parallel).run()
            except Unfit as error:
                if workers or scheduler or self._has_killed:
                    raise
                tally.say(f"{error} So the episodes are played in this process.")
            play_serially(agenda, _SHARED_OUT, parallel)
        return tally.failed

    def _pool(self, workers: int | None, scheduler: str | None, tally: Tally) -> Pool | None:
        episodes = [e for e in self.pending if e.setting.kind in _SHARED_OUT]
        sources = [setting.plan.sources for setting in dict.fromkeys(e.setting for e in episodes)]
        if scheduler is not None:
            from boxlab.runner.sweeps.cluster import DaskPool

            size = min(workers or len(episodes), len(episodes))
            return DaskPool(scheduler, size, pack(sources, with_files=True), tally.once)
        if workers is None:
            size = worthwhile_workers(len(episodes), sum(e.setting.seconds for e in episodes))
            is_serial = size == 1 and not self._has_killed
        else:
            size, is_serial = min(workers, len(episodes)), workers == 1
        return None if is_serial else LocalPool(size, pack(sources, with_files=False))

    @contextmanager
    def _spending_alone(self, tally: Tally) -> Iterator[None]:
        """Two capped commands that shared the work could each spend the whole cap."""
        if not self.max_cost or not any(e.setting.config.models() for e in self.pending):
            yield
            return
        while (lock := claim(self._out / _CAP_LOCK)) is None:
            tally.once(f"Waiting for another command with a spending cap in {self._out}.")
            time.sleep(POLL)
        with lock:
            yield


def play_serially(agenda: Agenda, kinds: tuple[Kind, ...], parallel: int) -> None:
    """In this process. Up to `parallel` episodes wait for a language model at once."""
    if not agenda.has(*kinds):
        return
    shared = agenda.shared
    overlapping = min(parallel, agenda.count(Kind.ASKING)) if Kind.ASKING in kinds else 0
    with routing_warnings(), GlobalStream(0), one_blas_thread():
        try:
            threads = [_start(agenda) for _ in range(overlapping if overlapping > 1 else 0)]
            for kind in kinds:
                if not (threads and kind is Kind.ASKING):
                    _play_all(agenda, kind)
            for thread in wait(threads, return_when=FIRST_EXCEPTION).done:
                thread.result()
        except BaseException:
            shared.turns.is_over = True
            shared.budget.stop("The run was interrupted.")
            shared.turns.wait_until_idle(_PATIENCE)
            raise


def _start(agenda: Agenda) -> Future[None]:
    """In a daemon thread, since an executor's would hold up the exit after an interruption."""
    future: Future[None] = Future()

    def work() -> None:
        try:
            future.set_result(_play_all(agenda, Kind.ASKING))  # type: ignore[func-returns-value]
        except BaseException as error:  # noqa: BLE001  (the main thread raises it)
            future.set_exception(error)

    threading.Thread(target=work, name="boxlab-episode", daemon=True).start()
    return future


def _play_all(agenda: Agenda, kind: Kind) -> None:
    turns = agenda.shared.turns
    while True:
        with turns:
            turns.check()
            if taken := agenda.take(kind):
                _play(agenda, taken)
                continue
            if not agenda.has(kind):
                return
        time.sleep(POLL)


def _play(agenda: Agenda, taken: Taken) -> None:
    episode, record, held = taken
    started = time.monotonic()

    def step(message: str) -> None:
        agenda.shared.turns.check()
        agenda.tally.step(episode, message)

    with held:
        run_episode(episode.config, record, agenda.services(taken), step)
        agenda.tally.played(episode, record.last_event(), time.monotonic() - started)
    collect_garbage()
