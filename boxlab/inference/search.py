"""Finds the design with the highest score: candidates first, then local refinement."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.spaces import Design, Space

Score = Callable[[Sequence[Design]], Floats]


def finalists(
    space: Space, score: Score, draws: Iterable[Floats], effort: int, seed: int
) -> list[Design]:
    """The few best designs by a quick score. The cost grows in proportion to `effort`.

    `draws` of the latents give extra starting points, if they are shaped like designs. The best
    place to measure is often where a source or a threshold may be, on a peak too narrow to hit.
    """
    designs = space.choices()
    if designs is not None:
        scores = score(designs)
    else:
        rng = np.random.default_rng(seed)
        size = {1: 32, 2: 128}.get(space.dim, 256) * effort
        hints = np.vstack([np.empty((0, space.dim)), *map(space.to_unit, draws)])
        starts = [space.starting_points(size, rng), rng.permutation(hints)[: size // 4]]
        rounds = {1: 2, 2: 5}.get(space.dim, 10) + effort.bit_length()
        designs, scores = _evolve(space, score, np.vstack(starts), rounds, size // 4, rng)
    ranked = {space.format(designs[i]): designs[i] for i in np.argsort(-scores, kind="stable")}
    return list(ranked.values())[: 4 + 2 * effort]


def _evolve(
    space: Space, score: Score, points: Floats, rounds: int, brood: int, rng: np.random.Generator
) -> tuple[list[Design], Floats]:
    """Scatter new points of the unit cube round the best ones so far, at many scales."""
    designs = [space.from_unit(point) for point in points]
    scores = score(designs)
    for done in range(rounds):
        # Points that give one design count once, or they would crowd out all the others.
        _, distinct = np.unique(-scores, return_index=True)
        elite = distinct[: max(4, int(brood / 2 * 0.8**done))]
        parents, one, other = points[rng.choice(elite, (3, brood))]
        moved = rng.random(parents.shape) < 2 / space.dim
        scatter = 10 ** rng.uniform(-3, -0.3, (brood, 1)) * moved * rng.normal(size=parents.shape)
        # The line between two good points tends to follow a ridge, where a blind step falls off.
        along = (one - other) * rng.random((brood, 1)) + scatter / 10
        children = np.clip(parents + np.where(rng.random((brood, 1)) < 0.4, along, scatter), 0, 1)
        offspring = [space.from_unit(point) for point in children]
        points, scores = np.vstack([points, children]), np.concatenate([scores, score(offspring)])
        designs += offspring
    return designs, scores
