"""A user's request for designs, checked and made into a `Planner`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from numbers import Real
from typing import Any

import numpy as np

from boxlab.core.space import Design
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Planner
from boxlab.design.rules import Rules, Window, is_above_0, is_count
from boxlab.errors import InputError, unknown_name

MAX_BATCH = 384


def batch_size(size: int | None, rules: Rules) -> int | None:
    """None for a single experiment. A budget alone buys as many runs as it can."""
    if size is None and rules.budget is not None and rules.subjects is None:
        step = rules.replicates * (rules.groups or 1)
        return max(MAX_BATCH // step, 1) * step
    if size is None and rules != Rules():
        raise InputError("Rules such as replicates or subjects are for a batch: give its size.")
    if size is not None and not is_count(size, 1, MAX_BATCH):
        raise InputError(f"A batch holds from 1 to {MAX_BATCH} experiments, not {size!r}.")
    return None if size is None else int(size)


def read_rules(given: Mapping[str, Any]) -> Rules:
    """From keyword arguments. A window is `(variable, low, high, runs)`."""
    names, rules = [each.name for each in fields(Rules)], {}
    for name, value in given.items():
        if name not in names:
            raise unknown_name("rule", name, names)
        if value is None:
            continue
        if name == "windows":
            value = tuple(map(_window, value if isinstance(value, Iterable) else [value]))
        elif name == "per_subject":
            value = (value,) if isinstance(value, str) else tuple(value)
        rules[name] = value
    return Rules(**rules)


def with_samples(samples: int | None, rules: Mapping[str, Any]) -> dict[str, Any]:
    """Where the number of subjects is sought, the rules have the least that they allow."""
    if samples is None:
        return dict(rules)
    if not is_count(samples, 1, MAX_BATCH):
        raise InputError(f"A subject has from 1 to {MAX_BATCH} samples, not {samples!r}.")
    return {**rules, "subjects": rules.get("groups") or 1}


def planner_for(
    inquiry: Inquiry,
    tolerance: float | None,
    rules: Rules,
    candidates: Iterable[object] | None = None,
    costs: Sequence[float] | None = None,
) -> Planner:
    space = inquiry.space
    designs = None if candidates is None else space.read_all(candidates)
    if designs == []:
        raise InputError("There are no candidates.")
    for design in designs or []:
        if not space.allows(design):
            raise InputError(f"The candidate {space.state(design, True)} is not allowed.")

    def checked(design: Design, cost: Any) -> float:
        if not is_above_0(cost):
            where = space.state(design, True)
            raise InputError(f"A cost must be above 0, but is {cost!r} at {where}.")
        return float(cost)

    def setting(design: Design) -> str:
        return repr([v for name, v in space.named(design).items() if name not in space.groups])

    if costs is not None and len(costs) != len(designs or []):
        raise InputError("Give one cost for each candidate.")
    listed: dict[str, float] = {}  # a design that is offered twice has the lower cost
    for design, cost in zip(designs or [], () if costs is None else costs, strict=False):
        listed[setting(design)] = min(checked(design, cost), listed.get(setting(design), math.inf))

    def cost_of(design: Design) -> float | None:
        if space.groups:  # a model's `cost` takes no subject
            design = {name: value for name, value in design.items() if name not in space.groups}
        cost = listed.get(setting(design)) if listed else inquiry.cost(design)
        # A rule that is written with NumPy or JAX gives an array.
        return None if cost is None else checked(design, np.asarray(cost).tolist())

    if rules.budget is not None and cost_of(designs[0] if designs else space.example) is None:
        raise InputError("A budget needs costs: give the model a `cost`, or the candidates one.")
    return Planner(inquiry, cost_of, designs, tolerance, rules)


def _window(given: Any) -> Window:
    match given:
        case Window():
            return given
        case (str(name), Real() as low, Real() as high, runs) if is_count(runs, -math.inf):
            return Window(name, float(low), float(high), int(runs))
    raise InputError(
        f'`windows` is a list such as [("time", 0, 10, 3)], which {given!r} cannot join.'
    )
