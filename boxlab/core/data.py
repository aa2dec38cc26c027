"""Measurements as plain numbers: what modellers see of a world or of a user's table."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Kind: TypeAlias = Literal["real", "count", "binary", "category"]


@dataclass(frozen=True)
class Column:
    """One input or outcome. Its name and levels are arbitrary text, never code.

    - `real`: any number.
    - `count`: a whole number, at least 0.
    - `binary`: either `low` or `high`, which are 0 and 1 unless given.
    - `category`: an index into `levels`.

    For an outcome, `low` and `high` are hard limits. For an input, they are the range in which
    predictions will be asked for. None means that nothing is known.
    """

    name: str
    kind: Kind = "real"
    low: float | None = None
    high: float | None = None
    levels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind == "binary" and (self.low is None or self.high is None):
            object.__setattr__(self, "low", 0)
            object.__setattr__(self, "high", 1)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Finite numbers, one row per measurement. There may be no rows."""

    inputs: tuple[Column, ...]
    outcomes: tuple[Column, ...]
    x: Floats  # (rows, inputs)
    y: Floats  # (rows, outcomes)
    description: str = ""  # what is known of the system, in words

    def __len__(self) -> int:
        return len(self.x)
