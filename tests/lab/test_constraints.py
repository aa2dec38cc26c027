import math
from fractions import Fraction

import numpy as np
import pytest

import boxlab
from boxlab.design.ascent import ascend, feasible_designs
from boxlab.model.spaces import DeclaredSpace

PARTS = dict.fromkeys("abc", (0.0, 1.0))
TIMES = {f"t{i}": (0.0, 24.0) for i in range(12)}
TARGET = np.array([0.9, 0.6, 0.3])
ON_SIMPLEX = TARGET - 0.8 / 3


def nearness(target):
    return lambda x: (1 - np.sum((x - target) ** 2, axis=1), 2 * (target - x))


def climbed(space, objective, starts=4):
    designs = feasible_designs(space, 24, np.random.default_rng(0))
    found = ascend(space, objective, designs[-starts:])
    assert all(space.parse(space.format(design)) == design for design in designs + found)
    rows = space.read_inputs(found)
    return rows[objective(rows)[0].argmax()]


def imports_inside(a, b, c):
    from math import fsum, isclose

    return isclose(fsum([a, b, c]), 1)


def returns_early(**t):
    times = list(t.values())
    for place in range(1, len(times)):  # noqa: SIM110
        if times[place] - times[place - 1] < 1:
            return False
    return True


@pytest.mark.parametrize(
    ("constraint", "best"),
    [
        (lambda a, b, c: a + b + c == 1, ON_SIMPLEX),
        (lambda **x: sum(x.values()) - 1 == 0, ON_SIMPLEX),
        (lambda a, b, c: abs(a + b + c - 1) < 1e-9, ON_SIMPLEX),
        (lambda a, b, c: abs(a + b + c - 1) < 0.003, ON_SIMPLEX + 0.001),
        (lambda a, b, c: 0.997 < a + b + c < 1.003, ON_SIMPLEX + 0.001),
        (lambda a, b, c: math.isclose(a + b + c, 1), ON_SIMPLEX),
        (lambda a, b, c: np.isclose(float(np.array([a, b, c], dtype=float).sum()), 1), ON_SIMPLEX),
        (lambda a, b, c: round(a + b + c, 6) == 1, ON_SIMPLEX),
        (imports_inside, ON_SIMPLEX),
        (lambda a, b, c: a + b + c == 1 and max(a, b, c) <= 0.5, [0.5, 0.4, 0.1]),
        (lambda a, b, c: math.hypot(a, b, c) == 1, TARGET / np.linalg.norm(TARGET)),
        (lambda a, b, c: a == 0 or c == 0, [0.9, 0.6, 0]),
        # Fractions hide the numbers, so this one has only the predicate to go by.
        (lambda a, b, c: Fraction(repr(a)) + Fraction(repr(b)) <= 1, [0.65, 0.35, 0.3]),
    ],
)
def test_an_ascent_ends_at_the_nearest_allowed_point(constraint, best):
    found = climbed(DeclaredSpace(PARTS, constraint), nearness(TARGET), starts=8)
    assert found == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(
    "constraint",
    [
        lambda **t: all(np.diff(list(t.values())) >= 1),
        lambda **t: min(np.diff(list(t.values()))) > 1,
        lambda **t: not np.any(np.diff([*t.values()]) < 1),
        returns_early,
    ],
)
def test_spaced_times_crowd_round_the_best_one(constraint):
    found = climbed(DeclaredSpace(TIMES, constraint), nearness(np.full(12, 10.0)), starts=1)
    assert found == pytest.approx(4.5 + np.arange(12), abs=0.01)


def test_equalities_hold_to_rounding_and_no_further():
    space = DeclaredSpace(PARTS, lambda a, b, c: a + b + c == 1 and a + 0.1 <= b + 0.6)
    assert 0.7 + 0.2 + 0.1 != 1
    assert space.parse("0.7, 0.2, 0.1") == {"a": 0.7, "b": 0.2, "c": 0.1}
    with pytest.raises(boxlab.InputError, match="not allowed"):
        space.parse("0.7, 0.2, 0.100000001")
    assert not DeclaredSpace(PARTS, lambda a, b, c: a < b).allows(dict.fromkeys("abc", 0.5))


def test_random_mixtures_are_short_decimals_that_fill_the_simplex():
    space, rng = DeclaredSpace(PARTS, lambda a, b, c: a + b + c == 1), np.random.default_rng(0)
    rows = space.read_inputs([space.sample(rng) for _ in range(60)])
    assert rows.sum(axis=1) == pytest.approx(1, abs=1e-12)
    assert rows.mean(axis=0) == pytest.approx(1 / 3, abs=0.1)
    assert np.all(rows.std(axis=0) > 0.12)
    assert max(len(repr(value)) for value in rows.ravel().tolist()) <= 10


@pytest.mark.parametrize(
    ("design", "constraint"),
    [
        (dict.fromkeys("abcdef", range(97)), lambda **n: sum(n.values()) == 96),
        (dict.fromkeys("abcdef", range(97)), lambda **n: sum(n.values()) < 20),
        (PARTS | {"k": ["u", "v"]}, lambda a, b, c, k: a + b == (1 if k == "u" else 0.5)),
        ({"dose": (0, 1e6), "n": range(1, 20)}, lambda dose, n: dose * n == 100),
    ],
)
def test_whole_numbers_and_labels_in_a_thin_region(design, constraint):
    space = DeclaredSpace(design, constraint)
    designs = feasible_designs(space, 40, np.random.default_rng(0))
    assert len(designs) >= 10
    assert all(map(space.allows, [space.example, *designs]))
    assert all(len({each[name] for each in designs}) > 1 for name in design)


def test_a_constraint_that_nothing_satisfies_is_named():
    with pytest.raises(boxlab.InputError, match="satisfies `constraint`"):
        DeclaredSpace(PARTS, lambda a, b, c: a + b + c == 4).sample(np.random.default_rng(0))


def test_an_ascent_crosses_many_decades():
    def objective(x):
        logs = np.log((x + 1e-30) / [3e-6, 2e3])
        return 50 - np.sum(logs**2, axis=1), -2 * logs / (x + 1e-30)

    space = DeclaredSpace({"dose": (0, 1e3), "time": (0, 1e6)})
    (found,) = ascend(space, objective, [{"dose": 500.0, "time": 0.01}])
    assert found == pytest.approx({"dose": 3e-6, "time": 2e3}, rel=0.02)
