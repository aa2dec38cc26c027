"""Samples gathered by subject, and the posterior of a program with random effects."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import cast

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Space
from boxlab.errors import ImpossibleObservation, Unsupported
from boxlab.inference import smc
from boxlab.inference.density import Density, latents_at, sorted_rows
from boxlab.inference.sampler import Sampler
from boxlab.inference.table import TableFit
from boxlab.model.cubature import Rule
from boxlab.model.marginal import Marginal
from boxlab.model.program import Program
from boxlab.model.refinement import TOLERANCE, TRIALS

Label = str | None  # None is a subject that has no other sample

_ROUGH = Rule(steps=12, order=2)
_THOROUGH = Rule(points=1024)
_WITNESS = Rule(starts=0, points=16)
_ROUGH_ERROR = 0.2  # in a subject's log-density, up to which a rule still finds the posterior


def label_of(space: Space, design: Design) -> Label:
    return next((design[name] for name in space.groups if name in design), None)


def gathered(labels: Sequence[Label]) -> list[list[int]]:
    """Each subject's places among the labels, in the order in which the subjects first appear."""
    subjects: dict[object, list[int]] = {}
    for place, label in enumerate(labels):
        subjects.setdefault(place if label is None else label, []).append(place)
    return list(subjects.values())


def new_labels(taken: Container[object]) -> Iterator[str]:
    """For subjects that have not been measured."""
    return itertools.filterfalse(taken.__contains__, map("new {}".format, itertools.count(1)))


def places(space: Space, designs: Sequence[Design]) -> list[tuple[int, int]]:
    """Each design's row among a plan's units, and its place among that unit's samples."""
    subjects = gathered([label_of(space, design) for design in designs])
    found = {i: (row, k) for row, own in enumerate(subjects) for k, i in enumerate(own)}
    return [found[place] for place in range(len(designs))]


def bucket(count: int) -> int:
    """0, 1, 2, 4, 8, 12, 16, 24, 32, 48 and so on: each capacity compiles anew."""
    power = 1 << (count - 1).bit_length() if count else 0
    return power * 3 // 4 if 8 < count <= power * 3 // 4 else power


def _rule_of(density: Density) -> Rule:
    return cast(Marginal, density.program).rule


class SubjectSampler(Sampler):
    """Its rows are samples. A new one changes its subject's term, so measurements make a table.

    A rough rule finds the posterior. The rule that weighs it is tested on the data, at its draws.
    """

    program: Marginal
    witness_floor = -1e6  # their rule does not look for a subject's effects

    def __init__(self, program: Marginal, seed: int, size: int) -> None:
        super().__init__(program, seed, size)
        self._labels: tuple[Label, ...] = ()
        self._checked: dict[object, Rule] = {}

    def observe(
        self, inputs: Sequence[float], outcome: Sequence[float], check: bool, label: Label = None
    ) -> None:
        self._labels = (*self._labels[: len(self)], label)
        super().observe(inputs, outcome, check)
        if not check and (self.num_measured or self._is_grouped):
            self._start_table(len(self), {})
        self._checked = {}

    def history(self, length: int, factor: np.int64) -> smc.History:
        if self._is_grouped:
            raise Unsupported("This takes each row as independent, but rows share a subject.")
        return super().history(length, factor)

    def density(self, rows: slice, factor: int, program: Program | None = None) -> Density:
        """Of the subjects that have these rows."""
        rule = _rule_of(self.table(factor).density) if self.table_length else self.program.rule
        return Density(*self._measured(cast(Marginal, program or self.program), rows, rule), factor)

    def units(
        self, inputs: Floats, labels: Sequence[Label], apart: bool, checked: bool
    ) -> tuple[Marginal, Floats]:
        """As `WorldPosterior.units`, or with each sample `apart` from the others."""
        subjects = [[place] for place in range(len(labels))] if apart else gathered(labels)
        seen = {self._labels[own[0]]: own for own in gathered(self._labels[: len(self)])}
        earlier = [
            [] if labels[own[0]] is None else seen.get(labels[own[0]], []) for own in subjects
        ]
        program, rows = self._packed([inputs[own] for own in subjects], earlier, _ROUGH)
        if not checked or not len(rows):
            return program, rows
        distinct = np.unique(rows, axis=0)
        if (key := (program, distinct.tobytes())) not in self._checked:
            run = self.replicate(0)[0]
            draws = run.resampled[:: self.size // TRIALS]
            latents = {name: np.asarray(v)[draws] for name, v in run.particles.latents.items()}
            self._checked[key] = program.rule_for(latents, distinct)
        return self.program.packed(program.capacity, program.earlier, self._checked[key]), rows

    def in_turn(
        self, inputs: Floats, outcomes: Floats, labels: Sequence[Label]
    ) -> tuple[Marginal, Floats]:
        """Each sample given its subject's earlier ones: under the model they are independent."""
        subjects = gathered(labels)
        rule = _rule_of(self.table(0).searched) if self.table_length else self.program.rule
        program = self.program.packed(1, bucket(max(map(len, subjects)) - 1), rule)
        rows = {
            place: program.row(inputs[[place]], inputs[own[:k]], outcomes[own[:k]])
            for own in subjects
            for k, place in enumerate(own)
        }
        return program, np.array([rows[place] for place in range(len(labels))])

    @property
    def _is_grouped(self) -> bool:
        return any(label is not None for label in self._labels[: len(self)])

    def _follow(self) -> bool:
        return False

    def _added(self, length: int, factor: int) -> Density:
        rows = slice(self._witnessed, length)
        least = 1 if self._labels[-1] is None else 8  # so that a growing subject seldom compiles
        return Density(*self._measured(self.program, rows, _WITNESS, least), factor)

    def _fit(self, length: int, factor: int, known: smc.State | None = None) -> TableFit:
        def fit(rule: Rule) -> TableFit:
            density = Density(*self._measured(self.program, slice(length), rule), factor)
            return TableFit(density, self.size, subseed(self.seed, factor))

        try:
            table = fit(rule := self._nested(_ROUGH))
        except ImpossibleObservation:  # a few nodes may all miss a narrow support
            table = fit(rule := self._nested(_THOROUGH))
        program, rows, outcomes = self._measured(self.program, slice(length), rule)
        both = sorted_rows(np.hstack([rows, outcomes]))[0]
        for _ in range(2):
            latents = latents_at(self.program, table.draws.T, np.int64(factor))
            trials = program.trials(latents, *np.hsplit(both, [rows.shape[1]]))
            # The evidence sums every subject's error.
            fine = trials.cheapest(TOLERANCE / 2)
            if (error := trials.error(rule)) < _ROUGH_ERROR or rule == fine:
                break
            table = fit(rule := fine)
        if rule != fine and (
            error > trials.allowed(rule, TOLERANCE / 2) or rule.inner != fine.inner
        ):
            table.refine(Density(*self._measured(self.program, slice(length), fine), factor))
        return table

    def _nested(self, rule: Rule) -> Rule:
        """With a rule for each sample's own effects, if the model has both kinds."""
        if rule.inner or not self.program.rule.inner:
            return rule
        return rule._replace(inner=self.program.rule.inner if rule.starts else rule)

    def _measured(
        self, program: Marginal, rows: slice, rule: Rule, least: int = 1
    ) -> tuple[Marginal, Floats, Floats]:
        """A program, and its inputs and outcome for each subject that has one of the rows."""
        start, stop = rows.start or 0, rows.stop
        subjects = [own for own in gathered(self._labels[:stop]) if own[-1] >= start]
        program = program.packed(bucket(max([least, *map(len, subjects)])), 0, self._nested(rule))
        inputs = np.zeros((len(subjects), len(program.inputs)))
        outcomes = np.zeros((len(subjects), program.outcome_size))
        for row, own in enumerate(subjects):
            x, y = self._samples(own)
            inputs[row], outcomes[row, : y.size] = program.row(x, x[:0], y[:0]), y.ravel()
        return program, inputs, outcomes

    def _packed(
        self, inputs: Sequence[Floats], earlier: Sequence[Sequence[int]], rule: Rule
    ) -> tuple[Marginal, Floats]:
        sizes = (bucket(max(map(len, each), default=0)) for each in (inputs, earlier))
        program = self.program.packed(max(next(sizes), 1), next(sizes), self._nested(rule))
        rows = [program.row(x, *self._samples(old)) for x, old in zip(inputs, earlier, strict=True)]
        return program, np.reshape(rows, (len(rows), len(program.inputs)))

    def _samples(self, own: Sequence[int]) -> tuple[Floats, Floats]:
        """Inputs and outcomes, in an order that does not depend on how they were told."""
        x, y = self._inputs[list(own)], self._outcomes[0, list(own)]
        order = np.lexsort(np.hstack([x, y]).T)
        return x[order], y[order]
