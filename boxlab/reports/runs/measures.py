"""Means with their intervals: final, by the number of experiments, and paired between players."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from boxlab.reports.comparison import HEADINGS
from boxlab.reports.runs.intervals import Array, Estimate, of_mean, of_means, of_share, sign_flip_p
from boxlab.reports.runs.reading import Episode
from boxlab.runner.rows import Row, Section, unit_of

_PAIRED = ("solved", "error", "eig", "regret")  # z is the error over again
_HIGHER_IS_BETTER = ("solved", "eig")
_MOST_FOR_ALL_PAIRS = 6  # players; more are each compared with one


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
