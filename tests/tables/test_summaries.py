import itertools

import numpy as np
import pandas as pd
import pytest

from boxlab.data.frames import as_table
from boxlab.data.reader import read_table
from boxlab.errors import InputError

DATA = pd.DataFrame(
    {
        "depth": [1.5, 3.2, 4.1, 7.7, 9.3, 12.6, 15.2, 18.9, 23.4],
        "mass": [20.31, 17.82, 31.57, 26.04, 41.19, 38.73, 55.46, 49.95, 67.28],
    }
)
LABELS = {
    "numbered": [f"core {i}" for i in range(1, 10)],
    "groups": ["clay"] * 3 + ["silt"] * 3 + ["sand"] * 3,
    "names": ["Oslo", "Lima", "Kyiv", "Bern", "Graz", "Pune", "Cork", "Baku", "Riga"],
    "none": None,
}


def rows_of(data, **statistics):
    """Rows of statistics as pandas computes them, each under its label."""
    rows = data[["depth", "mass"]].agg(list(statistics.values())).round(2)
    return rows.assign(site=list(statistics))[list(data)]


def thirds(data):
    return data[:3], data[3:6], data[6:]


def cv(column):
    return 100 * column.std() / column.mean()


LAYOUTS = {
    "total": lambda d: [d, rows_of(d, Итого="sum")],
    "total without a label": lambda d: [d, rows_of(d, **{"": "sum"})],
    "total on top": lambda d: [rows_of(d, Yhteensä="sum"), d],
    "total sorted into the middle": lambda d: [d[:4], rows_of(d, Kaikki="sum"), d[4:]],
    "mean": lambda d: [d, rows_of(d, 平均="mean")],
    "mean, sd and cv": lambda d: [d, rows_of(d, Media="mean", DE="std", CV=cv)],
    "count first": lambda d: [d, rows_of(d, n="count", Snitt="mean", Fel="sem")],
    "statistics on top": lambda d: [rows_of(d, Media="mean", DE="std"), d],
    "describe": lambda d: [d, d.describe().round(2).reset_index(names="site")[list(d)]],
    "subtotals": lambda d: [p for g in thirds(d) for p in (g, rows_of(g, Razem="sum"))],
    "subtotals and a total": lambda d: [*LAYOUTS["subtotals"](d), rows_of(d, Ogółem="sum")],
    "subtotals on top": lambda d: [p for g in thirds(d) for p in (rows_of(g, Σ="sum"), g)],
    "pivot table": lambda d: [*LAYOUTS["subtotals on top"](d), rows_of(d, Kaikki="sum")],
    "total above subtotals": lambda d: [rows_of(d, Kaikki="sum"), *LAYOUTS["subtotals"](d)],
    "statistics by group": lambda d: [
        p for g in thirds(d) for p in (g, rows_of(g, Media="mean", DE="std"))
    ],
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_table(tmp_path / "table.csv")

    return read


def labelled(kind):
    return DATA.assign(site=LABELS[kind])[["site", *DATA]] if LABELS[kind] else DATA


def text(kind="numbered"):
    return labelled(kind).to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_measurements_are_kept(read, layout, kind):
    table = read(pd.concat(LAYOUTS[layout](labelled(kind))))
    assert table.numbers("mass").tolist() == DATA["mass"].tolist()
    assert table.numbers("depth").tolist() == DATA["depth"].tolist()
    assert table.notes


def test_totals_of_groups_listed_at_the_end(read):
    data = labelled("groups").sample(frac=1, random_state=0)
    totals = [rows_of(group, **{f"all {name}": "sum"}) for name, group in data.groupby("site")]
    assert read(pd.concat([data, *totals])).lines == list(range(2, 11))


def test_an_unknown_last_row_does_not_hide_those_above_it(read):
    table = read(text() + "Media,10.66,38.71\nDE,7.48,16.64\nIC,5.74,12.78\n")
    assert table.lines == list(range(2, 11))
    assert table.notes == [
        "Skipped line 11 (the mean of other rows).",
        "Skipped line 12 (the standard deviation of other rows).",
        "Skipped line 13 (a summary of other rows).",
    ]


def test_a_total_may_be_out_of_date_or_hold_a_mean(read):
    assert len(read(text() + "Total,90,300\n")) == 9
    assert len(read(text() + "Alles,10.66,348.35\n")) == 9


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (text("names") + "Media,10.66,38.71\nDE,7.48,16.64\nIC,5.74,12.78\n", 13),
        (text().replace("\n", "\nTotal,90,300\n", 1), 2),
        (text() + "SD,7,15\n", 11),
    ],
    ids=["unknown among names", "stale total on top", "stale sd"],
)
def test_a_row_that_may_be_either_is_refused(read, content, line):
    with pytest.raises(InputError, match=f"line {line}: The row .* may be a summary"):
        read(content)


def test_the_user_can_say_that_all_rows_are_data(read):
    frame = pd.concat(LAYOUTS["total"](labelled("numbered")))
    assert len(read("# All rows are data\n" + frame.to_csv(index=False))) == 10
    assert len(as_table(frame)) == 9
    frame.attrs["all rows are data"] = True
    assert len(as_table(frame)) == 10


DESIGNS = {
    "centre point": [*itertools.product([20, 80], [1.5, 4.5], [100, 300]), (50, 3, 200)],
    "dilutions": [(0.25 * 2**i,) for i in range(12)],
    "whole numbers": [(1,), (2,), (3,), (6,)],
    "Fibonacci": [(1, 2), (2, 3), (3, 5), (5, 8), (8, 13), (13, 21), (21, 34)],
    "replicates": [(2.75, 13.125)] * 4 + [(5.5, 26.25)] * 4,
    "calibration line": [(x, round(0.0731 * x, 3)) for x in (0, 2, 4, 6, 8, 10, 30)],
    "noisy line": [(0, 0), (5, 0.157), (10, 0.313), (20, 0.629), (40, 1.254), (75, 2.353)],
    "check standard": [(x, round(0.01237 * x + 0.02, 4)) for x in (0, 20, 40, 60, 80, 100, 50)],
    "zeros": [(3.71, 12, 0.25), (1.93, 7, 0.5), (2.2, 31, 0.75)] + [(0, 0, 0)] * 12,
    "panel": [(year, unit, year * unit % 3) for year in range(1990, 2010) for unit in range(14)],
}


@pytest.mark.parametrize("design", DESIGNS)
def test_rows_that_agree_by_design_stay(read, design):
    assert len(read(pd.DataFrame(DESIGNS[design]).add_prefix("x"))) == len(DESIGNS[design])


def test_a_pivot_table_whose_labels_are_all_names(read):
    groups = zip(("North", "East", "West"), thirds(labelled("names")), strict=True)
    parts = [part for name, group in groups for part in (rows_of(group, **{name: "sum"}), group)]
    table = read(pd.concat([*parts, rows_of(labelled("names"), Kaikki="sum")]))
    assert table.numbers("mass").tolist() == DATA["mass"].tolist()


def test_labels_that_begin_like_subtotals_or_remarks_stay(read):
    kinds = ["Subtotal resection", "Subtotal resection", "Biopsy"] * 3
    assert len(read(labelled("names")[::-1].assign(site=kinds))) == 9
    nested = "s,x\na,1\nb,3\nSubtotal,4\nc,2\nd,6\nSubtotal,8\nSubtotal north,12\ne,5\n"
    assert read(nested).numbers("x").tolist() == [1, 3, 2, 6, 5]
    assert len(read(text().replace("core 9", "*core 9"))) == 9
    assert len(read("# all rows are data\n" + text().replace("core 4", "Subtotal"))) == 9


@pytest.mark.slow
def test_small_whole_numbers_agree_by_chance_and_stay():
    rng, refused, agreeing = np.random.default_rng(0), 0, 0
    for kind in list(LABELS) * 50:
        values = rng.poisson(rng.choice([1, 3, 10]), (9, rng.integers(1, 4)))
        agreeing += (values[-1] == values[:-1].mean(axis=0).round()).all()
        frame = pd.DataFrame(values).add_prefix("x")
        try:
            assert len(as_table(frame.assign(site=LABELS[kind]) if LABELS[kind] else frame)) == 9
        except InputError:
            refused += 1
    assert agreeing >= 10
    assert refused <= 1
