"""A Gaussian mixture fitted to particles, as a proposal. Arrays have one column for each point."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats

_MAX_COMPONENTS = 24
_MAX_POINTS = 2048  # that a fit looks at


@dataclass(frozen=True)
class Mixture:
    shares: Floats  # (components,)
    means: Floats  # (components, dim, 1)
    roots: Floats  # (components, dim, dim), the Cholesky factors of the covariances

    @classmethod
    def fit(cls, z: Floats, weights: Floats) -> "Mixture":
        """Split the points in two, and the parts again, while that pays for the parameters."""
        kept = np.flatnonzero(weights > 1e-6 * weights.max())
        stride = -(-len(kept) // _MAX_POINTS)  # heavy points are all kept, and the rest thinned
        stands_for = np.where(weights > 4 * weights[kept].mean(), 1, stride)
        kept = kept[np.arange(len(kept)) % stands_for[kept] == 0]
        thinned = stands_for[kept] * weights[kept]
        # Copies of one particle would pass for a narrow mode.
        _, first, which = np.unique(z[:, kept].sum(axis=0), return_index=True, return_inverse=True)
        parts = [_Cluster.of(z[:, kept[first]], np.bincount(which, thinned) / thinned.sum())]
        while len(parts) < _MAX_COMPONENTS:
            best = int(np.argmax([part.gain for part in parts]))
            if parts[best].gain <= 0:
                break
            parts += parts.pop(best).halves()
        shares = np.array([part.weights.sum() for part in parts])
        return cls(shares, np.array([p.mean for p in parts]), np.array([p.root for p in parts]))

    @cached_property
    def _inverse_roots(self) -> Floats:
        return np.asarray(np.linalg.inv(self.roots))

    @cached_property
    def _whitening(self) -> Floats:
        """The components' affine maps, one above the other."""
        maps = np.concatenate([self._inverse_roots, -self._inverse_roots @ self.means], axis=-1)
        return maps.reshape(-1, maps.shape[-1])

    @cached_property
    def _log_peaks(self) -> Floats:
        diagonals = np.diagonal(self.roots, axis1=1, axis2=2) * np.sqrt(2 * np.pi)
        return np.asarray(np.log(self.shares) - np.log(diagonals).sum(axis=1))

    @cached_property
    def within_root(self) -> Floats:
        """The Cholesky factor of the mean covariance within a component."""
        return _root(np.einsum("k,kij,klj->il", self.shares, self.roots, self.roots))

    def defensive(self) -> "Mixture":
        """With heavier tails, for importance sampling: widened copies, and a standard normal."""
        dim = self.means.shape[1]
        near, wide = 1 + 0.3 / max(2, dim**0.75), 1 + 3 / max(2, dim**0.75)
        return Mixture(
            np.concatenate([self.shares * 11 / 16, self.shares / 4, [1 / 16]]),
            np.concatenate([self.means, self.means, np.zeros((1, dim, 1))]),
            np.concatenate([near * self.roots, wide * self.roots, np.eye(dim)[None]]),
        )

    def responsibilities(self, z: Floats) -> tuple[Floats, Floats]:
        """Each component's share of the density at each point, and the log of that density."""
        logs = np.hstack([np.einsum("kij,kij->kj", white, white) for white in self._whitened(z)])
        logs *= -0.5
        logs += self._log_peaks[:, None]
        logs -= (top := logs.max(axis=0))
        # These err by 1e-7 of the density, and take a third of the time.
        parts = np.exp(np.maximum(logs, -60).astype(np.float32))
        total = parts.sum(axis=0)
        return parts / total, top + np.log(total)

    def log_density(self, z: Floats) -> Floats:
        return self.responsibilities(z)[1]

    def gradient(self, z: Floats) -> Floats:
        """Of the log-density."""
        white = np.concatenate(list(self._whitened(z)), axis=-1)
        slopes = (self.responsibilities(z)[0][:, None] * white).reshape(-1, z.shape[1])
        return np.asarray(-self._whitening[:, :-1].T @ slopes)

    def pick(self, uniform: Floats) -> NDArray[np.intp]:
        """The components at these quantiles of the shares."""
        return np.asarray(np.searchsorted(np.cumsum(self.shares)[:-1], uniform))

    def whiten(self, z: Floats, components: NDArray[np.intp]) -> Floats:
        white = np.empty_like(z)
        for index, own in self._members(components):
            white[:, own] = self._inverse_roots[index] @ (z[:, own] - self.means[index])
        return white

    def colour(self, white: Floats, components: NDArray[np.intp]) -> Floats:
        z = np.empty_like(white)
        for index, own in self._members(components):
            z[:, own] = self.means[index] + self.roots[index] @ white[:, own]
        return z

    def _whitened(self, z: Floats) -> Iterator[Floats]:
        """By every component, in blocks of points that fit the processor's cache."""
        points, block = np.vstack([z, np.ones(z.shape[1])]), max(64, 2**15 // len(self._whitening))
        for start in range(0, z.shape[1], block):
            white = self._whitening @ points[:, start : start + block]
            yield white.reshape(len(self.shares), len(z), -1)

    def _members(
        self, components: NDArray[np.intp]
    ) -> Iterator[tuple[int, slice | NDArray[np.intp]]]:
        for index in range(count := len(self.shares)):
            yield index, np.flatnonzero(components == index) if count > 1 else slice(None)


class _Cluster(NamedTuple):
    z: Floats
    weights: Floats
    mean: Floats
    root: Floats
    gain: float  # in log-likelihood from the best split, less a penalty for its parameters
    side: NDArray[np.bool_]  # of that split

    @classmethod
    def of(cls, z: Floats, weights: Floats) -> "_Cluster":
        shares = weights / weights.sum()
        mean = (z @ shares)[:, None]
        root = _root((z - mean) * shares @ (z - mean).T)
        return cls(z, weights, mean, root, *_best_split(z - mean, shares, root))

    def halves(self) -> list["_Cluster"]:
        return [self.of(self.z[:, side], self.weights[side]) for side in (self.side, ~self.side)]


def _root(covariance: Floats) -> Floats:
    jitter = np.diag(1e-12 * np.diag(covariance) + 1e-28)
    return np.asarray(np.linalg.cholesky(covariance + jitter), float)


def _best_split(centred: Floats, shares: Floats, root: Floats) -> tuple[float, NDArray[np.bool_]]:
    """Among cuts across one coordinate: at its mean, for a bend, or where it parts two modes."""
    dim, count = centred.shape
    least, effective = 3 * dim + 6, 1 / np.sum(shares**2)
    if effective < 2 * least + 1:
        return 0.0, np.zeros(count, bool)
    cuts = _minimum_error_thresholds(centred, shares, least)
    sides = np.concatenate([centred <= 0, centred <= cuts[:, None]])
    masses = np.concatenate([sides, ~sides]) * shares
    white = np.linalg.inv(root) @ centred
    totals = masses.sum(axis=1) + 1e-300
    means = masses @ white.T / totals[:, None]
    squares = masses @ (white[:, None] * white).reshape(-1, count).T / totals[:, None]
    covariances = squares.reshape(-1, dim, dim) - means[:, None] * means[..., None]
    log_volumes = np.linalg.slogdet(covariances + 1e-12 * np.eye(dim))[1] / 2
    is_large = totals**2 > least * np.sum(masses**2, axis=1)
    gains = np.where(is_large, totals * (np.log(totals) - log_volumes), -np.inf)
    gains = gains.reshape(2, -1).sum(axis=0)
    return float(effective * gains.max() - 0.75 * dim * (dim + 3) - 5), sides[gains.argmax()]


def _minimum_error_thresholds(centred: Floats, shares: Floats, least: int) -> Floats:
    """For each coordinate, the cut that two normals fit best, with `least` points on each side."""
    order = np.argsort(centred, axis=1)
    values, weights = np.take_along_axis(centred, order, axis=1), shares[order]
    sums = np.cumsum([weights, weights * values, weights * values**2], axis=2)
    below = sums[..., least - 1 : -least]
    cost = np.zeros(below.shape[1:])
    for mass, first, second in below, sums[..., -1:] - below:
        variance = second / mass - (first / mass) ** 2
        cost += mass * np.log(np.maximum(variance, 1e-12 * sums[2, :, -1:] + 1e-300) / mass**2)
    return np.asarray(values[np.arange(len(values)), least - 1 + cost.argmin(axis=1)])
