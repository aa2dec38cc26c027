import tempfile

import pytest

from boxlab.process.sandbox import Sandbox, why_unconfined

HANDLER = """
def handle(request):
    names = dict(request)
    exec(request["source"], names)
    return names.get("result")
"""


@pytest.fixture(scope="session")
def confinement():
    if fault := why_unconfined():
        pytest.skip(fault[0])


@pytest.fixture(scope="session")
def handler(tmp_path_factory):
    """A handler file that runs the request's `source`."""
    path = tmp_path_factory.mktemp("handler") / "handler.py"
    path.write_text(HANDLER)
    return path


@pytest.fixture(scope="module")
def inside(confinement, handler):
    """Runs source in one shared sandbox, with keywords as its variables."""
    with Sandbox("test", handler) as sandbox:
        yield lambda source, **names: sandbox.call({"source": source, **names})


@pytest.fixture
def scratches(tmp_path, monkeypatch):
    """The folder in which this test's scratch folders are made."""
    folder = tmp_path / "scratches"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
