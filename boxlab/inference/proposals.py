"""Proposals for many importance samplers at once, with one row for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from boxlab.core.data import Floats
from boxlab.core.posterior import Places

_MAX_STEPS = 40
_RADIUS = 1.5  # the longest step, in the prior's standard deviations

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
            return log_peaks.T[..., None] - (parts + dim * np.log(2 * np.pi)) / 2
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


def laplace(prior: Mixtures, derivatives: Derivatives, starts: Floats, dof: float) -> Mixtures:
    """A component at the mode that Fisher scoring reaches from each of a row's starts."""
    rows, count, dim = starts.shape
    owners = np.repeat(np.arange(rows), count)

    def evaluate(places: Places, z: Floats) -> list[Floats]:
        before = prior.take(owners[places]).derivatives(z)
        found = derivatives(owners[places], z)
        is_usable = np.isfinite(found[0])
        return [
            before[0] + found[0],
            before[1] + np.where(is_usable[:, None], found[1], 0.0),
            # The jitter keeps rounding from spoiling the weak directions of a sharp likelihood.
            before[2] + np.where(is_usable[:, None, None], found[2] * (1 + 1e-14 * np.eye(dim)), 0),
        ]

    z, active = starts.reshape(-1, dim).copy(), np.arange(rows * count)
    value, gradient, curvature = evaluate(active, z)
    scale = np.sqrt(np.linalg.inv(prior.take(owners).derivatives(z)[2]).diagonal(axis1=1, axis2=2))
    radius, boost = np.full(len(z), _RADIUS), np.ones(len(z))
    for _ in range(_MAX_STEPS):
        step = np.linalg.solve(curvature[active], gradient[active, :, None])[..., 0]
        is_open = (np.sum(step * gradient[active], axis=1) > 0.05) & (radius[active] > 1e-14)
        if not len(active := active[is_open]):
            break
        step = boost[active, None] * step[is_open] / scale[active]
        reach, longest = radius[active, None], np.abs(step).max(axis=1, keepdims=True)
        # At first each coordinate is cut alone, or a far noise scale would hold up all the others.
        step = np.where(
            reach < _RADIUS, step / np.maximum(longest / reach, 1), step.clip(-reach, reach)
        )
        moved = z[active] + step * scale[active]
        found = evaluate(active, moved)
        rise, promised = found[0] - value[active], np.sum((moved - z[active]) * gradient[active], 1)
        is_better, length = rise > 0, np.abs(step).max(axis=1)
        is_good = is_better & (rise > 0.1 * promised)
        radius[active] = np.where(is_good, np.minimum(4 * reach[:, 0], _RADIUS), length / 3)
        # Far out in a heavy tail, the information overstates the curvature.
        boost[active] = np.where(is_better & (rise > 0.8 * promised), 3 * boost[active], 1.0)
        for old, new in zip((z, value, gradient, curvature), (moved, *found), strict=True):
            old[active[is_better]] = new[is_better]
    factors = np.linalg.cholesky(curvature).reshape(rows, count, dim, dim)
    modes = Mixtures(np.zeros((rows, count)), z.reshape(starts.shape), factors, dof)
    # Starts that reached one mode divide its mass between them.
    log_masses = np.maximum(value.reshape(rows, count), -1e300) - modes.log_density(modes.means)
    return replace(modes, log_shares=log_masses - log_sum(log_masses, 1)[:, None])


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
