"""A few numbers that stand for a simulated table, however many rows it has."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from boxlab.core.data import Floats
from boxlab.inference.networks import whitening

_MOST_FEATURES = 15  # beyond which they are projected


class NormalScores:
    """A rising map, linear between knots, that makes a sample about standard normal."""

    def __init__(self, sample: Floats, knots: Floats | None = None) -> None:
        ordered, reach = np.sort(sample), -ndtri(4 / len(sample))
        levels = ndtr(np.linspace(-reach, reach, int(len(sample) ** 0.5 / 2)))
        own = ordered[(levels * len(sample)).astype(int)]
        self._knots = np.unique(own) if knots is None else np.union1d(own, knots)
        below = sum(np.searchsorted(ordered, self._knots, side) for side in ("left", "right")) / 2
        count = len(self._knots)
        self._scores = ndtri((below + np.arange(count) + 0.5) / (len(sample) + count))

    def __call__(self, values: Floats) -> Floats:
        knots, scores = self._knots, np.interp(values, self._knots, self._scores)
        low, high = np.diff(knots)[[0, -1]] * 4 if len(knots) > 1 else (1.0, 1.0)
        beyond = (values - knots[-1]).clip(0) / high - (knots[0] - values).clip(0) / low
        return np.asarray(scores + np.arcsinh(beyond))


def dequantised(values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Equal values are spread out, but never as far as another, so no information is lost.

    With them come the edges of the common values, at which the density jumps.
    """
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    widths = np.nan_to_num(np.minimum(gaps[:-1], gaps[1:]), posinf=max(1, abs(distinct[0])))
    widths *= counts > 1
    edges = (distinct + widths * [[-0.5], [0.5]])[:, counts > len(values) / 64]
    return values + widths[places] * (rng.random(len(values)) - 0.5), edges.ravel()


def as_normal(columns: Floats, rng: np.random.Generator) -> Floats:
    """Each column as continuous normal scores."""
    spread = (dequantised(column, rng) for column in columns.T)
    return np.column_stack([NormalScores(*each)(each[0]) for each in spread])


class Features:
    """Of one design's outcomes, shaped (draws, replicates, numbers): means over the replicates."""

    def __init__(self, outcomes: Floats) -> None:
        flat = outcomes.reshape(-1, outcomes.shape[2])[: 2**14]
        self._maps = [NormalScores(column) for column in flat.T]
        low, high = np.quantile(flat, [0.002, 0.998], axis=0)
        self._limits = 2 * low - high, 2 * high - low

    def scores(self, outcomes: Floats) -> Floats:
        return np.stack([each(outcomes[..., i]) for i, each in enumerate(self._maps)], axis=-1)

    def __call__(self, outcomes: Floats) -> Floats:
        scores = self.scores(outcomes)
        parts = scores, scores**2, outcomes.clip(*self._limits)
        return np.hstack([part.mean(axis=1) for part in parts])


class Summaries:
    """Each design's features, or if those are many, their sum as evidence on the coordinates `z`.

    Designs are independent given `z`, so each one's weights come from a small regression of its
    own features on `z`, as in Cook's principal fitted components.
    """

    def __init__(self, z: Floats, tables: Sequence[Floats]) -> None:
        self.features = [Features(table) for table in tables]
        self._weights: list[tuple[Floats, Floats]] = []
        white = (z - z.mean(axis=0)) @ whitening(z)
        rows, columns = np.triu_indices(z.shape[1] if z.shape[1] <= 4 else 0)
        basis = np.hstack([white, white[:, rows] * white[:, columns]])
        if z.shape[1] == 1:
            basis = np.hstack([basis, np.sin(white * [1, 2]), np.cos(white * [1, 2])])
        basis = (basis - basis.mean(axis=0)) @ whitening(basis)
        if 3 * sum(table.shape[2] for table in tables) > max(_MOST_FEATURES, basis.shape[1]):
            for features, table in zip(self.features, tables, strict=True):
                own = features(table)
                mean, scaling = own.mean(axis=0), whitening(own)
                own = (own - mean) @ scaling
                slopes = own.T @ basis / len(z)
                noise = (1 + 1e-9) * np.eye(len(slopes)) - slopes @ slopes.T
                self._weights.append((mean, scaling @ np.linalg.solve(noise, slopes)))

    def __call__(self, tables: Sequence[Floats]) -> Floats:
        parts = (features(table) for features, table in zip(self.features, tables, strict=True))
        if not self._weights:
            return np.hstack(list(parts))
        terms = zip(parts, self._weights, strict=True)
        return np.asarray(sum((own - mean) @ weights for own, (mean, weights) in terms))
