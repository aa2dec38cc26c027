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
from boxlab.core.modelling import FittedModel, ParameterSummary
from boxlab.data.dataset import Encoded
from boxlab.discovery import wording
from boxlab.discovery.results import INTERRUPTED, Discovery, ScoredModel, finite
from boxlab.discovery.wording import Row
from boxlab.text import harmless, tidy

_PROGRAMS_LISTED = 6
_TERMS_LISTED = 10  # of those left out
_NARROWEST_SUMMARY = 36


def as_json(
    found: Discovery, training: Encoded, test: Encoded | None, notes: Sequence[str]
) -> dict[str, Any]:
    data, expected = training.data, found.validation
    return {
        "contradictions": list(found.contradictions),
        "interrupted": found.interrupted,
        "target": data.outcomes[0].name,
        "targets": [column.name for column in data.outcomes],
        "inputs": [column.name for column in data.inputs],
        "rows": len(data),
        "rows_left_out": len(training.lines_left_out),
        "test_rows": len(test.data) if test else None,
        "test_rows_left_out": len(test.lines_left_out) if test else None,
        "notes": [*found.contradictions, *notes, *found.remarks],
        "expected_nlpd": expected and finite(expected.nlpd),
        "expected_nlpd_se": expected and finite(expected.stderr),
        "validation": expected and expected.method,
        "test_coverage": found.errors.test_coverage,
        "other_terms": _terms_json(found.models[0].model.other_terms),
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
        "equation": model.equation or (model.source if scored.is_formula else None),
        "estimates": list(map(_estimate_json, model.estimates)),
        "terms": _terms_json(model.terms),
        "log_evidence": finite(model.log_evidence()),
        "elpd_loo": finite(model.elpd_loo),
        "elpd_se": finite(model.elpd_se),
        "elpd_diff": scored.elpd_diff,
        "elpd_diff_se": scored.elpd_diff_se,
        "weight": finite(model.weight),
        **asdict(scored.errors),
        "cautions": list(scored.cautions),
        "findings": model.criticism and list(map(_finding_json, model.criticism.findings)),
    }


def _estimate_json(estimate: ParameterSummary) -> dict[str, Any]:
    return {key: v if key == "name" else finite(v) for key, v in asdict(estimate).items()}


def _terms_json(terms: Mapping[str, float]) -> dict[str, float | None]:
    return {term: finite(chance) for term, chance in terms.items()}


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
        ", ".join(f"{column.name} ({wording.kind_text(column, data)})" for column in columns)
        for columns in (data.outcomes, data.inputs)
    )
    return f"Modelling {outcomes} from {inputs} on {len(data):,} rows."


def show(console: Console, found: Discovery, test_rows: int | None) -> None:
    """What contradicts the models, each agent's best in full, the ranking, and the programs."""
    for sentence in found.contradictions:
        console.print(f"\nWarning: {tidy(sentence)}", style="bold red")
    winners, when = found.winners(), " so far" * found.interrupted
    for place, scored in enumerate(found.models, start=1):
        if any(scored is best for best in winners):
            kind = "Formula" if scored.is_formula else "Best model"
            title = f"{kind}{when} from {scored.agent}" + ": your formula" * scored.is_users
            _show_model(console, title, scored, scored.cautions)
        elif scored.is_users:
            _show_model(console, f"Your formula, model {place}", scored, _own(scored, found))
    for agent, reason in found.failures.items():
        console.print(f"\nNo model from {tidy(agent)}: {tidy(reason)}", style="yellow")
    _show_ranking(console, found, test_rows)
    for best in winners:
        if not best.is_formula:
            title = f"The best model from {tidy(best.agent)}, in {best.model.language}"
            console.print(f"\n{title}\n", style="bold")
            _show_source(console, best.model.source)
    if found.interrupted:
        console.print(f"\n{INTERRUPTED}", style="bold yellow", soft_wrap=True)


def _show_model(console: Console, title: str, scored: ScoredModel, cautions: Sequence[str]) -> None:
    model = scored.model
    console.print(f"\n{tidy(title)}", style="bold")
    _indented(console, model.source.split("\n") if scored.is_formula else [model.summary])
    if model.equation and not scored.is_formula:
        console.print()
        for line in harmless(model.equation).splitlines():  # unbroken, so that it can be pasted
            console.print(Text(f"    {line}", style="bold"), soft_wrap=True)
    if model.estimates:
        _show_estimates(console, model.estimates)
    if model.terms or model.other_terms:
        _show_terms(console, model)
    remarks = [f"Caution: {caution}" for caution in cautions]
    remarks += _verdict(model.criticism) if model.criticism else []
    if remarks and (model.equation or model.estimates):
        console.print()
    _indented(console, remarks)


def _show_estimates(console: Console, estimates: Sequence[ParameterSummary]) -> None:
    shown, table = wording.Estimates.of(estimates), _table()
    table.add_column("parameter", overflow="fold")
    for heading in ("estimate", "sd", "95% interval"):
        table.add_column(heading, justify="right", overflow="fold")
    for each in shown.listed:
        table.add_row(*(Text(tidy(cell)) for cell in wording.estimate_cells(each)))
    console.print()
    console.print(Padding.indent(table, 2))
    _indented(console, [wording.vector_text(*pair) for pair in shown.long.items()])
    rest = " --json has every value." * bool(shown.long)
    console.print(Padding.indent(Text(wording.GIVEN_THE_FORM + rest, style="dim"), 2))


def _show_terms(console: Console, model: FittedModel) -> None:
    table, others = _table(), wording.likeliest_first(model.other_terms)
    table.add_column("term", overflow="fold")
    table.add_column("probability that it belongs", justify="right")
    for term, chance in model.terms.items():
        table.add_row(Text(tidy(term)), wording.probability(chance))
    console.print()
    if model.terms:
        console.print(Padding.indent(table, 2))
    if others:
        listed = [f"{term} ({wording.probability(p)})" for term, p in others[:_TERMS_LISTED]]
        listed += [f"and {len(others) - len(listed)} less likely"] * (len(others) > len(listed))
        _indented(console, [f"Left out, with the probability of each: {', '.join(listed)}."])


def _show_ranking(console: Console, found: Discovery, test_rows: int | None) -> None:
    rows = wording.ranking(found, test_rows is not None)
    listed = [
        row
        for place, row in enumerate(rows)
        if place < _PROGRAMS_LISTED
        or not row.scored
        or row.scored.is_formula
        or row.scored.is_users
    ]
    console.print("\nRanking", style="bold")
    console.print(_scores(listed, console.width))
    if len(listed) < len(rows):
        console.print(f"Programs that rank lower: {len(rows) - len(listed)}. See --json or --out.")
    doubted = [
        row.place
        for row in listed
        if row.scored and _own(row.scored, found) and not _is_shown_in_full(row.scored, found)
    ]
    if doubted:
        console.print(f"Models with cautions of their own: {', '.join(doubted)}.")
    console.print()
    for sentence in wording.outlook(found):
        console.print(tidy(sentence), style="bold")
    console.print(*wording.legend(found, listed, test_rows), sep="\n", style="dim")


def _is_shown_in_full(scored: ScoredModel, found: Discovery) -> bool:
    return scored.is_users or any(scored is best for best in found.winners())


def _own(scored: ScoredModel, found: Discovery) -> list[str]:
    """The cautions that the first model has not given already."""
    return [caution for caution in scored.cautions if caution not in found.models[0].cautions]


def _show_source(console: Console, source: str) -> None:
    source = "".join(letter for letter in source if letter.isprintable() or letter == "\n")
    code = Syntax("", "python", theme="ansi_dark", background_color="default").highlight(source)
    code.rstrip()
    console.print(code, soft_wrap=True)  # unbroken and unindented, so that it can be pasted


def _table() -> Table:
    return Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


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
    table = _table()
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
