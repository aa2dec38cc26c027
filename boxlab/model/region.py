"""The designs that a constraint allows: testing one to within rounding, and moving one inside."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.model.comparisons import Run, branches, tracking

Named = dict[str, Any]
Mask = NDArray[np.bool_]

_PROBES = 12  # designs from which the constraint's branches are looked for
_MOST_BRANCHES = 48
_TRIED = 3  # branches, of which the nearest is taken
_NEWTON_STEPS = 40
_SECANT_STEPS = 5  # for each Jacobian
_FAR = 5.0  # widths of the box


class Variable(Protocol):
    @property
    def is_real(self) -> bool: ...

    @property
    def ends(self) -> tuple[Any, Any]: ...

    def from_unit(self, share: float) -> Any: ...

    def snap(self, number: float, digits: int = 4) -> Any: ...


class Branch:
    """Smooth margins in a design's numbers: the first `equalities` are 0, and the rest at least."""

    def __init__(self, region: "Region", labels: Named, outcomes: Sequence[Any], x: Floats) -> None:
        self._region, self._labels, self._outcomes = region, labels, outcomes
        x = (1 - 1e-3) * x + 1e-3 * (region.low + region.high) / 2  # an end may be undefined
        run = self._run(x)
        self.equalities = sum(map(np.size, run.exactly_0))
        self._count = self.equalities + sum(map(np.size, run.at_least_0))
        self._slopes: Floats | None = None  # where the margins are linear
        self._origin, self._takes_batches = (x, self.margins(x)), False
        slopes = self.jacobian(x, np.ones(len(x), bool), 0.25)
        probes = region.low + region.width * np.random.default_rng(0).random((3, len(x)))
        errors = [self.margins(p) - self._origin[1] - slopes @ (p - x) for p in probes]
        if np.all(np.abs(errors) <= 1e-13 * (np.abs(slopes) @ (region.width + np.abs(x)))):
            self._slopes = slopes
        else:
            singly, together = self._margins_of(probes), self._batch(probes)
            self._takes_batches = together is not None and np.allclose(
                singly, together, 1e-9, 0, True
            )

    @property
    def is_linear(self) -> bool:
        return self._slopes is not None

    def margins(self, x: Floats) -> Floats:
        """NaN where the constraint cannot be worked out."""
        if self._slopes is not None:
            return np.asarray(self._origin[1] + self._slopes @ (x - self._origin[0]))
        found = self._batch(x)
        return np.full(self._count, np.nan) if found is None else found[0]

    def fault(self, x: Floats) -> float:
        margins, count = self.margins(x), self.equalities
        total = np.abs(margins[:count]).sum() - margins[count:].clip(max=0).sum()
        return float(np.nan_to_num(total, nan=np.inf))

    def jacobian(self, x: Floats, free: Mask, step: float = 1e-7) -> Floats:
        """In the `free` numbers. A step is a share of the range, or near 0 of the value."""
        if self._slopes is not None:
            return self._slopes[:, free]
        low, width = self._region.low, self._region.width
        steps = step * (width if step > 1e-3 else np.minimum(width, 10 * np.abs(x) + 1e-6 * width))
        steps = np.where(x - low > width / 2, -steps, steps)
        found = self._margins_of(np.vstack([x, (x + np.diag(steps))[free]]))
        return np.asarray((found[1:] - found[0]).T / steps[free])

    def project(self, x: Floats, free: Mask, room: Floats | None = None) -> Floats | None:
        """A point of the branch near `x`, from which each number can move by `room`."""
        region = self._region
        low, high, width = region.low[free], region.high[free], region.width[free]
        x, count = x.copy(), self.equalities
        if self._slopes is None:  # outside the box, the constraint may not be defined
            x = x.clip(region.low, region.high)
        kept = 0.0 if room is None else np.abs(self.jacobian(x, room > 0)[count:]) @ room[room > 0]
        move = before = np.empty(0)
        for done in range(_NEWTON_STEPS):
            margins = self.margins(x)
            margins[count:] -= kept
            if self.is_linear or done % _SECANT_STEPS == 0 or not move.any():
                slopes = self.jacobian(x, free)
            else:  # Broyden's update, which costs one call in place of one for each variable
                slopes += np.outer(margins - before - slopes @ move, move / width**2) / np.sum(
                    (move / width) ** 2
                )
            if not (np.isfinite(margins).all() and np.isfinite(slopes).all()):
                return None
            faults = np.concatenate([np.abs(margins[:count]), -margins[count:]])
            rounding = 1e-13 * (np.abs(slopes) @ (np.abs(x[free]) + 1e-6 * width))
            if np.all(faults <= rounding) and np.all((low <= x[free]) & (x[free] <= high)):
                return x
            shares = (x[free] - low) / width
            step = _shortest_step(slopes * width, margins, count, shares)
            if step is None and self._slopes is None:  # a tangent can miss the box
                step = _shortest_step(slopes * width, margins / 8, count, shares)
            if step is None:
                break
            moved = np.clip(x[free] + step * width, low, high)
            move, before, x[free] = moved - x[free], margins, moved
        # Rounding can hide a single allowed point.
        return x if done and np.all(faults <= 1e-10 * np.abs(slopes) @ width) else None

    def _margins_of(self, rows: Floats) -> Floats:
        found = self._batch(rows) if self._takes_batches and len(rows) > 3 else None
        return np.array([self.margins(row) for row in rows]) if found is None else found

    def _batch(self, rows: Floats) -> Floats | None:
        """The margins of one point, or of several from one call."""
        run, count = self._run(rows), len(np.atleast_2d(rows))
        found = np.concatenate([[], *map(np.ravel, run.exactly_0 + run.at_least_0)])
        if len(found) != self._count * count or np.iscomplexobj(found):
            return None
        return found.astype(float).clip(-1e300, 1e300).reshape(-1, count).T

    def _run(self, x: Floats) -> Run:
        values, batch = (x.tolist(), 0) if x.ndim == 1 else (x.T, len(x))
        design = self._labels | dict(zip(self._region.names, values, strict=True))
        return Run(self._outcomes, None, batch).call(
            self._region.tracked, self._region.ordered(design)
        )


class Region:
    """`names` are the variables that are numbers. Vectors hold their values, in that order."""

    def __init__(self, fields: Mapping[str, Variable], predicate: Callable[..., Any]) -> None:
        self._fields, self._predicate = fields, predicate
        self.names = [n for n, field in fields.items() if not getattr(field, "are_labels", False)]
        self.low, self.high = np.reshape([fields[name].ends for name in self.names], (-1, 2)).T
        self.width = np.where(self.high > self.low, self.high - self.low, 1.0)
        self.is_real = np.array([fields[name].is_real for name in self.names], bool)
        self._branches: dict[str, Branch] = {}
        self._found: dict[str, list[Branch]] = {}  # for each combination of labels

    @cached_property
    def tracked(self) -> Callable[..., Any]:
        try:
            function: Callable[..., Any] = tracking(self._predicate)
        except ValueError:  # it closes over a name that has no value
            return self._predicate
        return function

    @property
    def is_linear(self) -> bool:
        """As far as it has been followed. If so, moving a design inside is quick."""
        return all(branch.is_linear for branch in self._branches.values())

    def allows(self, design: Named) -> bool:
        """0.1 + 0.2 + 0.7 counts as 1."""
        if self._predicate(**design):
            return True
        run = Run().call(self.tracked, design)
        return run.holds and run.was_rounded

    def vector(self, design: Named) -> Floats:
        return np.array([design[name] for name in self.names], float)

    def ordered(self, design: Named) -> Named:
        return {name: design[name] for name in self._fields} | design

    def flung(self, design: Named, rng: np.random.Generator) -> Named:
        """Far outside the box, from where the nearest allowed design is a corner of the region."""
        x = self.low + self.width * (0.5 + _FAR * rng.normal(size=len(self.names)))
        return design | dict(zip(self.names, x.tolist(), strict=True))

    def branch_at(self, design: Named) -> Branch | None:
        """That which an allowed design is in, if its comparisons could be followed."""
        run = Run([]).call(self.tracked, design)
        return self._branch(design, run.outcomes) if run.holds and run.outcomes else None

    def nearest(
        self, design: Named, held: Collection[str] = (), digits: int = 4, on: Branch | None = None
    ) -> Named | None:
        """An allowed design close by, in short decimals, with the same labels and `held` values.

        Whole numbers and choices move only if the real numbers cannot do it alone.
        """
        x = self.vector(design)
        free = np.array([name not in held for name in self.names], bool) & (self.high > self.low)
        options = [on] if on else self._branches_for(design)
        if len(options) > _TRIED:
            options = sorted(options, key=lambda branch: branch.fault(x.clip(self.low, self.high)))
        for moving in (free & self.is_real, free)[: 1 + bool(np.any(free & ~self.is_real))]:
            start = np.where(moving, x, x.clip(self.low, self.high))
            points = ((self._projected(branch, start, moving), branch) for branch in options)
            found = list(islice(((p, branch) for p, branch in points if p is not None), _TRIED))
            found.sort(key=lambda pair: float(np.linalg.norm((pair[0] - x) / self.width)))
            # Whole numbers that meet a strict inequality exactly must step back.
            rooms = (None, 1e-6 * ~self.is_real)[: 1 + bool(np.any(moving & ~self.is_real))]
            for (point, branch), room in product(found, rooms):
                whole = self._made_whole(branch, point, moving, room)
                if near := self._short(design, branch, whole, free, digits):
                    return near
        return None

    def _projected(self, branch: Branch, x: Floats, free: Mask) -> Floats | None:
        """A fault as small as rounding's does not move a value off the end of its range."""
        point, is_inner = branch.project(x, free), (self.low != x) & (x != self.high)
        if point is None or is_inner.all() or np.abs((point - x) / self.width).max() > 1e-3:
            return point
        return point if (kept := branch.project(x, free & is_inner)) is None else kept

    def _made_whole(self, branch: Branch, x: Floats, free: Mask, room: Floats | None) -> Floats:
        """Each whole number is rounded in turn, and the rest make up for it."""
        free, point = free.copy(), x.copy()
        for place in np.flatnonzero(free & ~self.is_real):
            free[place], field, exact = False, self._fields[self.names[place]], point[place]
            values = getattr(field, "values", {field.snap(exact + step) for step in (-1, 0, 1)})
            for point[place] in sorted(values, key=lambda value: abs(value - exact))[:3]:
                if (moved := branch.project(point, free, room)) is not None:
                    break
            else:
                point[place] = exact
                return point  # it may yet be right to within rounding
            point = moved
        return point

    def _short(
        self, design: Named, branch: Branch, x: Floats, free: Mask, digits: int
    ) -> Named | None:
        """Rounded; else rounded from further inside; else with more digits."""
        free = free & self.is_real

        def rounded(point: Floats, places: int, which: Mask) -> Named:
            values = zip(self.names, point.tolist(), which | ~self.is_real, strict=True)
            return design | {n: self._fields[n].snap(v, places) if w else v for n, v, w in values}

        if not free.any():
            return near if self.allows(near := rounded(x, digits, free)) else None
        for places in (digits, digits + 2, digits + 5, 15):
            room = free * np.minimum(self.width, 10 * np.abs(x)) * 10.0**-places
            for start in (None, room):
                if (point := x if start is None else branch.project(x, free, start)) is None:
                    continue
                if self.allows(near := rounded(point, places, free)):
                    return near
                if branch.equalities:  # as few numbers as can be make up the rest
                    few = self._pivots(branch, point, free)
                    exact = branch.project(self.vector(near), few)
                    for more in () if exact is None else (places, places + 2, places + 4, 14):
                        if self.allows(near := rounded(exact, more, few)):  # type: ignore[arg-type]
                            return near
        return None

    def _pivots(self, branch: Branch, x: Floats, free: Mask) -> Mask:
        """One number for each equality, with room to move."""
        from scipy.linalg import qr

        room = np.minimum(x - self.low, self.high - x) + 1e-9 * self.width
        slopes = np.nan_to_num(branch.jacobian(x, free))[: branch.equalities] * room[free]
        order = qr(slopes, mode="r", pivoting=True)[1]
        return np.isin(np.arange(len(x)), np.flatnonzero(free)[order[: branch.equalities]])

    def _labels(self, design: Named) -> Named:
        return {name: value for name, value in design.items() if isinstance(value, str)}

    def _branch(self, design: Named, outcomes: Sequence[Any]) -> Branch:
        labels = self._labels(design)
        key = repr((labels, [np.asarray(outcome).tolist() for outcome in outcomes]))
        if key not in self._branches:
            self._branches[key] = Branch(self, labels, outcomes, self.vector(design))
        return self._branches[key]

    def _branches_for(self, design: Named) -> list[Branch]:
        if (key := repr(labels := self._labels(design))) not in self._found:
            found = []
            points = np.random.default_rng(0).random((_PROBES, len(self._fields)))
            points[2:] = np.clip(2.5 * points[2:] - 1.25, 0, 1)  # tests for 0 come out both ways
            for shares in points.tolist():
                pairs = zip(self._fields.items(), shares, strict=True)
                probe = {name: field.from_unit(share) for (name, field), share in pairs} | labels
                paths = branches(self.tracked, probe, 64 + 4 * len(self.names))
                found += [self._branch(probe, path) for path in islice(paths, 8) if path]
            self._found[key] = list(dict.fromkeys(found))[:_MOST_BRANCHES]
        return self._found[key]


def _shortest_step(slopes: Floats, margins: Floats, equalities: int, at: Floats) -> Floats | None:
    """Within the unit cube, by Lawson and Hanson's least-distance programming."""
    from scipy.optimize import nnls

    norms = np.linalg.norm(slopes, axis=1)
    is_flat = norms == 0
    if np.any(margins[is_flat] < 0) or np.any(margins[:equalities][is_flat[:equalities]]):
        return None
    norms[is_flat] = 1.0
    slopes, margins = slopes / norms[:, None], margins / norms
    rows = np.vstack([slopes, -slopes[:equalities], np.eye(len(at)), -np.eye(len(at))])
    least = -np.concatenate([margins, -margins[:equalities], at, 1 - at])
    if not 0 < (scale := least.max()) < math.inf:
        return None
    is_near = least > -1e6 * scale
    system = np.vstack([rows[is_near].T, least[is_near] / scale - 1e-12])
    target = np.eye(len(at) + 1)[-1]
    try:
        residual = system @ nnls(system, target, maxiter=10 * len(least))[0] - target
    except (RuntimeError, np.linalg.LinAlgError):
        return None
    return np.asarray(-scale * residual[:-1] / residual[-1]) if residual[-1] < -1e-9 else None
