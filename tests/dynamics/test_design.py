"""The EIG of a run against closed forms and quadrature."""

import numpy as np
import pytest
from courses import courses_of, frame
from scipy import stats
from scipy.special import entr

from boxlab.agents.apprentice.dynamics.modeller import Dynamics
from boxlab.core.courses import Run, steady
from boxlab.design.eig.courses import CourseGains


def fitted(formula, table):
    (model,) = Dynamics(formula).fit(courses_of(table, "x").courses, 0)
    assert np.isinf(model.noise.knees[0])
    assert not model.noise.memory
    return model


def run(start, *times):
    return [
        Run("new", np.array(times), np.full((len(times), 1), np.nan), steady(0), np.array([start]))
    ]


@pytest.mark.parametrize("times", [[0.2], [2.0, 4.0], list(np.linspace(5, 9, 40))])
def test_a_straight_line_gains_what_the_closed_form_says(times):
    table = frame(lambda t, y: [2.0], [[-1.0]], np.linspace(0, 1, 200), noise=0, even=0.05, seed=1)
    model = fitted("x' = a", table)
    times = np.array(times) / 2
    variance = 1 / ((table.t - table.t.mean()) ** 2).sum()  # of the slope, in units of the noise's
    exact = np.log1p(variance * times @ times) / 2
    gains = CourseGains([model], np.array([True]))
    low, high, stderr, _ = gains.bounds(run(-1.0, *times), 0)
    assert gains.linearised(run(-1.0, *times)) == pytest.approx(exact, abs=0.02)
    assert exact - 0.3 < low < exact + 3 * stderr
    assert exact - 3 * stderr < high < exact + 0.3


def test_two_rivals_are_told_apart_as_quadrature_says():
    table = frame(
        lambda t, y: -0.5 * y, [[1.05]], np.linspace(0, 0.3, 150), noise=0, even=0.01, seed=2
    )
    models = [fitted(formula, table) for formula in ("x' = -k*x", "x' = -k*x**2")]
    gains = CourseGains(models, np.array([True]))
    for start in (1.0, 1.15, 3.0):
        k = [model.parameter_draws()["k"].ravel() for model in models]
        means = start * np.exp(-0.5 * k[0]), start / (1 + 0.5 * k[1] * start)
        sd, y = models[0].mode.scales[0, 0], np.linspace(0.5, 2.6, 4001)
        each = [stats.norm.pdf(y[:, None], mean, sd).mean(axis=1) for mean in means]
        whole, *parts = (entr(density).sum() * (y[1] - y[0]) for density in (sum(each) / 2, *each))
        exact, (low, high, stderr, structure) = (
            whole - stats.norm.entropy(0, sd),
            gains.bounds(run(start, 0.5), 0),
        )
        assert low - 3 * stderr < exact < high + 3 * stderr
        assert high - low < 0.35
        assert structure == pytest.approx(whole - np.mean(parts), abs=0.07)
