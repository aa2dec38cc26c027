"""EIG over the design space, as a record keeps it: a by-product of the search for regret."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space

_POINTS, _MOST_CHOICES = 40, 128  # along one axis
_CELLS = 16  # along each of two
_QUANTILES = 21


class EigCurve:
    """Watches a search. Its first batch is spread over the whole space, and the rest are not."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._batches: list[tuple[Sequence[Design], Floats]] = []

    def watch(self, designs: Sequence[Design], gains: Floats) -> None:
        self._batches.append((designs, np.asarray(gains)))

    def summary(self) -> dict[str, Any] | None:
        """`axes` maps names to values, and `eig` is over their grid.

        Unless a design is one or two numbers there are no axes, and `eig` holds even quantiles.
        """
        if not self._batches or not np.isfinite(self._batches[0][1]).any():
            return None
        spread, first = self._batches[0]
        example = self._space.named(spread[0]) if self._space.dim <= 2 else {}
        if len(example) not in (1, 2) or not self._are_numbers(spread):
            shares = np.linspace(0, 1, _QUANTILES)
            return {"axes": {}, "eig": _rounded(np.quantile(first[np.isfinite(first)], shares))}
        points = np.array([self._numbers(d) for batch, _ in self._batches for d in batch], float)
        gains = np.concatenate([gains for _, gains in self._batches])
        is_known = np.isfinite(gains)
        points, gains = points[is_known], gains[is_known]
        if len(example) == 1:
            axes, eig = _line(points[:, 0], gains, int(np.isfinite(first).sum()))
        else:
            axes, eig = _map(points, gains)
        return {"axes": dict(zip(example, map(_short, axes), strict=True)), "eig": eig}

    def _numbers(self, design: Design) -> list[Any]:
        return list(self._space.named(design).values())

    def _are_numbers(self, designs: Sequence[Design]) -> bool:
        return all(isinstance(part, int | float) for d in designs for part in self._numbers(d))


def _line(values: Floats, gains: Floats, spread: int) -> tuple[list[Floats], list[Any]]:
    """Evenly among the first `spread` values, and the best of all."""
    _, kept = np.unique(values[:spread], return_index=True)
    if len(kept) > (_MOST_CHOICES if np.all(values % 1 == 0) else _POINTS):
        kept = kept[np.linspace(0, len(kept) - 1, _POINTS).round().astype(int)]
    kept = np.append(kept, gains.argmax())
    axis, places = np.unique(values[kept], return_index=True)
    return [axis], _rounded(gains[kept[places]])


def _map(points: Floats, gains: Floats) -> tuple[list[Floats], list[Any]]:
    """The best that was found in each cell, since a peak can be narrower than one."""
    axes, is_listed = [], True
    for values in points.T:
        edges = np.linspace(values.min(), values.max(), _CELLS + 1)
        is_listed &= (is_few := len(distinct := np.unique(values)) <= _CELLS)
        axes.append(distinct if is_few else (edges[1:] + edges[:-1]) / 2)
    cells = [np.abs(v[:, None] - axis).argmin(1) for v, axis in zip(points.T, axes, strict=True)]
    grid = np.full([len(axis) for axis in axes], np.nan)
    np.fmax.at(grid, tuple(cells), gains)
    if not is_listed:  # a lone gap is one that the search skipped, and not a forbidden design
        padded = np.pad(grid, 1, constant_values=np.nan)
        around = np.array(
            [padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]]
        )
        is_lone = np.isnan(grid) & (np.isnan(around).sum(axis=0) <= 1)
        grid[is_lone] = np.nanmean(around[:, is_lone], axis=0)
    return axes, [_rounded(row) for row in grid]


def _short(values: Floats) -> list[float]:
    return [int(value) if value % 1 == 0 else float(f"{value:.5g}") for value in values]


def _rounded(gains: Floats) -> list[float | None]:
    return [None if np.isnan(gain) else float(f"{gain:.3g}") for gain in gains]
