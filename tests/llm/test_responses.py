import json

import pytest
from openai.types.responses import ResponseOutputItem, response_create_params
from pydantic import TypeAdapter
from scripted_server import Raw, output_message, response

from boxlab.core.chat import ChatError, Reply, Tool

TOOLS = [Tool("add", "Adds.", {"a": {"type": "number"}}, print)]
OPENING = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Add."}]
THOUGHT = {
    "type": "reasoning",
    "id": "rs_1",
    "summary": [{"type": "summary_text", "text": "Hm."}],
    "encrypted_content": "opaque",
}
REMARK = output_message("Adding.", phase="commentary")
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add"}
CALL |= {"arguments": '{"a": 1}'}
RESULT = {"type": "function_call_output", "call_id": "c1", "output": "2"}


def two_turns(run):
    first = run.ask(OPENING, tools=TOOLS)
    results = [call.result("2") for call in first.tool_calls]
    return first, run.ask([*OPENING, first.message(), *results], tools=TOOLS)


def test_the_scripted_items_are_the_openai_package_s():
    items = TypeAdapter(list[ResponseOutputItem]).validate_python([THOUGHT, REMARK, CALL])
    assert [item.to_dict() for item in items] == [THOUGHT, REMARK, CALL]


def test_the_default_model_is_offered_tools_through_responses(hosted):
    run = hosted("openai", "fine", extra_body={"reasoning_effort": "low"})
    assert run.ask(OPENING, tools=TOOLS).text == run.ask(OPENING).text == "fine"
    with_tools, without = run.server.requests
    parameters = {"type": "object", "properties": {"a": {"type": "number"}}, "required": ["a"]}
    tool = {"type": "function", "name": "add", "description": "Adds.", "parameters": parameters}
    assert with_tools == {
        "model": "gpt-6.2-sol",
        "input": OPENING,
        "tools": [tool | {"strict": False}],
        "max_output_tokens": 25_000,
        "reasoning": {"effort": "low"},
        "store": False,
    }
    assert set(with_tools) <= set(response_create_params.ResponseCreateParamsBase.__annotations__)
    assert without == {
        "model": "gpt-6.2-sol",
        "messages": OPENING,
        "max_completion_tokens": 25_000,
        "reasoning_effort": "low",
    }
    assert [call["api"] for call in run.calls] == ["responses", "chat_completions"]
    assert run.warnings == []


@pytest.mark.parametrize("output", [[THOUGHT, CALL], [THOUGHT, REMARK, CALL]])
def test_a_turn_s_items_go_back_as_they_came_and_are_replayed(hosted, output):
    run = hosted("openai", [response(*output), "It is 2."])
    first, second = replies = two_turns(run)
    assert (first.reasoning, first.tool_calls[0].arguments) == ("Hm.", {"a": 1})
    assert second.text == "It is 2."
    assert run.server.requests[1]["input"] == [*OPENING, *output, RESULT]
    assert two_turns(hosted("openai", run.server, json.loads(json.dumps(run.events)))) == replies
    assert len(run.server.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [
        response(THOUGHT, CALL, incomplete="max_output_tokens"),
        response(THOUGHT | {"encrypted_content": None}, CALL),
        response(CALL, THOUGHT),
    ],
)
def test_reasoning_that_the_server_would_refuse_is_not_sent_back(hosted, reply):
    run = hosted("openai", [reply, "fine"])
    two_turns(run)
    call = {name: value for name, value in CALL.items() if name != "id"}
    assert run.server.requests[1]["input"] == [*OPENING, call, RESULT]


def test_a_turn_that_was_shortened_is_sent_short(hosted):
    run = hosted("openai", [response(THOUGHT, "A long reply."), "fine"])
    shortened = {**run.ask(OPENING, tools=TOOLS).message(), "content": "A lo"}
    run.ask([*OPENING, shortened], tools=TOOLS)
    assert run.server.requests[1]["input"][2:] == [{"role": "assistant", "content": "A lo"}]


def test_items_do_not_reach_chat_completions(hosted):
    run = hosted("openai", [response(THOUGHT, "One."), "Two."])
    run.ask([*OPENING, run.ask(OPENING, tools=TOOLS).message()])
    assert run.server.requests[1]["messages"][2] == {"role": "assistant", "content": "One."}


def test_a_reply_that_is_all_reasoning_is_cut_off_and_paid_for(hosted):
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 700},
        "output_tokens": 25_000,
        "output_tokens_details": {"reasoning_tokens": 25_000},
        "total_tokens": 26_000,
    }
    served = {"model": "gpt-6.2-sol", "service_tier": "priority"}  # at twice the list price
    run = hosted("openai", response(THOUGHT, incomplete="max_output_tokens", usage=usage, **served))
    assert run.ask(OPENING, tools=TOOLS) == Reply("", "Hm.", truncated=True)
    (call,) = run.calls
    assert (call["reasoning_tokens"], call["served_model"]) == (25_000, "gpt-6.2-sol")
    assert call["cost"] == pytest.approx(2 * (100 * 2 + 200 * 0.1 + 700 * 2.5 + 25_000 * 10) / 1e6)
    assert "Raise llms.max_tokens" in run.warnings[0]


@pytest.mark.parametrize(
    "reply",
    [
        response(incomplete="content_filter"),
        response(output_message("", content=[{"type": "refusal", "refusal": "No."}])),
    ],
)
def test_a_refusal_is_an_empty_reply_with_a_warning(attempt, reply):
    run = attempt(reply, api="responses")
    assert run.ask("hello") == Reply("")
    assert "declined" in run.warnings[0]


def test_a_failed_response_is_tried_again_unless_the_prompt_is_to_blame(attempt):
    def failed(code):
        return response(status="failed", error={"code": code, "message": "Sorry."})

    script = [failed("server_error"), Raw(200, {}), "fine", failed("invalid_prompt")]
    run = attempt(script, api="responses")
    assert run.ask("one").text == "fine"
    with pytest.raises(ChatError, match="refused the request"):
        run.ask("two")
    assert len(run.server.requests) == 4


def test_a_schema_is_a_text_format(attempt):
    run = attempt("{}", api="responses", structured=True, extra_body={"verbosity": "low"})
    run.ask("hello", schema={"type": "object"})
    held = {"type": "json_schema", "name": "reply", "schema": {"type": "object"}, "strict": True}
    assert run.server.requests[0]["text"] == {"format": held, "verbosity": "low"}
