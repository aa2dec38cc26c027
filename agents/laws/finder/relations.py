"""Sparse exact relations among far more columns than rows, and small whole-number vectors.

A relation is `left @ a = right @ b`. Sparse Bayesian learning ranks the columns: each has a prior
variance, and MacKay's rule updates those as the allowed error shrinks. Holding the left side's size
fixed rules out 0 = 0.
"""

import bisect
import heapq
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from boxlab.core.data import Floats

from .effort import Effort

Wholes = NDArray[np.int64]
# Squares are nearly as common in laws as first powers are.
_COSTS = np.array([0, 1, 1.5, 2.5, 2.9, 4.1, 4.4, 5.6, 5.8, 7.2, 7.4, 8.8, 9])

_EXACT = 2e-11
_GAP = 3e3  # the loss of any term must raise the error this much, unlike in an approximation


def cost_of(exponents: Wholes) -> Floats:
    return np.asarray(_COSTS[np.abs(exponents)].sum(axis=-1))


@cache
def simplest(size: int, count: int, signed: bool = False) -> Wholes:
    """The first `count` vectors of exponents, from zero upwards by cost."""
    costs, found = _COSTS.tolist(), list[tuple[int, ...]]()
    queue: list[tuple[float, tuple[int, ...], int]] = [(0.0, (0,) * size, 0)]
    while queue and len(found) < count:
        cost, vector, last = heapq.heappop(queue)
        found.append(vector)
        for place in range(last, size):
            old = vector[place]
            for new in [old + (1 if old > 0 else -1)] if old else (1, -1)[: 1 + signed]:
                if abs(new) < len(costs):
                    grown = (*vector[:place], new, *vector[place + 1 :])
                    heapq.heappush(queue, (cost + costs[abs(new)] - costs[abs(old)], grown, place))
    return np.array(found, np.int64).reshape(len(found), size)


def directions(size: int, count: int) -> Wholes:
    """The simplest signed vectors, without zero and with one of each opposite pair."""
    vectors = simplest(size, 2 * count + 1, signed=True)[1:]
    leads = vectors[np.arange(len(vectors)), (vectors != 0).argmax(axis=1)]
    return np.asarray(vectors[leads > 0])


def near_relations(rows: Floats) -> Wholes:
    """A basis of short vectors `a` with `rows @ a` small, by Lenstra-Lenstra-Lovász reduction."""
    size = rows.shape[1]
    basis, place = np.vstack([np.eye(size), rows]), 1
    for _ in range(200 * size**2):
        if place >= size:
            break
        triangle = np.asarray(np.linalg.qr(basis[:, : place + 1], mode="r"))
        for earlier in reversed(range(place)):
            if multiple := np.round(triangle[earlier, place] / triangle[earlier, earlier]):
                basis[:, place] -= multiple * basis[:, earlier]
                triangle[:, place] -= multiple * triangle[:, earlier]
        if np.sum(triangle[place - 1 :, place] ** 2) < 0.9 * triangle[place - 1, place - 1] ** 2:
            basis[:, [place - 1, place]] = basis[:, [place, place - 1]]
            place = max(place - 1, 1)
        else:
            place += 1
    return np.asarray(basis[:size].T.round(), np.int64)


def monomials(table: Floats, exponents: Wholes) -> Floats:
    """A column for each row of exponents on the table's columns."""
    low, high = int(exponents.min()), int(exponents.max())
    powers = table.T[:, :, None] ** np.arange(low, high + 1)
    return np.asarray(np.prod([powers[k][:, e - low] for k, e in enumerate(exponents.T)], axis=0))


@dataclass(frozen=True)
class Relation:
    """The weighted sum of these columns of `[left, right]` is zero."""

    columns: Wholes
    weights: Floats
    tolerance: float  # of the weights, relatively


def sparse_relation(
    left: Floats, right: Floats, priors: Floats, rows: int, effort: Effort
) -> Relation | None:
    """`priors` are the weights' variances. The last `rows` rows rank, and all rows decide."""
    table, split = np.hstack([left, right]), left.shape[1]
    table = table * np.sqrt(priors)
    if not np.isfinite(table).all():
        return None
    rows, places, growth = min(rows, len(table)), np.arange(len(priors)), np.ones(len(priors))
    scaled, side, slack = table[-rows:].copy(), None, 0.1
    for turn in range(1, 11 if rows < 40 else 16):
        effort.spend(130 + rows * len(places) * (0.008 + rows / 8000))
        norms = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        scaled /= norms[:, None]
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
        if turn % 5 == 0:
            best = np.argsort(-relevance)[: min(len(table) - 3, 2 * rows // 3)]
            sizes = np.linalg.norm(table[:, places[best]] * growth[places[best]], axis=1)
            if found := _pruned(table / sizes[:, None], places[best], split, effort):
                return replace(found, weights=found.weights * np.sqrt(priors[found.columns]))
        change = np.sqrt(np.abs(weights) / np.sqrt(relevance + 1e-300))
        scaled *= change
        growth[places] *= change
        slack = max(0.1 * slack, 1e-13)
        if rows < (kept := relevance > 1e-7 * relevance.max()).sum() < 0.8 * len(kept):
            scaled, places = scaled[:, kept], places[kept]
    return None


def dense_relation(left: Floats, right: Floats, costs: Floats, effort: Effort) -> Relation | None:
    """Among the cheapest columns. Where all look alike, as in one variable, ranking fails."""
    table = np.hstack([left, right])
    if not np.isfinite(table).all():
        return None
    ranked = np.argsort(costs, kind="stable")[: min(len(table) - 5, 44)]
    scales = np.median(np.abs(table[:, ranked]), axis=0) + 1e-300
    sizes = np.linalg.norm(table[:, ranked] / scales, axis=1)
    return _pruned(table / sizes[:, None], ranked, left.shape[1], effort)


def _fit(table: Floats, columns: Wholes, split: int) -> tuple[float, Floats]:
    """The least angle between the two sides' spans, and the weights that give it."""
    is_left = columns < split
    if is_left.all() or not is_left.any():
        return 1.0, np.zeros(len(columns))
    order, count = np.argsort(is_left, kind="stable"), int((~is_left).sum())
    triangle = np.asarray(np.linalg.qr(table[:, columns[order]], mode="r"))
    basis, inner = np.linalg.qr(triangle[:, count:])
    _, angles, axes = np.linalg.svd(basis[count:])
    left = lapack.dtrtrs(inner, axes[-1])[0]
    right = lapack.dtrtrs(triangle[:count, :count], triangle[:count, count:] @ left)[0]
    return float(angles[-1]), np.concatenate([-right, left])[np.argsort(order)]


def _pruned(table: Floats, ranked: Wholes, split: int, effort: Effort) -> Relation | None:
    """The fewest of the ranked columns that are exactly related."""

    def error(columns: Wholes) -> float:
        effort.spend(200 + len(columns) ** 2 / 2)
        return _fit(table, columns, split)[0]

    if not (least := error(ranked)) < _EXACT:
        return None
    limit = min(max(100 * least, 1e-12), _EXACT)
    count = bisect.bisect(range(len(ranked)), False, key=lambda n: error(ranked[:n]) < limit)
    columns, gap = ranked[:count], 1.0
    if error(columns[:-1]) < 100 * error(columns):  # it crept below the limit
        return None
    for column in columns[::-1]:
        if (worse := error(fewer := columns[columns != column])) < _EXACT:
            columns = fewer
        elif (gap := min(gap, worse)) < _GAP * 1e-14:
            return None
    least, weights = _fit(table, columns, split)
    if not (gap > _GAP * max(least, 1e-14) and np.isfinite(weights).all() and weights.all()):
        return None
    return Relation(columns, weights, float(np.clip(30 * least / gap, 1e-12, 1e-5)))
