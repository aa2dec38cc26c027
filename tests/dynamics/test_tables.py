"""Tables as people have them give the clean table's runs, or a message."""

import numpy as np
import pandas as pd
import pytest
from courses import courses_of, frame, predation

from boxlab.data.courses import courses_like
from boxlab.data.frames import as_table
from boxlab.errors import InputError

CLEAN = frame(predation, [[5, 2], [9, 5], [4, 4]], np.arange(8.0))
ONE = CLEAN[CLEAN.run == 0].drop(columns="run")


def arrays(found):
    runs = sorted(found.courses.runs, key=lambda run: run.label)
    return [(run.times.tolist(), run.values.tolist(), run.schedule.tolist()) for run in runs]


def test_the_order_of_rows_does_not_matter():
    assert arrays(courses_of(CLEAN.sample(frac=1, random_state=0), "xy")) == arrays(
        courses_of(CLEAN, "xy")
    )


@pytest.mark.parametrize(
    "labels", [{"run": CLEAN.run}, {"flask": CLEAN.run.map(dict(enumerate("abc")))}]
)
def test_runs_are_seen_unasked(labels):
    found = courses_of(CLEAN.drop(columns="run").assign(**labels), "xy", groups=[])
    assert arrays(found) == arrays(courses_of(CLEAN, "xy"))
    assert any("as the runs" in note for note in found.notes)


def test_repeated_times_beside_a_number_are_asked_about():
    with pytest.raises(InputError, match='give --group "heat"'):
        courses_of(CLEAN.drop(columns="run").assign(heat=20 + 5 * CLEAN.run), "xy")


def test_a_group_may_be_an_input_too():
    found = courses_of(
        CLEAN.drop(columns="run").assign(heat=20 + 5 * CLEAN.run),
        "xy",
        groups=["heat"],
        inputs=["heat"],
    )
    assert [run.schedule.tolist() for run in found.courses.runs] == [
        [[0, heat, 0]] for heat in (20, 25, 30)
    ]


def test_repeated_times_are_replicates():
    found = courses_of(pd.concat([ONE, ONE.assign(x=ONE.x * 1.01)]), "xy")
    assert found.courses.times.tolist() == np.repeat(ONE.t, 2).tolist()
    assert any("replicate" in note for note in found.notes)


def test_dates_are_days():
    found = courses_of(ONE.assign(t=pd.date_range("2024-02-25", periods=8, freq="2D")), "xy")
    assert np.diff(found.courses.times).tolist() == [2] * 7
    assert any(note.startswith("Rates are for each day") for note in found.notes)


def test_a_run_with_one_point_is_left_out_unless_its_start_is_known():
    table = pd.concat([CLEAN, pd.DataFrame({"x": [1.0], "y": [2.0], "t": [3.0], "run": [7]})])
    found = courses_of(table, "xy")
    assert arrays(found) == arrays(courses_of(CLEAN, "xy"))
    assert any("of the run '7', which shows no change" in note for note in found.notes)
    last = courses_of(table, "xy", starts={"x": 5, "y": 2}).courses.runs[-1]
    assert (last.begin, last.times.tolist(), last.start.tolist()) == (0, [3], [5, 2])


@pytest.mark.parametrize(("level", "inputs"), [(3.0, []), (CLEAN.run + 1.5, ["y"])])
def test_a_state_that_never_changes_has_no_rate(level, inputs):
    found = courses_of(CLEAN.assign(y=level), "xy")
    assert (found.still, [c.name for c in found.courses.inputs]) == (["y"], inputs)


@pytest.mark.parametrize(
    ("name", "cells", "at", "expected"),
    [
        ("pump", [0, 0, 2, 2, 2, 0, 0, 0], [1.9, 2, 4.9, 5], [0, 2, 2, 0]),
        ("pump", [1, None, None, 4, None, None, None, None], [2.9, 3, 9], [1, 4, 4]),
        ("heat", [0, 1, 4, 9, 16, 25, 36, 49], [0.5, 2.5, 9], [0.5, 6.5, 49]),
        ("light", [*["off"] * 4, *["on"] * 4], [3.5, 4], [0, 1]),
    ],
)
def test_an_input_is_held_or_interpolated(name, cells, at, expected):
    (run,) = courses_of(ONE.assign(**{name: cells}), "xy", inputs=[name]).courses.runs
    assert run.inputs_at(np.array(at, float))[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(("name", "layout"), [("Dose", {}), ("feed", {"pulses": ["feed"]})])
def test_amounts_are_given_whole_even_in_rows_with_no_reading(name, layout):
    given = pd.DataFrame({"t": [0.0, 2.5], name: [10, 4]})
    (run,) = courses_of(pd.concat([ONE, given]), "xy", **layout).courses.runs
    amounts = run.schedule[:-1, 1] * np.diff(run.schedule[:, 0])
    assert (run.schedule[::2, 0].tolist(), run.times.tolist()) == ([0, 2.5], ONE.t.tolist())
    assert amounts == pytest.approx([10, 0, 4])


def test_later_rows_go_on_from_the_fitted_inputs():
    training = courses_of(ONE.assign(pump=[0, 0, 2, 2, 2, 0, 0, 1]), "xy")
    later, order = courses_like(as_table(pd.DataFrame({"t": [12, 9], "pump": [0, 5]})), training)
    assert later.courses.runs[0].inputs_at(np.array([3, 8, 10, 13]))[:, 0].tolist() == [2, 1, 5, 0]
    assert later.courses.times[order].tolist() == [12, 9]


@pytest.mark.parametrize(
    ("table", "layout", "message"),
    [
        (ONE.assign(x=1, y=2), {}, "No state changes"),
        (ONE.assign(t=1), {}, "under two times"),
        (ONE[:4], {}, "at least 5"),
        (ONE.assign(x=["<1", *ONE.x[1:]]), {}, "censored"),
        (ONE.assign(x=list("abcdefgh")), {}, "number"),
        (ONE, {"hidden": ["t"]}, "no column has"),
        (ONE, {"inputs": ["x"]}, "both a target and an input"),
        (ONE, {"starts": {"q": 1}}, "no target or hidden state"),
        (ONE.assign(x0=np.arange(8)), {"starts": {"x": "x0"}}, "must have one value"),
        (ONE, {"hidden": list("abcd")}, "at most 3"),
    ],
)
def test_a_table_that_cannot_serve_is_refused_with_the_cause(table, layout, message):
    with pytest.raises(InputError, match=message):
        courses_of(table, "xy", **layout)


def test_the_fourth_of_even_times_is_not_taken_for_a_total():
    times = np.r_[np.linspace(0, 5, 16), np.linspace(0, 3, 8)]
    x = np.r_[2 * np.exp(-times[:16]), 12 - times[16:]] + np.random.default_rng(1).normal(
        0, 0.02, 24
    )
    table = pd.DataFrame({"run": ["first"] * 16 + ["second"] * 8, "t": times, "x": x})
    assert courses_of(table, "x").courses.counts.tolist() == [24]


def amounts(run):
    given = run.schedule[:-1, 1] * np.diff(run.schedule[:, 0])
    return dict(zip(run.schedule[:-1, 0][given > 0], given[given > 0].round(6), strict=True))


def test_given_starts_hold_at_0_however_late_the_readings_are():
    training = courses_of(
        CLEAN.assign(t=CLEAN.t + 8 * CLEAN.run + 1), "xy", starts={"x": 5, "y": 2}
    )
    later = courses_like(as_table(pd.DataFrame({"t": [8, 12], "run": "new"})), training)[0]
    assert {run.begin for run in (*training.courses.runs, *later.courses.runs)} == {0}
    with pytest.raises(InputError, match="before its run began, at 0"):
        courses_of(ONE.assign(t=ONE.t - 1), "xy", starts={"x": 5})
    assert (
        courses_of(ONE.assign(t=ONE.t + 1990), "xy", starts={"x": 5}).courses.runs[0].begin == 1990
    )


def test_a_state_that_is_read_once_in_each_run_still_changes():
    table = pd.DataFrame(
        {"run": range(6), "t": [1, 2, 3, 4, 5, 6], "x": [0.9, 1.6, 2.2, 2.6, 2.9, 3.0]}
    )
    found = courses_of(table, "x", starts={"x": 0})
    assert (found.still, len(found.courses.runs)) == ([], 6)


@pytest.mark.parametrize(
    ("given", "layout", "expected"),
    [
        ({"t": [-48, -24, -1], "amt": 100, "EVID": 1}, {}, {-48: 100, -24: 100, -1: 100}),
        ({"t": [-48, -24], "dose": 100}, {}, {-48: 100, -24: 100}),
        ({"t": [2, 2], "shot": [100, 50]}, {"pulses": ["shot"]}, {2: 150}),
    ],
)
def test_doses_in_rows_of_their_own_are_amounts(given, layout, expected):
    found = courses_of(pd.concat([pd.DataFrame(given), ONE]).fillna({"EVID": 0}), "xy", **layout)
    assert (amounts(found.courses.runs[0]), len(found.courses.inputs)) == (expected, 1)


def test_an_amount_in_every_row_is_given_every_time():
    (run,) = courses_of(ONE.assign(feed=2), "xy", pulses=["feed"]).courses.runs
    assert amounts(run) == dict.fromkeys(range(8), 2)


def test_later_rows_may_add_a_dose_but_not_change_one():
    training = courses_of(ONE.assign(dose=[10, 0, 0, 5, 0, 0, 0, 0]), "xy")

    def later(**cells):
        return courses_like(as_table(pd.DataFrame(cells)), training)[0].courses.runs[0]

    assert amounts(later(t=[3, 7, 9], dose=[5, 8, 0])) == {0: 10, 3: 5, 7: 8}
    with pytest.raises(InputError, match="is not this run's"):
        later(t=[0, 2], dose=[50, 0])
    fresh = later(t=[0, 2], dose=[50, 0], x=[1, None], y=[2, None])
    assert (fresh.label, amounts(fresh)) == ("new", {0: 50})


@pytest.mark.parametrize("column", [{"x_sd": np.arange(8.0) ** 2}, {"twice": 2 * ONE.x}])
def test_a_column_that_describes_the_readings_is_no_input(column):
    assert courses_of(ONE.assign(**column), "xy").courses.inputs == ()


def test_ponds_that_are_read_in_turn_are_runs():
    table = CLEAN.assign(t=CLEAN.t + CLEAN.run / 10, pond=CLEAN.run.map(dict(enumerate("abc"))))
    assert len(courses_of(table.drop(columns="run"), "xy").courses.runs) == 3


@pytest.mark.parametrize(
    ("cells", "layout", "message"),
    [
        ({"drip": [None] * 4 + [5, 5, 0, 0]}, {"inputs": ["drip"]}, "If it is off, write 0"),
        ({"drip": [5, 5] + [None] * 6}, {"inputs": ["drip"]}, "write 0"),
        ({"shot": ["given", "skipped"] * 4}, {"pulses": ["shot"]}, "an amount is a number"),
        ({"dose": [9, 0, 0, 9, 0, 0, 9, 0]}, {"starts": {"x": "dose"}}, "use --pulse"),
        ({"t": [f"8:{minute}0" for minute in range(6)] + ["9:00", "9:10"]}, {}, "as numbers"),
    ],
)
def test_a_doubtful_input_is_asked_about(cells, layout, message):
    with pytest.raises(InputError, match=message):
        courses_of(ONE.assign(**cells), "xy", **layout)
