"""Pictures of a model beside its data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.data.columns import has_labels, is_ordinal
from boxlab.plotting import COLOURS, HALF, INK, WIDE, Gallery, legend, picture, short
from boxlab.reports import marks, slices
from boxlab.reports.agreement import agreement
from boxlab.reports.marks import Axis, is_graded, scaled, swatch

MOST_POINTS = 1000
_MOST_PANELS = 8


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
        self._typical = slices.typical_row(data)
        self._draws = [model.predict(rows.x) for rows in self._rows]
        self._has_bands = len(self._draws[0]) > 1
        many = len(data.inputs) > _MOST_PANELS
        self._influences = slices.influences(model, data) if many else None

    def galleries(self, target: int) -> Iterator[Gallery]:
        data, outcome = self._data, self._data.outcomes[target]
        stepped = list(map(slices.is_stepped, data.inputs))
        has_many_groups = sorted(stepped) == [False, True] and self._grouping(outcome) is None
        if has_many_groups and not is_graded(outcome):
            draw = partial(self._each_group, target, stepped.index(False), stepped.index(True))
            name = data.inputs[stepped.index(True)].name
            caption = f"The rows as measured, with the model's mean for each {name}."
            if len(data.inputs[stepped.index(True)].levels) > slices.MOST_LEVELS:
                caption += f" These are the {slices.MOST_LEVELS} commonest."
            yield Gallery([picture(draw, f"{outcome.name}, for each {name}", WIDE)], caption)
        yield self._along_inputs(target)
        yield agreement(self._rows, self._draws, target)

    def _each_group(self, target: int, place: int, group: int, axes: Axes) -> None:
        data, rows = self._data, self._rows[0]
        levels = slices.grid_of(data.inputs[group], data.x[:, group])
        grid = slices.grid_of(data.inputs[place], data.x[:, place], 30)
        x = np.empty((len(levels), len(grid), 2))
        x[..., place], x[..., group] = grid, levels[:, None]
        means = self._model.predict(x.reshape(-1, 2))[..., target].mean(axis=0)
        for level, mean, colour in zip(levels, means.reshape(len(levels), -1), cycle(COLOURS)):
            own = rows.x[:, group] == level
            axes.plot(grid, mean, color=colour, linewidth=1, alpha=0.7)
            marks.scatter(axes, rows.x[own, place], rows.y[own, target], colour, False, len(rows))
        marks.label_input(axes, data.inputs[place], data.x[:, place], grid)
        marks.label_outcome(axes, data.outcomes[target], is_stacked=False)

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
        stepped = [place for place in (0, 1) if slices.is_stepped(inputs[place])]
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
        grid = slices.grid_of(column, data.x[:, place])
        levels = [None] if group is None else np.unique(data.x[:, group]).tolist()
        entries: dict[str, object] = {}
        is_stacked = is_ordinal(outcome) and self._has_bands
        for number, (level, colour) in enumerate(zip(levels, COLOURS, strict=False)):
            row = self._typical.copy()
            if group is not None:
                row[group] = level
                entries[_group_text(data.inputs[group], row[group])] = swatch(colour)
            shift = 0.7 * ((number + 0.5) / len(levels) - 0.5)
            axis = Axis(grid, slices.is_stepped(column), shift, 0.7 / len(levels))
            if not axis.is_stepped:
                axis = replace(axis, grid=self._range_for(place, grid))
            cut = slices.slice_of(self._model, row, place, axis.grid)
            if is_stacked:
                entries = marks.stack(axes, axis, cut.draws[..., target], outcome)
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
            legend(axes, entries, 8 if is_whole else 3 + 2 * is_stacked)
        marks.label_input(axes, column, data.x[:, place], axis.grid)
        marks.label_outcome(axes, outcome, is_stacked)

    def _range_for(self, place: int, grid: Floats) -> Floats:
        """The grid, stretched to any held-out rows beyond it."""
        values = np.concatenate(
            [self._data.x[:, place], *(rows.x[:, place] for rows in self._rows)]
        )
        is_inside = grid[0] <= values.min() and values.max() <= grid[-1]
        return grid if is_inside else slices.grid_of(self._data.inputs[place], values)

    def _curve(self, axes: Axes, axis: Axis, cut: slices.Slice, target: int, colour: str) -> None:
        outcome, draws = self._data.outcomes[target], cut.draws[..., target]
        spread = draws if self._has_bands else None
        mean = scaled(draws.mean(axis=0), outcome)
        if outcome.kind == "binary" and self._has_bands:
            spread = slices.chances(self._model, cut.x, self._data.outcomes)
            mean = mean if spread is None else spread.mean(axis=0)
        if spread is not None:
            for low, high in np.quantile(spread, slices.BANDS, axis=0):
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
                y = slices.moved(y, draws[..., target], self._model.predict(x)[..., target], rng)
            shown = np.isin(rows.x[:, place], axis.grid) | (not axis.is_stepped)
            if group is not None:
                shown &= rows.x[:, group] == row[group]
            where, y = axis.place(rows.x[shown, place]), scaled(y[shown], outcome)
            if axis.is_stepped:
                where = where + axis.width * rng.uniform(-0.35, 0.35, len(y))
            if outcome.kind == "binary":
                y = y + np.where(y > 0.5, 1, -1) * rng.uniform(0.01, 0.07, len(y))
            marks.scatter(axes, where, y, colour, bool(is_test), len(rows))


def _group_text(column: Column, value: float) -> str:
    text = marks.value_text(column, value)
    is_word = has_labels(column) and len(text) > 3
    return text if is_word else f"{short(column.name, 16)} = {text}"
