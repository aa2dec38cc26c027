import pytest
from scripted_server import completion, error

from boxlab.core.chat import ChatError, Tool

TOOLS = [Tool("add", "Adds.", {"a": {"type": "number"}}, print)]


def calling(*arguments):
    calls = [{"id": "same", "function": {"name": "add", "arguments": each}} for each in arguments]
    return completion(None, "tool_calls", tool_calls=[*calls, {"function": None}])


def test_calls_are_read_as_servers_send_them_and_replay_alike(attempt):
    first = attempt([calling('{"a": 1}', {"a": 2}, '{"a": ', "")])
    reply = first.ask("Add.", tools=TOOLS)
    assert [call.arguments for call in reply.tool_calls] == [{"a": 1}, {"a": 2}, '{"a": ', {}]
    assert len({call.id for call in reply.tool_calls}) == 4
    assert reply.message()["tool_calls"][2]["function"]["arguments"] == "{}"
    assert attempt(first.server, first.events).ask("Add.", tools=TOOLS) == reply
    assert len(first.server.requests) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
        error(500, "tools param requires --jinja flag"),
        error(404, "No endpoints found that support tool use."),
        error(400, "Function tools with reasoning_effort are not supported. Use /v1/responses."),
    ],
)
def test_refused_tools_are_never_left_out(attempt, refusal):
    run = attempt([refusal, "Without tools."])
    with pytest.raises(ChatError, match=r"llms\.api=responses.*llms\.native_tools=false"):
        run.ask("Add.", tools=TOOLS)
    assert ["tools" in request for request in run.server.requests] == [True]


def test_a_model_may_be_declared_to_take_no_native_tools(attempt):
    run = attempt("fine", native_tools=False)
    run.ask("Add.", tools=TOOLS)
    assert "tools" not in run.server.requests[0]


def test_empty_reasoning_is_sent_back(attempt):
    run = attempt(completion("1", reasoning_content=""))
    assert run.ask("Add.", tools=TOOLS).message()["reasoning_content"] == ""


def test_deepseek_gets_reasoning_content_in_every_assistant_message(hosted):
    run = hosted("deepseek", [completion("1", reasoning_content="Hm."), "2"])
    asked = {"role": "user", "content": "Add."}
    thought = run.ask([asked], tools=TOOLS).message()
    run.ask([asked, thought, asked, {"role": "assistant", "content": "Done."}, asked], tools=TOOLS)
    sent = [message.get("reasoning_content") for message in run.server.requests[1]["messages"]]
    assert sent == [None, "Hm.", None, "", None]
