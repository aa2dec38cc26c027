"""One episode's hidden law, and the experiments on it. Agents never get these objects."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from boxlab.core.seeds import Seeds, subseed
from boxlab.errors import InputError
from boxlab.formulas import evaluate, faults
from boxlab.process.sandbox import SandboxError
from boxlab.suites.laws.counterfactual import Family
from boxlab.suites.laws.levels import Level, view_of
from boxlab.suites.laws.problems import Entry
from boxlab.suites.laws.simulator import FAULTS, Simulator, Table, count_rows, rows_of, valid_points

NO_FORMULA = "no formula"  # the answer of an agent that would rather be asked for predictions
TEST = "test_hypothesis"
_HELD_OUT = 200  # points at most, in each of the two sets


@dataclass(frozen=True)
class LawSetup:
    entry: Entry
    seed: int
    level: Level
    test_quota: int = 2
    noise: float = 0.0
    counterfactual: bool = False
    constant_tolerance: float = 0.05


class Bench:
    """`truth` and the tables of points are in the real names, and designs in the shown ones."""

    def __init__(self, setup: LawSetup) -> None:
        if setup.entry.problem is None:
            raise InputError(setup.entry.fault)
        self.setup, self.problem = setup, setup.entry.problem
        seeds, path = Seeds.split(setup.seed), ascii(self.problem.id).encode()
        self.view, self.real_names = view_of(
            self.problem, setup.level, subseed(seeds.world, 0, *path)
        )
        self._noise = np.random.default_rng(subseed(seeds.noise, *path))
        self.simulator = Simulator(self.problem)
        try:
            points = valid_points(self.simulator, subseed(seeds.questions, *path))
        except SandboxError as error:
            raise InputError(f"The code of problem {self.problem.id} cannot run. {error}") from None
        self.truth, self.family = self.problem.law, None
        if setup.counterfactual:
            usual = points.usual
            powered = [n for n, x in usual.items() if (x > 0).all() and (x != x.round()).any()]
            self.family = Family(self.truth, powered)
            rng = np.random.default_rng(subseed(seeds.world, 1, *path))
            self.truth = self.family.member(rng.standard_normal(self.family.size))
        self.grading = self._defined(points.grading)
        self.usual = rows_of(self._defined(points.usual), slice(_HELD_OUT))
        self.beyond = rows_of(self._defined(points.beyond), slice(_HELD_OUT))
        if not count_rows(self.usual):
            raise InputError("The law drawn at this seed has no valid input. Try another seed.")

    def table(self, *designs: Mapping[str, float]) -> Table:
        return {
            real: np.array([design[shown] for design in designs], float)
            for shown, real in self.real_names.items()
        }

    def exact(self, design: Mapping[str, float]) -> float | str:
        """The noise-free outcome, or a sentence that is the same for every problem."""
        row = self.table(design)
        try:
            (value,), (fault,) = self.simulator(row)
        except SandboxError:
            return "The simulator gave no result."
        if self.family and not fault:
            (value,), (fault,) = evaluate(self.truth, row), faults(self.truth, row)
        return FAULTS[fault] if fault else float(value)

    def measure(self, design: Mapping[str, float]) -> float | str:
        factor = float(np.exp(self.setup.noise * self._noise.standard_normal()))
        if isinstance(value := self.exact(design), str):
            return value
        return value * factor if np.isfinite(value * factor) else FAULTS["infinite"]

    def _defined(self, table: Table) -> Table:
        return rows_of(table, np.isfinite(evaluate(self.truth, table)))
