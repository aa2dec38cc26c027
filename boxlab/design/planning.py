"""The one greedy designer: the next experiment, or a batch of them, under any posterior."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from boxlab.core.criticism import Finding
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.inquiry import Inquiry
from boxlab.design.rules import Rules
from boxlab.design.search import apart, promising, search
from boxlab.progress import report

_RUNNERS_UP = 4


@dataclass(frozen=True)
class Candidate:
    """A design by name, with its EIG and standard error in nats."""

    design: dict[str, Any]
    eig: float
    stderr: float
    cost: float | None = None
    bounds: tuple[float, float] | None = None  # only where `eig` cannot be known


@dataclass(frozen=True)
class Batch:
    """Designs to run together, with their joint EIG."""

    designs: Sequence[dict[str, Any]]
    eig: float
    stderr: float
    bounds: tuple[float, float] | None = None
    cost: float | None = None
    sd: Mapping[str, Any] = field(default_factory=dict)  # as an `Evaluation` has it


@dataclass(frozen=True)
class Advice:
    """`candidates` are the given ones in their order, or else the best and its runners-up."""

    best: Candidate
    candidates: Sequence[Candidate]
    batch: Batch | None = None
    findings: Sequence[Finding] = ()  # where the data contradict the model that all this assumes
    notes: Sequence[str] = ()  # such as that an input does not matter
    interrupted: bool = False  # if so, it is the best that was tried, and its figures are rough


@dataclass
class Planner:
    """Where there is a `cost`, designs are ranked by EIG for each unit of it."""

    inquiry: Inquiry
    cost: Callable[[Design], float | None]
    candidates: Sequence[Design] | None = None
    tolerance: float | None = None
    rules: Rules = field(default_factory=Rules)
    # For `so_far`: whether each pass was rough, with its designs and rows; and the batch.
    _passes: list[tuple[bool, Sequence[Design], Floats]] = field(default_factory=list)
    _advice: Advice | None = None
    _members: tuple[list[Design], float, float] | None = None

    def advise(self, size: int, costs: Sequence[float] | None = None) -> Advice:
        """With a batch if `size` is above 1. `costs` are those of the candidates, to report."""
        designs = self.candidates
        if designs is None:
            ranked = self._search(())
            designs = [ranked[place] for place in apart(self.inquiry.space, ranked, _RUNNERS_UP)]

        def watch(places: Any, found: Floats) -> None:
            self._passes.append((False, [designs[place] for place in places], found))
            report(f"Refining the EIG of {len(places):,} design(s)")

        report(f"Scoring {len(designs):,} design(s)")
        gain = self.inquiry.gain(designs, self.tolerance, watch)
        prices = map(self.cost, designs) if costs is None else map(float, costs)
        rows = list(map(self._candidate, designs, gain.value, gain.stderr, prices))
        ranked = _by_worth(rows)
        self._advice = Advice(ranked[0], ranked if self.candidates is None else rows)
        if size > 1:
            members = self.batch(size)
            report("Scoring the batch")
            joint = self.inquiry.evaluate(members, self.tolerance)
            self._members = members, joint.eig, joint.stderr
        return Advice(ranked[0], self._advice.candidates, self._batch())

    def best(self) -> Design:
        return self._search(())[0]

    def batch(self, size: int) -> list[Design]:
        """Add the best design `size` times, then choose each member again given all the others."""
        options, members, total, variance = self._options(), list[Design](), 0.0, 0.0
        for place in range(size):
            report(f"Choosing experiment {place + 1} of {size}")
            best = self._search(members, options)[0]
            value, stderr = self._last_row(best)
            members, total, variance = [*members, best], total + value, variance + stderr**2
            self._members = members, total, variance**0.5
        for place in range(size - 1):
            report(f"Choosing experiment {place + 1} of {size} again")
            others = members[:place] + members[place + 1 :]
            rivals = [members[place], self._search(others, options)[0]]
            values = self.inquiry.score(rivals, False, others)[:, 0]
            if np.argmax(self._per_cost(rivals, values)):
                members = [*others[:place], rivals[1], *others[place:]]
                total += values[1] - values[0]
                self._members = members, total, variance**0.5
        return members

    def so_far(self) -> Advice | None:
        """The best that interrupted work has found, if it has scored any design."""
        if self._advice is not None:
            best, rows = self._advice.best, self._advice.candidates
            return Advice(best, rows, self._batch(), interrupted=True)
        space, tried = self.inquiry.space, {}
        for _, designs, found in [each for each in self._passes if not each[0]] or self._passes:
            for design, (value, stderr, *_) in zip(designs, found, strict=True):
                if np.isfinite(value) and space.allows(design):
                    row = self._candidate(design, max(value, 0), stderr, self.cost(design))
                    tried[space.format(design)] = row
        if not (ranked := _by_worth(tried.values())):
            return None
        places = apart(space, [space.read(row.design) for row in ranked], _RUNNERS_UP)
        return Advice(ranked[0], [ranked[i] for i in places], self._batch(), interrupted=True)

    def _options(self) -> Sequence[Design] | None:
        if not (most := self.inquiry.most_options):
            return self.candidates
        ranked, space = self._search(()), self.inquiry.searched
        if self.candidates is not None:
            return ranked[:most]
        # What is second-rate alone may best complete the others.
        points = space.starting_points(most // 8, np.random.default_rng(self.inquiry.seed))
        spread = filter(space.allows, map(space.from_unit, points))
        return list({space.format(d): d for d in (*ranked[: most // 4], *spread)}.values())

    def _search(
        self, given: Sequence[Design], among: Sequence[Design] | None = None
    ) -> list[Design]:
        inquiry, space = self.inquiry, self.inquiry.searched
        seed = subseed(inquiry.seed, inquiry.rows)
        score = partial(self._score, given=given)
        designs = among or self.candidates
        if designs is None and not inquiry.noise:
            designs = promising(space, lambda some: score(some, True))
        return search(
            space, score, inquiry.hints(), 1, seed, designs, inquiry.noise, inquiry.most_rounds
        )

    def _score(self, designs: Sequence[Design], rough: bool, given: Sequence[Design]) -> Floats:
        self._latest = designs, self.inquiry.score(designs, rough, given)
        if not given:
            self._passes.append((rough, *self._latest))
            report(f"Searching: {sum(len(each[1]) for each in self._passes):,} designs tried")
        return self._per_cost(designs, self._latest[1][:, 0])

    def _last_row(self, design: Design) -> tuple[float, float]:
        """Of a finalist in the latest search."""
        designs, found = self._latest
        value, stderr = found[designs.index(design), :2]
        return float(value), float(stderr)

    def _per_cost(self, designs: Sequence[Design], values: Floats) -> Floats:
        return np.asarray(values / [self.cost(design) or 1.0 for design in designs])

    def _candidate(
        self, design: Design, value: float, stderr: float, cost: float | None
    ) -> Candidate:
        return Candidate(self.inquiry.space.named(design), float(value), float(stderr), cost)

    def _batch(self) -> Batch | None:
        if self._members is None:
            return None
        members, value, stderr = self._members
        return Batch(list(map(self.inquiry.space.named, members)), float(value), float(stderr))


def _by_worth(rows: Iterable[Candidate]) -> list[Candidate]:
    return sorted(rows, key=lambda row: -row.eig / (row.cost or 1))
