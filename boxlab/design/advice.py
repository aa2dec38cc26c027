"""What a `Lab` recommends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from boxlab.core.criticism import Finding


@dataclass(frozen=True)
class Candidate:
    """A design by name, with its EIG and standard error in nats."""

    design: dict[str, Any]
    eig: float
    stderr: float
    cost: float | None = None


@dataclass(frozen=True)
class Batch:
    """Designs to run together, with their joint EIG."""

    designs: Sequence[dict[str, Any]]
    eig: float
    stderr: float


@dataclass(frozen=True)
class Advice:
    """`candidates` are the given ones in their order, or else the best and its runners-up."""

    best: Candidate
    candidates: Sequence[Candidate]
    batch: Batch | None = None
    findings: Sequence[Finding] = ()  # where the data contradict the model that all this assumes
