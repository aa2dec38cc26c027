"""The one designer: the next experiment, or a batch of them, under any posterior."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from boxlab.core.criticism import Finding
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.batch.batcher import Batcher
from boxlab.design.inquiry import Inquiry
from boxlab.design.rules import Rules
from boxlab.design.search import apart, search
from boxlab.design.smooth import smooth_objective
from boxlab.errors import InputError
from boxlab.progress import report

_RUNNERS_UP = 4
_LOOSE = 0.05  # the tolerance for a batch that was interrupted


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
    _batcher: Batcher | None = None
    _ranked: list[Design] | None = None

    def advise(self, size: int, costs: Sequence[float] | None = None) -> Advice:
        """With a batch if `size` is above 1 or there are rules. `costs` are the candidates'."""
        self._check(size)
        designs, tolerance = self.candidates, self.tolerance
        if designs is None:
            ranked, runners_up = self._search(), _RUNNERS_UP
            if self.rules.subjects:  # a lone sample is beside the point, and slow to score
                runners_up, tolerance = 0, max(tolerance or 0, _LOOSE / 2)
            designs = [ranked[place] for place in apart(self.inquiry.space, ranked, runners_up)]

        def watch(places: Any, found: Floats) -> None:
            self._passes.append((False, [designs[place] for place in places], found))
            report(f"Refining the EIG of {len(places):,} design(s)")

        report(f"Scoring {len(designs):,} design(s)")
        gain = self.inquiry.gain(designs, tolerance, watch)
        prices = map(self.cost, designs) if costs is None else map(float, costs)
        rows = list(map(self._candidate, designs, gain.value, gain.stderr, prices))
        rows = [replace(row, bounds=gain.bounds_of(place)) for place, row in enumerate(rows)]
        ranked = by_gain_per_cost(rows)
        self._advice = Advice(ranked[0], ranked if self.candidates is None else rows)
        if size == 1 and self.rules == Rules():
            return self._advice
        members = self.batch(size)
        report("Scoring the batch")
        return replace(self._advice, batch=self._scored(members, self.tolerance))

    def best(self) -> Design:
        return self._search()[0]

    def batch(self, size: int) -> list[Design]:
        """All the runs, with equal settings together. Further sizes reuse the work."""
        if size == 1 and self.rules == Rules():
            return [self.best()]
        self._check(size)
        if self._batcher is None:
            parts = self.inquiry, self.rules, self.cost, self.candidates
            self._batcher = Batcher(*parts, self._search)
        return self._batcher.batch(size)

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
        if not (ranked := by_gain_per_cost(tried.values())):
            return None
        places = apart(space, [space.read(row.design) for row in ranked], _RUNNERS_UP)
        return Advice(ranked[0], [ranked[i] for i in places], self._batch(), interrupted=True)

    def _check(self, size: int) -> None:
        if (most := self.inquiry.most_runs) and size > most:
            raise InputError(f"A plan of such runs may have at most {most}, not {size}.")
        self.rules.check(size, self.inquiry.space)

    def _search(self) -> list[Design]:
        if self._ranked is None:
            inquiry = self.inquiry
            self._ranked = search(
                inquiry.searched,
                self._score,
                inquiry.hints(),
                1,
                subseed(inquiry.seed, inquiry.rows),
                self.candidates,
                inquiry.noise,
                inquiry.most_rounds,
                smooth_objective(inquiry, self.cost),
            )
        return self._ranked

    def _score(self, designs: Sequence[Design], rough: bool) -> Floats:
        found = self.inquiry.score(designs, rough)
        self._passes.append((rough, designs, found))
        report(f"Searching: {sum(len(each[1]) for each in self._passes):,} designs tried")
        return np.asarray(found[:, 0] / [self.cost(design) or 1.0 for design in designs])

    def _candidate(
        self, design: Design, value: float, stderr: float, cost: float | None
    ) -> Candidate:
        return Candidate(self.inquiry.space.named(design), float(value), float(stderr), cost)

    def _batch(self) -> Batch | None:
        members = self._batcher and self._batcher.so_far()
        return self._scored(members, max(self.tolerance or 0, _LOOSE)) if members else None

    def _scored(self, members: Sequence[Design], tolerance: float | None) -> Batch:
        space, found = self.inquiry.space, self.inquiry.evaluate(members, tolerance)
        named = list(map(space.named, members))
        if space.groups:  # a cost is a function of the design variables alone
            members = [{n: v for n, v in run.items() if n not in space.groups} for run in named]
        costs = [self.cost(design) for design in members]
        cost = None if costs[0] is None else math.fsum(filter(None, costs))
        return Batch(named, float(found.eig), float(found.stderr), found.bounds, cost, found.sd)


def by_gain_per_cost(rows: Iterable[Candidate]) -> list[Candidate]:
    return sorted(rows, key=lambda row: -row.eig / (row.cost or 1))
