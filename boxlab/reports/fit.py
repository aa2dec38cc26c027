"""Pictures of a model beside its data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.data.columns import has_labels, is_ordinal
from boxlab.plotting import (
    COLOURS,
    FAINT,
    HALF,
    INK,
    WIDE,
    Gallery,
    legend_above,
    log_scale,
    name_ticks,
    picture,
    short,
)

BANDS = ((0.05, 0.95), (0.25, 0.75))

_GRID_POINTS = 80
MOST_LEVELS = 30
_DRAWS = 8000  # at each point, so that the bands' edges are smooth

_BINS = 10

MOST_POINTS = 1000
_MOST_PANELS = 8


@dataclass(frozen=True, eq=False)
class Slice:
    x: Floats  # (points, inputs)
    along: Floats  # (points,): the input that varies
    draws: Floats  # (draws, points, outcomes)


def typical_row(data: Dataset) -> Floats:
    """Each input's median, or commonest label. All are values that occur."""
    return np.array(
        [
            np.bincount(values.astype(int)).argmax()
            if column.kind == "category"
            else np.quantile(values, 0.5, method="lower")
            for column, values in zip(data.inputs, data.x.T, strict=True)
        ],
        dtype=float,
    )


def is_stepped(column: Column) -> bool:
    """Whether there is nothing between its values."""
    return has_labels(column) or column.kind == "binary"


def is_logarithmic(column: Column, values: Floats) -> bool:
    """Whether a linear axis would squeeze most rows into its first tenth."""
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return bool(not is_stepped(column) and 0 < 100 * low < high and 10 * middle < high)


def grid_of(column: Column, values: Floats, points: int = _GRID_POINTS) -> Floats:
    if is_stepped(column):
        seen, counts = np.unique(values, return_counts=True)
        return np.sort(seen[np.argsort(-counts, kind="stable")[: min(points, MOST_LEVELS)]])
    space = np.geomspace if is_logarithmic(column, values) else np.linspace
    grid = space(values.min(), values.max(), points)
    return np.unique(grid.round() if column.kind == "count" else grid)


def slice_of(model: FittedModel, row: Floats, place: int, grid: Floats) -> Slice:
    x = np.tile(row, (len(grid), 1))
    x[:, place] = grid
    repeats = min(-(-_DRAWS // model.draw_count), 16) if model.draw_count else 1
    draws = model.predict(np.tile(x, (repeats, 1)))
    return Slice(x, grid, draws.reshape(-1, len(x), draws.shape[-1]))


def influences(model: FittedModel, data: Dataset) -> Floats:
    """How far each input moves each outcome's mean or its spread, shaped (inputs, outcomes)."""
    row, found = typical_row(data), []
    for place, (column, values) in enumerate(zip(data.inputs, data.x.T, strict=True)):
        draws = slice_of(model, row, place, grid_of(column, values, 9)).draws
        low, high = np.quantile(draws, [0.1, 0.9], axis=0)
        found.append(np.ptp(draws.mean(axis=0), axis=0) + np.ptp(high - low, axis=0) / 4)
    return np.array(found)


def moved(y: Floats, own: Floats, there: Floats, rng: np.random.Generator) -> Floats:
    """Each value at the same quantile of the draws `there` as it has among its `own` draws.

    For a linear model with constant noise, these are the partial residuals.
    """
    below, level = (own < y).sum(axis=0), (own == y).sum(axis=0)
    rank = np.minimum(below + rng.random(len(y)) * level, len(own) - 1).astype(int)
    same_rank = np.sort(there, axis=0)[rank, np.arange(len(y))]
    beyond = y - np.clip(y, own.min(axis=0), own.max(axis=0))
    return np.asarray(same_rank + beyond)


def chances(model: FittedModel, x: Floats, outcomes: Sequence[Column]) -> Floats | None:
    """Draws of the probability of a lone binary outcome, if the model can give them."""
    if len(outcomes) > 1 or not model.draw_count:
        return None
    y = np.full((1, len(x), 1), outcomes[0].high, dtype=float)
    return np.asarray(np.exp(model.log_likelihood(x, y, np.arange(model.draw_count))[0]))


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
        name_ticks(axes, range(len(grid)), [value_text(column, value) for value in grid])
        if len(grid) < (levels := len(np.unique(values))):
            name += f" (the {len(grid)} commonest of {levels:,})"
    elif is_logarithmic(column, values) and grid[0] > 0:
        log_scale(axes.xaxis, grid[-1] / grid[0])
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


def agreement(tables: Sequence[Dataset], draws: Sequence[Floats], target: int) -> Gallery:
    """`tables` are the training rows, then any held-out ones, each with its predictive `draws`."""
    outcome, pictures = tables[0].outcomes[target], []
    is_binned, has_spread = is_graded(outcome), len(draws[0]) > 1
    for name, table, own in zip(("Training", "Held-out"), tables, draws, strict=False):
        y, predicted = scaled(table.y[:, target], outcome), scaled(own[..., target], outcome)
        draw = partial(_binned if is_binned else _by_row, y, predicted, outcome, f"{name} rows")
        pictures.append(picture(draw, f"{name} rows: {outcome.name}, observed against predicted"))
    if len(tables) == 1 and not is_binned:
        draw = partial(_residuals, tables[0].y[:, target], draws[0][..., target], outcome)
        pictures.append(picture(draw, f"Residuals of {outcome.name}"))
    elif len(tables) == 1 and has_spread:
        kind = _separation if outcome.kind == "binary" else _shares
        draw = partial(kind, tables[0].y[:, target], draws[0][..., target], outcome)
        pictures.append(picture(draw, f"How often each value of {outcome.name} occurs"))
    caption = "Observed against predicted."
    if is_binned:
        caption += " Each point is the mean of rows with similar predictions."
    if has_spread:
        caption += " Bars are the model's 90% ranges" + "." * is_binned
        caption += "" if is_binned else ", and orange rows lie outside theirs."
    return Gallery(pictures, caption)


def _by_row(y: Floats, draws: Floats, outcome: Column, title: str, axes: Axes) -> None:
    mean, inside = draws.mean(axis=0), np.ones(len(y), bool)
    if len(draws) > 1:
        low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="inverted_cdf")
        inside = (low <= y) & (y <= high)
        bars = axes.vlines(mean, low, high, color=COLOURS[0], alpha=min(0.3, 0.03 + 15 / len(y)))
        bars.set_rasterized(len(y) > 300)
        title += f": {inside.mean():.0%} within range"
    for rows, colour in ((inside, COLOURS[0]), (~inside, COLOURS[1])):
        scatter(axes, mean[rows], y[rows], colour, False, len(y))
    _finish(axes, mean, title, f"predicted {short(outcome.name, 30)}", "observed")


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


def _residuals(y: Floats, draws: Floats, outcome: Column, axes: Axes) -> None:
    mean = draws.mean(axis=0)
    axes.axhline(0, color=FAINT, linewidth=1)
    scatter(axes, mean, y - mean, COLOURS[0], False, len(y))
    axes.set_title("Residuals", loc="left", fontsize=10)
    axes.set(xlabel=f"predicted {short(outcome.name, 30)}", ylabel="observed − predicted")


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


def some_rows(data: Dataset) -> Dataset:
    """As many as are drawn, picked at random."""
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MOST_POINTS])
    return replace(data, x=data.x[rows], y=data.y[rows])


class FitPlots:
    """`formula` is drawn as a dashed line beside `model`."""

    def __init__(
        self, model: FittedModel, formula: FittedModel | None, data: Dataset, test: Dataset | None
    ) -> None:
        self._model, self._formula, self._data = model, formula, data
        self._rows = [some_rows(each) for each in (data, test) if each is not None]
        self._typical = typical_row(data)
        self._draws = [model.predict(rows.x) for rows in self._rows]
        self._has_bands = len(self._draws[0]) > 1
        many = len(data.inputs) > _MOST_PANELS
        self._influences = influences(model, data) if many else None

    def galleries(self, target: int) -> Iterator[Gallery]:
        data, outcome = self._data, self._data.outcomes[target]
        stepped = list(map(is_stepped, data.inputs))
        has_many_groups = sorted(stepped) == [False, True] and self._grouping(outcome) is None
        if has_many_groups and not is_graded(outcome):
            draw = partial(self._each_group, target, stepped.index(False), stepped.index(True))
            name = data.inputs[stepped.index(True)].name
            caption = f"The rows as measured, with the model's mean for each {name}."
            if len(data.inputs[stepped.index(True)].levels) > MOST_LEVELS:
                caption += f" These are the {MOST_LEVELS} commonest."
            yield Gallery([picture(draw, f"{outcome.name}, for each {name}", WIDE)], caption)
        yield self._along_inputs(target)
        yield agreement(self._rows, self._draws, target)

    def _each_group(self, target: int, place: int, group: int, axes: Axes) -> None:
        data, rows = self._data, self._rows[0]
        levels = grid_of(data.inputs[group], data.x[:, group])
        grid = grid_of(data.inputs[place], data.x[:, place], 30)
        x = np.empty((len(levels), len(grid), 2))
        x[..., place], x[..., group] = grid, levels[:, None]
        means = self._model.predict(x.reshape(-1, 2))[..., target].mean(axis=0)
        for level, mean, colour in zip(levels, means.reshape(len(levels), -1), cycle(COLOURS)):
            own = rows.x[:, group] == level
            axes.plot(grid, mean, color=colour, linewidth=1, alpha=0.7)
            scatter(axes, rows.x[own, place], rows.y[own, target], colour, False, len(rows))
        label_input(axes, data.inputs[place], data.x[:, place], grid)
        label_outcome(axes, data.outcomes[target], is_stacked=False)

    def _along_inputs(self, target: int) -> Gallery:
        inputs, outcome = self._data.inputs, self._data.outcomes[target]
        places, group = list(range(len(inputs))), self._grouping(outcome)
        if group is not None:
            places.remove(group)
        if self._influences is not None:
            places = np.argsort(-self._influences[:, target])[:_MOST_PANELS].tolist()
        is_whole = len(places) == 1  # no input is held still
        pictures = [
            picture(
                partial(self._panel, target, place, group, is_whole),
                f"{outcome.name} against {inputs[place].name}",
                WIDE if is_whole else HALF,
            )
            for place in places
        ]
        return Gallery(pictures, " ".join(self._caption(outcome, is_whole, len(places))))

    def _grouping(self, outcome: Column) -> int | None:
        """One of two inputs, if it has few enough values to be shown by colour."""
        inputs, x = self._data.inputs, self._data.x
        if len(inputs) != 2 or is_ordinal(outcome):
            return None
        stepped = [place for place in (0, 1) if is_stepped(inputs[place])]
        sizes = {place: len(np.unique(x[:, place])) for place in stepped}
        few = [place for place in stepped if sizes[place] <= len(COLOURS)]
        return min(few, key=sizes.__getitem__, default=None)

    def _caption(self, outcome: Column, is_whole: bool, panels: int) -> Iterator[str]:
        if not self._has_bands:
            yield "The line is the formula."
        elif is_ordinal(outcome):
            yield "Each colour's height is the probability of that answer."
        elif outcome.kind == "binary":
            yield "The line is the predicted probability."
            if len(self._data.outcomes) == 1 and self._model.draw_count:
                yield "The bands are its 50% and 90% credible intervals."
        else:
            yield "The model's mean, with the ranges that should hold 50% and 90% of new rows."
        if not is_whole:
            yield "In each panel the other inputs stay at their median, or their commonest label."
            if not is_graded(outcome):
                yield "Each row is moved there too, and keeps its quantile under the model."
        if self._influences is not None:
            yield f"These are the {panels} inputs that matter most, of {len(self._data.inputs)}."
        if len(self._data) > MOST_POINTS:
            yield f"{MOST_POINTS:,} of the {len(self._data):,} rows are drawn, picked at random."

    def _panel(
        self, target: int, place: int, group: int | None, is_whole: bool, axes: Axes
    ) -> None:
        data = self._data
        column, outcome = data.inputs[place], data.outcomes[target]
        grid = grid_of(column, data.x[:, place])
        levels = [None] if group is None else np.unique(data.x[:, group]).tolist()
        entries: dict[str, object] = {}
        is_stacked = is_ordinal(outcome) and self._has_bands
        for number, (level, colour) in enumerate(zip(levels, COLOURS, strict=False)):
            row = self._typical.copy()
            if group is not None:
                row[group] = level
                entries[_group_text(data.inputs[group], row[group])] = swatch(colour)
            shift = 0.7 * ((number + 0.5) / len(levels) - 0.5)
            axis = Axis(grid, is_stepped(column), shift, 0.7 / len(levels))
            if not axis.is_stepped:
                axis = replace(axis, grid=self._range_for(place, grid))
            cut = slice_of(self._model, row, place, axis.grid)
            if is_stacked:
                entries = stack(axes, axis, cut.draws[..., target], outcome)
                continue
            self._curve(axes, axis, cut, target, colour)
            if is_whole or not is_graded(outcome):
                self._points(axes, axis, row, (place, group), target, colour, is_whole)
        if not is_stacked:
            if self._formula is not None:
                entries["formula"] = swatch(INK, linestyle="--", linewidth=1.2)
            if len(self._rows) > 1 and (is_whole or not is_graded(outcome)):
                entries["held-out rows"] = swatch(INK, linestyle="", marker="o", fillstyle="none")
        if entries:
            legend_above(axes, entries, 8 if is_whole else 3 + 2 * is_stacked)
        label_input(axes, column, data.x[:, place], axis.grid)
        label_outcome(axes, outcome, is_stacked)

    def _range_for(self, place: int, grid: Floats) -> Floats:
        """The grid, stretched to any held-out rows beyond it."""
        values = np.concatenate(
            [self._data.x[:, place], *(rows.x[:, place] for rows in self._rows)]
        )
        is_inside = grid[0] <= values.min() and values.max() <= grid[-1]
        return grid if is_inside else grid_of(self._data.inputs[place], values)

    def _curve(self, axes: Axes, axis: Axis, cut: Slice, target: int, colour: str) -> None:
        outcome, draws = self._data.outcomes[target], cut.draws[..., target]
        spread = draws if self._has_bands else None
        mean = scaled(draws.mean(axis=0), outcome)
        if outcome.kind == "binary" and self._has_bands:
            spread = chances(self._model, cut.x, self._data.outcomes)
            mean = mean if spread is None else spread.mean(axis=0)
        if spread is not None:
            for low, high in np.quantile(spread, BANDS, axis=0):
                axis.band(axes, low, high, colour, 0.17)
        axis.line(axes, mean, color=colour, linewidth=2)
        axes.use_sticky_edges = False
        if self._formula is not None:
            values = scaled(self._formula.predict(cut.x)[0, :, target], outcome)
            axis.line(axes, values, color=INK, linewidth=1.1, linestyle="--")

    def _points(
        self,
        axes: Axes,
        axis: Axis,
        row: Floats,
        free: tuple[int, int | None],
        target: int,
        colour: str,
        is_whole: bool,
    ) -> None:
        (place, group), outcome, rng = free, self._data.outcomes[target], np.random.default_rng(0)
        for is_test, (rows, draws) in enumerate(zip(self._rows, self._draws, strict=True)):
            y = rows.y[:, target]
            if not is_whole:
                x = np.tile(row, (len(rows), 1))
                x[:, place] = rows.x[:, place]
                y = moved(y, draws[..., target], self._model.predict(x)[..., target], rng)
            shown = np.isin(rows.x[:, place], axis.grid) | (not axis.is_stepped)
            if group is not None:
                shown &= rows.x[:, group] == row[group]
            where, y = axis.place(rows.x[shown, place]), scaled(y[shown], outcome)
            if axis.is_stepped:
                where = where + axis.width * rng.uniform(-0.35, 0.35, len(y))
            if outcome.kind == "binary":
                y = y + np.where(y > 0.5, 1, -1) * rng.uniform(0.01, 0.07, len(y))
            scatter(axes, where, y, colour, bool(is_test), len(rows))


def _group_text(column: Column, value: float) -> str:
    text = value_text(column, value)
    is_word = has_labels(column) and len(text) > 3
    return text if is_word else f"{short(column.name, 16)} = {text}"
