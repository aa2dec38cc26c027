"""Predict outcomes at inputs that the agent did not choose."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from boxlab import Env, InputError, World
from boxlab.core.agent import Briefing, Question
from boxlab.core.seeds import subseed
from boxlab.core.space import Design, Space
from boxlab.design.belief import Belief
from boxlab.model.world import plain_numbers
from boxlab.runner.goal import Baseline, ModelGoal

_BASELINE_DRAWS = 2**18
_BASELINE_QUESTIONS = 2**14
_LIKE_QUESTIONS = 256


class Predict(ModelGoal):
    """BoxingGym's `direct` goal. Its EIG is about all latents."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.metric = env.world.metric()

    def task(self, include_prior: bool) -> str:
        return (
            "Your goal is to predict the response to new inputs. "
            f"You are scored by {self.metric.name}."
        )

    def question(self, index: int, include_prior: bool) -> tuple[Question, Any]:
        self._forget_old_world()
        while len(self.eval_points) <= index:
            self.eval_points.append(self._draw(len(self.eval_points)))
        design, truth = self.eval_points[index]
        world = self.env.world
        space = self._own_space() or self.env.space
        text = (
            f"Predict the response to this input: {space.state(design, include_prior)}\n"
            f"{world.describe_answer(include_prior)}"
        )
        return Question(text, space.inputs(design)), truth

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        world, seeds = self.env.world, self.env.seeds
        space = world.question_space() or world.space_for(seeds)  # with nothing held out
        rng = np.random.default_rng(subseed(seeds.agent, 0, 0))
        like = tuple(space.inputs(world.draw_question(space, rng)) for _ in range(_LIKE_QUESTIONS))
        return replace(super().briefing(budget, model_informed), predict_at=like)

    def baseline(self) -> Baseline:
        return _baseline(self.env.world.with_default_particles())

    def answer_names(self) -> Sequence[str]:
        return [column.name for column in self.env.world.outcomes()]

    def _own_space(self) -> Space | None:
        """Where a state is carried, questions start from its first value."""
        world = self.env.world
        start = world.space_for(self.env.seeds) if self.env.space.carried else None
        return world.question_space() or start

    def _draw(self, index: int) -> tuple[Design, Any]:
        env, world = self.env, self.env.world
        rng = np.random.default_rng(subseed(env.seeds.questions, index))
        space = self._own_space()
        if world.fixed_outcomes and space is None:
            design = env.held_out[index] if index < len(env.held_out) else self._withhold_one(rng)
            truth = env.fixed_outcome(design)
        else:
            space = space or env.space
            design = world.draw_question(space, rng)
            truth = env.simulate(space.inputs(design), int(rng.integers(2**31)), predicted=True)
        return design, plain_numbers(truth, world.outcomes())

    def _withhold_one(self, rng: np.random.Generator) -> Design:
        """A design that is not yet read, asked about or shown as the example."""
        space = self.env.space
        unseen = space.without([space.example, *(o.design for o in self.env.observations)])
        if unseen.choices() == []:
            raise InputError(
                f"This world has unseen designs for only {len(self.eval_points)} questions. "
                "Lower num_evals."
            )
        design = self.env.world.draw_question(unseen, rng)
        self.env.withhold(design)
        return design


@lru_cache(maxsize=64)
def _baseline(world: World) -> Baseline:
    """Over fresh worlds from the prior, each asked one of the goal's questions."""
    rng = np.random.default_rng(0)
    design_space = world.design_space(rng)
    space = world.question_space() or design_space
    inputs = np.array(
        [space.inputs(world.draw_question(space, rng)) for _ in range(_BASELINE_QUESTIONS)]
    )
    prior = Belief(world, design_space, seed=0).sampler
    draws = [
        prior.predict(inputs[rng.integers(len(inputs), size=prior.size)], replicate)
        for replicate in range(max(1, _BASELINE_DRAWS // prior.size // prior.program.num_factors))
    ]
    truths = np.concatenate(draws)
    is_usual = np.all(np.abs(truths) < world.outlier_limit(), axis=1)
    return Baseline.of(world.metric(), truths[is_usual])
