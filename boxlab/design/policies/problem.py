"""What a model-informed policy is, and what it may know."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache, partial, wraps
from typing import Any, TypeVar

import numpy as np

from boxlab.core.agent import FINISHED, Briefing, Designer
from boxlab.core.data import Floats
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief
from boxlab.design.eig.sampled import Aim
from boxlab.errors import ImpossibleObservation, Unsupported, warn
from boxlab.inference import smc
from boxlab.model.program import Program
from boxlab.model.world import World, program_of

_REMEMBERED_NUMBERS = 2**25  # in all the posteriors that are kept
_BUFFER_ROWS = 4096  # of each posterior
_REMEMBERED_DECISIONS = 2**14

Method = TypeVar("Method", bound=Callable[..., Any])


class History(tuple[Observation, ...]):
    """Observations that can be the key of a cache."""

    def __hash__(self) -> int:
        return hash(tuple((seen.inputs, seen.outcome) for seen in self))

    @property
    def designs(self) -> list[Design]:
        return [seen.design for seen in self]


@dataclass(frozen=True, eq=False)
class Problem:
    """To spend `steps` experiments in a world. It never holds the drawn latents.

    With a `cost`, policies seek the most information within the `budget`, or if there is none, for
    each unit of cost.
    """

    world: World
    space: Space
    steps: int
    seed: int
    aim: Aim = field(default_factory=Aim)
    cost: Callable[[Design], float] | None = None
    budget: float = math.inf

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def program(self) -> Program:
        return program_of(self.world)

    @cached_property
    def chosen(self) -> tuple[str, ...] | None:
        """The latents that are aimed at, unless the aim is no function of their own coordinates."""
        names, target = self.program.latent_names, self.aim.target
        if target is None:
            return names
        chosen = set(target.reveals)
        if not chosen or any(self.program.parents[n] & set(names) - chosen for n in chosen):
            return None
        return tuple(name for name in names if name in chosen)

    def posterior(self, history: History) -> Belief:
        """It is remembered, so that histories share their beginnings. Do not add to it."""
        for length in range(0, len(history), 100):  # keeps the recursion shallow
            self._remembered(History(history[:length]))
        return self._remembered(history)

    def tables(self, history: Sequence[Observation]) -> list[smc.History]:
        """One for each factor, all of one size."""
        inputs = np.zeros((self.steps, len(self.space.columns)))
        outcomes = np.zeros((self.program.num_factors, self.steps, self.program.outcome_size))
        for row, seen in enumerate(history):
            inputs[row], outcomes[:, row] = (
                seen.inputs,
                np.split(np.array(seen.outcome), len(outcomes)),
            )
        parts: list[Any] = [(inputs, each, np.int64(len(history))) for each in outcomes]
        return [smc.History(*part) for part in parts]

    def informative(self, history: Sequence[Observation]) -> list[Observation]:
        """The repeat of a fixed outcome is not."""
        if self.world.fixed_outcomes:
            return list({self.space.format(seen.design): seen for seen in history}.values())
        return list(history)

    def worth(self, gains: Floats, designs: Sequence[Design], before: Sequence[Design]) -> Floats:
        """Gains by design on the last axis, for each unit of cost. The useless ones come last."""
        is_useless = np.isnan(gains)
        if self.world.fixed_outcomes:
            spent = set(map(self.space.format, before))
            is_useless |= [self.space.format(design) in spent for design in designs]
        if self.cost:
            costs, left = np.array(list(map(self.cost, designs))), self.left(before)
            is_useless |= costs > left
            # Steps run out too, so under a budget each uses up at least its share of what is left.
            share = left / max(self.steps - len(before), 1) if left < math.inf else 0.0
            gains = gains / np.maximum(costs, share)
        return np.where(is_useless, -np.inf, gains)

    def left(self, designs: Sequence[Design]) -> float:
        """Of the budget, with a margin for the rounding of sums."""
        return self.budget * (1 + 1e-9) - sum(map(self.cost, designs)) if self.cost else math.inf

    @cached_property
    def _remembered(self) -> Callable[[History], Belief]:
        program = self.program
        numbers = self.world.num_particles * (3 * program.dim + 4)
        numbers += _BUFFER_ROWS * (len(program.inputs) + program.outcome_size)
        count = _REMEMBERED_NUMBERS // (numbers * program.num_factors)
        return lru_cache(max(self.steps + 1, count))(self._updated)

    def _updated(self, history: History) -> Belief:
        if not history:
            return Belief(self.world, self.space, self.seed)
        before = self._remembered(History(history[:-1]))
        after = before.branch(0)
        try:
            after.observe(history[-1])
            after.sampler.replicate(0)
        except ImpossibleObservation:
            warn("The assumed model cannot explain an outcome, so its posterior leaves it out.")
            after = before.branch(0)
            after.space = before.space.after(history[-1])
        return after


def inputs_of(space: Space, designs: Sequence[Design]) -> Floats:
    return np.reshape(list(map(space.inputs, designs)), (len(designs), len(space.columns)))


@dataclass(frozen=True)
class StudyBriefing(Briefing):
    """Of one among many rollouts, which share their problem and all that is prepared for it."""

    problem: Problem | None = None


class Policy(Designer):
    """A designer that knows the model, and whose next design depends on the history alone."""

    model_informed = True
    problem: Problem
    caches: dict[str, Callable[[History], Any]]  # see `remembered`

    def begin(self, briefing: Briefing) -> None:
        if isinstance(briefing, StudyBriefing) and briefing.problem:
            self.take_on(briefing.problem)
        elif belief := briefing.belief:
            aim = Aim(belief.world.target(briefing.target) if briefing.target else None)
            self.take_on(Problem(belief.world, belief.space, briefing.budget, belief.seed, aim))
        else:
            raise Unsupported("This designer needs the true model: a world with a NumPyro program.")

    def take_on(self, problem: Problem) -> None:
        if problem is not vars(self).get("problem"):
            self.problem, self.caches = problem, {}
            if problem.steps:
                self.prepare()

    def prepare(self) -> None:
        """Whatever is done once for a problem."""

    @abstractmethod
    def decide(self, history: History) -> Design: ...

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        history = History(observations)
        design = self.decide(history)
        return design if self.problem.left([*history.designs, design]) >= 0 else FINISHED

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"caches": {}}


def remembered(method: Method) -> Method:
    """A policy's method of the history, with a cache that lasts as long as its problem."""

    @wraps(method)
    def recall(policy: Policy, history: History) -> Any:
        if (name := method.__name__) not in policy.caches:
            policy.caches[name] = lru_cache(_REMEMBERED_DECISIONS)(partial(method, policy))
        return policy.caches[name](history)

    return recall  # type: ignore[return-value]
