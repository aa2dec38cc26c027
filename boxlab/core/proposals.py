"""The contract for anything that writes PyMC programs for the Apprentice."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boxlab.core.criticism import Criticism
from boxlab.core.data import Dataset


@dataclass(frozen=True)
class Proposal:
    """PyMC source with a function `build(data)`, where `data` maps column names to arrays."""

    source: str
    summary: str  # one line for a table
    change: str = ""  # what it changes in the best program so far, and why


@dataclass(frozen=True)
class Screening:
    """A cheap score that chooses what to sample. It is never ranked against an elpd."""

    score: float  # -inf if the program failed; 0 if there are no data
    error: str | None = None


@dataclass(frozen=True)
class Scored:
    proposal: Proposal
    elpd_loo: float | None


@dataclass(frozen=True, eq=False)
class Round:
    """What a proposer is told. Rounds are numbered from 0, which starts a new search."""

    number: int
    data: Dataset
    seed: int
    best: Sequence[Scored]  # the programs sampled so far, best first
    criticism: Criticism | None  # of the first of them
    screen: Callable[[Proposal], Screening]
    wanted: int  # the most programs that will be sampled


class Proposer(ABC):
    """Its constructor's arguments are its config keys."""

    joint = True  # whether one program covers all outcomes; if not, each gets a search of its own

    @abstractmethod
    def propose(self, round: Round) -> Sequence[Proposal]:
        """Programs worth sampling, most promising first. None ends the search."""
