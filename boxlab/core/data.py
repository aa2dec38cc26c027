"""Measurements as plain numbers: what modellers see of a world or of a user's table."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Kind: TypeAlias = Literal["real", "count", "binary", "category"]
Role: TypeAlias = Literal["", "group", "time", "offset"]


@dataclass(frozen=True)
class Column:
    """One input or outcome. Its name and levels are arbitrary text, never code.

    - `real`: any number.
    - `count`: a whole number, at least 0.
    - `binary`: either `low` or `high`, which are 0 and 1 unless given.
    - `category`: an index into `levels`.

    For an outcome, `low` and `high` are hard limits. For an input, they are the range in which
    predictions will be asked for. None means that nothing is known.

    An input may have a `role`. A `group` is a category whose levels are a sample, such as subjects.
    Along `time`, new rows come later. The outcome is in proportion to a positive `offset`.
    """

    name: str
    kind: Kind = "real"
    low: float | None = None
    high: float | None = None
    levels: tuple[str, ...] = ()
    role: Role = ""
    dates: bool = False  # its values are days since 1970-01-01

    def __post_init__(self) -> None:
        if self.kind == "binary" and (self.low is None or self.high is None):
            object.__setattr__(self, "low", 0)
            object.__setattr__(self, "high", 1)


@dataclass(frozen=True, eq=False)
class Dataset:
    """One row per measurement. There may be no rows.

    All is finite, but for a gap in an input, which is NaN. So is a label that no fitted row had.
    """

    inputs: tuple[Column, ...]
    outcomes: tuple[Column, ...]
    x: Floats  # (rows, inputs)
    y: Floats  # (rows, outcomes)
    description: str = ""  # what is known of the system, in words
    censored: Floats | None = None  # as `y`: 1 where the truth is above it, -1 below, and else 0

    def __len__(self) -> int:
        return len(self.x)

    @property
    def sides(self) -> Floats:
        """`censored`, with zeros where nothing is."""
        return np.zeros(self.y.shape) if self.censored is None else self.censored

    def rows(self, which: Any) -> "Dataset":
        censored = None if self.censored is None else self.censored[which]
        return replace(self, x=self.x[which], y=self.y[which], censored=censored)

    def alone(self, place: int) -> "Dataset":
        """With only this outcome."""
        censored = None if self.censored is None else self.censored[:, [place]]
        outcomes = (self.outcomes[place],)
        return replace(self, outcomes=outcomes, y=self.y[:, [place]], censored=censored)
