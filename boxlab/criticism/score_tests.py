"""Tests for a pattern in one number per row, in the directions that the fit has left free."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, fdtrc, ndtr
from scipy.stats import rankdata

from boxlab.core.data import Column, Floats
from boxlab.criticism.regression import DrawRegression, orthonormal, unit_columns
from boxlab.criticism.significance import guarded

MOST_DENSE = 30  # columns; a larger pattern is kept sparse and tested as a whole

_MOST_ABSORBED = 0.6  # a direction beyond this belongs to the model
_LEAST_SPARE = 3  # degrees of freedom that a test must leave, to measure the noise by


@dataclass(frozen=True, eq=False)
class Axis:
    """An input, or the fitted values, which have no column."""

    column: Column | None
    values: Floats

    @property
    def names(self) -> tuple[str, ...]:
        return (self.column.name,) if self.column else ()

    @property
    def label(self) -> str:
        return self.column.name if self.column else "the fitted value"

    @property
    def quoted(self) -> str:
        return f"'{self.label}'" if self.column else self.label

    @cached_property
    def codes(self) -> np.ndarray:
        return np.unique(self.values, return_inverse=True)[1]

    @cached_property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def is_label(self) -> bool:
        return self.column is not None and (self.column.kind == "category" or self.levels == 2)

    @property
    def is_repeated(self) -> bool:
        return 1 < self.levels <= 0.6 * len(self.values)

    @cached_property
    def line(self) -> Floats:
        scaled = self.values / np.abs(self.values).max()
        return np.asarray((scaled - scaled.mean()) / scaled.std())

    @cached_property
    def ranks(self) -> Floats:
        """Between 0 and 1, so that a skewed input is searched as evenly as a uniform one."""
        return np.asarray((rankdata(self.values) - 0.5) / len(self.values))

    def waves(self, count: int) -> Floats:
        return np.cos(np.pi * self.ranks[:, None] * np.arange(count + 1))

    def indicators(self) -> Floats:
        return np.asarray(np.eye(self.levels)[self.codes])

    def subset(self, rows: np.ndarray) -> "Axis":
        return Axis(self.column, self.values[rows])


@dataclass(frozen=True, eq=False)
class Pattern:
    name: str
    axes: tuple[Axis, ...]
    basis: Any  # orthonormal columns, dense or sparse


def mean_patterns(axes: Sequence[Axis], weights: Floats) -> Iterator[Pattern]:
    """`weights` say how much each row would show of a change on the link's scale."""
    rows = len(weights)
    if not axes:
        yield Pattern("residual_shape", (), _beyond(np.ones((rows, 1)), None, weights))
    for axis in axes:
        if axis.is_label:
            if axis.is_repeated:
                yield Pattern("groups", (axis,), _by_level(axis.codes, weights))
            continue
        powers = axis.line[:, None] ** np.arange(3)
        if axis.column is None:
            yield Pattern("residual_shape", (axis,), _beyond(powers, powers[:, :2], weights))
            continue
        yield Pattern("residual_shape", (axis,), _beyond(powers, None, weights))
        for count in (3, 8, 20):
            if count + 2 <= min(axis.levels, rows / 2 if count == 3 else rows / 4):
                columns = np.column_stack([axis.line, axis.waves(count)])
                yield Pattern("residual_shape", (axis,), _beyond(columns, None, weights))
        if axis.is_repeated and axis.levels > 3:
            # Whole numbers may well be labels, such as those of subjects.
            name = "groups" if axis.column.kind == "count" else "residual_shape"
            yield Pattern(name, (axis,), _by_level(axis.codes, weights))


def interaction_patterns(axes: Sequence[Axis], weights: Floats) -> Iterator[Pattern]:
    usable = [axis for axis in axes if axis.is_repeated or not axis.is_label]
    for pair in combinations(usable, 2):
        first, second = sorted(pair, key=lambda axis: axis.is_label)
        if not second.is_label:
            alone = np.column_stack([np.ones(len(weights)), first.line, second.line])
            basis = _beyond((first.line * second.line)[:, None], alone, weights)
        elif not first.is_label:
            basis = _slopes(first.line, second.codes, weights)
            if second.levels <= MOST_DENSE:
                common = first.line[:, None] ** np.arange(2)
                alone = np.column_stack([common, second.indicators()]) * weights[:, None]
                basis = _beyond(basis, alone, np.ones(len(weights)))
        elif first.levels * second.levels <= min(2 * MOST_DENSE, len(weights) / 2):
            cells = np.eye(first.levels * second.levels)[first.codes * second.levels + second.codes]
            basis = _beyond(cells, np.hstack([first.indicators(), second.indicators()]), weights)
        else:
            continue
        yield Pattern("interaction", (first, second), basis)


def straight_lines(axes: Sequence[Axis], weights: Floats) -> Floats:
    """A basis of the terms that most models have."""
    terms = [a.indicators() if a.is_label and a.levels <= 12 else a.line for a in axes]
    return _beyond(np.column_stack([np.ones(len(weights)), *terms]), None, weights)


def without(fitted: Floats, basis: Any) -> Any:
    """What is new in a pattern, so that one which resembles a fitted term can still be tested."""
    if sparse.issparse(basis):
        return basis
    return orthonormal(basis - fitted @ (fitted.T @ basis), 0.3)


def spread_patterns(axes: Sequence[Axis], weights: Floats) -> Iterator[Pattern]:
    level = np.ones((len(weights), 1))
    for axis in axes:
        if axis.levels < 2:
            continue
        if not axis.is_label:
            trends = np.column_stack([axis.ranks, axis.ranks**2, axis.line])
            for columns in (trends[:, :1], trends):
                yield Pattern("changing_spread", (axis,), _beyond(columns, level, weights))
        elif axis.levels <= min(MOST_DENSE, len(weights) / 4):
            yield Pattern("changing_spread", (axis,), _beyond(axis.indicators(), level, weights))


def _beyond(columns: Floats, known: Floats | None, weights: Floats) -> Floats:
    """A basis of what `columns` add to `known`."""
    columns = unit_columns(columns * weights[:, None])
    if known is not None:
        old = orthonormal(unit_columns(known * weights[:, None]), 1e-4)
        columns = columns - old @ (old.T @ columns)
    return orthonormal(columns, 1e-3)


def _by_level(codes: np.ndarray, entries: Floats) -> Any:
    lengths = np.sqrt(np.bincount(codes, entries**2))
    kept = lengths > 1e-9 * lengths.max()
    scaled = entries / np.where(kept, lengths, 1.0)[codes]
    basis = sparse.csc_array((scaled, (np.arange(len(codes)), codes)))[:, np.flatnonzero(kept)]
    return basis.toarray() if len(lengths) <= MOST_DENSE else basis


def _slopes(line: Floats, codes: np.ndarray, weights: Floats) -> Any:
    means = np.bincount(codes, weights**2 * line) / np.maximum(
        np.bincount(codes, weights**2), 1e-300
    )
    centred = line - means[codes]
    return _by_level(codes, weights * np.where(np.abs(centred) < 1e-9, 0.0, centred))


@dataclass(frozen=True)
class Result:
    p_value: float
    statistic: float
    gain: float


class ScoreTests:
    """The observed numbers and their replicates, scaled so that each row's noise has variance 1.

    For a Normal linear model, `along` is the F test of added terms, and `in_order` is close to
    Durbin and Watson's. With `known_scale`, as for counts, `along` is the score test.
    """

    def __init__(
        self, observed: Floats, replicated: Floats, regression: DrawRegression, known_scale: bool
    ) -> None:
        loadings, noise = regression.split(replicated)
        self.sizes = np.sqrt(np.mean(noise**2, axis=1))
        varies = self.sizes > 1e-9
        scale = np.where(varies, 1 / np.maximum(self.sizes, 0.1), 0.0)
        self.observed, self.noise = observed * scale, noise * scale[:, None]
        self._loadings, self._known_scale = loadings * scale[:, None], known_scale
        self._variance = (self.sizes * scale) ** 2  # below 1 only where a row hardly ever varies
        self._chance = regression.chance
        self.leverage = (self._loadings**2).sum(axis=1) - self._chance * self._variance
        self.rows = float(self._variance.sum())
        self.fitted_size = float(np.clip(self.leverage.sum(), 0, self.rows))
        self.freedom = self.rows - self.fitted_size
        self._total = float(self.observed @ self.observed)
        self._noise_totals = np.maximum((self.noise**2).sum(axis=0), 1e-300)

    def fitted_in(self, basis: Floats) -> Floats:
        """The directions within an orthonormal basis that the model has fitted."""
        loadings = basis.T @ self._loadings
        absorbed, turn = np.linalg.eigh(loadings @ loadings.T)
        return np.asarray(basis @ turn[:, absorbed - self._chance > _MOST_ABSORBED])

    def along(self, basis: Any, inflation: float = 1.0) -> Result | None:
        """The share of the sum of squares that lies in the basis. None if nothing is free there."""
        basis, free = self._free_part(basis)
        count = basis.shape[1]
        spare = self.freedom - free
        if count == 0 or spare < _LEAST_SPARE or not self._total > 0:
            return None
        degrees = free if sparse.issparse(basis) else count
        coefficients = basis.T @ self.observed
        explained = float(coefficients @ coefficients)
        rest = max(self._total - explained, 1e-9 * self._total)
        if self._known_scale:
            # Extra noise in the rows that matter is overdispersion, and no pattern.
            reach = np.asarray((basis * basis).sum(axis=1)).ravel()
            left = self.observed - basis @ coefficients
            noise = max(1.0, float(reach @ left**2) / count * self.rows / spare)
        else:
            noise = rest / spare
        ratio = explained / free / noise / inflation

        def simulated() -> Floats:
            found = ((basis.T @ self.noise) ** 2).sum(axis=0)
            if self._known_scale:
                return np.asarray(chdtrc(count, found))
            others = np.maximum(self._noise_totals - found, 1e-300) / (self.rows - count)
            return np.asarray(fdtrc(count, self.rows - count, found / count / others))

        nominal = (
            chdtrc(degrees, degrees * ratio) if self._known_scale else fdtrc(degrees, spare, ratio)
        )
        # Autocorrelated noise mimics a pattern that is smooth in the order of the rows.
        pattern = basis @ coefficients
        echo = max(_lag_one(pattern), 0.0) * max(_lag_one(self.observed - pattern), 0.0)
        gain = self._gain(explained / self._total, degrees, (1 + echo) / (1 - echo))
        return Result(guarded(float(nominal), simulated), explained / self._total, gain)

    def in_order(self, neighbours: Floats) -> Result | None:
        """The correlation of each row with the next, where `neighbours` is 1."""
        pairs = float(neighbours @ (self._variance[1:] * self._variance[:-1]))
        if min(self.freedom, pairs) < 2 * _LEAST_SPARE or not self._total > 0:
            return None
        shared = neighbours @ (self._loadings[1:] * self._loadings[:-1]).sum(axis=1)
        found = float(neighbours @ (self.observed[1:] * self.observed[:-1])) / self._total
        excess = found + float(shared) / self.freedom
        # Fitting makes neighbours disagree, so that is a fault only where little was fitted.
        both_ways = self.fitted_size < min(0.15 * self.rows, 20)

        def tail(correlation: Any, freedom: float) -> Any:
            score = correlation * np.sqrt(freedom * (freedom + 2) / pairs)
            return 2 * ndtr(-np.abs(score)) if both_ways else ndtr(-score)

        def simulated() -> Floats:
            products = neighbours @ (self.noise[1:] * self.noise[:-1])
            return np.asarray(tail(products / self._noise_totals, self.rows))

        def shuffled() -> Floats:
            rng = np.random.default_rng(0)
            tables = rng.permuted(np.tile(self.observed, (500, 1)), axis=1)
            products = (tables[:, 1:] * tables[:, :-1]) @ neighbours
            return np.asarray(tail(products / self._total, self.rows))

        nominal = float(tail(excess, self.freedom))
        # Two rare events side by side are no evidence, and only shuffling the rows shows that.
        p_value = max(guarded(nominal, simulated), guarded(nominal, shuffled))
        return Result(p_value, found, self._gain(found**2, 1))

    def _free_part(self, basis: Any) -> tuple[Any, float]:
        """The directions that the model did not fit, and the noise that is expected in them."""
        loadings = basis.T @ self._loadings
        if sparse.issparse(basis):
            count = basis.shape[1]
            share = max(float((loadings**2).sum()) / max(count, 1) - self._chance, 0.0)
            return (basis, count * (1 - share)) if share < 0.4 else (basis[:, :0], 0.0)
        absorbed, turn = np.linalg.eigh(loadings @ loadings.T)
        kept = absorbed - self._chance < _MOST_ABSORBED
        count = int(kept.sum())
        return basis @ turn[:, kept], count - max(float((absorbed - self._chance)[kept].sum()), 0.0)

    def _gain(self, share: float, degrees: float, inflation: float = 1.0) -> float:
        return float(-self.freedom * np.log1p(-min(share, 1 - 1e-9)) / inflation - 3 * degrees)


def _lag_one(values: Floats) -> float:
    return float(values[1:] @ values[:-1]) / max(float(values @ values), 1e-300)
