"""How far a sweep has come, what it has spent and how long is left: on a terminal or in a log."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from boxlab.llm.budget import Budget
from boxlab.runner.record import Event
from boxlab.runner.sweeps.episodes import Episode, Kind
from boxlab.text import tidy

_FEW = 100  # episodes, up to which each gets a line
_FAILURES_SHOWN = 20
_LOG_SECONDS = 30.0


class Tally:
    """Counts episodes, and says nothing."""

    def __init__(self) -> None:
        self.total = self.done = self.failed = 0
        self._budget = Budget()
        self._left: Counter[tuple[str, str]] = Counter()  # by world and agent, as are the next
        self._guessed: dict[tuple[str, str], float] = {}
        self._timed: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0])
        self._has_stepped, self._started = False, time.monotonic()
        self._said: set[str] = set()

    def begin(
        self, episodes: Sequence[Episode], pending: Sequence[Episode], budget: Budget
    ) -> None:
        self.total, self._budget, self._started = len(episodes), budget, time.monotonic()
        self._left = Counter(map(_likeness, pending))
        self._guessed = {_likeness(e): max(e.setting.seconds, 1.0) for e in pending}
        self.done = self.total - len(pending)

    def say(self, message: str) -> None:
        pass

    def once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.say(message)

    def step(self, episode: Episode, message: str) -> None:
        if not self._has_stepped:  # the wait for workers says nothing of the pace
            self._has_stepped, self._started = True, time.monotonic()

    def found(self, episode: Episode) -> None:
        """Another command has played it."""
        self._count(episode)

    def played(self, episode: Episode, end: Event, seconds: float) -> None:
        self._count(episode)
        self.failed += end.get("status") != "ok"
        timed = self._timed[_likeness(episode)]
        timed[:] = timed[0] + 1, timed[1] + seconds

    def seconds_left(self) -> float | None:
        """Each episode counts as long as its like have taken, at the pace of the run so far."""
        timed = {key: tuple(value) for key, value in list(self._timed.items()) if value[0]}
        if not (worked := sum(seconds for _, seconds in timed.values())):
            return None
        scale = worked / sum(count * self._guessed[key] for key, (count, _) in timed.items())
        ahead = sum(
            left * (timed[key][1] / timed[key][0] if key in timed else scale * self._guessed[key])
            for key, left in self._left.items()
        )
        return (time.monotonic() - self._started) * ahead / worked

    def outlook(self) -> list[str]:
        parts = [f"{self.failed:,} failed"] if self.failed else []
        if self.done < self.total and (seconds := self.seconds_left()) is not None:
            parts.append(f"about {_duration(seconds)} left")
        if spent := self._budget.spent:
            cap = "" if self._budget.max_cost is None else f" of ${self._budget.max_cost:g}"
            parts.append(f"${spent:,.{2 if spent >= 0.1 else 4}f} spent{cap}")
        return parts

    def _count(self, episode: Episode) -> None:
        self.done += 1
        self._left[_likeness(episode)] -= 1


class ShownTally(Tally):
    """A line for each episode of a short run. A long one gets a bar, or a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(
            markup=False, highlight=False, emoji=False, stderr=True, force_jupyter=False
        )
        self._live: Live | None = None
        self._spinner, self._step = Spinner("dots"), "Starting"
        self._logged, self._open_line = time.monotonic(), 0
        self._in_notebook = type(sys.stderr).__module__.startswith("ipykernel")

    def begin(
        self, episodes: Sequence[Episode], pending: Sequence[Episode], budget: Budget
    ) -> None:
        super().begin(episodes, pending, budget)
        if self._has_lines():
            ahead = set(pending)
            for place, episode in enumerate((e for e in episodes if e not in ahead), start=1):
                self.say(f"[{place}/{self.total}] {episode.label}: already on record")
        elif self.done:
            self.say(f"{self.done:,} of {self.total:,} episodes are already on record.")
        is_typed = any(e.setting.kind is Kind.TYPED for e in pending)  # a bar would write over it
        if pending and self._console.is_terminal and not (is_typed or self._in_notebook):
            self._live = Live(console=self._console, get_renderable=self._bar, transient=True)
            self._live.start()

    @contextmanager
    def showing(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._live is not None:
                self._live.stop()
            self._end_line()

    def say(self, message: str) -> None:
        self._end_line()
        self._console.print(tidy(message), soft_wrap=True)
        self._logged = time.monotonic()

    def step(self, episode: Episode, message: str) -> None:
        super().step(episode, message)
        self._step = f"{episode.label}: {message}"
        if episode.setting.kind is not Kind.TYPED:
            self._now_and_then()

    def found(self, episode: Episode) -> None:
        super().found(episode)
        self._announce(episode, "already on record")

    def played(self, episode: Episode, end: Event, seconds: float) -> None:
        super().played(episode, end, seconds)
        self._announce(episode, str(end.get("status", "failed")))
        if end.get("status") != "ok" and not self._has_lines() and self.failed <= _FAILURES_SHOWN:
            self.say(f"{episode.label}: failed. {end.get('reason', '')}")

    def _has_lines(self) -> bool:
        return self.total <= _FEW and not self._in_notebook

    def _announce(self, episode: Episode, status: str) -> None:
        if not self._has_lines():
            self._now_and_then()
            return
        outlook = ", ".join([] if self._live else self.outlook())
        line = f"[{self.done}/{self.total}] {episode.label}: {status}"
        self.say(f"{line} ({outlook})" if outlook else line)

    def _now_and_then(self) -> None:
        pause = 1.0 if self._in_notebook else _LOG_SECONDS
        if self._live or (self.done < self.total and time.monotonic() < self._logged + pause):
            return
        if self._in_notebook:  # which overwrites a line, but cannot move up
            line = self._summary().ljust(self._open_line)
            sys.stderr.write(f"\r{line}")
            sys.stderr.flush()
            self._logged, self._open_line = time.monotonic(), len(line)
        else:
            self.say(self._summary())

    def _end_line(self) -> None:
        if self._open_line:
            sys.stderr.write("\n")
            self._open_line = 0

    def _summary(self) -> str:
        return ", ".join([f"{self.done:,} of {self.total:,} episodes", *self.outlook()])

    def _bar(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(self.total, self.done, width=20)
        row.add_row(self._spinner, bar, Text(self._summary()))
        return Group(row, Text(tidy(self._step), style="dim", no_wrap=True, overflow="ellipsis"))


def _likeness(episode: Episode) -> tuple[str, str]:
    return episode.setting.config.env, episode.setting.config.agent


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
