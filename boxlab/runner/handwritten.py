"""Worlds, goals and agents written in BoxingGym's style, fitted to the episode loop."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from boxlab.core.agent import Agent, Briefing, Question
from boxlab.core.seeds import Seeds
from boxlab.core.settings import taken_by
from boxlab.core.space import Design, Observation
from boxlab.core.task import Scores, Task
from boxlab.errors import InputError
from boxlab.files import plain
from boxlab.runner.goal import PROMPTS, as_lost, norm_factors_of, overrides
from boxlab.runner.services import GlobalStream


def as_task(
    goal: Any, make_goal: Callable[[], Any], seed: int, include_prior: bool, num_random: int
) -> Task:
    """A task as it is, and any other goal wrapped. So is a built-in goal that has been reworked."""
    is_reworked = overrides(goal, "get_goal_eval_question", "expected_information_gain")
    if isinstance(goal, Task) and not is_reworked:
        return goal
    return HandwrittenTask(goal, make_goal, Seeds.split(seed), include_prior, num_random)


def as_agent(agent: Any, name: str) -> Agent:
    if isinstance(agent, Agent):
        return agent
    for method in ("generate_actions", "generate_predictions"):
        if not hasattr(agent, method):
            raise InputError(f"The agent {name!r} is no boxlab.Agent, and has no {method}.")
    return HandwrittenAgent(agent)


class HandwrittenTask(Task):
    """A goal that is known only through BoxingGym's methods. Scores that it lacks stay empty."""

    def __init__(
        self,
        goal: Any,
        make_goal: Callable[[], Any],
        seeds: Seeds,
        include_prior: bool,
        num_random: int,
    ) -> None:
        self.goal, self.env, self._make_goal, self._seeds = goal, goal.env, make_goal, seeds
        self._include_prior, self._num_random = include_prior, num_random
        self._noise, self._scoring = GlobalStream(seeds.noise), GlobalStream(seeds.inference)

    def questions(self, number: int) -> list[tuple[Question, Any]]:
        ask = self._with_prior(self.goal.get_goal_eval_question)
        with GlobalStream(self._seeds.questions):
            return [(Question(text), truth) for text, truth in (ask() for _ in range(number))]

    def briefing(self, budget: int, model_informed: bool) -> Briefing:
        return Briefing(self._with_prior(self.goal.get_system_message)(), budget, self._seeds.agent)

    def explanation_request(self, limit: int) -> str:
        if (own := getattr(self.goal, "get_comm_prompt", None)) is None:
            return PROMPTS("explanation", limit=limit)
        return str(own(**taken_by(own, com_limit=limit, include_prior=self._include_prior)))

    def novice_briefing(self, model_informed: bool) -> Briefing:
        own = getattr(self.goal, "get_naive_system_message", self.goal.get_system_message)
        return Briefing(self._with_prior(own)(), 0, self._seeds.agent)

    def validate(self, proposal: object) -> Design | str:
        try:
            return self.env.validate_input(_as_text(proposal))
        except Exception as error:  # noqa: BLE001  (a design never ends an episode)
            return f"The input could not be read: {error}"

    def score_design(self, design: Design, regret: bool) -> Scores:
        with self._scoring, contextlib.suppress(NotImplementedError):
            eig = self._gain(design)
            if not regret or not hasattr(self.env, "sample_random_input"):
                return {"eig": eig}
            candidates = [self.env.sample_random_input() for _ in range(self._num_random)]
            # Evaluated again, since the best of many noisy estimates is too high.
            best = max(candidates, key=self._gain)
            best_eig, best = max((eig, design), (self._gain(best), best), key=lambda pair: pair[0])
            return {"eig": eig, "best_design": best, "best_eig": best_eig, "regret": best_eig - eig}
        return {}

    def score_nothing(self, regret: bool) -> Scores:
        if not hasattr(self.env, "sample_random_input"):
            return {}
        with self._scoring:
            design = self.env.sample_random_input()
        return as_lost(self.score_design(design, regret))

    def run(self, proposal: object, design: Design) -> Observation | str:
        with self._noise:
            report, is_done = self.env.run_experiment(_as_text(proposal))
        return Observation(design, report) if is_done else str(report)

    def score_answers(self, answers: Sequence[Any], truths: Sequence[Any]) -> Scores:
        """An answer on which the goal's own scoring fails counts as its `norm_mu`."""
        if (error := self._error(answers, truths)) is not None:
            return {"error": error}
        each = [
            self._error([answer], [truth]) for answer, truth in zip(answers, truths, strict=True)
        ]
        if (factors := self.norm_factors()) is None or None not in each:
            self._error(answers, truths, strict=True)
            raise InputError("An answer is missing, and the goal has no norm_mu to score it by.")
        errors = [factors[0] if error is None else error for error in each]
        return {"errors": errors, "error": np.mean(errors), "unreadable": each.count(None)}

    def norm_factors(self) -> tuple[float, float] | None:
        # On a world of its own, because such methods tend to reset the one that they are given.
        with GlobalStream(0):
            factors = norm_factors_of(self._make_goal())
        if factors is None:
            return None
        return _finite(factors[0], "get_norm_factors"), _finite(factors[1], "get_norm_factors")

    def _error(
        self, answers: Sequence[Any], truths: Sequence[Any], strict: bool = False
    ) -> float | None:
        if any(answer is None for answer in answers):
            return None
        unreadable = () if strict else (ValueError, TypeError, IndexError, SyntaxError)
        with self._scoring, contextlib.suppress(*unreadable):
            error = self.goal.evaluate_predictions(list(map(_as_text, answers)), list(truths))[0]
            return _finite(error, "evaluate_predictions")
        return None

    @cached_property
    def _eig(self) -> Callable[..., Any]:
        """With BoxingGym's sample counts, where the method has no defaults for them."""
        method = getattr(self.goal, "expected_information_gain", lambda _: None)
        counts = list(inspect.signature(method).parameters.values())[1:]
        required = sum(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD for p in counts)
        return lambda design: method(design, *(1000, 10)[:required])

    def _gain(self, design: Design) -> float:
        if (gain := self._eig(design)) is None:
            raise NotImplementedError
        return _finite(gain, "expected_information_gain")

    def _with_prior(self, method: Callable[..., Any]) -> Callable[[], Any]:
        takes_it = bool(inspect.signature(method).parameters)
        return lambda: method(self._include_prior) if takes_it else method()


class HandwrittenAgent(Agent):
    """An object with `generate_actions` and `generate_predictions`, which deal in text."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self._told = 0

    def begin(self, briefing: Briefing) -> None:
        if hasattr(self.inner, "set_system_message"):
            told = [] if briefing.explanation is None else [briefing.explanation]
            self.inner.set_system_message("\n".join([briefing.text, *told]))

    def propose(self, observations: Sequence[Observation], correction: str | None) -> object:
        news = next(self._untold(observations), None)
        self._told = len(observations)
        return self.inner.generate_actions(news if correction is None else correction)

    def answer(
        self, observations: Sequence[Observation], questions: Sequence[Question]
    ) -> list[Any]:
        # The latest result comes again with the next request for a design, as in BoxingGym.
        prefix = self._latest(observations)
        return [self.inner.generate_predictions(prefix + asked.text) for asked in questions]

    def explain(self, observations: Sequence[Observation], request: str, limit: int) -> str:
        return str(self.inner.prompt_llm(self._latest(observations) + request))

    def can_explain(self) -> bool:
        return hasattr(self.inner, "prompt_llm")

    def _latest(self, observations: Sequence[Observation]) -> str:
        return "".join(f"The latest result is {news}\n" for news in self._untold(observations))

    def _untold(self, observations: Sequence[Observation]) -> Iterator[Any]:
        return (observation.report for observation in observations[self._told :])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else str(plain(value))


def _finite(number: Any, method: str) -> float:
    if not math.isfinite(number):
        raise InputError(f"The goal's {method} gave {number}, which is not a finite number.")
    return float(number)
