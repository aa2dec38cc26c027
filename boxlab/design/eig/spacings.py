"""The entropy of one number, from the spacings of its weighted draws."""

import numpy as np
from scipy.special import ndtr, ndtri

from boxlab.core.data import Floats

_BINS = 32  # of a posterior's draws


def most_entropy(values: Floats, weights: Floats) -> float:
    """An estimate that errs upwards, at whichever scale shows the most structure."""
    if weights.min() == weights.max():  # sorting alone is several times quicker
        values, below = np.sort(values), np.arange(len(values)) / len(values)
    else:
        values, weights = values[weights > 0], weights[weights > 0]
        order = np.argsort(values)
        values, below = values[order], np.cumsum(weights[order]) / weights.sum()
    unevenness, found = len(weights) * (weights @ weights) / weights.sum() ** 2, []
    for count in 2, 8, 32:
        masses = below[count::count] - below[:-count:count] + 1e-100
        widths = values[count::count] - values[:-count:count] + 1e-200
        found.append(masses @ np.log(widths / masses) / masses.sum() + 0.6 * unevenness / count)
    return float(min(found))


class Quantiles:
    """A number's distribution, as bins of equal mass. A value that many draws share is an atom."""

    def __init__(self, values: Floats, weights: Floats, bins: int = 256) -> None:
        order = np.argsort(values)
        middles = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        # Narrower in the tails, where the density changes the most.
        self._levels = ndtr(np.linspace(-3.3, 3.3, bins // 2))
        self._knots = np.interp(self._levels, middles, values[order])
        self._tails = np.abs(self._knots[[0, -1]] - self._knots[[4, -5]]) / (26.4 / (bins // 2 - 1))

    def scores(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Standard normal under the distribution. An atom's are spread over its share."""
        knots, scores = self._knots, ndtri(self._levels)
        found = np.interp(values, knots, scores)
        found -= np.maximum(knots[0] - values, 0) / (self._tails[0] or np.inf)
        found += np.maximum(values - knots[-1], 0) / (self._tails[1] or np.inf)
        first, last = np.searchsorted(knots, values), np.searchsorted(knots, values, "right")
        if (is_atom := last - first > 1).any():
            levels = np.r_[1e-12, self._levels[1:-1], 1 - 1e-12]
            found[is_atom] = ndtri(rng.uniform(levels[first[is_atom]], levels[last[is_atom] - 1]))
        return np.asarray(found)


def divergence_from_normal(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Of each row's draws, and how far that may be off. Halving the draws measures the bias."""
    whole, shape = _divergence(scores, weights)
    is_odd = np.arange(scores.shape[1]) // 64 % 2 == 1  # copies of a draw lie side by side
    halves = [_divergence(scores[:, own], weights[:, own])[0] for own in (is_odd, ~is_odd)]
    excess = np.mean(halves, axis=0) - whole
    return whole - excess, 0.5 * np.abs(excess.mean()) + 0.3 * (shape - excess).clip(-0.5, 0.5)


def _divergence(scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """That of the draws' Gaussian plus what their shape adds, and the last alone."""
    weights = weights / weights.sum(axis=1, keepdims=True)
    mean = np.sum(weights * scores, axis=1, keepdims=True)
    variance = np.sum(weights * (scores - mean) ** 2, axis=1, keepdims=True) + 1e-300
    gaussian = (mean**2 + variance - 1 - np.log(variance))[:, 0] / 2
    uniform = ndtr((scores - mean) / np.sqrt(variance))
    order = np.argsort(uniform, axis=1)
    uniform, weights = (np.take_along_axis(each, order, axis=1) for each in (uniform, weights))
    below, levels = weights.cumsum(axis=1) - weights / 2, np.linspace(0, 1, _BINS + 1)
    edges = np.array([np.interp(levels, *row) for row in zip(below, uniform, strict=True)])
    edges[:, 0], edges[:, -1] = 0, 1
    # A bin that is far wider than its neighbours spans the empty space beside a mode.
    widths = np.pad(np.diff(edges, axis=1), ((0, 0), (1, 1)))
    widths = np.minimum(widths[:, 1:-1], 3 * np.maximum(widths[:, :-2], widths[:, 2:]))
    shape = -np.mean(np.log(_BINS * widths + 1e-300), axis=1)
    return gaussian + shape, shape
