"""Cells and columns that could be taken for something else."""

import pandas as pd
import pytest

from boxlab.data.dataset import admitting, encode_like, to_dataset
from boxlab.data.frames import as_table
from boxlab.data.reader import read_table
from boxlab.data.table import same_unit
from boxlab.errors import InputError

DOSE = [0.5, 3, 1.5, 8, 2.5, 13]
Y = [1.7, 2.5, 2.1, 4.4, 4.5, 7.3]


@pytest.fixture
def table(tmp_path):
    def table(header, *columns, separator=","):
        rows = [separator.join(map(str, row)) for row in zip(*columns, strict=True)]
        (tmp_path / "table.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return read_table(tmp_path / "table.csv")

    return table


@pytest.mark.parametrize("separator", ["\t", ";", ",", " "])
@pytest.mark.parametrize("first", [range(1, 7), "abcdef"], ids=["numbers", "text"])
def test_an_unnamed_last_column_does_not_move_the_names(table, separator, first):
    with pytest.raises(InputError, match=r"Line 2 has 3 cells.* header on line 1 has 2"):
        table(f"x{separator}y", first, Y, [0, 1] * 3, separator=separator)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("large", ["1.400", "1.437"])
def test_a_point_that_may_mark_thousands_is_refused(table, separator, large):
    found = table(f"x{separator}y", [870, large, 2.125, 640, 3.015, 905], Y, separator=separator)
    with pytest.raises(InputError, match=f"line 3: '{large}' .* could be .* Pass --decimal"):
        found.numbers("x")


@pytest.mark.parametrize("cells", ["1 1.125 2 2.375 3 3.875", "0 1.250 2.500 5.000 10.000 40.000"])
def test_three_decimals_beside_small_whole_numbers_are_decimals(table, cells):
    assert table("x,y", cells.split(), Y).numbers("x").tolist() == list(map(float, cells.split()))


@pytest.mark.parametrize("name", ["Unnamed: 0.2", "Unnamed..0", "...1", "X...1", "X", "level_0"])
def test_row_numbers_under_a_made_up_name_are_no_input(table, name):
    frame = pd.DataFrame({name: range(6), "dose": DOSE, "y": Y})
    for rows in (table(f"{name},dose,y", range(6), DOSE, Y), as_table(frame)):
        assert [column.name for column in to_dataset(rows, "y").data.inputs] == ["dose"]


def test_an_x_of_the_users_own_is_an_input(table):
    assert to_dataset(table("X,Z,y", range(6), DOSE, Y), "y").data.inputs[0].name == "X"
    assert to_dataset(table("X,y", range(6), Y), "y").data.inputs[0].name == "X"


@pytest.mark.parametrize("label", ["Na", "-", "null", "Nan"])
def test_a_label_that_resembles_a_gap_is_a_label(table, label):
    data = to_dataset(table("kind,y", [label, "Mg", "Zn"] * 2, Y), "y").data
    assert [data.inputs[0].levels[int(code)] for code in data.x[:, 0]] == [label, "Mg", "Zn"] * 2


def test_the_same_text_among_numbers_is_a_gap(table):
    x = to_dataset(table("x,y", [*DOSE[:5], "-"], Y), "y").data.x
    assert pd.isna(x[:, 0]).tolist() == [False] * 5 + [True]


def test_times_of_day_are_labels(table):
    data = to_dataset(table("meal,y", ["6am", "2pm", "10pm"] * 2, Y), "y").data
    assert set(data.inputs[0].levels) == {"6am", "2pm", "10pm"}


@pytest.mark.parametrize(
    ("header", "limit"),
    [("x,y", limit) for limit in ["<0.2", "≤0.2", ">90"]]
    + [(header, word) for header in ["x,y", "y,x"] for word in ["< LOQ", "ND", "BLQ"]],
)
def test_a_column_that_is_mostly_beyond_a_limit_is_not_binary(table, header, limit):
    with pytest.raises(InputError, match=f"line 2: '{limit}' in column '{header[0]}'"):
        to_dataset(table(header, [limit] * 4 + [0.3] * 2, Y), "y")


def test_classes_with_bounds_are_labels(table):
    data = to_dataset(table("age,y", ["<18", "18-65", ">65"] * 2, Y), "y").data
    assert set(data.inputs[0].levels) == {"<18", "18-65", ">65"}


def test_held_out_rows_in_another_unit_are_refused(table):
    training = to_dataset(table("dose,y", [f"{dose} mg" for dose in DOSE], Y), "y")
    held_out = encode_like(table("dose (g),y", DOSE, Y), training.data)
    with pytest.raises(InputError, match=r"'dose' is in 'mg' .* but in 'g'"):
        admitting(training, held_out)


@pytest.mark.parametrize("unit", ["eV", "Ω", "N", "g/ha", "Wh", "Pa"])
def test_mega_is_not_milli(unit):
    assert not same_unit(f"M{unit}", f"m{unit}")
    assert same_unit(f"k{unit}", f"K{unit}")
