"""Chooses a batch: on Fisher information where the model has it, with the EIG as the judge."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from boxlab.core.posterior import Places
from boxlab.core.seeds import subseed
from boxlab.core.space import Design
from boxlab.design.ascent import fields_of
from boxlab.design.batch.constraints import Constraints
from boxlab.design.batch.criteria import EigScorer, Exact, Near, Runs, Schedules
from boxlab.design.batch.exchange import Exchange
from boxlab.design.batch.linear import best_runs, best_schedules
from boxlab.design.batch.problem import Problem, Study, with_plan
from boxlab.design.batch.settings import Plan, Settings, distinct
from boxlab.design.exchange import at_landmarks
from boxlab.design.inquiry import Inquiry, WorldInquiry
from boxlab.design.rules import Rules
from boxlab.design.search import apart
from boxlab.design.smooth import smooth_objective
from boxlab.errors import InputError
from boxlab.progress import report

_POOL, _DEAR_POOL = 512, 96  # settings to start from; the second where latents are integrated out
_FINE_DRAWS, _FINE_DIM = 256, 16  # for polishing, in a model with no more coordinates than this
_SMALL = 4  # runs in a batch that the EIG itself always gets to improve
_LARGE = 16  # runs, beyond which the EIG cannot choose them one by one
_EVEN = 128  # the most settings in an evenly spread plan
_ALLOWANCE = 150  # rough estimates for improving on a plan


class Batcher:
    """`ranked` gives single designs, best first. The work for one size serves the next."""

    def __init__(
        self,
        inquiry: Inquiry,
        rules: Rules,
        cost: Callable[[Design], float | None],
        candidates: Sequence[Design] | None,
        ranked: Callable[[], Sequence[Design]],
    ) -> None:
        self.inquiry, self.rules, self._ranked = inquiry, rules, ranked
        space = inquiry.searched
        if not set(rules.ordered) <= set(fields_of(space)):
            space = inquiry.space
        self.settings = Settings(space, cost, candidates, self._rng(0))
        self._is_labelled = any(set(space.groups) & set(each) for each in self.settings.named)
        if self._is_labelled and rules.subjects:
            raise InputError("Runs are dealt to new subjects, so no candidate may name a subject.")
        self._found: dict[int, list[Design]] = {}
        self._problem: Problem | None = None
        self._trusted_from = np.inf  # the least size at which the linearised batch has held up

    def batch(self, size: int) -> list[Design]:
        if size not in self._found:
            report(f"Choosing a batch of {size:,}")
            self._problem = problem = self._posed(size)
            problem.latest = self._chosen(problem, size)
            self._found[size] = problem.designs(problem.latest)
        return list(self._found[size])

    def so_far(self) -> list[Design]:
        return self._problem.designs(self._problem.latest) if self._problem else []

    def _posed(self, size: int) -> Problem:
        rules, settings, pool = self.rules, self.settings, self._pool
        settings.rng, subjects = self._rng(size), rules.subjects or 1
        groups = None if rules.subjects else rules.groups
        if rules.budget is not None and not settings.has_costs:
            raise InputError("A budget needs costs: give the model a `cost`, or the candidates.")
        constraints = Constraints(
            settings,
            rules,
            size // subjects,
            size // groups if groups else rules.replicates,
            None if rules.budget is None else rules.budget / subjects,
            is_full=rules.budget is None or bool(groups),
        )
        constraints.check()
        blocks = constraints.size // constraints.block
        if constraints.is_distinct and 3 * blocks > len(pool):
            pool = distinct([*pool.tolist(), *settings.spread(4 * blocks).tolist()])
        pool = constraints.extended(pool)
        if rules.budget is not None and groups and not rules.windows:
            # Groups shrink to what the budget buys of those that are best for their cost.
            criterion = self._smooth or Exact(self._scorer, settings)
            plan = Exchange(criterion, replace(constraints, budget=None), 1.0).start(pool)
            share = min(rules.budget / settings.cost_of(plan) * (1 + 1e-9), 1.0)
            block = max(int(share * constraints.block) // rules.replicates, 1) * rules.replicates
            constraints = replace(constraints, size=blocks * block, block=block)
        return Problem(self.inquiry, constraints, pool)

    def _chosen(self, problem: Problem, size: int) -> Study:
        plain = problem.plain()
        if (smooth := self._smooth) is None:
            return self._by_eig(problem, [plain])
        if isinstance(smooth, Schedules):
            linear, gain = best_schedules(problem, smooth, plain[0][0])
        else:
            restarts = min(2 * self.settings.space.dim - 1, 5) if self._cost == 1 else 0
            linear, gain = best_runs(problem, smooth, self._fine or smooth, restarts)
        problem.latest, runs = linear, len(problem.designs(linear))
        if size >= self._trusted_from:
            return linear
        report("Checking the batch by its EIG")
        if runs <= _SMALL or not self._agrees(problem, linear, gain, plain):
            rival = self._by_eig(problem, [linear, plain])
            if self._beats(problem, rival, linear):
                return rival
            if runs <= _LARGE:
                return linear
        self._trusted_from = size
        return linear

    def _agrees(self, problem: Problem, linear: Study, gain: float, plain: Study) -> bool:
        """Whether the stand-in is right about its own plan, and misses nothing in an unlike one."""
        assert self._smooth is not None
        studies = [linear, plain]
        if self._cost > 1 and len(problem.designs(linear)) > _LARGE:
            # The whole would take minutes, and a misled plan shows in a sample of it too.
            values, errors = self._scorer.values(list(map(problem.sample, studies)), True).T
            return problem.worth(values[0] + errors[0], linear) >= problem.worth(values[1], plain)
        values, errors = self._scorer.values(list(map(problem.designs, studies)), True).T
        excess = values - [gain, (self._fine or self._smooth).value_of(plain)]
        slack = np.minimum(0.05 * values.clip(0), 0.3) + 2 * errors
        is_right = -excess[0] <= slack[0] and np.all(excess <= slack)
        return bool(is_right and self._best_of(problem, studies) is linear)

    def _beats(self, problem: Problem, rival: Study, linear: Study) -> bool:
        """The rival was chosen for its rough estimate, so a narrow lead needs a fresh one."""
        if self._best_of(problem, [linear, rival], margin=0) is linear:
            return False
        if self._best_of(problem, [linear, rival], margin=4) is rival:
            return True
        return self._cost == 1 and self._best_of(problem, [linear, rival], rough=False) is rival

    def _by_eig(self, problem: Problem, studies: Sequence[Study]) -> Study:
        """The best of these and of a greedy plan, improved for as long as the allowance lasts."""
        scorer, is_scored = self._scorer, bool(self.inquiry.most_options)
        scorer.allowance, dim = _ALLOWANCE, self.settings.space.dim
        if not self.rules.subjects and not (self._smooth and self._cost > 1):
            greedy = [
                [(self._greedy(problem, cost_weight), 1)]
                for cost_weight in problem.cost_weights[::2]
            ]
            # Where single runs are cheap to score, whole plans are dear.
            studies = (
                greedy
                if is_scored
                else [*greedy, *studies, problem.even(_EVEN // scorer.relative_cost)]
            )
        problem.latest = study = start = self._best_of(problem, studies)
        if self._smooth and self._cost > 1 and len(problem.designs(start)) > _LARGE:
            return start  # a few dear estimates would not improve on it
        scorer.allowance = _ALLOWANCE * (1 + (dim > 2))
        turns = 2 if is_scored or self.settings.is_closed else 4 + 2 * min(dim, 8)
        for turn in range(turns):
            for group in range(len(study)):
                if scorer.allowance > 0:
                    report("Improving the batch by its EIG")
                    study = self._improved(problem, study, group, turn % (turns // 2) == 0)
        return study if is_scored else self._best_of(problem, [study, start])

    def _greedy(self, problem: Problem, cost_weight: float) -> Plan:
        constraints, watch = problem.constraints, None if problem.latest else problem.watcher()
        exchange = Exchange(Exact(self._scorer, self.settings), constraints, cost_weight, watch)
        if not constraints.is_distinct or constraints.size <= _LARGE * constraints.block:
            return exchange.start(problem.pool)
        # Lumps of replicates are chosen, and then spread over the settings nearby.
        loose = replace(constraints, rules=replace(self.rules, repeats=True, spacing={}))
        lumps = replace(exchange, constraints=loose, watch=None).start(problem.pool)
        first = loose.admitted(Counter(), distinct(lumps), loose.block)  # those in windows
        blocks = {place: runs // loose.block for place, runs in lumps.items()}
        turns = [(p not in first, i / n, p) for p, n in blocks.items() for i in range(n)]
        nearby = [problem.neighbours(place, 4 * count) for place, count in blocks.items()]
        points, pool = self.settings.coordinates(), distinct(np.hstack([problem.pool, *nearby]))
        near = Near(points[[place for *_, place in sorted(turns)]], points)
        return Exchange(near, constraints, 0.0, watch).start(pool)

    def _improved(self, problem: Problem, study: Study, group: int, is_wide: bool) -> Study:
        """One sweep of one group's plan, over the pool or else round each setting."""
        plan = study[group][0]
        if is_wide and self.rules.per_subject:
            variants = [with_plan(study, group, each) for each in problem.variants(plan)[:_SMALL]]
            plan = self._best_of(problem, variants)[group][0]

        def expand(own: Plan) -> list[Design]:
            return problem.designs(with_plan(study, group, own))

        criterion = Exact(self._scorer, self.settings, expand if self.rules.subjects else None)
        watch, pool = problem.watcher(study, group), problem.pool_beside(next(iter(plan)))
        exchange = Exchange(criterion, problem.constraints, problem.cost_weights[0], watch)
        near = partial(problem.neighbours, count=8 + 2 * self.settings.space.dim)
        plan = exchange.swept(plan, (lambda _: pool) if is_wide else near, 1)
        fuller = exchange.filled(plan, pool)  # with the money that exchanges have saved
        return with_plan(study, group, fuller if problem.constraints.holds(fuller) else plan)

    def _best_of(
        self, problem: Problem, studies: Sequence[Study], rough: bool = True, margin: float = 1
    ) -> Study:
        """The first, unless another beats it by more than `margin` standard errors."""
        plans = list(map(problem.designs, studies))
        if all(plan == plans[0] for plan in plans):
            return studies[0]
        values, errors = self._scorer.values(plans, rough).T
        values[0] += margin * errors[0]
        return studies[int(np.argmax(list(map(problem.worth, values, studies))))]

    def _rng(self, size: int) -> np.random.Generator:
        return np.random.default_rng(subseed(self.inquiry.seed, self.inquiry.rows, size))

    @cached_property
    def _pool(self) -> Places:
        """The best single designs by turns with unlike ones, and then the rest."""
        settings, ranked = self.settings, [] if self.rules.subjects else self._ranked()
        space, size = settings.space, _DEAR_POOL if self._cost > 1 else _POOL
        first = settings.add(
            ranked[place] for place in (apart(space, ranked, 48) if ranked else ())
        )
        pool = settings.spread(size)
        if not settings.is_closed and fields_of(space):  # peaks too narrow to be hit by chance
            guide, leader = smooth_objective(self.inquiry, settings.cost_at), settings.designs[0]
            marks = at_landmarks(space, guide, leader, size // 4, 0) if guide else []
            pool = distinct([*pool.tolist(), *settings.add([*ranked[:32], *marks]).tolist()])
        return settings.varied(first, pool, self.inquiry.most_options or _DEAR_POOL)

    @cached_property
    def _scorer(self) -> EigScorer:
        models = len(self.inquiry.beliefs) if isinstance(self.inquiry, WorldInquiry) else 1
        return EigScorer(self.inquiry, models * (8 if self._cost > 1 else 1))

    @cached_property
    def _cost(self) -> int:
        """As `Program.cost`."""
        try:
            return self.inquiry.each_alone([self.inquiry.space.example])[0].cost
        except NotImplementedError:
            return 1

    @cached_property
    def _smooth(self) -> Runs | Schedules | None:
        """Samples that name a subject are not independent, so their information does not add."""
        if self._is_labelled or (linearised := self.inquiry.linearised()) is None:
            return None
        return (Schedules if self.rules.subjects else Runs)(self.inquiry, linearised, self.settings)

    @cached_property
    def _fine(self) -> Runs | None:
        smooth = self._smooth
        if not isinstance(smooth, Runs) or self._cost > 1:
            return None
        is_small = len(smooth.linearised.precision) <= _FINE_DIM
        linearised = self.inquiry.linearised(_FINE_DRAWS) if is_small else None
        return Runs(self.inquiry, linearised, self.settings) if linearised else None
