"""A discovery as text for the terminal, and as JSON."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from boxlab.core.criticism import Criticism, Finding
from boxlab.core.data import Dataset
from boxlab.data.dataset import Encoded
from boxlab.discovery.results import (
    INTERRUPTED,
    Discovery,
    Row,
    ScoredModel,
    finite,
    kind_text,
    legend,
    ranking,
    with_error,
)
from boxlab.text import tidy

_PROGRAMS_LISTED = 6
_NARROWEST_SUMMARY = 36


def as_json(
    found: Discovery, training: Encoded, test: Encoded | None, notes: Sequence[str]
) -> dict[str, Any]:
    data = training.data
    return {
        "interrupted": found.interrupted,
        "target": data.outcomes[0].name,
        "targets": [column.name for column in data.outcomes],
        "inputs": [column.name for column in data.inputs],
        "rows": len(data),
        "rows_left_out": len(training.lines_left_out),
        "test_rows": len(test.data) if test else None,
        "test_rows_left_out": len(test.lines_left_out) if test else None,
        "notes": list(notes),
        "models": list(map(_model_json, found.models)),
        "pool": found.pool and asdict(found.pool),
        "failures": [{"agent": agent, "reason": why} for agent, why in found.failures.items()],
    }


def _model_json(scored: ScoredModel) -> dict[str, Any]:
    model = scored.model
    return {
        "agent": scored.agent,
        "summary": model.summary,
        "source": model.source,
        "elpd_loo": finite(model.elpd_loo),
        "elpd_se": finite(model.elpd_se),
        "elpd_diff": scored.elpd_diff,
        "elpd_diff_se": scored.elpd_diff_se,
        "weight": finite(model.weight),
        **asdict(scored.errors),
        "cautions": list(scored.cautions),
        "findings": model.criticism and list(map(_finding_json, model.criticism.findings)),
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "name": finding.name,
        "p_value": finite(finding.p_value),
        "statistic": finite(finding.statistic),
        "sentence": finding.sentence,
        "outcome": finding.outcome,
        "inputs": list(finding.inputs),
    }


def describe(data: Dataset) -> str:
    """What is about to be modelled, so that a column taken the wrong way is seen at once."""
    outcomes, inputs = (
        ", ".join(f"{column.name} ({kind_text(column)})" for column in columns)
        for columns in (data.outcomes, data.inputs)
    )
    return f"Modelling {outcomes} from {inputs} on {len(data):,} rows."


def show(console: Console, found: Discovery, test_rows: int | None) -> None:
    """Each agent's best model in full, then the scores of those and of the runners-up."""
    for best in found.winners():
        console.print()
        _show_model(console, best, " so far" if found.interrupted else "")
    for agent, reason in found.failures.items():
        console.print(f"\nNo model from {tidy(agent)}: {tidy(reason)}", style="yellow")
    rows = ranking(found, test_rows is not None)
    listed = [row for row in rows if not row.place.isdigit() or int(row.place) <= _PROGRAMS_LISTED]
    console.print()
    console.print(_scores(listed, console.width))
    if len(listed) < len(rows):
        console.print(f"Programs that rank lower: {len(rows) - len(listed)}. See --json or --out.")
    winners = found.winners()
    for row in listed:
        if row.scored and not any(row.scored is best for best in winners):
            for caution in row.scored.cautions:
                if caution not in winners[0].cautions:
                    console.print(tidy(f"Caution on {row.place}: {caution}"))
    console.print()
    console.print(" ".join(legend(listed, test_rows)), style="dim")
    if found.interrupted:
        console.print(f"\n{INTERRUPTED}", style="bold yellow", soft_wrap=True)


def _show_model(console: Console, scored: ScoredModel, when: str) -> None:
    model = scored.model
    title = "Formula" if scored.is_formula else "Best model"
    console.print(f"{title}{when} from {tidy(scored.agent)}", style="bold")
    _indented(console, model.source.split("\n") if scored.is_formula else [model.summary])
    if model.elpd_loo is not None:
        _indented(console, [f"elpd {with_error(model.elpd_loo, model.elpd_se)}"])
    _indented(console, [f"Caution: {caution}" for caution in scored.cautions])
    if model.criticism is not None:
        _indented(console, list(_verdict(model.criticism)))
    if not scored.is_formula:
        source = "".join(
            letter for letter in model.source if letter.isprintable() or letter == "\n"
        )
        code = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(source)
        code.rstrip()
        console.print()
        console.print(code, soft_wrap=True)  # unbroken and unindented, so that it can be pasted


def _indented(console: Console, lines: Sequence[str]) -> None:
    for line in lines:
        console.print(Padding.indent(Text(tidy(line)), 2))


def _verdict(criticism: Criticism) -> Iterator[str]:
    from boxlab.criticism.significance import p_text

    for finding in criticism.findings:
        p_value = "" if finding.p_value is None else f", {p_text(finding.p_value)}"
        yield f"Fault ({finding.name}{p_value}): {finding.sentence}"
    if criticism.passed:
        checks = len(criticism.passed) + len(criticism.findings)
        yield f"It passed {len(criticism.passed)} of {checks} checks."
    yield from (f"Note: {note}" for note in criticism.notes)


def _scores(rows: Sequence[Row], width: int) -> Table | Group:
    """Where the summaries would be squeezed, they are listed above the figures instead."""
    headings = list(rows[0].cells)
    figures = sum(
        2 + max(len(line) for row in rows for line in [*row.cells[name].split("\n"), *name.split()])
        for name in headings
    )
    is_beside = width - figures - max(len(row.place) for row in rows) >= _NARROWEST_SUMMARY
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ["", "model"] if is_beside else [""]:
        table.add_column(heading, overflow="fold")
    for heading in headings:
        table.add_column(heading.replace(" ", "\n"), justify="right", no_wrap=True)
    names = Table.grid(padding=(0, 2))
    names.add_column(no_wrap=True)
    names.add_column(overflow="fold")
    for row in rows:
        place, summary = Text(tidy(row.place)), Text(tidy(row.summary))
        names.add_row(place, summary)
        table.add_row(place, *([summary] if is_beside else []), *row.cells.values())
    return table if is_beside else Group(names, "", table)


def show_files(console: Console, folder: Path, meanings: Mapping[str, str]) -> None:
    console.print(f"\nWritten to {tidy(str(folder))}", style="bold", soft_wrap=True)
    table = Table.grid(padding=(0, 2))
    for name, meaning in meanings.items():
        table.add_row(name, meaning)
    console.print(Padding.indent(table, 2))
