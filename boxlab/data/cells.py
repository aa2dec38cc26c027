"""What one cell says: a number in either decimal convention, a gap, or text."""

import re
from typing import Literal, TypeAlias

Cell: TypeAlias = str | float  # only a workbook holds floats: they need no decimal convention
DecimalMark: TypeAlias = Literal[".", ","]

_MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "n.a", "<na>", "nan", "null", "missing", ".", "..", "...", "?"]
) | {"-", "--", "–", "—", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
# Among labels these can be answers.
_MISSING_AMONG_NUMBERS = _MISSING | {"none", "k.a.", "unknown"}
# Gaps among numbers, but among labels sodium, a name, a genotype or a negative test.
LABELS_LIKE_GAPS = frozenset(["Na", "Nan", "null", "Null", "-", "--", "–", "—"])
_LIMIT = re.compile(r"[<>≤≥⩽⩾].+")
_FORMULA = re.compile(r"'*[-=+@]")


def _number_pattern(mark: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+"
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}|" if mark == "." else ""
    digits = rf"(?:\d+|{lakhs}{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[-+−–]?(?:{digits})(?:[eE][-+−]?\d+)?")


NUMBER: dict[DecimalMark, re.Pattern[str]] = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
}
_MINUS_AND_SPACING = {"−": "-", "–": "-", " ": "", "'": "", "\u2019": ""}
_TO_PYTHON = {
    ".": str.maketrans(_MINUS_AND_SPACING | {",": ""}),
    ",": str.maketrans(_MINUS_AND_SPACING | {".": "", ",": "."}),
}


def is_number(cell: Cell) -> bool:
    return isinstance(cell, float) or bool(
        NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell)
    )


def is_limit(cell: Cell) -> bool:
    """Whether it gives only a bound on a value, such as <0.05 or >LOQ."""
    return isinstance(cell, str) and bool(_LIMIT.fullmatch(cell)) and not cell.endswith(">")


def to_number(cell: Cell, mark: DecimalMark) -> float:
    """The value of a cell that matches `NUMBER[mark]`."""
    if isinstance(cell, float):
        return cell
    try:  # most cells need no more than this, which is several times quicker
        return float(cell if mark == "." else cell.replace(".", "").replace(",", "."))
    except ValueError:
        return float(cell.translate(_TO_PYTHON[mark]))


def is_missing(cell: Cell, *, among_numbers: bool = False) -> bool:
    spellings = _MISSING_AMONG_NUMBERS if among_numbers else _MISSING
    return isinstance(cell, str) and cell.lower() in spellings


def as_text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def guarded(text: str) -> str:
    """For a written CSV cell: behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
