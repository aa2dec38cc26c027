import numpy as np
import pytest

from boxlab.core.data import Column
from boxlab.data.columns import split_kind
from boxlab.data.dataset import admitting, encode_like, to_dataset
from boxlab.data.reader import read_table
from boxlab.errors import InputError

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
        ("at", "9:30 9:30 9:30 14:00 14:00 14:00", "times"),
        ("patient", "11 12 13 14 15 16", "identifier"),
    ],
)
def test_useless_columns_are_left_out_with_the_reason(table, name, cells, reason):
    encoded = to_dataset(table(**{name: cells}, x=X, y=Y), "y")
    assert [column.name for column in encoded.data.inputs] == ["x"]
    assert len(encoded.data) == 6
    (note,) = encoded.notes
    assert repr(name) in note
    assert reason in note


def test_rows_with_no_target_are_counted_and_take_their_levels_with_them(table):
    encoded = to_dataset(table(g="a b b c c b c", x=f"1 {X}", y=f"NA {Y}"), "y")
    assert encoded.lines_left_out == [2]
    assert encoded.notes == ["Left out 1 row with no 'y' (line 2)."]
    assert encoded.data.inputs[0].levels == ("b", "c")
    assert encoded.data.x[:, 0].tolist() == [0, 0, 1, 1, 0, 1]


def test_a_typo_does_not_make_a_category(table):
    mistyped = table(dose="1 1 2 2 2 1O", x=X, y=Y)
    with pytest.raises(InputError, match=r"line 7: '1O' in column 'dose' .* --category"):
        to_dataset(mistyped, "y")
    as_labels = to_dataset(mistyped, "y", kinds={"dose": "category"})
    assert as_labels.data.inputs[0].levels == ("1", "1O", "2")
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
    np.testing.assert_array_equal(test.data.x, [[2, 1], [np.nan, 2], [1, 9]])
    assert test.data.y.tolist() == [[1], [2], [3]]
    assert test.notes == [
        "Kept the rows with a 'g' that the training rows lack (1), and took it as a gap.",
        "'x' is outside its training range in 1 row.",
    ]
    with pytest.raises(InputError, match="No row can be scored"):
        encode_like(table(g="new", x="1", y="1"), training)


@pytest.mark.parametrize(("held_out", "kind"), [("4", "count"), ("4.5", "real")])
def test_a_held_out_fraction_shows_that_the_outcome_is_no_count(table, held_out, kind):
    training = to_dataset(table(x=X, y="1 2 3 5 8 13"), "y")
    test = encode_like(table(x="1", y=held_out), training.data)
    assert admitting(training, test).data.outcomes[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "kind", "outcome", "codes"),
    [
        ("3 0 1 2 3 4", "real", Column("y"), [3, 0, 1]),
        ("0 1 0 1 1 0", "count", Column("y", "count", 0), [0, 1, 0]),
        ("4 1 2 2 1 4", "ordinal", Column("y", "count", 1, 4, ("1", "2", "3", "4")), [4, 1, 2]),
        ("50 5 20 5 5 5", "ordinal", Column("y", "count", 0, 2, ("5", "20", "50")), [2, 0, 1]),
        (
            "top LOW mid low low top",
            "ordinal: low, mid, top",
            Column("y", "count", 0, 2, ("low", "mid", "top")),
            [2, 0, 1],
        ),
        ("b a b a a a", "binary:b,a", Column("y", "binary", 0, 1, ("b", "a")), [0, 1, 0]),
    ],
)
def test_a_declared_kind_overrules_the_guess(table, cells, kind, outcome, codes):
    data = to_dataset(table(x=X, y=cells), "y", kinds={"Y": kind}).data
    assert (data.outcomes, data.y[:3, 0].tolist()) == ((outcome,), codes)
    assert encode_like(table(x=X, y=cells), data).data.y.tolist() == data.y.tolist()


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (Y, "count", "line 2: '1.5' in column 'y' is no count"),
        (Y, "binary", "6 different values"),
        (Y, "reel", "Did you mean 'real'"),
        (Y, "real:a,b", "Only ordinal and binary"),
        ("a b c a b c", "real", "'a' in column 'y' is not a number"),
        ("a b c a b c", "ordinal", "give their order"),
        ("a b c a b c", "ordinal:a,b", "line 4: 'c' in column 'y' is not among a, b"),
        ("a b c a b c", "ordinal:a,b,c,a", "comes twice"),
    ],
)
def test_a_kind_that_the_values_contradict_is_refused(table, cells, kind, message):
    with pytest.raises(InputError, match=message):
        to_dataset(table(x=X, y=cells), "y", kinds={"y": kind})


def test_held_out_values_do_not_overrule_a_declared_kind(table):
    training = to_dataset(table(x=X, y="1 2 3 5 8 13"), "y", kinds={"y": "count"})
    with pytest.raises(InputError, match=r"line 3: the count column 'y' cannot be 4\.5"):
        admitting(training, encode_like(table(x="1 2", y="4 4.5"), training.data))


def test_numbered_groups_keep_their_order_and_survive_pandas(table):
    training = to_dataset(table(g="10 2 1 10 2 1", y=Y), "y", kinds={"g": "category"}).data
    assert training.inputs[0].levels == ("1", "2", "10")
    assert encode_like(table(g="10.0 2.0", y="1 2"), training).data.x.tolist() == [[2], [1]]


def test_several_targets_share_their_complete_rows(table):
    encoded = to_dataset(table(x=X, n="3 1 NA 1 5 9", y=Y), ["y", "n"])
    assert encoded.data.outcomes == (Column("y"), Column("n", "count", 0))
    assert (encoded.data.y[2].tolist(), encoded.lines_left_out) == ([4, 1], [4])


def test_names_and_labels_may_hold_an_equals_sign():
    assert split_kind("p=x=ordinal:<=5,>5") == ("p=x", "ordinal:<=5,>5")
