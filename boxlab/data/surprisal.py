"""How surprising it is that a row equals a statistic of other rows, given its table's digits."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats

Indices: TypeAlias = NDArray[np.intp]

_TELLING = 2.5  # nats, for a sum that excuses the other cells of its row
_HALF = 0.501  # of a last digit: how far rounding moves a value


class Block:
    """Some rows, and their statistics by column. The commoner statistics come first."""

    def __init__(self, values: Floats) -> None:
        ordered, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)

        def quantile(share: float) -> Floats:
            place, columns = share * np.maximum(count - 1, 0), np.arange(values.shape[1])
            below, above = (ordered[f(place).astype(int), columns] for f in (np.floor, np.ceil))
            return np.asarray(below + (above - below) * (place % 1))

        self.rows, self.low, self.high = values, quantile(0), quantile(1)
        total = np.nansum(values, axis=0)
        mean = total / count
        squares = np.nansum((values - mean) ** 2, axis=0)
        sd = np.sqrt(squares / (count - 1))
        named = [
            ("sum", total),
            ("mean", mean),
            ("standard deviation", sd),
            ("count", count),
            ("median", quantile(0.5)),
            ("minimum", self.low),
            ("maximum", self.high),
            ("standard error", sd / np.sqrt(count)),
            ("standard deviation", np.sqrt(squares / count)),
            ("coefficient of variation", 100 * sd / mean),
            ("coefficient of variation", sd / mean),
            ("variance", sd**2),
            ("quartile", quantile(0.25)),
            ("quartile", quantile(0.75)),
            ("range", self.high - self.low),
            ("geometric mean", np.exp(np.nansum(np.log(values), axis=0) / count)),
        ]
        self.names = [name for name, _ in named]
        self.statistics = np.array([statistic for _, statistic in named], dtype=float)


class _Column(NamedTuple):
    digit: Floats  # the place value of each number's last digit
    spacing: Floats  # how far apart the values that a cell could have held lie
    density: Floats  # of the column's values near each one
    frequency: Floats  # of each value among the other rows


class Numbers:
    """A table's columns of numbers. Each array has the table's shape."""

    def __init__(self, columns: Sequence[Floats]) -> None:
        self.values = np.column_stack(columns)
        parts = map(np.column_stack, zip(*map(_describe, columns), strict=True))
        self._digit, self._spacing, self._density, self._frequency = parts
        self._precision = np.nanmedian(np.where(np.isnan(self.values), np.nan, self._digit), axis=0)
        self._scatter = _scatter(self.values, np.nanmedian(self._spacing, axis=0))

    def running_surprisal(self, rows: Indices) -> Floats:
        """Roughly, of each row as the sum or mean of those before it: a screen for `surprisals`."""
        values, counts = self.values[rows], np.arange(len(rows))[:, None]
        filled = ~np.isnan(values)
        sums = np.nancumsum(values, axis=0) - np.nan_to_num(values)
        means = sums / np.maximum(filled.cumsum(axis=0) - 1, 1)
        # A series can add up its last two terms, as Fibonacci's does.
        agrees = (np.abs(values - sums) <= self._slack_of_sum(rows, counts)) & (counts > 2)
        agrees |= np.abs(values - means) <= self._digit[rows] * _HALF
        chance = np.maximum(self._spacing[rows] * self._density[rows], self._frequency[rows])
        is_enough = (2 * agrees.sum(axis=1) >= filled.sum(axis=1)) & (counts[:, 0] > 1)
        return np.asarray(np.where(agrees, -np.log(chance), 0).sum(axis=1) * is_enough)

    def surprisals(self, row: int, block: Block, is_labelled: bool) -> Floats:
        """Of the row as each of the block's statistics, in nats: -inf for those that it is not."""
        value, digit = self.values[row], self._digit[row] * _HALF
        slack = np.tile(digit, (len(block.statistics), 1))
        slack[0] = self._slack_of_sum(row, len(block.rows))
        error = np.abs(block.statistics - value)
        agrees, filled = error <= slack, int((~np.isnan(value)).sum())
        if not filled or max(2 * agrees[:2].any(axis=0).sum(), agrees.sum(axis=1).max()) < filled:
            return np.full(len(agrees), -np.inf)

        width = np.maximum(self._spacing[row], 2 * np.nan_to_num(error))
        chance = np.maximum(width * self._density[row], self._frequency[row])
        chance = np.maximum(chance, digit / np.abs(value) / 10)  # short numbers are common anywhere
        # Neighbouring rows are often more alike than the table's are.
        is_inside = (block.low - digit <= value) & (value <= block.high + digit)
        chance = np.maximum(chance, is_inside * width / (block.high - block.low + width))
        is_same = block.rows == value
        chance = np.maximum(chance, is_same.mean(axis=0))
        if not is_labelled:  # on a calibration line, the reading at a sum is the sum of readings
            chance = np.maximum(chance, width / (math.sqrt(2 * math.pi) * self._scatter + width))
        chance[0, np.isclose(2 * block.high, value, rtol=0.02)] = 1  # a series of dilutions
        cells = np.where(agrees, -np.log(np.minimum(np.nan_to_num(chance, nan=1), 1)), 0)

        # A centre point, or a copy of a row, is one coincidence however many columns show it.
        is_tied = np.abs(2 * value - block.low - block.high) <= digit / 1e6
        is_tied |= is_same[is_same.sum(axis=1).argmax()]
        tied = np.where(is_tied, cells, 0).max(axis=1, keepdims=True)
        cells = np.hstack([np.where(is_tied, 0, cells), tied])

        # A row of totals may hold means where a sum would be senseless, and either may hold rates.
        may_miss = np.zeros(len(agrees))
        if cells[0].max() > _TELLING and (agrees[0] & ~is_inside).any():
            cells[0], agrees[0], may_miss[0] = cells[:2].max(0), agrees[:2].any(0), filled // 2
        may_miss[1] = filled // 2 * is_labelled
        misses = filled - agrees.sum(axis=1)
        # Columns go together, so each further one says less.
        weights = np.minimum(1, 2 / np.arange(1, cells.shape[1] + 1))
        total = -np.sort(-cells, axis=1) @ weights - misses * (1 + math.log(filled))
        return np.where(misses <= may_miss, total, -np.inf)

    def _slack_of_sum(self, rows: Indices | int, count: Indices | int) -> Floats:
        """A total may have been taken before the values were rounded."""
        rounding = np.minimum(self._precision * np.sqrt(count) / 2, np.abs(self.values[rows]) / 200)
        return np.asarray(np.maximum(rounding, self._digit[rows] * _HALF))


def _scatter(values: Floats, spacing: Floats) -> Floats:
    """Each column's least standard deviation about a line in a coarser column, if it has one."""
    scatter = np.full(values.shape[1], np.inf)
    for coarse, fine in combinations(np.argsort(np.nanstd(values, axis=0) / spacing), 2):
        pair = values[:, [coarse, fine]]
        if len(pair := pair[~np.isnan(pair).any(axis=1)]) > 3:
            x, y = (pair - pair.mean(axis=0)).T
            residuals = y - x * (x @ y) / (x @ x)
            scatter[fine] = np.fmin(scatter[fine], residuals.std(ddof=2))
    return scatter


def _describe(values: Floats) -> _Column:
    given = values[~np.isnan(values)]
    seen, counts = np.unique(given, return_counts=True)
    leading = 10.0 ** np.floor(np.log10(np.abs(seen)))
    digit = leading * 1e-9
    for places in range(8, -1, -1):
        multiple = seen / (place := leading * 10.0**-places)
        digit = np.where(np.abs(multiple - np.rint(multiple)) < 1e-12 * 10**places, place, digit)
    digit = np.where(seen == 0, digit[seen != 0].min(initial=1.0), np.minimum(digit, 1.0))
    # Levels such as 50, 100 and 150 lie on a grid that is coarser than their digits.
    multiples = np.rint(seen / digit.min())
    is_grid = np.abs(multiples).max() < 2**53
    step = np.gcd.reduce(multiples.astype(np.int64)) * digit.min() if is_grid else 0.0
    spacing = np.maximum(np.clip(np.median(digit), digit / 100, digit), step)

    reach, ranks = 1 + int(math.sqrt(len(seen)) / 2), np.arange(len(seen))
    first, last = np.maximum(ranks - reach, 0), np.minimum(ranks + reach, len(seen) - 1)
    below = np.concatenate([[0], np.cumsum(counts)])
    neighbours = np.maximum(below[last + 1] - below[first] - 1, 1)
    density = neighbours / len(given) / (seen[last] - seen[first] + spacing)
    index = np.minimum(np.searchsorted(seen, values), len(seen) - 1)
    return _Column(digit[index], spacing[index], density[index], ((counts - 1) / len(given))[index])
