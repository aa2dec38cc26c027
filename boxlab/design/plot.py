"""Pictures of EIG over the design space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boxlab.core.data import Floats
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Advice
from boxlab.errors import InputError
from boxlab.model.spaces import Real
from boxlab.plotting import COLOURS, INK, drawn, log_scale, name_ticks, short

Named = Mapping[str, Any]

_LINE, _BEST = COLOURS[:2]
_GAIN = "expected information gain (nats)"
_MOST_PANELS = 12


def plot_gain(inquiry: Inquiry, advice: Advice) -> Figure:
    """A map for two real variables; else one curve for each, with the rest at the best design."""
    fields, best = _fields(inquiry), advice.best.design
    past = list(map(inquiry.space.named, inquiry.measured))
    if len(fields) == 2 and all(isinstance(field, Real) for field in fields.values()):
        return drawn(lambda figure: _map(figure, inquiry, best, past), (6.4, 5.2))
    if not 0 < len(fields) <= _MOST_PANELS:
        return drawn(lambda figure: _bars(figure.subplots(), inquiry, advice), (10, 3.5))
    columns = min(len(fields), 3)
    rows = -(-len(fields) // columns)

    def draw(figure: Figure) -> None:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
        for axes, (name, field) in zip(panels.flat, fields.items(), strict=False):
            _curve(axes, inquiry, name, field, best, past)
        for axes in panels.flat[len(fields) :]:
            axes.remove()
        for axes in panels[:, 0]:
            axes.set_ylabel(_GAIN)
        panels[0, 0].set_ylim(0, 1.06 * panels[0, 0].get_ylim()[1])
        if len(fields) > 1:
            figure.suptitle("Each variable, with the others at the best design", fontsize=11)
        _add_legend(figure)

    return drawn(draw, (3 + 3 * columns, 0.8 + 3 * rows))


def _add_legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _fields(inquiry: Inquiry) -> Mapping[str, Any]:
    return getattr(inquiry.searched, "fields", {})


def _gain(inquiry: Inquiry, designs: Sequence[Named], rough: bool) -> tuple[Floats, Floats]:
    """EIG and its standard error, with NaN where a design is not allowed."""
    space, rows = inquiry.space, np.full((len(designs), 2), np.nan)
    allowed = {}
    for index, named in enumerate(designs):
        with suppress(InputError):
            if space.allows(design := space.read(named)):
                allowed[index] = design
    if allowed:
        rows[list(allowed)] = inquiry.score(list(allowed.values()), rough)[:, :2]
    return np.maximum(rows[:, 0], 0), rows[:, 1]


def _is_log(field: Any, best: Any) -> bool:
    """Whether the best value would be lost at the start of a linear axis."""
    return isinstance(field, Real) and field.low >= 0 and 0 < best < field.high / 100


def _values(field: Any, best: Any, number: int) -> list[Any]:
    if _is_log(field, best):
        return list(np.geomspace(max(field.low, best / 1000), field.high, number))
    return list(dict.fromkeys(field.from_unit(share) for share in np.linspace(0, 1, number)))


def _curve(
    axes: Axes, inquiry: Inquiry, name: str, field: Any, best: Named, past: Sequence[Named]
) -> None:
    values = _values(field, best[name], 25 if inquiry.is_slow and isinstance(field, Real) else 121)
    if not isinstance(best[name], str):
        values = sorted({*values, best[name]})
    gain, stderr = _gain(inquiry, [{**best, name: value} for value in values], rough=False)
    if isinstance(field, Real) or len(values) > 110:
        axes.plot(values, gain, color=_LINE, label="EIG ± 2 standard errors")
        axes.fill_between(
            values, gain - 2 * stderr, gain + 2 * stderr, color=_LINE, alpha=0.2, lw=0
        )
    else:
        axes.errorbar(
            values, gain, 2 * stderr, fmt="o", color=_LINE, label="EIG ± 2 standard errors"
        )
        axes.margins(x=0.15)
        if all(isinstance(value, int) for value in values):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    at_best = gain[values.index(best[name])]
    axes.plot(
        [best[name]], [at_best], "*", color=_BEST, ms=14, label="best", zorder=3, clip_on=False
    )
    if past:
        seen, floor = [design[name] for design in past], axes.get_xaxis_transform()
        axes.plot(seen, [0.02] * len(seen), "|", color=INK, ms=9, transform=floor, label="measured")
    if isinstance(best[name], str):
        name_ticks(axes, values, values, 28)
    elif _is_log(field, best[name]):
        log_scale(axes.xaxis, values[-1] / values[0])
    axes.set_xlabel(short(name, 50))


def _map(figure: Figure, inquiry: Inquiry, best: Named, past: Sequence[Named]) -> None:
    axes, fields = figure.subplots(), _fields(inquiry)
    (across, xs), (up, ys) = ((n, _values(field, best[n], 48)) for n, field in fields.items())
    gain, _ = _gain(inquiry, [{**best, across: x, up: y} for y in ys for x in xs], rough=True)
    mesh = axes.pcolormesh(xs, ys, gain.reshape(len(ys), -1), cmap="viridis", rasterized=True)
    figure.colorbar(mesh, label=_GAIN)
    axes.plot(
        best[across], best[up], "*", color=_BEST, mec="white", ms=16, label="best", clip_on=False
    )
    if past:
        points = ([design[name] for design in past] for name in (across, up))
        axes.plot(*points, "o", color="white", mec=INK, ms=5, label="measured")
    for axis, name, values in ((axes.xaxis, across, xs), (axes.yaxis, up, ys)):
        axis.set_label_text(short(name, 50))
        if _is_log(fields[name], best[name]):
            log_scale(axis, values[-1] / values[0])
    _add_legend(figure)


def _bars(axes: Axes, inquiry: Inquiry, advice: Advice) -> None:
    space = inquiry.space
    top = sorted(advice.candidates, key=lambda candidate: candidate.eig)[-10:]
    labels = [fill(space.format(space.read(candidate.design)), 70) for candidate in top]
    errors = [2 * candidate.stderr for candidate in top]
    axes.barh(range(len(top)), [c.eig for c in top], xerr=errors, color=_LINE, tick_label=labels)
    axes.set_xlabel(_GAIN)
