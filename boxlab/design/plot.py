"""Pictures of EIG over the design space."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from boxlab.core.data import Floats
from boxlab.core.space import Design, Space
from boxlab.design.ascent import fields_of, region_of
from boxlab.design.inquiry import Inquiry
from boxlab.design.planning import Advice, Candidate
from boxlab.errors import InputError
from boxlab.model.spaces import Choices, Real
from boxlab.plotting import COLOURS, INK, drawn, log_scale, name_ticks, short

Named = Mapping[str, Any]

_LINE, _BEST = COLOURS[:2]
_MOST_PANELS = 9
_NARROW = 0.02  # of a range: a peak that halves within this gets a closer look


@dataclass(frozen=True)
class _Profile:
    """EIG along one variable. If the others `follow`, a constraint left them no choice."""

    name: str
    values: list[Any]
    gain: Floats
    stderr: Floats
    follow: bool
    peak: tuple[float, float] | None  # a span round the best design, if its peak is narrow


def plot_gain(inquiry: Inquiry, advice: Advice) -> Figure:
    """A map for two real variables; else each variable's curve, with the rest at the best design.

    They show rough scores, since a precise one can take a second. The star is the reported figure.
    """
    fields, best = fields_of(inquiry.searched), advice.best
    past = list(map(inquiry.space.named, inquiry.measured))
    if not fields:
        return drawn(lambda figure: _bars(figure.subplots(), inquiry, advice), (10, 3.5))
    is_many = len(fields) > _MOST_PANELS
    number = 15 if is_many else 25 if inquiry.is_slow else 121
    profiles = [_profile(inquiry, advice, name, number) for name in fields]
    is_plain = not any(profile.follow or profile.peak for profile in profiles)
    if len(fields) == 2 and all(field.is_real for field in fields.values()) and is_plain:
        return drawn(lambda figure: _map(figure, inquiry, best.design, past), (6.4, 5.2))
    others = "as near to" if any(profile.follow for profile in profiles) else "at"
    title = f"Each variable, with the others {others} the best design"
    title += " as is allowed" * (others != "at")
    columns = min(len(fields), 3)
    rows = -(-len(fields) // columns)

    def draw_strips(figure: Figure) -> None:
        _strips(figure, inquiry, profiles, best.design)
        figure.suptitle(title, fontsize=11)

    def draw(figure: Figure) -> None:
        panels = figure.subplots(rows, columns, sharey=True, squeeze=False)
        for axes, profile in zip(panels.flat, profiles, strict=False):
            _curve(axes, profile, fields[profile.name], best, past)
        for axes in panels.flat[len(fields) :]:
            axes.remove()
        for axes in panels[:, 0]:
            axes.set_ylabel(fill(_measure(inquiry), 34))
        panels[0, 0].set_ylim(0, 1.06 * panels[0, 0].get_ylim()[1])
        if len(fields) > 1:
            figure.suptitle(title, fontsize=11)
        _add_legend(figure)

    if is_many:
        return drawn(draw_strips, (8, 1.6 + 0.2 * len(fields)))
    return drawn(draw, (3 + 3 * columns, 0.8 + 3 * rows))


def _measure(inquiry: Inquiry) -> str:
    if inquiry.for_decision:
        return "expected value of sample information"
    return "expected information gain (nats)"


def _add_legend(figure: Figure) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _allowed(space: Space, named: Named) -> Design | None:
    with suppress(InputError):
        return design if space.allows(design := space.read(named)) else None
    return None


def _gain(inquiry: Inquiry, designs: Sequence[Design | None]) -> tuple[Floats, Floats]:
    """EIG and its standard error, with NaN where there is no design."""
    rows = np.full((len(designs), 2), np.nan)
    if places := [place for place, design in enumerate(designs) if design is not None]:
        rows[places] = inquiry.score([designs[place] for place in places], True)[:, :2]
    return np.maximum(rows[:, 0], 0), rows[:, 1]


def _is_log(field: Any, best: Any) -> bool:
    """Whether the best value would be lost at the start of a linear axis."""
    return isinstance(field, Real) and field.low >= 0 and 0 < best < field.high / 100


def _values(field: Any, best: Any, number: int) -> list[Any]:
    if _is_log(field, best):
        return list(np.geomspace(max(field.low, best / 1000), field.high, number))
    return list(dict.fromkeys(field.from_unit(share) for share in np.linspace(0, 1, number)))


def _profile(inquiry: Inquiry, advice: Advice, name: str, number: int) -> _Profile:
    space, field, best = inquiry.space, fields_of(inquiry.searched)[name], advice.best.design
    at, region = best[name], region_of(space)
    values = _values(field, at, number if field.is_real or number < 25 else 121)
    is_range = not isinstance(field, Choices) and len(values) >= min(number, 110)
    is_held = sum(_allowed(space, {**best, name: v}) is None for v in values) >= len(values) - 2
    follow = bool(region and is_range and is_held)
    if is_range and number > 15:  # an even grid would step over a narrow peak
        width = at if _is_log(field, at) else field.ends[1] - field.ends[0]
        offsets = width * np.geomspace(1e-6, _NARROW, number // 3)
        values += [field.snap(at + offset, 8) for offset in (*offsets, *-offsets)]
        values += [candidate.design[name] for candidate in advice.candidates[:8]]
    if not isinstance(at, str):
        values = sorted({*values, at})
    designs = [_allowed(space, {**best, name: value}) for value in values]
    if region and follow:
        pairs = zip(designs, values, strict=True)
        designs = [d or region.nearest({**best, name: v}, [name]) for d, v in pairs]
    gain, stderr = _gain(inquiry, designs)
    peak = None
    if is_range and not _is_log(field, at):
        offsets = np.array(values, float) - at
        low = offsets[gain < gain[values.index(at)] / 2]
        sides = -low[low < 0].max(initial=-np.inf), low[low > 0].min(initial=np.inf)
        if max(sides) <= _NARROW * np.ptp(values):
            peak = at - 3 * max(sides), at + 3 * max(sides)
    return _Profile(name, values, gain, stderr, follow, peak)


def _curve(
    axes: Axes, profile: _Profile, field: Any, best: Candidate, past: Sequence[Named]
) -> None:
    name, values, gain, margin = profile.name, profile.values, profile.gain, 2 * profile.stderr
    at, label = best.design[name], "quick estimate ± 2 standard errors"
    if isinstance(field, Real) or len(values) > 110:
        axes.plot(values, gain, color=_LINE, label=label)
        axes.fill_between(values, gain - margin, gain + margin, color=_LINE, alpha=0.2, lw=0)
    else:
        axes.errorbar(values, gain, margin, fmt="o", color=_LINE, label=label)
        axes.margins(x=0.15)
        if all(isinstance(value, int) for value in values):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.plot([at], [best.eig], "*", color=_BEST, ms=14, label="best", zorder=3, clip_on=False)
    if past:
        seen, floor = [design[name] for design in past], axes.get_xaxis_transform()
        axes.plot(seen, [0.02] * len(seen), "|", color=INK, ms=9, transform=floor, label="measured")
    if profile.peak:
        is_left = at - values[0] < values[-1] - at
        closer = axes.inset_axes((0.6 if is_left else 0.06, 0.55, 0.34, 0.38), xlim=profile.peak)
        closer.plot(values, gain, color=_LINE)
        closer.set_yticks([])
        closer.xaxis.set_major_locator(MaxNLocator(2))
        closer.xaxis.set_major_formatter("{x:.10g}")
        closer.tick_params(labelsize=7)
    if isinstance(at, str):
        name_ticks(axes, values, values, 28)
    elif _is_log(field, at):
        log_scale(axes.xaxis, values[-1] / values[0])
    axes.set_xlabel(short(name, 50))


def _strips(figure: Figure, inquiry: Inquiry, profiles: Sequence[_Profile], best: Named) -> None:
    """A row of colours for each variable, from its first value to its last."""
    axes, gains = figure.subplots(), np.concatenate([profile.gain for profile in profiles])
    scale = Normalize(np.nanmin(gains), np.nanmax(gains))
    for row, profile in enumerate(profiles):
        edges = np.linspace(0, 1, len(profile.values) + 1)
        mesh = axes.pcolormesh(edges, [row - 0.45, row + 0.45], profile.gain[None], norm=scale)
        place = (profile.values.index(best[profile.name]) + 0.5) / len(profile.values)
        axes.plot(place, row, "*", color=_BEST, mec="white", ms=11)
    texts = [
        short(f"{p.name} = {v if isinstance(v := best[p.name], str) else f'{v:.5g}'}", 40)
        for p in profiles
    ]
    axes.set_yticks(range(len(profiles)), texts, fontsize=8)
    axes.set_xticks([0, 1], ["lowest", "highest"])
    axes.set(ylim=(len(profiles) - 0.5, -0.5), xlabel="value")
    axes.grid(False)
    figure.colorbar(mesh, label=_measure(inquiry))


def _map(figure: Figure, inquiry: Inquiry, best: Named, past: Sequence[Named]) -> None:
    axes, fields = figure.subplots(), fields_of(inquiry.searched)
    number = 16 if inquiry.most_rounds else 48
    (across, xs), (up, ys) = ((n, _values(field, best[n], number)) for n, field in fields.items())
    designs = [_allowed(inquiry.space, {**best, across: x, up: y}) for y in ys for x in xs]
    gain, _ = _gain(inquiry, designs)
    mesh = axes.pcolormesh(xs, ys, gain.reshape(len(ys), -1), cmap="viridis", rasterized=True)
    figure.colorbar(mesh, label=_measure(inquiry))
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
    axes.set_xlabel(_measure(inquiry))
