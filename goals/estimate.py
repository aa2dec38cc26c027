"""Estimate one of a world's named targets."""

from functools import lru_cache
from typing import Any

import numpy as np

from boxlab import Env, Unsupported, World
from boxlab.core.agent import Question
from boxlab.design.belief import Belief
from boxlab.runner.goal import Baseline, ModelGoal

_BASELINE_DRAWS = 2**16


class Estimate(ModelGoal):
    """One question, about `target`. Its EIG is about that target alone."""

    target: str

    def __init__(self, env: Env, target: str) -> None:
        super().__init__(env)
        self.target = target
        self._definition = env.world.target(target)
        self.metric = self._definition.metric

    def task(self, include_prior: bool) -> str:
        if not include_prior:
            raise Unsupported(
                f"The goal {self.target!r} makes no sense without the world's story: "
                "set include_prior=true."
            )
        return (
            f"Your goal is to answer this question. {self._definition.question} "
            f"You are scored by {self.metric.name}."
        )

    def question(self, index: int, include_prior: bool) -> tuple[Question, Any]:
        self.task(include_prior)
        truth = {name: value[None] for name, value in (self.env.derived | self.env.latents).items()}
        if self._definition.on_outcomes:
            designs = self.env.space.every_design() or []
            truth["outcomes"] = np.hstack([self.env.fixed_outcome(d) for d in designs])[None]
        value = np.asarray(self._definition.value(truth))[0]
        return Question(self._definition.question), value.tolist()

    def baseline(self) -> Baseline:
        return _baseline(self.env.world.with_default_particles(), self.target)


@lru_cache(maxsize=64)
def _baseline(world: World, target: str) -> Baseline:
    prior = Belief(world, world.design_space(np.random.default_rng(0)), seed=0)
    replicates = range(max(1, _BASELINE_DRAWS // prior.sampler.size))
    truths = np.concatenate([prior.target_draws(target, replicate) for replicate in replicates])
    return Baseline.of(world.target(target).metric, truths)
