"""Climbs by gradient within a space's ranges and constraint, and spreads designs to climb from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.model.region import Branch, Region
from boxlab.model.spaces import Field, Real

# From rows of inputs, shaped (n, columns): their values, and the gradients of those.
Objective = Callable[[Floats], tuple[Floats, Floats]]

_ITERATIONS = 60
_ROUNDS = 6
_SETTLED = 1e-6  # a share of the value that is not worth a further round
_ROUNDED = 1e-4  # and one that is not worth a further digit
_HALVINGS = 24


def fields_of(space: Space) -> Mapping[str, Field]:
    return getattr(space, "fields", {})


def region_of(space: Space) -> Region | None:
    return getattr(space, "region", None)


def feasible_designs(space: Space, size: int, rng: np.random.Generator) -> list[Design]:
    """About `size` distinct allowed designs, with ends, corners and small scales among them.

    If the space has few enough to list, they are all of them.
    """
    if (listed := space.choices()) is not None:
        return listed
    spread = space.starting_points(max(size // 2, 2), rng)
    corners = rng.integers(2, size=(max(size // 4, 2), space.dim))
    region, found = region_of(space), {}
    for point in np.vstack([corners, rng.permutation(spread)[: max(size - len(corners), 2)]]):
        design = space.from_unit(point.astype(float))
        if region and not space.allows(design):
            design = region.nearest(design) or design
        if space.allows(design):
            found[space.format(design)] = design
    while region and len(found) < size // 2:  # few were allowed, and none could be moved inside
        count = len(found)
        found |= {space.format(d): d for d in (space.sample(rng) for _ in range(size // 4 + 1))}
        if len(found) - count < size / 16:
            break
    return list(found.values()) or [space.sample(rng)]


def ascend(space: Space, objective: Objective, designs: Sequence[Design]) -> list[Design]:
    """For each allowed design, a local maximum in short decimals that is allowed.

    Whole numbers, choices and labels are held. `objective` is called on one row at a time.
    """
    return [_Climb(space, objective, design).best() for design in designs]


class _Climb:
    """`x` holds the real variables."""

    def __init__(self, space: Space, objective: Objective, start: Design) -> None:
        self.space, self.objective, self.start = space, objective, start
        self.reals = {n: field for n, field in fields_of(space).items() if isinstance(field, Real)}
        names = [column.name for column in space.columns]
        self.columns = [names.index(name) for name in self.reals]
        self.row, self.region = np.array(space.inputs(start)), region_of(space)
        self.low, self.high = np.reshape([field.ends for field in self.reals.values()], (-1, 2)).T
        self._known: dict[bytes, tuple[float, Floats]] = {}

    def best(self) -> Design:
        if not self.reals:
            return self.start
        x = self.row[self.columns]
        first = value = self._at(x)[0]
        if not np.isfinite(first):
            return self.start
        branch = self.region.branch_at(self.start) if self.region else None
        width, idle = self.high - self.low, 0
        for done in range(_ROUNDS):
            # Steps go by each value, for ranges of many decades, and by each range in turn.
            own = np.where(x == 0, width, np.minimum(width, 3 * np.abs(x)))
            moved = self._maximised(x, width if done % 2 else own, branch)
            gain = (found := self._at(moved)[0]) - value
            if gain > 0:
                x, value = moved, found
            idle = 0 if gain > _SETTLED * abs(value) else idle + 1
            if idle > bool(np.any(own < width / 10)):
                break
        best, highest, length = self.start, first, len(self.space.format(self.start))
        for design in (each for each in self._shortened(x, branch) if self.space.allows(each)):
            found = self._at(np.array(self.space.inputs(design))[self.columns])[0]
            is_close = found >= value - _ROUNDED * abs(value)
            if found > highest or (is_close and len(self.space.format(design)) < length):
                best, highest = design, found
            if is_close:
                break
        return best

    def _at(self, x: Floats) -> tuple[float, Floats]:
        if (key := x.tobytes()) not in self._known:
            row = self.row.copy()
            row[self.columns] = x
            (value,), gradients = self.objective(row[None])
            slope = np.where(np.isfinite(slope := gradients[0, self.columns]), slope, 0.0)
            self._known[key] = float(value) if np.isfinite(value) else -np.inf, slope
        return self._known[key]

    def _maximised(self, start: Floats, scale: Floats, branch: Branch | None) -> Floats:
        from scipy.optimize import minimize

        first, slope = self._at(start)
        is_held = (start <= self.low) & (slope < 0) | (start >= self.high) & (slope > 0)
        steepness = np.abs(slope * scale)[~is_held | bool(branch)].max(initial=0)
        # After a climb, what slope is left is mostly noise. Before one, it may be a peak's tail.
        if not steepness > 1e-300 + (1e3 * _SETTLED * abs(first) if len(self._known) > 1 else 0):
            return start
        unit = 4 * steepness  # so that the first step is a quarter of the scale

        def place(u: Floats) -> Floats:
            return np.asarray(np.clip(start + scale * u, self.low, self.high))

        def loss(u: Floats) -> tuple[float, Floats]:
            value, slope = self._at(place(u))
            return min((first - value) / unit, 1e6), -slope * scale / unit

        bounds = np.transpose([self.low - start, self.high - start]) / scale[:, None]
        precision = 0.1 * _SETTLED * min(1.0, abs(first) / unit or 1.0)
        constraints = self._constraints(start, scale, place, branch)
        with np.errstate(all="ignore"):
            u = minimize(
                loss,
                np.zeros(len(start)),
                jac=True,
                method="SLSQP" if constraints else "L-BFGS-B",
                bounds=bounds,
                constraints=constraints,
                options={"maxiter": _ITERATIONS, "ftol": precision},
            ).x
        if not np.isfinite(u).all():
            return start
        x = np.where(u <= bounds[:, 0], self.low, np.where(u >= bounds[:, 1], self.high, place(u)))
        if self.region is None:
            return x
        if branch is None:
            return start + min(1.0, self._reach(start, x)) * (x - start)
        inside = branch.project(self._numbers(x), self.region.is_real)
        return start if inside is None else inside[self.region.is_real]

    def _constraints(
        self, start: Floats, scale: Floats, place: Callable[[Floats], Floats], branch: Branch | None
    ) -> list[dict[str, Any]]:
        if self.region is None:
            return []
        if (
            branch is None
        ):  # the predicate alone: the margin is how far the edge lies beyond a point
            centre = self._centre(start)

            def margin(u: Floats) -> float:
                x = start + scale * u
                return 1 - 1 / max(self._reach(centre, x), 1e-3)

            def slope(u: Floats) -> Floats:
                from scipy.optimize import approx_fprime

                return np.asarray(approx_fprime(u, margin, 1e-4))

            return [{"type": "ineq", "fun": margin, "jac": slope}]
        free = self.region.is_real
        sizes = np.linalg.norm(branch.jacobian(self._numbers(start), free) * scale, axis=1)
        is_equality = np.arange(len(sizes)) < branch.equalities
        is_moved = sizes > 0 if branch.is_linear else (sizes > 0) | ~is_equality
        sizes = np.where(sizes > 0, sizes, 1.0)

        def group(kind: str, rows: Any) -> dict[str, Any]:
            def margins(u: Floats) -> Floats:
                found = branch.margins(self._numbers(place(u))) / sizes
                return np.asarray(np.nan_to_num(found, nan=-1)[rows])

            def slopes(u: Floats) -> Floats:
                found = branch.jacobian(self._numbers(place(u)), free) * scale / sizes[:, None]
                return np.asarray(np.nan_to_num(found)[rows])

            return {"type": kind, "fun": margins, "jac": slopes}

        kinds = {"eq": is_equality & is_moved, "ineq": ~is_equality & is_moved}
        return [group(kind, rows) for kind, rows in kinds.items() if rows.any()]

    def _centre(self, start: Floats) -> Floats:
        """A point well inside, from the middles of chords along each variable."""
        centre = start
        for axis in np.tile(np.diag(self.high - self.low), (2, 1)):
            up, down = (self._reach(centre, centre + sign * axis, True) for sign in (1, -1))
            centre = centre + (up - down) / 2 * axis
        return centre

    def _reach(self, origin: Floats, x: Floats, in_box: bool = False) -> float:
        """How far the allowed designs go from `origin` towards `x`, which is at 1. At most 4."""
        inner, outer = 0.0, 4.0
        for _ in range(_HALVINGS):
            point = origin + (middle := (inner + outer) / 2) * (x - origin)
            clipped = point.clip(self.low, self.high)
            is_out = in_box and np.any(clipped != point)
            if not is_out and self.space.allows(self._design(clipped.tolist())):
                inner = middle
            else:
                outer = middle
        return inner

    def _shortened(self, x: Floats, branch: Branch | None) -> Iterator[Design]:
        """Designs near `x`, with ever more digits."""
        width = self.high - self.low
        clean = np.where(np.abs(x) < 1e-6 * width, 0.0, x)
        for digits, point in ((4, clean), (4, x), (5, x), (6, x), (8, x), (11, x)):
            if self.region and branch:
                held = set(self.start) - set(self.reals)
                if near := self.region.nearest(self._design(point.tolist()), held, digits, branch):
                    yield near
                continue
            for inward in (0.0, 10.0 ** (0.5 - digits))[: 1 + bool(self.region)]:
                moved = point + inward * (self.row[self.columns] - point)
                pairs = zip(self.reals.values(), moved.tolist(), strict=True)
                yield self._design([field.snap(value, digits) for field, value in pairs])

    def _design(self, values: Sequence[float]) -> Design:
        named = self.space.named(self.start) | dict(zip(self.reals, values, strict=True))
        return named if isinstance(self.start, dict) else self.space.read(named)

    def _numbers(self, x: Floats) -> Floats:
        assert self.region is not None
        numbers = self.region.vector(self.start)
        numbers[self.region.is_real] = x
        return numbers
