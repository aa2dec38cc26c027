"""Pictures of a model along its inputs, beside the data and beyond them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxlab.core.data import Column, Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.data.columns import has_labels
from boxlab.discovery.scoring import predictive_draws, predictive_mean
from boxlab.errors import InputError
from boxlab.plotting import (
    COLOURS,
    GRID,
    HALF,
    INK,
    WIDE,
    Gallery,
    as_picture,
    drawn,
    legend_above,
    picture,
    short,
)
from boxlab.reports.agreement import agreement
from boxlab.reports.marks import (
    Axis,
    is_graded,
    is_logarithmic,
    is_stacked,
    is_stepped,
    label_input,
    label_outcome,
    scaled,
    scatter,
    stack,
    swatch,
    value_text,
)

BANDS = ((0.05, 0.95), (0.25, 0.75))

MOST_LEVELS = 30
MOST_POINTS = 1000
_MOST_PANELS = 8
_MOST_GROUPS = 18  # with a panel each

_GRID_POINTS, _MOST_TIMES = 80, 600
_CELLS = 500_000  # of draws by points in a curve, so that the bands' edges are smooth
_ROW_DRAWS = 1000
_BEYOND, _AHEAD = 0.15, 0.25  # how far a curve and a forecast go, as shares of the data's range


def typical_row(data: Dataset) -> Floats:
    """Each input's median, or commonest label. All are values that occur."""

    def typical(column: Column, values: Floats) -> float:
        if not len(values := _known(values)):
            return np.nan
        if is_stepped(column):
            return float(grid_of(column, values, 1)[0])
        return float(np.quantile(values, 0.5, method="lower"))

    return np.array(list(map(typical, data.inputs, data.x.T)))


def grid_of(column: Column, values: Floats, points: int = _GRID_POINTS) -> Floats:
    values = _known(values)
    if is_stepped(column):
        seen, counts = np.unique(values, return_counts=True)
        return np.sort(seen[np.argsort(-counts, kind="stable")[: min(points, MOST_LEVELS)]])
    return _spaced(column, values, values.min(), values.max(), points)


def grid_beyond(column: Column, values: Floats, held_out: Floats) -> Floats:
    """It goes past the data and to all held-out rows, but not out of (0, ∞) or [0, 1]."""
    values, every = _known(values), _known(np.concatenate([values, held_out]))
    if is_stepped(column) or column.levels:
        return grid_of(column, values if is_stepped(column) else every)
    low, high = values.min(), values.max()
    if column.role == "time":
        end, times = max(high + _AHEAD * (high - low), every.max()), np.unique(every)
        if len(times) < _GRID_POINTS // 2 or len(times) > _MOST_TIMES:
            points = _MOST_TIMES if len(times) > _MOST_TIMES else _GRID_POINTS
            return _spaced(column, values, times[0], end, points)
        # A season is drawn at the times when it was measured, and goes on in those steps.
        step = max(np.median(np.diff(times)), (end - times[-1]) / _MOST_TIMES)
        return np.concatenate([times, np.arange(times[-1] + step, end, step)])
    if is_logarithmic(column, values):
        start, end = low / (high / low) ** (_BEYOND / 2), high * (high / low) ** (_BEYOND / 2)
    else:
        start, end = low - _BEYOND * (high - low), high + _BEYOND * (high - low)
    if low >= 0:
        start, end = max(start, low / 2), min(end, (1 + high) / 2) if high <= 1 else end
    start = np.ceil(start) if column.kind == "count" else start
    return _spaced(column, values, min(start, every.min()), max(end, every.max()), _GRID_POINTS)


def _spaced(column: Column, values: Floats, low: float, high: float, points: int) -> Floats:
    space = np.geomspace if is_logarithmic(column, values) and low > 0 else np.linspace
    grid = space(low, high, points)
    return np.unique(grid.round() if column.kind == "count" else grid)


def _known(values: Floats) -> Floats:
    return np.asarray(values[~np.isnan(values)])


def _along(row: Floats, place: int, values: Floats) -> Floats:
    x = np.tile(row, (len(values), 1))
    x[:, place] = values
    return x


def influences(model: FittedModel, data: Dataset, places: Sequence[int]) -> Floats:
    """How far these inputs move each outcome's distribution, shaped (inputs, outcomes)."""
    row, found = typical_row(data), np.zeros((len(data.inputs), len(data.outcomes)))
    for place in places:
        grid = grid_of(data.inputs[place], data.x[:, place], 9)
        every = predictive_draws(model, _along(row, place, grid), 4000)
        for target, outcome in enumerate(data.outcomes):
            draws = every[..., target]
            if outcome.kind == "category":
                shares = [(draws == label).mean(axis=0) for label in range(len(outcome.levels))]
                found[place, target] = np.ptp(shares, axis=1).sum()
            else:
                low, high = np.quantile(draws, [0.1, 0.9], axis=0)
                mean, _ = predictive_mean(draws, np.ptp(data.y[:, target]))
                found[place, target] = np.ptp(mean) + np.ptp(high - low) / 4
    return found


def moved(y: Floats, own: Floats, there: Floats, rng: np.random.Generator) -> Floats:
    """Each value at the same quantile of the draws `there` as it has among its `own` draws.

    For a linear model with constant noise, these are the partial residuals.
    """
    below, level = (own < y).sum(axis=0), (own == y).sum(axis=0)
    share = (below + rng.random(len(y)) * level) / len(own)
    rank = np.minimum(share * len(there), len(there) - 1).astype(int)
    same_rank = np.sort(there, axis=0)[rank, np.arange(len(y))]
    beyond = y - np.clip(y, own.min(axis=0), own.max(axis=0))
    return np.asarray(same_rank + beyond)


def chances(model: FittedModel, x: Floats, outcomes: Sequence[Column]) -> Floats | None:
    """Draws of the probability of a lone binary outcome, if the model can give them."""
    if len(outcomes) > 1 or not model.draw_count:
        return None
    y = np.full((1, len(x), 1), outcomes[0].high, dtype=float)
    return np.asarray(np.exp(model.log_likelihood(x, y, np.arange(model.draw_count))[0]))


def some_rows(data: Dataset) -> Dataset:
    """As many as are drawn, picked at random."""
    return data.rows(np.sort(np.random.default_rng(0).permutation(len(data))[:MOST_POINTS]))


@dataclass
class _Panel:
    """One outcome against one input. `seen` collects the heights that must be in view."""

    axes: Axes
    target: int
    place: int
    seen: list[Floats] = field(default_factory=list)


class FitPlots:
    """`formula` is a dashed line beside `model`, which reads `grouped` inputs as labels.

    The `unused` inputs get no panels.
    """

    def __init__(
        self,
        model: FittedModel,
        formula: FittedModel | None,
        data: Dataset,
        test: Dataset | None,
        grouped: Collection[str] = (),
        unused: Collection[str] = (),
    ) -> None:
        self._stated = [column.role for column in data.inputs]
        self._used = [p for p, column in enumerate(data.inputs) if column.name not in unused]
        every = np.vstack([each.x for each in (data, test) if each])
        inputs = (
            replace(column, role="group")
            if column.name in grouped or (len(np.unique(_known(values))) == 2 and not column.dates)
            else column
            for column, values in zip(data.inputs, every.T, strict=True)
        )
        self._model, self._formula = model, formula
        self._data = replace(data, inputs=tuple(inputs))
        self._rows = [some_rows(each) for each in (data, test) if each]
        self._typical = typical_row(self._data)
        # Held-out rows get the draws that scored them, so that the page gives one coverage.
        counts = zip(self._rows, (_ROW_DRAWS, None), strict=False)
        self._draws = [predictive_draws(model, rows.x, count) for rows, count in counts]
        self._has_bands = len(self._draws[0]) > 1

    @cached_property
    def _influences(self) -> Floats:
        return influences(self._model, self._data, self._used)

    def galleries(self, target: int) -> Iterator[Gallery]:
        outcome = self._data.outcomes[target]
        is_plain = not is_stacked(outcome) and self._grouping(outcome) is None
        if is_plain and (places := self._group_and_input(target)):
            yield self._each_group(target, *places)
        elif is_plain and "time" in self._stated and self._used[1:] and not is_graded(outcome):
            draw = partial(self._in_time, target, self._stated.index("time"))
            caption = "The rows as measured, each with its prediction from all of its inputs."
            yield Gallery([picture(draw, f"{outcome.name} in time", WIDE)], caption)
        yield self._along_inputs(target)
        yield agreement(self._rows, self._draws, target)

    def _group_and_input(self, target: int) -> tuple[int, int] | None:
        """A group, or many labels, within which time or little else varies; and what does."""
        inputs, x = self._data.inputs, self._rows[0].x
        for group in sorted(self._used, key=lambda place: self._stated[place] != "group"):
            levels, is_stated = np.unique(_known(x[:, group])), self._stated[group] == "group"
            if not is_stated and not (is_stepped(inputs[group]) and len(levels) > len(COLOURS)):
                continue
            parts = [x[x[:, group] == level] for level in levels[:MOST_LEVELS]]
            varying = [
                place
                for place in self._used
                if any(len(np.unique(_known(part[:, place]))) > 1 for part in parts)
            ]
            numbers = [place for place in varying if not is_stepped(inputs[place])]
            if numbers and (len(varying) == 1 or (is_stated and "time" in self._stated)):
                return group, self._most_telling(numbers, target)[0]
        return None

    def _most_telling(self, places: Sequence[int], target: int) -> list[int]:
        """Time first, and then by influence."""
        if len(places) == 1:
            return list(places)
        return sorted(
            places, key=lambda p: (self._stated[p] != "time", -self._influences[p, target])
        )

    def _each_group(self, target: int, group: int, place: int) -> Gallery:
        data, outcome = self._data, self._data.outcomes[target]
        column, labels = data.inputs[place], data.inputs[group]
        levels, grid = grid_of(labels, data.x[:, group], _MOST_GROUPS), self._grid(place)
        across = 6 if len(levels) > 12 else min(len(levels), 4)
        down = -(-len(levels) // across)

        def draw(figure: Figure) -> None:
            seen: list[Floats] = []
            every = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
            for axes in every[len(levels) :]:
                axes.remove()
            for number, (level, axes) in enumerate(zip(levels, every, strict=False)):
                row = typical_row(data.rows(data.x[:, group] == level))
                panel, axis = _Panel(axes, target, place, seen), Axis(grid)
                self._curve(panel, axis, row, COLOURS[0], _CELLS // 5)
                self._points(panel, axis, row, group, COLOURS[0])
                self._shade(panel, grid)
                axes.set_title(short(_group_text(labels, level), 18), fontsize=9, pad=2)
                axes.tick_params(labelsize=8, labelbottom=number >= len(levels) - across)
            label_input(every[0], column, data.x[:, place], grid)
            label_outcome(every[0], outcome, as_chances=False)
            self._frame(panel)
            figure.supxlabel(every[0].get_xlabel(), fontsize=10)
            figure.supylabel(every[0].get_ylabel(), fontsize=10)
            every[0].set(xlabel="", ylabel="")

        caption = f"The rows and the predictions for each {labels.name}, at its own other inputs."
        caption += " A row at other values is moved to those, and keeps its quantile."
        if len(levels) < (count := len(np.unique(_known(data.x[:, group])))):
            caption += f" These are the {len(levels)} commonest of {count:,}."
        figure = drawn(draw, (WIDE[0], 0.7 + down * min(8 / across, 3)))
        return Gallery([as_picture(figure, f"{outcome.name}, for each {labels.name}")], caption)

    def _in_time(self, target: int, place: int, axes: Axes) -> None:
        panel, data = _Panel(axes, target, place), self._data
        times = np.concatenate([rows.x[:, place] for rows in self._rows])
        order = np.argsort(times)[: len(_known(times))]
        draws = np.hstack([each[..., target] for each in self._draws])[:, order]
        self._bands(panel, Axis(times[order]), draws, COLOURS[0])
        for is_test, rows in enumerate(self._rows):
            x, y = rows.x[:, place], rows.y[:, target]
            scatter(axes, x, y, COLOURS[0], bool(is_test), len(times), rows.sides[:, target])
            panel.seen.append(y)
        self._shade(panel, times[order])
        label_input(axes, data.inputs[place], data.x[:, place], times[order])
        label_outcome(axes, data.outcomes[target], as_chances=False)
        self._frame(panel)

    def _along_inputs(self, target: int) -> Gallery:
        inputs, outcome = self._data.inputs, self._data.outcomes[target]
        group = self._grouping(outcome)
        places = self._most_telling([place for place in self._used if place != group], target)
        is_whole = len(places) == 1  # no input that matters is held still
        pictures = [
            picture(
                partial(self._panel, target, place, group, is_whole),
                f"{outcome.name} against {inputs[place].name}",
                WIDE if is_whole else HALF,
            )
            for place in places[:_MOST_PANELS]
        ]
        return Gallery(pictures, " ".join(self._caption(target, is_whole)))

    def _grouping(self, outcome: Column) -> int | None:
        """One of two inputs, if it has few enough values to be shown by colour."""
        inputs, x = self._data.inputs, self._data.x
        if len(self._used) != 2 or is_stacked(outcome):
            return None
        stepped = [place for place in self._used if is_stepped(inputs[place])]
        sizes = {place: len(np.unique(_known(x[:, place]))) for place in stepped}
        few = [place for place in stepped if sizes[place] <= len(COLOURS)]
        return min(few, key=sizes.__getitem__, default=None)

    def _caption(self, target: int, is_whole: bool) -> Iterator[str]:
        data, outcome = self._data, self._data.outcomes[target]
        if not self._has_bands:
            yield "The line is the formula."
        elif is_stacked(outcome):
            yield "Each colour's height is the probability of that label."
        elif outcome.kind == "binary":
            yield "The line is the predicted probability."
            if len(data.outcomes) == 1 and self._model.draw_count:
                yield "The bands are its 50% and 90% credible intervals."
        else:
            yield "The predicted mean, with the ranges that should hold 50% and 90% of new rows."
        if not (is_stacked(outcome) or all(map(is_stepped, data.inputs))):
            yield "Grey lies beyond the training rows."
        if not is_whole:
            yield "In each panel the other inputs stay at their median, or their commonest label."
            if not is_graded(outcome):
                yield "Each row is moved there too, and keeps its quantile under the model."
        if any(rows.sides[:, target].any() for rows in self._rows):
            yield "An arrow marks a censored value, and points to where the truth lies."
        if not is_graded(outcome) and any(np.isnan(rows.x).any() for rows in self._rows):
            yield "A row with a gap or a new label in an input is absent from that input's panel."
        if unused := [short(c.name) for p, c in enumerate(data.inputs) if p not in self._used]:
            names = ", ".join(unused[:_MOST_PANELS]) + " and others" * (len(unused) > _MOST_PANELS)
            yield f"No model with much weight uses {names}."
        if len(self._used) > _MOST_PANELS:
            yield f"These are the {_MOST_PANELS} inputs that matter most, of {len(data.inputs)}."
        if len(data) > MOST_POINTS:
            yield f"{MOST_POINTS:,} of the {len(data):,} rows are drawn, picked at random."

    def _panel(
        self, target: int, place: int, group: int | None, is_whole: bool, axes: Axes
    ) -> None:
        data, panel, grid = self._data, _Panel(axes, target, place), self._grid(place)
        column, outcome = data.inputs[place], data.outcomes[target]
        levels = [None] if group is None else np.unique(_known(data.x[:, group])).tolist()
        entries: dict[str, object] = {}
        as_chances = is_stacked(outcome) and self._has_bands
        has_points = is_whole or not is_graded(outcome)
        for number, (level, colour) in enumerate(zip(levels, COLOURS, strict=False)):
            row = self._typical.copy()
            if group is not None:
                row[group] = level
                entries[_group_text(data.inputs[group], row[group])] = swatch(colour)
            shift = 0.7 * ((number + 0.5) / len(levels) - 0.5)
            axis = Axis(grid, is_stepped(column), shift, 0.7 / len(levels))
            if as_chances:
                draws = predictive_draws(self._model, _along(row, place, grid), _CELLS // len(grid))
                entries = stack(axes, axis, draws[..., target], outcome)
                continue
            self._curve(panel, axis, row, colour, _CELLS)
            if self._formula is not None:
                values = self._formula.predict(_along(row, place, grid))[0, :, target]
                axis.line(axes, scaled(values, outcome), color=INK, linewidth=1.1, linestyle="--")
            if has_points:
                self._points(panel, axis, row, group, colour)
        label_input(axes, column, data.x[:, place], grid)
        label_outcome(axes, outcome, as_chances)
        if not as_chances:
            self._shade(panel, grid)
            self._frame(panel)
            if self._formula is not None:
                entries["formula"] = swatch(INK, linestyle="--", linewidth=1.2)
            if len(self._rows) > 1 and has_points:
                entries["held-out rows"] = swatch(INK, linestyle="", marker="o", fillstyle="none")
        if entries:
            legend_above(axes, entries, 8 if is_whole else 3 + 2 * as_chances)

    def _grid(self, place: int) -> Floats:
        column, values = self._data.inputs[place], self._data.x[:, place]
        grid = grid_beyond(column, values, self._rows[-1].x[:, place])
        try:
            predictive_draws(self._model, _along(self._typical, place, grid[[0, -1]]), _ROW_DRAWS)
        except InputError:  # the model has no prediction that far out
            return grid_of(column, values)
        return grid

    def _curve(self, panel: _Panel, axis: Axis, row: Floats, colour: str, cells: int) -> None:
        x, outcome = _along(row, panel.place, axis.grid), self._data.outcomes[panel.target]
        is_chance = outcome.kind == "binary" and self._has_bands
        draws = chances(self._model, x, self._data.outcomes) if is_chance else None
        if draws is None:
            count = int(np.clip(cells // len(x), _ROW_DRAWS, 8 * _ROW_DRAWS))
            draws = scaled(predictive_draws(self._model, x, count)[..., panel.target], outcome)
            draws = draws.mean(axis=0, keepdims=True) if is_chance else draws
        self._bands(panel, axis, draws, colour)

    def _bands(self, panel: _Panel, axis: Axis, draws: Floats, colour: str) -> None:
        span = np.ptp(scaled(self._data.y[:, panel.target], self._data.outcomes[panel.target]))
        (mean, _), known = predictive_mean(draws, span), _known(self._data.x[:, panel.place])
        inside = (known.min() <= axis.grid) & (axis.grid <= known.max())
        if len(draws) > 1:
            for low, high in np.quantile(draws, BANDS, axis=0):
                axis.band(panel.axes, low, high, colour, 0.17)
                panel.seen += [low[inside], high[inside]]
        axis.line(
            panel.axes, mean, color=colour, linewidth=1.2 if len(mean) > _GRID_POINTS else 1.7
        )
        panel.seen.append(mean[inside])
        panel.axes.use_sticky_edges = False

    def _points(
        self, panel: _Panel, axis: Axis, row: Floats, group: int | None, colour: str
    ) -> None:
        target, place, rng = panel.target, panel.place, np.random.default_rng(0)
        outcome = self._data.outcomes[target]
        for is_test, (every, draws) in enumerate(zip(self._rows, self._draws, strict=True)):
            values = every.x[:, place]
            shown = np.isin(values, axis.grid) if axis.is_stepped else ~np.isnan(values)
            if group is not None:
                shown &= every.x[:, group] == row[group]
            rows = every.rows(shown)
            x, y = _along(row, place, rows.x[:, place]), rows.y[:, target]
            is_there = np.array_equal(x[:, self._used], rows.x[:, self._used], equal_nan=True)
            if not (is_graded(outcome) or is_there):
                there = predictive_draws(self._model, x, _ROW_DRAWS)
                y = moved(y, draws[:, shown, target], there[..., target], rng)
            where, y = axis.place(x[:, place]), scaled(y, outcome)
            if axis.is_stepped:
                where = where + axis.width * rng.uniform(-0.35, 0.35, len(y))
            if outcome.kind == "binary":
                y = y + np.where(y > 0.5, 1, -1) * rng.uniform(0.01, 0.07, len(y))
            crowd = max(map(len, self._rows))
            scatter(panel.axes, where, y, colour, bool(is_test), crowd, rows.sides[:, target])
            panel.seen.append(y)

    def _shade(self, panel: _Panel, grid: Floats) -> None:
        if is_stepped(self._data.inputs[panel.place]):
            return
        known = _known(self._data.x[:, panel.place])
        for start, end in ((grid[0], known.min()), (known.max(), grid[-1])):
            if start < end:
                panel.axes.axvspan(start, end, color=GRID, alpha=0.6, linewidth=0, zorder=0)
        panel.axes.margins(x=0.01)

    def _frame(self, panel: _Panel) -> None:
        """Bands that fan out beyond the data must not flatten the data."""
        seen = np.concatenate(panel.seen)
        if self._data.outcomes[panel.target].kind != "binary" and (room := np.ptp(seen) / 2):
            every = panel.axes.get_shared_y_axes().get_siblings(panel.axes)
            ends = np.array([axes.dataLim.intervaly for axes in every if axes.has_data()])
            low, high = max(ends.min(), seen.min() - room), min(ends.max(), seen.max() + room)
            panel.axes.set_ylim(low - 0.1 * room, high + 0.1 * room)


def _group_text(column: Column, value: float) -> str:
    text = value_text(column, value)
    is_word = has_labels(column) and len(text) > 3 and not text.replace(".", "").isdigit()
    return text if is_word else f"{short(column.name, 16)} = {text}"
