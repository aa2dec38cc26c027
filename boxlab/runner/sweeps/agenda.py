"""What is left to play, who gets it next, and what an episode needs from the folder."""

import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from boxlab.files import Claim, claim
from boxlab.runner.folder import family
from boxlab.runner.record import Record
from boxlab.runner.services import Services, Shared
from boxlab.runner.sources import is_finished, require_unchanged
from boxlab.runner.sweeps.episodes import Episode, Kind
from boxlab.runner.sweeps.progress import Tally

POLL = 0.2  # seconds between looks at an episode that another command is playing


class Taken(NamedTuple):
    episode: Episode
    record: Record
    claim: Claim


class Agenda:
    """For one thread at a time. Commands on one folder share the work, episode by episode."""

    def __init__(
        self,
        episodes: Iterable[Episode],
        out: Path,
        replay: Sequence[Path],
        shared: Shared,
        tally: Tally,
    ) -> None:
        self.shared, self.tally, self._out = shared, tally, out
        self._lanes: dict[Kind, dict[str, deque[Episode]]] = {kind: {} for kind in Kind}
        self._worlds: dict[Hashable, str] = {}  # that each player had last
        self._elsewhere: dict[Kind, deque[tuple[float, Episode]]] = {k: deque() for k in Kind}
        for episode in episodes:
            self.put(episode)
        # Listed before anything is played, so that this command's episodes share no replies.
        self._earlier: dict[str, list[Path]] = defaultdict(list)
        if self.has(Kind.ASKING, Kind.TYPED):
            for folder in (*replay, out):
                for path in sorted(folder.glob("*.jsonl")):
                    self._earlier[family(path.name)].append(path)

    def put(self, episode: Episode) -> None:
        setting = episode.setting
        self._lanes[setting.kind].setdefault(setting.world, deque()).append(episode)

    def has(self, *kinds: Kind) -> bool:
        return any(self._lanes[kind] or self._elsewhere[kind] for kind in kinds)

    def count(self, *kinds: Kind) -> int:
        lanes = (lane for kind in kinds for lane in self._lanes[kind].values())
        return sum(map(len, lanes)) + sum(len(self._elsewhere[kind]) for kind in kinds)

    def take(self, kind: Kind, player: Hashable = None) -> Taken | None:
        """None if there is nothing now, though another command may yet leave something undone."""
        while episode := self._next(kind, player):
            if taken := self.try_to_take(episode):
                return taken
        return None

    def try_to_take(self, episode: Episode) -> Taken | None:
        """None if another command has played it, or has it now, when it stays on the agenda."""
        require_unchanged(episode.setting.config, episode.setting.plan.sources)
        if (held := claim(self._out / episode.name)) is None:
            self._elsewhere[episode.setting.kind].append((time.monotonic() + POLL, episode))
            self.tally.once(f"Another command is writing to {self._out}, so the two share.")
            return None
        if not held.is_locked:
            self.tally.once(f"{self._out} cannot be locked, so give it one command at a time.")
        with ExitStack() as unless_taken:
            unless_taken.enter_context(held)
            record = Record(held.path)
            if not is_finished(record.last_event()):
                unless_taken.pop_all()
                return Taken(episode, record, held)
        self.tally.found(episode)
        return None

    def services(self, taken: Taken) -> Services:
        episode, record, _ = taken
        others = self._earlier.get(family(record.path.name), []) if episode.config.models() else []
        events = (e for path in others if path != record.path for e in Record(path).events())
        return Services(record, self.shared, [e for e in events if e["event"] == "call"])

    def _next(self, kind: Kind, player: Hashable) -> Episode | None:
        """A player keeps to its world, and then takes one that nobody else has compiled."""
        if not (lanes := self._lanes[kind]):
            waiting = self._elsewhere[kind]
            return waiting.popleft()[1] if waiting and waiting[0][0] <= time.monotonic() else None
        if (world := self._worlds.get(player)) not in lanes:
            players = list(self._worlds.values())
            world = next((name for name in lanes if name not in players), None) or max(
                lanes, key=lambda name: len(lanes[name]) / (1 + players.count(name))
            )
            self._worlds[player] = world
        episode = lanes[world].popleft()
        if not lanes[world]:
            del lanes[world]
        return episode
