import json

import pytest
from scripted_server import ScriptedServer


@pytest.fixture
def entry():
    """A problem in PhysGym's format."""
    return {
        "id": 7,
        "tag": "MECHANICS",
        "content": "A secret spring.",
        "equation": "np.sqrt(stiffness / mass)",
        "input_variables": {"stiffness": "Secret stiffness (N/m)", "mass": "Secret mass (kg)"},
        "dummy_variables": {"n(θ)": "Secret index"},
        "output_variable": {"omega": "Secret frequency"},
    }


@pytest.fixture
def saved(tmp_path):
    def save(*entries):
        (path := tmp_path / "problems.json").write_text(json.dumps(entries))
        return f"envs.path={path}"

    return save


@pytest.fixture
def run(command, tmp_path):
    return lambda *more: command("run", *more, "--out", tmp_path / "runs", "--json")


@pytest.fixture
def play(run):
    """The episodes and the requests, where a model gives these replies."""

    def with_model(replies, *more):
        script = [reply if isinstance(reply, str) else json.dumps(reply) for reply in replies]
        with ScriptedServer(script) as server:
            model = "llms=vllm", "llms.model_name=scripted", f"llms.base_url={server.url}"
            result = run(*model, *more)
        assert result.out, result.err
        return result.json["episodes"], server.requests

    return with_model
