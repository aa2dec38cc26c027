"""What a batch must obey."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Window:
    """So many runs, or samples of each subject, have `variable` from `low` to `high`."""

    variable: str
    low: float
    high: float
    runs: int


@dataclass(frozen=True, kw_only=True)
class Rules:
    replicates: int = 1  # each setting is run a multiple of this many times
    groups: int | None = None  # so many settings, or schedules of subjects, of equal size
    repeats: bool = True  # whether a setting may be chosen twice, its replicates aside
    spacing: Mapping[str, float] = field(default_factory=dict)  # the least, by variable
    windows: Sequence[Window] = ()
    budget: float | None = None  # the most that all runs may cost; there may then be fewer
    # Under `per_group`: the runs are dealt evenly to so many new subjects.
    subjects: int | None = None
    per_subject: Sequence[str] = ()  # variables, such as a dose, that a subject's samples share
