"""The settings that a batch is chosen among, by number, and how new ones are made from them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.space import Design, Space
from boxlab.design.ascent import feasible_designs, fields_of, region_of
from boxlab.errors import InputError
from boxlab.model.spaces import Choices, Real

Plan: TypeAlias = Counter[int]  # the runs at each setting

DIGITS = 3  # of a new value, as `snap` counts them


class Settings:
    """It only grows. If `candidates` are given, or the space is small, there are no others."""

    def __init__(
        self,
        space: Space,
        cost: Callable[[Design], float | None],
        candidates: Sequence[Design] | None,
        rng: np.random.Generator,
    ) -> None:
        self.space, self.fields, self.rng, self._cost = space, fields_of(space), rng, cost
        self.designs: list[Design] = []
        self.named: list[dict[str, Any]] = []
        self._places: dict[str, int] = {}
        self._costs: list[float | None] = []
        self._columns: dict[str | None, Floats] = {}
        listed = space.choices() if candidates is None else candidates
        self.is_closed = listed is not None
        self.add(listed or [])
        self.reals = {
            name: field
            for name, field in self.fields.items()
            if isinstance(field, Real) and not self.is_closed
        }

    def add(self, designs: Iterable[Design]) -> Places:
        places = []
        for design in designs:
            if (key := self.space.format(design)) not in self._places:
                self._costs.append(self._cost(design))
                self.named.append(self.space.named(design))
                self._places[key] = len(self.designs)
                self.designs.append(design)
            places.append(self._places[key])
        return distinct(places)

    def spread(self, size: int) -> Places:
        """About so many over the whole space, or all that there are."""
        if self.is_closed:
            return np.arange(len(self.designs))
        return self.add(feasible_designs(self.space, size, self.rng))

    @property
    def has_costs(self) -> bool:
        return self._costs[0] is not None

    def values(self, name: str | None) -> Floats:
        """Of a variable at every setting, or for None the cost, which is 1 if there is none."""
        known = self._columns.get(name, np.empty(0))
        if len(known) < len(self.designs):
            new = (
                [cost or 1.0 for cost in self._costs[len(known) :]]
                if name is None
                else [named[name] for named in self.named[len(known) :]]
            )
            known = self._columns[name] = np.append(known, new)
        return known

    @property
    def costs(self) -> Floats:
        return self.values(None)

    def cost_of(self, plan: Plan) -> float:
        places, counts = unpacked(plan)
        return float(self.costs[places] @ counts)

    def cost_at(self, design: Design) -> float:
        return self._cost(design) or 1.0

    def coordinates(self, by_rank: float = 0.5) -> Floats:
        """In the unit cube, for distances. They go partly by rank, so that small scales count."""
        x = np.array(list(map(self.space.inputs, self.designs)))
        ranks = np.transpose([np.unique(values, return_inverse=True)[1] for values in x.T])
        x, ranks = ((v - v.min(axis=0)) / np.maximum(np.ptp(v, axis=0), 1e-300) for v in (x, ranks))
        return np.asarray(x + by_rank * (ranks - x))

    def varied(self, first: Places, pool: Places, count: int) -> Places:
        """`pool` in a new order: by turns one of `first`, and the farthest from those before."""
        points, order = self.coordinates(), list[int]()
        distances = np.linalg.norm(points[pool] - points[pool].mean(axis=0), axis=1) + 1e6
        for turn in range(min(count, len(pool))):
            is_given = turn % 2 == 0 and turn // 2 < len(first)
            order.append(int(first[turn // 2] if is_given else pool[distances.argmax()]))
            distances = np.minimum(
                distances, np.linalg.norm(points[pool] - points[order[-1]], axis=1)
            )
        return distinct([*order, *first.tolist(), *pool.tolist()])

    def runs(self, plan: Plan) -> list[Design]:
        """Sorted by the variables, so that equal settings are together."""
        order = sorted(plan, key=lambda place: (self.space.inputs(self.designs[place]), place))
        return [self.designs[place] for place in order for _ in range(plan[place])]

    def design_with(self, place: int, values: Mapping[str, Any]) -> Design:
        """Whether it is allowed or not."""
        named = self.named[place] | dict(values)
        return named if isinstance(self.designs[place], dict) else self.space.read(named)

    def changed(
        self, place: int, values: Mapping[str, Any], held: Collection[str] = (), digits: int = 4
    ) -> int | None:
        """A setting with these values, or the nearest allowed one that keeps those `held`."""
        try:
            design = self.design_with(place, values)
        except InputError:  # a world's space may refuse a part of its box
            return None
        if self.is_closed:
            return self._places.get(self.space.format(design))
        if not self.space.allows(design):
            region = region_of(self.space)
            design = region and region.nearest(design, held, digits)
            if design is None or not self.space.allows(design):
                return None
        return int(self.add([design])[0])

    def neighbours(
        self, place: int, count: int, held: Collection[str], gaps: Mapping[str, float]
    ) -> Places:
        """Settings that differ in a variable or two: by a little, or by anything."""
        if self.is_closed:
            return distinct([])
        if not (free := [name for name in self.fields if name not in held]):
            return distinct([]) if held else self.spread(count)
        found = []
        for name in np.resize(self.rng.permutation(free), count).tolist():
            names = {name, free[self.rng.integers(len(free))] if self.rng.random() < 0.3 else name}
            values = {n: self._near(n, self.named[place][n], gaps.get(n)) for n in sorted(names)}
            found.append(self.changed(place, values, held))
        return distinct(found)

    def _near(self, name: str, value: Any, gap: float | None) -> Any:
        field, kind, sign = self.fields[name], self.rng.random(), self.rng.choice([-1, 1]).item()
        if isinstance(field, Choices) or kind < 0.2:
            return field.from_unit(self.rng.random())
        low, high = field.ends
        if kind < 0.35:
            return high if value == low or (sign > 0 and value != high) else low
        if gap and kind < 0.5:
            return field.snap(value + sign * gap, 12)
        step = scale_at(value, high - low) * 10 ** self.rng.uniform(-2.2, -0.5)
        sign = 1 if value == low else -1 if value == high else sign
        return field.snap(value + sign * (step if isinstance(field, Real) else step + 0.5), DIGITS)


def scale_at(value: float, width: float) -> float:
    """Of a sensible step: in proportion to a value near 0, for a range of many decades."""
    return min(width, 3 * abs(value)) or width


def distinct(places: Iterable[int | None]) -> Places:
    """In their order."""
    return np.array([place for place in dict.fromkeys(places) if place is not None], np.intp)


def unpacked(plan: Plan) -> tuple[Places, Floats]:
    return np.fromiter(plan, np.intp, len(plan)), np.fromiter(plan.values(), float, len(plan))


def plus(plan: Plan, place: int, runs: int) -> Plan:
    """`runs` may be negative."""
    changed = plan.copy()
    changed[place] += runs
    if not changed[place]:
        del changed[place]
    return changed
