"""A table of text, as the terminal, the pages and LaTeX all take it."""

import math
import re
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from boxlab.text import harmless, tidy

BLANK = "–"

_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # `\\` would take these as its arguments
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "†": r"\dag{}",
        "→": r"$\to$",
    }
)


class Sheet(NamedTuple):
    """A cell's further lines are details of its first."""

    title: str
    headings: list[str]
    rows: list[list[str]]
    note: str = ""
    labels: int = 1  # the columns of text that come before the figures


def show_sheet(console: Console, sheet: Sheet) -> None:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for place, heading in enumerate(sheet.headings):
        side = "left" if place < sheet.labels else "right"
        table.add_column(Text(tidy(heading)), justify=side, overflow="fold")  # type: ignore[arg-type]
    is_tall = any("\n" in cell for row in sheet.rows for cell in row[1 : sheet.labels])
    for row in sheet.rows:
        table.add_row(*(Text(harmless(cell)) for cell in row), end_section=is_tall)
    if sheet.title:
        console.print(Text(tidy(sheet.title), style="bold"), soft_wrap=True)
    console.print(table)
    if sheet.note:
        console.print(Text(tidy(sheet.note), style="dim"))


def as_latex(sheet: Sheet) -> str:
    """A float that needs only booktabs."""

    def line(cells: list[str], labels: int) -> str:
        signed = (c if i < labels else with_minus(c) for i, c in enumerate(cells))
        return "  " + " & ".join(map(_escaped, signed)) + r" \\"

    columns = len(sheet.headings)
    caption = " ".join(filter(None, (f"{sheet.title}.", sheet.note)))
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{_escaped(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * sheet.labels}{'r' * (columns - sheet.labels)}}}",
            r"  \toprule",
            line(sheet.headings, columns),
            r"  \midrule",
            *(line(row, sheet.labels) for row in sheet.rows),
            r"  \bottomrule",
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )


def with_minus(figures: str) -> str:
    """For print. A terminal keeps the hyphen, which programs can read back."""
    return re.sub(r"(?<![\w.])-(?=\d)", "−", figures)


def rounded(value: float, scale: float | None = None) -> str:
    """To the second digit of `scale`, such as a standard error, or else to four digits."""
    if not (value and math.isfinite(value)):
        return f"{abs(value) if value == 0 else value:g}"
    size = math.floor(math.log10(abs(value)))
    is_scaled = scale is not None and 0 < scale < math.inf
    last = max(math.floor(math.log10(scale)) - 1, size - 3) if scale and is_scaled else size - 3
    if not -4 <= size < 6:
        return f"{value:.{max(size - last, 0)}e}" if is_scaled else f"{value:.4g}"
    return f"{round(value, -last):z.{max(-last, 0)}f}" if is_scaled else f"{round(value, -last):g}"


def _escaped(text: str) -> str:
    return tidy(text).translate(_LATEX)
