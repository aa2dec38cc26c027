"""A real server and a real model. The model is tiny, so these test plumbing and not science."""

import os
import socket
import subprocess
import time

import pytest
from commands import events_in

from boxlab.cache import cache_folder
from boxlab.core.chat import ContextOverflow, RunStopped
from boxlab.llm.client import LanguageModel
from boxlab.llm.endpoint import check_endpoint
from boxlab.llm.journal import prompts, totals
from boxlab.llm.settings import LanguageModelConfig

pytestmark = pytest.mark.llamacpp

FOLDER = cache_folder("llamacpp")
KEY = "llama-test-0123456789"
CONTEXT = 2048
START_SECONDS = 120


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    program, weights = FOLDER / "env" / "bin" / "llama-server", FOLDER / "model.gguf"
    if not (program.exists() and weights.exists()):
        give_up = pytest.fail if os.environ.get("BOXLAB_REQUIRE_LLAMACPP") else pytest.skip
        give_up("llama.cpp is not installed: run `make llamacpp`")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/v1", tmp_path_factory.mktemp("llamacpp") / "server.log"
    # With more threads than free cores, it slows down tenfold.
    options = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT} --parallel 1 --threads 1"
    with pytest.MonkeyPatch.context() as patch, log.open("wb") as output:
        patch.setenv("LLAMA_API_KEY", KEY)
        server = subprocess.Popen(
            [program, "--model", weights, "--jinja", "--no-warmup", *options.split()],
            stdout=output,
            stderr=output,
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not check_endpoint(LanguageModelConfig.preset("llamacpp", base_url=url)).ok:
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            server.kill()  # it can hang on SIGTERM
            server.wait()


def test_the_converted_model_knows_a_fact(url):
    model = LanguageModel.preset("llamacpp", base_url=url, max_tokens=8)
    reply = model.ask("What is the capital of France? Then tell me its history.")
    assert "Paris" in reply.text
    assert reply.truncated


def test_a_real_overflow_is_recognised(url):
    with pytest.raises(ContextOverflow):
        LanguageModel.preset("llamacpp", base_url=url).ask("word " * 2 * CONTEXT)


def test_a_real_refusal_of_a_key_is_recognised(url, monkeypatch):
    monkeypatch.setenv("LLAMA_API_KEY", "wrong")
    with pytest.raises(RunStopped, match="LLAMA_API_KEY in the environment"):
        LanguageModel.preset("llamacpp", base_url=url).ask("hello")


@pytest.mark.parametrize("protocol", ["oed", "discovery"])
@pytest.mark.slow
def test_an_episode_is_played(url, command, tmp_path, protocol):
    settings = (
        f"envs=death_process_direct agents=llm llms=llamacpp llms.base_url={url} exp={protocol} "
        "exp.num_experiments=2 envs.num_evals=2 envs.com_limit=20 llms.max_tokens=48 "
        "agents.reminders=1"
    )
    result = command("run", *settings.split(), "--out", tmp_path, "--json")
    assert result.code == 0, result.err
    assert [episode["status"] for episode in result.json["episodes"]] == ["ok"]
    (record,) = tmp_path.rglob("*.jsonl")
    events = events_in(record)
    calls = [event for event in events if event["event"] == "call"]
    purposes = [call["purpose"] for call in calls]
    assert purposes.count("design") >= 2
    assert purposes.count("answer") >= 2
    assert ("explanation" in purposes) == (protocol == "discovery")
    assert prompts(events)[0][0]["role"] == "system"
    assert totals(events)["completion_tokens"] > len(calls)
    assert totals(events)["cost"] is None
    assert KEY not in record.read_text()
