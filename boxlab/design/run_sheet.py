"""A plan as a table to work from: in random order, with empty columns for the outcomes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile, is_zipfile

import numpy as np

from boxlab.core.space import Design
from boxlab.data.cells import guarded
from boxlab.data.names import matching
from boxlab.data.reader import read_table
from boxlab.design.inquiry import Inquiry
from boxlab.design.sheets import Sheet
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.inference.subjects import gathered, new_labels
from boxlab.text import tidy

Named = dict[str, Any]

_ORDER = ("run", "run order", "place in the run order")
_FORMULA_AFTER_SEMICOLON = re.compile(r';[" ]*[-=+@]')


def write_run_sheet(path: Path, inquiry: Inquiry, designs: Sequence[Design], seed: int) -> None:
    """A subject's samples stay together, in their order."""
    require_free(path, inquiry)
    if not designs:
        raise InputError("There are no runs to put in a run sheet.")
    space, blocks = inquiry.space, by_subject(_labelled(inquiry, designs), inquiry.space.groups)
    runs = [run for i in np.random.default_rng(seed).permutation(len(blocks)) for run in blocks[i]]
    order, names, outcomes = _columns(inquiry)
    if hasattr(space, "fields"):
        columns = [_in_one_style([run[name] for run in runs]) for name in names]
    else:
        columns = [[space.format(space.read(run)) for run in runs]]
    rows: list[list[Any]] = [[order, *names, *outcomes]]
    rows += [[*cells, *[None] * len(outcomes)] for cells in zip(count(1), *columns)]
    content = _workbook(rows) if path.suffix.lower() == ".xlsx" else _csv(rows)
    _require_legible(content, inquiry, runs)
    write_whole(path, content)


def require_free(path: Path, inquiry: Inquiry) -> None:
    """Only a run sheet in which nothing has been entered may be replaced."""
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError("The run sheet's name must end in .csv or .xlsx.")
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    order, names, outcomes = _columns(inquiry)
    try:
        table = read_table(path, expected=[order, *names], summaries=True)
        is_ours = list(table.columns) == list(map(tidy, [order, *names, *outcomes]))
        is_blank = is_ours and not table.notes and _has_one_sheet(path)
        is_blank = is_blank and all(set(table.columns[tidy(n)]) <= {""} for n in outcomes)
    except InputError:
        is_blank = False
    if not is_blank:
        raise InputError(
            f"{path} is not an empty run sheet of this model, and may hold measurements, so it is "
            "not replaced. Name another file."
        )


def by_subject(runs: Iterable[Named], groups: Sequence[str]) -> list[list[Named]]:
    """A run that names no subject stands alone."""
    runs = list(runs)
    labels = [run.get(groups[0]) if groups else None for run in runs]
    return [[runs[place] for place in own] for own in gathered(labels)]


def _labelled(inquiry: Inquiry, designs: Sequence[Design]) -> list[Named]:
    """A measurement must name its subject, so the sheet does."""
    runs = list(map(inquiry.space.named, designs))
    for group in inquiry.space.groups:
        taken = {design.get(group) for design in (*inquiry.measured, *runs)}
        labels = new_labels(taken)
        runs = [run if group in run else run | {group: next(labels)} for run in runs]
    return runs


def _columns(inquiry: Inquiry) -> tuple[str, list[str], list[str]]:
    names = [*inquiry.space.groups, *getattr(inquiry.space, "fields", ["design"])]
    outcomes = [column.name for column in inquiry.outcomes]
    return next(n for n in _ORDER if not matching(n, [*names, *outcomes])), names, outcomes


def _in_one_style(values: list[Any]) -> list[Any]:
    """Beside 150, a reader cannot tell 1.229 from 1,229. Beside 150.0 it can."""
    return list(map(float, values)) if any(isinstance(v, float) for v in values) else values


def _csv(rows: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    for row in rows:
        for cell in row:
            if isinstance(cell, str) and _FORMULA_AFTER_SEMICOLON.search(cell):
                raise InputError(
                    f"A spreadsheet that splits at semicolons would run a part of {cell!r} as a "
                    "formula. Give the run sheet a name that ends in .xlsx."
                )
        csv.writer(text, lineterminator="\n").writerow(
            guarded(tidy(cell)) if isinstance(cell, str) else cell for cell in row
        )
    # Excel takes a file for Unicode only if it has the mark.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _workbook(rows: Sequence[Sequence[Any]]) -> bytes:
    from openpyxl import Workbook

    book, content = Workbook(), io.BytesIO()
    for line, row in enumerate(rows, 1):
        for place, value in enumerate(row, 1):
            cell = book.active.cell(line, place, tidy(value) if isinstance(value, str) else value)
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", True
    book.save(content)
    return content.getvalue()


def _has_one_sheet(path: Path) -> bool:
    if not is_zipfile(path):
        return True
    with ZipFile(path) as book:
        return sum(name.startswith("xl/worksheets/sheet") for name in book.namelist()) == 1


def _require_legible(content: bytes, inquiry: Inquiry, runs: Sequence[Named]) -> None:
    """A label such as NA would be lost only after the experiments were done."""
    space = inquiry.space

    def spelled(run: Named) -> str:
        return repr({n: f"{v:.12g}" if isinstance(v, float) else v for n, v in sorted(run.items())})

    with TemporaryDirectory() as folder:
        (file := Path(folder, "sheet")).write_bytes(content)
        try:
            table = read_table(file, expected=_columns(inquiry)[1], summaries=True)
            read = list(map(space.named, Sheet(table, space, ()).designs()))
        except InputError as error:
            cause = str(error).removeprefix(str(file)).lstrip(":, ")
            raise InputError(f"The run sheet could not be read back: {cause}") from None
    if lost := Counter(map(spelled, runs)) - Counter(map(spelled, read)):
        raise InputError(
            f"A table cannot hold the run {next(iter(lost))}, since a label reads as a gap or as "
            "another. Rename it in the model."
        )
