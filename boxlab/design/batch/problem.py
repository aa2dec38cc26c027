"""One batch to be chosen: its constraints, the settings on offer, and how plans are ranked."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from boxlab.core.posterior import Places
from boxlab.core.space import Design
from boxlab.design.batch.constraints import Constraints
from boxlab.design.batch.criteria import Near, Spread, dealt
from boxlab.design.batch.exchange import Exchange
from boxlab.design.batch.settings import Plan, distinct
from boxlab.design.inquiry import Inquiry
from boxlab.errors import InputError
from boxlab.progress import report

# Each schedule with its number of subjects. Without subjects it is one plan, run once.
Study: TypeAlias = list[tuple[Plan, int]]

_DONORS = 16  # values that are tried for the variables which a subject's samples share


@dataclass
class Problem:
    """The earlier a setting is in `pool`, the sooner it is tried."""

    inquiry: Inquiry
    constraints: Constraints
    pool: Places
    latest: Study = field(default_factory=list)  # the best so far, for Ctrl-C

    def __post_init__(self) -> None:
        self.settings, self.rules = self.constraints.settings, self.constraints.rules
        self.is_per_cost = self.settings.has_costs and self.rules.budget is None
        # Under a budget, it is not known beforehand whether money or places will run out.
        self.cost_weights = (
            [1, 0.8, 0.5, 0.2, 0] if self.rules.budget else [float(self.is_per_cost)]
        )

    def designs(self, study: Study) -> list[Design]:
        schedules = [(self.settings.runs(plan), count) for plan, count in study]
        if not self.rules.subjects:
            return [design for runs, _ in schedules for design in runs]
        schedules.sort(key=lambda each: list(map(self.settings.space.inputs, each[0])))
        return dealt(self.inquiry, [runs for runs, count in schedules for _ in range(count)])

    def sample(self, study: Study) -> list[Design]:
        """A few of the subjects, or of the runs, in proportion."""
        designs, subjects = self.designs(study), self.rules.subjects
        column = self.settings.space.groups[0] if subjects else None
        units = [design[column] for design in designs] if column else range(len(designs))
        names, count = list(dict.fromkeys(units)), 4 if subjects else 12
        kept = {names[int((i + 0.5) * len(names) / count)] for i in range(count)}
        return [design for design, unit in zip(designs, units, strict=True) if unit in kept]

    def worth(self, value: float, study: Study) -> float:
        """With costs and no budget, it is the gain for each unit of cost."""
        if not self.is_per_cost:
            return value
        return value / sum(count * self.settings.cost_of(plan) for plan, count in study)

    def watcher(self, study: Study | None = None, group: int = 0) -> Callable[[Plan], None]:
        """It keeps `latest`, as the plan of one group changes."""

        def watch(plan: Plan) -> None:
            self.latest = with_plan(study or [(plan, 1)], group, plan)
            report(f"Choosing a batch: {plan.total():,} run(s) at {len(plan):,} setting(s)")

        return watch

    def plain(self) -> Study:
        """It obeys the rules and ignores the model. Subjects get a few unlike schedules."""
        exchange = Exchange(Spread(), self.constraints, self.cost_weights[0])
        if not (subjects := self.rules.subjects):
            return [(exchange.start(self.pool), 1)]
        groups, plans = self.rules.groups or min(subjects, 3), list[Plan]()
        refusal = InputError("No setting is allowed.")
        for place in self._donors() * groups:
            own = self.pool_beside(place)
            is_used = np.isin(own, [each for plan in plans for each in plan])
            try:
                plans.append(exchange.start(own[np.argsort(is_used, kind="stable")]))
            except InputError as error:  # it may do with other shared values
                refusal = error
            if len(plans) == groups:
                return [(plan, len(range(i, subjects, groups))) for i, plan in enumerate(plans)]
        raise refusal

    def even(self, most: int) -> Study:
        """Near a Latin hypercube of up to so many settings, as a threshold calls for."""
        points, rng = self.settings.coordinates(by_rank=0), self.settings.rng
        count = min(self.constraints.size // self.constraints.block, most)
        targets = (rng.permuted(np.indices((count, points.shape[1]))[0], axis=0) + 0.5) / count
        return [(Exchange(Near(targets, points), self.constraints).start(self.pool), 1)]

    def neighbours(self, place: int, count: int) -> Places:
        return self.settings.neighbours(place, count, self.rules.per_subject, self.rules.spacing)

    def pool_beside(self, place: int) -> Places:
        """The pool, for a subject who has this setting."""
        if not (shared := self._shared(place)):
            return self.pool
        held = [*shared, *self.rules.ordered]
        moved = (self.settings.changed(other, shared, held) for other in self.pool.tolist())
        return distinct([*moved, place])

    def variants(self, plan: Plan) -> list[Plan]:
        """The schedule, and the same with other values of the shared variables."""
        plans = [plan]
        for shared in map(self._shared, self._donors()) if self.rules.per_subject else ():
            held, other = [*shared, *self.rules.ordered], Counter[int]()
            for place, runs in plan.items():
                if (new := self.settings.changed(place, shared, held)) is not None:
                    other[new] += runs
            if other != plan and self.constraints.holds(other):
                plans.append(other)
        return plans

    def _shared(self, place: int) -> dict[str, object]:
        return {name: self.settings.named[place][name] for name in self.rules.per_subject}

    def _donors(self) -> list[int]:
        """Settings that differ in the variables which a subject's samples share."""
        donors = {tuple(self._shared(place).values()): place for place in self.pool.tolist()}
        return list(donors.values())[: None if self.settings.is_closed else _DONORS]


def with_plan(study: Study, group: int, plan: Plan) -> Study:
    return [(plan if i == group else own, count) for i, (own, count) in enumerate(study)]
