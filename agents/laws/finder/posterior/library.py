"""Monomials that a new term may be, and thousands of factors made of them, ready to screen."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from boxlab.core.data import Floats

from ..effort import Effort
from ..relations import simplest
from . import kernels as k
from .bases import Bases
from .fits import Table
from .trees import Tree

_MONOMIALS, _FAMILIAR = 700, 30
# Coefficients of laws that hide no constant.
_NATURAL = np.log([1, 2, 0.5, np.pi, 2 * np.pi, np.pi / 180, np.pi / 90, np.pi / 360])
# For a kind and a sign: the share of the monomials that it takes, and its argument's sizes. Those
# are across the monomial's range if there are none, and else at its largest.
_FACTORS: dict[tuple[int, int], tuple[float, tuple[float, ...]]] = {
    (k.SUM, 1): (1.0, ()),
    (k.SUM, -1): (0.4, (0.6, 0.9, 0.99)),
    (k.RISE, -1): (0.3, ()),
    (k.RISE, 1): (0.1, (1, 3, 10)),
    (k.LOGISTIC, 1): (0.1, (3, 8, 20)),
    (k.LOG1P, 1): (0.1, ()),
    (k.LOG, 1): (0.15, ()),
    (k.TANH, 1): (0.1, ()),
    (k.ATAN, 1): (0.1, ()),
    (k.ROOT, 1): (0.05, ()),
    (k.SIN, 1): (0.1, (1.5, 2.5, 3)),
    (k.COS, 1): (0.1, (1.2, 1.5)),
    (k.ACOS, 1): (0.03, (0.9, 0.99)),
    (k.SINH, 1): (0.03, (2, 5, 12)),
    (k.COSH, 1): (0.05, (2, 5, 12)),
}


@lru_cache(maxsize=4)
def _every_monomial(bases: Bases) -> tuple[Floats, Floats]:
    """Rows of weights, and their prior costs."""
    size, eye = bases.size, np.eye(len(bases))
    whole = np.pad(simplest(size, 4000, signed=True)[1:], ((0, 0), (1, len(bases) - size - 1)))
    whole = whole[np.abs(whole).max(axis=1) <= 4]
    beside = np.vstack([0 * eye[:1], eye[1 : size + 1], -eye[1 : size + 1]])[: 1 + 24 * (size < 13)]
    parts = [whole, whole[(whole % 2 == 1).any(axis=1)][:300] / 2]
    for base in range(size + 1, len(bases)):
        powers = (1, -1, 2.5, -2.5, 6, -6) if bases.is_rate[base] else (1, -1, 2, -2)
        parts += [power * eye[base] + beside[: None if abs(power) < 2.2 else 1] for power in powers]
        if bases.each[base - 1].formula.op == "cos":  # the sine is just before it
            parts += [power * (eye[base - 1] - eye[base]) + beside for power in (1, -1)]
    every = np.vstack(parts)
    simple = k.SIMPLE_COSTS[np.searchsorted(k.SIMPLE, every)]
    costs = np.where(bases.is_rate, 1.5, simple) + k.INNER_COST + bases.traits[k.RARITY]
    return every, (costs * (every != 0)).sum(axis=1)


def _relevance(bases: Bases, leaders: Sequence[Tree]) -> Floats:
    """Of each base: about how often these forms use its variable, and use it in an inner term."""
    uses = np.zeros(bases.size)
    for tree in leaders:
        is_used = tree.weights[:, 1:] != 0
        for rows in (is_used, is_used[1:]):
            uses[np.unique(bases.variables[1:][rows.any(axis=0)])] += 0.5
    return np.asarray((0.1 + 0.9 * uses / len(leaders))[bases.variables])


def _familiar(bases: Bases, leaders: Sequence[Tree]) -> Floats:
    """Powers of the monomials that these forms have inside them, the first forms' first."""
    inner = np.vstack([tree.weights[tree.terms[1:]] for tree in leaders])
    inner = np.where(bases.is_rate, inner.round(1), (2 * inner).round() / 2) + 0.0
    inner[:, 0] = 0
    found = dict.fromkeys(
        tuple(power * row + 0.0)
        for row in inner
        if row.any()
        for power in (1, -1, 2, -2, 0.5, -0.5)
    )
    return np.reshape(list(found)[:_FAMILIAR], (-1, len(bases)))


class Library:
    """A draw from the prior, which leans towards the variables and groups of the `leaders`."""

    def __init__(
        self, table: Table, leaders: Sequence[Tree], rng: np.random.Generator, effort: Effort
    ) -> None:
        every, costs = _every_monomial(table.bases)
        irrelevance = (every != 0) @ -np.log(_relevance(table.bases, leaders))
        order = np.argsort(costs + irrelevance - 0.8 * rng.gumbel(size=len(costs)))[:_MONOMIALS]
        familiar = _familiar(table.bases, leaders)
        self.monomials = np.vstack([familiar, every[order]])
        self.monomial_costs = np.r_[np.full(len(familiar), 4.0), (costs + irrelevance / 2)[order]]
        self.logs = self.monomials @ table.logs
        self.signs = signs_of(self.monomials, table)
        parts = [self._exponentials()]
        parts += [self._factors(table, *key, *value) for key, value in _FACTORS.items()]
        entries, columns, signs = (np.concatenate(each) for each in zip(*parts, strict=True))
        kinds, _, places = entries[:, :3].T.astype(int)
        costs = self.monomial_costs[places] + np.array(list(k.KINDS.values()))[kinds]
        costs += k.MINUS_COST * ((kinds == k.SUM) & (entries[:, 1] < 0)) - 2 * (kinds == k.EXP)
        kept = np.flatnonzero((np.abs(columns) < 1e4).all(axis=1))
        kept = kept[np.argsort(costs[kept], kind="stable")]
        # Each factor's kind, sign, monomial and log weight; the cheapest come first.
        self.entries, self.costs = entries[kept], costs[kept].astype(np.float32)
        self.columns = np.ascontiguousarray(columns[kept].T, np.float32)
        self.squared = self.columns**2
        self.factor_signs = signs[kept].astype(np.float32) if table.has_both_signs else None
        effort.spend(3000 + 0.045 * columns.size)

    def _exponentials(self) -> tuple[Floats, Floats, Floats]:
        weights, count = -self.logs.max(axis=1), len(self.logs)
        entries = np.c_[np.full(count, k.EXP), np.ones(count), np.arange(count), weights]
        return entries, self.signs * np.exp(self.logs + weights[:, None]), np.ones(self.logs.shape)

    def _factors(
        self, table: Table, kind: int, sign: int, share: float, sizes: tuple[float, ...]
    ) -> tuple[Floats, Floats, Floats]:
        if table.has_both_signs and kind in (k.SIN, k.COS):  # then they are likely
            share, sizes = 0.7, sizes[:1]
        logs = self.logs[: _FAMILIAR + int(share * _MONOMIALS)]
        low, high = logs.min(axis=1, keepdims=True), logs.max(axis=1, keepdims=True)
        if kind == k.LOG:
            weights = np.c_[np.array([0.2, 1, 3]) - low, -np.array([0.2, 1, 3]) - high]
        elif sizes:
            weights = np.log(sizes) - high
        else:
            weights = 0.5 - low - (high - low + 1) * np.linspace(0, 1, 7 if kind == k.SUM else 4)
        if (kind, sign) in ((k.SUM, -1), (k.SIN, 1), (k.COS, 1), (k.LOG, 1), (k.ACOS, 1)):
            natural = self.monomials[: len(logs)] @ (table.bases.centre / table.bases.scale)
            weights = np.c_[
                weights, natural[:, None] + _NATURAL[: None if kind in (k.SIN, k.COS) else 3]
            ]
        if table.has_both_signs and (kind, sign) in ((k.SUM, -1), (k.LOG, 1)):
            count, ordered = int((table.y[1] < 0).sum()), np.sort(logs, axis=1)
            crossings = ordered[:, [count, -count]] + ordered[:, [count - 1, -count - 1]]
            weights = np.c_[weights, -crossings / 2]
        sums = sign * self.signs[: len(logs), None] * np.exp(logs[:, None] + weights[..., None])
        bases = k.function_of(kind, sums.ravel()).reshape(-1, table.count)
        places = np.arange(len(logs)).repeat(weights.shape[1])
        entries = np.c_[np.full(len(places), kind), np.full(len(places), sign), places]
        return np.c_[entries, weights.ravel()], np.log(np.abs(bases)), np.sign(bases)


def signs_of(monomials: Floats, table: Table) -> Floats:
    """Shaped (monomials, points)."""
    return np.asarray(1 - 2 * (np.rint(monomials) % 2 @ (table.signs < 0) % 2))
