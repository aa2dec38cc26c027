from types import SimpleNamespace

import numpy as np
import pytest

from boxlab.design.search import promising
from boxlab.model.spaces import DeclaredSpace

SPACE = DeclaredSpace({"n": range(47, 811), "arm": ["a", "b"]})

# It sees nothing, so the grid must do the work.
BLIND = SimpleNamespace(work=1, values=lambda x: np.zeros(len(x)), cost=lambda design: None)


def scorer(height):
    return lambda designs: np.array([height(d["n"]) + (d["arm"] == "b") for d in designs])


@pytest.mark.parametrize(
    "height",
    [
        np.log,
        lambda n: -np.log(n),
        lambda n: -((n - 333) ** 2),
        lambda n: np.exp(-(((n - 200) / 90) ** 2)) + 1.1 * np.exp(-(((n - 641) / 30) ** 2)),
    ],
)
def test_a_few_designs_of_a_long_range_include_the_best(height):
    score, every = scorer(height), SPACE.choices()
    kept = promising(SPACE, score, BLIND)
    assert every[score(every).argmax()] in kept
    assert len(kept) < len(every) / 10


def test_numbers_that_name_items_are_all_tried():
    heights = np.random.default_rng(0).random(811)
    assert promising(SPACE, scorer(heights.__getitem__), BLIND) is None
