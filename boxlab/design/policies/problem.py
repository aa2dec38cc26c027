"""What a policy is, and what it may know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design, Observation, Space
from boxlab.design.policies.posteriors import Posteriors, Rows
from boxlab.model.program import Program
from boxlab.model.world import World, program_of

Policy: TypeAlias = Callable[[Sequence[Observation], np.random.Generator], Design]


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

    @cached_property
    def posteriors(self) -> Posteriors:
        return Posteriors(self.program, self.world.num_particles, self.steps, self.seed)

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
