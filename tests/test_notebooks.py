"""The notebooks run from top to bottom in a fresh kernel, and are saved with real outputs."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from doc_checks import check_names
from doc_pages import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell["outputs"]]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def complaints(notebook):
    """Errors and warnings, but not a run's progress."""
    errors = [output["evalue"] for output in outputs(notebook) if output["output_type"] == "error"]
    said = "".join("".join(o["text"]) for o in outputs(notebook) if o.get("name") == "stderr")
    lines = filter(str.strip, said.splitlines())
    return errors + [
        line for line in lines if not re.search(r"\d+ of \d+ episodes|^\[\d+ s\] ", line)
    ]


@each_notebook
def test_it_is_saved_small_and_clean_after_one_whole_run(path):
    notebook = json.loads(text := path.read_text())
    counts = [cell["execution_count"] for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert pictures(notebook)
    assert complaints(notebook) == []
    assert len(text) < 400_000
    assert not re.search(r"(?<![\w+/])/(home|root|tmp|Users|work|var)/|site-packages", text)


@each_notebook
def test_it_uses_only_public_names(path):
    for cell in code_cells(json.loads(path.read_text())):
        check_names(re.sub(r"(?m)^%.*", "", "".join(cell["source"])))


@pytest.mark.slow
@each_notebook
def test_it_runs(path, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    if '\\"operon\\"' in path.read_text():
        pytest.importorskip("pyoperon")
    # The kernel is this Python, whatever kernels the user has installed.
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:IProgress not found")  # from tqdm, on import
    saved, fresh = (nbformat.read(path, as_version=4) for _ in range(2))
    NotebookClient(fresh, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert complaints(fresh) == []
    assert pictures(fresh) == pictures(saved)
