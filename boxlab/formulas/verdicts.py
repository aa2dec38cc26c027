"""What a comparison concludes, and its deadline."""

import time
from dataclasses import dataclass
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["equivalent", "different", "undecided"]
Point: TypeAlias = dict[str, float | complex]


@dataclass(frozen=True)
class Equivalence:
    """True only if the verdict is "equivalent". A "different" one has a counter-example."""

    verdict: Verdict
    reason: str
    counterexample: Point | None = None
    moved: tuple[tuple[str, float], ...] = ()  # each decimal that had to move, and where to

    def __bool__(self) -> bool:
        return self.verdict == "equivalent"


class OutOfTime(Exception):
    pass


class Deadline:
    """Checked between steps of bounded cost, so it needs no signal and works in any thread."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise OutOfTime
        return seconds

    def missed(self) -> Equivalence:
        return Equivalence("undecided", f"Time-out: no decision within {self.seconds:g} s.")
