"""Plays designers against drawn truths, and scores their whole sequences."""

import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jax import Array

from boxlab.core.agent import FINISHED, Designer
from boxlab.core.data import Floats
from boxlab.core.seeds import Seeds, subseed
from boxlab.core.space import Design, Observation, Space
from boxlab.design.belief import Belief
from boxlab.design.policies.bounds import Bracket, Held, posterior_bracket, prior_bracket
from boxlab.design.policies.problem import History, Problem, StudyBriefing
from boxlab.design.policies.sampling import draw_truth, measure
from boxlab.errors import InputError, Unsupported

ATTEMPTS = 3  # at a valid design


class Mean(NamedTuple):
    """The standard error is NaN for a single term, or if a term is infinite."""

    value: float
    stderr: float

    @classmethod
    def of(cls, terms: Sequence[float]) -> "Mean":
        with np.errstate(invalid="ignore"):
            spread = np.std(terms, ddof=1) if len(terms) > 1 else np.nan
            return cls(float(np.mean(terms)), float(spread / np.sqrt(len(terms))))

    def __str__(self) -> str:
        return f"{self.value:.3f} ± {self.stderr:.3f}"


@dataclass(frozen=True)
class Rollout:
    history: tuple[Observation, ...]
    curves: Mapping[str, tuple[float, ...]]  # each bound, and any cost, after 0, 1, … steps
    seconds: tuple[float, ...] = field(compare=False)  # of each decision

    @property
    def terms(self) -> dict[str, float]:
        return {name: curve[-1] for name, curve in self.curves.items()}


@dataclass(frozen=True)
class Study:
    """A rollout depends on the seeds, the designer and its index alone, so a study can be resumed.

    Designers are told of the `assumed` problem. The `actual` one gives the outcomes and the scores.
    """

    assumed: Problem
    actual: Problem
    seeds: Seeds
    contrasts: int
    near_contrasts: int
    each_step: bool = True  # if not, sACE and sVNMC are NaN before the last

    def briefing(self, designer: Designer, index: int) -> StudyBriefing:
        problem = self.assumed
        world, space, target = problem.world, problem.space, problem.aim.target
        names = [
            name
            for name, each in world.targets().items()
            if target and each.question == target.question
        ]
        briefing = StudyBriefing(
            world.describe(space, include_prior=True),
            problem.steps,
            subseed(self.seeds.agent, index),
            space,
            inputs=space.columns,
            outcomes=world.outcomes(),
            metric=world.metric(),
            target=names[0] if names else None,
            fixed_outcomes=world.fixed_outcomes,
        )
        if not designer.model_informed:
            return briefing
        return replace(briefing, belief=Belief(world, space, problem.seed), problem=problem)

    def rollout(self, designer: Designer, index: int) -> Rollout:
        truth = draw_truth(self.actual.program, subseed(self.seeds.world, index))
        designer.begin(self.briefing(designer, index))
        history, seconds = self._play(designer, truth, index)
        curves = self._score(history, truth, index)
        rest = 0, self.actual.steps - len(history)  # after its end, a history learns no more
        whole = {name: np.pad(np.r_[0, curve], rest, "edge") for name, curve in curves.items()}
        return Rollout(tuple(history), {n: tuple(c.tolist()) for n, c in whole.items()}, seconds)

    def _play(
        self, designer: Designer, truth: Array, index: int
    ) -> tuple[History, tuple[float, ...]]:
        world, space, program = self.actual.world, self.actual.space, self.actual.program
        noise = subseed(self.seeds.noise, index)
        history, seconds = History(), []
        shown: tuple[Observation, ...] = ()  # copies, which a policy may edit
        first_steps: dict[str, int] = {}
        for step in range(self.actual.steps):
            started = time.perf_counter()
            design = _ask(designer, space, shown)
            seconds.append(time.perf_counter() - started)
            if design is FINISHED or self.actual.left([*history.designs, design]) < 0:
                break
            inputs, stream = space.inputs(design), step
            if world.fixed_outcomes:  # the same noise again, so the same outcome
                stream = first_steps.setdefault(space.format(design), step)
            outcome = np.asarray(measure(program, noise, stream, truth, np.array(inputs)))
            if not np.isfinite(outcome).all():
                raise InputError(f"The model's outcome is undefined at {space.format(design)}.")
            seen = Observation(
                design, world.report(design, outcome), inputs, tuple(outcome.tolist())
            )
            history, space = History((*history, seen)), space.after(seen)
            shown += (deepcopy(seen),)
        return history, tuple(seconds)

    def _score(self, history: History, truth: Array, index: int) -> dict[str, Floats]:
        """After each step. By the chain rule, I(chosen) = I(all) - I(the rest | chosen)."""
        problem, program = self.actual, self.actual.program
        rows = [problem.informative(history[: step + 1]) for step in range(len(history))]
        places = np.array([len(each) - 1 for each in rows], int)

        def far(held: Held) -> Bracket:
            tables = problem.tables(problem.informative(history))
            seed = subseed(self.seeds.questions, index, 0)
            lower, upper = prior_bracket(program, truth, tables, self.contrasts, seed, held)
            return Bracket(lower[places], upper[places])

        def near(held: Held) -> Bracket:
            found = np.full((2, len(history)), np.nan)
            for step in range(len(history))[0 if self.each_step else -1 :]:
                sampler = problem.posterior(History(history[: step + 1])).sampler
                seen = problem.tables(rows[step]), [run.state for run in sampler.replicate(0)]
                seed = subseed(self.seeds.questions, index, 1)
                found[:, step] = posterior_bracket(
                    program, truth, *seen, self.near_contrasts, seed, held
                )
            return Bracket(*found)

        curves: dict[str, Floats] = {}
        kinds = {("sPCE", "sNMC"): far} | ({("sACE", "sVNMC"): near} if self.near_contrasts else {})
        for names, bracket in kinds.items():
            found = bracket(())
            if problem.chosen and problem.chosen != program.latent_names:
                found = found.less(bracket(problem.chosen))
            curves |= dict(zip(names, found, strict=True))
        cost = problem.cost or problem.world.cost
        if cost(problem.space.example) is not None:
            curves["cost"] = np.cumsum(np.array(list(map(cost, history.designs)), float))
        return curves


def _ask(designer: Designer, space: Space, history: Sequence[Observation]) -> Design:
    """As in an episode, a designer is told why its design was refused, and may try again."""
    correction = None
    for _ in range(ATTEMPTS):
        if (proposal := designer.propose(history, correction)) is FINISHED:
            return FINISHED
        try:
            design = space.parse(proposal)
        except InputError as error:
            correction = str(error)
            continue
        if any(name in design for name in space.groups):
            raise Unsupported(
                "In a study each experiment is on a new subject. Leave the label out."
            )
        return design
    raise InputError(f"The policy chose {proposal!r} at step {len(history) + 1}. {correction}")
