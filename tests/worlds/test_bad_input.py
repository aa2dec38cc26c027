import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from world_names import WORLD_NAMES, slow_but_for_two

import boxlab

WHEEL = "prizes: [10, 50, 90],\nprobs: {},\nwin: {}"
DILEMMA = "Group 1: [{}]\nGroup 2: [cat]\nIntervention: {}"


@pytest.mark.parametrize(
    ("name", "design", "correction"),
    [
        ("death_process", "nan", "not a finite number"),
        ("death_process", float("nan"), "not a finite number"),
        ("death_process", "0", "strictly between 0 and 2"),
        ("death_process", 2, "strictly between 0 and 2"),
        ("death_process", True, "not a number"),
        ("death_process", "I would try a small time", "'I' is not a finite number"),
        ("death_process", "__import__('os')", "not a finite number"),
        ("death_process", "1,5", "one number, not 2"),
        ("death_process", "1 " * 20_000, "longer than"),
        ("death_process", 10**5000, "usable size"),
        ("dugongs", "5.01", "from 0 to 5"),
        ("irt", "[-1, 0]", "Number 1 of the input must be a whole number from 0 to 5"),
        ("irt", "[0, 6]", "Number 2"),
        ("irt", "[0.5, 1]", "whole number"),
        ("survival", "100", "from 0 to 99"),
        ("rat_tumor", "-3", "from 0 to 100"),
        ("location_finding", "[0, inf]", "not a finite number"),
        ("location_finding", "[1]", "2 numbers, not 1"),
        ("hyperbolic_temporal_discount", "[-5, 10, 3]", "negative"),
        ("hyperbolic_temporal_discount", "[20, 10, 3]", "not be above the second"),
        ("hyperbolic_temporal_discount", "[5, 10, 0.9]", "at least 1"),
        ("hyperbolic_temporal_discount", "[five, 10, 1]", "'five'"),
        ("emotion", WHEEL.format("[-0.1, 0.6, 0.5]", 0), "none negative"),
        ("emotion", WHEEL.format("[0.3, 0.3, 0.3]", 0), "add up to 1"),
        ("emotion", WHEEL.format("[0.7, 0.2, 0.1]", -1), "0, 1 or 2"),
        ("morals", DILEMMA.format("femail_doctor", "stay"), "Did you mean 'female_doctor'"),
        ("morals", DILEMMA.format("", "stay"), "at least one character"),
        ("morals", DILEMMA.format("boy", "brake"), "swerve or stay"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "value",
)
def test_an_invalid_design_gets_a_correction(name, design, correction):
    env = boxlab.make(name)
    message, is_done = env.run_experiment(design)
    assert not is_done
    assert correction in message
    assert env.observations == []


@pytest.mark.parametrize(
    ("name", "design", "parsed"),
    [
        ("death_process", " [0.5]\n", 0.5),
        ("death_process", np.float32(0.5), 0.5),
        ("dugongs", "5", 5.0),
        ("irt", np.array([2, 3]), [2, 3]),
        ("irt", {"question": 3, "student": 2}, [2, 3]),
        ("location_finding", "(−7.5, 1e2)", [-7.5, 100.0]),
        ("hyperbolic_temporal_discount", "[10.9, 5000, 900.5]", [10, 5000, 900]),
        (
            "emotion",
            WHEEL.format("[0.7, 0.2, 0.1]", 2),
            {"prizes": [10, 50, 90], "probs": [0.7, 0.2, 0.1], "win": 2},
        ),
        (
            "morals",
            DILEMMA.format("'Boy', boy", "Swerve"),
            {"group1": ["boy", "boy"], "group2": ["cat"], "intervention": "swerve"},
        ),
    ],
)
def test_designs_as_people_write_them(name, design, parsed):
    assert boxlab.make(name).validate_input(design) == parsed


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=8,
)


@pytest.mark.parametrize("name", slow_but_for_two(WORLD_NAMES))
def test_no_design_raises(name):
    env = boxlab.make(name)
    example = env.space.format(env.space.example)
    edited = st.builds(
        lambda at, text: example[:at] + text + example[at + 1 :],
        st.integers(0, len(example)),
        st.text("0123456789-.e[],: ", max_size=4),
    )

    @given(ANYTHING | edited)
    def check(design):
        result, is_done = env.run_experiment(design)
        assert is_done or "Example input" in result

    check()


@pytest.mark.parametrize(
    ("name", "design", "outcome"),
    slow_but_for_two(
        [
            ("death_process", 1.0, 51),
            ("death_process", 1.0, -1),
            ("death_process", 1.0, 2.5),
            ("death_process", 1.0, float("nan")),
            ("death_process", 1.0, "many"),
            ("dugongs", 1.0, -0.2),
            ("dugongs", 1.0, 1e30),
            ("rat_tumor", 10, 11),
            ("hyperbolic_temporal_discount", [5, 10, 20], 2),
        ]
    ),
)
def test_an_impossible_observation_is_refused_and_changes_nothing(name, design, outcome):
    env = boxlab.make(name)
    env.run_experiment(design)
    before = boxlab.eig(env, [design]).value
    with pytest.raises(boxlab.ImpossibleObservation, match=r"Impossible observation .* at .* = "):
        env.record(design, outcome)
    assert len(env.observations) == 1
    assert boxlab.eig(env, [design]).value == before


def test_a_fixed_outcome_cannot_change():
    env = boxlab.make("irt")
    outcome, _ = env.run_experiment([2, 2])
    with pytest.raises(boxlab.ImpossibleObservation, match="fixed outcome"):
        env.record([2, 2], 1 - outcome)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: boxlab.make("dugong"), "Did you mean 'dugongs'"),
        (lambda: boxlab.make("hyperbolic"), "Did you mean 'hyperbolic_temporal_discount'"),
        (lambda: boxlab.make("death_process", sigam=2), "Did you mean 'sigma'"),
        (lambda: boxlab.make("death_process", n=2), "Did you mean 'N'"),
        (lambda: boxlab.make("death_process", N=-2), "N=-2 is not valid"),
        (lambda: boxlab.make("death_process", mu=float("nan")), "mu=nan is not valid"),
        (lambda: boxlab.make("irt", mode="4pl"), "'1pl', '2pl' or '3pl'"),
        (lambda: boxlab.make("dugongs", upper_limit=0), "above lower_limit"),
        (lambda: boxlab.make("dugongs", seed=-1), "A seed is a whole number"),
        (lambda: boxlab.eig(boxlab.make("death_process"), [1], "infect"), "mean 'infection'"),
        (lambda: boxlab.eig(boxlab.make("death_process"), [3]), "strictly between"),
    ],
)
def test_a_wrong_name_or_value_is_named(call, message):
    with pytest.raises(boxlab.InputError, match=message):
        call()
