"""Matplotlib figures in one style, as pictures that a page holds within itself."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxlab.text import tidy

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
INK, FAINT = "#1f2933", "#7b8794"
WIDE, HALF = (8.8, 4.4), (4.5, 3.3)  # inches

_MOST_VECTOR_POINTS = 400  # in one collection; more become pixels
_STAMPS = {
    "svg": ("Creator", "Date", "Format", "Type"),
    "pdf": ("Creator", "Producer", "CreationDate"),
    "png": ("Software",),
}
_STYLE = {
    "axes.edgecolor": FAINT,
    "axes.formatter.useoffset": False,
    "axes.labelcolor": INK,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",  # the browser then finds a font for any script
    "svg.hashsalt": "boxlab",
    "text.color": INK,
    "text.parse_math": False,  # a column may be called "$ per kg ($)"
    "xtick.color": FAINT,
    "xtick.labelcolor": INK,
    "ytick.color": FAINT,
    "ytick.labelcolor": INK,
}


@dataclass(frozen=True)
class Picture:
    address: str  # a data URI
    alternative: str  # for those who cannot see it
    is_wide: bool


@dataclass(frozen=True)
class Gallery:
    pictures: list[Picture]
    caption: str


def picture(
    draw: Callable[[Axes], None], alternative: str, size: tuple[float, float] = HALF
) -> Picture:
    """`draw`'s one panel as SVG."""
    return as_picture(drawn(lambda figure: draw(figure.add_subplot()), size), alternative)


def drawn(draw: Callable[[Figure], None], size: tuple[float, float]) -> Figure:
    with _styled():
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
    for axes in figure.axes:
        for collection in axes.collections:
            if np.size(collection.get_offsets()) > 2 * _MOST_VECTOR_POINTS:
                collection.set_rasterized(True)
    return figure


def as_picture(figure: Figure, alternative: str) -> Picture:
    encoded = base64.b64encode(as_file(figure, "svg", dpi=150)).decode()
    is_wide = figure.get_figwidth() > HALF[0]
    return Picture(f"data:image/svg+xml;base64,{encoded}", alternative, is_wide)


def as_file(figure: Figure, form: str, dpi: int = 300) -> bytes:
    """With no date in it, so that the same figure is the same file."""
    content = io.BytesIO()
    with _styled():
        figure.savefig(content, format=form, dpi=dpi, metadata=dict.fromkeys(_STAMPS[form]))
    return content.getvalue()


@contextmanager
def _styled() -> Iterator[None]:
    """The user's own Matplotlib settings play no part."""
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def short(text: str, most: int = 40) -> str:
    """A label on one line."""
    text = tidy(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def legend(axes: Axes, entries: dict[str, Any], columns: int) -> None:
    """Above the panel, where it hides no data."""
    # The labels are set afterwards, since a legend drops those that start with "_".
    shown = axes.legend(
        list(entries.values()),
        ["-"] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.5,
        handletextpad=0.5,
    )
    for text, label in zip(shown.get_texts(), entries, strict=True):
        text.set_text(short(label, 24))
