import numpy as np
import pytest
from scipy import stats

from boxlab.core.modelling import FittedModel
from boxlab.errors import InputError
from boxlab.inference.average import Pool


class Level(FittedModel):
    """Under draw d, the outcome is exactly `level + d / 10_000`."""

    draw_count, source, details = 1000, "", {}

    def __init__(self, level, weight, reach=np.inf):
        self.level, self.weight, self.reach, self.summary = level, weight, reach, str(level)

    def predict(self, x):
        if x.max() > self.reach:
            raise InputError("Too far.")
        return self.simulate(x, np.arange(self.draw_count), 0)

    def simulate(self, x, draws, seed):
        return np.tile(self.level + draws[:, None, None] / 10_000, (1, len(x), 1))

    def log_likelihood(self, x, y, draws):
        return -np.abs(y[:, None] - self.simulate(x, draws, 0)).sum(axis=-1)

    def log_density(self, x, y):
        return stats.norm.logpdf(y[:, 0], self.level)


def test_a_pool_mixes_its_members_by_weight():
    pool, x = Pool([Level(0, 0.75), Level(1, 0.25), Level(2, 0.0)]), np.zeros((3, 1))
    assert np.floor(pool.predict(x)).mean() == 0.25
    mixed = 0.75 * stats.norm.pdf(0) + 0.25 * stats.norm.pdf(1)
    np.testing.assert_allclose(pool.log_density(x, x), np.log(mixed))


def test_a_pools_draws_keep_their_order_and_their_member():
    pool, x, draws = Pool([Level(0, 0.5), Level(1, 0.5)]), np.zeros((2, 1)), np.arange(90, 0, -7)
    drawn = pool.simulate(x, draws, 0)
    np.testing.assert_allclose(drawn[:, 0, 0], pool.member_of_draw[draws] + draws / 10_000)
    assert np.array_equal(pool.log_likelihood(x, drawn, draws)[..., 0] == 0, np.eye(len(draws)))
    with pytest.raises(InputError, match="from 0 to 999"):
        pool.simulate(x, np.array([1000]), 0)


def test_a_member_that_cannot_predict_leaves_it_to_the_others():
    pool = Pool([Level(0, 0.9, reach=1), Level(1, 0.1, reach=5)])
    assert np.floor(pool.predict(np.array([[3.0]]))).min() == 1
    with pytest.raises(InputError, match="Too far"):
        pool.predict(np.array([[6.0]]))
