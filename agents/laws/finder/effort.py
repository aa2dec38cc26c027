"""A budget of computation that is the same on a busy machine as on an idle one."""

import contextlib
import time
from collections.abc import Iterator

_WORK_SHARE = 0.5  # of the CPU seconds, so that only a far slower machine meets the backstop
_BACKSTOP_SHARE = 0.9


class Effort:
    """Counts work, in about the seconds that it takes. CPU time is only a backstop."""

    def __init__(self, seconds: float, whole: "Effort | None" = None) -> None:
        self.total, self.spent, self.was_cut_short = _WORK_SHARE * seconds, 0.0, False
        self._whole, self._seconds_left, self._since = whole, _BACKSTOP_SHARE * seconds, 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The clock runs only in here, as other episodes may use the thread in between."""
        self._since = time.thread_time()
        yield
        self._seconds_left -= time.thread_time() - self._since

    def spend(self, microseconds: float) -> None:
        self.spent += microseconds / 1e6
        if self._whole:
            self._whole.spend(microseconds)

    @property
    def remains(self) -> bool:
        if self.spent >= self.total:
            return False
        if self._whole:
            return self._whole.remains
        self.was_cut_short |= time.thread_time() - self._since > self._seconds_left
        return not self.was_cut_short

    def part(self, share: float) -> "Effort":
        """At most this share of the total. What it spends is spent here too."""
        return Effort(share * self.total / _WORK_SHARE, self)
