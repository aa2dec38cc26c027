"""The stricter measure of a suite: problems that are solved in at least 4 epochs of 5."""

from collections import defaultdict
from collections.abc import Iterable

FEWEST_EPOCHS = 5


def count_reliable(outcomes: Iterable[tuple[object, bool | None]]) -> tuple[int, int] | None:
    """From each problem and whether an epoch solved it: those that pass, and all that are graded.

    None unless every graded problem has 5 epochs or more. With more, four fifths must be right.
    """
    epochs = defaultdict(list)
    for problem, solved in outcomes:
        if solved is not None:
            epochs[problem].append(solved)
    if min(map(len, epochs.values()), default=0) < FEWEST_EPOCHS:
        return None
    return sum(5 * sum(solved) >= 4 * len(solved) for solved in epochs.values()), len(epochs)
