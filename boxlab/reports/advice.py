"""A lab's advice on the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from boxlab.criticism.display import show_findings
from boxlab.design.planning import Advice, Batch, Candidate, by_gain_per_cost
from boxlab.reports.sheets import BLANK, rounded
from boxlab.text import spelled, spelled_value, tidy

_MOST_ROWS = 10


def show_advice(
    console: Console, advice: Advice, probabilities: Mapping[str, float], in_nats: bool
) -> None:
    """All but its batch and its notes."""
    for name, value in probabilities.items():
        console.print(f"{value:7.1%}  {tidy(name)}", soft_wrap=True)
    if advice.findings:
        whose = (
            f"the likeliest model, {max(probabilities, key=probabilities.__getitem__)}"
            if len(probabilities) > 1
            else "the model"
        )
        console.print(
            "\n" * bool(probabilities)
            + tidy(f"The data contradict {whose}. The advice below assumes that it is right."),
            style="bold red",
        )
        console.print()
        show_findings(console, advice.findings)
    if advice.interrupted:
        console.print(
            "\nInterrupted. This is the best so far, and its figures are rough.", style="yellow"
        )
    best = advice.best
    console.print(f"\nNext experiment: {spelled(best.design)}", style="bold", soft_wrap=True)
    console.print(f"{gain_name(in_nats).capitalize()}: {gain_text(best, in_nats)}")
    ranked = by_gain_per_cost(advice.candidates)
    if len(ranked) > 1:
        console.print()
        console.print(_table(ranked[:_MOST_ROWS], in_nats, console.width))
    if len(ranked) > _MOST_ROWS:
        console.print(f"and {len(ranked) - _MOST_ROWS:,} more, which --json lists.")


def gain_name(in_nats: bool) -> str:
    return "expected information gain" if in_nats else "expected value of sample information"


def gain_text(found: Candidate | Batch, in_nats: bool, decimals: int = 4) -> str:
    figures = _bounds(found, in_nats) or " ± ".join(_figures(found, in_nats, decimals))
    return figures + " nats" * in_nats


def _figures(found: Candidate | Batch, in_nats: bool, decimals: int = 4) -> tuple[str, str]:
    """A utility may have any scale."""
    if in_nats:
        return f"{found.eig:.{decimals}f}", f"{max(found.stderr, 0.1**decimals):.{decimals}f}"
    return rounded(found.eig, found.stderr), rounded(found.stderr, found.stderr)


def _bounds(found: Candidate | Batch, in_nats: bool) -> str:
    if found.bounds is None:
        return ""
    low, high = (f"{end:.2f}" if in_nats else f"{end:.3g}" for end in found.bounds)
    return f"at least {low}" if math.isinf(found.bounds[1]) else f"between {low} and {high}"


def _table(rows: Sequence[Candidate], in_nats: bool, width: int) -> Table:
    """Where a column for each variable would be squeezed, one holds the whole design."""
    table, gain = Table(box=box.SIMPLE_HEAD, show_edge=False), "EIG" if in_nats else "EVSI"
    names = list(dict.fromkeys(name for row in rows for name in row.design))
    is_wide = 8 * len(names) > width - 30
    for name in ["design"] if is_wide else names:
        table.add_column(tidy(name), justify="left" if is_wide else "right", overflow="fold")
    has_cost = rows[0].cost is not None
    for heading in (gain, "std. error", *(("cost", f"{gain} / cost") if has_cost else ())):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        bounds = _bounds(row, in_nats)
        cells: list[Any] = [spelled_value(row.design.get(name, "new")) for name in names]
        cells = [Text(tidy(spelled(row.design)))] if is_wide else cells
        cells += (bounds, BLANK) if bounds else _figures(row, in_nats)
        if row.cost:
            least = f"≥ {row.bounds[0] / row.cost:.2g}" if row.bounds else ""
            cells += f"{row.cost:g}", least or f"{row.eig / row.cost:.4g}"
        table.add_row(*cells)
    return table
