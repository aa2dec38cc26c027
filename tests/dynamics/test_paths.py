"""The solver against SciPy's, and its derivatives against differences."""

import numpy as np
import pytest
from courses import solved

from boxlab.agents.apprentice.dynamics.theories import read_theory
from boxlab.core.courses import Courses, Run, steady
from boxlab.core.data import Column
from boxlab.discovery.dynamics.paths import Pieces, Tolerance
from boxlab.discovery.dynamics.system import System
from boxlab.formulas import evaluate, parse

TIMES = np.array([0, 0, 0.3, 1, 1, 2.5, 4, 6])
TIGHT = Tolerance(1e-9, np.full(2, 1e-3), 10)
EVERY_OPERATION = (
    "x' = a*y - x**2/(b + sqrt(y)) + sin(t)*exp(-x); y' = u*tanh(x) - log(y)*y**c + cos(x)/y**2"
)


def made(text, schedule=None, times=TIMES):
    schedule = steady(0, [1.0]) if schedule is None else np.array(schedule, float)
    run = Run("1", times, np.ones((len(times), 2)), schedule, np.full(2, np.nan))
    courses = Courses((Column("x"), Column("y")), (Column("u"),), Column("t"), (run,))
    return System(tuple(read_theory(text, courses, {}).rates), (1.0, 1.0), 1), courses


def path(system, courses, theta, start, derive=False):
    return Pieces(courses.runs).solve(system, np.array([theta]), np.array([[start]]), TIGHT, derive)


def test_paths_are_scipys_with_every_operation_and_an_input_that_jumps_and_ramps():
    system, courses = made(EVERY_OPERATION, [[0, 1, 0], [1.5, 3, -0.5], [3.5, 0, 0]])

    def rates(t, z):
        (x, y), u = z, 1 if t < 1.5 else 3 - 0.5 * (t - 1.5) if t < 3.5 else 0
        y = max(y, 1e-9)  # as a rejected step may ask
        first = 0.7 * y - x**2 / (0.4 + y**0.5) + np.sin(t) * np.exp(-x)
        return first, u * np.tanh(x) - np.log(y) * y**1.3 + np.cos(x) / y**2

    ours = path(system, courses, [0.7, 0.4, 1.3], [0.5, 2.0]).values[0]
    assert ours == pytest.approx(solved(rates, [0.5, 2.0], TIMES), abs=1e-6)


def test_derivatives_in_the_parameters_and_the_start_are_those_of_differences():
    system, courses = made(EVERY_OPERATION)
    point, slopes = np.array([0.7, 0.4, 1.3, 0.5, 2.0]), []
    for step in 1e-4 * np.eye(5):
        up, down = (
            path(system, courses, z[:3], z[3:]).values[0] for z in (point + step, point - step)
        )
        slopes.append((up - down) / 2e-4)
    ours = path(system, courses, point[:3], point[3:], derive=True).slopes[0]
    assert ours == pytest.approx(np.dstack(slopes), abs=1e-4)


@pytest.mark.parametrize("centre", [0.93, 1.59, 3.57, 5.2])
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-((t - a)/0.01)**2)/0.01", np.sqrt(np.pi)),
        ("(tanh((t - a)/0.003) - tanh((t - a - 0.02)/0.003))/0.02", 2),
    ],
)
def test_a_pulse_in_a_formula_is_not_stepped_over(pulse, area, centre):
    system, courses = made(f"x' = {pulse}; y' = u", [[0, 1, 0], [1.5, 3, -0.5], [3.5, 0, 0]])
    last = path(system, courses, [centre], [1.0, 0.0]).values[0, -1]
    assert last == pytest.approx([1 + area, 1.5 + 5], rel=1e-6)


def test_derivatives_stay_right_while_a_fast_state_is_at_rest():
    system, courses = made("x' = -a*x; y' = -y")
    slopes = path(system, courses, [40.0], [0.0, 0.0], derive=True).slopes[0]
    assert slopes[:, 0, 1] == pytest.approx(np.exp(-40 * TIMES), abs=0.01)


@pytest.mark.parametrize(
    ("text", "finite"), [("x' = a*x**2; y' = 0", 3), ("x' = -1e9*a*(x - cos(t)); y' = 0", 2)]
)
def test_a_path_that_explodes_or_is_stiff_is_nan_from_there_and_takes_few_steps(text, finite):
    found = path(*made(text), [1.5], [1.0, 0.0])
    assert np.isfinite(found.values[0, :, 0]).tolist() == [True] * finite + [False] * (8 - finite)
    assert found.steps < 30_000


def test_the_printed_and_the_stored_equations_give_the_same_rates():
    system, courses = made("x' = -a*x*y - (b - x)/(1 + y) + exp(-c*x); y' = -(x - a)*y - b*x**-2")
    theta, x = np.array([0.7, -0.4, 1.3]), np.random.default_rng(0).uniform(0.5, 2, (5, 4))
    rates = system.at(x, theta)[0]
    for text, rate in zip(system.texts(courses, theta), rates.T, strict=True):
        assert evaluate(parse(text), dict(zip("xyut", x.T, strict=True))) == pytest.approx(rate)
    assert System.from_json(system.as_json()).at(x, theta)[0] == pytest.approx(rates)
