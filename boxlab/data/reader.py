"""Finds the table in a file: its header, its rows, and the lines that only surround it."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path

from boxlab.data.cells import (
    NUMBER,
    DecimalMark,
    as_text,
    is_limit,
    is_missing,
    is_number,
    to_number,
    unguarded,
)
from boxlab.data.files import MAX_ROWS, SAMPLE_ROWS, Grid, Row, check_size, read_grid
from boxlab.data.names import is_placeholder, is_unit, matching
from boxlab.data.summaries import ALL_DATA, without_summaries
from boxlab.data.table import Table, on_lines
from boxlab.errors import InputError
from boxlab.text import tidy

_SUBTOTAL = re.compile(r"sub-?total\b.*", re.IGNORECASE)
_REMARK = re.compile(r"(sources?|notes?)\b.*:|[*†©]|\(?\d+ (rows?|records?)\b", re.IGNORECASE)


def read_table(
    path: str | PathLike[str],
    *,
    expected: Sequence[str] = (),
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
    summaries: bool = False,
) -> Table:
    """Read a CSV, TSV or xlsx file. A header with no rows is a table too.

    `expected` holds the names of columns that the caller will ask for: they settle which line is
    the header. `decimal` is needed only where the file does not show its decimal mark. Rows of
    totals and other statistics are left out, unless `summaries` is set.
    """
    source = tidy(str(path))
    try:
        grid = read_grid(Path(path).expanduser(), sheet, expected)
        if not grid.rows:
            raise InputError("The file is empty.")
        at = _find_header(grid.rows[:SAMPLE_ROWS], expected)
        header = grid.rows[at]
        remarks = [*grid.rows[:at], *filter(_is_comment, grid.rows[at + 1 :])]
        is_all_data = any(ALL_DATA in " ".join(_texts(row)).lower() for row in remarks)
        body, skipped = _separate_body(header, grid.rows[at + 1 :], is_all_data)
        check_size(len(body), MAX_ROWS, "rows")
        names = _column_names(header, body, grid)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error

    notes = grid.notes + [
        f"Skipped {on_lines([row.line for row in rows])} ({why})."
        for why, rows in ({"above the header": grid.rows[:at]} | skipped).items()
        if rows
    ]
    named_width = max((i + 1 for i, name in enumerate(names) if name), default=0)
    if short := [row.line for row in body if len(row.cells) < named_width]:
        notes.append(f"Fewer cells than the header on {on_lines(short)}: the last count as empty.")
    columns, unnamed = {}, set()
    for i, name in enumerate(names):
        cells = [row.cells[i] if i < len(row.cells) else "" for row in body]
        if name:
            columns[name] = cells
        elif any(cell != "" for cell in cells):
            columns[f"(column {i + 1})"] = cells
            unnamed.add(f"(column {i + 1})")
    lines = [row.line for row in body]
    units = {
        name: as_text(cell)
        for row in skipped.get("units", [])
        for name, cell in zip(names, row.cells, strict=False)
    }
    table = Table(source, columns, lines, notes, frozenset(unnamed), grid.separator, decimal, units)
    if summaries or is_all_data:
        return table
    return without_summaries(table, f"put the line '# {ALL_DATA}' above the header")


def _texts(row: Row) -> list[str]:
    return [as_text(cell) for cell in row.cells if cell != ""]


def _first_text(row: Row) -> str:
    return as_text(next(cell for cell in row.cells if cell != ""))


def _numeric_positions(row: Row) -> frozenset[int]:
    return frozenset(i for i, cell in enumerate(row.cells) if is_number(cell) or is_limit(cell))


def _is_units(row: Row) -> bool:
    return all(map(is_unit, _texts(row))) and not all(map(is_missing, row.cells))


def _find_header(rows: list[Row], expected: Sequence[str]) -> int:
    """The wide row that has the expected names, or else the last row of names above the data."""
    shapes = [_numeric_positions(row) for row in rows]
    counts = Counter(shape for shape in reversed(shapes) if shape)
    if counts:
        first_data = shapes.index(counts.most_common(1)[0][0])
        width = len(_texts(rows[first_data]))
    else:
        first_data, width = 0, max(len(_texts(row)) for row in rows)

    def merit(at: int) -> tuple[int, ...]:
        texts = _texts(rows[at])
        names = [text for text in texts if not (text[0].isdigit() or is_number(text))]
        if 2 * len(texts) < width:
            return (0,)
        found = sum(bool(matching(name, _header_names(rows[at]))) for name in expected)
        found = found if len(texts) >= min(2, width) else 0  # a title may repeat a name
        if not counts:
            return 1, found, not texts[0].startswith("# "), min(len(texts), 2), -at
        if at >= first_data:
            return (1, found, -1, -at) if found else (0,)
        is_names = not shapes[at] and 2 * len(names) > len(texts)
        is_names = is_names and not any(map(is_missing, texts))
        is_wide = len(texts) >= min(2, width)
        return 1, found, is_wide, is_names, not _is_units(rows[at]), not _is_comment(rows[at]), at

    best = max(range(len(rows)), key=merit)
    if merit(best) == (0,) or all(map(is_number, _texts(rows[best]))):
        row = rows[first_data]
        raise InputError(
            f"No header comes before line {row.line}, which begins with {_texts(row)[0]!r}. "
            "Add a line that names the columns."
        )
    return best


def _is_comment(row: Row) -> bool:
    first = as_text(row.cells[0])
    return first.startswith(("#", "//")) and not is_missing(first)


def _separate_body(
    header: Row, rows: list[Row], is_all_data: bool
) -> tuple[list[Row], dict[str, list[Row]]]:
    """The rows of measurements, and the others by the reason for skipping them."""
    # Where most rows begin like "#12", that is a label.
    labelled = 2 * sum(_is_comment(row) and " " not in _texts(row)[0] for row in rows) > len(rows)
    named = [bool(_SUBTOTAL.fullmatch(_first_text(row))) for row in rows]
    has_subtotals = _are_subtotals(rows, named)
    skipped: dict[str, list[Row]] = {}
    body: list[Row] = []
    for row, is_named in zip(rows, named, strict=True):
        first = _first_text(row)
        if _is_comment(row) and (not labelled or first.startswith("# ")):
            why = "comment"
        elif row.cells == header.cells:
            why = "the header again"
        elif is_named and has_subtotals and not is_all_data:
            why = "subtotal"
        elif not body and _is_units(row) and len(_texts(header)) > 1 and _has_numbers(rows[1:2]):
            why = "units"
        elif set(first) <= set("-=_+ ") and len(first) > 2 and not _has_numbers([row]):
            why = "rule"
        else:
            body.append(row)
            continue
        skipped.setdefault(why, []).append(row)
    end = len(body)
    while end and _is_footer(body, end - 1):
        end -= 1
    return body[:end], skipped | {"total or footer": body[end:]}


def _are_subtotals(rows: list[Row], named: list[bool]) -> bool:
    """They are few, or no less than the row above. Else the word is a label, as of a surgery."""
    if 3 * sum(named) <= len(rows) and not any(map(all, pairwise(named))):
        return True
    ends = [(rows[i], rows[i + 1]) for i, pair in enumerate(pairwise(named)) if pair == (0, 1)]
    return bool(ends) and any(
        all(_size(total, place) >= _size(last, place) for last, total in ends)
        for place in _numeric_positions(ends[0][1])
    )


def _size(row: Row, place: int) -> float:
    if place >= len(row.cells) or not is_number(cell := row.cells[place]):
        return 0.0
    return to_number(cell, "." if NUMBER["."].fullmatch(as_text(cell)) else ",")


def _has_numbers(rows: list[Row]) -> bool:
    return any(map(_numeric_positions, rows))


def _is_footer(rows: list[Row], at: int) -> bool:
    """A remark. A row that may be a mistyped measurement stays, and is refused later."""
    row, above = rows[at], rows[: min(at, SAMPLE_ROWS)]
    texts = _texts(row)
    label = next((text for text in texts if not (is_number(text) or is_missing(text))), "")
    if not label or any(label in other.cells for other in above):
        return False
    position = row.cells.index(label)
    under_numbers = 2 * sum(position in _numeric_positions(other) for other in above) > len(above)
    if label != texts[0] or (label[0].isdigit() and not _REMARK.match(label)):
        return False
    numbers = _numeric_positions(row)
    if len(numbers) > 1 and any(numbers == _numeric_positions(other) for other in above):
        return False
    if _REMARK.match(label) or (under_numbers and ":" in label):
        return True
    is_alone = len(texts) == 1 and any(len(_texts(other)) > 1 for other in above)
    is_prose = " " in label and not label[-1].isdigit()
    is_prose = is_prose and (under_numbers or all(len(texts) != len(_texts(r)) for r in above))
    return (is_alone or is_prose) and _has_numbers(above) and not _has_numbers([row])


def _header_names(header: Row) -> list[str]:
    names = [unguarded(as_text(cell)) for cell in header.cells]
    names = ["" if is_placeholder(name) else name for name in names]
    if not re.match("# (of|de) ", names[0]):
        names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes it
    return names


def _column_names(header: Row, body: list[Row], grid: Grid) -> list[str]:
    """One name for each position in a row, empty where the header gives none."""
    names = _header_names(header)
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(f"Line {header.line} has {count} columns named {name!r}. Rename them.")
    too_long = [row for row in body if any(cell != "" for cell in row.cells[len(names) :])]
    if not too_long:
        return names
    # R leaves its row names out of the header. Only its quotes tell that from a last column
    # without a name.
    may_be_row_names = len(too_long) == len(body) == len({row.cells[0] for row in body}) and all(
        len(row.cells) == len(names) + 1 for row in body
    )
    if may_be_row_names and grid.quotes_row_names:
        return ["", *names]
    row = too_long[0]
    advice = " If the first column holds row names, give it a name too." * may_be_row_names
    raise InputError(
        f"Line {row.line} has {len(row.cells)} cells, ending in {_texts(row)[-1]!r}, but the "
        f"header on line {header.line} has {len(names)}. Name every column, and put quotes round "
        f"a value that contains {grid.separator!r}.{advice}"
    )
