import inspect
import subprocess
import sys
from dataclasses import replace

import openai.types.shared.chat_model
import pytest
from scripted_server import Raw, error

from boxlab.errors import InputError
from boxlab.llm.endpoint import check_endpoint
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig
from boxlab.runner.config import Composer

preset = LanguageModelConfig.preset


@pytest.mark.parametrize("name", PROVIDERS)
def test_a_preset_survives_a_record(name):
    config = preset(name)
    assert config.provider == name
    assert LanguageModelConfig.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"base_url": "https://me:SECRET@host/v1"}, "password"),
        ({"base_url": "me:SECRET@host/v1"}, "password"),
        ({"base_url": "https://host/v1?key=SECRET"}, "query"),
        ({"base_url": "localhost:8000/v1"}, "such as http://"),
        ({"base_url": "http://host:port/v1"}, "such as http://"),
        ({"api_key": "SECRET"}, "api_key_env"),
        ({"api_key_env": "sk-SECRET"}, "not the key"),
        ({"extra_body": {"provider": [{"api_key": "SECRET"}]}}, "cannot hold a key"),
        ({"extra_body": {"stream": True}}, "cannot set 'stream'"),
        ({"prices": {"input": 1, "output": 2}}, "prices.model"),
        ({"max_cost": -1}, "max_cost"),
        ({"provider": "olama"}, "Choose from openai"),
    ],
)
def test_a_bad_setting_is_named_without_showing_a_key(overrides, words):
    with pytest.raises(InputError, match=words) as failure:
        preset("openai", **overrides)
    assert "SECRET" not in str(failure.value)


def test_identity_holds_only_what_changes_replies():
    def is_same(**overrides):
        return preset("openai", **overrides).identity() == preset("openai").identity()

    assert is_same(max_cost=9, timeout=1, max_retries=0, api_key_env="MY_KEY")
    assert is_same(base_url="https://api.openai.com/v1/chat/completions/")
    changes = {"model_name": "o3", "temperature": 1, "max_tokens": 9, "structured": True}
    changes |= {"api": "responses", "native_tools": False}
    changes |= {"extra_body": {"seed": 1}, "base_url": "http://127.0.0.1/v1"}
    assert [name for name, value in changes.items() if is_same(**{name: value})] == []


@pytest.mark.parametrize("name", ["openai", "openrouter"])
def test_the_openai_package_lists_the_model_with_no_shutdown_date(name):
    current, _, retiring = inspect.getsource(openai.types.shared.chat_model).partition("Deprecated")
    model = f'"{preset(name).model_name.removeprefix("openai/")}"'
    assert (model in current, model in retiring, '"gpt-4o"' in retiring) == (True, False, True)


@pytest.mark.parametrize(
    ("overrides", "temperature", "max_tokens"),
    [
        ("llms=openai", None, 25_000),
        ("llms.model_name=gpt-6-luna llms.temperature=0 llms.max_tokens=99", 0, 99),
        ("llms.model_name=o4-mini", None, 25_000),
        ("llms.model_name=gpt-5-mini", None, 25_000),
        ("llms.model_name=gpt-5-chat-latest", 0, 512),
        ("llms.model_name=llama3", 0, 512),
        ("llms=openrouter", None, 16_384),
        ("llms=openrouter llms.model_name=qwen/qwen3", 0, 16_384),
        ("envs=physgym llms=openai", None, 25_000),
        ("envs=physgym llms=gemini", None, 16_384),
        ("envs=physgym llms=vllm llms.max_tokens=99", 0, 99),
        ("envs=critpt llms=openai", None, 25_000),
        ("envs=critpt llms=ollama", None, 16_384),
    ],
)
def test_the_temperature_and_the_limit_suit_the_model(overrides, temperature, max_tokens):
    composer = Composer(None)
    composed = composer.compose([composer.sweep(each)[0] for each in overrides.split()])
    config = LanguageModelConfig(**composed.values["llms"])
    assert (config.temperature, config.max_tokens) == (temperature, max_tokens)


def test_building_a_model_imports_no_http_client():
    code = (
        "import sys, boxlab.cli.health; from boxlab.llm.client import LanguageModel;"
        "LanguageModel.preset('openai'); print({'openai', 'httpx2', 'jax'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("listed", ["tiny", "models/tiny", "tiny:latest", "tiny-20250929"])
def test_the_check_finds_the_model_without_a_paid_call(serve, listed):
    server = serve([], models=["other", listed])
    check = check_endpoint(preset("vllm", base_url=server.url, model_name="tiny"))
    assert (check.ok, server.requests) == (True, [])
    assert check.detail.endswith(f"serves {listed}.")


def test_the_check_gives_a_model_s_last_day(serve):
    server = serve([], models=Raw(200, {"data": [{"id": "old", "shutdown_date": "2027-01-14"}]}))
    check = check_endpoint(preset("openai", base_url=server.url, model_name="old"))
    assert "until 2027-01-14" in check.detail


@pytest.mark.parametrize(
    ("models", "remedy"),
    [
        (["llama3.1"], "Did you mean 'llama3.1'"),
        (Raw(200, {"data": None}), "ollama pull llama3.2"),
        (error(401, "Who?"), "llms.api_key_env"),
        (Raw(200, "<html>"), "ends in /v1"),
        (Raw(200, {"status": "ok"}), "ends in /v1"),
    ],
)
def test_the_check_has_a_remedy(serve, models, remedy):
    check = check_endpoint(preset("ollama", base_url=serve([], models=models).url))
    assert not check.ok
    assert remedy in check.remedy


def test_the_check_of_a_dead_server(dead_server):
    check = check_endpoint(preset("llamacpp", base_url=dead_server.url))
    assert (check.ok, "llama-server" in check.remedy) == (False, True)


def test_the_check_contacts_a_provider_only_with_its_key(serve, monkeypatch):
    server = serve([], models=[preset("anthropic").model_name])
    monkeypatch.setitem(PROVIDERS, "anthropic", replace(PROVIDERS["anthropic"], url=server.url))
    check = check_endpoint(preset("anthropic"))
    assert (check.ok, server.headers) == (False, [])
    assert check.remedy.startswith("Set ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test")
    assert check_endpoint(preset("anthropic")).ok
    assert server.headers[0]["x-api-key"] == "test"
