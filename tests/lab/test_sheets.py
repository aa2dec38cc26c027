import pytest
from known_models import Level

from boxlab.core.data import Column
from boxlab.data.dataset import to_dataset
from boxlab.data.reader import read_table
from boxlab.data.roles import Roles
from boxlab.design.sheets import Sheet, check_units, further_rows
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError
from boxlab.model.spaces import Box, DeclaredSpace, Real


@pytest.fixture
def sheet(tmp_path):
    def sheet(text, *outcomes, variable="dose"):
        path = tmp_path / ("data.csv" if outcomes else "candidates.csv")
        path.write_text(text, encoding="utf-8")
        return Sheet(path, Box(**{variable: Real(0, 900)}), list(map(Column, outcomes)), None)

    return sheet


IN_MG = ["dose,y\n40 mg,1\n90 mg,2\n", "dose (mg),y\n40,1\n90,2\n", "dose,y\nmg,\n40,1\n90,2\n"]


@pytest.mark.parametrize("data", IN_MG)
@pytest.mark.parametrize(
    "candidates", ["dose\n0.2 g\n0.5 g\n", "dose [µg]\n2\n5\n", "dose_g\n2\n5\n"]
)
def test_tables_in_different_units_are_refused(sheet, data, candidates):
    with pytest.raises(InputError, match=r"in 'mg' in .*data\.csv, but in 'µ?g' in .*candidates"):
        check_units([sheet(data, "y").units, sheet(candidates).units])


@pytest.mark.parametrize("candidates", ["dose\n2mg\n5mg\n", "Dose [MG]\n2\n5\n", "dose\n2\n5\n"])
def test_tables_in_one_unit_are_read(sheet, candidates):
    check_units([sheet(IN_MG[0], "y").units, (offered := sheet(candidates)).units])
    assert offered.designs() == [2, 5]


def test_a_unit_must_agree_with_the_models_name_for_the_variable(sheet):
    with pytest.raises(InputError, match="in 'mg' by its name, but its values are given in 'g'"):
        sheet("dose\n1 g\n2 g\n", variable="dose_mg")


def test_a_note_names_every_unused_column(sheet):
    offered = sheet("dose,Price,costs\n1,4,7\n2,9,3\n")
    assert offered.costs() is None
    assert "Did not use the columns 'Price', 'costs'. Costs are read only" in offered.notes[-1]
    priced = sheet("dose,Cost\n1,4\n2,9\n")
    assert (priced.costs(), priced.notes) == ([4, 9], [])


def test_the_command_refuses_candidates_in_another_unit(command, line, tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n0.5 mm,1\n1 mm,2\n")
    (tmp_path / "options.csv").write_text("x\n0.1 cm\n0.2 cm\n")
    files = "--data", tmp_path / "data.csv", "--candidates", tmp_path / "options.csv"
    result = command("design", line, *files)
    assert result.code == 2
    assert "'x' is in 'mm'" in result.err


def test_measurements_must_name_their_subjects_and_candidates_may(tmp_path):
    space = DeclaredSpace({"t": (0, 9)}, groups=("subject",))

    def designs(text, *outcomes):
        (path := tmp_path / "table.csv").write_text(text)
        return Sheet(path, space, list(map(Column, outcomes))).designs()

    assert designs("Subject,t,y\n007,1,2\n3.0,2,2\n,3,\n", "y") == [
        {"t": 1, "subject": "007"},
        {"t": 2, "subject": "3"},
    ]
    assert designs("t,subject\n1,Ann\n2,\n") == [{"t": 1, "subject": "Ann"}, {"t": 2}]
    assert designs("t\n1\n") == [{"t": 1}]
    with pytest.raises(InputError, match="has no column 'subject'"):
        designs("t,y\n1,2\n", "y")
    with pytest.raises(InputError, match=r"line 3: .* names no subject"):
        designs("subject,t,y\nAnn,1,2\n,2,3\n", "y")


def test_a_grown_table_with_dates_gaps_and_an_event_column(tmp_path):
    path, rows = tmp_path / "t.csv", ["when,x,y,status"]
    rows += [
        f"{day}/01/2020,{'' if day == 14 else day % 3},{day}.5,{day % 2}" for day in range(13, 20)
    ]
    path.write_text("\n".join(rows))
    fitted = to_dataset(read_table(path), "y", roles=Roles(event="status"))
    model = Level(fitted.data, 0.0, 1.0)
    stored = Stored([model], fitted.units, {})
    path.write_text("\n".join([*rows, "01/02/2020,1,7,1", "02/02/2020,,8,1"]))
    new, _, notes = further_rows(path, stored, None, None)
    assert (new.x.tolist(), new.y.tolist()) == ([[50 * 365 + 12 + 31, 1]], [[7]])
    assert "Left out 1 of those, for a gap or a new label (line 10)" in notes[-1]
    path.write_text("\n".join([*rows, "01/02/2020,1,7,0"]))
    with pytest.raises(InputError, match="A new row is censored"):
        further_rows(path, stored, None, None)
