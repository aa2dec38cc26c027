"""The contract for anything that writes PyMC programs for the Apprentice."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boxlab.core.criticism import Criticism
from boxlab.core.data import Column, Dataset
from boxlab.errors import Unsupported


@dataclass(frozen=True)
class Proposal:
    """PyMC source with a function `build(data)`, where `data` maps column names to arrays.

    A language model's whole reply will do, and so will other usual forms of script.
    """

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
    trusted = False  # whether its programs are boxlab's own, and so need no checks
    reads_description = False  # whether its programs can name what the description names

    def check(self, inputs: Sequence[Column], outcomes: Sequence[Column]) -> None:  # noqa: B027
        """Raise `Unsupported`, saying why, if it cannot write programs for these columns."""

    @abstractmethod
    def propose(self, round: Round) -> Sequence[Proposal]:
        """Programs worth sampling, most promising first. None ends the search."""

    def join(self, proposals: Sequence[Proposal]) -> Proposal:
        """Unless `joint`: one program from one for each outcome, whose names gain `_1`, `_2`..."""
        raise Unsupported(f"{type(self).__name__} cannot join the programs of several outcomes.")
