"""Seeded bootstrap intervals and paired tests. Each takes one value for each independent unit."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from boxlab.reports.comparison import mean_and_stderr

Array = NDArray[np.float64]

FEWEST_UNITS = 5  # with 4, even the whole range of the values holds the centre only 7 times in 8
RESAMPLES = 4096

_TAIL = 0.025
_CACHED_UNITS = 10_000
_MOST_WEIGHTS = 2**14  # in a batch, which then fits the processor's cache and needs no threads


class Estimate(NamedTuple):
    n: int
    mean: float
    stderr: float | None
    low: float | None
    high: float | None


def of_means(table: Array, is_signed: bool = True) -> list[Estimate]:
    """For each column of a table that has a row for each unit.

    A percentile interval is too narrow for few units, so its tails are thinned as Student's are,
    and it is never narrower than Student's. For a score that is never negative, that one's lower
    end is taken on a log scale.
    """
    size = len(table)
    found = [Estimate(size, *mean_and_stderr(column), None, None) for column in table.T.tolist()]
    if size < FEWEST_UNITS:
        return found
    t = -float(stdtrit(size - 1, _TAIL))
    tail = ndtr(-t * math.sqrt(size / (size - 1)))
    ends = np.quantile(_weighted(_resampled, table / size), [tail, 1 - tail], axis=0).T.tolist()
    # Values that all agree say nothing of how far another might lie.
    for place in np.flatnonzero(np.ptp(table, axis=0)):
        mean, reach = found[place].mean, t * (found[place].stderr or 0)
        is_plain = is_signed or mean <= 0 or table[:, place].min() < 0
        low = min(ends[place][0], mean - reach if is_plain else mean * math.exp(-reach / mean))
        found[place] = found[place]._replace(low=low, high=max(ends[place][1], mean + reach))
    return found


def of_mean(values: Sequence[float]) -> Estimate:
    return of_means(np.array(values, float)[:, None])[0]


def of_share(values: Sequence[float], least: float = 0.0) -> Estimate:
    """Of values from `least` to 1, by a Bayesian bootstrap with half a unit added at each end.

    For zeros and ones that is Jeffreys' interval, so 0 of 30 does not pass for certainty.
    """
    padded = np.array([least, 1.0, *values])[:, None]
    low, high = np.quantile(_weighted(_dirichlet, padded), [_TAIL, 1 - _TAIL]).tolist()
    mean, stderr = mean_and_stderr(values)
    mean = min(max(mean, min(values)), max(values))  # whatever the rounding
    return Estimate(len(values), mean, stderr, min(low, mean), max(high, mean))


def sign_flip_p(differences: Sequence[float]) -> float:
    """Two-sided, were each difference as likely to have the other sign. Exact up to 12."""
    values = np.array([value for value in differences if value])[:, None]
    if not (size := len(values)):
        return 1.0
    values = values / np.abs(values).max()
    reach = abs(values.sum()) - 1e-9
    if 2**size <= RESAMPLES:
        signs = 1 - 2 * (np.arange(2**size)[:, None] >> np.arange(size) & 1)
        return float(np.mean(np.abs(signs @ values) >= reach))
    return float((1 + np.sum(np.abs(_weighted(_signs, values)) >= reach)) / (1 + RESAMPLES))


Draw = Callable[[np.random.Generator, int, int], NDArray[Any]]


def _resampled(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    """How often each unit is drawn."""
    picks = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
    return np.bincount(picks.ravel(), minlength=count * size).reshape(count, size).astype(np.int8)


def _dirichlet(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    weights = np.hstack([rng.gamma(0.5, size=(count, 2)), rng.exponential(size=(count, size - 2))])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _signs(rng: np.random.Generator, count: int, size: int) -> NDArray[Any]:
    return 1 - 2 * rng.integers(2, size=(count, size), dtype=np.int8)


def _weighted(draw: Draw, values: Array) -> Array:
    """The weights depend on the number of units alone, so a figure is the same in any report."""
    batches = (_cached if len(values) <= _CACHED_UNITS else _batches)(draw, len(values))
    return np.vstack([weights.astype(float) @ values for weights in batches])


@lru_cache(maxsize=6)
def _cached(draw: Draw, size: int) -> Iterable[NDArray[Any]]:
    return list(_batches(draw, size))


def _batches(draw: Draw, size: int) -> Iterable[NDArray[Any]]:
    rng, step = np.random.default_rng(size), max(1, _MOST_WEIGHTS // size)
    for done in range(0, RESAMPLES, step):
        yield draw(rng, min(step, RESAMPLES - done), size)
