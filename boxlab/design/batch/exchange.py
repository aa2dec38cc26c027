"""Builds a plan greedily, and improves it by Fedorov's exchanges."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.batch.constraints import Constraints
from boxlab.design.batch.criteria import Criterion
from boxlab.design.batch.settings import Plan, distinct, plus

Kind = TypeVar("Kind", bound=Criterion, covariant=True)

FEW_SETTINGS = 8  # in a plan, up to which every pair of them is tried


@dataclass(frozen=True)
class Exchange(Generic[Kind]):
    """A run's price is its cost by `cost_weight`, and for the rest its place in the batch."""

    criterion: Kind
    constraints: Constraints
    cost_weight: float = 0.0
    watch: Callable[[Plan], None] | None = None

    def start(self, pool: Places) -> Plan:
        """A plan that obeys the rules: greedy, unless that paints itself into a corner."""
        if self.constraints.holds(plan := self.filled(Counter(), pool)):
            return plan
        if (solved := self.constraints.solved(pool)) is None:
            raise self.constraints.refusal(pool)
        fuller = self.filled(solved, pool)
        return self.noted(fuller if self.constraints.holds(fuller) else solved)

    def filled(self, plan: Plan, pool: Places) -> Plan:
        """Until no more runs may be added. The result may yet break a rule."""
        constraints, block = self.constraints, self.constraints.block
        usual = np.median(constraints.settings.costs[pool]) if len(pool) else 1.0
        size = min(constraints.size, (constraints.budget or np.inf) / usual)
        while room := constraints.size - plan.total():
            blocks = int(min(self.criterion.lump(plan.total(), size), room)) // block
            if constraints.budget is not None:  # a lump must not shut out the dear settings
                left = constraints.budget - constraints.settings.cost_of(plan)
                dearest = constraints.settings.costs[pool].max(initial=usual)
                blocks = min(blocks, int(left / (block * dearest)))
            for runs in self.lumps(max(blocks, 1) * block):
                if len(options := constraints.admitted(plan, pool, runs)):
                    break
            else:
                break
            plan = self.noted(plus(plan, self.best(plan, options, runs, self.cost_weight), runs))
        return plan

    def swept(self, plan: Plan, pool: Callable[[int], Places], sweeps: int) -> Plan:
        """Each setting's runs, all or some, may move to one of `pool(setting)` or of the plan."""
        constraints, criterion = self.constraints, self.criterion
        cost_weight = self.cost_weight if constraints.budget is None else 0.0
        for _ in range(sweeps):
            before = plan
            for place in sorted(plan, key=plan.__getitem__):
                if criterion.is_spent():
                    return plan
                others = pool(place).tolist()
                # A dear criterion cannot see a few runs among many.
                for runs in self.lumps(plan[place])[: None if criterion.is_additive else 2]:
                    if plan[place] < runs:
                        continue
                    rest = plus(plan, place, -runs)
                    own = list(plan) if criterion.is_additive or len(plan) <= FEW_SETTINGS else []
                    options = constraints.admitted(rest, distinct([*own, *others]), runs)
                    options = np.append(place, options[options != place])
                    moved = plus(rest, self.best(rest, options, runs, cost_weight), runs)
                    if moved != plan and constraints.holds(moved):
                        plan = self.noted(moved)
            if plan == before:
                break
        return plan

    def noted(self, plan: Plan) -> Plan:
        if self.watch:
            self.watch(plan)
        return plan

    def lumps(self, runs: int) -> list[int]:
        """All these runs, and then ever fewer, down to one block."""
        blocks = [runs // self.constraints.block]
        while blocks[-1] > 1:
            blocks.append(max(blocks[-1] // 3, 1))
        return [each * self.constraints.block for each in blocks]

    def best(self, rest: Plan, options: Places, runs: int, cost_weight: float) -> int:
        """The first option, unless another is clearly better."""
        if len(options) == 1:
            return int(options[0])
        gains = self.criterion.gains(rest, options, runs, self._prices(options, cost_weight))
        best = int(np.argmax(gains := np.where(np.isnan(gains), -np.inf, gains)))
        is_clear = gains[best] - self.criterion.margin * abs(gains[best].clip(-1e300)) > gains[0]
        return int(options[best if is_clear else 0])

    def _prices(self, options: Places, cost_weight: float) -> Floats:
        constraints = self.constraints
        usual = (constraints.budget or constraints.size) / constraints.size
        return np.asarray(
            1 - cost_weight + cost_weight * constraints.settings.costs[options] / usual
        )
