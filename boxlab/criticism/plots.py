"""Draws findings with matplotlib. Labels come from users' tables, so none is read as mathtext."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxlab.core.criticism import Finding
from boxlab.criticism.significance import p_text

_COLOURS = ("#2a6fb0", "#d1562b", "#2f8f6b", "#8559a8")
_MODEL = "#c9ced6"
_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def draw_finding(finding: Finding, axes: Axes) -> None:
    """Draw `finding.plot`, with no title. A finding without one leaves the axes hidden."""
    chart = finding.plot
    if not chart.get("layers"):
        axes.set_axis_off()
        return
    drawn = [(_draw(layer, axes), layer.get("label")) for layer in chart["layers"]]
    axes.set_xlabel(_short(chart["x_label"], 50), **_TEXT)
    axes.set_ylabel(_short(chart["y_label"], 40), **_TEXT)
    if ticks := [_short(tick, 14) for tick in chart.get("ticks", ())]:
        turn = 90 if sum(map(len, ticks)) > 36 else 0
        axes.set_xticks(range(len(ticks)), ticks, rotation=turn, **_TEXT)
    axes.spines[["top", "right"]].set_visible(False)
    if named := [(artist, label) for artist, label in drawn if label]:
        # The labels are set afterwards, since a legend drops those that start with "_".
        legend = axes.legend([a for a, _ in named], ["-"] * len(named), fontsize="small")
        for text, (_, label) in zip(legend.get_texts(), named, strict=True):
            text.set(text=_short(label, 40), **_TEXT)


def figure_of(findings: Sequence[Finding], faults: int) -> Figure:
    """A panel for each finding. The first `faults` of them are marked as faults."""
    columns = min(max(len(findings), 1), 3)
    rows = max(-(-len(findings) // columns), 1)
    figure = Figure(figsize=(4.6 * columns, 3.7 * rows), layout="constrained")
    for place, finding in enumerate(findings):
        axes = figure.add_subplot(rows, columns, place + 1)
        draw_finding(finding, axes)
        verdict = "fault" if place < faults else "passed"
        p_value = "" if finding.p_value is None else f", {p_text(finding.p_value)}"
        outcome = f" of {_short(finding.outcome, 20)}" if finding.outcome else ""
        title = textwrap.fill(f"{finding.name}{outcome}: {verdict}{p_value}", 48)
        colour = _COLOURS[1] if place < faults else "black"
        axes.set_title(title, loc="left", fontsize="medium", color=colour, **_TEXT)
    if not findings:
        figure.text(0.5, 0.5, "Nothing could be checked.", ha="center")
    return figure


def _draw(layer: Mapping[str, Any], axes: Axes) -> Any:
    kind, size = layer["kind"], layer.get("size", 1)
    colour = _COLOURS[layer.get("colour", int(kind != "points")) % len(_COLOURS)]
    if kind == "points":
        opacity = 0.55 if size == 1 else 1.0
        return axes.scatter(layer["x"], layer["y"], 14 * size, colour, alpha=opacity, linewidths=0)
    if kind == "line":
        return axes.plot(layer["x"], layer["y"], color=colour, linewidth=2 * size)[0]
    if kind == "band":
        return axes.fill_between(layer["x"], layer["low"], layer["high"], color=_MODEL, linewidth=0)
    if kind == "bars":
        return axes.stairs(layer["y"], layer["x"], fill=True, color=_MODEL)
    if kind == "level":
        return axes.axhline(layer["y"], color="0.35", linewidth=1, linestyle="--")
    return axes.axvline(layer["x"], color=colour, linewidth=2)


def _short(text: str, most: int) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= most else text[: most - 1] + "…"
