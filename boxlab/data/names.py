"""Matches what a user types to a name in a header, and spellings to a column's labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from boxlab.core.data import Floats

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

_WHOLE = re.compile(r"(-?\d+)[.,]0")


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


def words_of(name: str) -> list[str]:
    """In lower case, and without a unit: `subjectID (old)` has `subject` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _UNIT_SUFFIX.sub("", name.strip()))
    return re.findall(r"[^\W\d_]+", spaced.casefold())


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


def without_decimal(label: str) -> str:
    """Pandas writes 1.0 in a column that has a gap."""
    return whole[1] if (whole := _WHOLE.fullmatch(label)) else label


def spelling(label: str) -> str:
    """Labels that differ in case or a full stop are one, but not the genotypes Aa and aa."""
    label = without_decimal(label.removesuffix("."))
    is_word = len(label) > 2 or label.lower() == "no"
    ordinary = label in (label.lower(), label.upper(), label.title(), label.capitalize())
    return label.casefold() if is_word and ordinary else label


def levels_of(name: str, labels: Iterable[str | None]) -> tuple[tuple[str, ...], list[str]]:
    """The labels, each in its commonest spelling, sorted with 2 before 10. Also notes."""
    counts = Counter(label for label in labels if label is not None)
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        usual.setdefault(spelling(label), label)
    levels = tuple(sorted(usual.values(), key=_place))
    notes = []
    if merged := [label for label in counts if usual[spelling(label)] != label]:
        more = ", and others likewise" if len(merged) > 1 else ""
        notes.append(f"Read {merged[0]!r} in {name!r} as {usual[spelling(merged[0])]!r}{more}.")
    if len({level.casefold() for level in levels}) < len(levels):
        notes.append(f"Kept apart labels of {name!r} that differ only in letter case.")
    return levels, notes


def positions(labels: Sequence[str | None], levels: Sequence[str]) -> Floats:
    """Each label's place in `levels`, or NaN."""
    index = {spelling(level): float(i) for i, level in enumerate(levels)}
    index |= {level: float(i) for i, level in enumerate(levels)}
    found = {
        label: np.nan if label is None else index.get(label, index.get(spelling(label), np.nan))
        for label in set(labels)
    }
    return np.array([found[label] for label in labels], dtype=float)


def _place(label: str) -> tuple[str, str]:
    return re.sub(r"(?<![\d.,])\d+", lambda digits: digits[0].zfill(20), label.casefold()), label
