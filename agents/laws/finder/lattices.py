"""Small whole-number vectors: the simplest exponents, and relations among measured numbers."""

import heapq
from functools import cache

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats

Wholes = NDArray[np.int64]
# Squares are nearly as common in laws as first powers are.
_COSTS = np.array([0, 1, 1.5, 2.5, 2.9, 4.1, 4.4, 5.6, 5.8, 7.2, 7.4, 8.8, 9])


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
