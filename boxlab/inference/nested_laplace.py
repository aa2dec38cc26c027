"""Proposals for posteriors that are Gaussian only once a few directions are held.

A draw takes those outer directions first. It then finds the mode of the others again, and draws
them from the Laplace approximation there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.inference.proposals import Derivatives, Mixtures, laplace, shares_of

_PILOT = 24  # draws from which the scales' own posterior is learned
_MOST_SCALES = 3


@dataclass(frozen=True)
class Nested:
    """`modes` has one component for each row. Both methods give points and their log-densities.

    The first point of each row is `first`, and `size` draws follow it.
    """

    prior: Mixtures
    derivatives: Derivatives
    modes: Mixtures
    first: Floats
    rng: np.random.Generator

    def along_ridges(self, size: int) -> tuple[Floats, Floats]:
        """For a thin curved ridge. The outer directions are those that the outcome leaves open."""
        root, dim = self._root(np.arange(self.first.shape[1])), self.first.shape[1]
        axes, sizes, _ = np.linalg.svd(root.mT @ self.modes.factors[:, 0])
        count = dim - int(np.clip(np.median(np.sum(sizes > 2.5, axis=1)), 1, dim - 1))
        factors, rows = sizes[:, None, -count:, None] * np.eye(count), len(root)
        outer = Mixtures(np.zeros((rows, 1)), np.zeros((rows, 1, count)), factors, 4 + count)
        return self._draw(root @ axes, outer, size)

    def given_scales(
        self, size: int, log_target: Callable[[Floats], Floats]
    ) -> tuple[Floats, Floats]:
        """For a hierarchy. The outer coordinates are those that the curvature changes with.

        Their posterior may lie far from the joint mode, so a pilot looks for it.
        """
        scales, (rows, dim) = self._scales(), self.first.shape
        count, basis = len(scales), self._root(np.r_[np.setdiff1d(range(dim), scales), scales])
        white = np.linalg.inv(basis.mT @ self.modes.factors[:, 0])
        near = (white.mT @ white)[:, -count:, -count:]  # the scales' covariance, by Laplace
        centre = np.exp(self.prior.log_shares)[:, None] @ self.prior.means
        before = self._coordinates(basis, centre)[..., -count:]
        factors = np.stack([_factor(6 * near), _factor(0 * near + np.eye(count))], axis=1)
        means = np.concatenate([0 * before, before], axis=1)
        pilot = Mixtures(np.full((rows, 2), np.log(0.5)), means, factors, 8)
        points, log_density = (each[:, 1:] for each in self._draw(basis, pilot, _PILOT * count))
        weights = shares_of(np.nan_to_num(log_target(points) - log_density, nan=-np.inf))[:, None]
        places = self._coordinates(basis, points)[..., -count:]
        mean = weights @ places
        covariance = (places - mean).mT * weights @ (places - mean) + 2 * near * (
            weights @ weights.mT
        )
        outer = Mixtures(np.zeros((rows, 1)), mean, _factor(1.3 * covariance)[:, None], 5)
        return self._draw(basis, outer, size)

    def _scales(self) -> Places:
        rows, dim = np.arange(min(8, len(self.first))), self.first.shape[1]
        whiten, centre = np.linalg.inv(self.modes.factors[rows, 0]), self.modes.means[rows]
        steps = np.linalg.norm(whiten, axis=1)[:, None] * np.eye(dim + 1, dim, -1)
        found = self.derivatives(np.repeat(rows, dim + 1), (centre + steps).reshape(-1, dim))[2]
        found = found.reshape(len(rows), dim + 1, dim, dim)
        changes = whiten[:, None] @ (found[:, 1:] - found[:, :1]) @ whiten[:, None].mT
        sizes = np.median(np.nan_to_num(np.sum(changes**2, axis=(2, 3))), axis=0)
        order = np.argsort(-sizes)[: min(_MOST_SCALES, dim - 1)]
        return np.asarray(order[sizes[order] >= sizes.max() / 3])

    def _root(self, order: Places) -> Floats:
        """Of the prior's covariance. Its first k columns move only the first k in `order`."""
        precision = self.prior.derivatives(self.modes.means[:, 0])[2][:, order][:, :, order]
        return np.asarray(np.linalg.inv(np.linalg.cholesky(precision)).mT[:, np.argsort(order)])

    def _coordinates(self, basis: Floats, points: Floats) -> Floats:
        return np.asarray(np.linalg.solve(basis, (points - self.modes.means).mT).mT)

    def _draw(self, basis: Floats, outer: Mixtures, size: int) -> tuple[Floats, Floats]:
        """`outer` is in the last columns of `basis`, in which the prior is standard normal."""
        rows, dim = self.first.shape
        inner, own = dim - outer.means.shape[2], self._coordinates(basis, self.first[:, None])
        places = np.concatenate([own[..., inner:], outer.sample(size, self.rng)], axis=1)
        feet = (self.modes.means + places @ basis[..., inner:].mT).reshape(-1, dim)
        owners = np.repeat(np.arange(rows), size + 1)

        def across(some: Places, offsets: Floats) -> tuple[Floats, Floats, Floats]:
            maps = basis[owners[some], :, :inner]
            points = feet[some] + (maps @ offsets[..., None])[..., 0]
            value, gradient, information = self.derivatives(owners[some], points)
            information = maps.mT @ information @ maps
            information += 1e-14 * information.max(axis=(1, 2), keepdims=True) * np.eye(inner)
            return value, (gradient[:, None] @ maps)[:, 0], information

        slope = self.prior.derivatives(self.modes.means[:, 0])[1]
        means = (slope[:, None] @ basis[..., :inner])[owners]
        before = Mixtures(np.zeros((len(owners), 1)), means, np.eye(inner)[None, None])
        modes = laplace(before, across, 0 * means, 6 + 2 * inner)
        offsets = modes.sample(1, self.rng)
        offsets[:: size + 1] = own[..., :inner]
        log_density = outer.log_density(places) + modes.log_density(offsets).reshape(rows, -1)
        points = feet.reshape(rows, -1, dim)
        points = points + offsets.reshape(rows, -1, inner) @ basis[..., :inner].mT
        points[:, 0] = self.first
        return points, log_density - np.linalg.slogdet(basis)[1][:, None]


def _factor(covariance: Floats) -> Floats:
    return np.asarray(np.linalg.cholesky(np.linalg.inv(covariance)), float)
