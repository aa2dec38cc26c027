"""Finds the design with the highest score: candidates first, then local refinement."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import qmc

from boxlab.core.data import Floats
from boxlab.core.spaces import Design, Space

_FINALISTS = 6


def finalists(
    space: Space, score: Callable[[Sequence[Design]], Floats], effort: int, seed: int
) -> list[Design]:
    """The few best designs by a quick score. The cost grows in proportion to `effort`."""
    designs = space.choices()
    if designs is not None:
        scores = score(designs)
    else:
        designs, scores = _evolve(space, score, effort, np.random.default_rng(seed))
    ranked = {space.format(designs[i]): designs[i] for i in np.argsort(-scores, kind="stable")}
    return list(ranked.values())[: _FINALISTS * effort]


def _evolve(
    space: Space, score: Callable[[Sequence[Design]], Floats], effort: int, rng: np.random.Generator
) -> tuple[list[Design], Floats]:
    """Cover the unit cube, then scatter new points round the best ones, at many scales."""
    size = {1: 32, 2: 128}.get(space.dim, 256) * effort
    points = qmc.Sobol(space.dim, rng=rng).random_base2(int(np.ceil(np.log2(size))))
    designs = [space.from_unit(point) for point in points]
    scores = score(designs)
    rounds = min(space.dim, 3) + effort.bit_length()
    for done in range(rounds):
        elite = np.argsort(-scores)[: max(2, size // 8 >> done)]
        parents = points[rng.choice(elite, size // 4)]
        step = 10 ** rng.uniform(-2.7, -0.5, (len(parents), 1))
        moved = rng.random(parents.shape) < 3 / space.dim
        children = np.clip(parents + step * moved * rng.standard_normal(parents.shape), 0, 1)
        offspring = [space.from_unit(point) for point in children]
        points, scores = np.vstack([points, children]), np.concatenate([scores, score(offspring)])
        designs += offspring
    return designs, scores
