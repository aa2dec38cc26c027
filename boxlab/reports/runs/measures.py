"""Means with their intervals: final, by the number of experiments, and paired between players.

Intervals and tests are seeded bootstraps, which take one value for each independent unit.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from boxlab.reports.comparison import HEADINGS, mean_and_stderr
from boxlab.reports.runs.reading import Episode
from boxlab.runner.rows import Row, Section, unit_of

Array = NDArray[np.float64]

FEWEST_UNITS = 5  # with 4, even the whole range of the values holds the centre only 7 times in 8
RESAMPLES = 4096

_TAIL = 0.025
_CACHED_UNITS = 10_000
_MOST_WEIGHTS = 2**14  # in a batch, which then fits the processor's cache and needs no threads

_PAIRED = ("solved", "error", "eig", "regret")  # z is the error over again
_HIGHER_IS_BETTER = ("solved", "eig")
_MOST_FOR_ALL_PAIRS = 6  # players; more are each compared with one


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


class Course(NamedTuple):
    steps: list[int]
    estimates: list[Estimate]
    values: Array  # (units, steps)


class Measured(NamedTuple):
    row: Row[Episode]
    finals: dict[str, Estimate]
    courses: dict[str, Course]


class Pair(NamedTuple):
    """The first's score minus the second's, on the worlds that both met."""

    first: Row[Episode]
    second: Row[Episode]
    score: str
    unit: str
    differences: list[float]
    estimate: Estimate
    p_value: float

    @property
    def tally(self) -> tuple[int, int, int]:
        """The units on which the first did better, the same and worse."""
        signs = np.sign(self.differences) * (1 if self.score in _HIGHER_IS_BETTER else -1)
        return int(np.sum(signs > 0)), int(np.sum(signs == 0)), int(np.sum(signs < 0))


def measure(row: Row[Episode]) -> Measured:
    finals, courses = {}, {}
    for score in HEADINGS:
        if values := row.values(score):
            if course := _course(row, score):
                courses[score] = course
            if course and course.values[:, -1].tolist() == values:
                finals[score] = course.estimates[-1]
            else:
                (finals[score],) = _estimates(np.array(values)[:, None], score)
    return Measured(row, finals, courses)


def _course(row: Row[Episode], score: str) -> Course | None:
    """Only at the steps where all have the score, so that each mean is of the same episodes."""
    units = row.units_with(score)
    steps = sorted(set.intersection(*(set(e.courses.get(score, ())) for u in units for e in u)))
    if not steps:
        return None
    tables = ([[e.courses[score][step] for step in steps] for e in unit] for unit in units)
    values = np.array([table[0] if len(table) == 1 else np.mean(table, axis=0) for table in tables])
    return Course(steps, _estimates(values, score), values)


def _estimates(table: Array, score: str) -> list[Estimate]:
    if score == "solved":
        return list(map(of_share, table.T.tolist()))
    return of_means(table, is_signed=score == "z")


def pairs_in(section: Section[Episode]) -> list[Pair]:
    return [
        pair
        for rows in section.by_setting().values()
        for first, second in _rivals([row for row in rows if any(e.world for e in row.finished)])
        for pair in _compared(first, second)
    ]


def _rivals(rows: Sequence[Row[Episode]]) -> list[tuple[Row[Episode], Row[Episode]]]:
    """`random` is the baseline, so it comes second."""
    rows = sorted(rows, key=lambda row: row.episodes[0].agent == "random")
    if len(rows) > _MOST_FOR_ALL_PAIRS:
        return [(row, rows[-1]) for row in rows[:-1]]
    return list(itertools.combinations(rows, 2))


def _compared(first: Row[Episode], second: Row[Episode]) -> Iterator[Pair]:
    theirs = {(e.problem, e.seed, e.world): e for e in second.finished}
    shared = [
        (e, theirs[key]) for e in first.finished if (key := (e.problem, e.seed, e.world)) in theirs
    ]
    for score in _PAIRED:
        both = [pair for pair in shared if None not in map(attrgetter(score), pair)]
        if not both or (score != "solved" and len(both) < len(shared)):
            continue
        unit, gaps = unit_of([mine for mine, _ in both]), defaultdict(list)
        for mine, other in both:
            gaps[getattr(mine, unit)].append(getattr(mine, score) - getattr(other, score))
        found = [math.fsum(gaps[key]) / len(gaps[key]) for key in sorted(gaps)]
        estimate = of_share(found, least=-1) if score == "solved" else of_mean(found)
        yield Pair(first, second, score, unit, found, estimate, sign_flip_p(found))
