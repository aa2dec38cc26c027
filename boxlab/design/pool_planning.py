"""Chooses experiments under a pool of fitted models, about models and parameters together."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from boxlab.core.data import Dataset, Floats
from boxlab.core.space import Design
from boxlab.design.eig.draws import Gains
from boxlab.design.planning import Advice, Batch, Candidate, apart
from boxlab.errors import InputError, warn
from boxlab.inference.average import Pool
from boxlab.model.spaces import Choices, DeclaredSpace, Integer, Real
from boxlab.text import spelled

# Draws, outcomes from each, and strata of one outcome. Several outcomes need more strata.
_ROUGH, _PRECISE, _MORE_STRATA = (256, 8, 16), (2000, 8, 32), 4
_ROWS = 48  # in a precise estimate
_LENGTH = range(33, 65)  # of the tables for which one of our programs is compiled just once
_FOREIGN_ROWS = 768  # in a rough estimate, where every new table means a compilation
_SWEEPS, _SWEPT_VALUES = 2, 13
_NEAR_AN_END, _TIED = 0.1, 0.97  # as shares of a range, and of an EIG
_RUNNERS_UP = 4
MINOR_WEIGHT = 0.5  # of the models that use an input, below which it is worth saying so
_FUTURES = 512  # imagined results of a batch
_FEW_DRAWS = 20  # that still have weight after an experiment


class PoolPlanner:
    """`design` is as a model file declares it. An input that no model uses is held fixed."""

    def __init__(self, pool: Pool, data: Dataset, design: Mapping[str, Any], seed: int) -> None:
        self._pool, self._data, self._rng = pool, data, np.random.default_rng(seed)
        fits = [fit for member in pool.members for fit in getattr(member, "fits", ())]
        self._is_foreign = not all(fit.templated for fit in fits)
        self._rough_rows = _FOREIGN_ROWS if self._is_foreign else _LENGTH[-1]
        self.whole_space = DeclaredSpace({each.name: design[each.name] for each in data.inputs})
        for column in data.inputs:
            field = self.whole_space.fields[column.name]
            values = field.values if isinstance(field, Choices) else (0,)
            for value in values:
                if isinstance(value, str) and value not in column.levels:
                    raise InputError(f"The models know no {column.name!r} labelled {value!r}.")
            if column.kind == "category" and not isinstance(values[0], str):
                raise InputError(f"The design of {column.name!r} must be a list of its labels.")

    @cached_property
    def usage(self) -> dict[str, float]:
        """For each input, the weight of the models whose likelihood depends on it."""
        data = self._data
        spread = [np.linspace(0, len(data) - 1, min(len(data), n)).astype(int) for n in (8, 200)]
        shares = self._usage_in(spread[0], range(len(data.inputs)))
        if len(doubtful := np.flatnonzero(shares < MINOR_WEIGHT)):
            # An input may matter at only one label, its own or another's.
            firsts = [np.unique(values, return_index=True)[1] for values in data.x.T]
            rows = np.concatenate([spread[1], *(each for each in firsts if len(each) <= 200)])
            shares[doubtful] = self._usage_in(np.unique(rows), doubtful.tolist())
        return {each.name: float(share) for each, share in zip(data.inputs, shares, strict=True)}

    def _usage_in(self, rows: NDArray[np.intp], places: Sequence[int]) -> Floats:
        """From these measured rows, and the same with each input in turn at another value."""
        x = self._data.x
        moved = np.tile(x[rows], (1 + len(places), 1, 1))
        for block, place in zip(moved[1:], places, strict=True):
            distinct, ranks = np.unique(x[:, place], return_inverse=True)
            steps = 1 + np.arange(len(rows)) * 7 % max(len(distinct) - 1, 1)
            block[:, place] = distinct[(ranks[rows] + steps) % len(distinct)]
        probes, size = moved.reshape(-1, x.shape[1]), self._rough_rows
        # Two tables of outcomes need the same compiled code as the EIG's many.
        outcomes = np.stack([self._data.y[rows], self._data.y[rows[::-1]]])
        used = []
        for member in self._pool.members:
            draws, parts = np.arange(0, member.draw_count, 125), []
            for start in range(0, len(probes), size):
                some = _padded(probes[start : start + size])
                y = outcomes[:, (start + np.arange(len(some))) % len(rows)]
                parts.append(member.log_likelihood(some, y, draws))
            terms = np.concatenate(parts, axis=2)[..., : len(probes)].reshape(-1, *moved.shape[:2])
            used.append(~np.isclose(terms[:, 1:], terms[:, :1], 1e-10, 0).all(axis=(0, 2)))
        return np.asarray(self._pool.weights @ np.array(used))

    @cached_property
    def space(self) -> DeclaredSpace:
        declared: dict[str, Any] = {}
        for name, field in self.whole_space.fields.items():
            if not self.usage[name]:
                measured = [
                    self._named(row)[name] for row in self._data.x[:: len(self._data) // 99 + 1]
                ]
                usual = sorted(measured)[len(measured) // 2]
                field = Choices((usual if _holds(field, usual) else field.from_unit(0.5),))
            declared[name] = list(field.values) if isinstance(field, Choices) else field
        return DeclaredSpace(declared)

    @property
    def measured(self) -> list[Design]:
        return list(map(self._named, self._data.x))

    def advise(
        self,
        batch: int = 1,
        candidates: Sequence[Design] | None = None,
        costs: Sequence[float] | None = None,
    ) -> Advice:
        designs = self._search() if candidates is None else list(candidates)
        if not designs:
            raise InputError("There are no candidates.")
        value, stderr = self.estimate(designs).T
        if not (is_defined := np.isfinite(value)).all() and (candidates or not is_defined.any()):
            where = spelled(designs[int(is_defined.argmin())])
            raise InputError(f"The models' outcome is undefined (NaN or infinite) at {where}.")
        prices = np.ones(len(designs)) if costs is None else np.array(costs)
        rows = [
            Candidate(design, float(value[i]), float(stderr[i]), costs[i] if costs else None)
            for i, design in enumerate(designs)
        ]
        order = np.argsort(-value / prices, kind="stable")[: is_defined.sum()]
        if candidates is None:
            order = order[~self._is_short_of_an_end(designs, value)[order]]
        self._check_resolved(float(value[order].max()))
        ranked = [designs[i] for i in order]
        joint = self._batch(batch, ranked, prices[order], bool(candidates)) if batch > 1 else None
        if candidates is None:
            return Advice(
                rows[order[0]], [rows[order[i]] for i in self._apart(ranked, _RUNNERS_UP)], joint
            )
        return Advice(rows[order[0]], rows, joint)

    def estimate(self, designs: Sequence[Design], rough: bool = False) -> Floats:
        """Rows of the EIG and its standard error. Designs that the models see as one share it."""
        used = [name for name, share in self.usage.items() if share]
        keys = [tuple(design[name] for name in used) for design in designs]
        distinct = dict(zip(keys, designs, strict=True))
        some, size, found = list(distinct.values()), self._rough_rows if rough else _ROWS, []
        for start in range(0, len(some), size):
            gains = self._gains(part := some[start : start + size], _ROUGH if rough else _PRECISE)
            both = np.c_[np.maximum(gains.value, 0), gains.stderr][: len(part)]
            both[gains.undefined[: len(part)] > 0.5] = np.nan
            found += list(both)
        places = {key: place for place, key in enumerate(distinct)}
        return np.array([found[places[key]] for key in keys])

    def _gains(self, designs: Sequence[Design], effort: tuple[int, int, int]) -> Gains:
        draws, repeats, strata = effort
        strata *= 1 if len(self._data.outcomes) == 1 else _MORE_STRATA
        return Gains(self._pool, self._inputs(designs), self._rng, draws, repeats, strata)

    def _search(self) -> list[Design]:
        """A spread of designs, then coordinate exchange from the best. Gives the finalists.

        Each round is one call to each model, since a foreign program is compiled for every call.
        """
        space, tried = self.space, dict[str, tuple[float, Design]]()

        def ranked(designs: Sequence[Design]) -> list[Design]:
            new = {key: each for each in designs if (key := space.format(each)) not in tried}
            if new:
                scores = np.nan_to_num(self.estimate(list(new.values()), True)[:, 0], nan=-1)
                tried.update(zip(new, zip(scores.tolist(), new.values(), strict=True), strict=True))
            return [design for _, design in sorted(tried.values(), key=lambda pair: -pair[0])]

        every = space.choices() or []
        if 0 < len(every) <= _ROWS:
            return every
        if 0 < len(every) <= _FOREIGN_ROWS:
            return self._finalists(ranked(every))
        free = sum(map(bool, self.usage.values()))
        size, rounds = min(16 << free, 256), _SWEEPS if free > 1 else 0
        if self._is_foreign:
            size, rounds = 256, int(free > 2)
        points = space.starting_points(size, self._rng)
        corners = self._rng.integers(2, size=(len(points) // 3, space.dim))
        best = ranked([space.from_unit(point) for point in np.vstack([points, corners])])
        for _ in range(rounds):
            leaders = [best[i] for i in self._apart(best, 2)]
            sweeps = [[list(self._sweep(each, name)) for name in space.fields] for each in leaders]
            ranked([design for lines in sweeps for line in lines for design in line])
            tops = [
                [max(line, key=lambda d: tried[space.format(d)][0]) for line in own]
                for own in sweeps
            ]
            best = ranked(
                [{n: top[n] for n, top in zip(space.fields, own, strict=True)} for own in tops]
            )
        return self._finalists(best)

    def _sweep(self, design: Design, name: str) -> Iterator[Design]:
        field = self.space.fields[name]
        values = [field.from_unit(share) for share in np.linspace(0, 1, _SWEPT_VALUES)]
        for value in dict.fromkeys(field.values if isinstance(field, Choices) else values):
            yield design | {name: value}
        yield design

    def _finalists(self, ranked: Sequence[Design]) -> list[Design]:
        """The leaders and others unlike them. Noise must not keep one off the end of a range."""
        spread = [ranked[i] for i in self._apart(ranked, _ROWS // 2)]
        leaders = [self._at_ends(design, _NEAR_AN_END) for design in spread[:8]]
        leaders += [self._at_ends(design, 0.03) for design in (*spread, *ranked[: 2 * _ROWS])]
        return list({self.space.format(design): design for design in leaders}.values())[:_ROWS]

    def _is_short_of_an_end(self, designs: Sequence[Design], value: Floats) -> NDArray[np.bool_]:
        """Whether the same design at the nearby end of a range is as good, to within the noise."""
        twins = [self._at_ends(design, _NEAR_AN_END) for design in designs]
        return np.array(
            [
                twin != design and twin in designs and value[designs.index(twin)] > _TIED * own
                for design, twin, own in zip(designs, twins, value, strict=True)
            ]
        )

    def _at_ends(self, design: Design, reach: float) -> Design:
        """`reach` is a share of the range. Near 0 a small step may be a large factor, and stays."""
        moved = dict(design)
        for name, field in self.space.fields.items():
            if isinstance(field, Real | Integer):
                end = min(field.low, field.high, key=lambda end: abs(end - design[name]))
                scale = field.high - field.low
                if abs(end - design[name]) < reach * (
                    min(scale, 5 * abs(end)) if end else scale / 50
                ):
                    moved[name] = end
        return moved

    def _apart(self, ranked: Sequence[Design], others: int) -> list[int]:
        return apart(self.space, ranked, others)

    def _batch(self, size: int, ranked: list[Design], prices: Floats, is_given: bool) -> Batch:
        """Greedily, and then each member again given the others. Its EIG is by the chain rule."""
        if not is_given:  # what is second-rate alone may best complete the others
            spread = self.space.starting_points(_ROWS, self._rng)
            ranked = [*ranked, *map(self.space.from_unit, spread)][: 2 * _ROWS]
            prices = np.ones(len(ranked))
        options = ranked[: 4 * _ROWS]
        parts = [options[start : start + _ROWS] for start in range(0, len(options), _ROWS)]
        gains = [self._gains(part, _PRECISE) for part in parts]
        draws = gains[0].draws

        def best_after(terms: Sequence[Floats]) -> int:
            weights = softmax(np.sum(terms, axis=0), axis=1)[::4]
            means = [
                g.given(weights).mean(axis=0)[: len(p)] for g, p in zip(gains, parts, strict=True)
            ]
            return int(np.nanargmax(np.concatenate(means) / prices[: len(options)]))

        places, terms = [0], [self._futures(options[0], draws)]
        for _ in range(size - 1):
            places.append(best_after(terms))
            terms.append(self._futures(options[places[-1]], draws))
        for turn in range(size - 1):
            if (place := best_after(terms[:turn] + terms[turn + 1 :])) != places[turn]:
                places[turn], terms[turn] = place, self._futures(options[place], draws)

        members = [options[place] for place in places]
        final = self._gains(members, _PRECISE)  # anew, since choosing favoured lucky estimates
        before = np.cumsum([np.zeros_like(terms[0]), *terms[:-1]], axis=0)
        steps = np.array([final.given(softmax(own, axis=1))[:, i] for i, own in enumerate(before)])
        # All steps stand on the same draws, so their errors add up.
        shared = steps.mean(axis=1) @ (final.stderr / np.maximum(final.value, 1e-12))[:size]
        totals = steps.sum(axis=0)
        self._check_resolved(float(totals.mean()))
        stderr = np.hypot(shared, totals.std() / np.sqrt(len(totals)))
        return Batch(members, float(totals.mean()), float(stderr))

    def _futures(self, design: Design, draws: NDArray[np.intp]) -> Floats:
        """The log-likelihood of imagined results under each draw, shaped (futures, draws)."""
        x = np.repeat(self._inputs([design])[:1], _LENGTH[-1], axis=0)
        truths = draws[np.linspace(0, len(draws) - 1, _FUTURES).astype(int)]
        outcomes = self._pool.simulate(x, truths, int(self._rng.integers(2**31)))[:, 0]
        tables = outcomes.reshape(-1, len(x), outcomes.shape[1])  # a future in each cell
        terms = np.concatenate(self._pool.log_likelihood(x, tables, draws).swapaxes(1, 2))
        return np.where(np.isfinite(terms).any(axis=1, keepdims=True), np.maximum(terms, -1e6), 0)

    def _check_resolved(self, gain: float) -> None:
        if gain > np.log(self._pool.draw_count / _FEW_DRAWS):
            warn(
                f"A gain of {gain:.1f} nats is more than the {self._pool.draw_count:,} stored "
                "draws resolve, so it is a lower bound."
            )

    def _inputs(self, designs: Sequence[Design]) -> Floats:
        """Labels have the codes that were fitted, whichever of them the design lists."""
        x = [
            [
                column.levels.index(value)
                if isinstance(value := design[column.name], str)
                else value
                for column in self._data.inputs
            ]
            for design in designs
        ]
        return _padded(np.array(x, float))

    def _named(self, row: Floats) -> Design:
        design = {}
        for column, value in zip(self._data.inputs, row.tolist(), strict=True):
            is_whole = column.kind != "real" and value.is_integer()
            design[column.name] = int(value) if is_whole else value
            if getattr(self.whole_space.fields[column.name], "are_labels", False):
                design[column.name] = column.levels[int(value)]
        return design


def _holds(field: Real | Integer | Choices, value: Any) -> bool:
    if isinstance(field, Choices):
        return value in field.values
    return field.accept(float(value)) is not None


def _padded(x: Floats) -> Floats:
    return np.resize(x, (max(len(x), _LENGTH[0]), x.shape[1]))
