"""The noise of readings: even or in proportion to the state, and perhaps correlated in time."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy.optimize import minimize_scalar

from boxlab.core.courses import Courses
from boxlab.core.data import Floats
from boxlab.discovery.dynamics.paths import Tolerance

FLOOR = 1e-4  # of a state's size: closer fits are not told apart, since solvers err too
_KNEES = (np.inf, 1.0, 0.3, 0.1, 0.03, 0.01, 0.001)  # in the same unit
_STRONG = 3.0  # nats that a state must gain by a knee of its own
MEMORY_COST = 2.0  # nats: the prior odds against it, and what it costs to estimate
_MOST_MEMORY = 0.98


@dataclass(frozen=True, eq=False)
class Noise:
    """A reading of x has the sd `scale * hypot(x, knee)`, or `scale` if the knee is infinite.

    Readings one usual step apart have the correlation `memory`, which falls off exponentially.
    """

    scales: Floats
    knees: Floats
    sizes: Floats  # each state's largest reading
    is_floored: np.ndarray  # the path fits so closely that the scale is only a bound
    memory: float = 0.0
    step: float = 1.0

    @classmethod
    def of(cls, courses: Courses, path: Floats, unknowns: float, memory: bool = False) -> "Noise":
        """By maximum likelihood, around a path that was fitted with so many unknowns."""
        misses, counts = courses.values - path, np.maximum(courses.counts, 1)
        sizes = np.fmax.reduce(np.abs(courses.values), axis=0)
        sizes = np.where(sizes > 0, sizes, 1.0)
        magnitudes = np.sort(np.where(np.isnan(misses), np.inf, np.abs(path)), axis=0)
        lowest = magnitudes[counts // 20, np.arange(len(sizes))]
        knees = np.fmax(np.outer(_KNEES, sizes), np.where(courses.counts, lowest / 2, 0))
        knees = np.array([[float(f"{knee:.2g}") for knee in row] for row in knees])
        shapes = np.where(np.isnan(misses), np.nan, _shapes(path, knees[:, None]))
        squares = np.nansum((misses / shapes) ** 2, axis=1) / counts
        floors = FLOOR * np.where(np.isinf(knees), sizes, 1)
        scores = -counts / 2 * np.log(squares + floors**2) - np.nansum(np.log(shapes), axis=1)
        scores[1:] -= 1.0 / len(sizes)
        common = scores[:, courses.counts > 0].sum(axis=1).argmax()
        scores[common] += _STRONG
        best = scores.argmax(axis=0), np.arange(len(sizes))
        freedom = max(1 - unknowns / counts.sum(), 0.2)
        scales = np.sqrt(squares[best] / freedom)
        scales[courses.counts == 0] = 1.0
        is_floored = scales < floors[best]
        found = cls(np.maximum(scales, floors[best]), knees[best], sizes, is_floored)
        return found._with_memory(courses, misses / found.sd(path)) if memory else found

    def shapes(self, path: Floats) -> Floats:
        return _shapes(path, self.knees)

    def sd(self, path: Floats) -> Floats:
        return self.scales * self.shapes(path)

    def links(self, gaps: Floats) -> Floats:
        """The correlation of errors that are so far apart in time."""
        return self.memory ** (gaps / self.step) if self.memory else np.zeros(np.shape(gaps))

    def tolerance(self, sizes: Floats, patience: float = 1.0) -> Tolerance:
        """For a solver whose errors stay far below the noise."""
        relative = np.where(np.isinf(self.knees), self.scales / self.sizes, self.scales)
        least = np.minimum(self.knees, 0.01 * sizes)
        return Tolerance(float(np.clip(1e-3 * relative.min(), 1e-8, 1e-5)), least, patience)

    def _with_memory(self, courses: Courses, z: Floats) -> "Noise":
        """Readings at one time have no order, so a table with replicates gets none."""
        previous, gaps = neighbours(courses.times, courses.run_of_row, ~np.isnan(z))
        z = np.where(self.is_floored, np.nan, z)
        if not (paired := np.isfinite(gaps) & ~np.isnan(z)).any() or not gaps[paired].all():
            return self
        step = float(np.median(gaps[paired]))

        def energy(memory: float) -> float:
            links = memory ** (gaps / step)
            fresh = (z - links * np.take_along_axis(z, previous, 0)) ** 2 / (1 - links**2)
            count, volume = (~np.isnan(z)).sum(), np.log1p(-(links[paired] ** 2)).sum()
            return float(count * np.log(np.nansum(fresh)) + volume) / 2

        best = minimize_scalar(energy, bounds=(0, _MOST_MEMORY), options={"xatol": 1e-3})
        is_clear = best.fun < energy(0.0) - MEMORY_COST
        return replace(self, memory=round(float(best.x), 3), step=step) if is_clear else self


class Correlation:
    """Of the errors in some rows: each has the correlation `links` with the one before it."""

    def __init__(
        self, noise: Noise, times: Floats, series: np.ndarray, is_read: np.ndarray
    ) -> None:
        previous, gaps = neighbours(times, series, is_read)
        self._before, self._is_white = (previous, np.arange(is_read.shape[1])), not noise.memory
        self.links = noise.links(gaps)
        self._rooms = np.sqrt(1 - self.links**2)[..., None]
        self.log_determinant = 2 * float(np.log(self._rooms).sum())

    def whitened(self, z: Floats) -> Floats:
        """Independent errors from correlated ones, shaped (rows, states, columns)."""
        if self._is_white:
            return z
        return np.asarray((z - self.links[..., None] * z[self._before]) / self._rooms)

    def pulled_back(self, gradient: Floats) -> Floats:
        """The transpose of `whitened`."""
        if self._is_white:
            return gradient
        found = gradient / self._rooms
        cast(Any, np.subtract).at(found, self._before, self.links[..., None] * found)
        return np.asarray(found)


def neighbours(times: Floats, series: np.ndarray, is_read: np.ndarray) -> tuple[np.ndarray, Floats]:
    """For each reading, the row of the one before in its series and the time since, or infinity."""
    previous = np.tile(np.arange(len(times))[:, None], is_read.shape[1])
    gaps = np.full(is_read.shape, np.inf)
    for state, rows in enumerate(map(np.flatnonzero, is_read.T)):
        follows = np.diff(series[rows]) == 0
        previous[rows[1:][follows], state] = rows[:-1][follows]
        gaps[rows[1:][follows], state] = np.diff(times[rows])[follows]
    return previous, gaps


def _shapes(path: Floats, knees: Floats) -> Floats:
    return np.where(np.isinf(knees), 1.0, np.hypot(path, knees))
