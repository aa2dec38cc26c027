import pytest
import yaml
from examinees import examine
from scripted_server import ScriptedServer


@pytest.fixture(scope="module")
def _running():
    with ScriptedServer(examine) as running:
        yield running


@pytest.fixture
def server(_running):
    _running.requests.clear()
    return _running


@pytest.fixture
def write_study(tmp_path):
    def write(run, rule="count(prediction = fail) >= 1", **further):
        folder = tmp_path / "my study"
        folder.mkdir(exist_ok=True)
        content = {"run": run, "predictions": {"P1": {"confirmed": rule}}} | further
        (folder / "study.yaml").write_text(yaml.safe_dump(content))
        return folder

    return write
