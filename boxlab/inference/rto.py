"""Randomise-then-optimise: importance sampling for many least-squares posteriors at once.

The prior is standard normal and so is the noise, so a posterior is exp(-|r(z)|²/2), where r stacks
the misfits and z. A chart is an orthonormal basis Q of r's slopes at one point. Its draws solve
Qᵀr(z) = ξ for a standard normal ξ, so unlike a Gaussian's they follow a thin, curved ridge. Their
density is known, which gives weights and the evidence. See Bardsley et al. (2014).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places

# For these problems, at one point each: the misfits, and their slopes (points, misfits, dim).
Misfit: TypeAlias = Callable[[Places, Floats], tuple[Floats, Floats]]

_RADIUS = 1.5  # the longest step, in the prior's standard deviations
_FAILED = 1e9  # the misfit where a model has no value
_SOLVED = 1e-3  # the squared distance from ξ that counts as none
_NEWTON_STEPS = 14


class Points(NamedTuple):
    z: Floats
    misfits: Floats
    slopes: Floats

    @classmethod
    @np.errstate(all="ignore")
    def at(cls, misfit: Misfit, problems: Places, z: Floats) -> "Points":
        misfits, slopes = misfit(problems, z)
        is_lost = ~(np.abs(misfits.sum(axis=1) + slopes.sum(axis=(1, 2))) < _FAILED)
        misfits[is_lost], slopes[is_lost] = _FAILED, 0.0
        return cls(z.copy(), misfits, slopes)

    def take(self, rows: np.ndarray) -> "Points":
        return Points(*(values[rows] for values in self))

    def put(self, rows: Places, new: "Points") -> None:
        for values, replacement in zip(self, new, strict=True):
            values[rows] = replacement

    @property
    def energy(self) -> Floats:
        """Minus the log density of the data and of z, without its factors of 2π."""
        return (squared(self.misfits) + squared(self.z)) / 2

    @property
    def gradient(self) -> Floats:
        return np.asarray((self.misfits[:, None] @ self.slopes)[:, 0] + self.z)

    @property
    def precision(self) -> Floats:
        """Gauss and Newton's. The jitter keeps it positive beside huge slopes."""
        unit = np.eye(self.z.shape[1])
        return np.asarray(self.slopes.mT @ self.slopes * (1 + 1e-14 * unit) + unit)


def squared(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", vectors, vectors))


def solved(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0])


def log_volume(precisions: Floats) -> Floats:
    return np.asarray(np.linalg.slogdet(precisions)[1] / 2)


def descend(
    misfit: Misfit,
    problems: Places,
    starts: Floats,
    steps: int,
    centres: Floats | None = None,
    races: Places | None = None,
    lead: float = 25.0,
) -> Points:
    """Levenberg and Marquardt's method from every start, under a prior moved to `centres`.

    Among the starts of one race, any that cannot hope to come within `lead` of the best stops.
    """
    now, centres = Points.at(misfit, problems, starts), 0 * starts if centres is None else centres
    energy = now._replace(z=now.z - centres).energy
    active, damping = np.arange(len(starts)), np.zeros(len(starts))
    for step in range(steps):
        current = now.take(active)
        gradient, precision = current.gradient - centres[active], current.precision
        move = solved(precision, gradient)
        decrement = np.einsum("ij,ij->i", move, gradient) / 2
        goes_on = decrement > 0.01
        if races is not None and step > 1:
            best = np.full(races.max() + 1, np.inf)
            np.minimum.at(best, races, energy)
            goes_on &= energy[active] - 1.5 * decrement < best[races[active]] + lead
        if not len(active := active[goes_on]):
            break
        move, gradient, precision = move[goes_on], gradient[goes_on], precision[goes_on]
        if (is_damped := damping[active] > 0).any():
            ridge = damping[active[is_damped], None, None] * np.eye(starts.shape[1])
            move[is_damped] = solved(precision[is_damped] + ridge, gradient[is_damped])
        trial = Points.at(misfit, problems[active], now.z[active] - _shortened(move))
        found = trial._replace(z=trial.z - centres[active]).energy
        is_better = found < energy[active]
        now.put(active[is_better], trial.take(is_better))
        energy[active[is_better]] = found[is_better]
        # The curvature along a failed step is the damping that would about halve it.
        along = np.einsum("ij,ij->i", move, gradient) / squared(move)
        damping[active] = np.where(is_better, damping[active] / 5, 2 * damping[active] + along)
    return now


def _shortened(moves: Floats) -> Floats:
    return np.asarray(moves / np.maximum(np.sqrt(squared(moves)) / _RADIUS, 1)[:, None])


class Charts:
    """`count` charts for each of `problems`, one at each of `anchors`, which lie in that order."""

    def __init__(self, misfit: Misfit, problems: Places, anchors: Points, count: int = 1) -> None:
        self._misfit, self._problems, self._anchors, self._count = misfit, problems, anchors, count
        self._whiteners = np.linalg.inv(np.linalg.cholesky(anchors.precision))
        self._bases = self._whiteners @ anchors.slopes.mT

    def sample(self, rows: Places, rng: np.random.Generator) -> tuple[Points, Floats]:
        """A draw from each chart of these rows of `problems`, and its log weight.

        The mean of one problem's weights estimates its evidence, as `Points.energy` scales it.
        """
        charts = (rows[:, None] * self._count + np.arange(self._count)).ravel()
        targets = rng.standard_normal((len(charts), self._anchors.z.shape[1]))
        now, problems = self._anchors.take(charts), self._problems[charts // self._count]
        gaps = self._position(charts, now) - targets
        active = np.arange(len(charts))
        for step in range(_NEWTON_STEPS):
            move = solved(self._jacobian(charts[active], now.take(active)), gaps[active])
            move = _shortened(move) if step else move
            now.put(
                active, trial := Points.at(self._misfit, problems[active], now.z[active] - move)
            )
            gaps[active] = self._position(charts[active], trial) - targets[active]
            if not len(active := active[squared(gaps[active]) > _SOLVED]):
                break
        log_weights = self.log_weights(charts, now)
        log_weights[active] = -np.inf  # no point of the chart has this ξ
        return now, log_weights

    @np.errstate(divide="ignore", invalid="ignore")
    def log_weights(self, charts: Places, points: Points) -> Floats:
        """Of points from these charts. Each counts most in the charts that lie flat against it.

        Beyond a fold the determinant is negative, and there a chart counts for nothing.
        """
        densities, log_shares = np.empty((2, self._count, len(charts)))
        for place in range(self._count):
            others = charts - charts % self._count + place
            sign, volume = np.linalg.slogdet(self._jacobian(others, points))
            densities[place] = volume - squared(self._position(others, points)) / 2
            log_shares[place] = np.where(sign > 0, densities[place] + volume, -np.inf)
        own = charts % self._count, np.arange(len(charts))
        share = log_shares[own] - np.logaddexp.reduce(log_shares, axis=0) + np.log(self._count)
        return np.asarray(np.fmax(share - densities[own] - points.energy, -np.inf))

    def _position(self, charts: Places, points: Points) -> Floats:
        parts = self._bases[charts] @ points.misfits[..., None]
        return np.asarray((parts + self._whiteners[charts] @ points.z[..., None])[..., 0])

    def _jacobian(self, charts: Places, points: Points) -> Floats:
        return np.asarray(self._bases[charts] @ points.slopes + self._whiteners[charts])
