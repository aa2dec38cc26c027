import csv
import json

import pytest
from arro3 import core, io
from challenge_files import row, template, write_rows

from boxlab import InputError
from boxlab.suites.challenges.loading import load_challenges
from boxlab.suites.challenges.source import declared_shape

SETUP = "# Problem setup:\nA ball of 1 µg falls.\n\n```\n# Answer\nnot a heading\n```"
MAIN, FIRST, SECOND = (
    "# Main problem:\nHow far?",
    "## Subproblem 1:\nWhen?",
    "## SUBPROBLEM 2\nWhy?",
)
CELLS = [" # Tag:\nMechanics", SETUP]
for heading, value in ((MAIN, 3.5), ("# Subproblems", None), (FIRST, 1.5), (SECOND, 2.5)):
    CELLS.append(heading)
    if value:
        CELLS += ["### Parsing template:", [template()], f"### Answer:\nIt is {value}."]
        CELLS += ["### Answer code", [f"value = {value}"]]
CELLS += ["# Detailed solution\nSecret.", "## Subproblem 1\nSecret.", ["secret = 1"]]


def rows(*descriptions):
    metadata = {"problem_setup": SETUP, "tag": "# Tag:\nMechanics"}
    main = row("ball_main", 3.5, description=f"{SETUP}\n\n{MAIN}", metadata=metadata)
    descriptions = descriptions or ([FIRST], [FIRST, "### Answer:\nIt is 1.5.", SECOND])
    return [main] + [
        row(f"ball_sub_{index}", index + 1.5, description="\n\n".join([SETUP, *parts]))
        for index, parts in enumerate(descriptions)
    ]


def flat_rows():
    flat = []
    for each in rows():
        metadata = each.pop("metadata")
        each |= {f"metadata_{key}": metadata.get(key, "") for key in ("problem_setup", "tag")}
        flat.append(each | {"testcases": ""})
    return flat


def write_notebook(folder, cells=CELLS):
    listed = [
        {"cell_type": "code", "source": cell}
        if isinstance(cell, list)
        else {"cell_type": "markdown", "source": cell.splitlines(keepends=True)}
        for cell in cells
    ]
    (folder / "ball.ipynb").write_text(json.dumps({"cells": listed}))
    return folder / "ball.ipynb"


def test_a_notebook_gives_questions_that_hold_no_answer(tmp_path):
    main, first, second = load_challenges(write_notebook(tmp_path)).problems.values()
    assert [p.question for p in (main, first, second)] == ["How far?", "When?", "Why?"]
    assert (second.problem_id, second.index, second.tag) == ("ball_sub_1", 1, "Mechanics")
    assert main.setup == SETUP.partition("\n")[2]
    assert first.reference == template().replace("...", "1.5")


@pytest.mark.parametrize("form", ["json", "utf16.json", "jsonl", "csv", "parquet", "arrow", "md"])
def test_every_form_gives_the_same_problems_and_hash(tmp_path, form):
    path, flat = tmp_path / f"ball.{form}", flat_rows()
    columns = {key: core.Array([r[key] for r in flat], core.DataType.string()) for key in flat[0]}
    if form.endswith("json"):
        text = json.dumps({"problems": rows()}, ensure_ascii=False).replace("\\n", "\\r\\n")
        path.write_text(text, "utf-16" if "utf16" in form else "utf-8-sig")
    elif form == "jsonl":
        path.write_text("\n".join(map(json.dumps, flat)))
    elif form == "md":
        cells = (f"```python\n{c[0]}\n```" if isinstance(c, list) else c for c in CELLS)
        path.write_text("\n\n".join(cells), "utf-8")
    elif form == "csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=";").writerows([flat[0], *(r.values() for r in flat)])
    else:
        write = io.write_parquet if form == "parquet" else io.write_ipc_stream
        write(core.Table.from_pydict(columns), path)
    found, expected = load_challenges(path), load_challenges(write_notebook(tmp_path))
    assert (found.problems, found.digest) == (expected.problems, expected.digest)


def test_checkpoints_that_are_off_by_one_are_repaired(tmp_path, command):
    path = write_rows(tmp_path / "json" / "ball.json", rows([], [FIRST]))
    alone = load_challenges(path)
    assert [p.question for p in alone.problems.values()] == ["How far?", "When?", ""]
    refusal = command("run", "envs=critpt", f"envs.path={path}", "envs.checkpoints=own")
    assert "lost the question of ball_sub_1" in refusal.err
    notebook = write_notebook(tmp_path)
    assert load_challenges(tmp_path).problems == load_challenges(notebook).problems


@pytest.mark.parametrize(
    "cell", ["### Settings\nerror = 1%", "### Error:\n0.01", "#### ERROR\n`error=1e-2`"]
)
def test_a_tolerance_belongs_to_its_problem(tmp_path, cell):
    found = load_challenges(write_notebook(tmp_path, [*CELLS[:3], cell, *CELLS[3:]]))
    assert [p.error for p in found.problems.values()] == [0.01, None, None]
    assert found.problems["ball_main"].question == "How far?"


def test_list_prints_ids_in_order_and_a_hash_that_follows_the_content(tmp_path, command):
    for number in (10, 2):
        write_rows(tmp_path / f"C_{number}.json", [row(f"C_{number}_main")])
    (tmp_path / "dataset_info.json").write_text("{}")
    before = command("challenge", "list", tmp_path, "--json").json
    assert [(c["problem_id"], c["has_truth"]) for c in before["challenges"]] == [
        ("C_2_main", False),
        ("C_10_main", False),
    ]
    write_rows(tmp_path / "C_2.json", [row("C_2_main", description="Corrected.")])
    assert command("challenge", "list", tmp_path, "--json").json["sha256"] != before["sha256"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"problems": [', "not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ("", "holds no challenge"),
        ("PAR1 and then nothing", "damaged"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ([row("a_main", code_template=None)], "Problem 1: It has no code_template"),
        ([row("a_main", code="def other(): pass")], "does not define the function"),
        ([row("../a_main")], "no slash"),
        ([row("a_main", 1), row("a_main", 2)], "two different a_main"),
        ([row("a_main", metadata={"settings": {"error": "small"}})], "error='small'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    path = tmp_path / "bad.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=message) as caught:
        load_challenges(path)
    assert "bad.json" in str(caught.value)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("set[(sympy.Expr, sympy.Expr)]", "set[tuple[expression, expression]]"),
        ("tuple[float, ...]", "list[number]"),
        ("a tuple of things", "tuple"),
        ("float or 'N/A'", "any"),
        ("$x$ in metres", "any"),
    ],
)
def test_a_docstring_declares_the_type(declared, shape):
    assert str(declared_shape(template(declared))) == shape


def test_the_public_challenges_load_alike_from_json_and_notebooks(outside_data):
    if not (folder := outside_data / "critpt" / "public_test_challenges").exists():
        pytest.skip("put CritPt's data folder into BOXLAB_TEST_DATA as critpt")
    both = load_challenges(folder)  # twins that differ would raise
    assert (len(both.problems), len(both.files)) == (70, 140)


def test_a_solution_in_markdown_is_no_part_of_the_question(tmp_path):
    text = (
        f"# Main problem\nHow far?\n## Solution\nIt is 3.\n### Parsing template\n~~~\n{template()}"
    )
    (tmp_path / "a.md").write_text(text)
    assert load_challenges(tmp_path).problems["a_main"].question == "How far?"


def test_a_misspelt_heading_gives_no_problem_the_truth_of_the_next(tmp_path):
    cells = [cell if cell != SECOND else "## Subproblem 2 (harder)\nWhy?" for cell in CELLS]
    with pytest.raises(InputError, match="ball_sub_0 has 'Parsing template' twice"):
        load_challenges(write_notebook(tmp_path, cells))
