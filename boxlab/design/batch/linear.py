"""The batch with the highest linearised gain: of independent runs, or of subjects' schedules."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.design.batch.criteria import NoGradient, Runs, Schedules, Smooth
from boxlab.design.batch.exchange import FEW_SETTINGS, Exchange
from boxlab.design.batch.problem import Problem, Study, with_plan
from boxlab.design.batch.refinement import refined
from boxlab.design.batch.settings import Plan, distinct, plus
from boxlab.progress import report

_LARGE = 24  # settings in a plan, beyond which one start and few sweeps are enough
_FINALISTS = 4  # plans that are polished on more draws
_MOST_SCHEDULES = 6
_NEGLIGIBLE = 0.003  # in nats, or as a share of less than one nat


def best_runs(problem: Problem, coarse: Runs, fine: Runs, restarts: int) -> tuple[Study, float]:
    """And its gain. `fine` has more draws, since many settings would overfit a few."""
    pool, plans = problem.pool, list[Plan]()
    for cost_weight in problem.cost_weights:
        exchange = Exchange(
            coarse, problem.constraints, cost_weight, None if plans else problem.watcher()
        )
        plans.append(_polished(problem, exchange, exchange.start(pool), pool))
    exchange = Exchange(coarse, problem.constraints, problem.cost_weights[0])
    for _ in range(restarts if len(plans) == 1 and len(plans[0]) <= _LARGE else 0):
        some = pool[problem.settings.rng.random(len(pool)) < 0.15]
        if problem.constraints.holds(start := exchange.filled(Counter(), some)):
            plans.append(_polished(problem, exchange, start, pool))

    def worth(plan: Plan) -> float:
        return problem.worth(fine.value(plan), [(plan, 1)])

    plans.sort(key=worth, reverse=True)
    exchange, plan = replace(exchange, criterion=fine), plans[0]
    problem.latest = [(plan, 1)]
    if fine is not coarse and len(plan) > _LARGE:
        plan = _climbed(problem, exchange, plan)
    elif fine is not coarse:
        pool = distinct([*pool[:48].tolist(), *sum(plans, plan)])
        unlike = list({f"{worth(each):.4g}": each for each in plans}.values())[:_FINALISTS]
        plan = max((_polished(problem, exchange, each, pool) for each in unlike), key=worth)
    return [(plan, 1)], fine.value(plan)


def best_schedules(problem: Problem, criterion: Schedules, start: Plan) -> tuple[Study, float]:
    """One for all. Then each group gets its own, or the largest group splits while that pays."""
    subjects, groups = problem.rules.subjects or 1, problem.rules.groups

    def redesigned(study: Study, group: int) -> Study:
        (plan, count), others = study[group], study[:group] + study[group + 1 :]
        own, watch = criterion.beside(others, count), problem.watcher(study, group)
        exchange = Exchange(own, problem.constraints, problem.cost_weights[0], watch)
        for _ in range(1 + bool(problem.rules.per_subject)):
            variants = problem.variants(plan)
            plan = max(variants, key=lambda each: problem.worth(own.value(each), [(each, 1)]))
            plan = _polished(problem, exchange, plan, problem.pool_beside(next(iter(plan))))
        return with_plan(study, group, plan)

    def beats(study: Study, other: Study) -> bool:
        value = criterion.value_of(other)
        ours = problem.worth(criterion.value_of(study) - 3 * _negligible(value), study)
        return ours > problem.worth(value, other)

    study = redesigned([(start, subjects)], 0)
    if groups:
        study = [(study[0][0], subjects // groups)] * groups
        for _ in range(2 if groups > 1 else 0):
            before = study
            for group in range(groups):
                study = redesigned(study, group)
            if not beats(study, before):
                break
    while not groups and len(study) < min(subjects, _MOST_SCHEDULES):
        (plan, count), *others = sorted(study, key=lambda group: -group[1])
        part = max(count // (2 if len(study) == 1 else 3), 1)
        split = redesigned([(plan, part), (plan, count - part), *others], 0)
        if criterion.value_of(split) > criterion.value_of(study) * (1 + 1e-4):
            split = _balanced(problem, criterion, redesigned(split, 1))
        if not beats(split, study):
            break
        study = split
    return study, criterion.value_of(study)


def _polished(problem: Problem, exchange: Exchange[Smooth], plan: Plan, pool: Places) -> Plan:
    """Exchanges find the hills, and the gradient climbs them."""
    criterion = exchange.criterion
    is_dear = len(plan) > _LARGE or not criterion.is_additive

    def options(place: int) -> Places:
        near = problem.neighbours(place, max(16, min(4 * problem.settings.space.dim, 64)))
        return distinct([*near.tolist(), *pool.tolist()])

    plan = exchange.swept(plan, lambda _: pool, 1 if is_dear else 8)
    for _ in range(1 if len(plan) > 4 * _LARGE else 2 if is_dear else 5):
        if problem.rules.budget is not None:
            plan = _traded(exchange, plan, distinct([*plan, *pool.tolist()]))
        plan = _climbed(problem, exchange, _merged(exchange, plan))
        value, moved = criterion.value(plan), exchange.swept(plan, options, 1 if is_dear else 2)
        if abs(criterion.value(moved) - value) < _negligible(value) / 10:
            break
        plan = moved
    else:
        plan = _climbed(problem, exchange, plan)
    fewer = _merged(exchange, plan)
    return plan if fewer == plan else _climbed(problem, exchange, fewer)


def _climbed(problem: Problem, exchange: Exchange[Smooth], plan: Plan) -> Plan:
    criterion, constraints = exchange.criterion, exchange.constraints
    if problem.is_per_cost:  # as much as can be learnt for the same cost
        constraints = replace(constraints, budget=problem.settings.cost_of(plan))
    if not criterion.has_gradient:
        return plan
    report(f"Refining {len(plan):,} setting(s)")
    try:
        return exchange.noted(refined(plan, criterion, constraints))
    except NoGradient:
        criterion.has_gradient = False
        return plan


def _merged(exchange: Exchange[Smooth], plan: Plan) -> Plan:
    """Near-equal settings become replicates, as long as next to nothing is lost in all."""
    criterion, constraints = exchange.criterion, exchange.constraints
    least = (value := criterion.value(plan)) - _negligible(value)
    for place in () if constraints.is_distinct else sorted(plan, key=plan.__getitem__):
        rest, runs = plus(plan, place, -plan[place]), plan[place]
        if len(options := constraints.admitted(rest, distinct(rest), runs)):
            other = plus(rest, exchange.best(rest, options, runs, 0.0), runs)
            if constraints.holds(other) and criterion.value(other) >= least:
                plan = other
    return plan


def _traded(exchange: Exchange[Smooth], plan: Plan, pool: Places) -> Plan:
    """Under a budget: some runs are sold, for more cheap ones or fewer dear ones."""
    criterion, constraints = exchange.criterion, exchange.constraints
    value, buyers = criterion.value(plan), [Exchange(criterion, constraints, t) for t in (0, 1)]
    for _ in range(4 if criterion.is_additive else 1):
        before = plan
        sales = [Counter({place: runs}) for place in plan for runs in exchange.lumps(plan[place])]
        if len(plan) <= FEW_SETTINGS and criterion.is_additive:
            sales += [
                Counter(dict.fromkeys(two, constraints.block)) for two in combinations(plan, 2)
            ]
        for sale in sales:
            for buyer in buyers if sale <= plan else ():
                other = buyer.filled(plan - sale, pool)
                if constraints.holds(other) and (found := criterion.value(other)) > value + 1e-9:
                    plan, value = other, found
        if plan == before:
            break
    return plan


def _balanced(problem: Problem, criterion: Schedules, study: Study) -> Study:
    """Subjects change their schedules for as long as that gains."""
    plans, counts = [plan for plan, _ in study], np.array([count for _, count in study])

    def dealt(counts: Floats) -> Study:
        return [(plan, n) for plan, n in zip(plans, counts.tolist(), strict=True) if n]

    def worth(counts: Floats) -> float:
        return problem.worth(criterion.value_of(dealt(counts)), dealt(counts))

    step, moves = max(counts.sum() // 8, 1), list(permutations(np.eye(len(plans), dtype=int), 2))
    while step:
        options = [counts, *(counts + step * (to - source) for to, source in moves)]
        best = max((each for each in options if each.min() >= 0), key=worth)
        counts, step = best, step // 2 if best is counts else step
    return dealt(counts)


def _negligible(value: float) -> float:
    return _NEGLIGIBLE * min(abs(value), 1.0)
