"""A lab's advice on the terminal."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from boxlab.criticism.display import show_findings
from boxlab.design.planning import Advice, Candidate
from boxlab.text import spelled, spelled_value, tidy

_MOST_ROWS = 10


def show_advice(console: Console, advice: Advice, probabilities: Mapping[str, float]) -> None:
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
    console.print(f"Expected information gain: {best.eig:.4f} ± {best.stderr:.4f} nats")
    ranked = sorted(advice.candidates, key=lambda row: -row.eig / (row.cost or 1))
    if len(ranked) > 1:
        console.print()
        console.print(_table(ranked[:_MOST_ROWS]))
    if len(ranked) > _MOST_ROWS:
        console.print(f"and {len(ranked) - _MOST_ROWS:,} more, which --json lists.")
    if batch := advice.batch:
        gain = f"{batch.eig:.4f} ± {batch.stderr:.4f} nats"
        console.print(f"\nBatch of {len(batch.designs)}, which together gain {gain}:", style="bold")
        for design in batch.designs:
            console.print(f"  {spelled(design)}")
    if advice.notes:
        console.print()
    for note in advice.notes:
        console.print(tidy(note))


def _table(rows: Sequence[Candidate]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in rows[0].design:
        table.add_column(tidy(name), justify="right", overflow="fold")
    has_cost = rows[0].cost is not None
    for heading in ("EIG", "std. error", *(("cost", "EIG / cost") if has_cost else ())):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        priced = (f"{row.cost:g}", f"{row.eig / row.cost:.4g}") if row.cost else ()
        table.add_row(
            *map(spelled_value, row.design.values()), f"{row.eig:.4f}", f"{row.stderr:.4f}", *priced
        )
    return table
