import json
import os
import traceback
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from scripted_server import Raw, error

from boxlab.core.chat import ChatError, RunStopped
from boxlab.llm.keys import find_key
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig

KEY = "sk-test-0123456789abcdefghijABCDEFGHIJ"
OWN = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "ollama": "",
    "vllm": "VLLM_API_KEY",
    "llamacpp": "LLAMA_API_KEY",
}


@pytest.fixture
def every_key(monkeypatch):
    """Each variable holds its own name."""
    for name in [*filter(None, OWN.values()), "MY_KEY", "OPENAI_ADMIN_KEY"]:
        monkeypatch.setenv(name, name)


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.delenv("BOXLAB_DOTENV")
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").touch()
    return tmp_path / ".env"


def key_of(preset="openai", **overrides):
    return find_key(LanguageModelConfig.preset(preset, **overrides)).value


@pytest.mark.usefixtures("every_key")
def test_each_preset_gets_its_own_key():
    assert {name: key_of(name) for name in PROVIDERS} == OWN


@pytest.mark.usefixtures("every_key")
@pytest.mark.parametrize("name", PROVIDERS)
def test_a_hosted_key_does_not_follow_another_base_url(attempt, name):
    run = attempt("fine", provider=name)
    run.ask("hello")
    follows = name in ("vllm", "llamacpp")  # whose provider is a server on this machine
    assert run.server.headers[0].get("authorization") == (
        f"Bearer {OWN[name]}" if follows else None
    )


@pytest.mark.usefixtures("every_key")
def test_the_key_goes_by_the_exact_origin():
    assert key_of(base_url="https://API.deepseek.com:443/v1/") == "DEEPSEEK_API_KEY"
    assert key_of(base_url="https://eu.api.openai.com/v1") == "OPENAI_API_KEY"


@pytest.mark.usefixtures("every_key")
@pytest.mark.parametrize("name", PROVIDERS)
def test_no_key_is_chosen_for_a_look_alike(name):
    host = urlsplit(PROVIDERS[name].url).hostname
    urls = [f"https://{host}.example", f"https://not-{host}", f"https://gpu.example/{host}"]
    if PROVIDERS[name].hosted:
        urls += [f"http://{host}/v1", f"https://{host}:8443/v1", f"https://my.{host}/v1"]
    assert {key_of(name, base_url=url) for url in urls} == {""}
    assert {key_of(name, base_url=url, api_key_env="MY_KEY") for url in urls} == {"MY_KEY"}


@pytest.mark.parametrize(
    ("environment", "file", "sent"),
    [
        ("key url", "", "environment"),
        ("", "key url", "file"),
        ("key", "key url", "file"),
        ("key url", "key url", "environment"),
        ("key", "url", None),
        ("url", "key", None),
        ("key", "key", None),
    ],
)
def test_an_address_gets_only_the_key_beside_it(
    attempt, serve, dotenv, monkeypatch, environment, file, sent
):
    server = serve("fine")

    def variables(words, key):
        known = {"key": ("OPENAI_API_KEY", key), "url": ("OPENAI_BASE_URL", f"{server.url}/")}
        return [known[word] for word in words.split()]

    for name, value in variables(environment, "environment"):
        monkeypatch.setenv(name, value)
    dotenv.write_text("\n".join(map("=".join, variables(file, "file"))))
    attempt(server).ask("hello")
    assert server.headers[0].get("authorization") == (sent and f"Bearer {sent}")


@pytest.mark.parametrize(
    "paired",
    [
        "https://gateway.example/yours/v1",
        "http://gateway.example/mine/v1",
        "https://gateway.example:8443/mine/v1",
        "https://gateway.example:port/mine/v1",
    ],
)
def test_a_pairing_holds_for_one_address(monkeypatch, paired):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", paired)
    assert key_of(base_url="https://gateway.example/mine/v1") == ""


def test_another_provider_s_key_may_be_paired_too(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.deepseek.com")
    assert key_of() == KEY


def test_openai_gets_the_key_that_is_paired_with_no_other_server(dotenv, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "gateway")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://gateway.example/v1")
    dotenv.write_text(f"OPENAI_API_KEY={KEY}")
    assert key_of(base_url="https://api.openai.com/v1") == KEY


def test_a_refusal_says_how_to_pair_a_key(attempt, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run = attempt(error(401, "Who are you?"))
    remedy = f"No key was sent.*llms.api_key_env=NAME, or set OPENAI_BASE_URL={run.server.url} "
    with pytest.raises(RunStopped, match=remedy):
        run.ask("hello")
    assert KEY not in str(run.server.headers)


def test_a_missing_key_is_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(RunStopped, match="Set DEEPSEEK_API_KEY"):
        key_of(base_url="https://api.deepseek.com")
    with pytest.raises(RunStopped, match="Set NOT_SET"):
        key_of("vllm", api_key_env="NOT_SET")


@pytest.mark.parametrize("is_openai", [True, False])
def test_openai_s_other_variables_go_only_to_openai(attempt, serve, monkeypatch, is_openai):
    server = serve("fine")
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "never")
    custom = "X-token: private\nauthorization: Bearer never\nuser-agent: never\nAccept: never"
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", custom)
    if is_openai:
        monkeypatch.setitem(PROVIDERS, "openai", replace(PROVIDERS["openai"], url=server.url))
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
    attempt(server).ask("hello")
    sent = str(server.headers)
    assert (sent.count("private"), sent.count(KEY)) == ((3, 1) if is_openai else (0, 0))
    assert "never" not in sent
    assert server.headers[0]["content-type"] == "application/json"
    assert ("max_completion_tokens" in server.requests[0]) == is_openai


def test_openai_base_url_is_a_default_that_the_config_shows(monkeypatch, serve):
    url = serve([]).url
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert LanguageModelConfig.preset("openai").base_url == url
    assert LanguageModelConfig.preset("gemini").base_url is None


def test_a_key_for_another_server_does_not_go_to_openai(dotenv):
    dotenv.write_text(f"OPENAI_BASE_URL=http://127.0.0.1/v1\nOPENAI_API_KEY={KEY}")
    with pytest.raises(RunStopped, match=r"OPENAI_BASE_URL is set in .*llms\.base_url"):
        key_of()


def test_a_redirect_is_not_followed(attempt, serve):
    elsewhere = serve("fine")
    run = attempt(Raw(307, "", {"Location": f"{elsewhere.url}/chat/completions"}))
    with pytest.raises(RunStopped, match=f"redirects to {elsewhere.url}"):
        run.ask("hello")
    assert elsewhere.headers == []


@pytest.mark.parametrize(
    "reply",
    [
        error(401, f"Incorrect API key provided: {KEY}."),
        error(401, f"Incorrect API key provided: {KEY[:12]}********{KEY[-4:]}."),
        error(401, f"No key starts with {KEY[:20]}..."),
        error(400, f"{'x ' * 290}{KEY}"),
        error(503, f"\x1b[2JBearer%20{KEY}"),
        Raw(200, {"error": {"code": 402, "metadata": {"raw": KEY}}}),
        f"<think>{KEY}</think>You sent {KEY}",
    ],
)
def test_an_echoed_key_reaches_no_record_log_or_traceback(attempt, monkeypatch, caplog, reply):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run = attempt(reply, api_key_env="OPENAI_API_KEY")
    try:
        shown = repr(run.ask("hello"))
    except ChatError as failure:
        shown = "".join(traceback.format_exception(failure))
    shown += json.dumps(run.events) + caplog.text
    assert "[key]" in shown
    assert KEY[:9] not in shown
    assert "\x1b" not in shown


def test_a_placeholder_key_leaves_replies_alone(attempt, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert attempt("none of them", api_key_env="OPENAI_API_KEY").ask("hello").text == "none of them"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("OPENAI_API_KEY={}", "utf-8"),
        ("OPENAI_API_KEY={}\r\n", "utf-8-sig"),
        ("OPENAI_API_KEY={}\r\n", "utf-16"),
        ("\ufeff# clé\r\nOPENAI_API_KEY={}\r\n", "utf-16-be"),
        ("# clé\rOPENAI_API_KEY = {}  # mine\r", "cp1252"),
        ("export OPENAI_API_KEY='{}'\n", "utf-8"),
        ('$env:OPENAI_API_KEY = "{}"\n', "utf-8"),
        ("set OPENAI_API_KEY={} \n", "utf-8"),
        ("OPENAI_API_KEY=\u201c{}\u201d\u00a0\n", "utf-8"),
        ("OPENAI_API_KEY=Bearer {}", "utf-8"),
        ("my keys\n\n#OPENAI_API_KEY=a\nOPENAI_API_KEY=b\nOPENAI_API_KEY={}\nOTHER", "utf-8"),
    ],
)
def test_dotenv_is_read_as_people_save_it(dotenv, text, encoding):
    dotenv.write_bytes(text.format(KEY).encode(encoding))
    assert key_of() == KEY
    assert "OPENAI_API_KEY" not in os.environ


def test_the_environment_comes_before_the_nearest_dotenv(dotenv, monkeypatch):
    dotenv.write_text("OPENAI_API_KEY=file")
    (dotenv.parent / "notebooks" / ".env").mkdir(parents=True)
    monkeypatch.chdir("notebooks")
    monkeypatch.setenv("OPENAI_API_KEY", "")
    assert key_of() == "file"
    monkeypatch.setenv("OPENAI_API_KEY", "environment\n")
    assert key_of() == "environment"


def test_a_damaged_key_is_refused_without_being_shown(dotenv):
    dotenv.write_text(f"OPENAI_API_KEY={KEY}…", encoding="utf-8")
    with pytest.raises(RunStopped, match="Paste it again") as failure:
        key_of()
    assert KEY not in str(failure.value)


def test_tests_see_no_dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY={KEY}")
    with pytest.raises(RunStopped, match="needs a key"):
        key_of()
