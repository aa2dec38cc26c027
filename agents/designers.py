"""Ways to choose experiments. Any of them combines with any way to model the data."""

from collections.abc import Sequence

import numpy as np

from boxlab import Briefing, Unsupported
from boxlab.core.agent import Designer
from boxlab.core.space import Observation, Space
from boxlab.design.belief import Belief


class RandomDesigner(Designer):
    """Draws from the design box. At one seed, all agents that use it make the same experiments."""

    def begin(self, briefing: Briefing) -> None:
        self._space = space_of(briefing)
        self._rng = np.random.default_rng(briefing.seed)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return self._space.sample(self._rng)


class GreedyDesigner(Designer):
    """Takes the design with the highest EIG about the goal's target, under the true model."""

    model_informed = True

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        return belief_after(self.briefing, observations).best_design(self.briefing.target)


def space_of(briefing: Briefing) -> Space:
    if briefing.space is None or briefing.metric is None:
        raise Unsupported(
            "This agent works on numbers, but a hand-written world or goal gives only text. "
            "Use a hand-written agent, or write the world as a boxlab.World."
        )
    return briefing.space


def belief_after(briefing: Briefing, observations: Sequence[Observation]) -> Belief:
    if briefing.belief is None:
        raise Unsupported("This agent needs the true model, but this world has no NumPyro program.")
    briefing.belief.catch_up(observations)
    return briefing.belief
