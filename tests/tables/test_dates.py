"""Dates in every usual spelling, against NumPy's and pandas' calendars."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from boxlab.data.dataset import encode_inputs, encode_like, to_dataset
from boxlab.data.dates import date_text
from boxlab.data.frames import as_table
from boxlab.errors import InputError

DAYS = pd.date_range("2019-12-20", periods=24, freq="5D")
MONTHS = pd.date_range("2018-01-01", periods=24, freq="MS")
QUARTERS = pd.date_range("2015-01-01", periods=24, freq="QS")
HOURS = pd.date_range("2020-02-20 00:30", periods=24, freq="13h")


def table(when, name="when"):
    return as_table(pd.DataFrame({name: when, "y": np.sin(np.arange(len(when)))}), summaries=True)


def days(dates):
    return ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


FORMS = [
    (DAYS, "%Y-%m-%d|%Y/%m/%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%d.%m.%y|%m/%d/%y|%Y%m%d"),
    (DAYS, "%d-%b-%y|%d %B %Y|%b %d, %Y|%A, %B %d, %Y|%d%b%Y"),
    (MONTHS, "%Y-%m|%m/%Y|%b-%y|%B %Y|%Y %b|%YM%m|%Y%m|%d/%m/%Y|%m/%d/%Y"),
    (HOURS, "%Y-%m-%dT%H:%M:%SZ|%d/%m/%Y %H:%M|%m/%d/%Y %I:%M %p"),
]


@pytest.mark.parametrize(
    ("dates", "written"),
    [
        *((dates, dates.strftime(form)) for dates, forms in FORMS for form in forms.split("|")),
        (DAYS, DAYS),
        (DAYS, (DAYS - pd.Timestamp("1899-12-30")).days),
        (DAYS, DAYS.date),
        (HOURS, HOURS.tz_localize("UTC").tz_convert("Asia/Kolkata")),
        (HOURS, HOURS.tz_localize("UTC").tz_convert("America/St_Johns")),
        (MONTHS, MONTHS.to_period("M")),
        (QUARTERS, QUARTERS.to_period("Q")),
        (QUARTERS, [f"Q{each.quarter} {each.year}" for each in QUARTERS]),
        (weeks := pd.date_range("2020-11-02", periods=24, freq="7D"), weeks.to_period("W")),
        (weeks, weeks.strftime("%G-W%V")),
    ],
)
def test_a_column_of_dates_is_the_time_in_days(dates, written):
    data = to_dataset(table(written, "date"), "y").data
    assert (data.inputs[0].dates, data.inputs[0].role, data.inputs[0].kind) == (
        True,
        "time",
        "real",
    )
    np.testing.assert_allclose(data.x[:, 0], days(dates), rtol=0, atol=1e-9)
    again = table([date_text(day) for day in data.x[:, 0]], "date")
    assert encode_like(again, data).data.x.tolist() == data.x.tolist()


def test_a_workbooks_dates(tmp_path):
    book = openpyxl.Workbook()
    for row in [("when", "y"), *zip(HOURS.to_pydatetime(), np.sin(np.arange(24)), strict=True)]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    data = to_dataset(as_table(tmp_path / "book.xlsx"), "y").data
    np.testing.assert_allclose(data.x[:, 0], days(HOURS), rtol=0, atol=1e-6)


def test_an_order_in_doubt_is_never_guessed():
    doubtful = table(MONTHS[:12].strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match=r"Left out .*'01/02/2018'.* 2018-02-01 or 2018-01-02"):
        to_dataset(doubtful, "y")
    with pytest.raises(InputError, match=r"^DataFrame, line 2: .* --kind \"when=date:dmy\""):
        to_dataset(doubtful, "y", inputs=["when"])
    first = [to_dataset(doubtful, "y", kinds={"when": f"date:{o}"}).data.x for o in ("dmy", "mdy")]
    assert [x[1, 0] - x[0, 0] for x in first] == [31, 1]


def test_later_tables_follow_the_order_of_the_training_rows():
    training = to_dataset(table(DAYS.strftime("%m/%d/%Y")), "y")
    later, right = table(["05/06/2020"]), days(pd.DatetimeIndex(["2020-05-06"]))
    assert encode_like(later, training.data, training.units).data.x[0] == right
    assert encode_inputs(later, training)[0] == right
    assert encode_inputs(table(["2020-05-06"]), training)[0] == right
    for wrong in ("25/06/2020", 43957, 2020):  # the other order, and numbers that may be anything
        with pytest.raises(InputError, match="is not a date"):
            encode_inputs(table([wrong]), training)


def test_a_model_that_takes_numbers_says_how_to_count_dates():
    with pytest.raises(InputError, match=r"is a date, where a number .* since 1970"):
        table(DAYS).numbers("when")


@pytest.mark.parametrize("wrong", ["2020-02-30", "soon"])
def test_a_faulty_date_is_named(wrong):
    with pytest.raises(InputError, match=f"line 25: '{wrong}' in column 'when' is not a date"):
        to_dataset(table([*DAYS.strftime("%Y-%m-%d"), wrong]), "y")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("season", [f"20{year:02}-{year + 1:02}" for year in range(1, 7)] * 4),
        ("code", [20200101 + step for step in range(24)]),
        ("price", [1995.01 + step / 100 for step in range(12)] * 2),
        ("month", ["Jan", "Feb", "May"] * 8),
    ],
)
def test_what_only_resembles_dates(name, cells):
    assert not to_dataset(table(cells, name), "y").data.inputs[0].dates
