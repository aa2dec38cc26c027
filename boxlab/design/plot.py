"""Pictures of EIG over the design space."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.eig.estimators import structure_of
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Advice
from boxlab.errors import InputError
from boxlab.model.spaces import Real

Named = Mapping[str, Any]

_LINE, _BEST, _PAST = "#2b6cb0", "#dd4b1a", "#444444"
_STYLE: Any = {
    "text.parse_math": False,  # a variable's name stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_MOST_PANELS = 12


@dataclass(frozen=True)
class Surface:
    """EIG over a space, of which `fields` are drawn."""

    space: Space
    fields: Mapping[str, Any]
    estimate: Callable[[Sequence[Design], bool], Floats]  # roughly or not: value, standard error
    is_slow: bool


def plot_gain(inquiry: Inquiry, advice: Advice, past: Sequence[Named]) -> Figure:
    space = inquiry.first.space
    surface = Surface(
        space,
        getattr(space, "fields", {}),
        lambda designs, rough: inquiry.estimate(designs, 0, rough),
        structure_of(inquiry.first.sampler.program).method == "nested",
    )
    return plot_surface(surface, advice, past)


def plot_surface(surface: Surface, advice: Advice, past: Sequence[Named]) -> Figure:
    """A map for two real variables; else one curve for each, with the rest at the best design."""
    fields = surface.fields
    with mpl.rc_context(_STYLE):
        if len(fields) == 2 and all(isinstance(field, Real) for field in fields.values()):
            figure = Figure((6.4, 5.2), layout="constrained")
            _map(figure.subplots(), surface, fields, advice.best.design, past)
        elif 0 < len(fields) <= _MOST_PANELS:
            columns = min(len(fields), 3)
            rows = -(-len(fields) // columns)
            figure = Figure((3 + 3 * columns, 0.8 + 3 * rows), layout="constrained")
            panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
            for axes, (name, field) in zip(panels.flat, fields.items(), strict=False):
                _curve(axes, surface, name, field, advice.best.design, past)
            for axes in panels.flat[len(fields) :]:
                axes.remove()
            for axes in panels[:, 0]:
                axes.set_ylabel("expected information gain (nats)")
            panels[0, 0].set_ylim(0, 1.06 * panels[0, 0].get_ylim()[1])
            if len(fields) > 1:
                figure.suptitle("Each variable, with the others at the best design", fontsize=11)
        else:
            figure = Figure((10, 3.5), layout="constrained")
            _bars(figure.subplots(), surface, advice)
        if (legend := figure.axes[0].get_legend_handles_labels())[0]:
            figure.legend(*legend, loc="outside lower center", ncols=3)
    return figure


def _gain(surface: Surface, designs: Sequence[Named], rough: bool) -> tuple[Floats, Floats]:
    """EIG and its standard error, with NaN where a design is not allowed."""
    space, rows = surface.space, np.full((len(designs), 2), np.nan)
    allowed = {}
    for index, named in enumerate(designs):
        with suppress(InputError):
            if space.allows(design := space.read(named)):
                allowed[index] = design
    if allowed:
        rows[list(allowed)] = surface.estimate(list(allowed.values()), rough)[:, :2]
    return np.maximum(rows[:, 0], 0), rows[:, 1]


def _scale(field: Any, best: Any) -> Literal["linear", "log"]:
    is_lost = isinstance(field, Real) and field.low >= 0 and 0 < best < field.high / 100
    return "log" if is_lost else "linear"


def _values(field: Any, best: Any, number: int) -> list[Any]:
    if _scale(field, best) == "log":
        return list(np.geomspace(max(field.low, best / 1000), field.high, number))
    return list(dict.fromkeys(field.from_unit(share) for share in np.linspace(0, 1, number)))


def _curve(
    axes: Axes, surface: Surface, name: str, field: Any, best: Named, past: Sequence[Named]
) -> None:
    values = _values(field, best[name], 25 if surface.is_slow and isinstance(field, Real) else 121)
    if not isinstance(best[name], str):
        values = sorted({*values, best[name]})
    gain, stderr = _gain(surface, [{**best, name: value} for value in values], rough=False)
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
        axes.plot(
            seen, [0.02] * len(seen), "|", color=_PAST, ms=9, transform=floor, label="measured"
        )
    if isinstance(best[name], str):  # ticks are made later, outside our style
        axes.set_xticks(values, values, parse_math=False)
    elif _scale(field, best[name]) == "log":
        axes.set_xscale("log")
    axes.set_xlabel(name)


def _map(
    axes: Axes, surface: Surface, fields: Mapping[str, Any], best: Named, past: Sequence[Named]
) -> None:
    (across, xs), (up, ys) = ((n, _values(field, best[n], 48)) for n, field in fields.items())
    gain, _ = _gain(surface, [{**best, across: x, up: y} for y in ys for x in xs], rough=True)
    mesh = axes.pcolormesh(xs, ys, gain.reshape(len(ys), -1), cmap="viridis", rasterized=True)
    axes.figure.colorbar(mesh, label="expected information gain (nats)")
    axes.plot(
        best[across], best[up], "*", color=_BEST, mec="white", ms=16, label="best", clip_on=False
    )
    if past:
        points = ([design[name] for design in past] for name in (across, up))
        axes.plot(*points, "o", color="white", mec=_PAST, ms=5, label="measured")
    xscale, yscale = (_scale(field, best[name]) for name, field in fields.items())
    axes.set(xlabel=across, ylabel=up, xscale=xscale, yscale=yscale)


def _bars(axes: Axes, surface: Surface, advice: Advice) -> None:
    space = surface.space
    top = sorted(advice.candidates, key=lambda candidate: candidate.eig)[-10:]
    labels = [fill(space.format(space.read(candidate.design)), 70) for candidate in top]
    axes.barh(labels, [c.eig for c in top], xerr=[2 * c.stderr for c in top], color=_LINE)
    axes.set_xlabel("expected information gain (nats)")
