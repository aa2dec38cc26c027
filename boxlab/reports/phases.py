"""Pictures of fitted systems: paths among their readings, and the phase portrait."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from boxlab.core.courses import Courses, Run
from boxlab.core.data import Floats
from boxlab.data.dates import date_text
from boxlab.discovery.dynamics.fit import FittedSystem
from boxlab.plotting import (
    COLOURS,
    FAINT,
    HALF,
    INK,
    PALE,
    Gallery,
    drawn,
    legend_above,
    picture,
    short,
)

Panel = tuple[Callable[[Axes], None], str]

_SHOWN_RUNS, _SHOWN_PAIRS, _RIVALS = 6, 3, 4
_POINTS, _DRAWS = 400, 250
_FAINT_WEIGHT = 0.01


def galleries(models: Sequence[FittedSystem], test: Courses | None) -> dict[str, list[Gallery]]:
    runs = len(models[0].courses.runs)
    some = f" These are the first {_SHOWN_RUNS} of {runs} runs." * (runs > _SHOWN_RUNS)
    held = " Held-out readings are hollow." * bool(test)
    paths = f"The first system's paths, with the 90% band of a reading.{held}{some}"
    portrait = (
        "Each rate against the state: the first system, and dashed, its rivals. Only the "
        "shaded range was measured."
        if len(models[0].courses.states) == 1
        else (
            "The first system's flow, its fitted paths and the readings. A dashed nullcline is "
            "where one rate is 0."
        )
    )
    if len(models[0].courses.variables) > 3 or len(models[0].courses.inputs):
        portrait += " Other variables are held at their medians."
    panels = {paths: _path_panels(models[0], test), portrait: _portraits(models)}
    return {
        "": [Gallery([picture(*each) for each in own], caption) for caption, own in panels.items()]
    }


def overview(models: Sequence[FittedSystem], test: Courses | None) -> Figure:
    panels = [*_path_panels(models[0], test), *_portraits(models)]
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)

    def draw(figure: Figure) -> None:
        for place, (panel, _) in enumerate(panels, start=1):
            panel(figure.add_subplot(rows, columns, place))

    return drawn(draw, (HALF[0] * columns, HALF[1] * rows))


def _dense(run: Run) -> Run:
    times = np.linspace(run.begin, run.times[-1], max(_POINTS, min(2 * len(run.times), 2000)))
    values = np.full((len(times), run.values.shape[1]), np.nan)
    values[0] = run.first_readings
    return replace(run, times=times, values=values)


def _path_panels(model: FittedSystem, test: Courses | None) -> list[Panel]:
    courses, later = model.courses, {run.label: run for run in test.runs} if test else {}
    fitted = {run.label: run for run in courses.runs}
    labels = [*list(fitted)[:_SHOWN_RUNS], *[label for label in later if label not in fitted][:2]]
    which = np.linspace(0, model.draw_count - 1, _DRAWS).astype(np.intp)
    curves = []
    for label in labels:
        run = _dense(
            max(filter(None, [fitted.get(label), later.get(label)]), key=lambda r: r.times[-1])
        )
        paths = model.paths([run], which)
        reach = np.sqrt(np.mean(np.nan_to_num(model.sd(paths, which)) ** 2, axis=0)) * (
            courses.counts > 0
        )
        low, middle, high = np.quantile(np.nan_to_num(paths, nan=1e300), [0.05, 0.5, 0.95], axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            ends = (
                middle - np.hypot(middle - low, 1.645 * reach),
                middle + np.hypot(high - middle, 1.645 * reach),
            )
        curves.append((run.times, *(np.where(abs(e) < 1e100, e, np.nan) for e in (middle, *ends))))

    def draw(place: int, axes: Axes) -> None:
        entries = {}
        for number, (label, (times, middle, low, high)) in enumerate(
            zip(labels, curves, strict=True)
        ):
            colour = COLOURS[number % len(COLOURS)]
            axes.fill_between(
                times, low[:, place], high[:, place], color=colour, alpha=0.15, linewidth=0
            )
            (entries[label],) = axes.plot(times, middle[:, place], color=colour, linewidth=1.4)
            for run, face in ((fitted.get(label), colour), (later.get(label), "white")):
                if run:
                    size = 14 if len(run.times) < 100 else 4
                    axes.scatter(
                        run.times,
                        run.values[:, place],
                        size,
                        face,
                        edgecolors=colour,
                        linewidths=0.7,
                        zorder=3,
                    )
        seen = np.concatenate([each.values[:, place] for each in (courses, test) if each])
        if not np.isnan(seen).all():
            low, high = np.nanmin(seen), np.nanmax(seen)
            axes.set_ylim(np.clip(axes.get_ylim(), 2 * low - high, 2 * high - low).tolist())
        if courses.time.dates:
            ticks = np.linspace(*axes.get_xlim(), 9)[1::3].round()
            axes.set_xticks(ticks, [date_text(tick) for tick in ticks])
        axes.set(xlabel=short(courses.time.name), ylabel=_name(courses, place))
        if len(labels) > 1:
            legend_above(axes, entries, 4)

    return [
        (partial(draw, place), f"The fit of {c.name}") for place, c in enumerate(courses.states)
    ]


def _name(courses: Courses, place: int) -> str:
    return short(courses.states[place].name) + " (hidden)" * (not courses.counts[place])


def _portraits(models: Sequence[FittedSystem]) -> list[Panel]:
    model, courses = models[0], models[0].courses
    runs = list(map(_dense, courses.runs[: 4 * _SHOWN_RUNS]))
    paths = courses.with_runs(runs).by_run(model.paths(runs)[0])
    inputs = np.concatenate([run.inputs_at(run.times) for run in runs])
    every = np.c_[np.concatenate(paths), inputs, np.concatenate([run.times for run in runs])]
    if len(courses.states) == 1:
        return [(partial(_rate_curves, models, every), "The rate against the state")]
    pairs = list(combinations(range(len(courses.states)), 2))[:_SHOWN_PAIRS]
    return [(partial(_flow, model, paths, every, pair), "A phase portrait") for pair in pairs]


def _widened(values: Floats, share: float, count: int) -> Floats:
    low, high = np.nanmin(values), np.nanmax(values)
    margin = share * (high - low or abs(high) or 1)
    return np.linspace(max(low - margin, 0) if low >= 0 else low - margin, high + margin, count)


def _rate_curves(models: Sequence[FittedSystem], every: Floats, axes: Axes) -> None:
    x = np.tile(np.nanmedian(every, axis=0), (200, 1))
    x[:, 0] = _widened(every[:, 0], 0.5, len(x))
    axes.axvspan(
        np.nanmin(every[:, 0]), np.nanmax(every[:, 0]), color=PALE, alpha=0.35, linewidth=0
    )
    axes.axhline(0, color=FAINT, linewidth=0.8)
    entries = {}
    for place, model in enumerate(models[: 1 + _RIVALS]):
        if not place or (model.weight or 0) >= _FAINT_WEIGHT:
            rates = model.system.at(x, model.mode.theta[0])[0][:, 0]
            (entries[f"system {place + 1}"],) = axes.plot(
                x[:, 0],
                rates,
                "--" if place else "-",
                color=COLOURS[place],
                linewidth=1.1 if place else 1.8,
            )
            if not place:
                limits = _widened(np.r_[rates[40:160], 0], 0.6, 2) - [
                    0.1 * np.ptp(rates[40:160]),
                    0,
                ]
    axes.set(
        xlabel=_name(models[0].courses, 0),
        ylabel=f"rate of {_name(models[0].courses, 0)}",
        ylim=limits,
    )
    legend_above(axes, entries, 3)


def _flow(
    model: FittedSystem, paths: Sequence[Floats], every: Floats, pair: tuple[int, int], axes: Axes
) -> None:
    courses, (across, up) = model.courses, pair
    seen = np.r_[every[:, : len(courses.states)], courses.values]
    grid = np.meshgrid(*(_widened(seen[:, place], 0.15, 60) for place in pair))
    x = np.tile(np.nanmedian(every, axis=0), (grid[0].size, 1))
    x[:, across], x[:, up] = grid[0].ravel(), grid[1].ravel()
    rates = np.nan_to_num(model.system.at(x, model.mode.theta[0])[0]).clip(-1e100, 1e100)
    flows = [rates[:, place].reshape(grid[0].shape) for place in pair]
    axes.streamplot(
        grid[0], grid[1], flows[0], flows[1], color=PALE, linewidth=0.7, density=0.8, arrowsize=0.8
    )
    entries = {}
    for place, flow, colour in zip(pair, flows, COLOURS[1:], strict=False):
        if flow.min() < 0 < flow.max():
            axes.contour(*grid, flow, [0], colors=[colour], linewidths=1, linestyles="dashed")
            entries[f"{short(courses.states[place].name, 16)}' = 0"] = Line2D(
                [], [], color=colour, linestyle="--"
            )
    for path in paths:
        axes.plot(path[:, across], path[:, up], color=COLOURS[0], linewidth=1.2)
    size = 10 if len(courses.times) < 200 else 2
    axes.scatter(
        courses.values[:, across], courses.values[:, up], size, INK, linewidths=0, zorder=3
    )
    axes.set(xlabel=_name(courses, across), ylabel=_name(courses, up))
    axes.set(xlim=grid[0][0, [0, -1]], ylim=grid[1][[0, -1], 0])
    if entries:
        legend_above(axes, entries, 2)
