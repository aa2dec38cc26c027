"""In episodes, differential equations compete with the regressions."""

import numpy as np
import pytest

from boxlab import Column
from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.agents.apprentice.trajectories import Trajectory, could_be_states
from boxlab.core.data import Dataset

TIME, STATES = Column("x1", "real", 0, 12), (Column("y1"), Column("y2"))
TIMES = np.array([0.4, 1.5, 2.3, 3.6, 4.4, 5.9, 7.0, 8.3, 9.1, 10.6, 11.7])


def swings(times):
    """A damped spring's position and speed."""
    return np.column_stack(
        [(s**n * 3 * np.exp(s * times)).real for s in [-0.1 + 1.2j] for n in (0, 1)]
    )


def table(y):
    return Dataset((TIME,), STATES, TIMES[:, None], y)


def test_states_are_several_amounts_along_one_axis():
    assert could_be_states(data := table(swings(TIMES)))
    assert not could_be_states(data.alone(0))
    assert not could_be_states(Dataset((TIME, Column("x2", "real", 0, 1)), STATES, data.y, data.y))
    assert not could_be_states(
        Dataset((TIME,), (STATES[0], Column("y2", "binary")), data.x, data.y)
    )


@pytest.mark.slow
def test_a_system_leads_where_there_is_one():
    noise = 0.03 * np.random.default_rng(0).standard_normal((len(TIMES), 2))
    modeller, between = Apprentice(), np.linspace(0, 12, 49)
    models = modeller.update((), table(swings(TIMES) + noise), 0, rough=True)
    assert isinstance(models[0], Trajectory)
    assert sum(model.weight for model in models) == pytest.approx(1)
    predicted = np.median(modeller.pool(models).predict(between[:, None]), axis=0)
    assert np.abs(predicted - swings(between)).max() < 0.12


@pytest.mark.slow
def test_no_system_leads_in_noise():
    y = 5 + np.random.default_rng(1).standard_normal((len(TIMES), 2))
    assert not isinstance(Apprentice().update((), table(y), 0, rough=True)[0], Trajectory)
