import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/inference.md", "docs/extending.md", "docs/equivalence.md"]
)
def test_the_python_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)), {})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_the_design_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, loop = re.findall(r"```python\n(.*?)```", (ROOT / "docs/design.md").read_text(), re.S)
    (tmp_path / "enzyme.py").write_text(model)
    exec(loop, {})
    asked, advised = capsys.readouterr().out.splitlines()
    assert advised.startswith(f"Candidate(design={asked}, eig=0.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
