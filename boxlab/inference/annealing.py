"""Bidirectional Monte Carlo: bounds on many log evidences at once, by tempered SMC.

A pilot run fixes each row's temperatures and moves. A fresh run with them gives an unbiased
evidence, whose log is low on average. Another keeps one particle on a path that ends at an exact
posterior draw, and its log is high on average. See Grosse, Ghahramani and Adams (2015).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.posterior import Places
from boxlab.inference.proposals import log_sum, resample_rows, shares_of

_MAX_STAGES = 200
_PARTNERS = 32  # whose differences are a kind of step
_MOVES = "global", "local", "difference", "local", "difference", "local"

# For some of the rows, at their points: at temperature t the log-density is the first + t × second.
Evaluate = Callable[[Places, Floats], tuple[Floats, Floats]]


class Walkers(NamedTuple):
    z: Floats  # (rows, particles, dim)
    log_base: Floats
    log_ratio: Floats

    def take(self, rows: Places) -> "Walkers":
        return Walkers(*(values[rows] for values in self))

    def put(self, places: Any, new: "Walkers") -> None:
        for values, replacement in zip(self, new, strict=True):
            values[places] = replacement

    def descend(self, ancestors: Places) -> "Walkers":
        flat = ancestors + np.arange(len(ancestors))[:, None] * self.z.shape[1]
        return Walkers(*(v.reshape(-1, *v.shape[2:]).take(flat, axis=0) for v in self))


class _Stage(NamedTuple):
    rows: Places  # that have not reached temperature 1 before it
    rise: Floats
    temperature: Floats  # after the rise
    mean: Floats  # of the pilot's particles: (rows, 1, dim)
    root: Floats  # of their covariance
    partners: Floats
    step: Floats  # of local moves, as a share of the root


def anneal(
    evaluate: Evaluate,
    start: Callable[[int], Floats],
    size: int,
    truth: Floats | None,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Walkers]:
    """The low and the high log evidence, and the last particles, of which `truth` is the first.

    `start(size)` draws from the base for every row. Without `truth` the two are alike.
    """

    def fresh(z: Floats) -> Walkers:
        return Walkers(z, *evaluate(np.arange(len(z)), z))

    stages = _pilot(evaluate, fresh(start(size // 2)), rng)
    low, _ = _run(evaluate, fresh(start(size)), stages, None, rng)
    path = (
        None if truth is None else _backwards(evaluate, fresh(truth[:, None].copy()), stages, rng)
    )
    high, last = _run(evaluate, fresh(start(size)), stages, path, rng)
    if truth is None:
        low = high = np.logaddexp(low, high) - np.log(2)
    return low, high, last


def _pilot(evaluate: Evaluate, walkers: Walkers, rng: np.random.Generator) -> list[_Stage]:
    count, size, dim = walkers.z.shape
    rows, temperature, step = np.arange(count), np.zeros(count), np.full(count, 1 / dim**0.5)
    stages: list[_Stage] = []
    while len(rows):
        left = 1 - temperature
        rise = _rise(walkers.log_ratio, left) if len(stages) < _MAX_STAGES else left
        temperature = np.where(rise == left, 1.0, temperature + rise)
        weights = shares_of(rise[:, None] * walkers.log_ratio)
        blend = 0.99 * weights + 0.01 / size  # there may be a single survivor
        mean = blend[:, None] @ walkers.z
        covariance = ((walkers.z - mean) * blend[..., None]).mT @ (walkers.z - mean)
        root = np.linalg.cholesky(covariance * (1 + 1e-13 * np.eye(dim)) + 1e-34 * np.eye(dim))
        walkers = walkers.descend(resample_rows(weights, size, rng.random(len(rows))))
        partners = walkers.z[:, :: size // _PARTNERS].copy()
        stages.append(stage := _Stage(rows, rise, temperature, mean, root.mT, partners, step))
        rate = _move(evaluate, walkers, stage, rng)
        is_open = temperature < 1
        step = np.minimum(step * np.exp(5 * (rate - 0.45)), 2 / dim**0.5)
        rows, temperature, step = rows[is_open], temperature[is_open], step[is_open]
        walkers = walkers.take(np.flatnonzero(is_open))
    return stages


def _backwards(
    evaluate: Evaluate, end: Walkers, stages: list[_Stage], rng: np.random.Generator
) -> list[Walkers]:
    """Where the particle that ends at `end` is before each stage, and after the last."""
    path = [end]
    for stage in reversed(stages):
        before, moving = path[0].take(np.arange(len(end.z))), path[0].take(stage.rows)
        _move(evaluate, moving, stage, rng, -1)
        before.put(stage.rows, moving)
        path.insert(0, before)
    return path


def _run(
    evaluate: Evaluate,
    walkers: Walkers,
    stages: list[_Stage],
    path: list[Walkers] | None,
    rng: np.random.Generator,
) -> tuple[Floats, Walkers]:
    count, size, _ = walkers.z.shape
    log_evidence, first = np.zeros(count), np.s_[:, :1]
    if path:
        walkers.put(first, path[0])
    for number, stage in enumerate(stages):
        now = walkers.take(stage.rows)
        log_weights = stage.rise[:, None] * now.log_ratio
        log_evidence[stage.rows] += log_sum(log_weights, 1) - np.log(size)
        weights, mark = shares_of(log_weights), rng.random(len(stage.rows))
        now = now.descend(resample_rows(weights, size, mark * weights[:, 0] if path else mark))
        _move(evaluate, now, stage, rng)
        if path:
            now.put(first, path[number + 1].take(stage.rows))
        walkers.put(stage.rows, now)
    return log_evidence, walkers


def _rise(log_ratio: Floats, most: Floats) -> Floats:
    """The rise in temperature that leaves half the effective sample size, on a log scale."""
    wanted = np.isfinite(log_ratio).sum(axis=1) / 2

    def is_enough(rise: Floats) -> np.ndarray:
        return np.asarray(1 / np.sum(shares_of(rise[:, None] * log_ratio) ** 2, axis=1) >= wanted)

    low, high = np.full(len(most), -90.0), np.log(most)
    for _ in range(10):
        is_safe = is_enough(np.exp(middle := (low + high) / 2))
        low, high = np.where(is_safe, middle, low), np.where(is_safe, high, middle)
    return np.where(is_enough(most), most, np.exp(low))


def _move(
    evaluate: Evaluate, walkers: Walkers, stage: _Stage, rng: np.random.Generator, order: int = 1
) -> Floats:
    """Metropolis moves, in place. Gives the share of local ones that each row accepted."""
    count, size, dim = walkers.z.shape
    rates, partners = [], stage.partners.reshape(-1, dim)
    offsets = np.arange(count)[:, None] * stage.partners.shape[1]
    for kind in (_MOVES * (1 + dim // 6))[::order]:
        z, correction = walkers.z, 0.0
        uniform = rng.random((count, size, 1), np.float32)
        if kind == "difference":  # whole ones lead from mode to mode
            one, other = partners.take(rng.integers(_PARTNERS, size=(2, count, size)) + offsets, 0)
            z = z + (one - other) * np.where(uniform > 0.85, 1, uniform**2 * (2.5 / dim**0.5))
        elif kind == "local":
            noise = rng.standard_normal(z.shape, np.float32) * np.exp(2.4 * uniform - 1.2)
            z = z + noise @ (stage.step[:, None, None] * stage.root)
        else:  # Crank-Nicolson about the pilot's Gaussian
            white, length = (z - stage.mean) @ np.linalg.inv(stage.root), np.minimum(3 * uniform, 1)
            moved = np.sqrt(1 - length.astype(float) ** 2) * white
            moved += length * rng.standard_normal(z.shape, np.float32)
            z = stage.mean + moved @ stage.root
            correction = np.einsum("ijk,ijk->ij", moved - white, moved + white) / 2
        log_base, log_ratio = evaluate(stage.rows, z)
        log_odds = log_base - walkers.log_base + correction
        log_odds += stage.temperature[:, None] * (log_ratio - walkers.log_ratio)
        accepted = log_odds > -rng.standard_exponential((count, size), np.float32)
        for old, new in zip(walkers, (z, log_base, log_ratio), strict=True):
            old[...] = np.where(accepted[..., None] if new.ndim == 3 else accepted, new, old)
        if kind == "local":
            rates.append(accepted.mean(axis=1))
    return np.asarray(np.mean(rates, axis=0))
