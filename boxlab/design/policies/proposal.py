"""A density that covers posterior draws, thin and separate modes included."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats

_CENTRES = 12
# In turn, each Gaussian's share of the draws as neighbours, and how much it is widened.
_SHAPES = ((1 / 16, 1.5), (1 / 4, 1.2), (1 / 8, 4.0))


class Mixture(NamedTuple):
    """Gaussians of equal weight."""

    means: Floats  # (components, dim)
    roots: Floats  # of the covariances, lower triangular

    @classmethod
    def fit(cls, draws: Floats) -> "Mixture":
        """One Gaussian for all the draws, which are in random order, and more for parts of them."""
        size, dim = draws.shape
        groups = [(draws, 1.1)]
        for centre in draws[:_CENTRES]:
            nearest = np.argsort(np.sum((draws - centre) ** 2, axis=1))
            groups += [
                (draws[nearest[: max(int(share * size), 4 * dim)]], widen)
                for share, widen in _SHAPES
            ]
        covariances = np.array([widen**2 * np.atleast_2d(np.cov(g.T)) for g, widen in groups])
        # Copies of a few particles would otherwise make a covariance singular.
        jitter = 1e-9 * np.trace(covariances, axis1=1, axis2=2) + 1e-20
        roots = np.linalg.cholesky(covariances + jitter[:, None, None] * np.eye(dim))
        return cls(np.array([group.mean(axis=0) for group, _ in groups]), roots)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        picks = rng.integers(len(self.means), size=size)
        points = rng.standard_normal((size, self.means.shape[1]))
        for index, (mean, root) in enumerate(zip(self.means, self.roots, strict=True)):
            points[picks == index] = mean + points[picks == index] @ root.T
        return points

    def log_density(self, points: Floats) -> Floats:
        white = np.linalg.inv(self.roots) @ (points.T - self.means[..., None])
        log_volumes = np.log(np.sqrt(2 * np.pi) * np.diagonal(self.roots, 0, 1, 2)).sum(axis=1)
        parts = -0.5 * np.sum(white**2, axis=1) - log_volumes[:, None]
        largest = parts.max(axis=0)
        return np.asarray(largest + np.log(np.exp(parts - largest).mean(axis=0)))


def exchange_rows(
    draws: Floats,
    neighbourhoods: Floats,
    evaluate: Callable[[Floats], tuple[Floats, Floats]],
    rng: np.random.Generator,
) -> Floats:
    """A Metropolis move that shuffles the rows of matrix latents.

    Where rows are interchangeable, the particles may have lost some of the mirror modes.
    `evaluate` gives the log prior and the log-likelihood.
    """
    widths = neighbourhoods.sum(axis=1)
    for width in np.unique(widths[widths > 1]):
        rows = np.array([np.flatnonzero(mask) for mask in neighbourhoods[widths == width]])
        orders = rng.permuted(np.tile(np.arange(len(rows)), (len(draws), 1)), axis=1)
        shuffled = draws.copy()
        shuffled[:, rows.ravel()] = np.take_along_axis(
            draws, rows[orders].reshape(len(draws), -1), axis=1
        )
        log_ratio = np.add(*evaluate(shuffled)) - np.add(*evaluate(draws))
        is_accepted = np.log(rng.random(len(draws))) < log_ratio
        draws = np.where(is_accepted[:, None], shuffled, draws)
    return draws
