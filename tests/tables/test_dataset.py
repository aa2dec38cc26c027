import pytest

from boxlab.core.data import Column
from boxlab.errors import InputError
from boxlab.tables.dataset import admitting, encode_like, to_dataset
from boxlab.tables.reader import read_table

X = "0.5 1 1.5 2 2.5 3"
Y = "1.5 2.5 2 4 4.5 7"


@pytest.fixture
def table(tmp_path):
    """A table from columns whose cells are separated by spaces."""

    def table(**columns):
        rows = [columns, *zip(*(cells.split() for cells in columns.values()), strict=True)]
        path = tmp_path / "table.csv"
        path.write_text("\n".join(map(",".join, rows)))
        return read_table(path)

    return table


def test_kinds_of_input(table):
    data = to_dataset(table(x=X, n="3 1 4 1 5 9", on="0 1 0 1 1 0", g="b a c a b c", y=Y), "y").data
    assert data.inputs == (
        Column("x", "real", 0.5, 3),
        Column("n", "count", 1, 9),
        Column("on", "binary", 0, 1),
        Column("g", "category", levels=("a", "b", "c")),
    )
    assert data.x[0].tolist() == [0.5, 3, 0, 1]
    assert data.y[:, 0].tolist() == [1.5, 2.5, 2, 4, 4.5, 7]


@pytest.mark.parametrize(
    ("cells", "outcome", "first"),
    [
        (Y, Column("y"), 1.5),
        ("-1 0 1 2 3 4", Column("y"), -1),
        ("3 0 1 2 3 4", Column("y", "count", 0), 3),
        ("2 1 1 2 1 2", Column("y", "binary", 1, 2), 2),
        ("yes no No YES no yes.", Column("y", "binary", 0, 1, ("no", "yes")), 1),
        ("c a b c a b", Column("y", "category", levels=("a", "b", "c")), 2),
    ],
)
def test_kinds_of_outcome(table, cells, outcome, first):
    data = to_dataset(table(x=X, y=cells), "y").data
    assert (data.outcomes, data.y[0, 0]) == ((outcome,), first)


def test_genotypes_keep_their_case(table):
    (gene,) = to_dataset(table(gene="AA Aa aa AA Aa aa", y=Y), "y").data.inputs
    assert gene.levels == ("AA", "Aa", "aa")


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("who", "a b c d e f", "identifier"),
        ("sample_id", "11 12 13 14 15 16", "identifier"),
        ("lab", "A A A A A A", "never changes"),
        ("ph", "7 7.0 7 NA 7 7", "never changes"),
        ("remark", "NA spilt NA NA NA late", "mostly empty"),
        ("day", "2020-01-01 2020-01-01 2020-01-01 2020-02-01 2020-02-01 2020-02-01", "dates"),
    ],
)
def test_useless_columns_are_left_out_with_the_reason(table, name, cells, reason):
    encoded = to_dataset(table(**{name: cells}, x=X, y=Y), "y")
    assert [column.name for column in encoded.data.inputs] == ["x"]
    assert len(encoded.data) == 6
    (note,) = encoded.notes
    assert repr(name) in note
    assert reason in note


def test_incomplete_rows_are_counted_and_take_their_levels_with_them(table):
    encoded = to_dataset(table(g="a b b c c b c", x=f"NA {X}", y=f"1 {Y}"), "y")
    assert encoded.lines_left_out == [2]
    assert encoded.notes == ["Left out 1 row with no 'x' (line 2)."]
    assert encoded.data.inputs[0].levels == ("b", "c")
    assert encoded.data.x[:, 0].tolist() == [0, 0, 1, 1, 0, 1]


def test_a_typo_does_not_make_a_category(table):
    mistyped = table(dose="1 1 2 2 2 1O", x=X, y=Y)
    with pytest.raises(InputError, match=r"line 7: '1O' in column 'dose' .* --category"):
        to_dataset(mistyped, "y")
    assert to_dataset(mistyped, "y", categories=["dose"]).data.inputs[0].levels == ("1", "1O", "2")
    assert to_dataset(mistyped, "y", inputs=["X"]).data.x.shape == (6, 1)


def test_a_code_for_missing_values_is_pointed_out(table):
    assert "-999" in to_dataset(table(x="1 2 -999 4 5 6", y=Y), "y").notes[0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": X, "y": "1 2 NA NA 5 6"}, r"4 rows to fit.* at least 5.* Left out 2 rows"),
        ({"x": X, "y": "2 2 2 2 2 2"}, "nothing to model"),
        ({"x": X, "y": "a b c d e f"}, "most rows differ"),
        ({"x": "1 1 1 1 1 1", "y": Y}, "No column is left.* never changes"),
    ],
)
def test_tables_that_cannot_be_modelled(table, columns, message):
    with pytest.raises(InputError, match=message):
        to_dataset(table(**columns), "y")


def test_held_out_rows_take_the_training_columns_and_levels(table):
    training = to_dataset(table(g="low low mid mid top top", x=X, y=Y), "y").data
    test = encode_like(table(Y="1 2 3", extra="p q r", X="1 2 9", G="TOP new mid"), training)
    assert test.data.inputs == training.inputs
    assert test.data.x.tolist() == [[2, 1], [1, 9]]
    assert test.data.y.tolist() == [[1], [3]]
    assert test.notes == [
        "Left out 1 row with a 'g' that the training rows lack (line 3).",
        "'x' is outside its training range in 1 row.",
    ]
    with pytest.raises(InputError, match="No row can be scored"):
        encode_like(table(g="new", x="1", y="1"), training)


@pytest.mark.parametrize(("held_out", "kind"), [("4", "count"), ("4.5", "real")])
def test_a_held_out_fraction_shows_that_the_outcome_is_no_count(table, held_out, kind):
    training = to_dataset(table(x=X, y="1 2 3 5 8 13"), "y")
    test = encode_like(table(x="1", y=held_out), training.data)
    assert admitting(training, test.data).data.outcomes[0].kind == kind
