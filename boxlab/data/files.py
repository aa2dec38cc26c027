"""From a file's bytes to rows of cells: separators, workbooks and the size limit."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from boxlab.data.cells import Cell, is_number
from boxlab.data.names import plain
from boxlab.errors import InputError, unknown_name
from boxlab.files import CODE_PAGES, decode_as, detect_encoding
from boxlab.text import tidy

MAX_ROWS = 200_000
MAX_COLUMNS = 500
MAX_CELLS = 10_000_000
MAX_BYTES = 200_000_000
SAMPLE_ROWS = 200  # the separator and the header are looked for in these

_SAVE_AS = "Save it as CSV or xlsx."
# Taken only where they spell a name that the user typed.
_RARER_PAGES = ["mac_roman", *(f"cp{page}" for page in (1255, 1256, 1257, 874, 850, 852, 866))]


class Row(NamedTuple):
    line: int
    cells: list[Cell]


@dataclass(frozen=True)
class Grid:
    """A file's rows that are not blank, before any is taken for the header."""

    rows: list[Row]
    separator: str | None = None  # None for a workbook
    quotes_row_names: bool = False  # as R does: the first cell is in quotes, and some other is not
    notes: list[str] = field(default_factory=list)


def read_grid(path: Path, sheet: str | None, expected: Sequence[str] = ()) -> Grid:
    """Goes by the content, not by the extension. Its errors leave the file to be named."""
    try:
        if path.is_dir():
            raise InputError("This is a folder. Name a CSV, TSV or xlsx file.")
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error
    check_size(len(content), MAX_BYTES, "bytes")
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(content, sheet)
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"This is an old or password-protected Office file. {_SAVE_AS}")
    if sheet is not None:
        raise InputError("This is not a workbook, so it has no sheets to choose from.")
    return _read_text(content, expected)


def check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"The table has more than {limit:,} {what}, the limit. Use a part of it.")


def _collect(rows: Iterable[Row]) -> list[Row]:
    kept, cells = [], 0
    for row in rows:
        if row.cells.count("") == len(row.cells):
            continue
        if any(cell != "" for cell in row.cells[MAX_COLUMNS:]):
            check_size(len(row.cells), MAX_COLUMNS, "columns")
        del row.cells[MAX_COLUMNS:]
        cells += len(row.cells)
        check_size(cells - SAMPLE_ROWS * MAX_COLUMNS, MAX_CELLS, "cells")
        kept.append(row)
    return kept


def _text(content: bytes, expected: Sequence[str]) -> tuple[str, list[str]]:
    """A header is often too short to tell a code page by, so the user's spelling of it counts."""
    encoding = detect_encoding(content)
    if encoding.startswith(("utf", "ascii")) or content.isascii():
        return decode_as(content, encoding), []

    def names_spelled(page: str) -> tuple[int, int]:
        start = decode_as(content[:20_000], page)
        bare = plain(start)
        return sum(plain(name) in bare for name in expected), sum(n in start for n in expected)

    encoding = max([encoding, *CODE_PAGES, *_RARER_PAGES], key=names_spelled)
    note = f"Read as {encoding}. If letters look wrong, save the file as UTF-8."
    return decode_as(content, encoding), [note]


def _read_text(content: bytes, expected: Sequence[str]) -> Grid:
    text, notes = _text(content, expected)
    start = text[:4096]
    if len(re.findall(r"[\x00-\x08\x0e-\x1a\ufffd]", start)) > len(start) / 25:
        raise InputError(f"This is not a table of text. {_SAVE_AS}")
    if re.match(r'\s*(<[?!a-zA-Z]|%PDF|\{\s*"|\[\s*[{\[])', start):
        raise InputError(f"This looks like JSON, XML, HTML or PDF, not a table. {_SAVE_AS}")
    filled = (
        (number, line)
        for number, line in enumerate(io.StringIO(text, newline=None), start=1)
        if not line.isspace()
    )
    lines = list(islice(filled, MAX_ROWS + SAMPLE_ROWS + 1))
    check_size(len(lines) - SAMPLE_ROWS, MAX_ROWS, "rows")
    if not lines:
        return Grid([])
    if declared := re.fullmatch(r'"?sep=([^"])"?[,;\s]*', lines[0][1], re.IGNORECASE):
        separator, lines = declared[1], lines[1:]
    else:
        separator = _find_separator([line for _, line in lines[:SAMPLE_ROWS]], expected)
    # Splitting is slow, so what is plainly too large is refused first.
    plain_lines = (line.rstrip(f"{separator}\n") for _, line in lines if '"' not in line)
    if separator != " ":
        cells = sum(line.count(separator) + 1 for line in plain_lines)
        check_size(cells - SAMPLE_ROWS * MAX_COLUMNS, MAX_CELLS, "cells")
    last = lines[-1][1].strip() if lines else ""
    quoted = last.startswith('"') and not re.fullmatch(r'("[^"]*".?)+', last)
    return Grid(_collect(_split(lines, separator)), separator, quoted, notes)


def _find_separator(sample: list[str], expected: Sequence[str]) -> str:
    """The one that uncovers most numbers: a decimal comma cuts up as many as it makes."""
    sample = [line[:10_000].strip() for line in sample if not line.startswith("# ")]

    def rows(separator: str) -> list[list[str]]:
        return [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in sample
        ]

    def merit(separator: str) -> tuple[int, int]:
        split = [row for row in rows(separator) if len(row) > 1]
        numbers = sum("\t" not in cell and is_number(tidy(cell)) for row in split for cell in row)
        return numbers, 0 if numbers else len(split)

    wanted = set(map(plain, expected))
    for separator in "\t;|," if len(wanted) > 2 else "":  # prose in the cells can hold numbers
        if any(len(wanted & set(map(plain, row))) > 1 for row in rows(separator)[:20]):
            return separator
    best = max("\t;|,", key=merit)  # the first wins a tie
    if sum(len(row) > 1 for row in rows(best)) < len(sample) / 2 and merit(" ") > merit(best):
        widths = [len(row) for row in rows(" ")]
        if merit(" ")[0] and min(widths) > 1:
            return " "
    return best if any(merit(best)) else ","


def _split(lines: list[tuple[int, str]], separator: str) -> Iterator[Row]:
    texts = [line.strip() + "\n" if separator == " " else line for _, line in lines]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    first = 0
    try:
        for cells in reader:
            if reader.line_num > first + 1:
                # Left lenient, a stray quote would swallow the lines below it.
                record = texts[first : reader.line_num]
                list(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
            yield Row(lines[first][0], [tidy(cell) for cell in cells])
            first = reader.line_num
    except csv.Error as error:
        raise InputError(
            f'Line {lines[first][0]} has a quote (") that is not closed, or a cell far too long. '
            "Close the quote or remove it."
        ) from error


def _read_workbook(content: bytes, sheet: str | None) -> Grid:
    from openpyxl import load_workbook

    try:
        _check_workbook_size(content)
        with warnings.catch_warnings(action="ignore"):  # of styles that openpyxl does not keep
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            pages = {page.title: page for page in book.worksheets}
            if sheet is not None and sheet not in pages:
                raise unknown_name("sheet", sheet, map(tidy, pages))
            grids = {}
            for title, page in pages.items():
                if title == sheet or (sheet is None and page.sheet_state == "visible"):
                    page.reset_dimensions()  # some programs declare a wrong size
                    grids[title] = _collect(
                        Row(line, [_workbook_cell(value) for value in values])
                        for line, values in enumerate(page.values, start=1)
                    )
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(f"This is not an xlsx workbook, or it is damaged. {_SAVE_AS}") from error
    filled = [title for title, rows in grids.items() if rows]
    if not filled:
        return Grid([])
    chosen = max(filled, key=lambda title: sum(len(row.cells) for row in grids[title]))
    rows = grids[chosen]
    width = max(len(row.cells) for row in rows)
    for row in rows:
        row.cells.extend([""] * (width - len(row.cells)))
    others = ", ".join(repr(title) for title in filled if title != chosen)
    note = f"Read the largest sheet, {chosen!r}, and not {others}. Choose with --sheet."
    return Grid(rows, notes=[note] if others else [])


def _check_workbook_size(content: bytes) -> None:
    """Counts in the raw XML, since openpyxl would take minutes to reach the limit."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_size(unpacked, 2 * MAX_BYTES, "bytes when unpacked")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                xml = archive.read(name)
                values = xml.count(b"</v>") + xml.count(b"</is>")
                check_size(values - SAMPLE_ROWS * MAX_COLUMNS, MAX_CELLS, "cells")
                if xml.count(b"</row>") > MAX_ROWS:  # some may be formatted but empty
                    filled = sum(b"</v>" in row or b"</is>" in row for row in xml.split(b"</row>"))
                    check_size(filled - SAMPLE_ROWS, MAX_ROWS, "rows")


def _workbook_cell(value: object) -> Cell:
    if isinstance(value, bool):
        return str(value).upper()  # as a spreadsheet writes it to CSV
    if isinstance(value, int | float):
        return float(value)
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else tidy(str(value))
