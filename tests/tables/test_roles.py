"""Groups, times, offsets, events, censored cells and gaps."""

import numpy as np
import pandas as pd
import pytest

from boxlab.core.data import Column
from boxlab.data.dataset import admitting, as_noted, encode_inputs, encode_like, to_dataset
from boxlab.data.frames import as_table
from boxlab.data.roles import Roles
from boxlab.discovery import script, values
from boxlab.errors import InputError
from boxlab.process.wire import pack, unpack

ROWS = 24
STEPS = np.arange(ROWS)
X, Y = np.cos(STEPS).round(3), (5 + np.sin(STEPS**2)).round(3)
DATES = pd.date_range("2020-01-01", periods=ROWS, freq="7D")


def table(**columns):
    """Short columns are repeated."""
    filled = {name: np.resize(np.array(cells, object), ROWS) for name, cells in columns.items()}
    return as_table(pd.DataFrame({"x": X, "y": Y} | filled), summaries=True)


def column_of(name, cells, **options):
    found = to_dataset(table(**{name: list(cells)}), "y", **options)
    return next((each for each in found.data.inputs if each.name == name), None)


@pytest.mark.parametrize("name", ["Subject", "id", "patient_no", "PlotID", "Run", "batch"])
@pytest.mark.parametrize("labels", [[308, 309, 330, 1000], ["a", "b", "c", "d"]])
def test_an_identifier_is_a_group(name, labels):
    assert column_of(name, labels) == Column(
        name, "category", levels=tuple(map(str, labels)), role="group"
    )


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("dose", np.repeat([1, 2, 3, 4], 6)),
        ("year", np.repeat([2001, 2002, 2003, 2004], 6)),
        ("patients", [3, 8, 5, 9]),
        ("acid", [3, 8, 5, 9]),
        ("run1", [3, 8, 5, 9]),
        ("plot (ha)", [3, 8, 5, 9]),
        ("run", [0.5, 1.5, 2.5]),
        ("hospital", [0] * 9 + [1, 2, 5]),
        ("Time", [0, 1, 2, 4, 8, 12]),
        ("Time", (1.3**STEPS).round(2)),
        ("reaction_time", STEPS),
        ("birth date", DATES),
        ("date", DATES[:6]),
    ],
)
def test_a_magnitude_has_no_role(name, cells):
    column = column_of(name, cells)
    assert (column.role, column.levels) == ("", ())


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Year", [year for year in range(1990, 2020) if year % 5]),
        ("time", (1949 + STEPS / 12).round(3)),
        ("week_no", STEPS[::-1]),
        ("sampled", pd.Timestamp("2020-01-01") + pd.to_timedelta(STEPS**2, "D")),
    ],
)
def test_a_series_has_a_time(name, cells):
    assert column_of(name, cells).role == "time"
    assert f'--kind "{name}=real"' in to_dataset(table(**{name: list(cells)}), "y").notes[0]
    assert column_of(name, cells, kinds={name: "real"}).role == ""


def test_numbered_labels_lose_the_decimal_that_pandas_gives_beside_a_gap():
    assert column_of("inst", ["3.0", "22.0", "", "1.0"]).levels == ("1", "3", "22")


def test_named_roles_join_the_inputs_and_only_they_cost_rows():
    rows = table(g=[1, 2, None], t=[*STEPS[1:] % 7, None], n=[None, *STEPS[1:]], z=[1.5, None, 2])
    found = to_dataset(rows, "y", ["z"], roles=Roles(["G"], "t", "n"))
    assert [(each.name, each.role) for each in found.data.inputs] == [
        *(("z", ""), ("g", "group"), ("t", "time"), ("n", "offset"))
    ]
    assert found.lines_left_out == [1, 24]
    assert found.notes[-1] == "Kept the rows with gaps: 8 in 'z', 7 in 'g'."
    np.testing.assert_array_equal(found.data.x[:2], [[np.nan, 1, 2, 1], [2, np.nan, 3, 2]])


def test_a_new_subject_is_kept_but_a_mistyped_label_is_not_predicted():
    training = to_dataset(table(id=[1, 2, 3], arm=["a", "b"]), "y")
    later = table(id=[3, 4], arm=["b", None], x=[None])
    right = np.resize([[np.nan, 2, 1], [np.nan] * 3], (ROWS, 3))
    np.testing.assert_array_equal(encode_like(later, training.data).data.x, right)
    np.testing.assert_array_equal(encode_inputs(later, training), right)
    with pytest.raises(InputError, match="line 2: 'c' in column 'arm' is a label that"):
        encode_inputs(table(id=[1], arm=["a", "c"]), training)


@pytest.mark.parametrize(
    ("option", "event", "censored"),
    [
        ("status", [1], [0]),
        ("status", [2], [1]),
        ("status", [True], [False]),
        ("status", ["Yes"], ["no"]),
        ("status", ["dead"], ["moved"]),
        ("status", ["healed"], ["censored"]),
        ("status=0", [0], [1]),
        ("Status=2", [2], [0, 1]),
        ("status=1, 2", [1, 2], [0]),
    ],
)
def test_an_event_column_censors_the_other_rows(option, event, censored):
    rows = table(status=[*event, *censored], y=STEPS + 1)
    found = to_dataset(rows, "y", roles=Roles(event=option))
    sides = np.resize([0] * len(event) + [1] * len(censored), ROWS)
    assert found.data.censored[:, 0].tolist() == sides.tolist()
    assert (found.data.outcomes, len(found.data.inputs)) == ((Column("y"),), 1)
    assert f"{str(event[-1]).lower()} in 'status' as an event" in found.notes[0]
    # Alone, held-out rows that are all 1 would be read as events.
    later = encode_like(table(status=censored), found.data, found.units)
    assert later.data.censored.all()


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({}, Roles(["z"]), "Unknown column 'z'"),
        ({}, Roles(event="z=1"), "Unknown column 'z'"),
        ({}, Roles(time="y"), "both the target and the time"),
        ({}, Roles(event="y"), "both the target and the event"),
        ({"z": [1, 2]}, Roles(["z"], offset="z"), "both the group and the offset"),
        ({"z": [1, 2]}, Roles(time="z", event="z"), "both the event column and the time"),
        ({}, Roles(["x"]), "No two rows share"),
        ({"z": [3]}, Roles(time="z"), "never changes"),
        ({"z": [3, 0]}, Roles(offset="z"), "line 2: '0' in column 'z' is not above 0"),
        ({"log_n": [3, 4]}, Roles(offset="log_n"), "already a logarithm"),
        ({"z": np.log(STEPS + 7)}, Roles(offset="z"), "already a logarithm"),
        ({"z": np.log(Y / 5)}, Roles(offset="z"), "already a logarithm"),
        ({"z": np.log(9 + X).round(2), "n": 9 + X}, Roles(offset="z"), "a logarithm, of 'n'"),
        ({"z": [1, 2], "y": ["a", "b"]}, Roles(offset="z"), "'y' is neither"),
        ({"z": [0, 1, 2]}, Roles(event="z"), 'holds 0, 1, 2, .* --event "z=2"'),
        ({"z": ["a", "b"]}, Roles(event="z"), "does not show what marks an event"),
        ({"censored": [0, 1]}, Roles(event="censored"), "does not show what marks an event"),
        ({"z": [0]}, Roles(event="z"), "no row has an event"),
        ({"z": [0, 1]}, Roles(event="z=dead"), "No row has 'dead'"),
        ({"z": [1, 0], "y": [">3", *Y]}, Roles(event="z"), "line 1: '>3' .* contradicts 'z'"),
        ({"y": ["<1", "<2"]}, Roles(), "censored in every row"),
        ({"y": ["<1", "ND", *Y]}, Roles(), "line 2: 'ND' .* gives no limit"),
    ],
)
def test_mistakes(columns, roles, message):
    with pytest.raises(InputError, match=message):
        to_dataset(table(**columns), "y", roles=roles)


def test_an_event_belongs_to_one_target():
    with pytest.raises(InputError, match="one target, but there are 2"):
        to_dataset(table(z=[0, 1], w=X**2), ["y", "w"], roles=Roles(event="z"))


def test_rare_events_beside_an_offset_are_counts():
    data = to_dataset(table(n=Y, y=[0, 0, 1]), "y", roles=Roles(offset="n")).data
    assert data.outcomes == (Column("y", "count", 0),)


def test_a_likely_status_is_pointed_out_and_left_out():
    rows = table(time=(100 * Y).round(), status=[1, 2], marital_status=[1, 2, 2])
    found = to_dataset(rows, "time")
    assert [each.name for each in found.data.inputs] == ["x", "y", "marital_status"]
    assert '--event "status"' in found.notes[0]
    named = to_dataset(rows, "time", ["status"])
    assert (named.data.inputs[0].name, "--event" in named.notes[0]) == ("status", True)
    assert to_dataset(rows, "y").notes == []


def test_cells_beyond_a_limit_are_censored():
    data = to_dataset(table(y=["<5", "7", "≥ 100", "12"]), "y").data
    assert (data.outcomes, data.y[:4, 0].tolist()) == ((Column("y"),), [5, 7, 100, 12])
    assert data.censored[:4, 0].tolist() == [-1, 0, 1, 0]
    counts = to_dataset(table(y=STEPS), "y")
    later = encode_like(table(y=[">30", 4]), counts.data)
    assert admitting(counts, later).data.outcomes == (Column("y"),)


def test_the_folder_and_the_wire_carry_it_all(tmp_path):
    when = list(DATES + pd.to_timedelta(STEPS * 1234.567, "s"))
    rows = table(when=when, id=["=a", "b", None, "c"], n=[1, None, 3], status=[2, 1, 2, 2, 1])
    found = to_dataset(rows, "y", roles=Roles(event="status"))
    data, right = found.data, values.table(found.data)
    assert right["y censored"][:5].tolist() == [0, 1, 0, 0, 1]
    text = script.model_script("def build(data): ...", data, 0, units=found.units)
    (tmp_path / script.DATA).write_bytes(script.cleaned_table(data))
    names = {"__name__": "model", "__file__": str(tmp_path / script.SCRIPT)}
    exec(text.replace("import pymc as pm", ""), names)
    np.testing.assert_equal(names["read_data"](), right)
    assert names["design"]["id"] == ["=a", "b", "c"]
    assert names["design"]["when"][0] > right["when"].max()

    cleaned = as_table(tmp_path / script.DATA)
    for again in (unpack(pack(data)), encode_like(cleaned, data, found.units).data):
        assert again.inputs == data.inputs
        np.testing.assert_equal(values.table(again), right)
    for each in (rows, cleaned):
        plain = as_noted(each, names["notation"])
        for name in ("when", "y", "y censored"):
            assert plain.numbers(name).tolist() == right[name].tolist()
