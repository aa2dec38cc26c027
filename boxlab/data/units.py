"""The unit in which a column is stated, and the check that two statements agree.

Nothing is converted: a model does not say which unit it is written in.
"""

import re
import unicodedata
from typing import NamedTuple

from boxlab.errors import InputError

_SYNONYMS = {
    "s": "sec|seconds?",
    "min": "mins|minutes?",
    "h": "hrs?|hours?",
    "d": "days?",
    "yr": "yrs|years?",
    "lb": "lbs",
    "%": "pct|percent",
    "c": "°c|degc",
    "f": "°f|degf",
    "°": "deg",
    "$": "usd",
    "€": "eur",
    "£": "gbp",
}


class Unit(NamedTuple):
    """`text` is empty where the table states none."""

    text: str
    source: str  # the table's name
    in_cells: bool = False


def same_unit(one: str, other: str) -> bool:
    return _normal(one) == _normal(other)


def check_same_unit(name: str, first: Unit, second: Unit) -> None:
    """Bare numbers in the second table are taken to be in the first one's unit."""
    if first.text and second.text and not same_unit(first.text, second.text):
        raise InputError(
            f"{name!r} is in {first.text!r} in {first.source}, but in {second.text!r} in "
            f"{second.source}. Convert one of them, so that both use one unit."
        )
    if second.in_cells and not first.text:
        raise InputError(
            f"{name!r} is in {second.text!r} in {second.source}, but has no unit in "
            f"{first.source}. Convert it if need be, and give the unit in both tables or neither."
        )


def _normal(unit: str) -> list[str]:
    """Case counts only for M, which is mega or molar, and not milli or metre."""
    text = unicodedata.normalize("NFKC", unit).replace("μ", "u").replace("^", "")
    parts = []
    for part in re.split(r"[/_]", "".join(text.split())):
        usual = (key for key, names in _SYNONYMS.items() if re.fullmatch(names, part.lower()))
        lowered = re.sub(r"^M(?=Pa|Hz|eV|Bq|Wh|[WVJNΩgm]$)|(?<=^[munp])M$|^M$", "*", part).lower()
        parts.append(next(usual, lowered))
    return parts
