"""A sparse exact relation `left @ a = right @ b`, among far more columns than there are rows.

Sparse Bayesian learning ranks the columns: each has a prior variance, and MacKay's rule updates
those as the allowed error shrinks. Holding the left side's size fixed rules out 0 = 0.
"""

import bisect
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from boxlab.core.data import Floats

from .effort import Effort
from .lattices import Wholes

_EXACT = 2e-11
_GAP = 3e3  # the loss of any term must raise the error this much, unlike in an approximation


@dataclass(frozen=True)
class Relation:
    """The weighted sum of these columns of `[left, right]` is zero."""

    columns: Wholes
    weights: Floats
    tolerance: float  # of the weights, relatively


def sparse_relation(
    left: Floats, right: Floats, priors: Floats, rounds: int, effort: Effort
) -> Relation | None:
    """`priors` are the variances of the weights."""
    table, split = np.hstack([left, right]), left.shape[1]
    rows, places, sizes = len(table), np.arange(table.shape[1]), np.ones(len(table))
    scaled, side, slack = table * np.sqrt(priors), None, 0.1
    if not np.isfinite(scaled).all():
        return None
    for turn in range(1, rounds + 1):
        effort.spend(70 + rows * len(places) * (0.005 + rows / 12000))
        norms = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        scaled /= norms[:, None]
        sizes *= norms
        is_left = places < split
        side = np.sign(scaled[:, 0]) if side is None else side / norms
        anchor = (side @ scaled) * is_left
        gram = scaled @ scaled.T
        gram.flat[:: rows + 1] += slack
        root, failed = lapack.dpotrf(gram, lower=1)
        if failed or not anchor.any():
            return None
        whitened = lapack.dtrtri(root, lower=1)[0] @ scaled
        weights = anchor - (whitened @ anchor) @ whitened
        relevance = np.einsum("ij,ij->j", whitened, whitened)
        weights *= np.sqrt(rows / abs(weights @ anchor))
        side = scaled @ (weights * is_left)
        if turn % 6 == 0:
            best = np.argsort(-relevance)[: min(rows - 3, 3 * rows // 4)]
            if found := _pruned(table / sizes[:, None], places[best], split, effort):
                return found
        scaled *= np.sqrt(np.abs(weights) / np.sqrt(relevance + 1e-300))
        slack = max(0.15 * slack, 1e-13)
        if rows < (kept := relevance > 1e-7 * relevance.max()).sum() < 0.8 * len(kept):
            scaled, places = scaled[:, kept], places[kept]
    return None


def _fit(table: Floats, columns: Wholes, split: int) -> tuple[float, Floats]:
    """The least angle between the two sides' spans, and the weights that give it."""
    is_left = columns < split
    if is_left.all() or not is_left.any():
        return 1.0, np.zeros(len(columns))
    order, count = np.argsort(is_left, kind="stable"), int((~is_left).sum())
    triangle = np.linalg.qr(table[:, columns[order]], mode="r")
    basis, inner = np.linalg.qr(triangle[:, count:])
    _, angles, axes = np.linalg.svd(basis[count:])
    left = lapack.dtrtrs(inner, axes[-1])[0]
    right = lapack.dtrtrs(triangle[:count, :count], triangle[:count, count:] @ left)[0]
    return float(angles[-1]), np.concatenate([-right, left])[np.argsort(order)]


def _pruned(table: Floats, ranked: Wholes, split: int, effort: Effort) -> Relation | None:
    """The fewest of the ranked columns that are exactly related."""

    def error(columns: Wholes) -> float:
        effort.spend(90 + len(columns) ** 2 / 6)
        return _fit(table, columns, split)[0]

    if not (least := error(ranked)) < _EXACT:
        return None
    limit = min(max(100 * least, 1e-12), _EXACT)
    count = bisect.bisect(range(len(ranked)), False, key=lambda n: error(ranked[:n]) < limit)
    columns, gap = ranked[:count], 1.0
    for column in columns[::-1]:
        if (worse := error(fewer := columns[columns != column])) < _EXACT:
            columns = fewer
        else:
            gap = min(gap, worse)
    least, weights = _fit(table, columns, split)
    if gap < _GAP * max(least, 1e-14):
        return None
    return Relation(columns, weights, float(np.clip(30 * least / gap, 1e-12, 1e-5)))
