"""What a plan is worth: by its Fisher information, or by the EIG itself."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.core.space import Design
from boxlab.design.batch.settings import Plan, Settings, plus, unpacked
from boxlab.design.eig.linearised import Linearised
from boxlab.design.inquiry import Inquiry
from boxlab.inference.subjects import new_labels
from boxlab.model.program import Program

_SHORTLIST = 32  # settings whose linearised gain is worked out in full
_MANY = 64  # settings in a plan, beyond which only a sample of the options is looked at
_TABLE = 2**24  # numbers in a table of information
_SPREAD = 12  # settings in a plan that ignores the model
_FEW = 2  # settings in a plan, below which each choice gets a wide look
_STEPWISE = 32  # runs, beyond which what one more adds is lost in the noise


class NoGradient(Exception):
    """JAX cannot differentiate the information in the design."""


class Criterion(ABC):
    is_additive = False  # and so cheap enough for any move
    margin = 1e-4  # the share of a gain by which another must beat it

    @abstractmethod
    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        """What `runs` at each option add to `rest`, over its price. Only their order counts.

        The first option is always scored. Others that seem poor may get -inf.
        """

    def lump(self, total: int, size: float) -> float:
        """The runs to add at once to a plan of `total`, which will have about `size`."""
        return total / 8

    def is_spent(self) -> bool:
        """If so, it should be asked no more than is needed."""
        return False


class Spread(Criterion):
    """Equal shares of the first few settings, whatever the model."""

    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        gains = np.full(len(options), -np.inf)
        gains[:_SPREAD] = [1 / (1 + rest[place]) for place in options[:_SPREAD].tolist()]
        return np.asarray(gains / prices)


class Near(Criterion):
    """Each block of runs is as near as may be to its target, among the settings' `coordinates`."""

    margin = 0.0

    def __init__(self, targets: Floats, coordinates: Floats) -> None:
        self.targets, self.coordinates = targets, coordinates

    def lump(self, total: int, size: float) -> float:
        return 0

    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        target = self.targets[rest.total() // runs % len(self.targets)]
        return np.asarray(-np.abs(self.coordinates[options] - target).sum(axis=1))


class Smooth(Criterion):
    """The linearised gain, which has a gradient in the settings."""

    def __init__(self, inquiry: Inquiry, linearised: Linearised, settings: Settings) -> None:
        self.inquiry, self.linearised, self.settings = inquiry, linearised, settings
        self.has_gradient = True  # until JAX says otherwise

    @abstractmethod
    def value(self, plan: Plan) -> float: ...

    def value_of(self, study: Sequence[tuple[Plan, int]]) -> float:
        return self.value(study[0][0])

    @abstractmethod
    def slopes(self, rest: Plan, moved: Plan, x: Floats) -> tuple[float, Floats]:
        """The value and its gradient, with the real variables of the settings in `moved` at `x`."""

    def _designs(self, moved: Plan, x: Floats) -> list[Design]:
        return [
            self.settings.design_with(place, dict(zip(self.settings.reals, row, strict=True)))
            for place, row in zip(moved, x.tolist(), strict=True)
        ]

    def _gradient(
        self, program: Program, inputs: Floats, counts: Floats, others: Floats, samples: int
    ) -> tuple[float, Floats]:
        """It has a row for each of the first `samples` of each unit."""
        total = others + np.tensordot(counts, self.linearised.information(program, inputs), 1)
        try:
            slopes = self.linearised.gradient(program, inputs, self.linearised.sensitivity(total))
        except (TypeError, ValueError, NotImplementedError) as error:  # as for a `while_loop`
            raise NoGradient from error
        names = [column.name for column in self.inquiry.space.columns]
        slopes = (counts[:, None] * slopes[:, : samples * len(names)]).reshape(-1, len(names))
        slopes = slopes[:, list(map(names.index, self.settings.reals))]
        return float(self.linearised.gain(total)), np.nan_to_num(slopes, posinf=0, neginf=0)


class Runs(Smooth):
    """Each run is independent, so a plan's information is a sum over a table."""

    is_additive = True

    def __init__(self, inquiry: Inquiry, linearised: Linearised, settings: Settings) -> None:
        super().__init__(inquiry, linearised, settings)
        shape = (len(linearised.draws), *linearised.precision.shape)
        self.capacity = max(_TABLE // int(np.prod(shape)), 4 * _SHORTLIST)
        self._table, self._rows = np.empty((0, *shape)), dict[int, int]()

    def value(self, plan: Plan) -> float:
        return float(self.linearised.gain(self._total(plan)))

    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        total, linearised = self._total(rest), self.linearised
        short = np.arange(len(options))
        if len(options) > 2 * _SHORTLIST:
            if len(rest) > _MANY and len(options) > 4 * _MANY:  # or the cost would be quadratic
                drawn = self.settings.rng.permutation(len(options))[: 4 * _MANY]
                short = np.unique([*drawn, *range(_SHORTLIST)])
            slope = 2 * len(total) * linearised.sensitivity(total)
            weights = np.stack([slope, np.linalg.inv(linearised.precision + total)], axis=-1)
            parts = np.array_split(options[short], -(-len(short) // self.capacity))
            traces = runs * np.hstack([self._traces(part, weights) for part in parts]).clip(0)
            aimed, whole = traces[..., 0], traces[..., 1]
            # This is exact for information of rank one, and the trace alone for very little of it.
            rough = -np.log((1 + (whole - aimed).clip(0)) / (1 + whole)).mean(axis=0)
            orders = [short[np.argsort(-each / prices[short])] for each in (rough, aimed.mean(0))]
            short = np.unique([0, *orders[0][: 3 * _SHORTLIST // 4], *orders[1][: _SHORTLIST // 4]])
        gains = np.full(len(options), -np.inf)
        after = linearised.gain(total + runs * self._information(options[short]))
        gains[short] = after - linearised.gain(total)
        return np.asarray(gains / prices)

    def slopes(self, rest: Plan, moved: Plan, x: Floats) -> tuple[float, Floats]:
        packed = self.inquiry.each_alone(self._designs(moved, x))
        return self._gradient(*packed, unpacked(moved)[1], self._total(rest), 1)

    def _traces(self, places: Places, weights: Floats) -> Floats:
        flat = self._information(places).reshape(len(places), len(weights), -1)
        return np.asarray(flat.swapaxes(0, 1) @ weights.reshape(len(weights), -1, 2))

    def _total(self, plan: Plan) -> Floats:
        places, counts = unpacked(plan)
        return np.tensordot(counts, self._information(places), 1)

    def _information(self, places: Places) -> Floats:
        wanted = places.tolist()
        if new := [place for place in wanted if place not in self._rows]:
            if len(self._rows) + len(new) > 2 * self.capacity:
                self._rows, new = {}, wanted
            packed = self.inquiry.each_alone([self.settings.designs[place] for place in new])
            start, end = len(self._rows), len(self._rows) + len(new)
            if end > len(self._table):
                room = np.empty((end + end // 2 - start, *self._table.shape[1:]))
                self._table = np.concatenate([self._table[:start], room])
            self._table[start:end] = self.linearised.information(*packed)
            self._rows.update(zip(new, range(start, end), strict=True))
        return self._table[[self._rows[place] for place in wanted]]


class Schedules(Smooth):
    """A plan is the samples of each of `count` subjects, beside the information of `others`."""

    def __init__(self, inquiry: Inquiry, linearised: Linearised, settings: Settings) -> None:
        super().__init__(inquiry, linearised, settings)
        self.count, self.others = 1, 0 * linearised.precision
        self._known: dict[object, Floats] = {}

    def beside(self, others: Sequence[tuple[Plan, int]], count: int) -> Self:
        """For one group of a study. It shares what has been worked out."""
        twin = copy.copy(self)
        parts = (n * self.information([plan])[0] for plan, n in others)
        twin.count, twin.others = count, sum(parts, 0 * self.linearised.precision)
        return twin

    def value_of(self, study: Sequence[tuple[Plan, int]]) -> float:
        return self.beside(study, 0).value(Counter())

    def information(self, plans: Sequence[Plan]) -> Floats:
        """Of one subject on each schedule."""
        keys = [frozenset(plan.items()) for plan in plans]
        if len(self._known) * len(self.linearised.draws) * self.linearised.precision.size > _TABLE:
            self._known.clear()
        if new := {key: p for key, p in zip(keys, plans, strict=True) if key not in self._known}:
            packed = self._packed(list(map(self.settings.runs, new.values())))
            self._known.update(zip(new, self.linearised.information(*packed), strict=True))
        return np.array([self._known[key] for key in keys])

    def value(self, plan: Plan) -> float:
        own = self.count * self.information([plan])[0] if plan else 0.0
        return float(self.linearised.gain(self.others + own))

    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        plans = [plus(rest, place, runs) for place in options[:_SHORTLIST].tolist()]
        gains = np.full(len(options), -np.inf)
        after = self.linearised.gain(self.others + self.count * self.information(plans))
        # Without prices any baseline will do, and a shorter schedule may mean a compilation.
        gains[: len(plans)] = after - (self.value(rest) if np.ptp(prices) else 0.0)
        return np.asarray(gains / prices)

    def slopes(self, rest: Plan, moved: Plan, x: Floats) -> tuple[float, Floats]:
        owners = np.repeat(np.arange(len(moved)), list(moved.values()))
        designs = self._designs(moved, x)
        packed = self._packed([[designs[owner] for owner in owners] + self.settings.runs(rest)])
        value, slopes = self._gradient(*packed, np.array([self.count]), self.others, len(owners))
        return value, np.eye(len(moved))[owners].T @ slopes

    def _packed(self, schedules: Sequence[Sequence[Design]]) -> tuple[Program, Floats]:
        return self.inquiry.units(dealt(self.inquiry, schedules))


@dataclass
class EigScorer:
    """The EIG of whole plans, with a count of the work that has gone into it."""

    inquiry: Inquiry
    relative_cost: int  # of an estimate, beside that of one plain model
    allowance: float = 0.0  # in rough estimates of a small plan
    _known: dict[object, Floats] = field(default_factory=dict)
    unresolved_from: float = _STEPWISE  # runs, after which the particles cannot score one more

    def values(self, plans: Sequence[Sequence[Design]], rough: bool) -> Floats:
        """Rows of the EIG, which is -inf if it is undefined, and its standard error."""
        keys = [(rough, *map(self.inquiry.space.format, plan)) for plan in plans]
        if new := {key: p for key, p in zip(keys, plans, strict=True) if key not in self._known}:
            rows = self.inquiry.compare(list(new.values()), rough)[:, :2]
            self._known.update(zip(new, np.where(np.isnan(rows), [-np.inf, 0], rows), strict=True))
        for plan in new.values():
            settings = len(set(map(self.inquiry.space.inputs, plan)))
            self.allowance -= self.relative_cost * (1 + settings / 8 + len(plan) / 100)
        return np.array([self._known[key] for key in keys])

    def scores(self, designs: Sequence[Design], given: Sequence[Design]) -> Floats | None:
        """What one more run adds, where that is far cheaper to find than the EIG of each plan."""
        inquiry = self.inquiry
        if not inquiry.most_options:
            if len(given) >= self.unresolved_from:
                return None
            # A row with no figure for its bias is from a stand-in, or from whole plans after all.
            if given and not 0 < abs(inquiry.score(designs[:1], True, given)[0, 2]) < 1:
                self.unresolved_from = len(given)
                return None
        found = inquiry.score(designs, True, given)[:, 0]
        self.allowance -= 1 + len(designs) / 12
        return np.where(np.isnan(found), -np.inf, found)


class Exact(Criterion):
    """The EIG of `expand(plan)`. It is dear, so only the options that did best are tried again."""

    margin = 1e-3

    def __init__(
        self,
        scorer: EigScorer,
        settings: Settings,
        expand: Callable[[Plan], list[Design]] | None = None,
    ) -> None:
        self.scorer, self.settings, self.expand = scorer, settings, expand
        self._last: dict[int, float] = {}  # each option's latest gain for a run

    def lump(self, total: int, size: float) -> float:
        if self.scorer.inquiry.most_options:
            return total / 8
        is_stepwise = size <= _STEPWISE and total < self.scorer.unresolved_from
        return 0 if is_stepwise else np.ceil(size / min(4 + 4 * self.settings.space.dim, 32))

    def is_spent(self) -> bool:
        return self.scorer.allowance <= 0

    def gains(self, rest: Plan, options: Places, runs: int, prices: Floats) -> Floats:
        scorer, expand, found = self.scorer, self.expand or self.settings.runs, None
        given, most = expand(rest), scorer.inquiry.most_options
        if not self.expand and (runs == 1 or most):
            short = self._shortlist(options, prices, most or 2 * _SHORTLIST)
            found = scorer.scores([self.settings.designs[i] for i in options[short]], given)
        if found is None:
            is_wide = len(rest) < _FEW / scorer.relative_cost and not self.is_spent()
            short = self._shortlist(
                options, prices, 16 if is_wide else 8 if scorer.relative_cost < 2 else 5
            )
            plans = [expand(plus(rest, place, runs)) for place in options[short].tolist()]
            before = scorer.values([given], True)[0, 0] if given else 0.0
            found = (scorer.values(plans, True)[:, 0] - max(before, 0.0)) / runs
        self._last.update(zip(options[short].tolist(), found.tolist(), strict=True))
        gains = np.full(len(options), -np.inf)
        gains[short] = found
        return np.asarray(gains / prices)

    def _shortlist(self, options: Places, prices: Floats, width: int) -> list[int]:
        """Gains fall as a plan grows, so those that were passed over get their turn."""
        listed = options.tolist()
        seen = [i for i, place in enumerate(listed) if place in self._last]
        unseen = [i for i, place in enumerate(listed) if place not in self._last]
        seen.sort(key=lambda i: -self._last[listed[i]] / prices[i])
        is_enough = len(seen) >= max(width // 2, 12)
        return list(dict.fromkeys([0, *([] if is_enough else unseen), *seen]))[:width]


def dealt(inquiry: Inquiry, schedules: Sequence[Sequence[Design]]) -> list[Design]:
    """Each schedule's samples, labelled with a subject that the data do not have."""
    column = inquiry.space.groups[0]
    taken = {design.get(column) for design in inquiry.measured}
    pairs = zip(schedules, new_labels(taken), strict=False)
    return [design | {column: label} for schedule, label in pairs for design in schedule]
