"""Quantile residuals of one outcome: where each value lies among its row's replicates.

Arrays are shaped (rows, tables). The data are ranked together with the replicates, so that the
error of a finite sample falls on both alike.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from boxlab.core.data import Column, Floats

_CAPPED = 8  # the largest importance weights of a row are cut down to this one
_BODY = 2.0  # the normal score beyond which ranks run short, and distances take over


@dataclass(frozen=True, eq=False)
class Scores:
    """Some tables' outcomes, on three scales."""

    values: Floats
    normal: Floats  # the normal quantile of the mid-rank
    stretched: Floats  # the same, but still growing beyond the last replicate


@dataclass(frozen=True, eq=False)
class LeftOut:
    """Residuals against each row's leave-one-out predictive distribution."""

    observed: Scores  # one table
    reference: Scores  # tables drawn from those distributions, row by row
    below: Floats  # P(replicate < observed)
    up_to: Floats  # P(replicate <= observed)


class Residuals:
    def __init__(self, column: Column, observed: Floats, replicates: Floats) -> None:
        self.column, self.name, self.y = column, column.name, observed
        self.fitted, self.spread = replicates.mean(axis=0), replicates.std(axis=0)
        pool = np.column_stack([observed, replicates.T])
        self._order = np.argsort(pool, axis=1)
        self._sorted = np.take_along_axis(pool, self._order, axis=1)
        self._place = np.argmin(self._order, axis=1)[:, None]  # of the observed value
        rises = np.diff(self._sorted, axis=1) > 0
        self.discrete = bool(rises.mean() < 0.5 or np.array_equal(pool, np.rint(pool)))
        self.two_valued = bool(rises.sum(axis=1).max() <= 1)
        medians = self._sorted[:, [pool.shape[1] // 2]]
        self.events = float((pool != medians).sum() / pool.shape[1])  # expected rows off the median
        self._ties = None if rises.all() else _runs(rises)
        scores, _, _ = self._score(np.full(pool.shape, 1 / pool.shape[1]))
        back = np.empty_like(self._order)
        np.put_along_axis(back, self._order, np.arange(pool.shape[1]), axis=1)
        self.observed, self.replicated = _pick(scores, back[:, :1]), _pick(scores, back[:, 1:])

    def left_out(self, weights: Floats, rng: np.random.Generator) -> LeftOut:
        """`weights`, shaped (rows, draws), take each row out of the posterior."""
        rows, draws = weights.shape
        # The observed value weighs as one draw does, but never enough to hide an outlier.
        pooled = np.column_stack([np.minimum((weights**2).sum(axis=1), 0.006), weights])
        pooled = np.take_along_axis(pooled / pooled.sum(axis=1)[:, None], self._order, axis=1)
        scores, below, up_to = self._score(pooled)
        np.put_along_axis(pooled, self._place, 0.0, axis=1)
        # Systematic resampling of every row at once.
        totals = np.cumsum(pooled, axis=1)
        edges = np.floor(totals / totals[:, -1:] * draws + 0.999 * rng.random((rows, 1)))
        copies = np.diff(edges, axis=1, prepend=0).astype(int)
        picks = np.repeat(np.tile(np.arange(draws + 1), rows), copies.ravel()).reshape(rows, draws)
        return LeftOut(
            _pick(scores, self._place),
            _pick(scores, rng.permuted(picks, axis=1)),
            *(np.take_along_axis(edge, self._place, axis=1)[:, 0] for edge in (below, up_to)),
        )

    def _score(self, weights: Floats) -> tuple[Scores, Floats, Floats]:
        up_to = np.cumsum(weights, axis=1)
        below = up_to - weights
        if self._ties is not None:
            below = np.take_along_axis(below, self._ties[0], axis=1)
            up_to = np.take_along_axis(up_to, self._ties[1], axis=1)
        normal = ndtri(np.clip((below + up_to) / 2, 1e-4, 1 - 1e-4))
        low, middle, high = (
            np.take_along_axis(self._sorted, np.argmax(up_to >= share, axis=1)[:, None], axis=1)
            for share in (0.023, 0.5, 0.977)
        )
        least = np.maximum(0.05 * (high - low), 1.0 if self.discrete else 1e-300)
        above = np.maximum(self._sorted - high, 0) / np.maximum(high - middle, least)
        under = np.maximum(low - self._sorted, 0) / np.maximum(middle - low, least)
        stretched = np.clip(normal, -_BODY, _BODY) + _BODY * np.clip(above - under, -1e6, 1e6)
        return Scores(self._sorted, normal, stretched), below, up_to


def leave_out_weights(log_likelihood: Floats) -> Floats:
    """Truncated importance weights, shaped (rows, draws), that remove each row from the fit."""
    weights = np.exp(np.maximum(log_likelihood.min(axis=0) - log_likelihood, -700)).T
    weights = np.minimum(weights, np.partition(weights, -_CAPPED, axis=1)[:, -_CAPPED, None])
    return np.asarray(weights / weights.sum(axis=1)[:, None])


def leverage(log_likelihood: Floats, squared_residuals: Floats) -> Floats:
    """Each row's leverage h, from Var(log-likelihood) = z² h (1 + h) + h² / 2.

    That is exact for a Normal mean, and needs no parameters.
    """
    curvature = squared_residuals + 0.5
    root = np.sqrt(squared_residuals**2 + 4 * curvature * log_likelihood.var(axis=0))
    return np.asarray((root - squared_residuals) / (2 * curvature))


def _runs(rises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sorted value, the first and the last place of its ties."""
    width = rises.shape[1] + 1
    places = np.arange(width)
    first = np.where(np.pad(rises, ((0, 0), (1, 0))), places, 0)
    last = np.where(np.pad(rises, ((0, 0), (0, 1))), places, width - 1)
    backwards = np.minimum.accumulate(last[:, ::-1], axis=1)
    return np.maximum.accumulate(first, axis=1), backwards[:, ::-1]


def _pick(scores: Scores, places: np.ndarray) -> Scores:
    flat = places + scores.values.shape[1] * np.arange(len(places))[:, None]
    return Scores(*(a.take(flat) for a in (scores.values, scores.normal, scores.stretched)))
