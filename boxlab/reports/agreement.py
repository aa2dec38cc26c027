"""Pictures of observed outcomes against a model's predictions of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from boxlab.core.data import Column, Dataset, Floats
from boxlab.discovery.scoring import covered, predictive_mean
from boxlab.plotting import COLOURS, FAINT, INK, Gallery, legend_above, name_ticks, picture, short
from boxlab.reports.marks import chance_text, is_graded, scaled, scatter, value_text

_BINS = 10
_MOST_NUMBERED = 10  # labels whose table has room for its counts


def agreement(tables: Sequence[Dataset], draws: Sequence[Floats], target: int) -> Gallery:
    """`tables` are the training rows, then any held-out ones, each with its predictive `draws`."""
    tables, draws = [each.alone(target) for each in tables], [each[..., target] for each in draws]
    (outcome,), span, pictures = tables[0].outcomes, float(np.ptp(tables[0].y)), []
    is_binned, has_spread = is_graded(outcome), len(draws[0]) > 1
    for name, table, own in zip(("Training rows", "Held-out rows"), tables, draws, strict=False):
        y = table.y[:, 0]
        if outcome.kind == "category":
            draw = partial(_confusion, y, own, outcome, name)
        elif is_binned:
            draw = partial(_binned, scaled(y, outcome), scaled(own, outcome), outcome, name)
        else:
            draw = partial(_by_row, table, own, span, name)
        pictures.append(picture(draw, f"{name}: {outcome.name}, observed against predicted"))
    if len(tables) == 1 and not is_binned:
        draw = partial(_residuals, tables[0], draws[0], span)
        pictures.append(picture(draw, f"Residuals of {outcome.name}"))
    elif len(tables) == 1 and has_spread:
        kind = _separation if outcome.kind == "binary" else _shares
        draw = partial(kind, tables[0].y[:, 0], draws[0], outcome)
        pictures.append(picture(draw, f"How often each value of {outcome.name} occurs"))
    if outcome.kind == "category":
        return Gallery(pictures, "Rows by their observed label and their likeliest one.")
    caption = "Observed against predicted."
    if is_binned:
        caption += " Each point is the mean of rows with similar predictions."
    if has_spread:
        caption += " Bars are the 90% ranges" + "." * is_binned
        caption += "" if is_binned else ", and orange rows lie outside theirs."
    return Gallery(pictures, caption)


def _by_row(table: Dataset, draws: Floats, span: float, title: str, axes: Axes) -> None:
    y, side = table.y[:, 0], table.sides[:, 0]
    mean, inside = predictive_mean(draws, span)[0], np.ones(len(y), bool)
    if len(draws) > 1:
        low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="inverted_cdf")
        inside = ((low <= y) | (side > 0)) & ((y <= high) | (side < 0))
        bars = axes.vlines(mean, low, high, color=COLOURS[0], alpha=min(0.3, 0.03 + 15 / len(y)))
        bars.set_rasterized(len(y) > 300)
        title += f": coverage {covered(draws[..., None], table).mean():.0%}"
    for rows, colour in ((inside, COLOURS[0]), (~inside, COLOURS[1])):
        scatter(axes, mean[rows], y[rows], colour, False, len(y), side[rows])
    _finish(axes, mean, title, f"predicted {short(table.outcomes[0].name, 30)}", "observed")


def _confusion(y: Floats, draws: Floats, outcome: Column, title: str, axes: Axes) -> None:
    labels = range(len(outcome.levels))
    likeliest = np.argmax([(draws == label).sum(axis=0) for label in labels], axis=0)
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (y.astype(int), likeliest), 1)
    axes.pcolormesh(labels, labels, counts, cmap="Blues", vmin=0)
    for row, column in np.argwhere(counts * (len(labels) <= _MOST_NUMBERED)):
        colour = "white" if counts[row, column] > counts.max() / 2 else INK
        axes.text(column, row, f"{counts[row, column]:,}", color=colour, ha="center", va="center")
    name_ticks(axes, labels, outcome.levels)
    axes.set_yticks(labels, [short(label, 14) for label in outcome.levels])
    axes.set_title(f"{title}: {np.trace(counts) / len(y):.0%} right", loc="left", fontsize=10)
    axes.set(xlabel=f"likeliest {short(outcome.name, 30)}", ylabel="observed")


def _binned(y: Floats, draws: Floats, outcome: Column, title: str, axes: Axes) -> None:
    mean = draws.mean(axis=0)
    bins = np.array_split(np.argsort(mean, kind="stable"), min(max(len(y) // 15, 2), _BINS, len(y)))
    centres = np.array([mean[rows].mean() for rows in bins])
    if len(draws) > 1:
        ranges = [np.quantile(draws[:, rows].mean(axis=1), [0.05, 0.95]) for rows in bins]
        axes.vlines(centres, *np.transpose(ranges), color=COLOURS[0], alpha=0.3, linewidth=5)
    scatter(axes, centres, np.array([y[rows].mean() for rows in bins]), COLOURS[0], False, 0)
    if outcome.kind == "binary":
        _finish(axes, centres, title, f"predicted P({chance_text(outcome)})", "observed share")
    else:
        _finish(
            axes, centres, title, f"predicted mean grade of {short(outcome.name, 24)}", "observed"
        )


def _residuals(table: Dataset, draws: Floats, span: float, axes: Axes) -> None:
    mean, name = predictive_mean(draws, span)[0], table.outcomes[0].name
    axes.axhline(0, color=FAINT, linewidth=1)
    scatter(axes, mean, table.y[:, 0] - mean, COLOURS[0], False, len(table), table.sides[:, 0])
    axes.set_title("Residuals", loc="left", fontsize=10)
    axes.set(xlabel=f"predicted {short(name, 30)}", ylabel="observed − predicted")


def _separation(y: Floats, draws: Floats, outcome: Column, axes: Axes) -> None:
    chances, entries = scaled(draws.mean(axis=0), outcome), {}
    for value, colour in ((outcome.low, COLOURS[1]), (outcome.high, COLOURS[0])):
        counts, edges = np.histogram(chances[y == value], _BINS, (0, 1))
        shape: object = axes.stairs(counts, edges, fill=True, color=colour, alpha=0.45)
        entries[f"observed {value_text(outcome, value)}"] = shape
    axes.set(xlabel=f"predicted P({chance_text(outcome)})", ylabel="rows")
    legend_above(axes, entries, 2)


def _shares(y: Floats, draws: Floats, outcome: Column, axes: Axes) -> None:
    values = np.arange(len(outcome.levels), dtype=float) + (outcome.low or 0.0)
    ranges = [np.quantile((draws == value).mean(axis=1), [0.05, 0.95]) for value in values]
    bars = axes.vlines(values, *np.transpose(ranges), color=COLOURS[0], alpha=0.3, linewidth=10)
    seen = scatter(axes, values, (y[:, None] == values).mean(axis=0), COLOURS[0], False, 0)
    name_ticks(axes, values, outcome.levels)
    axes.set(xlabel=short(outcome.name), ylabel="share of rows", ylim=(0, None))
    axes.margins(x=0.1)
    legend_above(axes, {"observed": seen, "model": bars}, 2)


def _finish(axes: Axes, predicted: Floats, title: str, x_label: str, y_label: str) -> None:
    ends = [predicted.min(), predicted.max()]
    axes.plot(ends, ends, color=FAINT, linewidth=1)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set(xlabel=x_label, ylabel=y_label)
