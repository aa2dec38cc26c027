"""Dates as people write them, as days since 1970-01-01. A month or quarter is its first day."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import islice
from typing import NamedTuple

import numpy as np

from boxlab.core.data import Floats
from boxlab.data.cells import Cell, as_text, is_missing
from boxlab.data.names import without_decimal, words_of
from boxlab.data.table import Table
from boxlab.errors import InputError

ORDERS = {"dmy": "day/month/year", "mdy": "month/day/year", "ymd": "year/month/day"}

_EPOCH = datetime(1970, 1, 1)
_FIRST_YEAR, _LAST_YEAR = 1500, 2299
_FIRST_SHORT = 1940  # of the hundred years that two digits stand for
_SERIAL_EPOCH, _LAST_SERIAL = 25569, 55000  # a spreadsheet's counts for 1970-01-01, and for 2050
_ENOUGH = 200  # different cells to judge a column by
_MONTH_NAMES = (
    *("jan(uary|uar|vier)?", "feb(ruary|ruar)?|févr?(ier)?", "mar(ch|s)?|märz?|mrz"),
    *("apr(il)?|avr(il)?", "ma[yi]", "jun[ei]?|juin", "jul[yi]?|juil(let)?", "aug(ust)?|août"),
    *(
        "sep(t|tember|tembre)?",
        "o[ck]t(ober|obre)?",
        "nov(ember|embre)?",
        "d[eé][cz](ember|embre)?",
    ),
)
_CLOCK = re.compile(
    r"(?:t|,? +(?:at )?|:)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +|(?<=\d)(st|nd|rd|th)\b( of)?")
_YEAR, _SHORT, _NAME = r"(?P<y>\d{4})", r"(?P<y>\d{4}|\d\d)", r"(?P<name>[^\W\d_]{3,9})\.?"
_MONTH, _DAY = r"(?P<m>\d\d?)", r"(?P<d>\d\d?)"
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_YEAR}(?P<mark>[-/.]) ?{_MONTH}(?P=mark) ?{_DAY}(/\d{{4}}-\d\d-\d\d)?",  # or a period
        rf"{_YEAR}(?:[-/]|[- ]?m){_MONTH}",
        rf"{_MONTH}[-/]{_YEAR}",
        rf"{_YEAR}[-/: ]?q(?P<q>[1-4])",
        rf"q(?P<q>[1-4])[-/ ]?{_YEAR}",
        rf"{_YEAR}[- ]?w(?P<w>\d\d?)",
        rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?{_SHORT}",
        rf"{_NAME}[-/ ]{_DAY}(?:,? |[-/,]){_SHORT}",
        rf"{_NAME}(?:-|,? ?(?=\d{{4}})|/){_SHORT}",
        rf"{_YEAR}[-/ ]{_NAME}(?:[-/ ]{_DAY})?",
        rf"{_YEAR}(?P<m>\d\d)(?P<d>\d\d)?",
    )
]
_ANY_ORDER = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")


class AmbiguousDates(InputError):
    """The column does not show which part is the day."""


class Dates(NamedTuple):
    days: Floats  # NaN for a gap
    order: str  # one of `ORDERS`, or "iso" if no cell needs one
    notes: Sequence[str] = ()


def holds_dates(table: Table, name: str) -> bool:
    """Whether most of its different cells are dates. Those such as 20240131 need a date's name."""
    if _are_serial(table, name):
        return True
    texts = [text for _, text in islice(_texts(table.columns[name]), _ENOUGH)]
    found = [text for text in texts if any(_days(text, order) is not None for order in ORDERS)]
    if any(map(str.isdecimal, found)):
        is_named = {"date", "datum", "day", "month", "period", "yyyymm", "yyyymmdd"}
        return len(found) == len(texts) and not is_named.isdisjoint(words_of(name))
    is_span = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text) for text in texts)  # as 2003-04 may be
    if all(span and int(span[2]) == (int(span[1]) + 1) % 100 for span in is_span):
        return False
    return 2 * len(found) > len(texts)


def read_dates(table: Table, name: str, order: str = "") -> Dates:
    """`order` is needed only where the column does not show which part is the day."""
    if _are_serial(table, name):
        counts = ((table.numbers(name) - _SERIAL_EPOCH) * 864e5).round() / 864e5
        first = date_text(float(np.nanmin(counts)))
        return Dates(
            counts, order or "iso", [f"Read {name!r} as a spreadsheet's dates, from {first}."]
        )
    cells = table.columns[name]
    texts = dict(_texts(cells))
    open_to_order = [text for text in texts.values() if _parts_in_any_order(text)]
    notes = []
    if not open_to_order:
        order = order if order in ORDERS else "iso"
    elif order not in ORDERS:
        order, *others = _possible_orders(open_to_order)
        if others:
            one, other = ({t: _days(t, each) for t in open_to_order} for each in (order, others[0]))
            cell = next(c for c, text in texts.items() if one.get(text) != other.get(text))
            readings = " or ".join(date_text(each[texts[cell]] or 0.0) for each in (one, other))
            problem = (
                f'could be {readings}. Write dates in that form, or give --kind "{name}=date:'
                f'{order}" or "{name}=date:{others[0]}" to `boxlab discover`.'
            )
            raise AmbiguousDates(str(table.error_at(cells.index(cell), name, problem)))
        notes.append(f"Read the dates in {name!r} as {ORDERS[order]}.")
    days = {cell: _days(text, order) for cell, text in texts.items()}
    for cell in (cell for cell, day in days.items() if day is None):
        form = f"in the order {ORDERS[order]}" if open_to_order else "such as 2024-01-31"
        problem = f"is not a date {form}. Correct it or empty the cell."
        raise table.error_at(cells.index(cell), name, problem)
    column = np.array([days.get(cell, np.nan) for cell in cells], dtype=float)
    if any(not re.search(r"\d{4}", text) for text in texts.values()):
        first, last = (date_text(end)[:4] for end in (np.nanmin(column), np.nanmax(column)))
        if int(first) < _FIRST_SHORT + 2 and int(last) > _FIRST_SHORT + 97:
            problem = f"could be in {first} or a century later. Write years with four digits."
            raise table.error_at(int(np.nanargmin(column)), name, problem)
        notes.append(f"Read the two-digit years in {name!r} as {first} to {last}.")
    return Dates(column, order, notes)


def date_text(days: float) -> str:
    """In ISO's form, which `read_dates` takes back to the very number that it gave."""
    return (
        (_EPOCH + timedelta(milliseconds=round(days * 864e5)))
        .isoformat(" ")
        .removesuffix(" 00:00:00")
    )


def is_evenly_spaced(values: Floats, least_share: float = 0.5) -> bool:
    """Whether they fill that share of an even grid. Months count as even."""
    steps = np.diff(np.unique(values))
    if len(steps) < 2:
        return False
    ratios = steps / np.quantile(steps, 0.25, method="lower")
    whole = ratios.round()
    return bool((np.abs(ratios - whole) <= 0.11 * whole).all() and whole.mean() <= 1 / least_share)


def _texts(cells: Sequence[Cell]) -> Iterator[tuple[Cell, str]]:
    for cell in dict.fromkeys(cells):
        if not is_missing(cell, among_numbers=True) and cell != "NaT":
            yield cell, without_decimal(as_text(cell))


def _are_serial(table: Table, name: str) -> bool:
    """Counts of days from 1900. Those of R, SAS and Stata begin later, and so are smaller."""
    if {"date", "datum", "datetime", "timestamp"}.isdisjoint(words_of(name)):
        return False
    numbers = table.legible_numbers(name)
    known = numbers[~np.isnan(numbers)]
    return (
        2 * len(known) > len(numbers) and _SERIAL_EPOCH < known.min() <= known.max() < _LAST_SERIAL
    )


def _possible_orders(texts: Collection[str]) -> list[str]:
    """Those that read most cells, each to other dates. Of several, one that spaces them evenly."""
    read = {order: [_days(text, order) for text in texts] for order in ORDERS}
    faults = {order: days.count(None) for order, days in read.items()}
    orders = [order for order in ORDERS if faults[order] == min(faults.values())]
    if min(faults.values()) or all(re.match(r"\d+\.", text) for text in texts):
        return orders[:1]  # with full stops, the day comes first wherever they are used
    if orders != ["ymd"] and all("/" in text for text in texts):
        orders = [order for order in orders if order != "ymd"]
    orders = [o for i, o in enumerate(orders) if all(read[o] != read[p] for p in orders[:i])]
    even = [order for order in orders if is_evenly_spaced(np.array(read[order], float), 0.7)]
    return even if even and len(texts) >= 8 else orders


def _parts_in_any_order(text: str) -> re.Match[str] | None:
    return _ANY_ORDER.fullmatch(_FILLER.sub("", _CLOCK.sub("", text.lower())))


def _days(text: str, order: str) -> float | None:
    """None for what is no date."""
    text, seconds = text.lower(), 0.0
    if clock := _CLOCK.search(text):
        hour, minute, second, half, sign, *zone = clock.groups("")
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        if int(hour) > (12 if half else 24) or int(minute) > 59:
            return None
        ahead = int(f"{sign}1") * (60 * int(zone[0] or 0) + int(zone[1] or 0))
        seconds = 60 * (60 * hours + int(minute) - ahead) + float(second.replace(",", ".") or 0)
        text = text[: clock.start()]
    text = _FILLER.sub("", text)
    if found := _ANY_ORDER.fullmatch(text):
        parts = dict(zip(order, found.group(1, 3, 4), strict=True))
    elif found := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None):
        parts = found.groupdict("")
    else:
        return None
    day = _day(parts)
    if day is None or not _FIRST_YEAR <= day.year <= _LAST_YEAR:
        return None
    return round(((day - _EPOCH.date()).days * 86400 + seconds) * 1000) / 864e5


def _day(parts: dict[str, str]) -> date | None:
    if len(parts["y"]) < 2:
        return None
    year, month = int(parts["y"]), int(parts.get("m") or 3 * int(parts.get("q", 1)) - 2)
    if len(parts["y"]) == 2:
        year = _FIRST_SHORT + (year - _FIRST_SHORT) % 100
    if name := parts.get("name"):
        month = next((i for i, m in enumerate(_MONTH_NAMES, 1) if re.fullmatch(m, name)), 0)
    try:
        if "w" in parts:
            return date.fromisocalendar(year, int(parts["w"]), 1)
        return date(year, month, int(parts.get("d") or 1))
    except ValueError:
        return None
