import json

import pytest
from scripted_server import ScriptedServer


@pytest.fixture
def spring():
    """A system in ODEBench's own format."""
    return {
        "id": 5,
        "substituted": [["x_1", "-2.0*x_0 - 0.3*x_1"]],
        "init": [[1.0, 0.0], [0.0, -2.0]],
        "eq_description": "A secret spring",
        "var_description": "x_0: secret position, x_1: secret speed",
        "solutions": [],
    }


@pytest.fixture
def saved(tmp_path):
    def save(*entries):
        (path := tmp_path / "systems.json").write_text(json.dumps(entries))
        return str(path)

    return save


@pytest.fixture
def run(command, tmp_path):
    return lambda *more: command("run", *more, "--out", tmp_path / "runs", "--json")


@pytest.fixture
def play(run):
    """The episodes and the requests, where a model gives these replies."""

    def with_model(replies, *more):
        with ScriptedServer(list(map(json.dumps, replies))) as server:
            model = "llms=vllm", "llms.model_name=scripted", f"llms.base_url={server.url}"
            result = run(*model, *more)
        assert result.out, result.err
        return result.json["episodes"], server.requests

    return with_model
