"""Seeded bootstrap intervals and paired tests. Each takes one value for each independent unit."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from boxlab.runs.comparison import mean_and_stderr

Array = NDArray[np.float64]

FEWEST_UNITS = 5  # with 4, even the whole range of the values holds the centre only 7 times in 8
RESAMPLES = 4096

_TAIL = 0.025
_CACHED_UNITS = 256
_MOST_WEIGHTS = 2**22  # in memory at once


class Estimate(NamedTuple):
    n: int
    mean: float
    stderr: float | None
    low: float | None
    high: float | None


def of_means(table: Sequence[Sequence[float]] | Array) -> list[Estimate]:
    """For each column of a table that has a row for each unit.

    It is the percentile interval, with its tails thinned as Student's t is wider than the normal.
    Without that it would cover a mean of 5 normal values 84 times in 100.
    """
    values = np.asarray(table, float)
    size = len(values)
    plain = [Estimate(size, *mean_and_stderr(column), None, None) for column in values.T.tolist()]
    if size < FEWEST_UNITS:
        return plain
    tail = ndtr(math.sqrt(size / (size - 1)) * stdtrit(size - 1, _TAIL))
    ends = np.quantile(_weighted(_resampled, values), [tail, 1 - tail], axis=0).T.tolist()
    # Values that all agree say nothing of how far another might lie.
    return [
        found._replace(low=low, high=high) if varies else found
        for found, (low, high), varies in zip(plain, ends, np.ptp(values, axis=0), strict=True)
    ]


def of_mean(values: Sequence[float]) -> Estimate:
    return of_means(np.reshape(values, (-1, 1)))[0]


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


Draw = Callable[[np.random.Generator, int, int], Array]


def _resampled(rng: np.random.Generator, count: int, size: int) -> Array:
    picks = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
    return np.bincount(picks.ravel(), minlength=count * size).reshape(count, size) / size


def _dirichlet(rng: np.random.Generator, count: int, size: int) -> Array:
    weights = np.hstack([rng.gamma(0.5, size=(count, 2)), rng.exponential(size=(count, size - 2))])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _signs(rng: np.random.Generator, count: int, size: int) -> Array:
    return 1.0 - 2 * rng.integers(2, size=(count, size), dtype=np.int8)


def _weighted(draw: Draw, values: Array) -> Array:
    """The weights depend on the number of units alone, so a figure is the same in any report."""
    if len(values) <= _CACHED_UNITS:
        return _cached(draw, len(values)) @ values
    return np.vstack([weights @ values for weights in _batches(draw, len(values))])


@lru_cache(maxsize=16)
def _cached(draw: Draw, size: int) -> Array:
    return np.vstack(list(_batches(draw, size)))


def _batches(draw: Draw, size: int) -> Iterator[Array]:
    rng, step = np.random.default_rng(size), max(1, _MOST_WEIGHTS // size)
    for done in range(0, RESAMPLES, step):
        yield draw(rng, min(step, RESAMPLES - done), size)
