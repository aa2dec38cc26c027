"""Pictures of a study's plan: its runs, the precision that they buy, and the curve."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from boxlab.core.space import Space
from boxlab.design.parameters import Marginal, elements
from boxlab.design.planning import Batch
from boxlab.design.sample_size import SampleSize
from boxlab.errors import InputError
from boxlab.plotting import COLOURS, FAINT, GRID, INK, WIDE, drawn, legend, log_scale, short
from boxlab.reports.plans.tables import schedules
from boxlab.text import spelled_value

_COLOURS = {"ours": COLOURS[0], "yours": COLOURS[1], "batch": COLOURS[2], "needed": COLOURS[3]}
_MOST_PANELS, _MOST_LANES, _MOST_BARS = 6, 6, 20


def design_figure(batches: Mapping[str, Batch], space: Space) -> Figure:
    """A panel for each variable, with a lane for each plan or schedule. Area shows the count."""
    if not batches:
        raise InputError("There is no batch to draw. Lab.plot draws a single experiment's gain.")
    lanes: list[tuple[str, str, Sequence[Mapping[str, Any]]]] = []
    for name, batch in batches.items():
        kinds = schedules(batch.designs, space.groups)
        if 0 < len(kinds) <= _MOST_LANES:
            lanes += [(f"{name}: {count} ×", _colour(name, batches), runs) for runs, count in kinds]
        else:
            lanes.append((name, _colour(name, batches), batch.designs))
    names = [name for name in lanes[0][2][0] if name not in space.groups][:_MOST_PANELS]
    columns = 1 + (len(names) > 2)
    rows = -(-len(names) // columns)

    def draw(figure: Figure) -> None:
        panels = list(figure.subplots(rows, columns, squeeze=False).flat)
        for axes, name in zip(panels, names, strict=False):
            _lanes(axes, name, getattr(space, "fields", {}).get(name), lanes)
        for axes in panels[len(names) :]:
            axes.remove()

    return drawn(draw, (WIDE[0], rows * (0.7 + 0.55 * len(lanes))))


def precision_figure(now: Mapping[str, Marginal], batches: Mapping[str, Batch]) -> Figure | None:
    after = {name: elements(batch.sd) for name, batch in batches.items() if batch.sd}
    names = [n for n in now if now[n].sd > 0 and all(n in sds for sds in after.values())]
    if not (after and (names := names[:_MOST_BARS])):
        return None

    def draw(figure: Figure) -> None:
        axes, height, bars = figure.subplots(), 0.75 / len(after), {}
        for place, (plan, sds) in enumerate(after.items()):
            shares = [sds[name] / now[name].sd for name in names]
            heights = np.arange(len(names)) + (place - (len(after) - 1) / 2) * height
            bars[plan] = axes.barh(heights, shares, 0.9 * height, color=_colour(plan, batches))
            axes.bar_label(
                bars[plan],
                [f"{s:.0%}" if s > 0.1 else f"{s:.1%}" for s in shares],
                padding=3,
                size=8,
            )
        axes.axvline(1, color=FAINT, lw=1, ls="--")
        axes.set_yticks(range(len(names)), [short(name, 24) for name in names])
        axes.set(xlim=(0, 1.1), xlabel="expected standard deviation, as a share of today's")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.invert_yaxis()
        if len(after) > 1:
            legend(figure, bars, loc="outside upper center", ncols=len(bars))

    return drawn(draw, (WIDE[0], 1.1 + len(names) * (0.15 + 0.2 * len(after))))


def curve_figure(needed: SampleSize) -> Figure:
    runs = [point.runs for point in needed.curve]
    names = list(needed.targets)[: len(COLOURS)]

    def draw(figure: Figure) -> None:
        axes, lines, shown = figure.subplots(), {}, []
        for name, colour in zip(names, COLOURS, strict=False):
            sd, error = np.transpose([(p.sd[name], p.stderr[name]) for p in needed.curve])
            (lines[name],) = axes.plot(runs, sd, "o-", color=colour, ms=4, clip_on=False)
            axes.fill_between(runs, sd - 2 * error, sd + 2 * error, color=colour, alpha=0.2, lw=0)
            axes.axhline(needed.targets[name], color=colour, lw=1, ls="--")
            shown += [*sd[sd > 0], needed.targets[name]]
        axes.axvline(needed.runs, color=INK, lw=1, ls=":")
        along, text = axes.get_xaxis_transform(), f"{needed.runs:,} needed"
        axes.annotate(text, (needed.runs, 1), (-5, -10), along, "offset points", ha="right")
        if max(shown) > 8 * min(shown):
            log_scale(axes.yaxis, max(shown) / min(shown))
        else:
            axes.set_ylim(0, None)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlim=(0, None), xlabel="runs", ylabel="expected standard deviation")
        legend(figure, lines, loc="outside upper center", ncols=len(lines))

    return drawn(draw, (WIDE[0], 3.6))


def _colour(name: str, batches: Mapping[str, Batch]) -> str:
    return _COLOURS[name] if len(batches) > 1 else COLOURS[0]


def _lanes(axes: Axes, name: str, field: Any, lanes: Sequence[tuple[str, str, Any]]) -> None:
    values = [run[name] for *_, runs in lanes for run in runs]
    is_number = all(isinstance(value, int | float) for value in values)
    labels = [] if is_number else [*map(spelled_value, (*getattr(field, "values", ()), *values))]
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    counts = [
        Counter(run[name] if is_number else places[spelled_value(run[name])] for run in runs)
        for *_, runs in lanes
    ]
    most = max(4, *(max(each.values()) for each in counts))
    for height, ((_, colour, _), own) in enumerate(zip(lanes, counts, strict=True)):
        axes.axhline(height, color=GRID, lw=1, zorder=0)
        sizes = [12 + 220 * count / most for count in own.values()]
        axes.scatter(list(own), [height] * len(own), sizes, colour, alpha=0.7, lw=0, clip_on=False)
        for value, count in own.items() if len(own) <= 12 else ():
            text = f"{count:,}" * (count > 1)
            axes.annotate(
                text, (value, height), (0, 9), textcoords="offset points", ha="center", size=8
            )
    if places:
        axes.set_xticks(list(places.values()), [short(label, 16) for label in places])
        axes.set_xlim(-0.5, len(places) - 0.5)
    elif min(values) > 0 and np.median(sorted(set(values))) < max(values) / 12:
        log_scale(axes.xaxis, max(values) / min(values))
    elif hasattr(field, "low"):
        axes.update_datalim([(field.low, 0), (field.high, 0)])
        axes.autoscale_view()
    axes.set_yticks(range(len(lanes)), [lane[0] for lane in lanes])
    axes.set(ylim=(len(lanes) - 0.5, -0.7), xlabel=short(name, 50))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
