"""What one cell says: a number in either decimal convention, a gap, or text."""

import re
from typing import Literal, NamedTuple, TypeAlias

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
_BOUND = re.compile(r"([<>]=?|[≤≥⩽⩾])\s*(.+)")
_BELOW = re.compile(
    r"(<=?|[≤⩽]|below)\s*(l?lo[qd]|[mi]?dl|ql|[lm]?rl)|bl?loq|blq|bql|blod|bdl", re.I
)
_ABOVE = re.compile(r"(>=?|[≥⩾]|above)\s*u?loq|au?loq|alq|aql|tntc", re.I)
NOT_DETECTED = re.compile(r"n\.? ?d\.?|not detected|non-?detect", re.I)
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


class Bound(NamedTuple):
    """A censored reading. `value` is None where a word such as BLQ stands for the limit."""

    is_below: bool
    value: float | None
    is_strict: bool = True

    def __str__(self) -> str:
        sign = ("<" if self.is_below else ">") + "=" * (not self.is_strict)
        return sign + ("LOQ" if self.value is None else repr(self.value))


def split_bound(cell: Cell) -> tuple[Bound | None, Cell]:
    """What a cell such as "< 0,5 mg" or BLQ says, without its value; and the rest of the cell."""
    if isinstance(cell, str):
        if _BELOW.fullmatch(cell) or NOT_DETECTED.fullmatch(cell) or _ABOVE.fullmatch(cell):
            return Bound(not _ABOVE.fullmatch(cell), None), ""
        if is_limit(cell) and (parts := _BOUND.fullmatch(cell)):
            return Bound(cell[0] in "<≤⩽", None, parts[1] in "<>"), parts[2]
    return None, cell


def read_bound(text: str) -> Bound | None:
    """Of one typed reading. In 1,234 the comma may be either mark, so that is no number."""
    bound, rest = split_bound(text.strip())
    if not (bound and rest):
        return bound
    marks = [mark for mark in NUMBER if NUMBER[mark].fullmatch(str(rest))]
    if not marks or (len(marks) > 1 and "," in str(rest)):
        return None
    return bound._replace(value=to_number(rest, marks[0]))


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
