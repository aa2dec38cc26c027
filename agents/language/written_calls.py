"""Tool calls that a model writes in its reply, where the server passes on no native ones."""

import re
from collections.abc import Sequence

from boxlab.core.chat import ToolCall
from boxlab.core.tools import Tool
from boxlab.llm.tools import read_json
from boxlab.suites.challenges.source import code_blocks


def takes_plain_text(tool: Tool) -> bool:
    return [schema.get("type") for schema in tool.parameters.values()] == ["string"]


def written_calls(text: str, tools: Sequence[Tool]) -> list[ToolCall]:
    """Tags named after a tool or `tool_call`, or else a reply or a block that is one JSON call."""
    by_name = {tool.name: tool for tool in tools}
    names = "|".join(map(re.escape, ["tool_call", *by_name]))
    calls, opened = [], None
    for tag in re.finditer(rf"<(/?)({names})>", text):
        if not tag[1]:
            opened = tag  # an earlier opening only mentioned the tag
        elif opened and opened[2] == tag[2]:
            calls.append(_tagged(by_name.get(tag[2]), text[opened.end() : tag.start()]))
            opened = None
    if opened and not calls and text[opened.end() :].startswith(("\n", "{")):
        calls.append(_tagged(by_name.get(opened[2]), text[opened.end() :]))
    if calls:
        return calls
    bare = (_from_json(piece) for piece in (text, *code_blocks(text)))
    return [call for call in bare if call.name in by_name]


def _tagged(tool: Tool | None, body: str) -> ToolCall:
    if body.strip().startswith("```"):
        body = "\n".join(code_blocks(body))
    if tool is None:
        return _from_json(body)
    arguments = read_json(body)
    is_named = isinstance(arguments, dict) and set(arguments) == set(tool.parameters)
    if takes_plain_text(tool) and not is_named:
        plain = body.strip("\n") if "\n" in body.strip() else body.strip()
        arguments = dict.fromkeys(tool.parameters, plain)
    return ToolCall("", tool.name, arguments)


def _from_json(text: str) -> ToolCall:
    """A call that cannot be read has no name."""
    call = read_json(text)
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str):
        return ToolCall("", "", text)
    arguments = call.get("arguments", call.get("parameters", {}))
    return ToolCall("", name, read_json(arguments) if isinstance(arguments, str) else arguments)
