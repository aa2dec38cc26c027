import platform

import pytest
from scripted_server import ScriptedServer, error

from boxlab.cli import health

KEY = "sk-0123456789abcdefghij"


@pytest.fixture
def only(monkeypatch):
    """Leaves out the slow checks that a test is not about."""

    def keep(*names):
        for name in {"sandbox", "jax", "cache", "compiler", "operon", "pysr"} - {*names}:
            monkeypatch.setattr(health, f"_{name}", lambda: health.Check("left out", "note", ""))

    return keep


def by_name(result):
    return {check["name"]: check for check in result.json["checks"]}


def test_a_sound_machine_passes(confinement, command, monkeypatch):
    monkeypatch.setenv("BOXLAB_PYSR", "/no/such/python")
    result = command("doctor", "--json")
    checks = by_name(result)
    assert (result.code, result.json["ok"]) == (0, True)
    assert list(checks) == ["sandbox", "jax", "cache", "compiler", "operon", "pysr", "endpoint"]
    assert [checks[name]["status"] for name in ("sandbox", "jax", "pysr")] == [
        "ok",
        "ok",
        "warning",
    ]
    assert checks["pysr"]["remedy"].startswith("Point it at a Python")


@pytest.mark.operon
def test_operon_is_really_loaded(command, only, monkeypatch, tmp_path):
    only("operon")
    assert by_name(command("doctor", "--json"))["operon"]["status"] == "ok"
    (tmp_path / "pyoperon.py").write_text("raise ImportError('a broken wheel')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    check = by_name(command("doctor", "--json"))["operon"]
    assert check["status"] == "warning"
    assert "a broken wheel" in check["detail"]


def test_each_fault_has_its_remedy(command, only, monkeypatch, tmp_path):
    only("sandbox", "jax", "cache", "compiler")
    (tmp_path / "jax.py").write_text("raise ImportError('a broken wheel')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path / "jax.py"))
    monkeypatch.delenv("BOXLAB_UNCONFINED", raising=False)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    result = command("doctor")
    assert result.code == 1
    for words in ("BOXLAB_UNCONFINED=1", "a broken wheel", "jaxlib", "BOXLAB_CACHE", "install g++"):
        assert words in result.out


def test_a_sandbox_that_leaks_is_a_fault(confinement, command, only, monkeypatch):
    only("sandbox")
    answers = iter([None])  # the doctor is told that all is well, and the runner is not
    monkeypatch.setattr(health.sandbox, "why_unconfined", lambda: next(answers, ("", "")))
    monkeypatch.setenv("BOXLAB_UNCONFINED", "1")
    with pytest.warns(UserWarning, match="unconfined"):
        check = by_name(command("doctor", "--json"))["sandbox"]
    assert check["status"] == "fault"
    assert "read a file outside and write a file outside and reach the network" in check["detail"]


@pytest.mark.parametrize("arguments", [(), ("llms.model_name=scripted",)])
def test_an_endpoint_that_was_not_named_is_not_contacted(command, only, monkeypatch, arguments):
    only()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "two words")
    with ScriptedServer([]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result = command("doctor", *arguments, "--json")
    check = by_name(result)["endpoint"]
    assert server.headers == []
    assert check["detail"].endswith("set: OPENAI_API_KEY (in the environment).")
    assert "DEEPSEEK_API_KEY" in check["remedy"]
    assert KEY not in result.out


@pytest.mark.parametrize(
    ("models", "status"),
    [(["mine"], "ok"), (["other"], "fault"), (error(401, f"Bad key {KEY}"), "fault")],
)
def test_a_named_endpoint_is_checked(command, only, monkeypatch, models, status):
    only()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ScriptedServer([], models=models) as server:
        named = (f"llms.base_url={server.url}", "llms.model_name=mine", "seed=1,2")
        result = command("doctor", *named, "llms.api_key_env=OPENAI_API_KEY", "--json")
    check = by_name(result)["endpoint"]
    assert (check["status"], result.code, len(server.headers)) == (status, status == "fault", 1)
    assert bool(check["remedy"]) == (status == "fault")
    assert KEY not in result.out


def test_a_mistyped_key_is_a_usage_error(command):
    result = command("doctor", "llm.base_url=x", "--json")
    assert (result.code, result.out) == (2, "")
    assert "Did you mean 'llms'" in result.err
