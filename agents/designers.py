"""Ways to choose experiments. Any of them combines with any way to model the data."""

from collections.abc import Sequence

import numpy as np

from boxlab import Briefing, Unsupported
from boxlab.core.agent import Designer
from boxlab.core.data import Floats
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief
from boxlab.design.eig.fitted import Effort, Resolution, estimates_for
from boxlab.design.search import search

from .notebook import Notebook

CANDIDATES, FEWEST_CANDIDATES = 256, 48  # shared among the outcomes, where there is no search
TARGETS = 32  # of the goal's likely questions, drawn anew for each experiment
EFFORT = Effort(rough=Resolution(draws=256, repeats=4, strata=10), rough_rows=CANDIDATES)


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
    """Takes the design with the highest EIG about the goal's predictions, under its own models.

    Where the goal is an estimate, the EIG is about model and parameters together.
    """

    fits_to_design = True

    def __init__(self, notebook: Notebook, opening: int = 5) -> None:
        self._notebook, self._opening = notebook, opening

    def begin(self, briefing: Briefing) -> None:
        super().begin(briefing)
        self._space = space_of(briefing)

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        seed, space = subseed(self.briefing.seed, len(observations)), self._space
        rng = np.random.default_rng(seed)
        if self.briefing.fixed_outcomes:
            untried = space.without(seen.design for seen in observations)
            if untried.choices() == []:  # nothing is left to learn
                return space.sample(rng)
            space = untried
        if len(observations) < self._opening:
            designs = _candidates(space, rng)
            x = np.array(list(map(space.inputs, designs)))
            return designs[_farthest(x, [seen.inputs for seen in observations])]
        pool = self._notebook.for_design(observations).pool
        if not pool.draw_count:
            raise Unsupported(f"The model {pool.summary} has no posterior to design from.")
        estimates = estimates_for(pool, self._targets(rng), seed, EFFORT)

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            """Always roughly: near their best, the gains differ less than the models may err."""
            return estimates.at(np.array(list(map(space.inputs, designs))), True)[:, 0]

        # A search in many variables costs far more than the fit, and so does one in the sandbox.
        is_dear = space.dim > 2 or self._notebook.modeller.calls_per_fit
        count = max(CANDIDATES // len(self.briefing.outcomes), FEWEST_CANDIDATES)
        candidates = _candidates(space, rng)[:count] if is_dear else None
        return search(space, score, (), 1, seed, candidates, most_rounds=1)[0]

    def _targets(self, rng: np.random.Generator) -> Floats | None:
        if self.briefing.target is not None:
            return None
        space = self._space
        likely = self.briefing.predict_at or list(map(space.inputs, _candidates(space, rng)))
        return rng.permutation(np.array(likely))[:TARGETS]


def _candidates(space: Space, rng: np.random.Generator) -> list[Design]:
    if not (designs := space.choices()):
        points = rng.permutation(space.starting_points(CANDIDATES, rng))[: 2 * CANDIDATES]
        designs = list(filter(space.allows, map(space.from_unit, points)))
    designs = designs or [space.sample(rng) for _ in range(CANDIDATES)]
    return [designs[place] for place in rng.permutation(len(designs))[:CANDIDATES]]


def _farthest(x: Floats, tried: Sequence[Sequence[float]]) -> int:
    """The row nearest the centre at first, and then the one farthest from all that were tried."""
    scale = np.where(np.ptp(x, axis=0) > 0, np.ptp(x, axis=0), 1)
    if not tried:
        return int(np.argmin(np.linalg.norm((x - x.mean(axis=0)) / scale, axis=1)))
    distances = np.linalg.norm((x[:, None] - np.array(tried)) / scale, axis=2)
    return int(np.argmax(distances.min(axis=1)))
