"""A world with a program, and its goal, as the episode loop needs them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from boxlab.core.agent import Briefing, Question
from boxlab.core.data import Floats
from boxlab.core.space import Design, Observation, Space
from boxlab.core.task import Task
from boxlab.design.belief import Belief
from boxlab.llm.prompts import Prompts
from boxlab.runner.goal import ModelGoal
from boxlab.runner.record import Event

_POINTS, _MOST_CHOICES = 40, 128  # along one axis
_CELLS = 16  # along each of two
_QUANTILES = 21

PROMPTS = Prompts(__file__)
_SEARCH_EFFORT = 4  # an agent's search has effort 1
_FRESH_REPLICATES = range(1, 5)  # replicate 0 does the search, and would flatter what it found


class Curve:
    """Watches a search. Its first batch is spread over the whole space, and the rest are not."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._batches: list[tuple[Sequence[Design], Floats]] = []

    def watch(self, designs: Sequence[Design], gains: Floats) -> None:
        self._batches.append((designs, np.asarray(gains)))

    def summary(self) -> dict[str, Any] | None:
        """`axes` maps names to values, and `eig` is over their grid.

        Unless a design is one or two numbers there are no axes, and `eig` holds even quantiles.
        """
        if not self._batches or not np.isfinite(self._batches[0][1]).any():
            return None
        spread, first = self._batches[0]
        example = self._space.named(spread[0]) if self._space.dim <= 2 else {}
        if len(example) not in (1, 2) or not self._are_numbers(spread):
            shares = np.linspace(0, 1, _QUANTILES)
            return {"axes": {}, "eig": _rounded(np.quantile(first[np.isfinite(first)], shares))}
        points = np.array([self._numbers(d) for batch, _ in self._batches for d in batch], float)
        gains = np.concatenate([gains for _, gains in self._batches])
        is_known = np.isfinite(gains)
        points, gains = points[is_known], gains[is_known]
        if len(example) == 1:
            axes, eig = _line(points[:, 0], gains, int(np.isfinite(first).sum()))
        else:
            axes, eig = _map(points, gains)
        return {"axes": dict(zip(example, map(_short, axes), strict=True)), "eig": eig}

    def _numbers(self, design: Design) -> list[Any]:
        return list(self._space.named(design).values())

    def _are_numbers(self, designs: Sequence[Design]) -> bool:
        return all(isinstance(part, int | float) for d in designs for part in self._numbers(d))


def _line(values: Floats, gains: Floats, spread: int) -> tuple[list[Floats], list[Any]]:
    """Evenly among the first `spread` values, and the best of all."""
    _, kept = np.unique(values[:spread], return_index=True)
    if len(kept) > (_MOST_CHOICES if np.all(values % 1 == 0) else _POINTS):
        kept = kept[np.linspace(0, len(kept) - 1, _POINTS).round().astype(int)]
    kept = np.append(kept, gains.argmax())
    axis, places = np.unique(values[kept], return_index=True)
    return [axis], _rounded(gains[kept[places]])


def _map(points: Floats, gains: Floats) -> tuple[list[Floats], list[Any]]:
    """The best that was found in each cell, since a peak can be narrower than one."""
    axes, is_listed = [], True
    for values in points.T:
        edges = np.linspace(values.min(), values.max(), _CELLS + 1)
        is_listed &= (is_few := len(distinct := np.unique(values)) <= _CELLS)
        axes.append(distinct if is_few else (edges[1:] + edges[:-1]) / 2)
    cells = [np.abs(v[:, None] - axis).argmin(1) for v, axis in zip(points.T, axes, strict=True)]
    grid = np.full([len(axis) for axis in axes], np.nan)
    np.fmax.at(grid, tuple(cells), gains)
    if not is_listed:  # a lone gap is one that the search skipped, and not a forbidden design
        padded = np.pad(grid, 1, constant_values=np.nan)
        around = np.array(
            [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        )
        is_lone = np.isnan(grid) & (np.isnan(around).sum(axis=0) <= 1)
        grid[is_lone] = np.nanmean(around[:, is_lone], axis=0)
    return axes, [_rounded(row) for row in grid]


def _short(values: Floats) -> list[float]:
    return [int(value) if value % 1 == 0 else float(f"{value:.5g}") for value in values]


def _rounded(gains: Floats) -> list[float | None]:
    return [None if np.isnan(gain) else float(f"{gain:.3g}") for gain in gains]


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
