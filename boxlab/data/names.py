"""Matches the name that a user types to the one in a header."""

import re
import unicodedata
from collections.abc import Sequence

_UNIT = (
    r"(?:(?!pm\b)[kcdmnpµμu]?(?:m|g|l|s|mol)[23²³]?|sec|seconds|min|minutes|h|hrs?|hours|d|days|weeks|months"
    r"|yrs?|years|lbs?|ft|ha|k?hz|k?pa|m?v|ppm|usd|eur|pct|percent|[%$€£¥]|°[cf]?|deg[cf]?)"
)
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]"
_UNIT_ALONE = re.compile(rf"{_BRACKETED}|{_UNIT}(?:/{_UNIT})*|-", re.IGNORECASE)
_UNIT_SUFFIX = re.compile(
    rf"(?<=.)(?:{_BRACKETED}|(?: in |[ _,/.]+){_UNIT}(?:[/_]{_UNIT})*)$", re.IGNORECASE
)
_STROKES = str.maketrans("łøđ\u0131", "lodi")  # accents that Unicode does not take apart


def is_unit(text: str) -> bool:
    return bool(_UNIT_ALONE.fullmatch(text))


def unit_in(name: str) -> str:
    """The unit at the end of a column's name, or whatever else is in brackets there."""
    suffix = _UNIT_SUFFIX.search(name.strip())
    return re.sub(r"^[ _,/.(\[]*(in )?|[ )\]]+$", "", suffix[0]) if suffix else ""


def is_placeholder(name: str) -> bool:
    """Whether pandas or readr made it up for a column without a name, as R may respell it."""
    return bool(re.fullmatch(r"[Uu]nnamed[:._][ .]?\d+([._]\w+)*|X?(\.\.\.\d+)+", name))


def plain(name: str) -> str:
    """Without case, accents, spaces and the marks that stand for spaces."""
    letters = unicodedata.normalize("NFKD", name.casefold()).translate(_STROKES)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return re.sub(r"[\s_:*]|(?<=[^\W\d])[-.](?=\w)", "", unaccented)


def _without_unit(name: str) -> str:
    return plain(_UNIT_SUFFIX.sub("", name.strip()))


def matching(typed: str, names: Sequence[str]) -> list[str]:
    """The closest tier of matches: exact, then up to case, spaces and accents, then up to a unit.

    Only one side may drop its unit, so `mass (g)` never matches `mass (kg)`.
    """
    simple, bare = plain(typed), _without_unit(typed)
    return (
        [name for name in names if name == typed]
        or [name for name in names if plain(name) == simple]
        or [name for name in names if _without_unit(name) == simple or plain(name) == bare]
    )
