"""Proposals for many importance samplers at once, with one row for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from boxlab.core.data import Floats
from boxlab.core.posterior import Places

_MAX_STEPS, _CORRECTIONS = 60, 5
_RADIUS = 3.0  # the longest step, in the prior's standard deviations

# For some of the rows, at one point each: the log-likelihood, its gradient and the information.
Derivatives = Callable[[Places, Floats], tuple[Floats, Floats, Floats]]


@dataclass(frozen=True)
class Mixtures:
    """Of Gaussians, or of Student's t. Points are shaped (rows, points, dim)."""

    log_shares: Floats  # (rows, components), normalised
    means: Floats  # (rows, components, dim)
    factors: Floats  # (rows or 1, components, dim, dim): Cholesky factors of the precisions
    dof: float | None = None

    def take(self, rows: Places) -> Self:
        factors = self.factors[rows] if len(self.factors) > 1 else self.factors
        return replace(
            self, log_shares=self.log_shares[rows], means=self.means[rows], factors=factors
        )

    def log_parts(self, points: Floats) -> Floats:
        """Each component's share of the density, on a first axis."""
        dim, dof = points.shape[-1], self.dof
        log_peaks = self.log_shares + np.log(self.factors.diagonal(axis1=2, axis2=3)).sum(axis=2)
        parts = np.empty((log_peaks.shape[1], *points.shape[:2]))
        for k, part in enumerate(parts):
            white = (points - self.means[:, k, None]) @ self.factors[:, k]
            np.einsum("ijk,ijk->ij", white, white, out=part)
        if dof is None:
            return np.asarray(log_peaks.T[..., None] - (parts + dim * np.log(2 * np.pi)) / 2)
        log_peaks += gammaln((dof + dim) / 2) - gammaln(dof / 2) - dim * np.log(dof * np.pi) / 2
        return np.asarray(log_peaks.T[..., None] - (dof + dim) / 2 * np.log1p(parts / dof))

    def log_density(self, points: Floats) -> Floats:
        return log_sum(self.log_parts(points), 0)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        rows, components, dim = self.means.shape
        white = rng.standard_normal((rows, size, dim))
        if self.dof:
            white *= np.sqrt(self.dof / rng.chisquare(self.dof, (rows, size, 1)))
        roots = np.linalg.inv(self.factors)
        points = self.means[:, :1] + white @ roots[:, 0]
        if components > 1:
            uniform, below = rng.random((rows, size, 1)), np.exp(self.log_shares).cumsum(axis=1)
            for k in range(1, components):
                own = self.means[:, k, None] + white @ roots[:, k]
                points = np.where(uniform > below[:, k - 1, None, None], own, points)
        return np.asarray(points)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """Of Gaussians, as `Derivatives` are. The curvature is the components' mean precision."""
        parts = self.log_parts(z[:, None])[..., 0].T
        value = log_sum(parts, 1)
        shares, precisions = np.exp(parts - value[:, None]), self.factors @ self.factors.mT
        slopes = (precisions @ (self.means - z[:, None])[..., None])[..., 0]
        curvature = (shares[:, None] @ precisions.reshape(*precisions.shape[:2], -1))[:, 0]
        return value, (shares[:, None] @ slopes)[:, 0], curvature.reshape(*z.shape, -1)


class _Iterate(NamedTuple):
    z: Floats
    value: Floats
    gradient: Floats
    curvature: Floats
    step: Floats  # Newton's

    def put(self, places: Places, new: "_Iterate", where: NDArray[np.bool_]) -> None:
        for values, replacement in zip(self, new, strict=True):
            values[places[where]] = replacement[where]


def laplace(
    prior: Mixtures, derivatives: Derivatives, starts: Floats, dof: float, steps: int | None = None
) -> Mixtures:
    """A component at the mode that Fisher scoring reaches from each of a row's starts."""
    rows, count, dim = starts.shape
    owners = np.repeat(np.arange(rows), count)

    def evaluate(places: Places, z: Floats) -> _Iterate:
        value, gradient, curvature = prior.take(owners[places]).derivatives(z)
        fit, slope, information = derivatives(owners[places], z)
        is_usable = np.isfinite(fit)
        gradient += np.where(is_usable[:, None], slope, 0.0)
        # The jitter keeps rounding from spoiling the weak directions of a sharp likelihood.
        curvature += np.where(is_usable[:, None, None], information * (1 + 1e-14 * np.eye(dim)), 0)
        step: Any = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        return _Iterate(z, value + fit, gradient, curvature, step)

    first = starts.reshape(-1, dim).copy()
    metric = prior.take(owners).derivatives(first)[2]
    z, value, _, curvature, _ = _climb(evaluate, first, metric, steps)
    factors: Any = np.linalg.cholesky(curvature).reshape(rows, count, dim, dim)
    modes = Mixtures(np.zeros((rows, count)), z.reshape(starts.shape), factors, dof)
    # Starts that reached one mode divide its mass between them.
    log_masses = np.maximum(value.reshape(rows, count), -1e300) - modes.log_density(modes.means)
    return replace(modes, log_shares=log_masses - log_sum(log_masses, 1)[:, None])


def _climb(
    evaluate: Callable[[Places, Floats], _Iterate],
    z: Floats,
    metric: Floats,
    steps: int | None = None,
) -> _Iterate:
    """From every point in lockstep. Steps are measured by `metric`, the prior's precision."""
    active, covariance = np.arange(len(z)), np.linalg.inv(metric)
    now, scale = evaluate(active, z), np.sqrt(covariance.diagonal(axis1=1, axis2=2))
    best = _Iterate(*(values.copy() for values in now))
    radius, misses = np.full(len(z), _RADIUS), np.zeros(len(z), int)
    # Far out in a heavy tail the information overstates the curvature, and a point looks like a
    # mode. So a step is then stretched until it promises this many nats, while that pays.
    stretch, is_slow = np.full(len(z), 2.0), np.zeros(len(z), bool)
    for _ in range(steps or _MAX_STEPS):
        decrement = np.sum(best.step * best.gradient, axis=1)
        is_stretched = ((decrement < 0.05) | is_slow) & (np.fmax(decrement, 0.2) < stretch)
        is_stretched &= misses == 0
        is_open = (decrement > 0.05) & (radius > 1e-9) | is_stretched
        if not len(active := active[is_open[active]]):
            break
        stretched, reach = is_stretched[active], radius[active]
        step = now.step[active]
        length = np.abs(step / scale[active]).max(axis=1)
        factor = np.fmin(stretch[active] / decrement[active], 1 / length)
        step *= np.where(stretched & (length > 0), factor, 1.0)[:, None]
        # Damping by the gradient's size leads straight to a ridge, and converges quadratically.
        is_damped = ((length > reach) | (misses[active] > 0)) & ~stretched
        own = active[is_damped]
        slope = now.gradient[own, :, None]
        damping = np.sqrt(slope.mT @ covariance[own] @ slope) / radius[own, None, None]
        step[is_damped] = np.linalg.solve(now.curvature[own] + damping * metric[own], slope)[..., 0]

        trial = evaluate(active, now.z[active] + step)
        rise = trial.value - best.value[active]
        # A step along a curved ridge falls off it. A few more may show that it was good.
        is_climbing = (misses[active] == 0) | (trial.value > now.value[active] + 0.1)
        may_recover = is_climbing & (misses[active] < _CORRECTIONS) & (rise > -np.inf)
        is_better = rise > np.where(stretched, 0.02, 0.0)
        is_lost = ~is_better & ~(may_recover & ~stretched & (z.shape[1] > 1))
        was_slow, promised = is_slow[active], np.sum(step * now.gradient[active], axis=1)
        is_slow[active] = np.where(stretched, was_slow | is_better, rise > 0.8 * promised)
        shorter = np.where(was_slow, promised / 3, 0.0)
        stretch[active] = np.where(stretched, np.where(is_better, 2.0, shorter), stretch[active])
        moved = np.abs((trial.z - best.z[active]) / scale[active]).max(axis=1)
        longer = np.minimum(reach * (1 + (is_better & (misses[active] == 0))), _RADIUS)
        radius[active] = np.where(is_lost & ~stretched, np.fmin(moved, reach) / 3, longer)
        misses[active] = np.where(is_better | is_lost, 0, misses[active] + 1)
        best.put(active, trial, is_better)
        now.put(active, trial, ~is_lost)
        now.put(active, _Iterate(*(values[active] for values in best)), is_lost)
    return best


def log_sum(logs: Floats, axis: int) -> Floats:
    """SciPy's `logsumexp` takes five times as long."""
    if logs.shape[axis] == 1:
        return logs.squeeze(axis)
    top = np.maximum(logs.max(axis=axis, keepdims=True), -1e300)
    return np.asarray(np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis))


def shares_of(log_weights: Floats) -> Floats:
    """Each row's weights, normalised. A row with none has even ones."""
    floored = np.maximum(log_weights, -1e300)
    weights = np.exp(floored - floored.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def resample_rows(weights: Floats, size: int, first: Floats) -> Places:
    """Systematic resampling of each row, round a circle that starts at its share `first`."""
    offsets = np.arange(len(weights))[:, None]
    below = weights.cumsum(axis=1)
    marks = (first[:, None] + np.arange(size) / size) % 1 + offsets
    places = np.searchsorted((below / below[:, -1:] + offsets).ravel(), marks, side="right")
    return np.asarray((places - offsets * weights.shape[1]).clip(0, weights.shape[1] - 1))
