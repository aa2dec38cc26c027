"""Which inputs are groups, the time or an offset: as the user says, or as a table shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from boxlab.core.data import Role
from boxlab.data.columns import Declared, Mask, Values, read_labels, read_values
from boxlab.data.dates import holds_dates, is_evenly_spaced
from boxlab.data.names import words_of
from boxlab.data.table import Table
from boxlab.errors import InputError

_UNITS_OF_A_SAMPLE = (
    "subject|subj|patient|participant|person|individual|volunteer|respondent|student|pupil|user|"
    "customer|donor|animal|rat|mouse|chick|cow|pig|dog|sheep|bird|litter|brood|nest|sire|dam|herd|"
    "cage|tank|pen|plant|tree|plot|subplot|block|farm|site|school|classroom|teacher|rater|judge|"
    "observer|operator|worker|hospital|clinic|centre|center|inst|institution|lab|laboratory|"
    "household|family|firm|company|store|district|county|village|cluster|run|batch|lot|plate|"
    "wafer|machine|specimen|sample|station|replicate|rep"
)
_IDENTIFIER = re.compile(
    rf"({_UNITS_OF_A_SAMPLE}|[ps]|usubj)( ?(id|no|nr|num|number|code))|{_UNITS_OF_A_SAMPLE}"
    r"|(.* )?(id|identifier)|id .*"
)
_OF_TIME = re.compile(
    r"(year|yr|time|date|month|week|day|quarter|hour)s?|qtr|period|datetime|timestamp"
    r"|jahr|monat|woche|tag|datum|zeit"
)
_BESIDE_TIME = {"no", "nr", "number", "index", "calendar", "fiscal", "decimal", "elapsed", "step"}
_LEAST_GROUPS = 3  # two are a plain contrast
_MOST_DISTINCT = 0.75  # of the rows, beyond which an identifier hardly groups them
_LEAST_TIMES, _LEAST_DATES = 20, 10


@dataclass(frozen=True)
class Roles:
    """Columns as the user names them. `event` may be COLUMN=LABEL."""

    groups: Sequence[str] = ()
    time: str | None = None
    offset: str | None = None
    event: str | None = None

    def of_inputs(self, table: Table, taken: Mapping[str, str]) -> dict[str, Role]:
        """By header. `taken` says what some columns already are."""
        named: list[tuple[str | None, Role]] = [(name, "group") for name in self.groups]
        found: dict[str, Role] = {}
        for name, role in [*named, (self.time, "time"), (self.offset, "offset")]:
            if name is not None:
                name = table.find(name)
                if (other := taken.get(name) or found.setdefault(name, role)) != role:
                    raise InputError(f"{name!r} cannot be both the {other} and the {role}.")
        return found


def read_in_role(table: Table, name: str, role: Role, declared: Declared | None) -> Values:
    allowed = {"group": ("category",), "time": ("real", "count", "date")}
    if declared and declared.kind not in allowed.get(role, ("real", "count")):
        raise InputError(f"{name!r} is the {role}, so its kind cannot be {declared.kind}.")
    if role == "group":
        values = read_labels(table, name)
        if len(values.levels) == (~values.missing).sum():
            raise InputError(f"No two rows share a value of {name!r}, so it cannot group them.")
        return values
    values = read_values(table, name, declared or Declared("real"), dates=role == "time")
    if role == "offset":
        _refuse_logarithms(table, name, values)
        check_positive(table, name, values)
    return values


def check_positive(table: Table, name: str, offset: Values) -> None:
    if (wrong := offset.numbers <= 0).any():
        problem = "is not above 0, as an offset must be. Correct it, or empty the cell."
        raise table.error_at(int(wrong.argmax()), name, problem)


def is_identifier(table: Table, name: str) -> bool:
    """By its name, unless its values are plainly amounts."""
    if not _IDENTIFIER.fullmatch(" ".join(words := words_of(name))) or holds_dates(table, name):
        return False
    if not table.is_numeric(name):
        return True
    if table.unit(name).text or (name[-1].isdigit() and "id" not in words):  # as run1, run2…
        return False
    numbers = table.legible_numbers(name)
    seen, sizes = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if not len(seen) or (seen % 1).any():
        return False
    # Such as the number of stays in "hospital".
    is_tally = len(words) == 1 and seen[0] == 0 and sizes[0] > 2 * np.median(sizes) + 1
    return not is_tally or words == ["id"]


def hardly_repeats(distinct: int, rows: int) -> bool:
    return distinct > max(_LEAST_GROUPS, _MOST_DISTINCT * rows)


def as_group(table: Table, name: str, rows: Mask) -> Values | None:
    """Its labels, if it is an identifier whose values repeat."""
    if not is_identifier(table, name):
        return None
    values = read_labels(table, name)
    distinct, count = values.distinct(rows), int((rows & ~values.missing).sum())
    return None if distinct < _LEAST_GROUPS or hardly_repeats(distinct, count) else values


def likely_time(inputs: Mapping[str, Values], rows: Mask) -> str | None:
    """The input along which the rows are one series. Dates come first, and then even steps."""
    merits = {}
    for name, values in inputs.items():
        times, words = values.numbers[rows & ~values.missing], words_of(name)
        if values.levels or len(times) < max(0.9 * rows.sum(), _LEAST_DATES):
            continue
        distinct = values.distinct(rows)
        if values.dates:
            if distinct >= 0.9 * len(times) and not re.search("birth|born|dob", name.lower()):
                merits[name] = (True, is_evenly_spaced(times))
        elif (own := set(words) - _BESIDE_TIME) and all(map(_OF_TIME.fullmatch, own)):
            is_series = distinct == len(times) >= _LEAST_TIMES
            if is_series and is_evenly_spaced(times):
                merits[name] = (False, True)
    return max(merits, key=lambda name: merits[name], default=None)


def _refuse_logarithms(table: Table, name: str, values: Values) -> None:
    known = ~values.missing
    numbers, why = values.numbers[known], None
    if {"log", "ln"} & set(words_of(name)) or re.match(r"(?i)(log|ln)(pop|exp|time|py|n$)", name):
        why = "by its name"
    elif (numbers % 1).any() and np.abs(numbers).max() < 40 and len(np.unique(numbers)) > 3:
        amounts = np.exp(numbers)
        misses = np.abs(amounts - amounts.round())
        if (numbers < 0).sum() > 1:
            why = "to judge by its negative values"
        elif (misses < np.minimum(1e-3, 1e-4 * amounts)).all():
            why = "of whole numbers"
        for other in table.columns:
            if np.allclose(table.legible_numbers(other)[known], amounts, rtol=0.006, atol=0):
                why = f"of {other!r}"
    if why:
        raise InputError(
            f"The offset {name!r} is already a logarithm, {why}. Give the exposure itself, such as "
            "the time or the population at risk."
        )
