"""A column's labels: which spellings are one label, and their order."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from boxlab.core.data import Floats

_WHOLE = re.compile(r"(-?\d+)[.,]0")


def spelling(label: str) -> str:
    """Labels that differ in case or a full stop are one, but not the genotypes Aa and aa."""
    label = label.removesuffix(".")
    if whole := _WHOLE.fullmatch(label):  # pandas writes 1.0 in a column that has a gap
        return whole[1]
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
