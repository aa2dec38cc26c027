"""A world with a program, and its goal, as the episode loop needs them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab.core.agent import Briefing, Question
from boxlab.core.space import Design, Observation
from boxlab.core.task import Task
from boxlab.design.belief import Belief
from boxlab.llm.prompts import Prompts
from boxlab.runner.curve import Curve
from boxlab.runner.goal import ModelGoal
from boxlab.runner.record import Event

PROMPTS = Prompts(__file__)
_SEARCH_EFFORT = 4  # an agent's search has effort 1
_FRESH_REPLICATES = range(1, 5)  # replicate 0 does the search, and would flatter what it found


class ModelTask(Task):
    def __init__(self, goal: ModelGoal, include_prior: bool) -> None:
        self.goal, self.env, self.include_prior = goal, goal.env, include_prior

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        asked = [self.goal.question(index, self.include_prior) for index in range(number)]
        names = tuple(self.goal.answer_names()) if self.include_prior else ()
        return [(replace(q, size=np.size(truth), names=names), truth) for q, truth in asked]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        world, space, seed = self.env.world, self.env.space, self.env.seeds.agent
        shown = space if self.include_prior else space.anonymous()
        return Briefing(
            self.goal.get_system_message(self.include_prior),
            budget,
            seed,
            shown,
            inputs=shown.columns,
            outcomes=world.visible_outcomes(self.include_prior),
            metric=self.goal.metric,
            target=self.goal.target,
            belief=Belief(world, space, seed) if model_informed else None,
            fixed_outcomes=world.fixed_outcomes,
        )

    def explanation_request(self, limit: int) -> str:
        return PROMPTS("explanation", limit=limit)

    def validate(self, proposal: object) -> Design | str:
        return self.env.validate_input(proposal)

    def score_design(self, design: Design, regret: bool) -> Event:
        belief, target = self.env.belief, self.goal.target
        designs, curve = [design], Curve(self.env.space)
        if regret:
            designs.append(belief.best_design(target, _SEARCH_EFFORT, curve.watch))
        gain = belief.gain(designs, target, _FRESH_REPLICATES)
        scores: Event = {"eig": gain.value[0], "eig_stderr": gain.stderr[0]}
        if regret:
            best = int(gain.value.argmax())  # the agent's own design may beat the search's
            scores |= {"best_design": designs[best], "best_eig": gain.value[best]}
            scores["regret"] = gain.value[best] - gain.value[0]
            scores["curve"] = curve.summary()
        return scores

    def score_nothing(self, regret: bool) -> Event:
        return as_lost(self.score_design(self.env.space.example, regret))

    def run(self, proposal: object, design: Design) -> Observation | str:
        report, is_done = self.env.run_experiment(design)
        return self.env.observations[-1] if is_done else str(report)

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Event:
        if overrides(self.goal, "evaluate_predictions"):
            return {"error": float(self.goal.evaluate_predictions(answers, truths)[0])}
        errors, unreadable = self.goal.errors(answers, truths)
        return {"errors": errors, "error": sum(errors) / len(errors), "unreadable": unreadable}

    def norm_factors(self) -> tuple[float, float] | None:
        return norm_factors_of(self.goal)


def overrides(goal: object, *methods: str) -> bool:
    """Whether a subclass of a built-in goal has replaced any of these methods."""
    return isinstance(goal, ModelGoal) and any(
        getattr(type(goal), method) is not getattr(ModelGoal, method) for method in methods
    )


def norm_factors_of(goal: Any) -> tuple[float, float] | None:
    """None for a goal without any, or whose inherited ones are for other questions or errors."""
    is_changed = overrides(goal, "evaluate_predictions", "get_goal_eval_question")
    if not is_changed or overrides(goal, "get_norm_factors"):
        with suppress(NotImplementedError):
            if hasattr(goal, "get_norm_factors") and (factors := goal.get_norm_factors()):
                return float(factors[0]), float(factors[1])
    mean, sd = getattr(goal, "norm_mu", None), getattr(goal, "norm_sigma", None)
    return None if mean is None or sd is None else (float(mean), float(sd))


def as_lost(scores: Event) -> Event:
    """From the scores of any design to those of making no experiment."""
    lost = {"eig": 0.0} if "eig" in scores else {}
    if "best_eig" in scores:
        lost |= {key: scores[key] for key in ("best_design", "best_eig", "curve") if key in scores}
        lost["regret"] = scores["best_eig"]
    return lost
