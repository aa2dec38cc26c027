"""Chooses the next experiment, or a batch of them, for an inquiry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from boxlab.core.criticism import Finding
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Space
from boxlab.design.belief import precise_gain
from boxlab.design.eig.precision import InformationGain
from boxlab.design.inquiry import Inquiry
from boxlab.design.search import promising, search

_APART = 0.1  # of a variable's range: how far a runner-up must be from every better design


@dataclass(frozen=True)
class Planner:
    """Where there is a `cost`, designs are ranked by EIG for each unit of it."""

    inquiry: Inquiry
    cost: Callable[[Design], float | None]
    candidates: Sequence[Design] | None = None
    tolerance: float | None = None

    def gain(self, designs: Sequence[Design], given: Sequence[Design] = ()) -> InformationGain:
        if self.inquiry.is_plain and not given:
            belief = self.inquiry.first
            return belief.gain_at(np.array(list(map(belief.space.inputs, designs))), self.tolerance)
        # Each replicate of an expectation over futures is itself dozens of posteriors.
        replicates = range(6 if given or self.inquiry.aim.predict_at else 16)
        estimate = partial(self.inquiry.estimate, given=given)
        return precise_gain(estimate, designs, replicates, tolerance=self.tolerance)

    def best(self, given: Sequence[Design] = ()) -> Design:
        return self._search(given)[0]

    def shortlist(self, runners_up: int) -> list[Design]:
        """The best design, and the next best that are not mere neighbours of a better one."""
        designs = self._search(())
        return [designs[index] for index in apart(self.inquiry.first.space, designs, runners_up)]

    def batch(self, size: int) -> list[Design]:
        """Add the best design `size` times, then choose each member again given all the others."""
        members: list[Design] = []
        for _ in range(size):
            members.append(self.best(members))
            self.inquiry.forget_futures()
        for place in range(size - 1):
            others = members[:place] + members[place + 1 :]
            rivals = [members[place], self.best(others)]
            members[place] = rivals[int(np.argmax(self._score(rivals, False, others)))]
            self.inquiry.forget_futures()
        return members

    def joint_gain(self, members: Sequence[Design]) -> tuple[float, float]:
        """The batch's EIG and its standard error, by the chain rule."""
        terms = []
        for place, member in enumerate(members):
            terms.append(self.gain([member], members[:place]))
            self.inquiry.forget_futures()
        stderr = np.linalg.norm([term.stderr[0] for term in terms])
        return float(sum(term.value[0] for term in terms)), float(stderr)

    def per_cost(self, designs: Sequence[Design], values: Floats) -> Floats:
        return np.asarray(values / [self.cost(design) or 1.0 for design in designs])

    def _score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design]) -> Floats:
        return self.per_cost(designs, self.inquiry.estimate(designs, 0, rough, given)[:, 0])

    def _search(self, given: Sequence[Design]) -> list[Design]:
        belief = self.inquiry.first
        seed = subseed(belief.seed, belief.num_observations)
        draws = belief.sampler.draws().values()
        score = partial(self._score, given=given)
        designs = self.candidates or promising(belief.space, lambda some: score(some, True))
        return search(belief.space, score, draws, 1, seed, designs)


def apart(space: Space, designs: Sequence[Design], runners_up: int) -> list[int]:
    """The places of the first design, and of the next that are no neighbours of one chosen."""
    points = np.array([space.inputs(design) for design in designs])
    # Where the best value is tiny beside its range, neighbours are judged on a log scale.
    size = np.abs(points[0])
    is_tiny = (size > 0) & (size < np.ptp(points, axis=0) / 100)
    points[:, is_tiny] = np.arcsinh(points[:, is_tiny] / size[is_tiny])
    points /= np.maximum(np.ptp(points, axis=0), 1e-300)
    chosen = [0]
    for index, point in enumerate(points):
        if len(chosen) <= runners_up and np.abs(points[chosen] - point).max(axis=1).min() >= _APART:
            chosen.append(index)
    return chosen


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
