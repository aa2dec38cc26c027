"""Goals: BoxingGym's contract, and the task that every goal on a world with a program is."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from boxlab.core.agent import Briefing, Question
from boxlab.core.data import Floats
from boxlab.core.metrics import Metric
from boxlab.core.seeds import Seeds
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores, Task
from boxlab.design.belief import Belief
from boxlab.design.env import Env
from boxlab.errors import InputError, Unsupported
from boxlab.llm.prompts import Prompts
from boxlab.runner.curve import EigCurve

MAX_DRAWS = 2**21  # posterior draws that one EIG may ask for
PROMPTS = Prompts(__file__)
_SEARCH_EFFORT = 4  # an agent's search has effort 1
_FRESH_REPLICATES = range(1, 5)  # replicate 0 does the search, and would flatter what it found


class Goal:
    """Questions about an environment, and their score. Subclass it to write one by hand."""

    norm_mu: float | None = None
    norm_sigma: float | None = None

    def __init__(self, env: Any) -> None:
        self.env = env
        self.eval_points: list[Any] = []
        self.eval_pointer = 0

    def get_system_message(self, include_prior: bool = True) -> str:
        """The description of the world, followed by the task."""
        raise NotImplementedError

    def get_goal_eval_question(self, include_prior: bool = True) -> tuple[str, Any]:
        """The question at `eval_pointer`, which then moves on, and its truth."""
        raise NotImplementedError

    def evaluate_predictions(
        self, predictions: Sequence[Any], measurements: Sequence[Any]
    ) -> tuple[float, float]:
        """The mean and the standard deviation of the errors."""
        raise NotImplementedError

    def expected_information_gain(
        self,
        query_point: Any,
        num_outer_samples: int | None = None,
        num_inner_samples: int | None = None,
    ) -> float:
        """In nats, given the data so far."""
        raise NotImplementedError

    def get_norm_factors(self) -> tuple[float, float]:
        """The mean and the standard deviation of the error of the prior guess."""
        if self.norm_mu is None or self.norm_sigma is None:
            raise NotImplementedError
        return self.norm_mu, self.norm_sigma


class Baseline(NamedTuple):
    """The one answer that the prior suggests for every question, and how wrong it tends to be."""

    guess: Floats
    mean: float
    sd: float

    @classmethod
    def of(cls, metric: Metric, prior_truths: Floats) -> "Baseline":
        guess = metric.guess(prior_truths)
        errors = metric.loss(guess, prior_truths)
        return cls(guess, float(errors.mean()), float(errors.std()))


class ModelGoal(Goal, Task):
    """A goal whose scores and EIG all follow from the world's program. It is played as it is."""

    env: Env
    metric: Metric
    target: str | None = None  # what EIG is about; None means all latents

    def __init__(self, env: Env) -> None:
        if not isinstance(env, Env):
            raise Unsupported(
                f"{type(self).__name__} needs a world with a NumPyro program. Give "
                f"{type(env).__name__} a goal of its own, derived from boxlab.goals.Goal."
            )
        super().__init__(env)
        self._asked_of: Seeds | None = None

    @abstractmethod
    def task(self, include_prior: bool) -> str:
        """What the agent is to do."""

    @abstractmethod
    def question(self, index: int, include_prior: bool) -> tuple[Question, Any]:
        """A question and its truth. They depend on the seed alone, and never enter the data."""

    @abstractmethod
    def baseline(self) -> Baseline:
        """Computed from the configured prior. It leaves the live world alone."""

    def answer_names(self) -> Sequence[str]:
        """The labels that an answer's numbers may carry."""
        return ()

    def get_system_message(self, include_prior: bool = True) -> str:
        return self.env.get_system_message(include_prior, self.task(include_prior))

    def get_goal_eval_question(self, include_prior: bool = True) -> tuple[str, Any]:
        question, truth = self.question(self.eval_pointer, include_prior)
        self.eval_pointer += 1
        return question.text, truth

    def errors(self, answers: Sequence[Any], truths: Sequence[Any]) -> tuple[list[float], int]:
        """Each answer's error, and how many were unreadable and so scored as the prior guess."""
        if len(answers) != len(truths):
            raise InputError(f"There are {len(answers)} answers to {len(truths)} questions.")
        errors, unreadable = [], 0
        for answer, truth in zip(answers, truths, strict=True):
            row = np.asarray(truth, float).reshape(1, -1)
            try:
                numbers = self.metric.read(answer, row.size, self.answer_names())
            except InputError:
                numbers, unreadable = self.baseline().guess, unreadable + 1
            errors.append(float(self.metric.loss(numbers, row)[0]))
        return errors, unreadable

    def evaluate_predictions(
        self, predictions: Sequence[Any], measurements: Sequence[Any]
    ) -> tuple[float, float]:
        errors, unreadable = self.errors(predictions, measurements)
        if unreadable:
            message = f"{unreadable} unreadable answer(s) were scored as the prior guess."
            warnings.warn(message, stacklevel=2)
        return float(np.mean(errors)), float(np.std(errors))

    def get_norm_factors(self) -> tuple[float, float]:
        return self.baseline()[1:]

    def expected_information_gain(
        self,
        query_point: Any,
        num_outer_samples: int | None = None,
        num_inner_samples: int | None = None,
    ) -> float:
        """In nats, given the data so far.

        As in BoxingGym, the two counts ask for outer × (inner + 1) posterior draws. They are a
        floor: more make the estimate more precise, and few never make it wrong.
        """
        design, belief = self.env.space.read(query_point), self.env.belief
        if num_outer_samples is None and num_inner_samples is None:
            return float(belief.gain([design], self.target).value[0])
        outer = _count("num_outer_samples", num_outer_samples, 1000)
        inner = _count("num_inner_samples", num_inner_samples, 10)
        floor = math.ceil(min(outer * (inner + 1), MAX_DRAWS) / belief.sampler.size)
        return float(belief.gain([design], self.target, at_least=floor).value[0])

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        asked = [self.question(index, self.env.include_prior) for index in range(number)]
        names = tuple(self.answer_names()) if self.env.include_prior else ()
        return [(replace(q, size=np.size(truth), names=names), truth) for q, truth in asked]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        world, space, seed = self.env.world, self.env.space, self.env.seeds.agent
        shown = space if self.env.include_prior else space.anonymous()
        return Briefing(
            self.get_system_message(self.env.include_prior),
            budget,
            seed,
            shown,
            inputs=shown.columns,
            outcomes=world.visible_outcomes(self.env.include_prior),
            metric=self.metric,
            target=self.target,
            belief=Belief(world, space, seed) if model_informed else None,
            fixed_outcomes=world.fixed_outcomes,
        )

    def explanation_request(self, limit: int) -> str:
        return PROMPTS("explanation", limit=limit)

    def validate(self, proposal: object) -> Design | str:
        return self.env.validate_input(proposal)

    def score_design(self, design: Design, regret: bool) -> Scores:
        belief, target = self.env.belief, self.target
        designs, curve = [design], EigCurve(self.env.space)
        if regret:
            designs.append(belief.best_design(target, _SEARCH_EFFORT, curve.watch))
        gain = belief.gain(designs, target, _FRESH_REPLICATES)
        scores: Scores = {"eig": gain.value[0], "eig_stderr": gain.stderr[0]}
        if regret:
            best = int(gain.value.argmax())  # the agent's own design may beat the search's
            scores |= {"best_design": designs[best], "best_eig": gain.value[best]}
            scores["regret"] = gain.value[best] - gain.value[0]
            scores["curve"] = curve.summary()
        return scores

    def score_nothing(self, regret: bool) -> Scores:
        return as_lost(self.score_design(self.env.space.example, regret))

    def run(self, proposal: object, design: Design) -> Observation | str:
        report, is_done = self.env.run_experiment(design)
        return self.env.observations[-1] if is_done else str(report)

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        if self.has_own_error():
            return {"error": float(self.evaluate_predictions(answers, truths)[0])}
        errors, unreadable = self.errors(answers, truths)
        return {"errors": errors, "error": sum(errors) / len(errors), "unreadable": unreadable}

    def norm_factors(self) -> tuple[float, float] | None:
        return norm_factors_of(self)

    def has_own_error(self) -> bool:
        return overrides(self, "evaluate_predictions")

    def _forget_old_world(self) -> None:
        if self._asked_of is not self.env.seeds:
            self._asked_of, self.eval_points = self.env.seeds, []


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


def as_lost(scores: Scores) -> Scores:
    """From the scores of any design to those of making no experiment."""
    lost = {"eig": 0.0} if "eig" in scores else {}
    if "best_eig" in scores:
        lost |= {key: scores[key] for key in ("best_design", "best_eig", "curve") if key in scores}
        lost["regret"] = scores["best_eig"]
    return lost


def _count(name: str, value: int | None, default: int) -> int:
    if value is None:
        return default
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)
