"""How much of a statistic the fit has already absorbed.

Over replicates, a statistic's variance is V + W: noise, and what the parameters add. Its observed
value differs from the replicates' mean with the variance V - W, by the law of total variance. A
plain posterior predictive p-value takes V + W for this, which is why it is conservative. Here W is
measured, by regressing the statistic on the draws. What that misses errs on the safe side.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from boxlab.core.criticism import PosteriorSample
from boxlab.core.data import Floats

_SKETCHES = 12  # mixtures of the log-likelihood, which follow a curved posterior


def orthonormal(columns: Floats, tolerance: float = 1e-6) -> Floats:
    """A basis of the columns' span. They should be of similar length, at most about 1."""
    values, vectors = np.linalg.eigh(columns.T @ columns)
    kept = values > tolerance**2 * max(1.0, values.max(initial=0.0))
    return np.asarray(columns @ (vectors[:, kept] / np.sqrt(values[kept])))


def unit_columns(columns: Floats) -> Floats:
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, 1.0))


def normal_scores(values: Floats) -> Floats:
    """Van der Waerden's, along the first axis."""
    return np.asarray(ndtri(rankdata(values, axis=0) / (len(values) + 1)))


class DrawRegression:
    """A regression on the posterior's draws. Arrays have the draws on their last axis."""

    def __init__(self, sample: PosteriorSample, rng: np.random.Generator) -> None:
        draws, rows = sample.log_likelihood.shape
        most = draws // 4
        flat = [np.reshape(values, (draws, -1)) for values in sample.parameters.values()]
        parameters = np.hstack([np.empty((draws, 0)), *flat])
        parameters = parameters[:, np.isfinite(parameters).all(axis=0)]
        terms = sample.log_likelihood - sample.log_likelihood.mean(axis=0)
        sketches = _SKETCHES
        if not 0 < parameters.shape[1] <= most - sketches:
            parameters = parameters[:, :0]
            sketches = min(most, _SKETCHES + int(3 * terms.var(axis=0).sum()))
        self.is_partial = sketches == most  # it has fewer features than the fit has freedom
        mixtures = unit_columns(terms) @ rng.standard_normal((rows, sketches))
        features = np.hstack([parameters - parameters[0], mixtures])
        self.basis = orthonormal(unit_columns(features - features.mean(axis=0)), 1e-4)
        self.size = self.basis.shape[1]
        self.spare = draws - 1 - self.size

    def split(self, values: Floats) -> tuple[Floats, Floats]:
        """Loadings L and noise. W is L L' less `size / draws` of V, the part that is chance."""
        centred = values - values.mean(axis=-1, keepdims=True)
        loadings = centred @ self.basis
        centred -= loadings @ self.basis.T
        centred *= np.sqrt(values.shape[-1] / self.spare)
        return loadings / np.sqrt(values.shape[-1]), centred

    @property
    def chance(self) -> float:
        return int(self.size) / len(self.basis)

    def free_share(self, statistic: Floats) -> float:
        """(V - W) / V for one statistic of the replicates."""
        loadings, noise = self.split(normal_scores(statistic))
        if not noise.var() > 1e-12:
            return 1.0
        return float(np.clip(1 - (loadings @ loadings / noise.var() - self.chance), 0, 1))
