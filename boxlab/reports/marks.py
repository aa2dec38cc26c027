"""The marks and axes that the pictures of a fit share, for each kind of column."""

from dataclasses import dataclass
from datetime import UTC
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from boxlab.core.data import Column, Floats
from boxlab.data.columns import has_labels, is_ordinal
from boxlab.plotting import COLOURS, log_scale, name_ticks, short

# It starts at its point, and ends above it.
_ARROW = Path(
    np.array([(0, 0), (0, 1), (-0.25, 0.6), (0, 1), (0.25, 0.6)]),
    [Path.MOVETO, Path.LINETO, Path.MOVETO, Path.LINETO, Path.LINETO],
)


def is_stepped(column: Column) -> bool:
    """Whether there is nothing between its values."""
    return has_labels(column) or column.kind == "binary" or column.role == "group"


def is_logarithmic(column: Column, values: Floats) -> bool:
    """Whether a linear axis would squeeze most rows into its first tenth."""
    low, middle, high = np.nanquantile(values, [0, 0.5, 1])
    is_plain = not (is_stepped(column) or column.dates or column.role)
    return bool(is_plain and 0 < 100 * low < high and 10 * middle < high)


def is_stacked(outcome: Column) -> bool:
    """Whether it is drawn as a probability for each label."""
    return outcome.kind == "category" or is_ordinal(outcome)


def is_graded(outcome: Column) -> bool:
    return outcome.kind == "binary" or is_stacked(outcome)


@dataclass(frozen=True, eq=False)
class Axis:
    """Where an input's values go. Those of a stepped one get a slot each, which groups share."""

    grid: Floats
    is_stepped: bool = False
    shift: float = 0.0
    width: float = 0.0

    def place(self, values: Floats) -> Floats:
        if not self.is_stepped:
            return values
        return np.asarray(np.searchsorted(self.grid, values) + self.shift, dtype=float)

    def band(self, axes: Axes, low: Floats, high: Floats, colour: Any, opacity: float) -> Any:
        style: dict[str, Any] = {"color": colour, "alpha": opacity, "linewidth": 0}
        if self.is_stepped:
            return axes.bar(self.place(self.grid), high - low, 0.92 * self.width, low, **style)
        return axes.fill_between(self.grid, low, high, **style)

    def line(self, axes: Axes, values: Floats, **style: Any) -> None:
        where, reach = self.place(self.grid), 0.46 * self.width
        if self.is_stepped:
            axes.hlines(values, where - reach, where + reach, **style)
        else:
            axes.plot(where, values, **style)


def scaled(values: Floats, outcome: Column) -> Floats:
    """A binary outcome goes from 0 to 1, whatever its two values are."""
    if outcome.kind != "binary" or outcome.low is None or outcome.high is None:
        return values
    return (values - outcome.low) / (outcome.high - outcome.low)


def value_text(column: Column, value: float | None) -> str:
    assert value is not None
    return column.levels[int(value)] if has_labels(column) else f"{value:g}"


def chance_text(outcome: Column) -> str:
    return f"{short(outcome.name, 22)} = {short(value_text(outcome, outcome.high), 14)}"


def swatch(colour: str, linewidth: float = 2, **style: Any) -> Line2D:
    return Line2D([], [], color=colour, linewidth=linewidth, **style)


def scatter(
    axes: Axes,
    x: Floats,
    y: Floats,
    colour: str,
    is_test: bool,
    rows: int,
    censored: Floats | None = None,
) -> Any:
    """Held-out rows are hollow, and censored ones have arrows. The more rows, the fainter."""
    size, opacity = (22, 0.85) if rows <= 60 else (12, 0.65) if rows <= 300 else (6, 0.5)
    face = "white" if is_test else colour
    edge = (0.9 if rows <= 300 else 0.5) * is_test
    for side in (1, -1):
        if censored is not None and (own := censored == side).any():
            arrow: Any = Path(np.multiply(_ARROW.vertices, side), _ARROW.codes)
            style: Any = {"alpha": opacity, "edgecolors": colour, "linewidths": 0.8, "zorder": 3}
            axes.scatter(x[own], y[own], 200 + 20 * size, "none", marker=arrow, **style)
    return axes.scatter(
        x, y, size, face, alpha=opacity, edgecolors=colour, linewidths=edge, zorder=3
    )


def label_colours(outcome: Column) -> list[Any]:
    """Ordered labels go from light to dark."""
    count = len(outcome.levels)
    if outcome.kind != "category":
        return list(colormaps["viridis"](np.linspace(0.95, 0.1, count)))
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return list(colormaps["tab20"](np.arange(count) % 20))


def stack(axes: Axes, axis: Axis, draws: Floats, outcome: Column) -> dict[str, object]:
    """The labels' probabilities, one upon another. Gives the legend's entries."""
    entries, below = {}, np.zeros(len(axis.grid))
    for place, colour in enumerate(label_colours(outcome)):
        above = (draws <= (outcome.low or 0) + place).mean(axis=0)
        entries[outcome.levels[place]] = axis.band(axes, below, above, colour, 0.85)
        below = above
    axes.margins(x=0.02 * axis.is_stepped, y=0)
    return entries


def label_input(axes: Axes, column: Column, values: Floats, grid: Floats) -> None:
    name, values = short(column.name, 50), values[~np.isnan(values)]
    if is_stepped(column):
        name_ticks(axes, range(len(grid)), [value_text(column, value) for value in grid])
        if len(grid) < (levels := len(np.unique(values))):
            name += f" (the {len(grid)} commonest of {levels:,})"
    elif column.dates:  # Matplotlib also counts days from 1970
        ticks: Any = AutoDateLocator(UTC, minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks, UTC))  # type: ignore[no-untyped-call]
    elif is_logarithmic(column, values) and grid[0] > 0:
        log_scale(axes.xaxis, grid[-1] / grid[0])
    elif column.kind == "count":
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.set_xlabel(name)


def label_outcome(axes: Axes, outcome: Column, as_chances: bool) -> None:
    if outcome.kind == "binary":
        axes.set_ylabel(f"P({chance_text(outcome)})")
        axes.set_ylim(-0.1, 1.1)
    else:
        axes.set_ylabel(f"P({short(outcome.name, 36)})" if as_chances else short(outcome.name))
        if outcome.kind == "count" and not as_chances:
            axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
