import pytest
from scripted_server import completion, error

from boxlab.core.tools import Tool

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
    ],
)
def test_a_server_that_refuses_tools_is_asked_without_them(attempt, refusal):
    run = attempt([refusal, "One.", "Two."])
    assert [run.ask("Add.", tools=TOOLS).text for _ in "12"] == ["One.", "Two."]
    assert ["tools" in request for request in run.server.requests] == [True, False, False]
    assert "no native tool calls" in run.warnings[0]
