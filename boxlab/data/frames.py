"""A pandas DataFrame as a table, for those who call boxlab from Python."""

from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from boxlab.data.cells import Cell
from boxlab.data.files import MAX_COLUMNS, MAX_ROWS, check_size
from boxlab.data.names import is_placeholder
from boxlab.data.reader import read_table
from boxlab.data.summaries import ALL_DATA, without_summaries
from boxlab.data.table import Table
from boxlab.errors import InputError
from boxlab.text import tidy

if TYPE_CHECKING:
    from pandas import DataFrame

Rows: TypeAlias = "str | PathLike[str] | DataFrame"


def as_table(rows: Rows, *, summaries: bool = False, **reading: Any) -> Table:
    """`reading` is for a file. A DataFrame's index is ignored, and its rows are lines 1, 2, 3…"""
    if isinstance(rows, str | PathLike):
        return read_table(rows, summaries=summaries, **reading)
    from pandas import DataFrame

    if not isinstance(rows, DataFrame):
        raise InputError(f"A table is a file's path or a DataFrame, not {type(rows).__name__}.")
    check_size(len(rows), MAX_ROWS, "rows")
    check_size(len(rows.columns), MAX_COLUMNS, "columns")
    columns: dict[str, list[Cell]] = {}
    for label, column in rows.items():
        if (name := tidy(str(label))) in columns:
            raise InputError(f"DataFrame: Two columns are named {name!r}.")
        gaps = column.isna()
        columns[name] = ["" if gap else _cell(v) for v, gap in zip(column, gaps, strict=True)]
    unnamed = frozenset(name for name in columns if not name or is_placeholder(name))
    # Text in a DataFrame is as ambiguous as in a workbook, and is judged by the same rules.
    table = Table("DataFrame", columns, range(1, len(rows) + 1), [], unnamed, None, None)
    if summaries or rows.attrs.get(ALL_DATA):
        return table
    return without_summaries(table, f"set the DataFrame's attrs[{ALL_DATA!r}] to True")


def _cell(value: object) -> Cell:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return float(value) if is_number else tidy(str(value))  # type: ignore[arg-type]
