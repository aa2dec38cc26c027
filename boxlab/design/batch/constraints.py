"""The rules as tests on a plan: which settings may join it, and a first plan that obeys them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.reading import count_of
from boxlab.design.batch.settings import DIGITS, Plan, Settings, distinct, unpacked
from boxlab.design.rules import Rules
from boxlab.errors import InputError
from boxlab.model.spaces import Real

_SLACK = 1e-9  # as a share of a gap or a budget: 0.3 - 0.1 counts as 0.2
_TRIES = 8  # settings that are moved to a value which a window or a spacing calls for


@dataclass(frozen=True)
class Constraints:
    """On all the runs, or on the samples of one subject. Runs come in blocks."""

    settings: Settings
    rules: Rules
    size: int
    block: int
    budget: float | None = None
    is_full: bool = True  # otherwise there may be fewer runs than `size`

    @property
    def is_distinct(self) -> bool:
        return not self.rules.repeats or bool(self.rules.spacing)

    def holds(self, plan: Plan) -> bool:
        places, counts = unpacked(plan)
        total, values = counts.sum(), self.settings.values
        return bool(
            (total == self.size if self.is_full else 0 < total <= self.size)
            and not (self.is_distinct and np.any(counts > self.block))
            and self.settings.cost_of(plan) <= self._most
            and not self._needs(plan).any()
            and all(
                np.all(np.diff(np.sort(values(name)[places])) >= gap * (1 - _SLACK))
                for name, gap in self.rules.spacing.items()
            )
        )

    def admitted(self, rest: Plan, pool: Places, runs: int) -> Places:
        """The settings at which so many runs may join `rest`. Windows are filled first."""
        settings, left = self.settings, self.size - rest.total() - runs
        places = unpacked(rest)[0]
        if self.is_distinct:
            pool = pool[~np.isin(pool, places) & (runs == self.block)]
        for name, gap in self.rules.spacing.items():
            taken = np.concatenate([[-np.inf], np.sort(settings.values(name)[places]), [np.inf]])
            x = settings.values(name)[pool]
            above = np.searchsorted(taken, x)
            pool = pool[np.minimum(taken[above] - x, x - taken[above - 1]) >= gap * (1 - _SLACK)]
        if self.rules.windows:
            needs, inside = self._needs(rest)[:, None], self._inside(pool)
            after = needs - runs * inside
            is_wanted = (inside * needs).any(axis=0) | ~needs.any()
            pool = pool[is_wanted & np.all((after >= 0) & (after <= left), axis=0)]
        if self.budget is not None and len(pool):
            costs = settings.costs[pool]
            kept = left * costs.min() if self.is_full else 0.0
            pool = pool[settings.cost_of(rest) + runs * costs + kept <= self._most]
        return pool

    def range_at(self, name: str, value: float) -> tuple[float, float]:
        """How far a real variable can move without entering or leaving a window."""
        field = self.settings.reals[name]
        (low, high), margin = field.ends, last_digit(field, DIGITS)
        for window in self.rules.windows:
            if window.variable != name:
                continue
            if value > window.high:
                low = max(low, min(value, window.high + margin))
            elif value < window.low:
                high = min(high, max(value, window.low - margin))
            else:
                low, high = max(low, window.low), min(high, window.high)
        return low, high

    def extended(self, pool: Places) -> Places:
        """With settings in each window, and on the grids that pack the most at a spacing."""
        settings, rng, found = self.settings, self.settings.rng, list[int | None]()
        held, blocks = [*self.rules.ordered, *self.rules.per_subject], self.size // self.block
        for name in () if settings.is_closed else self.rules.ordered:
            field, gap = settings.fields[name], self.rules.spacing.get(name)
            (low, high), values = field.ends, list[Any]()
            sizes = np.abs(settings.values(name)[pool])
            # Rounding would favour values that are tiny beside the gap.
            pool = pool[(sizes == 0) | (sizes >= 1e-6 * (gap or 0))]
            spans = [(low, high, blocks)] + [
                (max(w.low, low), min(w.high, high), w.runs // self.block)
                for w in self.rules.windows
                if w.variable == name and w.low <= high and w.high >= low
            ]
            for start, end, count in spans:
                grid = np.linspace(start, end, 9 + 2 * count * self.is_distinct).tolist()
                values += [start, end, *(field.snap(value, DIGITS + 1) for value in grid)]
                if gap:
                    step = gap if isinstance(field, Real) else math.ceil(gap)
                    steps = [step * k for k in range(min(blocks, int((high - low) / step) + 1))]
                    values += [start + s for s in steps] + [end - s for s in steps]
            for value in dict.fromkeys(field.snap(value, 12) for value in values):
                donors = rng.choice(pool, _TRIES).tolist()
                moved = (
                    settings.changed(donor, self._in_windows(name) | {name: value}, kept)
                    for donor, kept in zip(donors, [held, [name]] * _TRIES, strict=False)
                )
                found.append(next((place for place in moved if place is not None), None))
        return distinct([*pool.tolist(), *found])

    def check(self) -> None:
        """Refuses rules that no settings could meet, for a reason that is plain."""
        rules, blocks = self.rules, self.size // self.block
        whose = " for each subject" if rules.subjects else ""
        for name in rules.ordered:
            (low, high), gap = self._ends(name), rules.spacing.get(name, 0.0)
            windows = [window for window in rules.windows if window.variable == name]
            is_apart = all(a.high <= b.low or b.high <= a.low for a, b in combinations(windows, 2))
            runs = [window.runs for window in windows]
            if (asked := sum(runs) if is_apart else max(runs)) > self.size:
                raise InputError(
                    f"The windows on {name!r} ask for {asked} runs, but there are only "
                    f"{self.size}{whose}."
                )
            spans = [(low, high, blocks if self.is_full else 1)]
            for window in windows:
                if window.runs % self.block:
                    raise InputError(
                        f"The window with {window} asks for {count_of(window.runs, 'run')}, but "
                        f"each setting gets a multiple of {self.block}."
                    )
                if window.runs and (window.low > high or window.high < low):
                    raise InputError(
                        f"The window with {window} lies outside the designs, which run from "
                        f"{low:g} to {high:g}."
                    )
                if window.runs:
                    start, end = max(low, window.low), min(high, window.high)
                    spans.append((start, end, window.runs // self.block))
            for start, end, count in spans:
                if gap and (most := int((end - start) / gap * (1 + _SLACK)) + 1) < count:
                    raise InputError(
                        f"A spacing of {gap:g} does not fit: {name} from {start:g} to {end:g} "
                        f"holds at most {count_of(most, 'setting')}, not {count}."
                    )

    def solved(self, pool: Places) -> Plan | None:
        """A plan that obeys the rules, by integer programming: early in `pool`, and cheap."""
        from scipy.optimize import Bounds, LinearConstraint, milp
        from scipy.sparse import csr_array

        blocks, ones = self.size // self.block, np.ones(len(pool))
        rows = [LinearConstraint(ones, blocks if self.is_full else 1, blocks)]
        if self.rules.windows:
            quotas = self._needs(Counter()) / self.block
            rows.append(LinearConstraint(self._inside(pool), quotas, quotas))
        for name, gap in self.rules.spacing.items():
            x = self.settings.values(name)[pool]
            starts = np.unique(x)[:, None]  # any stretch shorter than the gap holds one at most
            rows.append(
                LinearConstraint(csr_array((x >= starts) & (x < starts + gap * (1 - _SLACK))), 0, 1)
            )
        loss = 1 + np.arange(len(pool)) / len(pool)
        if self.budget is not None:
            loss = self.block * self.settings.costs[pool] / self.budget
            rows.append(LinearConstraint(loss, 0, 1 + _SLACK))
        found = milp(
            loss,
            constraints=rows,
            integrality=ones,
            bounds=Bounds(0, 1 if self.is_distinct else blocks),
            options={"mip_rel_gap": 0.5, "node_limit": 2000},
        )
        if found.x is None:
            return None
        counts = self.block * np.round(found.x).astype(int)
        plan = +Counter(dict(zip(pool.tolist(), counts.tolist(), strict=True)))
        return plan if self.holds(plan) else None

    def refusal(self, pool: Places) -> InputError:
        """Why `solved` finds no plan: the first rule that cannot join those before it."""
        rules, blocks = self.rules, self.size // self.block
        whose = " for each subject" if rules.subjects else ""
        for window, inside in zip(rules.windows, self._inside(pool), strict=True):
            if window.runs and not inside.any():
                return InputError(f"No allowed setting lies in the window with {window}.")
            if self.is_distinct and inside.sum() < window.runs // self.block:
                return InputError(
                    f"Without repeats, the window with {window} needs {window.runs // self.block} "
                    f"distinct settings, but has only {inside.sum()}."
                )
        if self.is_distinct and self.is_full and len(pool) < blocks:
            return InputError(
                f"Without repeats, the batch needs {blocks} distinct settings{whose}, but there "
                f"are only {len(pool)}."
            )
        free = replace(self, budget=None)
        for name, gap in rules.spacing.items():
            spaced = replace(free, rules=replace(rules, windows=(), spacing={name: gap}))
            if not spaced.solved(pool):
                return InputError(
                    f"A spacing of {gap:g} does not fit: no {blocks} allowed values of {name!r} "
                    "are that far apart."
                )
        if self.budget is not None and free.solved(pool):
            cheapest = self.settings.costs[pool].min()
            if self.block * cheapest > self._most:
                what = "run costs" if self.block == 1 else f"{self.block} runs of a setting cost"
                why = f"the cheapest {what} {self.block * cheapest:g}"
            else:
                why = "the runs that the other rules ask for cost more"
            return InputError(f"A budget of {self.budget:g}{whose} is too small: {why}.")
        kinds = ["the windows"] * bool(rules.windows) + ["the spacing"] * bool(rules.spacing)
        kinds += ["the ban on repeats"] * (not rules.repeats)
        return InputError(
            f"No {self.size} runs{whose} meet {' together with '.join(kinds)}. A window holds "
            "exactly its runs, so all others must fit outside it."
        )

    @property
    def _most(self) -> float:
        return math.inf if self.budget is None else self.budget * (1 + _SLACK)

    def _ends(self, name: str) -> Sequence[float]:
        if self.settings.is_closed:
            return self.settings.values(name).min(), self.settings.values(name).max()
        return self.settings.fields[name].ends

    def _in_windows(self, but: str) -> dict[str, Any]:
        """Values that put the other variables in windows of theirs, some of the time."""
        settings, values = self.settings, {}
        for place in settings.rng.permutation(len(self.rules.windows)):
            window = self.rules.windows[place]
            if window.variable != but and settings.rng.random() < 0.7:
                field = settings.fields[window.variable]
                low, high = np.clip([window.low, window.high], *field.ends)
                values[window.variable] = field.snap(settings.rng.uniform(low, high))
        return values

    def _inside(self, places: Places) -> Floats:
        """Shaped (windows, places). An end that two windows share belongs to the earlier."""
        windows = self.rules.windows
        inside = np.zeros((len(windows), len(places)))
        for row, window in zip(inside, windows, strict=True):
            x = self.settings.values(window.variable)[places]
            is_open = any(
                w.variable == window.variable and w.high == window.low < window.high
                for w in windows
            )
            row[:] = (x > window.low if is_open else x >= window.low) & (x <= window.high)
        return inside

    def _needs(self, plan: Plan) -> Floats:
        places, counts = unpacked(plan)
        return np.asarray([w.runs for w in self.rules.windows] - self._inside(places) @ counts)


def last_digit(field: Real, digits: int) -> float:
    """The step between values that `snap` gives, away from 0."""
    return 10.0 ** (math.floor(math.log10(field.high - field.low)) - digits)
