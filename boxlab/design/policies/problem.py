"""What a policy is, and what it may know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design, Observation, Space
from boxlab.errors import ImpossibleObservation, warn
from boxlab.inference.sampler import Sampler
from boxlab.inference.smc import History
from boxlab.model.program import Program
from boxlab.model.world import World, program_of

Policy: TypeAlias = Callable[[Sequence[Observation], np.random.Generator], Design]
Rows: TypeAlias = tuple[tuple[tuple[float, ...], tuple[float, ...]], ...]  # inputs, outcome

_REMEMBERED_NUMBERS = 2**25  # in all the posteriors that are kept


@dataclass(frozen=True)
class Problem:
    """To spend `steps` experiments in a world. It never holds the drawn latents."""

    world: World
    space: Space
    steps: int
    seed: int

    @cached_property
    def program(self) -> Program:
        return program_of(self.world)

    def posterior(self, rows: Rows) -> Sampler:
        """It is remembered, so that histories share their beginnings. Do not add to it."""
        for length in range(0, len(rows), 100):  # keeps the recursion shallow
            self._remembered(rows[:length])
        return self._remembered(rows)

    def histories(self, rows: Rows) -> list[History]:
        """One for each factor."""
        sampler = self._prior()
        for row in rows:
            sampler.observe(*row, check=False)
        return [sampler.history(len(rows), f) for f in np.arange(self.program.num_factors)]

    @cached_property
    def _remembered(self) -> Callable[[Rows], Sampler]:
        numbers = self.world.num_particles * (3 * self.program.dim + 4) * self.program.num_factors
        return lru_cache(max(self.steps + 1, _REMEMBERED_NUMBERS // numbers))(self._updated)

    def _prior(self) -> Sampler:
        return Sampler(self.program, self.seed, self.world.num_particles, self.steps)

    def _updated(self, rows: Rows) -> Sampler:
        if not rows:
            return self._prior()
        before = self._remembered(rows[:-1])
        after = before.branch(0)
        after.observe(*rows[-1], check=False)
        try:
            after.replicate(0)
        except ImpossibleObservation:
            warn("The assumed model cannot explain an outcome, so its posterior leaves it out.")
            return before
        return after

    def rows(self, history: Sequence[Observation]) -> Rows:
        """The observations that count: the repeat of a fixed outcome does not."""
        if self.world.fixed_outcomes:
            history = list({self.space.format(seen.design): seen for seen in history}.values())
        return tuple((seen.inputs, seen.outcome) for seen in history)

    def inputs(self, designs: Sequence[Design]) -> Floats:
        rows = [self.space.inputs(design) for design in designs]
        return np.reshape(rows, (len(designs), len(self.space.columns)))

    def spent(self, designs: Sequence[Design]) -> frozenset[str]:
        """The names of the designs that would teach nothing, once `designs` have been run."""
        return frozenset(map(self.space.format, designs if self.world.fixed_outcomes else ()))

    def without_spent(
        self, values: Floats, designs: Sequence[Design], spent: frozenset[str]
    ) -> Floats:
        """Scores by design on the last axis, with the spent and the undefined put last."""
        is_useless = np.isnan(values)
        if spent:
            is_useless |= [self.space.format(design) in spent for design in designs]
        return np.where(is_useless, -np.inf, values)


def random_policy(problem: Problem) -> Policy:
    return lambda history, rng: problem.space.sample(rng)


def fixed_policy(designs: Sequence[Design]) -> Policy:
    return lambda history, rng: designs[len(history)]
