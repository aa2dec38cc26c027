"""What the Apprentice refuses before it starts PyMC."""

import subprocess
import sys

import numpy as np
import pytest

from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Proposer
from boxlab.errors import InputError, Unsupported

X, Y = Column("x"), Column("y")


def table(inputs, outcome, x, y):
    x = np.array(x, dtype=float).reshape(len(y), len(inputs))
    return Dataset(tuple(inputs), (outcome,), x, np.array(y, dtype=float).reshape(-1, 1))


@pytest.mark.parametrize(
    ("outcomes", "words"),
    [
        (
            [Column("colour", "category", levels=tuple(map(str, range(21))))],
            "'colour' has 21 labels",
        ),
        ([X], "two columns named 'x'"),
        ([], "needs an outcome"),
    ],
)
def test_check_says_what_cannot_be_modelled(outcomes, words):
    with pytest.raises(Unsupported, match=words):
        Apprentice().check([X], outcomes)


def test_only_the_grammar_models_a_category():
    class Own(Proposer):
        def propose(self, round):
            return []

    with pytest.raises(Unsupported, match="'colour', which is a category"):
        Apprentice(proposer=Own()).check([X], [Column("colour", "category", levels=tuple("rgb"))])


@pytest.mark.parametrize(
    ("column", "outcome", "x", "y", "words"),
    [
        (X, Column("y", "count", 0, 50), 1, 51, "cannot be 51"),
        (X, Column("y", "count"), 1, 1.5, "cannot be 1.5"),
        (X, Column("y", "binary", 1, 2), 1, 0, "cannot be 0"),
        (X, Y, np.inf, 1, "must be finite"),
        (Column("g", "category", levels=("a", "b")), Y, 2, 1, "codes from 0 to 1"),
    ],
)
def test_values_that_contradict_their_column_are_refused(column, outcome, x, y, words):
    with pytest.raises(InputError, match=words):
        Apprentice().fit(table([column], outcome, [x], [y]), seed=0)


def test_the_parent_does_not_import_pymc():
    code = "import sys, boxlab.agents.apprentice.modeller; print('pymc' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
