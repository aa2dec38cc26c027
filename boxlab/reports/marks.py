"""The parts of a panel that shows an outcome against an input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from boxlab.core.data import Column, Floats
from boxlab.data.columns import has_labels, is_ordinal
from boxlab.plotting import short
from boxlab.reports.slices import is_logarithmic, is_stepped


@dataclass(frozen=True, eq=False)
class Axis:
    """Where an input's values go. Those of a stepped one get a slot each, which groups share."""

    grid: Floats
    is_stepped: bool
    shift: float
    width: float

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


def is_graded(outcome: Column) -> bool:
    return outcome.kind == "binary" or is_ordinal(outcome)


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


def scatter(axes: Axes, x: Floats, y: Floats, colour: str, is_test: bool, rows: int) -> Any:
    """Held-out rows are hollow. The more rows, the smaller and fainter."""
    size, opacity = (22, 0.85) if rows <= 60 else (12, 0.65) if rows <= 300 else (6, 0.5)
    face = "white" if is_test else colour
    edge = (0.9 if rows <= 300 else 0.5) * is_test
    return axes.scatter(
        x, y, size, face, alpha=opacity, edgecolors=colour, linewidths=edge, zorder=3
    )


def stack(axes: Axes, axis: Axis, draws: Floats, outcome: Column) -> dict[str, object]:
    """An ordinal outcome's probabilities, one upon another. Gives the legend's entries."""
    colours = colormaps["viridis"](np.linspace(0.95, 0.1, len(outcome.levels)))
    entries, below = {}, np.zeros(len(axis.grid))
    for place, (label, colour) in enumerate(zip(outcome.levels, colours, strict=True)):
        above = (draws <= (outcome.low or 0) + place).mean(axis=0)
        entries[label] = axis.band(axes, below, above, colour, 0.85)
        below = above
    axes.margins(x=0.02 * axis.is_stepped, y=0)
    return entries


def label_input(axes: Axes, column: Column, values: Floats, grid: Floats) -> None:
    name = short(column.name, 50)
    if is_stepped(column):
        ticks = [short(value_text(column, value), 14) for value in grid]
        room = 11 * axes.get_figure(root=True).get_figwidth()  # type: ignore[union-attr]
        is_crowded = len(ticks) * (1 + max(map(len, ticks))) > room
        size = 7 if len(ticks) > room / 2.5 else None
        axes.set_xticks(range(len(ticks)), ticks, rotation=90 * is_crowded, fontsize=size)
        if len(grid) < (levels := len(np.unique(values))):
            name += f" (the {len(grid)} commonest of {levels:,})"
    elif is_logarithmic(column, values) and grid[0] > 0:
        axes.set_xscale("log")
        # Its own ticks are mathtext, which is turned off.
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif column.kind == "count":
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    axes.set_xlabel(name)


def label_outcome(axes: Axes, outcome: Column, is_stacked: bool) -> None:
    if outcome.kind == "binary":
        axes.set_ylabel(f"P({chance_text(outcome)})")
        axes.set_ylim(-0.1, 1.1)
    else:
        axes.set_ylabel(f"P({short(outcome.name, 36)})" if is_stacked else short(outcome.name))
        if outcome.kind == "count" and not is_stacked:
            axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
