"""Our plans of every size under one set of rules, and the search for the smallest that will do."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, product
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design
from boxlab.design.ascent import feasible_designs
from boxlab.design.batch.criteria import dealt
from boxlab.design.eig.linearised import Linearised
from boxlab.design.eig.precision import Evaluation
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Batch, Planner
from boxlab.design.requests import MAX_BATCH
from boxlab.design.run_sheet import by_subject
from boxlab.errors import InputError
from boxlab.progress import report

MAX_RUNS = 10_000

_MANY = 24  # units, from which a plan may be scaled and need not be found anew
_GROWTH = 8
_POOL = 128
_LEVELS = {1: 101, 2: 11, 3: 5, 4: 3}  # of a grid of round values, by its dimension

Unit = Sequence[Design]  # a setting's replicates, or a subject's samples
Shortfall = Callable[[Floats], Floats]  # of a plan's Fisher information: a plan will do at 0


class Plans:
    """A plan's size is its runs divided by `step`. With `samples` each, the subjects vary.

    The planner chooses runs for its own aim. The `judge` says what they are expected to teach.
    """

    def __init__(self, planner: Planner, judge: Inquiry, samples: int | None = None) -> None:
        self.planner, self.judge, self.samples = planner, judge, samples
        rules = self.rules = planner.rules
        self._unit = samples or rules.replicates
        if samples or not rules.subjects:
            self.step = self._unit * (rules.groups or 1)
        else:
            self.step = rules.subjects * rules.replicates
        windows = Counter[str]()
        for window in () if samples else rules.windows:
            windows[window.variable] += window.runs * (rules.subjects or 1)
        is_free = rules.repeats and not (rules.spacing or rules.windows or rules.subjects)
        self.can_scale = bool(samples or is_free)
        self.least = max(1, math.ceil(max(windows.values(), default=0) / self.step))
        self.most = max(self.least, (MAX_RUNS if self.can_scale else MAX_BATCH) // self.step)
        self.most_found = max(self.least, MAX_BATCH // self.step)
        # If set, runs are shared out to lower the largest of its values, given the information.
        self.balance: Callable[[Floats], Floats] | None = None
        self.refusal: InputError | None = None  # of the smallest size that the rules forbid
        self._found: dict[int, list[Design]] = {}
        self._plans: dict[object, list[Design]] = {}
        self._planners: dict[object, Planner] = {}
        self._evaluations: dict[str, Evaluation] = {}

    @cached_property
    def linearised(self) -> Linearised | None:
        return self.judge.linearised()

    @property
    def modest(self) -> int:
        """A size that shows where the runs of any large plan should go."""
        dim = len(self.linearised.precision) if self.linearised else 0
        many = max(_MANY, 8 * dim // (self.samples or 1))
        return min(max(math.ceil(many * self._unit / self.step), self.least), self.most_found)

    def plan(self, size: int, like: int | None = None) -> list[Design]:
        """With the settings of the plan of size `like`, if it has runs enough for them all."""
        if (key := (size, self.balance)) not in self._plans:
            source = self._source(size, like) if self.can_scale else size
            if source not in self._found:
                # The number of runs is what counts here, and not their cost.
                planner = self._planner(source, lambda _: None, None)
                self._found[source] = planner.batch(source * self.step)
            is_ready = source == size and not self.balance
            self._plans[key] = self._found[size] if is_ready else self._scaled(source, size)
        return self._plans[key]

    def evaluation(self, plan: Sequence[Design], tolerance: float | None = None) -> Evaluation:
        if (key := repr(plan)) not in self._evaluations:
            report(f"Scoring a plan of {len(plan):,} runs")
            self._evaluations[key] = self.judge.evaluate(plan, tolerance or self.planner.tolerance)
        return self._evaluations[key]

    def batch(self, plan: Sequence[Design]) -> Batch:
        found, named = self.evaluation(plan), list(map(self.judge.space.named, plan))
        return Batch(named, found.eig, found.stderr, found.bounds, self.cost(plan), found.sd)

    def cost(self, plan: Sequence[Design]) -> float | None:
        costs: list[Any] = list(map(self.planner.cost, plan))
        return None if None in costs else math.fsum(costs)

    def information(self, plan: Sequence[Design]) -> Floats:
        assert self.linearised
        program, inputs = self.judge.units(plan)
        _, first, counts = np.unique(
            np.nan_to_num(inputs, nan=np.inf), axis=0, return_index=True, return_counts=True
        )
        return np.tensordot(counts, self.linearised.information(program, inputs[first]), 1)

    def projected(self, shortfall: Shortfall, size: int, change: float) -> float:
        """The size at which a plan like this one has its linearised shortfall changed so much."""
        information, low, high = self.information(self.plan(size)), 1e-4, 1e9
        goal = shortfall(information) + change
        if not shortfall(high * information) <= goal:
            return math.inf
        while high > low * (1 + 1e-9):
            middle = math.sqrt(low * high)
            low, high = (low, middle) if shortfall(middle * information) <= goal else (middle, high)
        return size * low

    def smallest(
        self,
        shortfall: Callable[[int], tuple[float, float]],
        linearised: Shortfall,
        size: int,
        gives_up: Callable[[int], bool] = lambda size: False,
    ) -> int | None:
        """The least size whose `shortfall`, which comes with its error, is not above 0."""
        low, high, gaps = self.least - 1, self.most + 1, dict[int, float]()
        while high - low > 1:
            size = min(max(size, low + 1), high - 1)
            try:
                self.plan(size)
            except InputError as error:
                if size == self.least and not gaps:
                    raise
                self.refusal, high, size = error, size, (low + size) // 2
                continue
            gaps[size], error_of_gap = shortfall(size)
            low, high = (low, size) if gaps[size] <= 0 else (size, high)
            is_tied = -error_of_gap < gaps[size] <= 0
            if is_tied or (high > self.most and gives_up(size)):
                break
            change, near = -gaps[size] - error_of_gap / 4, sorted(gaps, key=lambda k: abs(gaps[k]))
            guess = self.projected(linearised, size, change) if self.linearised else math.nan
            if len(gaps) > 1 and (len(gaps) > 2 or not low <= guess <= high):
                slope = (gaps[near[0]] - gaps[near[1]]) / math.log(near[0] / near[1])
                step = (-gaps[near[0]] - error_of_gap / 4) / min(slope, -1e-9)
                guess = near[0] * math.exp(min(step, 20)) if error_of_gap else guess
            guess = size * math.exp(min(-2 * change, 20)) if math.isnan(guess) else guess
            if high in gaps and (len(gaps) > 5 or not low - 1 <= guess <= high + 1):
                guess = math.sqrt(max(low, 0.5) * high)
            size = math.ceil(min(guess, max(_GROWTH * size, self.most_found)))
        return high if high in gaps else None

    def within_budget(self, size: int) -> list[Design]:
        return self._planner(size, self.planner.cost, self.rules.budget).batch(size * self.step)

    def _source(self, size: int, like: int | None) -> int:
        """The size of the plan that one of this size is scaled from."""
        large = [k for k in self._found if min(k, size) >= self.modest]
        if size in self._found:
            return size
        if self.samples:  # a search for schedules is dear, and few of them serve any study
            large = [k for k, plan in self._found.items() if k > 1 and self._fits(plan, size)]
        if large and (size <= 4 * max(large) or self.samples or self.planner.inquiry.most_options):
            return min(large, key=lambda k: abs(math.log(k / size)))
        if size > self.most_found:
            return self.most_found
        if like and self._fits(self.plan(like), size):
            return min(self._found, key=lambda k: abs(math.log(k / like)))
        return size

    def _fits(self, plan: Sequence[Design], size: int) -> bool:
        return size * self.step // self._unit >= len(self._kinds(plan)[0])

    def _scaled(self, source: int, size: int) -> list[Design]:
        units, counts = self._kinds(self._found[source])
        # Systematic rounding, which keeps neighbouring settings' shares together.
        shares = np.cumsum([0, *counts]) * (size * self.step // self._unit) / counts.sum()
        counts = np.diff(np.floor(shares + 0.5)).astype(int)
        if self.balance:
            units = [*units, *(unit for unit in self._helpful if unit not in units)]
            counts = self._balanced(units, np.pad(counts, (0, len(units) - len(counts))))
        blocks = [unit for unit, count in zip(units, counts, strict=True) for _ in range(count)]
        return dealt(self.judge, blocks) if self.samples else list(chain(*blocks))

    @cached_property
    def _helpful(self) -> list[Unit]:
        """Settings that serve the targets, though the planner's wider aim has no use for them."""
        if self.samples:
            return []
        space, rng = self.judge.searched, np.random.default_rng(self.judge.seed)
        if not (pool := self.planner.candidates or space.choices()):
            levels = np.linspace(0, 1, _LEVELS.get(space.dim, 0))
            grid = (space.from_unit(np.array(each)) for each in product(levels, repeat=space.dim))
            pool = list(filter(space.allows, grid))
            pool = pool if len(pool) > _POOL / 2 else feasible_designs(space, _POOL, rng)
        own, counts = self._kinds(self._found[self._source(self.modest, None)])
        units = [*own, *([pool[i]] * self._unit for i in rng.permutation(len(pool))[: 2 * _POOL])]
        counts = self._balanced(units, np.pad(counts, (0, len(units) - len(counts))))
        return list({repr(unit): unit for unit in compress(units, counts)}.values())

    def _planner(self, size: int, cost: Any, budget: float | None) -> Planner:
        subjects = size * self.step // self.samples if self.samples else self.rules.subjects
        rules, own = replace(self.rules, budget=budget, subjects=subjects), self.planner
        new = Planner(own.inquiry, cost, own.candidates, own.tolerance, rules)
        return self._planners.setdefault((subjects, budget), new)

    def _kinds(self, plan: Sequence[Design]) -> tuple[list[Unit], Any]:
        """The different units in order of their inputs, and the number of each."""
        space = self.judge.space
        blocks = by_subject(plan, space.groups) if self.samples else [[run] for run in plan]
        key = space.inputs if self.samples else space.format
        kinds: dict[object, list[Unit]] = {}
        for block in sorted(blocks, key=lambda block: list(map(space.inputs, block))):
            kinds.setdefault(tuple(map(key, block)), []).append(block)
        copies = 1 if self.samples else self._unit
        counts = np.array([len(same) // copies for same in kinds.values()])
        return [[*same[0]] * copies for same in kinds.values()], counts

    def _balanced(self, units: Sequence[Unit], counts: Any) -> Any:
        """Moves runs between settings until no move helps the target that is furthest off."""
        assert self.balance
        assert self.linearised
        if self.samples:
            each = self.linearised.information(*self.judge.units(dealt(self.judge, units)))
        else:
            alone = self.judge.each_alone([unit[0] for unit in units])
            each = self._unit * self.linearised.information(*alone)
        for sharpness in 8, 512:

            def worst(information: Floats, sharpness: int = sharpness) -> Any:
                assert self.balance
                return np.logaddexp.reduce(sharpness * self.balance(information), axis=-1)

            block = max(counts.sum() // 8, 1)
            while block:
                total = np.tensordot(counts, each, 1)
                gains, losers = worst(total + block * each), np.flatnonzero(counts >= block)
                after = worst(total + block * (each[gains.argmin()] - each[losers]))
                if after.size and after.min() < worst(total) - 1e-6:
                    counts[gains.argmin()] += block
                    counts[losers[after.argmin()]] -= block
                else:
                    block //= 2
        for place in np.argsort(counts)[np.count_nonzero(counts == 0) : -1]:
            total, others = np.tensordot(counts, each, 1), np.flatnonzero(counts)
            others = others[others != place]
            after = worst(total + counts[place] * (each[others] - each[place]))
            if after.min() < worst(total) + 1e-5 * sharpness:  # fewer settings, at no loss
                counts[others[after.argmin()]] += counts[place]
                counts[place] = 0
        return counts
