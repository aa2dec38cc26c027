"""Tools as a server is told of them, and calls to them as it sends them back."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from boxlab.core.chat import ToolCall
from boxlab.core.tools import Tool


def declaration(tool: Tool) -> dict[str, Any]:
    parameters = {
        "type": "object",
        "properties": {name: dict(schema) for name, schema in tool.parameters.items()},
        "required": list(tool.parameters),
    }
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}


def tool_calls(recorded: Sequence[Mapping[str, Any]], turn: int) -> tuple[ToolCall, ...]:
    """A missing or repeated id is replaced by one that a replay would give too."""
    calls: dict[str, ToolCall] = {}
    for place, call in enumerate(recorded):
        label = call["id"] if call["id"] and call["id"] not in calls else f"c{turn:05}{place:03}"
        calls[label] = ToolCall(label, call["name"], read_json(call["arguments"]), call["extras"])
    return tuple(calls.values())


def read_json(text: str) -> object:
    """The text itself if it is not JSON. Models leave real line breaks inside strings."""
    try:
        value = json.loads(text.strip() or "{}", strict=False)
        json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair cannot be sent back
    except (ValueError, RecursionError):
        return text
    return value
