import os

import numpy as np
import pytest

from boxlab.agents.symbolic.pysr import PySR
from boxlab.core.data import Column, Dataset
from boxlab.errors import Unsupported


@pytest.fixture(scope="session")
def table():
    """Builds a data set. A column is a `Column`, or the name of a real one."""

    def build(x, y, inputs=("x",), outcomes=("y",)):
        def columns(given):
            return tuple(Column(each) if isinstance(each, str) else each for each in given)

        x = np.asarray(x, dtype=float).reshape(len(y), len(inputs))
        y = np.asarray(y, dtype=float).reshape(len(y), len(outcomes))
        return Dataset(columns(inputs), columns(outcomes), x, y)

    return build


@pytest.fixture
def real_pysr():
    try:
        PySR().check([], [])
    except Unsupported as reason:
        (pytest.fail if os.environ.get("BOXLAB_REQUIRE_PYSR") else pytest.skip)(str(reason))
