"""Finds the design with the highest score: candidates first, then local refinement."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.errors import InputError

Score = Callable[[Sequence[Design], bool], Floats]  # of designs, roughly or not

LONG_RANGE = 128
_GRID = 16
_PEAKS = 3
_ROUGHNESS = 0.3  # the change between neighbours, as a share of that between points of the grid


def search(
    space: Space,
    score: Score,
    draws: Iterable[Floats],
    effort: int,
    seed: int,
    candidates: Sequence[Design] | None = None,
) -> list[Design]:
    """Every design that was tried, best first. The cost grows in proportion to `effort`."""
    designs = explore(space, score, draws, effort, seed, candidates)
    finalists, rest = designs[: 4 + 2 * effort], designs[4 + 2 * effort :]
    return [finalists[i] for i in _ranking(score(finalists, False))] + rest


def explore(
    space: Space,
    score: Score,
    draws: Iterable[Floats],
    effort: int,
    seed: int,
    candidates: Sequence[Design] | None = None,
) -> list[Design]:
    """The designs by their rough scores, best first.

    `draws` of the latents give extra starting points, if they are shaped like designs. The best
    place to measure is often where a source or a threshold may be, on a peak too narrow to hit.
    """
    designs = space.choices() if candidates is None else list(candidates)
    if designs is None:
        rng = np.random.default_rng(seed)
        size = {1: 32, 2: 128}.get(space.dim, 256) * effort
        thinned = (space.to_unit(values[:: len(values) // 64]) for values in draws)
        hints = rng.permutation(np.vstack([np.empty((0, space.dim)), *thinned]))[: size // 4]
        starts = np.vstack([space.starting_points(size, rng), hints])
        rounds = {1: 2, 2: 5}.get(space.dim, 10) + effort.bit_length()
        designs, scores = _evolve(space, score, starts, rounds, size // 4, rng)
    else:
        scores = score(designs, True) if designs else np.empty(0)
    ranked = (designs[i] for i in _ranking(scores))
    best = {space.format(design): design for design in ranked if space.allows(design)}
    if not best:
        raise InputError("No design that was tried is allowed. Loosen the constraint.")
    return list(best.values())


def _ranking(scores: Floats) -> list[int]:
    """Undefined scores come last."""
    return list(np.argsort(-scores, kind="stable"))


def _evolve(
    space: Space, score: Score, points: Floats, rounds: int, brood: int, rng: np.random.Generator
) -> tuple[list[Design], Floats]:
    """Scatter new points of the unit cube round the best ones so far, at many scales."""

    def try_out(points: Floats) -> tuple[list[Design], Floats]:
        designs = [space.from_unit(point) for point in points]
        allowed = np.flatnonzero([space.allows(design) for design in designs])
        scores = np.full(len(designs), -np.inf)
        if allowed.size:
            scores[allowed] = score([designs[i] for i in allowed], True)
        return designs, np.where(np.isnan(scores), -np.inf, scores)

    designs, scores = try_out(points)
    for done in range(rounds):
        # Points that give one design count once, or they would crowd out all the others.
        _, distinct = np.unique(-scores, return_index=True)
        elite = distinct[: max(4, int(brood / 2 * 0.8**done))]
        parents, one, other = points[rng.choice(elite, (3, brood))]
        moved = rng.random(parents.shape) < 2 / space.dim
        scatter = 10 ** rng.uniform(-3, -0.3, (brood, 1)) * moved * rng.normal(size=parents.shape)
        scatter *= space.step_sizes(parents)
        # The line between two good points tends to follow a ridge, where a blind step falls off.
        along = (one - other) * rng.random((brood, 1)) + scatter / 10
        children = np.clip(parents + np.where(rng.random((brood, 1)) < 0.4, along, scatter), 0, 1)
        offspring, new_scores = try_out(children)
        points, scores = np.vstack([points, children]), np.concatenate([scores, new_scores])
        designs += offspring
    return designs, scores


def promising(space: Space, score: Callable[[Sequence[Design]], Floats]) -> list[Design] | None:
    """A coarse grid of designs, and more round its peaks. None if all should be tried.

    They should where neighbours differ about as much as distant values, as when the numbers
    only name items.
    """
    if not (designs := space.choices()):
        return None
    points = np.array([space.inputs(design) for design in designs])
    along = int(np.argmax([len(np.unique(values)) for values in points.T]))
    values, places = np.unique(points[:, along], return_inverse=True)
    if len(values) < LONG_RANGE or space.columns[along].kind == "category":
        return None
    heights = np.full(len(values), np.nan)  # the best score at each value that was tried

    def try_out(wanted: NDArray[np.intp]) -> None:
        rows = np.flatnonzero(np.isin(places, wanted) & np.isnan(heights[places]))
        if len(rows):
            scores = np.nan_to_num(score([designs[row] for row in rows]), nan=-np.inf)
            np.fmax.at(heights, places[rows], scores)

    even = np.linspace(0, len(values) - 2, _GRID).astype(np.intp)
    probes = even[::3]
    try_out(np.concatenate([even, probes + 1, [2, 4, len(values) - 1]]))
    with np.errstate(all="ignore"):
        near = np.median(np.abs(heights[probes + 1] - heights[probes]))
        if not near <= _ROUGHNESS * np.median(np.abs(np.diff(heights[even]))):
            return None
    for _ in range(len(values).bit_length()):
        tried = np.flatnonzero(~np.isnan(heights))
        around = np.pad(heights[tried], 1, constant_values=-np.inf)
        peaks = np.flatnonzero((heights[tried] >= around[:-2]) & (heights[tried] >= around[2:]))
        peaks = peaks[np.argsort(-heights[tried[peaks]], kind="stable")[:_PEAKS]]
        sides = np.clip([peaks - 1, peaks + 1], 0, len(tried) - 1)
        try_out(((tried[sides] + tried[peaks]) // 2).ravel())
    return [designs[row] for row in np.flatnonzero(~np.isnan(heights[places]))]
