"""Every figure's style, making and saving.

Labels come from users' files, so none is read as mathtext. That holds for all text made within
`drawn`: hence `name_ticks`, which makes its ticks at once, and `log_scale`, whose ticks are plain.
"""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from boxlab.text import tidy

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
INK, FAINT, PALE, GRID = "#1f2933", "#7b8794", "#cbd2d9", "#e4e7eb"
WIDE, HALF = (8.8, 4.4), (4.5, 3.3)  # inches

_LETTERS_AN_INCH = 11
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
    undated: Any = {"metadata": dict.fromkeys(_STAMPS[form])} if form in _STAMPS else {}
    with _styled():
        figure.savefig(content, format=form, dpi=dpi, **undated)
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


def tick_text(value: float, _: object = None) -> str:
    return f"{value:z.6g}".replace("e+0", "e").replace("e-0", "e-").replace("-", "−")


def log_scale(axis: Axis, ratio: float) -> None:
    """For values whose largest is `ratio` times the smallest."""
    (axis.axes.set_xscale if axis is axis.axes.xaxis else axis.axes.set_yscale)("log")
    axis.set_major_locator(LogLocator(subs=(1, 3) if ratio < 300 else (1,), numticks=8))
    axis.set_major_formatter(FuncFormatter(tick_text))
    axis.set_minor_formatter(NullFormatter())


def name_ticks(axes: Axes, places: Iterable[Any], names: Sequence[str], most: int = 14) -> None:
    """Along the foot of a panel, upright where they would collide."""
    ticks = [short(name, most) for name in names]
    figure = axes.get_figure(root=True)
    spec = axes.get_subplotspec()
    assert figure is not None
    room = _LETTERS_AN_INCH * figure.get_figwidth() / (spec.get_geometry()[1] if spec else 1)
    is_crowded = len(ticks) * (1 + max(map(len, ticks))) > room
    size = 7 if len(ticks) > room / 2.5 else None
    axes.set_xticks(list(places), ticks, rotation=90 * is_crowded, fontsize=size)


def legend(owner: Axes | Figure, entries: Mapping[str, Any], most: int = 40, **look: Any) -> None:
    """The labels are set afterwards, since a legend drops those that start with "_"."""
    shown = owner.legend(list(entries.values()), ["-"] * len(entries), **look)
    for text, label in zip(shown.get_texts(), entries, strict=True):
        text.set_text(short(label, most))


def legend_above(axes: Axes, entries: Mapping[str, Any], columns: int) -> None:
    """Where it hides no data."""
    spacing = {"borderpad": 0, "columnspacing": 1.2, "handlelength": 1.5, "handletextpad": 0.5}
    legend(axes, entries, 24, loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **spacing)
