"""The column that says which times ended in an event, and which were censored from the right."""

import csv
import re
from collections.abc import Sequence

import numpy as np

from boxlab.core.data import Floats
from boxlab.data.names import matching, without_decimal, words_of
from boxlab.data.table import Event, Table
from boxlab.errors import InputError

_YES, _NO = {"1", "true", "t", "yes", "y"}, {"0", "false", "f", "no", "n"}
_HAPPENED = re.compile(
    r"dead|died|death|deceased|event|fail(ed|ure)?|observed|uncensored|relapsed?|recurr(ed|ence)"
)
_DID_NOT = re.compile(r"alive|living|survived|(right.?)?censor(ed)?|no.event|suspen(ded|sion)")
# Under these names a 1 marks an event in some tables, and a censored time in others.
_EITHER_WAY = re.compile(r"\w*cens\w*|cnsr|alive|living|surviv(ed|or)|suspended")
_STATUS = re.compile(
    r"((is|has|vital|surv|survival|event|os|pfs|dfs|rfs|fu|right) ?)?"
    r"(stat(us)?|event|cens(or|ored|oring)?|cnsr|dead|death|died|alive|fail(ed|ure)?|relapsed?"
    r"|delta|observed)( (event|flag|ind|indicator|status))?"
)
_DURATION = re.compile(
    r"\w*time\w*|surv\w*|duration|(day|week|month|year|hour|cycle)s?|life\w*|follow\w*|tenure"
    r"|t|tte|os|pfs|dfs|rfs|fu|stop"
)


def choose_event(table: Table, option: str) -> Event:
    """From COLUMN, or from COLUMN=LABEL, which names the labels of an event."""
    name, listed = option, ""
    if "=" in option and not matching(option, list(table.columns)):
        name, _, listed = option.partition("=")
    name = table.find(name.strip())
    labels = sorted(set(filter(None, _labels(table, name))))
    shown = ", ".join(labels[:8]) + "…" * (len(labels) > 8) or "nothing"
    observed = [_plain(each) for each in next(csv.reader([listed], skipinitialspace=True))]
    if absent := [label for label in observed if label not in labels]:
        raise InputError(f"No row has {absent[0]!r} in {name!r}, which holds {shown}.")
    if not (observed := observed or _guess(name, labels)):
        if not labels or (len(labels) == 1 and (labels[0] in _NO or _DID_NOT.fullmatch(labels[0]))):
            raise InputError(f"The event column {name!r} holds {shown}, so no row has an event.")
        raise InputError(
            f"The event column {name!r} holds {shown}, which does not show what marks an event. "
            f'Say it, as in --event "{name}={labels[-1]}". All other rows are then censored.'
        )
    return name, observed, [label for label in labels if label not in observed]


def read_event(table: Table, event: Event) -> Floats:
    """1 where the time is censored, 0 where the event was seen, and NaN for a gap."""
    name, observed, censored = event
    sides = dict.fromkeys(observed, 0.0) | dict.fromkeys(censored, 1.0)
    if not censored and list(observed) == ["1"]:
        sides["0"] = 1.0
    labels = _labels(table, name)
    for row, label in enumerate(labels):
        if label is not None and label not in sides:
            problem = f"is not among the training rows' {', '.join(sorted(sides))}."
            raise table.error_at(row, table.find(name), problem)
    return np.array([np.nan if label is None else sides[label] for label in labels])


def event_text(event: Event) -> str:
    name, observed, censored = event
    others = f", and {' or '.join(censored)} as censored" * bool(censored)
    return f"Read {' or '.join(observed)} in {name!r} as an event{others}."


def likely_statuses(table: Table, target: str, times: Floats) -> list[str]:
    """The columns that seem to say whether the target, a duration, was censored."""
    if (times < 0).any() or not any(map(_DURATION.fullmatch, words_of(target))):
        return []
    own = set(words_of(target))
    return [
        name
        for name in table.columns
        if name != target
        and _STATUS.fullmatch(" ".join(word for word in words_of(name) if word not in own))
        and _are_codes(sorted(set(filter(None, _labels(table, name)))))
    ]


def _labels(table: Table, name: str) -> list[str | None]:
    return [label and _plain(label) for label in table.labels(name, ())]


def _plain(label: str) -> str:
    return without_decimal(label.strip()).casefold()


def _are_codes(labels: Sequence[str]) -> bool:
    is_worded = any(_HAPPENED.search(each) or _DID_NOT.search(each) for each in labels)
    return 1 < len(labels) <= 4 and (is_worded or set(labels) <= _YES | _NO | {"2", "3"})


def _guess(name: str, labels: Sequence[str]) -> list[str]:
    """The labels of an event, or none if that is in doubt."""
    happened = [label for label in labels if _HAPPENED.fullmatch(label)]
    rest = [label for label in labels if not _DID_NOT.fullmatch(label)]
    if happened and (len(labels) == len(happened) + 1 == 2 or rest == happened[:1]):
        return happened
    if len(labels) == 2 and len(rest) == 1 and any("censor" in label for label in labels):
        return rest
    if any(map(_EITHER_WAY.fullmatch, words_of(name))):
        return []
    if list(labels) == ["1", "2"]:  # as in R's survival
        return ["2"]
    return [label for label in labels if label in _YES] if set(labels) <= _YES | _NO else []
