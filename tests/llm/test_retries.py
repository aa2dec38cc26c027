import threading
import time
from email.utils import formatdate

import pytest
from scripted_server import Raw, ScriptedServer, completion, error

from boxlab.core.chat import ChatError, ContextOverflow, Reply, RunStopped

SCHEMA = {"type": "object", "properties": {"t": {"type": "number"}}}
IN_FLIGHT = {"reason": "in_flight_budget_exhausted"}
PASSING = {
    "rate limit": error(429, "Slow down"),
    "OpenRouter's calls in flight": error(402, "Wait", metadata=IN_FLIGHT),
    "overloaded": error(529, "Overloaded"),
    "proxy page": Raw(502, "<html><title>Bad gateway</title></html>"),
    "429 inside a 200": Raw(200, {"error": {"code": 429}}),
    "text error inside a 200": Raw(200, {"error": "upstream failed"}),
    "error inside a choice": Raw(200, {"choices": [{"error": {"code": 502}, "message": {}}]}),
    "empty object": Raw(200, {}),
    "empty choices": Raw(200, {"choices": []}),
    "null choice": Raw(200, {"choices": [None]}),
    "null body": Raw(200, "null"),
    "only keep-alive lines": Raw(200, "\n\n\n"),
    "half a body": Raw(200, '{"choices": [{"mess'),
    "broken off": completion("<answer>1", "insufficient_system_resource"),
    "hang-up": Raw(0),
}


@pytest.mark.parametrize("fault", PASSING.values(), ids=PASSING)
def test_a_passing_fault_is_tried_again(attempt, fault):
    run = attempt([fault, "fine"])
    assert run.ask("hello").text == "fine"
    assert [call["tries"] for call in run.calls] == [2]
    assert len(run.waits) == 1


def test_waits_double_up_to_a_limit_and_then_the_run_stops(attempt):
    run = attempt(error(503, "Busy"))
    with pytest.raises(RunStopped, match=r"after 9 tries, HTTP 503: Busy"):
        run.ask("hello")
    for wait, least in zip(run.waits, [0.5, 1, 2, 4, 8, 16, 30, 30], strict=True):
        assert least <= wait <= 1.25 * least


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (error(429, "Later", {"Retry-After": "90"}), 90),
        (error(429, "Later", {"retry-after-ms": "1500", "Retry-After": "2"}), 1.5),
        (Raw(200, {"error": {"code": "429"}}, {"Retry-After": "7"}), 7),
        (Raw(429, [{"error": {"details": [{"retryDelay": "41s"}]}}]), 41),
        (error(402, "Wait", {"Retry-After": "12"}, metadata=IN_FLIGHT), 12),
        (error(429, "Later", {"Retry-After": "soon"}), 0.5),
        (error(429, "Later", {"Retry-After": "Sun, 06 Nov 99999 08:49:37 GMT"}), 0.5),
    ],
)
def test_retry_after_is_honoured(attempt, fault, seconds):
    run = attempt([fault, "fine"])
    run.ask("hello")
    assert seconds <= run.waits[0] <= 1.25 * seconds


def test_retry_after_may_be_a_date(attempt):
    date = formatdate(time.time() + 300, usegmt=True)
    run = attempt([error(503, "Later", {"Retry-After": date}), "fine"])
    run.ask("hello")
    assert 250 < run.waits[0] <= 375


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (error(401, "No such key"), "refused access.*No such key.*llms.api_key_env"),
        (Raw(200, {"error": {"code": 401, "message": "Revoked"}}), "refused access.*Revoked"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), "refused access"),
        (error(429, "Quota exceeded", code="insufficient_quota"), "no credit"),
        (error(400, "Your credit balance is too low"), "no credit"),
        (error(402, "Pay"), "no credit"),
        (error(429, "Empty", code="credit_balance_exhausted"), "no credit"),
        (error(403, "Budget limit exceeded"), "spending limit"),
        (error(400, "You have reached your specified API usage limits."), "spending limit"),
        (error(400, "You have reached your specified workspace API usage limits."), "spending"),
        (error(429, "No", details={"error_code": "enforced_spend_limit_reached"}), "spending"),
        (error(429, "No", code="project_spend_limit_exceeded"), "spending limit"),
        (error(404, "model 'scripted' not found"), "llms.model_name"),
        (Raw(200, "<!doctype html>"), "web page.*ends in /v1"),
        (error(429, "Daily limit", {"Retry-After": "86400"}), "wait of 86400 s"),
    ],
)
def test_a_lasting_fault_stops_the_run_at_once(attempt, fault, words):
    run = attempt(fault)
    with pytest.raises(RunStopped, match=words):
        run.ask("hello")
    assert (len(run.server.requests), [e["event"] for e in run.events]) == (1, ["unanswered"])


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "Too many", code="context_length_exceeded"),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        error(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        error(400, "request (900 tokens) exceeds the available context size (512 tokens)"),
        Raw(400, {"message": "'max_tokens' is too large. The maximum context length is 4096"}),
        Raw(200, {"error": {"code": 400, "message": "maximum context length is 8192 tokens"}}),
        Raw(413, "Payload Too Large"),
    ],
)
def test_an_overflow_is_named(attempt, fault):
    run = attempt(fault)
    with pytest.raises(ContextOverflow):
        run.ask("hello")
    assert len(run.server.requests) == 1


@pytest.mark.parametrize(
    "fault",
    [
        error(403, "Your input was flagged"),
        error(400, "Unknown parameter: top_q"),
        error(400, "max_tokens must be at least 1024"),
        error(400, "Invalid 'temperature': decimal above maximum value"),
    ],
)
def test_a_refused_request_fails_only_its_own_call(attempt, fault):
    run = attempt([fault, "fine"], temperature=3)
    with pytest.raises(ChatError) as failure:
        run.ask("hello")
    assert type(failure.value) is ChatError
    assert run.ask("again").text == "fine"


def test_a_dead_server_is_given_up_quickly(attempt, dead_server):
    run = attempt(dead_server, provider="ollama")
    with pytest.raises(RunStopped, match=r"Cannot reach .*ollama serve"):
        run.ask("hello")
    assert sum(run.waits) < 2


def test_a_server_that_dies_is_given_longer_and_loses_no_reply(attempt):
    with ScriptedServer("fine") as server:
        run = attempt(server)
        run.ask("hello")
    with pytest.raises(RunStopped, match="Cannot reach"):
        run.ask("again")
    assert 15 < sum(run.waits) < 20
    assert [call["reply"] for call in run.calls] == ["fine"]


def test_a_silent_server_times_out(attempt):
    release = threading.Event()
    run = attempt(lambda _: release.wait() and "late", timeout=0.02)
    with pytest.raises(RunStopped, match=r"after 3 tries.*llms\.timeout"):
        run.ask("hello")
    release.set()


def test_refused_parameters_are_adapted_once_and_recorded(attempt):
    def script(body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        if body.get("temperature", 1) != 1:
            return error(400, "Only the default (1) value is supported.", param="temperature")
        return "fine"

    run = attempt(script, extra_body={"seed": 3})
    assert [run.ask("one").text, run.ask("two").text] == ["fine", "fine"]
    sent = {"model": "scripted", "max_completion_tokens": 512, "seed": 3}
    assert [(call["sent"], call["tries"]) for call in run.calls] == [(sent, 3), (sent, 1)]
    assert run.server.requests[-1] == sent | {"messages": [{"role": "user", "content": "two"}]}
    assert run.warnings == ["scripted refused temperature 0.0, so it samples at its own default."]
    assert run.waits == []


def test_a_server_that_refuses_everything_is_not_asked_for_ever(attempt):
    words = "max_completion_tokens, temperature, response_format and system are not supported"
    run = attempt(error(400, words), structured=True)
    with pytest.raises(ChatError, match=words):
        run.ask("hello", schema=SCHEMA)
    assert len(run.server.requests) == 7


def test_max_tokens_is_a_floor_up_to_what_the_model_allows(attempt):
    run = attempt(["a", error(400, "max_tokens is too large: 9000. It takes at most 4096."), "b"])
    run.ask("short", max_tokens=100)
    run.ask("long", max_tokens=9000)
    assert [body["max_tokens"] for body in run.server.requests] == [512, 9000, 4096]
    assert "4096" in run.warnings[0]


def test_a_limit_that_ran_out_is_a_cut_off_reply_and_no_wrong_parameter(hosted):
    words = "Could not finish the message because max_tokens or model output limit was reached."
    run = hosted("openai", [error(400, words), "fine"], max_tokens=1000)
    assert run.ask("hard") == Reply("", truncated=True)
    assert run.ask("easy").text == "fine"
    assert [body["max_completion_tokens"] for body in run.server.requests] == [1000, 1000]
    assert "Raise llms.max_tokens" in run.warnings[0]
    assert run.calls[0]["cost"] > 1000 * 10e-6


@pytest.mark.parametrize(("context", "limit"), [(8192, 2048), (16_384, 4096), (32_768, 16_384)])
def test_a_limit_leaves_room_for_the_prompt_on_vllm(attempt, context, limit):
    def vllm(body):
        asked, prompt = body["max_tokens"], len(body["messages"][0]["content"])
        if asked > context:
            most = f"max_model_len=max_total_tokens={context}"
            return error(400, f"max_tokens={asked} cannot be greater than {most}.")
        if asked + prompt > context:
            return error(400, f"This model's maximum context length is {context} tokens.")
        return "fine"

    run = attempt(vllm, max_tokens=16_384)
    assert run.ask("x" * 5000).text == "fine"
    with pytest.raises(ContextOverflow):
        run.ask("x" * context)
    assert [call["sent"]["max_tokens"] for call in run.calls] == [limit, limit]
    assert len(run.warnings) == (limit < 16_384)


def test_a_schema_is_sent_only_to_a_structured_model(attempt):
    plain, structured = attempt("{}"), attempt("{}", structured=True)
    for run in (plain, structured):
        run.ask("hello", schema=SCHEMA)
    assert "response_format" not in plain.server.requests[0]
    assert structured.server.requests[0]["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": SCHEMA, "strict": True},
    }
    assert structured.warnings == []


def test_a_refused_schema_falls_back_to_json_mode(attempt):
    def script(body):
        is_schema = body["response_format"]["type"] == "json_schema"
        return error(400, "This response_format type is unavailable now") if is_schema else "{}"

    run = attempt(script, structured=True)
    run.ask("Reply in JSON", schema=SCHEMA)
    assert run.calls[0]["sent"]["response_format"] == {"type": "json_object"}
    assert len(run.warnings) == 1


def test_an_ignored_schema_is_noticed(attempt):
    run = attempt("Certainly!", structured=True)
    run.ask("hello", schema=SCHEMA)
    assert run.warnings == ["scripted is not held to the JSON schema by this server."]
