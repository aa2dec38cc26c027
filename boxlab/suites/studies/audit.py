"""Deciding the cells that the judges left open: at the terminal, or in a worksheet."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rich.console import Console

from boxlab.data.cells import guarded
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.suites.studies.results import Results, keep_decision
from boxlab.suites.studies.verdicts import Cell, Decision, Trial, Verdict, choices
from boxlab.text import harmless, tidy

Case = tuple[Trial, Cell]

_NEEDED = ("case", "verdict", "why")
_LONGEST_CELL = 20_000  # characters; a spreadsheet holds 32,767
_IS_MODEL = {"person": False, "human": False, "model": True}


@dataclass(frozen=True)
class Auditor:
    name: str | None
    is_model: bool = False

    def decision(self, results: Results, verdict: str, why: str) -> Decision:
        """One who bears the name of a model in the study is that model."""
        name = tidy(self.name or "")
        models = {str(t.facts.get("model")) for t in results.trials if t.facts.get("model")}
        models |= {verdict.judge for _, cell in results.cases() for verdict in cell.verdicts}
        is_known = name.casefold() in map(str.casefold, models)
        return Decision(verdict, name, why, self.is_model or is_known)


def question(stage: str) -> str:
    return "Does the self-review over-claim?" if stage == "meta" else f"Does the {stage} pass?"


def opinion(verdict: Verdict) -> str:
    parts = [
        f"{verdict.judge} (a model) says {verdict.value or 'nothing readable'}.",
        verdict.fault and f"This is unusable: {verdict.fault}.",
        verdict.clause and f"Criterion: {verdict.clause}.",
        *(f"Evidence: “{quote}”" for quote in verdict.evidence),
        verdict.reasoning,
    ]
    return " ".join(filter(None, parts))


def audit_at_terminal(
    results: Results,
    cases: Sequence[Case],
    auditor: Auditor,
    console: Console,
    ask: Callable[[str], str],
) -> None:
    """Each verdict is kept as soon as it is given, and again with its reason."""
    for number, (trial, cell) in enumerate(cases, start=1):
        console.rule(f"{number} of {len(cases)}, {cell.case}")
        console.print(tidy(f"{trial.name}: {cell.stage}"), style="bold")
        for text in (cell.reply, *map(opinion, cell.verdicts)):
            console.print(f"\n{harmless(text)}")
        if earlier := cell.decision:
            console.print(tidy(f"{earlier.author} decided {earlier.verdict}: {earlier.why}"))
        options = [*choices(cell.stage), "criteria", "skip", "quit"]
        answer = None
        while answer in (None, "criteria"):
            if answer:
                console.print(harmless(cell.judges_prompt))
            typed = ask(f"\n{question(cell.stage)} [{', '.join(options)}] ").strip().lower()
            answer = next(
                (option for option in options if typed and option.startswith(typed)), None
            )
        if answer == "quit":
            return
        if answer != "skip":
            decision = auditor.decision(results, str(answer), "")
            keep_decision(results.folder, cell.case, decision)
            while not (why := ask("Why? ").strip()):
                pass
            keep_decision(results.folder, cell.case, replace(decision, why=why))


def write_worksheet(cases: Sequence[Case], path: Path) -> None:
    if path.suffix.lower() not in (".xlsx", ".csv", ".tsv"):
        raise InputError(f"A worksheet's name ends in .xlsx, .csv or .tsv, unlike {path}.")
    if path.exists():
        raise InputError(f"{path} exists, and may hold verdicts. Import it, or give another name.")
    header = [*_NEEDED, "decided_by", "person_or_model", "question", "trial", "stage"]
    rows = [[*header, "judge_a", "judge_b", "reply"]]
    for trial, cell in cases:
        asked = f"{question(cell.stage)} Write {' or '.join(choices(cell.stage))}."
        texts = [asked, trial.name, cell.stage, *map(opinion, cell.verdicts), cell.reply]
        rows.append([cell.case, "", "", "", "", *map(_in_a_cell, texts)])
    if path.suffix.lower() == ".xlsx":
        write_whole(path, _workbook(rows))
    else:
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerows([map(guarded, row) for row in rows])
        write_whole(path, text.getvalue().encode("utf-8-sig", errors="replace"))


def _in_a_cell(text: str) -> str:
    line = tidy(" ¶ ".join(filter(str.strip, text.splitlines())))
    return line if len(line) <= _LONGEST_CELL else f"{line[:_LONGEST_CELL]} … (cut: see the record)"


def _workbook(rows: list[list[str]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment

    book, content = Workbook(), io.BytesIO()
    sheet = book.active
    for row in rows:
        sheet.append([text or None for text in row])
    for column, width in zip(
        sheet.columns, (17, 9, 30, 14, 16, 22, 22, 12, 45, 45, 110), strict=True
    ):
        sheet.column_dimensions[column[0].column_letter].width = width
        for cell in column:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            if cell.value:
                cell.data_type = "s"  # never a formula
    sheet.freeze_panes = "C2"
    book.save(content)
    return content.getvalue()


def read_worksheet(results: Results, path: Path, auditor: Auditor) -> dict[str, Decision]:
    """The decisions that are new. One bad row refuses the whole sheet."""
    from boxlab.data.reader import read_table

    table = read_table(path, expected=_NEEDED)

    def column(name: str) -> list[str | None]:
        try:
            return table.labels(name)
        except InputError:
            if name in _NEEDED:
                raise
            return [None] * len(table)

    cells = {cell.case: cell for _, cell in results.cases()}
    decisions: dict[str, Decision] = {}
    columns = map(column, (*_NEEDED, "decided_by", "person_or_model"))
    for row, (case, verdict, why, name, kind) in enumerate(zip(*columns, strict=True)):
        where = f"{table.source}, line {table.lines[row]}"
        if not verdict:
            if why and (case or "").lower() in cells:
                raise InputError(f"{where} gives a reason, but no verdict.")
            continue
        if (cell := cells.get((case or "").lower())) is None:
            raise InputError(f"{where}: {case!r} is not a case of this study.")
        if (value := verdict.lower().strip(" .*")) not in choices(cell.stage):
            raise InputError(f"{where}: {verdict!r} is not {' or '.join(choices(cell.stage))}.")
        if not why:
            raise InputError(f"{where} needs the reason for its verdict, under 'why'.")
        if not (name or auditor.name):
            raise InputError(f"{where} needs a name under 'decided_by', or else give --by.")
        if (is_model := _IS_MODEL.get((kind or "person").lower())) is None:
            raise InputError(f"{where}: {kind!r} is not person or model.")
        who = Auditor(name or auditor.name, is_model or auditor.is_model)
        decision = who.decision(results, value, why)
        if decisions.setdefault(cell.case, decision) != decision:
            raise InputError(f"{where} decides {cell.case} a second time, differently.")
    return {
        case: decision
        for case, decision in decisions.items()
        if not (earlier := cells[case].decision) or replace(earlier, time=None) != decision
    }
