"""A simulator's Fisher information, were its outcome Gaussian with a smooth mean and variance.

Like all that is `Linearised`, it steers searches and is never reported.
"""

import numpy as np

from boxlab.core.data import Floats
from boxlab.design.eig.linearised import DRAWS
from boxlab.inference.networks import whitening
from boxlab.inference.summaries import Features

_CENTRES = 48
_PENALTIES = 10.0 ** np.arange(-9, 3)
_LEAST_VARIANCE = 0.25  # as a share of the mean one


class Smoother:
    """Ridge regression on `z` and on bumps in it, penalised by generalised cross-validation."""

    def __init__(self, z: Floats) -> None:
        scaling = whitening(z)
        white = (z - z.mean(axis=0)) @ scaling
        gaps = (white[:, None] - white[-_CENTRES:]) / white.shape[1] ** 0.5
        bumps = np.exp(-np.sum(gaps**2, axis=2) / 2)
        basis = np.hstack([white, bumps - bumps.mean(axis=0)]) / len(z) ** 0.5
        self._left, self._sizes, right = np.linalg.svd(basis, full_matrices=False)
        of_bumps = -gaps[:DRAWS] * bumps[:DRAWS, :, None] / white.shape[1] ** 0.5
        of_lines = np.tile(np.eye(white.shape[1]), (DRAWS, 1, 1))
        self._slopes = right @ np.hstack([of_lines, of_bumps]) @ scaling.T / len(z) ** 0.5

    def fit(self, values: Floats) -> tuple[Floats, Floats]:
        """The fitted columns, and their slopes at the first draws: (DRAWS, columns, dim)."""
        centred = values - values.mean(axis=0)
        along, sizes = self._left.T @ centred, self._sizes
        kept = sizes**2 / (sizes**2 + _PENALTIES[:, None])
        left = np.sum(centred**2, axis=0) - (2 * kept - kept**2) @ along**2
        shrunk = along * kept[(left / (len(values) - 2 * kept.sum(1)[:, None]) ** 2).argmin(0)].T
        slopes = (shrunk / (sizes[:, None] + 1e-12)).T @ self._slopes
        return values.mean(axis=0) + self._left @ shrunk, slopes

    def information(self, outcomes: Floats) -> Floats:
        """From one outcome under each draw. Shaped (DRAWS, dim, dim)."""
        _, slopes, variances, changes = self.moments(outcomes)
        variances = variances[:DRAWS, :, None].clip(_LEAST_VARIANCE)
        roots = np.hstack([slopes / variances**0.5, changes / variances / 2**0.5])
        return np.asarray(roots.mT @ roots)

    def moments(self, outcomes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """The mean and the variance, each with its slopes, in whitened normal scores."""
        scores = Features(outcomes[:, None]).scores(outcomes)
        means, slopes = self.fit(scores)
        scaling = whitening(scores - means)
        return means, scaling.T @ slopes, *self.fit(((scores - means) @ scaling) ** 2)
