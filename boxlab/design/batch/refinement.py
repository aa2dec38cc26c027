"""Moves a plan's settings together by gradient, within all its rules, and rounds them."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.design.ascent import region_of
from boxlab.design.batch.constraints import Constraints, last_digit
from boxlab.design.batch.criteria import Smooth
from boxlab.design.batch.settings import DIGITS, Plan, scale_at, unpacked

_AT_ONCE = 96  # variables, since SLSQP's step costs their cube
_ITERATIONS = 80
_ROUNDING = 5e-4  # what short decimals may lose: in nats, or as a share of less than one nat


def refined(plan: Plan, criterion: Smooth, constraints: Constraints) -> Plan:
    """A plan that obeys the rules, and is no worse but for its rounding."""
    settings, rules = constraints.settings, constraints.rules
    if not settings.reals:
        return plan
    names = [*rules.spacing, *settings.reals]
    order = sorted(plan, key=lambda place: [settings.named[place][name] for name in names])
    size = len(order) if rules.per_subject else max(_AT_ONCE // len(settings.reals), 1)
    for start in range(0, len(order), size):
        moved = Counter({place: plan[place] for place in order[start : start + size]})
        plan = _Ascent(plan, moved, criterion, constraints).best()
    return plan


class _Ascent:
    """`x` has a row for each setting in `moved`. It is `start + scale * u[slots]`."""

    def __init__(
        self, plan: Plan, moved: Plan, criterion: Smooth, constraints: Constraints
    ) -> None:
        self.plan, self.moved, self.rest = plan, moved, plan - moved
        self.criterion, self.constraints = criterion, constraints
        self.settings, self.rules = constraints.settings, constraints.rules
        self.names, self.places = list(self.settings.reals), unpacked(moved)[0]
        self.start = np.transpose([self.settings.values(name)[self.places] for name in self.names])
        widths = [field.high - field.low for field in self.settings.reals.values()]
        self.scale = np.vectorize(scale_at)(self.start, widths)
        self.low, self.high = np.transpose(
            [list(map(constraints.range_at, self.names, row)) for row in self.start.tolist()],
            (2, 0, 1),
        )
        self.gaps = {j: gap for j, n in enumerate(self.names) if (gap := self.rules.spacing.get(n))}
        for j, gap in self.gaps.items():
            x, taken = self.start[:, j], self.settings.values(self.names[j])[unpacked(self.rest)[0]]
            walls = np.concatenate([[-np.inf], np.sort(taken), [np.inf]])
            above = np.searchsorted(walls, x)
            self.low[:, j] = np.maximum(self.low[:, j], np.minimum(x, walls[above - 1] + gap))
            self.high[:, j] = np.minimum(self.high[:, j], np.maximum(x, walls[above] - gap))
            self.scale[:, j] = np.maximum(self.scale[:, j], gap)
        slots = np.arange(self.start.size).reshape(self.start.shape)
        slots = np.where(np.isin(self.names, self.rules.per_subject), slots[0], slots)
        self.slots = np.unique(slots, return_inverse=True)[1].reshape(slots.shape)

    def best(self) -> Plan:
        first = self.criterion.value(self.plan)
        value, x = self._maximised()
        loss = _ROUNDING * min(1.0, abs(value))
        if not self.rules.repeats:  # settings that differ only in a far digit are no better
            loss += 0.01 * value
        for digits, is_even in product((DIGITS, DIGITS + 1, DIGITS + 2, 7, 11), (True, False)):
            plan = self._rounded(x, digits, is_even)
            is_allowed = plan is not None and self.constraints.holds(plan)
            if plan and is_allowed and self.criterion.value(plan) >= max(first, value) - loss:
                return plan
        return self.plan

    def _maximised(self) -> tuple[float, Floats]:
        from scipy.optimize import minimize

        first, slopes = self.criterion.slopes(self.rest, self.moved, self.start)
        constraints = [*self._spacing(), *self._budget(), *self._region()]
        is_held = np.where(slopes < 0, self.start <= self.low, self.start >= self.high)
        unit = 8 * np.abs(slopes * self.scale)[~is_held | bool(constraints)].max(initial=0)
        if not unit > 1e-9 * abs(first):
            return first, self.start

        def loss(u: Floats) -> tuple[float, Floats]:
            value, slopes = self.criterion.slopes(self.rest, self.moved, self._at(u))
            return np.nan_to_num((first - value) / unit, nan=1e6), -self._in_slots(slopes) / unit

        bounds = np.zeros((self.slots.max() + 1, 2))
        for side, end in enumerate((self.low, self.high)):
            bounds[self.slots, side] = (end - self.start) / self.scale
        with np.errstate(all="ignore"):
            found = minimize(
                loss,
                np.zeros(len(bounds)),
                jac=True,
                method="SLSQP",
                bounds=bounds,
                constraints=constraints,
                options={"maxiter": _ITERATIONS, "ftol": 1e-8 * min(1.0, abs(first), unit) / unit},
            )
        if not (found.fun < 0 and np.isfinite(found.x).all()):
            return first, self.start
        return first - found.fun * unit, self._at(found.x)

    def _at(self, u: Floats) -> Floats:
        return np.asarray(np.clip(self.start + self.scale * u[self.slots], self.low, self.high))

    def _in_slots(self, slopes: Floats) -> Floats:
        return np.bincount(self.slots.ravel(), (slopes * self.scale).ravel()).astype(float)

    def _spacing(self) -> Iterator[dict[str, Any]]:
        rows, margins = [], []
        for j, gap in self.gaps.items():
            for below, above in pairwise(np.argsort(self.start[:, j])):
                slopes = np.zeros_like(self.start)
                slopes[[below, above], j] = -1 / gap, 1 / gap
                rows.append(self._in_slots(slopes))
                margins.append((self.start[above, j] - self.start[below, j]) / gap - 1)
        if rows:
            matrix = np.array(rows)
            yield {"type": "ineq", "fun": lambda u: margins + matrix @ u, "jac": lambda _: matrix}

    def _budget(self) -> Iterator[dict[str, Any]]:
        if (budget := self.constraints.budget) is None:
            return
        counts, settings = unpacked(self.moved)[1], self.settings

        def shares(x: Floats) -> Floats:
            designs = map(settings.design_with, self.moved, map(self._named, x))
            return np.asarray(counts * list(map(settings.cost_at, designs)) / budget)

        def slopes(x: Floats) -> Floats:
            steps = 1e-7 * self.scale * np.where(x > (self.low + self.high) / 2, -1, 1)
            moved = [shares(x + steps * axis) - shares(x) for axis in np.eye(x.shape[1])]
            return np.asarray(np.transpose(moved) / steps)

        # Some is kept back, so that rounding up is affordable.
        rising, steps = slopes(self.start), [last_digit(f, 4) for f in settings.reals.values()]
        room = np.where(rising > 0, self.start - self.low, self.high - self.start)
        kept = np.sum(np.abs(rising) * np.minimum(room, np.minimum(steps, 1e-3 * self.scale)))
        most = 1 + 1e-12 - settings.cost_of(self.rest) / budget - kept
        yield {
            "type": "ineq",
            "fun": lambda u: most - shares(self._at(u)).sum(),
            "jac": lambda u: -self._in_slots(slopes(self._at(u))),
        }

    def _region(self) -> Iterator[dict[str, Any]]:
        """A setting stays put if the model's constraint gives no margins there."""
        if (region := region_of(self.settings.space)) is None:
            return
        for i, place in enumerate(self.moved):
            design = self.settings.designs[place]
            if (branch := region.branch_at(design)) is None:
                tied = np.isin(self.slots, self.slots[i])
                self.low[tied] = self.high[tied] = self.start[tied]
                continue

            def at(u: Floats, i: int = i, design: Any = design) -> Floats:
                return region.vector(design | self._named(self._at(u)[i]))

            slopes = branch.jacobian(region.vector(design), region.is_real) * self.scale[i]
            sizes = np.linalg.norm(np.nan_to_num(slopes), axis=1)
            is_equality = np.arange(len(sizes)) < branch.equalities
            is_moved = (sizes > 0) | (~is_equality & (not branch.is_linear))
            for kind, rows in (("eq", is_equality & is_moved), ("ineq", ~is_equality & is_moved)):
                pick = np.eye(len(sizes))[rows] / np.where(sizes > 0, sizes, 1.0)
                own = np.eye(self.slots.max() + 1)[self.slots[i]] * self.scale[i][:, None]

                def margins(u: Floats, at: Any = at, on: Any = branch, pick: Any = pick) -> Any:
                    return pick @ np.nan_to_num(on.margins(at(u)), nan=-1)

                def jacobian(
                    u: Floats, at: Any = at, on: Any = branch, pick: Any = pick, own: Any = own
                ) -> Any:
                    return pick @ np.nan_to_num(on.jacobian(at(u), region.is_real)) @ own

                if rows.any():
                    yield {"type": kind, "fun": margins, "jac": jacobian}

    def _named(self, row: Floats) -> dict[str, float]:
        return dict(zip(self.names, row.tolist(), strict=True))

    def _rounded(self, exact: Floats, digits: int, is_even: bool) -> Plan | None:
        """On an even grid, or else with values near 0 keeping digits of their own."""
        fields = list(self.settings.reals.values())
        steps = np.array([last_digit(field, digits) for field in fields])
        x = (
            np.round(exact / steps) * steps
            if is_even
            else np.where(abs(exact) < 1e-9 * steps, 0, exact)
        )
        x = np.where((exact == self.low) | (exact == self.high), exact, x)
        columns = zip(fields, x.T.tolist(), strict=True)
        x = np.transpose([[field.snap(v, digits) for v in column] for field, column in columns])
        x = x.clip(self.low, self.high)
        for j, gap in self.gaps.items():  # rounding may have narrowed a gap
            order = np.argsort(exact[:, j])
            for below, above in pairwise(order):
                x[above, j] = min(max(x[above, j], x[below, j] + gap), self.high[above, j])
            for above, below in pairwise(order[::-1]):
                x[below, j] = min(x[below, j], x[above, j] - gap)
            x[:, j] = [fields[j].snap(value, 11) for value in x[:, j].tolist()]
        plan, nearby = self.rest.copy(), dict[object, Iterator[int | None]]()
        for i, (place, runs) in enumerate(self.moved.items()):
            new = self._setting(place, x[i], digits)
            if new in plan and not self.rules.repeats:
                others = nearby.setdefault(new, self._round_about(i, x[i], digits))
                new = next((each for each in others if each is not None and each not in plan), None)
            if new is None:
                return None
            plan[new] += runs
        return plan

    def _setting(self, place: int, row: Floats, digits: int) -> int | None:
        held = [*self.rules.ordered, *self.rules.per_subject]
        held += [name for name in self.settings.fields if name not in self.names]
        return self.settings.changed(place, self._named(row), held, digits)

    def _round_about(self, i: int, row: Floats, digits: int) -> Iterator[int | None]:
        """Settings that are one last digit from `row`, then two, and so on."""
        for steps in range(1, 2 * len(self.plan)):
            for j, (name, field) in enumerate(self.settings.reals.items()):
                for sign in () if name in self.rules.per_subject else (1, -1):
                    other = row.copy()
                    other[j] = field.snap(row[j] + sign * steps * last_digit(field, digits), 11)
                    if self.low[i, j] <= other[j] <= self.high[i, j]:
                        yield self._setting(int(self.places[i]), other, digits)
