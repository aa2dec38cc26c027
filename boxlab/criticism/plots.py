"""Draws the charts of findings."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxlab.core.criticism import Finding
from boxlab.criticism.significance import p_text
from boxlab.plotting import COLOURS, FAINT, INK, PALE, drawn, legend, name_ticks, short


def draw_finding(finding: Finding, axes: Axes) -> None:
    """Draw `finding.plot`, with no title. A finding without one leaves the axes hidden."""
    chart = finding.plot
    if not chart.get("layers"):
        axes.set_axis_off()
        return
    artists = {layer.get("label"): _draw(layer, axes) for layer in chart["layers"]}
    axes.set(xlabel=short(chart["x_label"], 50), ylabel=short(chart["y_label"]))
    if ticks := chart.get("ticks"):
        name_ticks(axes, range(len(ticks)), ticks)
    if named := {label: artist for label, artist in artists.items() if label}:
        legend(axes, named, frameon=True, edgecolor="none")


def figure_of(findings: Sequence[Finding], faults: int) -> Figure:
    """A panel for each finding. The first `faults` of them are marked as faults."""
    columns = min(max(len(findings), 1), 3)
    rows = max(-(-len(findings) // columns), 1)

    def draw(figure: Figure) -> None:
        for place, finding in enumerate(findings):
            axes = figure.add_subplot(rows, columns, place + 1)
            draw_finding(finding, axes)
            verdict, colour = ("fault", COLOURS[1]) if place < faults else ("passed", INK)
            p_value = "" if finding.p_value is None else f", {p_text(finding.p_value)}"
            outcome = f" of {short(finding.outcome, 20)}" if finding.outcome else ""
            title = textwrap.fill(f"{finding.name}{outcome}: {verdict}{p_value}", 48)
            axes.set_title(title, loc="left", fontsize="medium", color=colour)
        if not findings:
            figure.text(0.5, 0.5, "Nothing could be checked.", ha="center")

    return drawn(draw, (4.6 * columns, 3.7 * rows))


def _draw(layer: Mapping[str, Any], axes: Axes) -> Any:
    kind, size = layer["kind"], layer.get("size", 1)
    colour = COLOURS[layer.get("colour", int(kind != "points")) % len(COLOURS)]
    if kind == "points":
        opacity = 0.55 if size == 1 else 1.0
        return axes.scatter(layer["x"], layer["y"], 14 * size, colour, alpha=opacity, linewidths=0)
    if kind == "line":
        return axes.plot(layer["x"], layer["y"], color=colour, linewidth=2 * size)[0]
    if kind == "band":
        return axes.fill_between(layer["x"], layer["low"], layer["high"], color=PALE, linewidth=0)
    if kind == "bars":
        return axes.stairs(layer["y"], layer["x"], fill=True, color=PALE)
    if kind == "level":
        return axes.axhline(layer["y"], color=FAINT, linewidth=1, linestyle="--")
    return axes.axvline(layer["x"], color=colour, linewidth=2)
