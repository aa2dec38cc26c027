import csv
import datetime
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from boxlab.data import files
from boxlab.data.reader import read_table
from boxlab.errors import InputError

HEADER = "dose,état,mass\n"
ROWS = "0.5,fed,1200.25\n1,à jeun,-3.5\n2.5,fed,7\n"
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def workbook(**sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


CELLS = [["dose", "état", "mass"], [0.5, "fed", 1200.25], [1, "à jeun", -3.5], [2.5, "fed", 7]]
SAME_TABLE = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": CLEAN.replace(",", "   ").replace("à jeun", '"à jeun"'),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": 'dose,état,mass\n"0,5",fed,"1200,25"\n1,à jeun,"-3,5"\n"2,5",fed,7',
    "thousands comma": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands point": EUROPEAN.replace("1200", "1.200"),
    "thousands space": EUROPEAN.replace("1200", "1\u202f200"),
    "thousands apostrophe": CLEAN.replace("1200", "1'200"),
    "typeset numbers": CLEAN.replace("-3.5", "−35E-1").replace("0.5", "+.5"),
    "full width": CLEAN.replace("0.5", "\uff10\uff0e\uff15"),
    "currency": HEADER + "0.5,fed,$1200.25\n1,à jeun,-$3.5\n2.5,fed,$7\n",
    "unit in cells": HEADER + "0.5 mg,fed,1200.25\n1 mg,à jeun,-3.5\n2.5mg,fed,7\n",
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
    },
    "sep line": "sep=;\n" + EUROPEAN,
    "titles": "Feeding trial, Leeds, spring, 2020\nMass\n\n" + CLEAN,
    "padded title": "Feeding trial;;\n;;\n" + EUROPEAN,
    "settings above": "Operator,Ann\nTemperature,25\n" + CLEAN,
    "group header": "Design,,Result\n" + CLEAN,
    "units row": HEADER + "mg/l,,(g)\n" + ROWS,
    "units row with a currency": HEADER + "mg,,$\n" + ROWS,
    "comments": "# one, two, three\n" + CLEAN.replace("1,à", "#9,fed,9\n1,à") + "# end\n",
    "numpy header": "# " + CLEAN,
    "footer": CLEAN + "\nSource: Smith, Jones, Wu, 1999\nExported by the scale\n",
    "total": CLEAN + "Total,,1203.75\n",
    "total in the label column": CLEAN + "4,Total,1203.75\n",
    "header again": CLEAN.replace("2.5,", HEADER + "2.5,"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "blank columns": "".join(f",{line.replace(',', ',,')},\n" for line in CLEAN.splitlines()),
    "stray spaces": CLEAN.replace(",", " ,\u00a0").replace("\n", " \n"),
    "styled header": "DOSE [mg/l],Etat,Mass_g\n" + ROWS,
    "R row names": '"dose","état","mass"\n'
    + "".join(f'"{i}",{row}\n' for i, row in enumerate(ROWS.splitlines())),
    "pandas index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "xlsx": workbook(data=CELLS),
    "xlsx off the corner": workbook(data=[["Trial"], [], *([None, *row] for row in CELLS)]),
    "xlsx second sheet": workbook(about=[["Made by", "Ann"]], data=CELLS),
    "xlsx text numbers": workbook(data=[*CELLS[:3], ["2,5", "fed", " 7"]]),
}


@pytest.mark.parametrize("expected", [(), ("mass",)], ids=["unaided", "with a name"])
@pytest.mark.parametrize("form", SAME_TABLE)
def test_each_form_gives_the_clean_table(read, form, expected):
    table = read(SAME_TABLE[form], expected=expected)
    assert table.numbers("dose").tolist() == [0.5, 1, 2.5]
    assert table.labels("état") == ["fed", "à jeun", "fed"]
    assert table.numbers("mass").tolist() == [1200.25, -3.5, 7]
    assert len(table.columns) - len(table.unnamed) == 3


def test_a_byte_order_mark_before_plain_text_needs_no_note(read):
    assert not read("x,y\n1,2\n".encode("utf-8-sig")).notes


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1251", "Температура"), ("cp932", "測定した温度"), ("cp1252", "Größe"), ("cp1252", "µg")],
)
def test_code_pages_are_recognised_and_named(read, encoding, word):
    table = read(f"x;{word}\n1;2\n".encode(encoding))
    assert table.numbers(word).tolist() == [2]
    assert encoding in table.notes[0]


def test_rows_keep_their_line_numbers_and_skipped_lines_are_reported(read):
    table = read('Trial\n\nx,note\n1,"two\nlines"\n\n# 5,gone\n2,b\nTotal,\n')
    assert table.lines == [4, 8]
    assert table.notes == [
        "Skipped line 1 (above the header).",
        "Skipped line 7 (comment).",
        "Skipped line 9 (total or footer).",
    ]


@pytest.mark.parametrize("content", ["t,y\n", "t;y", "Planned\nt\ty\n", workbook(a=[["t", "y"]])])
def test_a_header_alone_is_a_table_without_rows(read, content):
    table = read(content)
    assert list(table.columns) == ["t", "y"]
    assert table.numbers("y").shape == (0,)


def test_single_columns(read):
    assert read("dose level\n1.5\n2\n").numbers("dose level").tolist() == [1.5, 2]
    assert read("colour\ndark red\nblue\n").labels("colour") == ["dark red", "blue"]


def test_expected_names_settle_the_header(read):
    table = read("Operator,Ann\nSite,Leeds\nsoil,crop\nclay,oats\n", expected=["crop"])
    assert table.labels("soil") == ["clay"]
    assert read("site,2020,2021\na,1,2\n", expected=["2021"]).numbers("2021").tolist() == [2]


def test_labels_that_resemble_comments_or_totals_stay(read):
    assert read("run,y\n#1,5\n#2,6\n").labels("run") == ["#1", "#2"]
    assert len(read("kind,y\nfree,1\ntotal,2\nfree,3\ntotal,4\n")) == 4
    assert read("who,y\nAnn,1\nMax,2\n").labels("who") == ["Ann", "Max"]
    assert read("who,y\nAnn,1\nBo,3\nMean,2\nMax,3\n").labels("who") == ["Ann", "Bo"]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "-", ".", "?", "#N/A", "#DIV/0!", "None"])
def test_missing_values(read, gap):
    table = read(f"x,y\n{gap},1\n2,{gap}\n3,4\n")
    np.testing.assert_array_equal(table.numbers("x"), [np.nan, 2, 3])
    np.testing.assert_array_equal(table.numbers("y"), [1, np.nan, 4])


def test_answers_that_resemble_gaps_are_labels(read):
    table = read("drug,gram,y\nnone,+,1\naspirin,-,2\n")
    assert (table.labels("drug"), table.labels("gram")) == (["none", "aspirin"], ["+", "-"])


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("x,y\n1.234,1\n", None, 1.234),
        ("x\ty\n1.234\t1\n", None, 1.234),
        ("x;y\n1,234;1\n0,5;2\n", None, 1.234),
        ("x;y\n1.234;0,5\n", None, 1234),
        ('x,y\n"1,234",0.5\n', None, 1234),
        ('x,y\n"1,234",1\n"1,000,000",2\n', None, 1234),
        ("x;y\n1,234;1\n", ",", 1.234),
        ("x;y\n1,234;1\n", ".", 1234),
    ],
)
def test_three_digits_after_a_mark_follow_the_evidence(read, content, decimal, value):
    assert read(content, decimal=decimal).numbers("x")[0] == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n5;1\n1,234;2\n", r"line 3: '1,234' .* could be 1234 or 1\.234\. Pass --decimal"),
        ("x\ty\n987\t1\n1.234\t2\n", r"line 3: '1\.234' .* could be"),
        ("x;y\n1.5;1\n2.5;1\n3,5;2\n", r"line 4: '3,5' .* does not fit the decimal mark"),
        ("x,y\n1.o,1\n2,2\n3,3\n", r"line 2: '1\.o' in column 'x' is not a number"),
        ("x,y\n1,1\n2,2\nl3,3\n", r"line 4: 'l3' in column 'x' is not a number"),
        ("x,y\n1,1\n2,2\nabout 3,3\n", r"line 4: 'about 3'"),
        ("x,y\n1,1\n<0.1,2\n3,3\n", r"line 3: '<0\.1'"),
        ("x,y\n1 g,1\n2 kg,2\n", r"line 2: '1 g'"),
        ("x,y\n0.1,1\n20%,2\n", r"line 3: '20%'"),
        ("x,y\n1,1\ninf,2\n", r"line 3: 'inf'"),
        ("x,y\n1,1\n1e999,2\n", r"line 3: '1e999' .* too large"),
        ("x,y\n1,1,5\n2,2,5\n", r"Line 2 has 3 cells, ending in '5', but the header .* has 2"),
        ('x,y\n1,"a\n2,b\n', r"Line 2 has a quote"),
        ("x,y,x\n1,2,3\n", r"Line 1 has 2 columns named 'x'"),
        ("1.5,2\n3,4\n", r"No header comes before line 1"),
        ("a,2\nb,4\n", r"No header comes before line 1"),
        ("", "empty"),
        ("\n ,\n", "empty"),
        ('{"x": [1, 2]}', "JSON"),
        (gzip.compress(bytes(range(256)), mtime=0), "not a table of text"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "Save it as CSV or xlsx"),
        (workbook(a=CELLS)[:500], "damaged"),
        (workbook(a=[["x"], [1], [datetime.datetime(2020, 5, 1)]]), "line 3: '2020-05-01'"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "bytes",
)
def test_doubtful_files_are_refused_by_cause(read, content, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(content).numbers("x")


def test_column_lookup(read):
    table = read("Länge (cm),mass (g),mass (kg),CD4+,time_point\n1,2,3,4,5\n")
    assert table.find(" lange") == table.find("LÄNGE(cm)") == "Länge (cm)"
    assert table.find("Time Point") == "time_point"
    with pytest.raises(InputError, match=r"could be 'mass \(g\)' or 'mass \(kg\)'"):
        table.find("mass")
    with pytest.raises(InputError, match="Did you mean 'time_point'"):
        table.find("tmie_point")
    for other_quantity in ["Länge (m)", "CD4-"]:
        with pytest.raises(InputError, match="Unknown column"):
            table.find(other_quantity)


def test_sheets(read):
    content = workbook(small=[["x"], [1]], large=[["x"], [2], [3]])
    assert "'large', and not 'small'" in read(content).notes[0]
    assert read(content, sheet="small").numbers("x").tolist() == [1]
    with pytest.raises(InputError, match="Did you mean 'small'"):
        read(content, sheet="smal")


@pytest.mark.parametrize(
    ("page", "name", "typed"),
    [
        ("cp1250", "Długość (cm)", "dlugosc"),
        ("cp1253", "Μήκος", "Μήκος"),
        ("cp936", "长度", "长度"),
        ("mac_roman", "Länge", "länge"),
    ],
)
def test_a_typed_name_settles_the_code_page(read, page, name, typed):
    table = read(f"x;{name}\n1,5;2,5\n".encode(page), expected=[typed])
    assert (table.find(typed), table.numbers(typed).tolist()) == (name, [2.5])


def test_the_size_limit(read):
    assert len(read("x\n" + "1\n" * files.MAX_ROWS)) == files.MAX_ROWS
    with pytest.raises(InputError, match="more than 200,000 rows"):
        read("x\n" + "1\n" * 201_000)
    with pytest.raises(InputError, match="more than 10,000,000 cells"):
        read(("1," * 399 + "1\n") * 26_000)
    with pytest.raises(InputError, match="more than 500 columns"):
        read(",".join(f"c{i}" for i in range(501)))


def test_a_long_workbook_is_refused_before_it_is_parsed(read):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "<row><c><v>1</v></c></row>" * 201_000)
    with pytest.raises(InputError, match="more than 200,000 rows"):
        read(content.getvalue())


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
LABELS = st.from_regex(r'[pqé][a-z,;"]{0,5}( [pq]{1,3})?', fullmatch=True)


@given(
    rows=st.lists(st.tuples(NUMBERS, LABELS, NUMBERS), min_size=1, max_size=8),
    style=st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Results\n\n", "# a, b; c\n"]),
)
def test_round_trip(tmp_path_factory, rows, style, encoding, quoting, title):
    separator, mark = style
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow(["x", "label", "y"])
    writer.writerows([str(x).replace(".", mark), s, str(y).replace(".", mark)] for x, s, y in rows)
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_bytes((title + text.getvalue()).encode(encoding))
    table = read_table(path, decimal=mark)
    columns = table.numbers("x"), table.labels("label"), table.numbers("y")
    assert list(zip(*columns, strict=True)) == rows


@given(st.lists(st.sampled_from([*'xy15,;.\t\n\n "#-%$\x00', "Total", "sep=", "NA"]), max_size=30))
def test_any_text_is_read_or_refused_with_the_file_named(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "scribble.csv"
    path.write_text("".join(pieces))
    refusal = str(path)
    try:
        table = read_table(path)
        assert all(len(table.numbers(name)) == len(table) for name in table.columns)
    except InputError as error:
        refusal = str(error)
    assert refusal.startswith(str(path))
