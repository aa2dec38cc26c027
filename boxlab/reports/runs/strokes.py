"""How players, means and intervals are drawn, alike in every figure."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from boxlab.plotting import COLOURS, FAINT, short
from boxlab.reports.runs.intervals import Estimate
from boxlab.reports.runs.measures import Course
from boxlab.runner.rows import INFORMED

GRID = "#e4e7eb"

_MARKERS = "osD^vPX"
_MOST_MARKED_STEPS = 21
_MOST_DOTS = 40  # single seeds beside a mean
_LEGEND_LETTERS = 11.5  # an inch


class Look(NamedTuple):
    """Markers differ too, for print without colour."""

    colour: str
    marker: str
    dashes: Any

    @property
    def point(self) -> dict[str, Any]:
        edge = {"markeredgecolor": "white", "markeredgewidth": 0.5}
        return {"color": self.colour, "marker": self.marker, "markersize": 5.5, **edge}


class Point(NamedTuple):
    estimate: Estimate
    values: Sequence[float] = ()


_BASELINES = {
    f"oracle{INFORMED}": Look("#5b2a86", "o", (0, (4, 2))),
    f"random{INFORMED}": Look(FAINT, "X", (0, (1.2, 1.4))),
}


def looks_of(players: Iterable[str]) -> dict[str, Look]:
    others = [player for player in dict.fromkeys(players) if player not in _BASELINES]
    pairs = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS), strict=False)
    return {player: Look(*next(pairs), "-") for player in others} | _BASELINES


def legend_shape(players: Sequence[str], width: float) -> tuple[int, int]:
    """Its rows and columns."""
    widest = max(len(short(player, 48)) for player in players) + 8
    rows = -(-len(players) // max(1, int(width * _LEGEND_LETTERS * 1.25 // widest)))
    return rows, -(-len(players) // rows)


def add_legend(figure: Figure, looks: Mapping[str, Look], has_lines: bool) -> None:
    handles = [
        Line2D([], [], linestyle=look.dashes if has_lines else "", **look.point)
        for look in looks.values()
    ]
    columns = legend_shape(list(looks), figure.get_figwidth())[1]
    # The labels are set afterwards, since a legend drops those that start with "_".
    shown = figure.legend(
        handles,
        ["-"] * len(handles),
        loc="outside upper center",
        ncols=columns,
        fontsize=10,
        borderpad=0.35,
        borderaxespad=0,
        handlelength=2.4 if has_lines else 1,
        handletextpad=0.5,
    )
    for text, player in zip(shown.get_texts(), looks, strict=True):
        text.set_text(short(player, 48))


def draw_course(axes: Axes, course: Course, look: Look) -> None:
    """A band for the interval. With too few seeds for one, a thin line for each."""
    means = np.array([found.mean for found in course.estimates])
    low, high = np.transpose([_ends(found) for found in course.estimates])
    if len(course.steps) == 1:
        axes.vlines(course.steps, low, high, color=look.colour, linewidth=1.4)
    elif any(found.low is not None for found in course.estimates):
        axes.fill_between(course.steps, low, high, color=look.colour, alpha=0.14, linewidth=0)
    elif 1 < len(course.values) <= _MOST_DOTS:
        axes.plot(course.steps, course.values.T, color=look.colour, alpha=0.3, linewidth=0.6)
    every = max(1, len(means) // 10) if len(means) > _MOST_MARKED_STEPS else 1
    line = {"linestyle": look.dashes, "linewidth": 1.6, "markevery": every, "zorder": 3}
    axes.plot(course.steps, means, clip_on=False, **line, **look.point)


def draw_points(
    axes: Axes,
    places: Sequence[str],
    series: Mapping[str, Mapping[str, Point]],
    looks: Mapping[str, Look],
    upright: bool = False,
) -> None:
    """Each series' mean and interval at each named place, which run across if `upright`."""
    order = 1 if upright else -1
    for rank, (name, points) in enumerate(series.items()):
        look, spots = looks[name], []
        for place, point in points.items():
            beside = [other for other in series if place in series[other]]
            gap = min(0.24, 0.7 / len(beside))
            spots.append(places.index(place) + gap * (beside.index(name) - (len(beside) - 1) / 2))
            if 1 < len(point.values) <= _MOST_DOTS:
                dots = ([spots[-1]] * len(point.values), point.values)[::order]
                axes.plot(
                    *dots, ".", color=look.colour, alpha=0.35, markersize=5, markeredgewidth=0
                )
        if points:
            low, high = np.transpose([_ends(point.estimate) for point in points.values()])
            bars = axes.vlines if upright else axes.hlines
            bars(spots, low, high, color=look.colour, linewidth=1.4)
            means = (spots, [point.estimate.mean for point in points.values()])[::order]
            axes.plot(*means, linestyle="", clip_on=False, zorder=3 + rank / 100, **look.point)
    named, measured = (axes.xaxis, axes.yaxis)[::order]
    named.set_ticks(range(len(places)), [short(place, 52) for place in places])
    named.set_tick_params(length=0, pad=7)
    (axes.set_xlim if upright else axes.set_ylim)(*(-0.6, len(places) - 0.4)[::order])
    tidy_scale(measured)


def tidy_scale(axis: Axis) -> None:
    axis.grid(color=GRID, linewidth=0.6)
    axis.axes.set_axisbelow(True)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(FuncFormatter(_tick))


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: _tick(100 * value) + "%"))


def log_if_wide(axes: Axes, values: Sequence[float]) -> None:
    """Errors often fall by orders of magnitude."""
    if min(values) > 0 and (ratio := max(values) / min(values)) > 12:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if ratio < 300 else (1,), numticks=8))
        axes.yaxis.set_major_formatter(FuncFormatter(_tick))
        axes.yaxis.set_minor_formatter(NullFormatter())


def squeeze_if_wide(axes: Axes) -> None:
    """For z, of which all that matters most lies near 0."""
    if 4 < axes.get_xlim()[1] < 1e100:
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter(FuncFormatter(_tick))
        axes.set_xlabel(f"{axes.get_xlabel()} (log scale beyond ±1)")


def _tick(value: float, _: object = None) -> str:
    return f"{value:z.6g}".replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def _ends(found: Estimate) -> tuple[float, float]:
    is_open = found.low is None or found.high is None
    return (found.mean, found.mean) if is_open else (found.low or 0, found.high or 0)
