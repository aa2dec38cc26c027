"""How many experiments a precision needs, and whether it is time to stop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from boxlab.core.data import Floats
from boxlab.core.space import Design
from boxlab.design.eig.linearised import Linearised
from boxlab.design.identifiability import never_identified
from boxlab.design.inquiry import Inquiry
from boxlab.design.parameters import Marginal, elements, marginals, site_of
from boxlab.design.planning import Batch, Planner
from boxlab.design.scaling import Plans
from boxlab.errors import InputError, Unsupported, unknown_name
from boxlab.model.program import Program

_ROUNDING = 1e-9  # a target that is met exactly must not fail by this


@dataclass(frozen=True)
class CurvePoint:
    runs: int
    sd: Mapping[str, float]
    stderr: Mapping[str, float]


@dataclass(frozen=True)
class SampleSize:
    """`runs` is the answer. It could be anywhere `between` two, for all that simulation shows."""

    runs: int
    between: tuple[int, int]
    targets: Mapping[str, float]  # standard deviations, by the name of a number
    curve: Sequence[CurvePoint]  # from no runs to more than are needed
    batch: Batch | None = None  # those runs, if any are needed
    subjects: int | None = None


def read_targets(
    precision: object, inquiry: Inquiry
) -> tuple[dict[str, float], dict[str, Marginal]]:
    """Standard deviations by number, and the posterior now. A percentage is of its mean."""
    if not isinstance(precision, Mapping) or not precision:
        raise InputError('A precision is a dict such as {"ka": 0.1, "b[2]": "10%"}.')
    if not inquiry.has_precision:
        raise Unsupported("A precision is not offered for systems that `discover` found.")
    if len(members := inquiry.posterior.members) > 1:
        raise Unsupported("A precision is for the latents of one model, and there are several.")
    now, targets = marginals(members[0]), dict[str, float]()
    for typed, given in precision.items():
        name = typed if typed in now else "".join(str(typed).split())
        if not (names := [n for n in now if name in (n, n.rpartition("[")[0])]):
            raise unknown_name("latent", typed, {*now, *(n.partition("[")[0] for n in now)})
        is_relative = isinstance(given, str) and given.strip().endswith("%")
        try:
            size = float(given.strip()[:-1] if is_relative else given)
        except (TypeError, ValueError):
            size = math.nan
        if not 0 < size < math.inf:
            raise InputError(
                f"The precision of {typed} must be a standard deviation above 0, or a percentage "
                f"such as 10%, not {given!r}."
            )
        for name in names:
            if is_relative and abs(now[name].mean) < now[name].sd / 10:
                raise InputError(
                    f"The mean of {name} is about 0, so {given} of it means nothing. Give a "
                    "standard deviation."
                )
            target = size * abs(now[name].mean) / 100 if is_relative else size
            targets[name] = min(target, targets.get(name, math.inf))
    return targets, now


def runs_needed(
    precision: object,
    planner: Planner,
    samples: int | None,
    aimed_at: Callable[[Sequence[str]], Inquiry] | None,
) -> SampleSize:
    """`aimed_at` gives an inquiry about some sites. Without it, runs keep the planner's aim."""
    judge = planner.inquiry
    targets, now = read_targets(precision, judge)
    # No experiment is expected to widen a posterior, so what is met stays met.
    wanted = {n.partition("[")[0] for n, target in targets.items() if now[n].sd > target}
    if aimed_at and wanted and (judge.for_decision or wanted < {n.partition("[")[0] for n in now}):
        planner = replace(planner, inquiry=aimed_at(sorted(wanted)))
    return _Search(Plans(planner, judge, samples), targets, now).needed(may_balance=bool(aimed_at))


class _Search:
    """The search for the fewest of our runs that meet some targets."""

    def __init__(
        self, plans: Plans, targets: Mapping[str, float], now: Mapping[str, Marginal]
    ) -> None:
        self._plans, self._targets, self._names = plans, targets, list(targets)
        self._goal, self._places = np.array(list(targets.values())), list(now)
        self._now = np.array([now[name].sd for name in targets])
        self._points: dict[int, tuple[Floats, Floats]] = {}

    def needed(self, may_balance: bool) -> SampleSize:
        plans = self._plans
        if self._is_exact([plans.judge.space.example]):
            self._now = self._sds(0 * self._linearised.precision)
        self._points[0] = self._now, 0 * self._now
        if self._shortfall_of(self._now) <= 0:
            return SampleSize(0, (0, 0), self._targets, self._curve())
        first = self._first_guess(may_balance and not plans.rules.groups)
        size = plans.smallest(self._shortfall, self._predicted, first, self._is_hopeless)
        if size is None:
            raise InputError(self._why_not())
        batch = plans.batch(plan := plans.plan(size))
        if (budget := plans.rules.budget) and (cost := batch.cost or 0) > budget:
            raise InputError(
                f"That precision needs {len(plan):,} runs, which cost {cost:g}. The budget is "
                f"{budget:g}."
            )
        between = self._between(size)
        self._fill_curve(size)
        sd = {site: np.array(values, float) for site, values in batch.sd.items()}
        for name, value in zip(self._names, self._points[size][0], strict=True):
            site = site_of(name, sd)
            sd[site].flat[list(elements({site: sd[site]})).index(name)] = value
        subjects = len(plan) // plans.samples if plans.samples else plans.rules.subjects
        curve = self._curve()
        return SampleSize(len(plan), between, self._targets, curve, replace(batch, sd=sd), subjects)

    def _first_guess(self, may_balance: bool) -> int:
        plans = self._plans
        if not plans.linearised or not plans.can_scale:
            return plans.least if not plans.can_scale else plans.modest
        plain = plans.plan(plans.modest)
        # The planner aims at whole sites, and cares no more for one than for another.
        if may_balance and (self._names[1:] or self._names[0] not in plans.linearised.slopes):
            plans.balance = lambda information: np.log(self._sds(information) / self._goal + 1e-300)
            balanced = plans.plan(plans.modest)
            before, after = (self._shortfall_of(self._expected(p)[0]) for p in (plain, balanced))
            plans.balance = plans.balance if after <= before + 0.02 else None
        change = -float(self._predicted(plans.information(plans.plan(plans.modest))))
        return math.ceil(
            min(plans.projected(self._predicted, plans.modest, change), plans.most_found)
        )

    def _expected(
        self, plan: Sequence[Design], tolerance: float | None = None
    ) -> tuple[Floats, Floats]:
        if self._is_exact(plan):
            return self._sds(self._plans.information(plan)), 0 * self._goal
        found = self._plans.evaluation(plan, tolerance)
        sds, errors = elements(found.sd), elements(found.sd_stderr)
        if lacking := [name for name in self._names if name not in sds]:
            raise Unsupported(
                f"The precision to expect of {lacking[0]} cannot be worked out under this model. "
                "For a folder, name its model.py, with --about and your table as the data."
            )
        sd, stderr = ([each.get(name, 0.0) for name in self._names] for each in (sds, errors))
        return np.array(sd), np.array(stderr)

    def _shortfall(self, size: int) -> tuple[float, float]:
        sd, stderr = self._points[size] = self._expected(self._plans.plan(size))
        worst = np.argmax(sd / self._goal)
        return float(self._shortfall_of(sd)), float(stderr[worst] / max(sd[worst], 1e-300))

    def _shortfall_of(self, sd: Floats) -> Floats:
        return np.asarray(np.log(np.max(sd / self._goal, axis=-1) + 1e-300) - _ROUNDING)

    def _predicted(self, information: Floats) -> Floats:
        return self._shortfall_of(self._sds(information))

    def _sds(self, information: Floats) -> Floats:
        return self._linearised.sds(information)["targets"]

    @cached_property
    def _linearised(self) -> Linearised:
        """Of the targets alone. Where the posterior is Gaussian, it has the exact precision."""
        plans, whole = self._plans, self._plans.linearised
        assert whole
        slopes = []
        for name in self._names:
            site = site_of(name, whole.slopes)
            place = [n for n in self._places if site_of(n, whole.slopes) == site].index(name)
            slopes.append(whole.slopes[site][:, place])
        found = replace(whole, slopes={"targets": np.stack(slopes, axis=1)})
        if not (self._is_gaussian and (measured := plans.judge.measured)):
            return found
        return replace(
            found, precision=np.eye(len(whole.precision)) + plans.information(measured)[0]
        )

    @cached_property
    def _is_gaussian(self) -> bool:
        """Whether the posterior is, as under normal priors and a linear model with known noise."""
        judge = self._plans.judge
        if (
            not self._plans.linearised
            or not judge.units([judge.space.example])[0].is_standard_normal
        ):
            return False
        # As a plan, rows of measured subjects would count as further samples of theirs.
        is_whole = not (judge.space.groups or np.isnan(judge.posterior.data.y).any())
        return not judge.rows or (is_whole and self._is_quadratic(judge.measured))

    def _is_exact(self, plan: Sequence[Design]) -> bool:
        """Then no simulation's noise moves the answer by a run."""
        if not self._is_gaussian:
            return False
        return _is_constant(self._linearised.slopes["targets"]) and self._is_quadratic(plan)

    def _is_quadratic(self, plan: Sequence[Design]) -> bool:
        """Whether the log-likelihood is. Student's t has constant information too, and is not."""
        plans = self._plans
        assert plans.linearised
        if not _is_constant(plans.information(plan)):
            return False
        program, inputs = plans.judge.units(plan)
        z = plans.linearised.draws
        z = z.mean(axis=0) + (z - z.mean(axis=0)) * np.geomspace(1, 30, len(z))[:, None]
        rows = inputs[np.linspace(0, len(inputs) - 1, 4).astype(int)]
        pairs = (_curvatures(program, z, row) for row in rows)
        return all(np.allclose(seen, implied, 1e-6, 1e-9) for seen, implied in pairs)

    def _more_needed(self, size: int) -> float:
        """The size that would do, by extrapolation from this one."""
        plans, gap = self._plans, float(self._shortfall_of(self._points[size][0]))
        if self._is_predictable(size):
            return plans.projected(self._predicted, size, -gap)
        before = max((k for k in self._points if 0 < k <= size / 2), default=0)
        if not before:
            return size * math.exp(min(2 * gap, 100))
        slope = (gap - float(self._shortfall_of(self._points[before][0]))) / math.log(size / before)
        return size * math.exp(min(-gap / slope, 100)) if slope < -0.05 else math.inf

    def _is_predictable(self, size: int) -> bool:
        plans = self._plans
        if not plans.linearised or (plans.rules.subjects and not plans.samples):
            return False
        predicted = self._predicted(plans.information(plans.plan(size)))
        return bool(abs(predicted - self._shortfall_of(self._points[size][0])) < 0.5)

    def _is_hopeless(self, size: int) -> bool:
        plans = self._plans
        is_large = plans.can_scale and size >= plans.most_found
        return is_large and self._is_predictable(size) and self._more_needed(size) > 2 * plans.most

    def _why_not(self) -> str:
        plans, size = self._plans, max(self._points)
        sd, plan, more = self._points[size][0], plans.plan(size), self._more_needed(size)
        name = self._names[worst := int(np.argmax(sd / self._goal))]
        goal = f"a standard deviation of {self._goal[worst]:.3g} for {name}"
        reached = f"{len(plan):,} runs leave {sd[worst]:.3g}, from {self._now[worst]:.3g} now."
        gap = float(self._shortfall_of(sd))
        if plans.linearised and math.isinf(plans.projected(self._predicted, size, -gap)):
            found = never_identified(plans, plan, plans.evaluation(plan))
            if found and name in found.names:
                cause = f"it is not identified. {found.sentence}"
                return f"No number of runs reaches {goal}: {cause} {reached}"
        if plans.refusal:
            return f"The rules allow too few runs for {goal}. {reached} With more: {plans.refusal}"
        if plans.rules.subjects and not plans.samples:
            return (
                f"{plans.rules.subjects} subjects are too few for {goal}: {reached} Give the "
                "number of samples for each, to learn how many subjects are needed."
            )
        if math.isinf(more):
            cause = "it is not identified by runs with this aim, and has stopped falling"
            return f"No number of runs reaches {goal}: {cause}. {reached}"
        return (
            f"It would take about {float(f'{more * plans.step:.2g}'):,.0f} runs to reach {goal}, "
            f"which is over the limit of {plans.most * plans.step:,}. {reached}"
        )

    def _between(self, size: int) -> tuple[int, int]:
        """The sizes at which the standard deviation is two standard errors higher, and lower."""
        plans, (gap, error) = self._plans, self._shortfall(size)
        ends = [float(size)] * 2
        for place, change in enumerate((2 * error - gap, -2 * error - gap) if error else ()):
            if self._is_predictable(size):
                ends[place] = plans.projected(self._predicted, size, change)
            else:
                ends[place] = size * math.exp(-2 * change)
        low, high = (math.ceil(min(max(end, plans.least), 100 * size)) for end in ends)
        return min(low, size) * plans.step, max(high, size) * plans.step

    def _fill_curve(self, size: int) -> None:
        plans = self._plans
        is_dear = plans.judge.most_options or plans.rules.subjects
        shares = (1 / 6, 1 / 2) if is_dear else (1 / 16, 1 / 4, 1 / 2, 3 / 2)
        for other in (max(round(share * size), plans.least) for share in shares):
            is_new = all(not 0.75 * other < k < other / 0.75 for k in self._points)
            if is_new and other <= max(size, plans.most_found):
                try:
                    self._points[other] = self._expected(plans.plan(other, like=size), 0.05)
                except InputError:  # the rules allow no such size
                    continue
        # The first guess may have been far off.
        self._points = {k: point for k, point in self._points.items() if k <= 3 * size}

    def _curve(self) -> list[CurvePoint]:
        return [
            CurvePoint(
                size * self._plans.step,
                *(dict(zip(self._names, each.tolist(), strict=True)) for each in point),
            )
            for size, point in sorted(self._points.items())
        ]


def _is_constant(at_draws: Floats) -> bool:
    return bool(np.allclose(at_draws, at_draws[0], 1e-8, 1e-12 * np.abs(at_draws).max()))


@partial(jax.jit, static_argnames="program")
def _curvatures(program: Program, z: Array, inputs: Array) -> tuple[Any, Any]:
    """Second differences of a log-likelihood between pairs of points, and what a quadratic has."""
    factor, (one, other) = jnp.zeros((), int), jnp.split(z, 2)
    outcome = program.simulate(jax.random.key(0), program.latents(z[0], factor)[0], inputs, factor)

    def log_likelihood(point: Array) -> Array:
        sites = program.outcomes(program.latents(point, factor)[0], inputs, factor)
        return program.log_density(sites, outcome)

    ends, ends_too, middles = jnp.split(
        jax.vmap(log_likelihood)(jnp.vstack([z, (one + other) / 2])), 3
    )
    steps = (one - other) / 2
    return 2 * middles - ends - ends_too, jnp.sum(
        steps @ program.fisher(z[0], inputs, factor) * steps, 1
    )
