"""Ways to choose experiments. Any of them combines with any way to model the data."""

from collections.abc import Sequence

import numpy as np

from boxlab import Briefing, Unsupported
from boxlab.core.agent import Designer
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief
from boxlab.design.eig.draws import pool_gain

from .notebook import Notebook

CANDIDATES = 32  # for each dimension of the space, up to four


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


class PoolDesigner(Designer):
    """Takes the candidate with the highest EIG about model and parameters together."""

    fits_to_design = True

    def __init__(self, notebook: Notebook, opening: int = 5) -> None:
        self._notebook, self._opening = notebook, opening

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._space = space_of(briefing)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        rng = np.random.default_rng(subseed(self.briefing.seed, len(observations)))
        designs = _candidates(self._space, rng)
        if self.briefing.fixed_outcomes:
            tried = {self._space.format(seen.design) for seen in observations}
            designs = [d for d in designs if self._space.format(d) not in tried] or designs
        x = np.array([self._space.inputs(design) for design in designs])
        if len(observations) < self._opening:
            return designs[_farthest(x, [seen.inputs for seen in observations])]
        pool = self._notebook.for_design(observations).pool
        return designs[int(np.argmax(pool_gain(pool, x, rng)))]


def _candidates(space: Space, rng: np.random.Generator) -> list[Design]:
    count = CANDIDATES * min(space.dim, 4)
    designs = space.choices() or [
        design
        for design in map(space.from_unit, space.starting_points(count, rng))
        if space.allows(design)
    ]
    designs = designs or [space.sample(rng) for _ in range(count)]
    return [designs[place] for place in rng.permutation(len(designs))[:count]]


def _farthest(x: Floats, tried: Sequence[Sequence[float]]) -> int:
    """The row nearest the centre at first, and then the one farthest from all that were tried."""
    scale = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    if not tried:
        return int(np.argmin(np.linalg.norm((x - x.mean(axis=0)) / scale, axis=1)))
    distances = np.linalg.norm((x[:, None] - np.array(tried)) / scale, axis=2)
    return int(np.argmax(distances.min(axis=1)))
