"""Tells a table's new rows from those that a folder's models were fitted to."""

from collections import Counter
from dataclasses import replace

import numpy as np

from boxlab.core.data import Dataset, Floats
from boxlab.core.modelling import FittedModel
from boxlab.data.dataset import Encoded, rows_text
from boxlab.errors import InputError

_TRIALS = 500


def with_further_rows(fitted: Dataset, table: Encoded, pool: FittedModel) -> tuple[Dataset, str]:
    """All the rows, each once, and a note on how the table was taken.

    It holds either every fitted row, in any order, or only new ones. A new measurement may equal
    an old one, so some matches are allowed: as many as the models give by chance.
    """
    given, known = table.data, _counted(fitted.x, fitted.y)
    matches = (_counted(given.x, given.y) & known).total()
    is_new = np.ones(len(given), dtype=bool)
    if matches == len(fitted):
        for place, row in enumerate(map(tuple, np.hstack([given.x, given.y]).tolist())):
            is_new[place] = known[row] <= 0
            known[row] -= 1
        others = f"the other {rows_text(is_new.sum())}" if is_new.any() else "nothing"
        note = f"Its {len(fitted):,} fitted rows count once, so it adds {others}."
    elif matches and matches > _most_by_chance(given, known, pool):
        raise InputError(
            f"{table.source} holds {matches:,} of the {len(fitted):,} rows that were fitted. Give "
            "all of them with the new ones, or only the new ones. If rows were corrected or "
            "removed, run `boxlab discover` again."
        )
    else:
        note = (
            f"Took its {rows_text(len(given))} as new, beside the {len(fitted):,} that were fitted."
        )
    x, y = np.vstack([fitted.x, given.x[is_new]]), np.vstack([fitted.y, given.y[is_new]])
    return replace(fitted, x=x, y=y), f"{table.source}: {note}"


def _counted(x: Floats, y: Floats) -> Counter[tuple[float, ...]]:
    return Counter(map(tuple, np.hstack([x, y]).tolist()))


def _most_by_chance(given: Dataset, known: Counter[tuple[float, ...]], pool: FittedModel) -> int:
    """The most matches in imagined measurements at the same inputs, to as many decimals."""
    inputs = {row[: given.x.shape[1]] for row in known}
    x = given.x[[row in inputs for row in map(tuple, given.x.tolist())]]
    some = x[:: len(x) // 1000 + 1]
    imagined = pool.predict(some)
    imagined = imagined[:: max(len(imagined) // _TRIALS, 1)]
    for place, values in enumerate(given.y.T):
        decimals = next((n for n in range(-6, 15) if (values.round(n) == values).all()), 15)
        imagined[..., place] = imagined[..., place].round(decimals)
    return max((_counted(some, y) & known).total() for y in imagined) * len(x) // len(some)
