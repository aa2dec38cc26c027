"""Spares a search from scoring every whole number of a long range, where EIG is smooth along it."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space

LONG_RANGE = 128
_GRID = 16
_PEAKS = 3
_ROUGHNESS = 0.3  # the change between neighbours, as a share of that between points of the grid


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
