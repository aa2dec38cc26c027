"""Ways to choose experiments. Any of them combines with any way to model the data."""

from collections.abc import Sequence

import numpy as np

from boxlab import Briefing, Unsupported
from boxlab.core.agent import Designer
from boxlab.core.data import Floats
from boxlab.core.posterior import Posterior
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief
from boxlab.design.eig.draws import spread_draws
from boxlab.design.eig.fitted import Effort, Resolution, estimates_for
from boxlab.design.search import search

from .misspecification import discount, with_doubt
from .notebook import Entry, Notebook

CANDIDATES, FEWEST_CANDIDATES = 256, 48  # shared among the outcomes, where there is no search
QUESTIONS, TARGETS = 128, 32  # likely ones, drawn anew for each experiment, and those aimed at
LEAST_RISK = 0.1  # beside the mean: an answer that seems sure may be wrong
LEAST_DEFINED = 0.6  # the share of the draws that must answer a question, for it to be aimed at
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
        likely = rng.permutation(
            np.array(self.briefing.predict_at or list(map(space.inputs, _candidates(space, rng))))
        )[:QUESTIONS]
        if len(observations) < self._opening:
            designs = _candidates(space, rng)
            x = np.array(list(map(space.inputs, designs)))
            return designs[_best_cover(x, likely, [seen.inputs for seen in observations])]
        entry = self._notebook.for_design(observations)
        if not entry.pool.draw_count:
            raise Unsupported(f"The model {entry.pool.summary} has no posterior to design from.")
        pool, targets = with_doubt(entry.pool), None
        if not self.briefing.target:
            targets = _answerable(pool, self._targets(entry, likely, seed), seed)
        estimates = estimates_for(pool, targets, seed, EFFORT)

        def score(designs: Sequence[Design], rough: bool) -> Floats:
            """Always roughly: near their best, the gains differ less than the models may err."""
            x = np.array(list(map(space.inputs, designs)))
            gains = estimates.at(x, True)[:, 0]
            return gains if targets is None else gains * discount(x, entry.data, likely)

        # A search in many variables costs far more than the fit, and so does one in the sandbox.
        is_dear = space.dim > 2 or self._notebook.modeller.calls_per_fit
        count = max(CANDIDATES // len(self.briefing.outcomes), FEWEST_CANDIDATES)
        candidates = _candidates(space, rng)[:count] if is_dear else None
        return search(space, score, (), 1, seed, candidates, most_rounds=1)[0]

    def _targets(self, entry: Entry, likely: Floats, seed: int) -> Floats:
        """Drawn in proportion to their expected loss, of which a nat removes a fixed share."""
        assert self.briefing.metric is not None
        likely = likely[np.lexsort(likely.T)]  # so that the sample is stratified
        risks = entry.risks(likely, self.briefing.metric, seed)
        shares = np.cumsum(risks + LEAST_RISK * (risks.mean() or 1))
        return np.asarray(
            likely[shares.searchsorted((np.arange(TARGETS) + 0.5) / TARGETS * shares[-1])]
        )


def _answerable(pool: Posterior, targets: Floats, seed: int) -> Floats | None:
    """A few rows may all be positive in an input, and their models undefined where it is not."""
    outcomes = pool.simulate(targets, spread_draws(pool, EFFORT.rough.draws), seed)
    is_defined = np.isfinite(outcomes).all(axis=2).mean(axis=0) > LEAST_DEFINED
    return targets[is_defined] if is_defined.any() else None


def _candidates(space: Space, rng: np.random.Generator) -> list[Design]:
    if not (designs := space.choices()):
        points = rng.permutation(space.starting_points(CANDIDATES, rng))[: 2 * CANDIDATES]
        designs = list(filter(space.allows, map(space.from_unit, points)))
    designs = designs or [space.sample(rng) for _ in range(CANDIDATES)]
    return [designs[place] for place in rng.permutation(len(designs))[:CANDIDATES]]


def _best_cover(x: Floats, likely: Floats, tried: Sequence[Sequence[float]]) -> int:
    """The row after which the likely questions lie nearest to an experiment, in mean square."""
    scale = np.where(likely.std(axis=0) > 0, likely.std(axis=0), 1)
    points = np.vstack([x, *tried])
    squares = (((points[:, None] - likely) / scale) ** 2).sum(axis=2)
    now = squares[len(x) :].min(axis=0, initial=np.inf)
    return int(np.argmin(np.minimum(squares[: len(x)], now).sum(axis=1)))
