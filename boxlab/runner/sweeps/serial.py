"""Plays episodes in this process."""

import threading
import time
from concurrent.futures import FIRST_EXCEPTION, Future, wait

from boxlab.runner.episode import routing_doubts, run_episode
from boxlab.runner.handwritten import GlobalStream
from boxlab.runner.sweeps.agenda import POLL, Agenda, Taken
from boxlab.runner.sweeps.episodes import Kind
from boxlab.runner.sweeps.machine import collect_garbage, one_blas_thread

_PATIENCE = 10.0  # seconds that an interrupted run waits for an episode that is computing


def play_here(agenda: Agenda, kinds: tuple[Kind, ...], parallel: int) -> None:
    """Up to `parallel` episodes wait for a language model at once."""
    if not agenda.has(*kinds):
        return
    shared = agenda.shared
    overlapping = min(parallel, agenda.count(Kind.ASKING)) if Kind.ASKING in kinds else 0
    with routing_doubts(), GlobalStream(0), one_blas_thread():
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
    episode, record, claim = taken
    started = time.monotonic()

    def step(message: str) -> None:
        agenda.shared.turns.check()
        agenda.tally.step(episode, message)

    with claim:
        run_episode(episode.config, record, agenda.services(taken), step)
        agenda.tally.played(episode, record.last_event(), time.monotonic() - started)
    collect_garbage()
