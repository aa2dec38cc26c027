"""OpenAI's Responses API, to and from the chat completions in which boxlab keeps a conversation.

Nothing is stored at the provider. So a turn's output items, with their encrypted reasoning, ride
on its assistant message and are sent back with it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from boxlab.core.chat import Message, Reply
from boxlab.llm.faults import Fault, Kind
from boxlab.llm.replies import Completion, at, read_completion, text_of

OUTPUT_ITEMS = "output_items"  # the field of an assistant message

_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


def response_parameters(chat: Mapping[str, Any]) -> dict[str, Any]:
    """From those of a chat completion, apart from its messages and its token limit."""
    body = {"store": False, **chat}
    if tools := body.get("tools"):
        # Left out, `strict` would have the server rewrite a tool's schema.
        body["tools"] = [{"type": "function", **t["function"], "strict": False} for t in tools]
    if held := body.pop("response_format", None):
        described = {"type": held["type"], **held.get("json_schema", {})}
        body["text"] = {**body.get("text", {}), "format": described}
    for name, (group, member) in _NESTED.items():
        if name in body:
            body[group] = {**body.get(group, {}), member: body.pop(name)}
    return body


def input_items(messages: Sequence[Message]) -> Iterator[Mapping[str, Any]]:
    for message in messages:
        text = text_of(message.get("content"))
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            yield {"type": "function_call_output", "call_id": call_id, "output": text}
        elif _is_as_received(message):
            yield from message[OUTPUT_ITEMS]
        else:
            calls = message.get("tool_calls", ())
            if text or not calls:
                yield {"role": message["role"], "content": text}
            for call in calls:
                yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def read_response(body: Any) -> Completion:
    """Raises `Fault` if the body holds no reply."""
    status, output = at(body, "status"), at(body, "output")
    if status not in ("completed", "incomplete") or not isinstance(output, list):
        raise Fault(Kind.PASSING, f"the reply held no output (status: {status})")
    message = _message(output)
    finish_reason = "tool_calls" if message["tool_calls"] else "stop"
    if status == "incomplete":
        is_filtered = at(body, "incomplete_details", "reason") == "content_filter"
        finish_reason = "content_filter" if is_filtered else "length"
    usage = {
        "prompt_tokens": at(body, "usage", "input_tokens"),
        "prompt_tokens_details": at(body, "usage", "input_tokens_details"),
        "completion_tokens": at(body, "usage", "output_tokens"),
        "completion_tokens_details": at(body, "usage", "output_tokens_details"),
    }
    usage = (body["usage"] if isinstance(at(body, "usage"), dict) else {}) | usage
    choice = {"message": message, "finish_reason": finish_reason}
    completion = read_completion(body | {"choices": [choice], "usage": usage})
    if status == "completed" and _can_be_sent_back(output):
        return replace(completion, extras={OUTPUT_ITEMS: output})
    return completion


def _message(output: Sequence[Any]) -> dict[str, Any]:
    def items(kind: str) -> list[Any]:
        return [item for item in output if at(item, "type") == kind]

    def parts(kind: str, name: str) -> list[Any]:
        lists = (at(item, name) for item in items(kind))
        return [part for found in lists if isinstance(found, list) for part in found]

    thoughts = parts("reasoning", "content") or parts("reasoning", "summary")
    said = (text_of(at(item, "content")) for item in items("message"))
    return {
        "content": "\n\n".join(filter(None, said)),
        "refusal": [at(part, "refusal") for part in parts("message", "content")],
        "reasoning": "\n\n".join(map(text_of, thoughts)),
        "tool_calls": [{"id": at(c, "call_id"), "function": c} for c in items("function_call")],
    }


def _can_be_sent_back(output: Sequence[Any]) -> bool:
    """The server refuses reasoning that led to nothing, or that it would have to look up."""
    reasoning = [item for item in output if at(item, "type") == "reasoning"]
    has_result = bool(output) and at(output[-1], "type") != "reasoning"
    return has_result and all(item.get("encrypted_content") for item in reasoning)


def _is_as_received(message: Message) -> bool:
    """An agent may have shortened the text since, and a missing or repeated id is replaced."""
    if not (output := message.get(OUTPUT_ITEMS)):
        return False
    received = read_response({"status": "completed", "output": output})
    ids = [call["id"] for call in message.get("tool_calls", ())]
    said = received.reply or (None if ids else Reply("").message()["content"])
    return message.get("content") == said and ids == [call["id"] for call in received.tool_calls]
