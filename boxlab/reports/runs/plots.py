"""A report's figures. Each is as wide as a paper's text, or half that, and drawn only on demand."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from boxlab.plotting import (
    COLOURS,
    FAINT,
    GRID,
    HALF,
    WIDE,
    drawn,
    legend,
    log_scale,
    short,
    tick_text,
)
from boxlab.reports.runs.chapter import (
    FEWEST_UNITS,
    Chapter,
    LearningCurve,
    Mean,
    Measured,
    across_levels,
    is_of_laws,
    pair_name,
)
from boxlab.runner.scores import INFORMED
from boxlab.suites.challenges.problems import natural_order

_MARKERS = "osD^vPX"
_MOST_MARKED_STEPS = 21
_MOST_DOTS = 40  # single seeds beside a mean
_LEGEND_LETTERS = 11.5  # an inch


class Style(NamedTuple):
    """Markers differ too, for print without colour."""

    colour: str
    marker: str
    dashes: Any

    @property
    def point(self) -> dict[str, Any]:
        edge = {"markeredgecolor": "white", "markeredgewidth": 0.5}
        return {"color": self.colour, "marker": self.marker, "markersize": 5.5, **edge}


class Point(NamedTuple):
    estimate: Mean
    values: Sequence[float] = ()


_BASELINES = {
    f"oracle{INFORMED}": Style("#5b2a86", "o", (0, (4, 2))),
    f"random{INFORMED}": Style(FAINT, "X", (0, (1.2, 1.4))),
}


def styles_of(players: Iterable[str]) -> dict[str, Style]:
    others = [player for player in dict.fromkeys(players) if player not in _BASELINES]
    pairs = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS), strict=False)
    return {player: Style(*next(pairs), "-") for player in others} | _BASELINES


def legend_shape(players: Sequence[str], width: float) -> tuple[int, int]:
    """Its rows and columns."""
    widest = max(len(short(player, 48)) for player in players) + 8
    rows = -(-len(players) // max(1, int(width * _LEGEND_LETTERS * 1.25 // widest)))
    return rows, -(-len(players) // rows)


def add_legend(figure: Figure, styles: Mapping[str, Style], has_lines: bool) -> None:
    handles = {
        player: Line2D([], [], linestyle=style.dashes if has_lines else "", **style.point)
        for player, style in styles.items()
    }
    columns = legend_shape(list(styles), figure.get_figwidth())[1]
    spacing = {"borderpad": 0.35, "borderaxespad": 0, "handletextpad": 0.5, "fontsize": 10}
    spacing["handlelength"] = 2.4 if has_lines else 1
    legend(figure, handles, 48, loc="outside upper center", ncols=columns, **spacing)


def draw_curve(axes: Axes, curve: LearningCurve, style: Style) -> None:
    """A band for the interval. With too few seeds for one, a thin line for each."""
    means = np.array([found.mean for found in curve.estimates])
    low, high = np.transpose([_ends(found) for found in curve.estimates])
    if len(curve.steps) == 1:
        axes.vlines(curve.steps, low, high, color=style.colour, linewidth=1.4)
    elif any(found.low is not None for found in curve.estimates):
        axes.fill_between(curve.steps, low, high, color=style.colour, alpha=0.14, linewidth=0)
    elif 1 < len(curve.values) <= _MOST_DOTS:
        axes.plot(curve.steps, curve.values.T, color=style.colour, alpha=0.3, linewidth=0.6)
    every = max(1, len(means) // 10) if len(means) > _MOST_MARKED_STEPS else 1
    line = {"linestyle": style.dashes, "linewidth": 1.6, "markevery": every, "zorder": 3}
    axes.plot(curve.steps, means, clip_on=False, **line, **style.point)


def draw_points(
    axes: Axes,
    places: Sequence[str],
    series: Mapping[str, Mapping[str, Point]],
    styles: Mapping[str, Style],
    upright: bool = False,
) -> None:
    """Each series' mean and interval at each named place, which run across if `upright`."""
    order = 1 if upright else -1
    for rank, (name, points) in enumerate(series.items()):
        style, spots = styles[name], []
        for place, point in points.items():
            beside = [other for other in series if place in series[other]]
            gap = min(0.24, 0.7 / len(beside))
            spots.append(places.index(place) + gap * (beside.index(name) - (len(beside) - 1) / 2))
            if 1 < len(point.values) <= _MOST_DOTS:
                dots = ([spots[-1]] * len(point.values), point.values)[::order]
                axes.plot(
                    *dots, ".", color=style.colour, alpha=0.35, markersize=5, markeredgewidth=0
                )
        if points:
            low, high = np.transpose([_ends(point.estimate) for point in points.values()])
            bars = axes.vlines if upright else axes.hlines
            bars(spots, low, high, color=style.colour, linewidth=1.4)
            means = (spots, [point.estimate.mean for point in points.values()])[::order]
            axes.plot(*means, linestyle="", clip_on=False, zorder=3 + rank / 100, **style.point)
    named, measured = (axes.xaxis, axes.yaxis)[::order]
    named.set_ticks(range(len(places)), [short(place, 52) for place in places])
    named.set_tick_params(length=0, pad=7)
    (axes.set_xlim if upright else axes.set_ylim)(*(-0.6, len(places) - 0.4)[::order])
    tidy_scale(measured)


def tidy_scale(axis: Axis) -> None:
    axis.grid(color=GRID, linewidth=0.6)
    axis.axes.set_axisbelow(True)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
    axis.set_major_formatter(FuncFormatter(tick_text))


def as_percent(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: tick_text(100 * value) + "%"))


def log_if_wide(axes: Axes, values: Sequence[float]) -> None:
    """Errors often fall by orders of magnitude."""
    if min(values) > 0 and (ratio := max(values) / min(values)) > 12:
        log_scale(axes.yaxis, ratio)


def squeeze_if_wide(axes: Axes) -> None:
    """For z, of which all that matters most lies near 0."""
    if 4 < axes.get_xlim()[1] < 1e100:
        axes.set_xscale("symlog", linthresh=1)
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.xaxis.set_major_formatter(FuncFormatter(tick_text))
        axes.set_xlabel(f"{axes.get_xlabel()} (log scale beyond ±1)")


def _ends(found: Mean) -> tuple[float, float]:
    is_open = found.low is None or found.high is None
    return (found.mean, found.mean) if is_open else (found.low or 0, found.high or 0)


Styles = Mapping[str, Style]
Series = dict[str, dict[str, Point]]  # by player and place

_AXES = {
    "solved": "solved",
    "error": "error",
    "z": "standardised error",
    "regret": "cumulative regret (nats)",
    "eig": "cumulative EIG (nats)",
}
_MOST_PLAYERS, _MOST_PLACES = 12, 64


@dataclass(eq=False)
class Plot:
    name: str  # of its file
    caption: str
    draw: Callable[[Figure], None]
    size: tuple[float, float]
    chapter: Chapter | None = None

    @cached_property
    def figure(self) -> Figure:
        return drawn(self.draw, self.size)


def all_plots(chapters: Sequence[Chapter]) -> list[Plot]:
    """A player looks the same in all."""
    styles = styles_of(row.player for chapter in chapters for row in chapter.section.rows)
    plots = list(_overview(chapters, styles))
    plots += [
        replace(p, chapter=chapter) for chapter in chapters for p in _plots_of(chapter, styles)
    ]
    names = distinct(plot.name for plot in plots)
    return [replace(plot, name=name) for plot, name in zip(plots, names, strict=True)]


def _overview(chapters: Sequence[Chapter], styles: Styles) -> Iterator[Plot]:
    """The worlds side by side, in the scores that mean the same in all."""
    panels: dict[str, Series] = {_AXES[score]: defaultdict(dict) for score in ("z", "regret")}
    worlds = [chapter for chapter in chapters if not chapter.section.is_suite]
    for chapter in worlds if len(worlds) > 1 else ():
        for row, measured in chapter.measured.items():
            for score in measured.finals.keys() & {"z", "regret"}:
                point = Point(measured.finals[score], row.values(score))
                panels[_AXES[score]][row.player][f"{chapter.title} {row.setting}".strip()] = point
    caption = (
        "Each world's last error, where 0 is the prior guess, and its regret. Lower is better."
    )
    yield from _forest("overview", caption, panels, styles)


def _plots_of(chapter: Chapter, styles: Styles) -> Iterator[Plot]:
    if chapter.section.is_suite:
        yield from _success(chapter, styles)
    for setting, rows in chapter.section.by_setting().items():
        title = f"{chapter.title}, {setting}" if setting else chapter.title
        yield from _curves(title, [chapter.measured[row] for row in rows], chapter, styles)
        if is_of_laws(chapter.section):
            yield from _kinds_of_law(title, setting, chapter, styles)
    panels: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
    for pair in chapter.pairs:
        values = () if pair.score == "solved" else pair.differences
        heading = f"Δ {_AXES[pair.score].removeprefix('cumulative ')}"
        panels[heading][pair.first.player][pair_name(pair)] = Point(pair.estimate, values)
    caption = f"{chapter.title}: the first agent minus the second, in the same worlds."
    yield from _forest(slug(chapter.title, "pairs"), caption, panels, styles, are_pairs=True)


def _curves(
    title: str, rows: Sequence[Measured], chapter: Chapter, styles: Styles
) -> Iterator[Plot]:
    shown = [measured for measured in rows if measured.curves][:_MOST_PLAYERS]
    panels = {
        score: found
        for score in ("solved", "error", "regret", "eig")
        if (found := {m.row.player: m.curves[score] for m in shown if score in m.curves})
        and not (chapter.section.is_suite and _is_final_only(found))
    }
    if not panels:
        return
    players = {measured.row.player: styles[measured.row.player] for measured in shown}

    def draw(figure: Figure) -> None:
        for axes, score in zip(_panels(figure, len(panels)), panels, strict=True):
            _curve_panel(axes, score, panels[score], styles)
            axes.set_ylabel(
                short((score == "error" and chapter.section.metric) or _AXES[score], 34)
            )
        add_legend(figure, players, has_lines=True)

    width = WIDE[0] if len(panels) > 1 else HALF[0]
    height = 2.75 + 0.22 * legend_shape(list(players), width)[0]
    estimates = [e for panel in panels.values() for c in panel.values() for e in c.estimates]
    caption = f"{title}: scores against the number of experiments. "
    caption += _key(estimates, "Bands are", "thin lines are") + _cut(len(rows), _MOST_PLAYERS)
    yield Plot(slug(title, "curves"), caption, draw, (width, height))


def _curve_panel(
    axes: Axes, score: str, curves: Mapping[str, LearningCurve], styles: Styles
) -> None:
    if _is_final_only(curves):
        series = {p: {p: Point(c.estimates[0], c.values[:, 0].tolist())} for p, c in curves.items()}
        draw_points(axes, list(series), series, styles, upright=True)
        axes.set(xticks=[], xlabel=f"after {next(iter(curves.values())).steps[0]} experiments")
    else:
        for player, curve in curves.items():
            draw_curve(axes, curve, styles[player])
        tidy_scale(axes.yaxis)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.set_xlabel("experiments")
    if score == "error":
        means = [found.mean for curve in curves.values() for found in curve.estimates]
        log_if_wide(axes, means)
    elif score == "solved":
        axes.set_ylim(0, 1)
        as_percent(axes.yaxis)


def _success(chapter: Chapter, styles: Styles) -> Iterator[Plot]:
    series: Series = defaultdict(dict)
    names, shades = across_levels(chapter.section), {}
    for share in chapter.shares:
        if share.by == "level" and share.estimate:
            series[names[share.row]][share.value] = Point(share.estimate)
            shades[names[share.row]] = styles[share.row.player]
    if len(_places(series)) > 1:
        shades = shades if len(set(shades.values())) == len(shades) else styles_of(shades)
        caption = f"{chapter.title}: laws recovered at each level of prior knowledge."
        panels = {"level of prior knowledge": series}
        yield _shares(slug(chapter.title, "level"), caption, panels, shades)
        return
    series = defaultdict(dict)
    for row, measured in chapter.measured.items():
        if found := measured.finals.get("solved"):
            series[row.player][row.label] = Point(found)
    caption = f"{chapter.title}: the share of the problems that was solved."
    if len(_places(series)) > 1:
        yield from _forest(
            slug(chapter.title, "solved"), caption, {"solved": series}, styles, False
        )


def _kinds_of_law(title: str, setting: str, chapter: Chapter, styles: Styles) -> Iterator[Plot]:
    panels: dict[str, Series] = {by: defaultdict(dict) for by in ("variables", "topic")}
    for share in chapter.shares:
        if share.by in panels and share.row.setting == setting and share.estimate:
            panels[share.by][share.row.player][share.value] = Point(share.estimate)
    if panels := {by: series for by, series in panels.items() if len(_places(series)) > 1}:
        caption = f"{title}: laws recovered, by {' and '.join(panels)}."
        yield _shares(slug(title, "kinds"), caption, panels, styles)


def _shares(name: str, caption: str, panels: Mapping[str, Series], styles: Styles) -> Plot:
    everyone = dict.fromkeys(player for series in panels.values() for player in series)
    players = {player: styles[player] for player in list(everyone)[:_MOST_PLAYERS]}

    def draw(figure: Figure) -> None:
        for axes, (by, series) in zip(_panels(figure, len(panels)), panels.items(), strict=True):
            series = {player: series[player] for player in players if player in series}
            places, upright = sorted(_places(series), key=natural_order), by != "topic"
            draw_points(axes, places, series, styles, upright)
            as_percent(axes.yaxis if upright else axes.xaxis)
            if upright:
                axes.set(ylim=(0, 1), xlabel=by, ylabel="solved")
            else:
                axes.set(xlim=(0, 1), xlabel="solved")
        add_legend(figure, players, has_lines=False)

    width = WIDE[0] if len(panels) > 1 else HALF[0]
    tall = len(_places(panels.get("topic", {}))) * (0.12 + 0.08 * len(players))
    height = min(max(2.85, tall + 0.6), 10) + 0.22 * legend_shape(list(players), width)[0]
    caption += " Bars are 95% intervals." + _cut(len(everyone), _MOST_PLAYERS)
    return Plot(name, caption, draw, (width, height))


def _forest(
    name: str,
    caption: str,
    panels: Mapping[str, Series],
    styles: Styles,
    has_legend: bool = True,
    are_pairs: bool = False,
) -> Iterator[Plot]:
    """A line for each place, and a panel for each score."""
    if not (panels := {heading: series for heading, series in panels.items() if series}):
        return
    points = [(who, at, p) for s in panels.values() for who in s for at, p in s[who].items()]
    everywhere = list(dict.fromkeys(place for _, place, _ in points))
    everywhere = everywhere if are_pairs else sorted(everywhere, key=natural_order)
    places = everywhere[:_MOST_PLACES]
    players = {who: styles[who] for who, place, _ in points if place in places}
    has_legend = has_legend and not are_pairs

    def draw(figure: Figure) -> None:
        every_axes = _panels(figure, len(panels), sharey=True)
        for axes, (heading, series) in zip(every_axes, panels.items(), strict=True):
            kept = {who: {at: p for at, p in series[who].items() if at in places} for who in series}
            draw_points(axes, places, {w: k for w, k in kept.items() if k}, styles)
            axes.set_xlabel(heading)
            axes.spines.left.set_visible(False)
            if heading == "solved":
                axes.set_xlim(0, 1)
            else:
                axes.axvline(0, color=FAINT, linewidth=0.9, zorder=1)
            if heading.endswith("solved"):
                as_percent(axes.xaxis)
            elif heading == _AXES["z"]:
                squeeze_if_wide(axes)
        if has_legend:
            add_legend(figure, players, has_lines=False)

    height = 0.75 + len(places) * (0.14 + 0.085 * min(len(players), 8) if has_legend else 0.27)
    height += 0.22 * has_legend * legend_shape(list(players), WIDE[0])[0]
    caption += " " + _key([point.estimate for *_, point in points], "Bars are", "dots are")
    yield Plot(name, caption + _cut(len(everywhere), _MOST_PLACES), draw, (WIDE[0], height))


def _panels(figure: Figure, count: int, sharey: bool = False) -> list[Axes]:
    figure.get_layout_engine().set(wspace=0.06)  # type: ignore[union-attr, call-arg]
    return list(figure.subplots(1, count, squeeze=False, sharey=sharey)[0])


def _places(series: Series) -> list[str]:
    return list(dict.fromkeys(place for points in series.values() for place in points))


def _is_final_only(curves: Mapping[str, LearningCurve]) -> bool:
    return len({step for curve in curves.values() for step in curve.steps}) == 1


def _key(estimates: Sequence[Mean], intervals: str, seeds: str) -> str:
    sentences = []
    if any(found.low is not None for found in estimates):
        sentences.append(f"{intervals} 95% intervals of the mean.")
    if few := {found.n for found in estimates if found.low is None and found.n < FEWEST_UNITS}:
        faint = f", and {seeds} single seeds" * (max(few) > 1)
        sentences.append(f"With fewer than {FEWEST_UNITS} seeds there is no interval{faint}.")
    return " ".join(sentences)


def _cut(count: int, most: int) -> str:
    return f" Only the first {most} of {count} are drawn." if count > most else ""


def slug(*words: str) -> str:
    """A file's name that any system and LaTeX take. The last word always stays."""
    name = re.sub(r"[^A-Za-z0-9_]+", "-", " ".join([" ".join(words[:-1])[:120], words[-1]]))
    return name.strip("-")


def distinct(names: Iterable[str]) -> Iterator[str]:
    """Even on a disk that ignores case."""
    seen = set()
    for name in names:
        numbered = (f"{number}-{name}" if number > 1 else name for number in itertools.count(1))
        yield (free := next(each for each in numbered if each.lower() not in seen))
        seen.add(free.lower())
